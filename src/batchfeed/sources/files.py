"""Sources with one image in each file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed import _native
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.base import Fields, Source, wants
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.look import Look, Opener, are_splits
from batchfeed.sources.stored import StoredSource
from batchfeed.storage import listing
from batchfeed.storage.listing import Path

_HEADER_READERS = 8  # threads that mostly wait for the disk
_IMAGE_FOLDERS = ("images", "jpegimages")
_ANNOTATION_FOLDERS = ("annotations", "labels")
_ANNOTATION_FILES = (".json", ".xml", ".csv", ".yaml")


class FileSource(StoredSource):
    """Gives `image`, and the file's path as `key`."""

    def __init__(self, files: ImageFiles) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} files in {self._files.root})"

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        paths = self._files.paths(indices)
        columns: Columns = {}
        if wants(fields, "image"):
            columns["image"] = self._files.read(paths, executor)
        columns |= self.annotations(indices, fields, executor)
        if wants(fields, "key"):
            columns["key"] = paths
        return columns

    def annotations(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        """The other fields, as `read` gives them."""
        return {}

    def key(self, index: int) -> str:
        return self._files.paths(np.array([index]))[0]

    @cached_property
    def sizes(self) -> Integers:
        """Height and width of each image. The first use reads every file's header."""
        executor = Executor(_native.Lane(_native.Pool(_HEADER_READERS), 0))
        with self.naming_faults(np.arange(len(self))):
            return self._files.sizes(executor)


class ImageFolder(FileSource):
    """A folder for each class, with its images at any depth. Gives `image`, `label` and `key`.

    Args:
        root: The folder that holds the class folders.
        classes: The folder names, in the order of their labels; by default all, sorted. Other
            folders are left out, and a class may have no folder, so a validation set can take
            the training set's classes.
        mode: "rgb", "gray", or "unchanged" for the file's own depth and bands.
        exif: Whether to turn images as their EXIF orientation says.
        max_pixels: A header that claims more is refused.
    """

    def __init__(
        self,
        root: Path,
        classes: Sequence[str] | None = None,
        *,
        mode: str = "rgb",
        exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        root = listing.absolute(root)
        folders, files = listing.scan(root)
        self.classes = folders if classes is None else class_names(classes)
        label_of = {name: label for label, name in enumerate(self.classes)}
        folders = [folder for folder in folders if folder in label_of]
        counts = [0] * len(folders)
        listing.look_into(os.path.join(root, folder) for folder in folders)

        def names() -> Iterator[str]:
            for place, folder in enumerate(folders):
                for name in listing.walk(os.path.join(root, folder), EXTENSIONS):
                    counts[place] += 1
                    yield folder + os.sep + name

        super().__init__(ImageFiles(root, names(), decoding))
        loose = sum(listing.has_extension(name, EXTENSIONS) for name in files)
        if not len(self):
            hint = f" ({loose} lie directly in it: use bf.sources.Images)" if loose else ""
            raise listing.not_found(f"No images in class folders{hint}", root)
        if loose:
            warn(f"{loose} images lie directly in {root}, in no class folder, and are left out")
        self.labels: Integers = np.repeat([label_of[folder] for folder in folders], counts)

    def annotations(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        return {"label": self.labels[indices]} if wants(fields, "label") else {}


def class_names(classes: Sequence[str]) -> list[str]:
    names = list(classes) if isinstance(classes, Iterable) else [classes]
    if isinstance(classes, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes must be a list of names, not {classes!r}")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"classes names {repeated!r} more than once")
    return names


class Images(FileSource):
    """Images without labels. Gives `image` and `key`.

    Args:
        pattern: A folder, for all images under it; a glob, where `**` stands for any depth; a
            file; or a list of these, which keeps its order. A glob that ends in `*` takes only
            the files with an image's extension.
        mode, exif, max_pixels: As for `ImageFolder`.
    """

    def __init__(
        self,
        pattern: Path | Iterable[Path],
        *,
        mode: str = "rgb",
        exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        patterns = [pattern] if isinstance(pattern, (str, os.PathLike)) else list(pattern)
        if not patterns:
            raise ValueError("Images needs at least one path")
        found = [find_images(one) for one in patterns]
        root = listing.commonpath([folder for folder, _ in found])
        skipped = len(os.path.join(root, ""))
        names = (os.path.join(folder, "")[skipped:] + n for folder, names in found for n in names)
        super().__init__(ImageFiles(root, names, decoding))


def find_images(pattern: Path) -> tuple[str, list[str]]:
    """A folder, and names relative to it."""
    folder = listing.absolute(pattern)
    if listing.isdir(folder):
        names = list(listing.walk(folder, EXTENSIONS))
    else:
        names = listing.match(pattern)
        if folder.endswith("*"):
            names = [name for name in names if listing.has_extension(name, EXTENSIONS)]
        folder = listing.commonpath([os.path.dirname(name) for name in names] or [folder])
        skipped = len(os.path.join(folder, ""))
        names = [name[skipped:] for name in names]
    if not names:
        raise listing.not_found("No images found", pattern)
    return folder, names


def _holds_images(folder: str) -> bool:
    return next(listing.walk(folder, EXTENSIONS), None) is not None


def _class_folders(look: Look, options: dict[str, Any]) -> Source | None:
    if not any(_holds_images(os.path.join(look.path, name)) for name in look.folders):
        return None
    if "classes" not in options and are_splits(look.folders):
        example = os.path.join(look.path, look.folders[0])
        raise FormatError(
            f"{look.path} holds the splits {', '.join(look.folders)}, not classes; "
            f"open one of them, such as {example}"
        )
    if "classes" not in options:
        _warn_of_unread_annotations(look)
    return ImageFolder(look.path, **options)


def _warn_of_unread_annotations(look: Look) -> None:
    """A data set whose annotations are damaged or unknown looks like one class called images."""
    if not (pictures := [name for name in look.folders if name.lower() in _IMAGE_FOLDERS]):
        return
    unread = [name for name in look.files if listing.has_extension(name, _ANNOTATION_FILES)]
    unread += [name for name in look.folders if name.lower() in _ANNOTATION_FOLDERS]
    if unread:
        warn(
            f"no annotations were recognised in {os.path.join(look.path, unread[0])}, so "
            f"{pictures[0]!r} is taken for a class; a source such as bf.sources.COCO says why"
        )


def _loose_images(look: Look, options: dict[str, Any]) -> Source | None:
    if any(listing.has_extension(name, EXTENSIONS) for name in look.files):
        return Images(look.path, **options)
    return None


OPENERS: tuple[Opener, ...] = (_class_folders, _loose_images)
