"""Sources with one image in each file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.codecs.foreign import EXTENSIONS, UNREADABLE
from batchfeed.core.columns import Columns
from batchfeed.core.errors import Fault, FormatError, warn
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Integers
from batchfeed.sources.base import FieldNames, wants
from batchfeed.sources.classes import across_splits, checked_classes, labels_of
from batchfeed.sources.image_files import ImageFiles, header_readers
from batchfeed.sources.listing import Listing
from batchfeed.sources.mask_files import Maps
from batchfeed.sources.names import pick, some, stem
from batchfeed.sources.splits import sibling_splits, split_folders
from batchfeed.sources.stored import StorageOptions, StoredSource
from batchfeed.storage import listing
from batchfeed.storage.listing import Path

T = TypeVar("T")

_MEASURERS = 8  # threads that mostly wait for the disk
_COVERS = 3  # pictures beside class folders that are taken to be about the set
_ORIGINALS = (*UNREADABLE, ".heic", ".heif", ".hif")  # cameras save these beside their JPEGs
_PICTURES = (*EXTENSIONS, *UNREADABLE)


class FileSource(StoredSource):
    """Gives `image`, the file's path as `key`, and the field of each of its `_maps`."""

    _maps: Sequence[Maps] = ()  # the first decides which way up the images are

    def __init__(self, files: ImageFiles) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} files in {self._files.root})"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        paths = self._files.paths(indices)
        columns: Columns = {}
        with self.reading():
            if wants(fields, "image"):
                columns["image"] = self._files.read(paths, executor)
            columns |= self.annotations(indices, fields, executor)
            if wants(fields, "key"):
                columns["key"] = paths
            for maps in self._maps:
                if wants(fields, maps.field):
                    maps.add_to(columns, indices, executor)
                elif maps is self._maps[0] and isinstance(
                    own := columns.get("image"), EncodedColumn
                ):
                    columns["image"] = maps.turned(own, indices, executor)
        return columns

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        """The other fields, as `read` gives them."""
        return {}

    def key(self, index: int) -> str:
        return self._files.paths(np.array([index]))[0]

    @cached_property
    def sizes(self) -> Integers:
        """Height and width of each image. The first use reads every file's header."""
        with self.reading(), self.naming_faults(np.arange(len(self))):
            if self._maps:
                return self._maps[0].sizes_of(self._files, header_readers())
            return self._measure(header_readers())

    def _measure(self, executor: Executor) -> Integers:
        return self._files.sizes(executor)


