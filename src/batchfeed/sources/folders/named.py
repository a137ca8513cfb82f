"""Splits that show only in the names of files, as in train_1.bmp and test_1.bmp."""

from __future__ import annotations

import os
from collections.abc import Sequence

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import Subset
from batchfeed.sources.folders.paired import PairedFiles, PairedFolders
from batchfeed.sources.folders.plain import ClassFolders, LooseImages
from batchfeed.sources.format import Format, Options, SplitNeeded
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import bare
from batchfeed.sources.splits import in_order, role_in

# The formats that take every picture they find, and the source that each of them makes.
_SOURCES = {
    LooseImages: "Images",
    ClassFolders: "ImageFolder",
    PairedFiles: "Pairs",
    PairedFolders: "Pairs",
}


def with_named_splits(format: Format, listing: Listing, options: Options) -> Format:
    """`format`, divided by the files' names if they tell splits and nothing else does."""
    # Files that were dealt into `train` or `train/images` anew often keep their old names.
    is_a_split = any(map(role_in, listing.path.split(os.sep)[-2:]))
    if type(format) not in _SOURCES or not listing.is_folder or is_a_split:
        return format
    splits = _splits_in_names(listing)
    return (
        _NamedSplits(format, splits) if splits and not format.splits(listing, options) else format
    )


def _splits_in_names(top: Listing) -> list[str]:
    """Every picture must name a split, and one folder several: test_tube.jpg alone does not."""
    found: list[set[str]] = []
    for folder in top.survey(each=6):
        found.append(set())
        for name in folder.having(*EXTENSIONS):
            if not (role := role_in(bare(name))):
                return []
            found[-1].add(role)
    return in_order(set().union(*found)) if max(map(len, found)) > 1 else []


class _NamedSplits(Format):
    def __init__(self, whole: Format, splits: list[str]) -> None:
        self._whole, self._splits = whole, splits

    def claim(self, listing: Listing, options: Options) -> float:
        return self._whole.claim(listing, options)

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return self._splits

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        if split is None:
            raise SplitNeeded(
                f"the names of the files in {listing.path} tell the splits "
                f"{', '.join(self._splits)}; choose one with split={self._splits[0]!r}, or take "
                f"all files with bf.sources.{_SOURCES[type(self._whole)]}"
            )
        return super().choose_split(listing, split, options)

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        source = self._whole.open(listing, None, options)
        keys = [str(source.key(index)) for index in range(len(source))]
        roles = [role_in(bare(key)) for key in keys]
        if None in roles:
            cause = "its name tells no split, as those of the other files do"
            raise FormatError.of(Fault(keys[roles.index(None)], cause), remedy="rename or move it")
        return Subset(source, [role == split for role in roles])
