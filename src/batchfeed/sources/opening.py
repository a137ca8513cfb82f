"""`bf.open`: asking the formats which of them a path belongs to."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from batchfeed.core.errors import FormatError
from batchfeed.sources import annotated, clips, files, records, segmentation, small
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
_FAMILIES: tuple[Any, ...] = (records, annotated, small, segmentation, clips, files)
_formats: list[Format] = [
    *(format for family in _FAMILIES for format in getattr(family, "FORMATS", ())),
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
    if (source := _open_unported(listing, split, options)) is not None:
        return source
    if (format := format_of(listing, options)) is None:
        raise FormatError(f"{listing.path} is not a data set that batchfeed knows: found {listing}")
    if listing.is_folder and not format.reads_annotations and "classes" not in options:
        refuse_unclaimed(listing, beside)
    return format.open(listing, format.choose_split(listing, split, options), options)


def _open_unported(listing: Listing, split: str | None, options: Options) -> Source | None:
    from batchfeed.sources.look import Look

    look = Look(listing.path, listing.is_folder, listing.files, listing.folders)
    for family in _FAMILIES:
        if any(format.claim(listing, options) for format in getattr(family, "FORMATS", ())):
            break
        for opener in getattr(family, "OPENERS", ()):
            given = dict(options) if split is None else {**options, "split": split}
            source: Source | None = opener(look, given)
            if source is not None:
                return source
    return None


def splits_of(
    path: Path, *, storage_options: stores.StorageOptions = None, **options: Any
) -> list[str]:
    """The splits that `open` would take with these arguments, the training split first."""
    with stores.opening(storage_options):
        format = format_of(listing := Listing.at(path), options)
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
