"""`bf.open`: asking the formats which of them a path belongs to."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from batchfeed.core.errors import FormatError
from batchfeed.sources import annotated, columnar, folders, records, small
from batchfeed.sources.base import Source
from batchfeed.sources.classes import checked_classes
from batchfeed.sources.format import CERTAIN, FALLBACK, NO, Format, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import in_order, split_folders
from batchfeed.sources.unclaimed import refuse_unclaimed
from batchfeed.storage import stores
from batchfeed.storage.listing import Path

ENTRY_POINTS = "batchfeed.formats"


class SplitFolders(Format):
    """Folders such as `train` and `val`, each of which is a data set of its own, in any format."""

    default_splits = ()

    def claim(self, listing: Listing, options: Options) -> float:
        # Whoever names these folders as classes means it.
        classes = checked_classes(options.get("classes") or ())
        return 2 * FALLBACK if set(split_folders(listing)).difference(classes) else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        """Those named like splits, and any other data sets beside them, such as `extra`."""
        named = split_folders(listing)
        others = [name for name in listing.folders if name not in named]
        return named + [name for name in others if format_of(listing.child(name), options)]

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        assert split is not None
        inner = listing.child(split)
        # Images without class folders may have their labels in a file beside their folder.
        return open_listing(inner, None, options, () if inner.folders else [listing])


# Of formats that are equally sure, the first wins.
_formats: list[Format] = [
    *columnar.FORMATS,
    *small.ARCHIVED,
    *records.FORMATS,
    *annotated.FORMATS,
    *small.FORMATS,
    *folders.FORMATS,
    SplitFolders(),
]


def register(format: Format) -> None:
    """Let `bf.open` and the commands open a further format. It is asked before the built-in ones.

    A package can also name its format in the entry-point group `batchfeed.formats`.
    """
    if not isinstance(format, Format):
        raise TypeError(f"expected an instance of bf.extend.Format, not {format!r}")
    _formats.insert(0, format)


@functools.cache
def _register_installed() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        found = entry.load()
        register(found() if isinstance(found, type) else found)


def format_of(listing: Listing, options: Options) -> Format | None:
    """The format that is surest of a listing, if any claims it."""
    _register_installed()
    best, surest = None, NO
    for format in _formats:
        if (sureness := format.claim(listing, options)) > surest:
            best, surest = format, sureness
        if surest >= CERTAIN:
            break
    return best


def open_listing(
    listing: Listing, split: str | None, options: Options, beside: Sequence[Listing] = ()
) -> Source:
    """As `open`. Annotations that no format reads are also looked for in the folders `beside`."""
    listing = _unwrapped(listing)
    if (format := format_of(listing, options)) is None:
        raise FormatError(f"{listing.path} is not a data set that batchfeed knows: found {listing}")
    if listing.is_folder and not format.reads_annotations and "classes" not in options:
        refuse_unclaimed(listing, beside)
    return format.open(listing, format.choose_split(listing, split, options), options)


def _unwrapped(listing: Listing) -> Listing:
    """The inner folder of train/train, as unpacking an archive into a folder leaves it."""
    is_wrapper = listing.folders == [os.path.basename(listing.path)] and not listing.files
    return listing.child(listing.folders[0]) if is_wrapper else listing


def splits_of(
    path: Path, *, storage_options: stores.StorageOptions = None, **options: Any
) -> list[str]:
    """The splits that `open` would take with these arguments, the training split first."""
    with stores.opening(storage_options):
        format = format_of(listing := _unwrapped(Listing.at(path)), options)
        return in_order(format.splits(listing, options)) if format else []


def open(
    path_or_url: Path,
    *,
    split: str | None = None,
    storage_options: stores.StorageOptions = None,
    **options: Any,
) -> Source:
    """The source that fits a folder, a file or a glob. `options` go to its class.

    Args:
        path_or_url: What to open.
        split: One of the data set's splits. "val" also finds `valid`, `Validation` or `val2017`.
        storage_options: For fsspec's file system, with an address such as `s3://bucket/train`.

    Raises:
        FileNotFoundError: Nothing is there, or the data set has no such split.
        FormatError: No format fits, or there are annotations that no format reads.
    """
    with stores.opening(storage_options):
        return open_listing(Listing.at(path_or_url), split, options)
