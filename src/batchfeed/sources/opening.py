"""`bf.open`: asking the formats which of them a path belongs to."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from batchfeed.codecs import video
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.sources import annotated, columnar, folders, records, small
from batchfeed.sources.annotated.split_files import FilePerSplit
from batchfeed.sources.base import Source
from batchfeed.sources.classes import checked_classes
from batchfeed.sources.companions import companions
from batchfeed.sources.folders.captioned import caption_files
from batchfeed.sources.folders.plain import ClassFolders, LooseImages
from batchfeed.sources.format import CERTAIN, FALLBACK, NO, Format, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.named_splits import with_named_splits
from batchfeed.sources.splits import find_split, in_order, role_of, sibling_splits, split_folders
from batchfeed.sources.unclaimed import (
    annotations_in,
    refuse_split_tables,
    refuse_unclaimed,
    split_tables,
)
from batchfeed.storage import stores
from batchfeed.storage.listing import Path, absolute, isdir

ENTRY_POINTS = "batchfeed.formats"
_NO_CLASS = re.compile(r"data(set)?|(jpeg|png)?(image|img)s?|photos|pictures", re.IGNORECASE)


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
        known = {*named, *map(os.path.basename, companions(listing))}
        others = [name for name in listing.folders if name not in known]
        return named + [name for name in others if self._is_set(listing.child(name), options)]

    def _is_set(self, folder: Listing, options: Options) -> bool:
        """Neither annotations alone, nor a copy of the whole set, as some downloads hold."""
        format = format_of(folder, options)
        is_annotations = isinstance(format, FilePerSplit) and _has_no_images(folder)
        return format is not None and format is not self and not is_annotations

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        assert split is not None
        return open_listing(listing.child(split), None, options, listing)


def _has_no_images(folder: Listing) -> bool:
    return not folder.folders and not folder.having(*EXTENSIONS)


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
    listing: Listing, split: str | None, options: Options, parent: Listing | None = None
) -> Source:
    """As `open`. Annotations that no format reads are also looked for in a split's `parent`."""
    inner, format = _unwrapped(listing := _undoubled(listing), options)
    if format is None:
        raise FormatError(f"{inner.path} is not a data set that batchfeed knows: found {inner}")
    if inner.is_folder and not format.reads_annotations and "classes" not in options:
        has_captions = isinstance(format, (LooseImages, ClassFolders))
        refuse_unclaimed(listing, parent, caption_files(inner) if has_captions else ())
    format = with_named_splits(format, inner, options)
    if not parent and (tables := split_tables(inner)) and not format.splits(inner, options):
        refuse_split_tables(inner, tables)
    is_itself = split is not None and find_split(split, [os.path.basename(inner.path)])
    if is_itself and inner.is_folder and not format.splits(inner, options):
        split = None  # as in an archive that holds only `train`
    return format.open(inner, format.choose_split(inner, split, options), options)


def _undoubled(listing: Listing) -> Listing:
    """The inner folder of train/train, as unpacking an archive into a folder leaves it."""
    is_double = listing.folders == [os.path.basename(listing.path)] and not listing.files
    return listing.child(listing.folders[0]) if is_double else listing


def _unwrapped(listing: Listing, options: Options) -> tuple[Listing, Format | None]:
    """A listing and its format, or those of the data set that is the only folder in it."""
    format = format_of(listing := _undoubled(listing), options)
    if len(listing.folders) != 1 or (format and format.reads_annotations):
        return listing, format
    (name,) = listing.folders
    if listing.having(*EXTENSIONS, *video.EXTENSIONS) or _is_class(listing, name, options):
        return listing, format
    inner, own = _unwrapped(only := listing.child(name), options)
    if own and own.reads_annotations:  # which would not see those that lie further out
        return (listing, format) if annotations_in([listing], only) else (inner, own)
    # The only class of a set may hold folders beside its images, or a folder for each clip.
    has_classes = only.folders and not only.having(*EXTENSIONS) and isinstance(own, ClassFolders)
    return (inner, own) if own and (has_classes or _NO_CLASS.fullmatch(name)) else (listing, format)


def _is_class(listing: Listing, name: str, options: Options) -> bool:
    """Whether the user names a lone folder as a class, or another split has it among others."""
    others = (Listing.of(path).folders for path in sibling_splits(listing.path) if isdir(path))
    is_named = name in checked_classes(options.get("classes") or ())
    return is_named or any(name in folders and len(folders) > 1 for folders in others)


def splits_of(
    path: Path, *, storage_options: stores.StorageOptions = None, **options: Any
) -> list[str]:
    """The splits that `open` would take with these arguments, the training split first."""
    with stores.opening(storage_options):
        listing, format = _unwrapped(Listing.at(path), options)
        if format is None:
            return []
        splits = with_named_splits(format, listing, options).splits(listing, options)
        name = os.path.basename(listing.path)
        if not splits and role_of(name) and name != os.path.basename(absolute(path)):
            return [name] if listing.is_folder else []  # an archive that holds only `train`
        return in_order(splits)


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
