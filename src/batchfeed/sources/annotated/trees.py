"""Folders with an annotation file for each image, as VOC and labelme lay them out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import ClassVar

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.types import Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.per_image import (
    FileType,
    LabelledImages,
    Part,
    files_under,
    listed_rows,
    read_ids,
    top_folder,
)
from batchfeed.sources.classes import distinct, joined
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import FileIndex, stem
from batchfeed.sources.splits import (
    find_split,
    in_order,
    no_split,
    role_in,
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


@dataclass
class Tree(LabelledImages):
    """A folder such as VOC2012, or one in which each annotation file lies beside its image.

    Its splits are lists of ids, or folders. If each split has `images` and `annotations` of its
    own, those two names are left out of the stems by which files are paired.
    """

    folder: Listing
    file_type: FileType
    encoding: str | None = None

    list_folders: ClassVar[tuple[str, ...]] = ("Main",)  # in ImageSets

    @property
    def noun(self) -> str:
        """What one of its `files` is called."""
        return f"{self.file_type.extension[1:].upper()} file"

    def _beside_images(self, extensions: tuple[str, ...]) -> FileIndex:
        splits = (split.folder(*ANNOTATION_FOLDERS) for split in _split_folders(self.folder))
        if self.folder.folder(*ANNOTATION_FOLDERS) or not any(splits):
            return files_under(self._image_folder(), extensions)
        files = files_under(self.folder.path, extensions)
        parts = [name.split(os.sep) for name in files.stems]
        stems = [os.sep.join(part[:1] + part[2:] if len(part) > 2 else part) for part in parts]
        return FileIndex(files.root, files.names, stems)

    def _image_folder(self) -> str:
        """One of the usual name, or else the only one beside the folder of annotations."""
        top, apart = self.folder, self.folder.folder(*ANNOTATION_FOLDERS)
        others = [name for name in top.folders if top.join(name) != apart]
        is_plain = apart and len(others) == 1 and not top.having(*EXTENSIONS)
        if is_plain and others[0] not in top.child(os.path.basename(str(apart))).folders:
            return top.join(others[0])
        return top.folder(*IMAGE_FOLDERS) or top.path

    @cached_property
    def images(self) -> FileIndex:
        return self._beside_images(EXTENSIONS)

    @cached_property
    def files(self) -> FileIndex:
        extensions = (self.file_type.extension,)
        for root in filter(None, map(self.folder.folder, ANNOTATION_FOLDERS)):
            if (files := files_under(root, extensions)).names:
                return files
        return self._beside_images(extensions)

    def listed_classes(self) -> list[str]:
        path = class_file(self.folder)
        return [] if path is None else values.read_class_names(path, self.encoding)

    def siblings(self) -> list[Tree]:
        """The trees of all splits, if this tree is one split of a larger set."""
        paths = filter(listing.isdir, sibling_splits(own := self.folder.path))
        return [self if path == own else replace(self, folder=Listing.of(path)) for path in paths]

    @cached_property
    def _lists_in(self) -> list[Listing]:
        """Where lists of ids lie, the likeliest first."""
        if (sets := self.folder.inside("ImageSets")) is None:
            return [self.folder]
        return [*filter(None, map(sets.inside, self.list_folders)), sets, self.folder]

    def lists(self, split: str | None) -> list[str]:
        """The lists that make up a split. Without a name: `trainval`, or `train` and `val`."""

        def find(name: str) -> list[str]:
            names = [f"{one}.txt" for one in spellings(name.removesuffix(".txt"))]
            return [path for folder in self._lists_in if (path := folder.file(*names))][:1]

        if split not in (None, "trainval"):
            return find(split)
        return find("trainval") or (find("train") and find("train") + find("val"))

    def splits(self) -> list[str]:
        """The splits that have one of the usual names."""
        names = {stem(name) for folder in self._lists_in for name in folder.having(".txt")}
        tops = set(map(top_folder, self.files.stems))
        return in_order({*filter(role_of, names), *filter(word_in, tops)})

    def rows(self, split: str | None) -> Integers:
        """The rows of `files` in a split. Without a name or lists, all that are not for testing."""
        if not (files := self.files).names:
            raise listing.not_found(f"No {self.noun}s in", self.folder.path)
        if lists := self.lists(split):
            return np.concatenate([listed_rows(p, files, self.noun, self.encoding) for p in lists])
        tops = list(map(top_folder, files.stems))
        folders = sorted(set(tops) - {""})
        if split in (None, "trainval") and (split is None or find_split("train", folders)):
            tests = {name for name in folders if role_in(name) == "test"}
            kept = np.array([top not in tests for top in tops], bool)
            for path in self.lists("test"):
                for _, name in read_ids(path, files, self.encoding):
                    kept[files.rows(name)] = False
            return np.flatnonzero(kept)
        if found := find_split(split, folders):
            return np.flatnonzero([top == found for top in tops])
        known = {*folders, *map(stem, self._lists_in[0].having(".txt"))}
        raise no_split(split, sorted(known, key=lambda name: (len(name), name)), self.folder.path)


def chosen_rows(splits: Sequence[tuple[Tree, str | None]]) -> list[Integers]:
    """The rows of each split. A set that has only test images gives those without being asked."""
    rows = [tree.rows(split) for tree, split in splits]
    return rows if any(map(len, rows)) else [np.arange(len(one.files.names)) for one, _ in splits]


def chosen_parts(splits: Sequence[tuple[Tree, str | None]]) -> list[Part]:
    pairs = zip(splits, chosen_rows(splits), strict=True)
    return [tree.part(rows, is_listed=bool(tree.lists(name))) for (tree, name), rows in pairs]


def class_file(folder: Listing, names: Sequence[str] = _CLASS_FILES) -> str | None:
    """The list of classes in a folder, or if that is a split, in the folder above."""
    above, name = os.path.split(folder.path)
    return folder.file(*names) or (Listing.of(above).file(*names) if role_of(name) else None)


def object_classes(trees: Sequence[Tree], known: Callable[[], Sequence[str]] = list) -> list[str]:
    """Those that the trees list, without a background; else the `known`; else all that occur."""
    listed = joined(tree.listed_classes() for tree in trees)
    found = (name for tree in trees if tree.files.names for name in tree.parsed.classes)
    return [n for n in listed if n.lower() not in NOT_CLASSES] or [*known()] or distinct(found)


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
