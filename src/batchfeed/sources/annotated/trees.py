"""Folders with an annotation file for each image, as VOC and labelme lay them out."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.columns import Columns, Ragged, Strings, concat
from batchfeed.core.types import Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import Annotated, Settings, distinct
from batchfeed.sources.annotated.outlines import Outlines
from batchfeed.sources.annotated.per_image import (
    AnnotationFiles,
    FileType,
    SplitRows,
    files_under,
    listed_rows,
    read_ids,
)
from batchfeed.sources.classes import joined
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import FileIndex, some, stem
from batchfeed.sources.splits import (
    find_split,
    in_order,
    role_of,
    sibling_splits,
    spellings,
    word_in,
)
from batchfeed.storage import listing

ANNOTATION_FOLDERS = ("Annotations", "xmls", "xml", "labels", "jsons", "json", "ann")
IMAGE_FOLDERS = ("JPEGImages", "images", "imgs", "img")
NOT_CLASSES = ("background", "_background_", "__background__", "__ignore__")
_CLASS_FILES = ("classes.txt", "labelmap.txt", "label_list.txt", "labels.txt", "class_names.txt")


class Tree:
    """A folder such as VOC2012, or one in which each annotation file lies beside its image.

    Its splits are lists of ids, or folders. If each split has `images` and `annotations` of its
    own, those two names are left out of the stems by which files are paired.
    """

    def __init__(
        self,
        folder: Listing,
        file_type: FileType,
        encoding: str | None = None,
        task: str = "detection",
    ) -> None:
        self.folder, self.file_type, self.encoding, self.task = folder, file_type, encoding, task
        self._is_nested = not folder.folder(*ANNOTATION_FOLDERS) and any(
            split.folder(*ANNOTATION_FOLDERS) for split in _split_folders(folder)
        )

    def _beside_images(self, extensions: tuple[str, ...]) -> FileIndex:
        if not self._is_nested:
            return files_under(self.folder.folder(*IMAGE_FOLDERS) or self.folder.path, extensions)
        files = files_under(self.folder.path, extensions)
        parts = [name.split(os.sep) for name in files.stems]
        stems = [os.sep.join(part[:1] + part[2:] if len(part) > 2 else part) for part in parts]
        return FileIndex(files.root, files.names, stems)

    @cached_property
    def images(self) -> FileIndex:
        return self._beside_images(EXTENSIONS)

    @cached_property
    def files(self) -> FileIndex:
        """The annotation files."""
        extensions = (self.file_type.extension,)
        for root in filter(None, map(self.folder.folder, ANNOTATION_FOLDERS)):
            if (files := files_under(root, extensions)).names:
                return files
        return self._beside_images(extensions)

    @cached_property
    def parsed(self) -> AnnotationFiles:
        return AnnotationFiles(self.files, self.file_type)

    def class_file(self) -> str | None:
        """That of the tree, or if the tree is a split, of the folder above."""
        above, name = os.path.split(self.folder.path)
        path = self.folder.file(*_CLASS_FILES)
        return path or (Listing.of(above).file(*_CLASS_FILES) if role_of(name) else None)

    def listed_classes(self) -> list[str]:
        path = self.class_file()
        return [] if path is None else values.read_class_names(path, self.encoding)

    def siblings(self) -> list[Tree]:
        """The trees of all splits, if this tree is one split of a larger set."""
        own = self.folder.path
        return [
            self
            if path == own
            else Tree(Listing.of(path), self.file_type, self.encoding, self.task)
            for path in sibling_splits(own)
            if listing.isdir(path)
        ]

    @cached_property
    def _list_folders(self) -> list[Listing]:
        """Where lists of ids lie, the likeliest first."""
        if (sets := self.folder.inside("ImageSets")) is None:
            return [self.folder]
        kinds = ("Main",) if self.task == "detection" else ("Segmentation", "SegmentationAug")
        return [*filter(None, map(sets.inside, kinds)), sets, self.folder]

    def lists(self, split: str | None) -> list[str]:
        """The lists that make up a split. Without a name: `trainval`, or `train` and `val`."""

        def find(name: str) -> list[str]:
            names = [f"{one}.txt" for one in spellings(name.removesuffix(".txt"))]
            return [path for folder in self._list_folders if (path := folder.file(*names))][:1]

        if split not in (None, "trainval"):
            return find(split)
        return find("trainval") or (find("train") and find("train") + find("val"))

    def splits(self, files: FileIndex) -> list[str]:
        """The splits that have one of the usual names."""
        names = {stem(name) for folder in self._list_folders for name in folder.having(".txt")}
        return in_order({*filter(role_of, names), *filter(word_in, set(map(_top, files.stems)))})

    def rows(self, split: str | None, files: FileIndex, what: str) -> Integers:
        """The rows of `files` in a split. Without a name or lists, all that are not for testing."""
        if lists := self.lists(split):
            return np.concatenate([listed_rows(path, files, what, self.encoding) for path in lists])
        tops = list(map(_top, files.stems))
        folders = sorted(set(tops) - {""})
        if split in (None, "trainval") and (split is None or find_split("train", folders)):
            tests = {name for name in folders if role_of(word_in(name) or "") == "test"}
            kept = np.array([top not in tests for top in tops], bool)
            for path in self.lists("test"):
                for _, name in read_ids(path, files, self.encoding):
                    kept[files.rows(name)] = False
            return np.flatnonzero(kept)
        if found := find_split(split, folders):
            return np.flatnonzero([top == found for top in tops])
        known = {*folders, *(stem(name) for name in self._list_folders[0].having(".txt"))}
        shown = some(sorted(known, key=lambda name: (len(name), name)), 8) or "none"
        reason = f"No {self.task} split {split!r} (it has {shown}) in"
        raise listing.not_found(reason, self.folder.path)


def _top(name: str) -> str:
    """The first folder in a relative name, if it has any."""
    return name[: max(name.find(os.sep), 0)]


def chosen_rows(splits: Sequence[tuple[Tree, str | None, FileIndex]], what: str) -> list[Integers]:
    """The rows of each split. A set that has only test images gives those without being asked."""
    rows = [tree.rows(split, files, what) for tree, split, files in splits]
    return rows if any(map(len, rows)) else [np.arange(len(one[2].names)) for one in splits]


class FilePerImage(Annotated):
    """The base of the sources that read `SplitRows`."""

    def _open_parts(
        self, parts: Sequence[SplitRows], settings: Settings, columns: Columns, first_pixel: int
    ) -> None:
        """`columns` holds the labels. With `first_pixel` 1, corners name pixels inside the box."""
        self._origins = Strings(path for part in parts for path in part.origins)
        files = settings.files_at([path for part in parts for path in part.paths])
        sizes = np.concatenate([part.sizes for part in parts])
        missing = np.array([absent for part in parts for absent in part.missing])
        super().__init__(files, settings, sizes, missing)
        corners = concat([part.column("corners") for part in parts])
        assert isinstance(corners, Ragged)
        boxes = Ragged(corners.values - [first_pixel, first_pixel, 0, 0], corners.offsets)
        arrays = parts[0].parsed.arrays
        outlines = Outlines(arrays) if "vertices" in arrays else None
        self._set_objects({"boxes": boxes, **columns}, outlines, parts[0].column("numbers").values)

    def _leave_out_unannotated(self, part: SplitRows) -> None:
        """Note the images of a split that is a folder, for which nobody saved a file."""
        used, files = set(part.paths), part.parsed.files
        tops = {_top(files.stems[row]) for row in part.rows.tolist()}
        elsewhere = set(files.stems) - {files.stems[row] for row in part.rows.tolist()}
        paths = (
            part.images.path(row)
            for row, name in enumerate(part.images.stems)
            if name not in elsewhere and (_top(name) in tops or not word_in(_top(name)))
        )
        doubt = "if such an image shows nothing, give it a file without objects"
        self._leave_out([path for path in paths if path not in used], "annotation file", doubt)


def flag_columns(parts: Sequence[SplitRows]) -> Columns:
    """The fields that VOC's XML has beside boxes and labels."""
    names = {"difficult": "difficult", "object.truncated": "truncated"}
    return {field: concat([part.column(name) for part in parts]) for field, name in names.items()}


