"""What the formats of rows and columns share: splits that lie in files, or else in a column."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from batchfeed.core.types import Array
from batchfeed.sources.base import Source
from batchfeed.sources.columnar.base import ColumnSource
from batchfeed.sources.combinators import Subset
from batchfeed.sources.format import Format, Options, choose_among
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import in_order, role_in


class ColumnFormat(Format):
    """A column counts only if the files are not divided, as it may tell where a row came from.

    Only an opened source shows such a column, so `open` also does the work of `choose_split`.
    """

    def stored_splits(self, listing: Listing, options: Options) -> Sequence[str]:
        """The splits into which the files are divided."""
        return ()

    @abstractmethod
    def open_stored(self, listing: Listing, split: str | None, options: Options) -> ColumnSource:
        """All rows of one of `stored_splits`."""

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        if _is_divided(listing, stored := self.stored_splits(listing, options)):
            return stored
        whole = self.open_stored(listing, next(iter(stored), None), options)
        return _names(whole.row_splits()) or stored

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        return split

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        def choose(among: Sequence[str]) -> str | None:
            return choose_among(among, split, self.default_splits, listing.path)

        if _is_divided(listing, stored := self.stored_splits(listing, options)):
            return self.open_stored(listing, choose(stored), options)
        whole = self.open_stored(listing, next(iter(stored), None), options)
        if names := _names(cells := whole.row_splits()):
            return Subset(whole, cells == choose(names))
        choose(stored)  # which refuses a split that is not there
        return whole


def _is_divided(listing: Listing, stored: Sequence[str]) -> bool:
    """Whether it holds several splits, or is one, as train.parquet and val/0.parquet are."""
    own = listing.path.split(os.sep)[-1 if listing.is_folder else -2 :]
    return len(stored) > 1 or any(map(role_in, own))


def _names(cells: Array) -> list[str]:
    names = in_order({*np.unique(cells).tolist()} - {""})
    return names if len(names) > 1 else []
