"""Splits that show only in the names of files, as in train_1.bmp and test_1.bmp."""

from __future__ import annotations

import os
from collections.abc import Sequence

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import Subset
from batchfeed.sources.format import Format, Options, SplitNeeded, choose_among
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import bare
from batchfeed.sources.splits import in_order, role_in


def with_named_splits(format: Format, listing: Listing, options: Options) -> Format:
    """`format`, divided by the files' names if they tell splits and nothing else does."""
    # Files that were dealt into `train` or `train/images` anew often keep their old names.
    is_a_split = any(map(role_in, listing.path.split(os.sep)[-2:]))
    if not listing.is_folder or is_a_split or not _names_tell_splits(listing):
        return format
    return format if format.splits(listing, options) else _NamedSplits(format)


def _names_tell_splits(top: Listing) -> bool:
    """Every picture must name a split, and one folder several: test_tube.jpg alone does not."""
    most = 0
    for folder in top.survey(each=6):
        roles = set()
        for name in folder.having(*EXTENSIONS):
            if not (role := role_in(bare(name))):
                return False
            roles.add(role)
        most = max(most, len(roles))
    return most > 1


class _NamedSplits(Format):
    """Annotations may cover only some of the files, so the samples say which splits there are."""

    def __init__(self, whole: Format) -> None:
        self._whole = whole

    def claim(self, listing: Listing, options: Options) -> float:
        return self._whole.claim(listing, options)

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return in_order({*_roles(self._whole.open(listing, None, options))})

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        return split

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        source = self._whole.open(listing, None, options)
        splits = in_order({*(roles := _roles(source))})
        if split is None and ("test" not in splits or len(splits) == 1):
            return source  # `train` and `val` are often pooled on purpose
        if split is None:
            raise SplitNeeded(
                f"the names of the files in {listing.path} tell the splits {', '.join(splits)}; "
                f"choose one with split={splits[0]!r}; bf.sources.Concat joins several"
            )
        chosen = choose_among(splits, split, (), listing.path)
        return Subset(source, [role == chosen for role in roles])


def _roles(source: Source) -> list[str]:
    """Each sample's split, or nothing if the keys name none."""
    keys = [str(source.key(index)) for index in range(len(source))]
    roles = [role_in(bare(key)) for key in keys]
    if any(roles) and None in roles:
        cause = "its name tells no split, as those of the other files do"
        raise FormatError.of(Fault(keys[roles.index(None)], cause), remedy="rename or move it")
    return list(filter(None, roles))