class ImageFolder(FileSource):
    """A folder for each class, with its images at any depth. Gives `image`, `label` and `key`.

    Args:
        root: The folder that holds the class folders.
        classes: The folder names, in the order of their labels. Other folders are left out, and
            a class may have no folder. By default all, sorted; beside other splits, as `val` is
            beside `train`, those of the training split and then those that only others have.
        mode: "rgb", "gray", or "unchanged" for the file's own depth and bands.
        exif: Whether to turn images upright, as their orientation tag says.
        max_pixels: A header that claims more is refused.
        storage_options: For fsspec's file system, with an address such as `s3://bucket/train`.
    """

    def __init__(
        self,
        root: Path,
        classes: Sequence[str] | None = None,
        *,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        with self.opening(storage_options):
            top = Listing.of(listing.absolute(root))
            self.classes, label_of = folder_labels(top, top.folders, classes)
            listing.look_into(map(top.join, label_of))
            counts = []

            def names() -> Iterator[list[str]]:
                for folder in label_of:
                    counts.append(len(found := images_under(top.join(folder))))
                    yield _below(folder + os.sep, found)

            super().__init__(ImageFiles(top.path, chain.from_iterable(names()), decoding))
        loose = top.having(*EXTENSIONS)
        if not len(self):
            hint = f" ({len(loose)} lie directly in it: use bf.sources.Images)" if loose else ""
            raise listing.not_found(f"No images in class folders{hint}", top.path)
        self.faults = strays(top.path, loose, classes)
        self.labels: Integers = np.repeat(list(label_of.values()), counts)

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        return {"label": self.labels[indices]} if wants(fields, "label") else {}


def folder_labels(
    top: Listing,
    folders: list[str],
    classes: Sequence[str] | None,
    is_class: Callable[[str], object] = bool,
) -> tuple[list[str], dict[str, int]]:
    """The classes of a set of class folders, and the label of each of `folders` that has one.

    `is_class` says, given its path, whether a folder of another split counts.
    """
    own = set(folders)
    if classes is not None:
        names = checked_classes(classes)
        # A class without a folder of its exact name may have one in another case or spelling.
        spare = sorted(own - set(names))
        found = {name if name in own else pick(spare, [name]): n for n, name in enumerate(names)}
        return names, {name: found[name] for name in folders if name in found}
    if splits := split_folders(top):
        raise FormatError(
            f"{top.path} holds the splits {', '.join(splits)}, not classes; open one of them, "
            f"such as {top.join(splits[0])}, or name them in `classes` if they are classes"
        )

    def classes_of(split: str) -> list[str]:
        if split == top.path:
            return folders
        names = listing.scan(split)[0] if listing.isdir(split) else []
        return [name for name in names if name in own or is_class(os.path.join(split, name))]

    names = across_splits(folders, list(map(classes_of, sibling_splits(top.path))))
    return names, dict(zip(folders, labels_of(folders, names).tolist(), strict=True))


def strays(root: str, loose: list[str], classes: Sequence[str] | None) -> list[Fault]:
    """Report the files that lie beside the folders of classes, such as a cover picture.

    More than a few may be samples, and are an error unless the user has named the `classes`.
    """
    cause = "it lies in no class folder, and is left out"
    faults = [Fault(os.path.join(root, name), cause, kind="unmatched") for name in loose]
    where = f"{len(loose)} files lie directly in {root} ({some(loose)})"
    if len(loose) > _COVERS and classes is None:
        raise FormatError(
            f"{where}, in no class folder; move them into one, open them with a glob such as "
            f"{os.path.join(root, '*')}, or name the folders in `classes` to leave them out",
            faults=faults,
        )
    if loose:
        warn(f"{where}, in no class folder, and are left out")
    return faults


class Images(FileSource):
    """Images without labels. Gives `image` and `key`.

    Args:
        pattern: A folder, for all images under it; a glob, where `**` stands for any depth; a
            file; or a list of these, which keeps its order. A glob that ends in `*` takes only
            the files with an image's extension.
        mode, exif, max_pixels, storage_options: As for `ImageFolder`.
    """

    def __init__(
        self,
        pattern: Path | Iterable[Path],
        *,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        patterns = [pattern] if isinstance(pattern, (str, os.PathLike)) else list(pattern)
        if not patterns:
            raise ValueError("Images needs at least one path")
        with self.opening(storage_options):
            found = [find_images(one) for one in patterns]
            root = listing.commonpath([folder for folder, _ in found])
            start = len(os.path.join(root, ""))
            parts = (_below(os.path.join(top, "")[start:], names) for top, names in found)
            names = chain.from_iterable(parts)
            super().__init__(ImageFiles(root, names, decoding))


def find_images(pattern: Path) -> tuple[str, list[str]]:
    """The images that a folder, a glob or a file stands for: a folder, and names relative to it."""
    folder = listing.absolute(pattern)
    if listing.isdir(folder):
        names = images_under(folder)
    else:
        names = listing.match(pattern)
        if folder.endswith("*"):
            names = _each_photo_once("", [n for n in names if n.lower().endswith(_PICTURES)])
        folder = listing.commonpath([os.path.dirname(name) for name in names] or [folder])
        skipped = len(os.path.join(folder, ""))
        names = [name[skipped:] for name in names]
    if not names:
        raise listing.not_found("No images found", pattern)
    return folder, names


def _below(prefix: str, names: list[str]) -> list[str]:
    return [prefix + name for name in names] if prefix else names


def images_under(folder: str) -> list[str]:
    """The images at any depth, relative to the folder."""
    return _each_photo_once(folder, listing.walk(folder, _PICTURES))


def _each_photo_once(folder: str, names: list[str]) -> list[str]:
    """Leave out an original that lies beside its JPEG, and refuse others that cannot be read."""
    if listing.extensions_of(names).isdisjoint(_ORIGINALS):
        return names
    originals = {name for name in names if name.lower().endswith(_ORIGINALS)}
    copied = {stem(name) for name in names if name not in originals}
    names = [name for name in names if name not in originals or stem(name) not in copied]
    if lost := [os.path.join(folder, n) for n in names if n.lower().endswith(UNREADABLE)]:
        raise FormatError.of(
            *(Fault(path, "batchfeed cannot decode this format") for path in lost),
            remedy="save such pictures as PNG, TIFF or JPEG, or move them out of the data set",
        )
    return names


def holds(folder: Listing, extensions: tuple[str, ...]) -> bool:
    """Whether such a file lies at any depth. Unlike a walk, this stops at the first."""
    return any(one.having(*extensions) for one in folder.survey(each=64, most=1024))


def measured(measure: Callable[[Any], T], items: Sequence[Any], title: str) -> Iterator[T]:
    """`measure` of each of a set's files, on several threads and with a progress bar."""
    with progress(len(items), title) as advance, ThreadPool("batchfeed-files", _MEASURERS) as pool:
        for value in pool.map(measure, items):
            advance(1)
            yield value