def listed_object_classes(trees: Sequence[Tree]) -> list[str]:
    """The classes in the class files of some trees, without a background."""
    listed = joined(tree.listed_classes() for tree in trees)
    return [name for name in listed if name.lower() not in NOT_CLASSES]


def found_classes(trees: Sequence[Tree]) -> list[str]:
    return distinct(name for tree in trees if tree.files.names for name in tree.parsed.names)


def holds(root: Listing, file_type: FileType) -> bool:
    """Whether a folder, or one of its splits, has annotation files of a type."""
    for folder in (root, *_split_folders(root)):
        for apart in filter(None, map(folder.inside, ANNOTATION_FOLDERS)):
            for inner in apart.survey(each=3, most=4):
                heads = (inner.head(n, 1024) for n in inner.having(file_type.extension)[:16])
                if any(map(file_type.mark.search, heads)):
                    return True
        images = folder.inside(*IMAGE_FOLDERS) or folder
        for inner in (images, *_split_folders(images)):
            if any(map(file_type.mark.search, heads_beside_images(inner, file_type.extension))):
                return True
    return False


def _split_folders(folder: Listing) -> Iterator[Listing]:
    return map(folder.child, islice(filter(word_in, folder.folders), 8))


def heads_beside_images(folder: Listing, extension: str) -> Iterator[bytes]:
    """The start of the first few files with `extension` that are named like an image."""
    if names := {stem(name): name for name in folder.having(extension)}:
        paired = (names.get(stem(image), names.get(image)) for image in folder.having(*EXTENSIONS))
        yield from (folder.head(name, 1024) for name in islice(filter(None, paired), 16))
