"""The folders of a VOC data set, official or home-made, and the splits in them."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from batchfeed.core.types import Integers
from batchfeed.formats import voc
from batchfeed.sources.annotated.finding import Folder, Stems, spellings, stem
from batchfeed.sources.annotated.xml_files import XmlFiles, listed_rows
from batchfeed.storage import listing

Split: TypeAlias = "str | tuple[int | str, str]"

XML_FOLDERS = ("Annotations", "xmls", "xml", "labels")
IMAGE_FOLDERS = ("JPEGImages", "images", "imgs")
_CLASS_FILES = ("classes.txt", "labelmap.txt", "label_list.txt", "labels.txt", "class_names.txt")
_YEAR = re.compile(r"VOC\d{4}", re.IGNORECASE)


class Tree:
    """A folder such as VOC2012, or one in which each XML file lies beside its image."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._image_root = folder.folder(*IMAGE_FOLDERS) or folder.path

    @cached_property
    def images(self) -> Stems:
        return Stems.under(self._image_root)

    @cached_property
    def xml_names(self) -> Stems:
        for root in filter(None, map(self.folder.folder, XML_FOLDERS)):
            if (files := Stems.under(root, (".xml",))).names:
                return files
        return Stems.under(self._image_root, (".xml",))

    @cached_property
    def xml(self) -> XmlFiles:
        return XmlFiles(self.xml_names)

    def listed_classes(self) -> list[str] | None:
        path = self.folder.file(*_CLASS_FILES)
        return None if path is None else voc.read_class_names(path) or None

    def _list_folders(self, task: str) -> list[Folder]:
        """Where lists of ids lie, the likeliest first."""
        if (sets := self.folder.inside("ImageSets")) is None:
            return [self.folder]
        kinds = ("Main",) if task == "detection" else ("Segmentation", "SegmentationAug")
        return [*filter(None, map(sets.inside, kinds)), sets, self.folder]

    def lists(self, split: str | None, task: str) -> list[str]:
        """The lists that make up a split. Without a name: `trainval`, or `train` and `val`."""
        folders = self._list_folders(task)

        def find(name: str) -> list[str]:
            names = [f"{one}.txt" for one in spellings(name.removesuffix(".txt"))]
            return [path for folder in folders if (path := folder.file(*names))][:1]

        if split not in (None, "trainval"):
            return find(split)
        return find("trainval") or (find("train") and find("train") + find("val"))

    def rows(self, split: str | None, task: str, files: Stems, what: str) -> Integers:
        """The places among `files` of a split, which is a list of ids or a folder."""
        if lists := self.lists(split, task):
            return np.concatenate([listed_rows(path, files, what) for path in lists])
        if split is None:
            return np.arange(len(files.names))
        tops = np.array([name.partition(os.sep)[0].lower() for name in files.names])
        for name in spellings(split):
            if len(rows := np.flatnonzero(tops == name.lower())):
                return rows
        known = {stem(name) for one in self._list_folders(task)[:1] for name in one.having(".txt")}
        known |= {name.partition(os.sep)[0] for name in files.names if os.sep in name}
        shown = ", ".join(sorted(known, key=lambda name: (len(name), name))[:8]) or "none"
        raise listing.not_found(f"No {task} split {split!r} (it has {shown}) in", self.folder.path)


class SplitFolders(Tree):
    """`train`, `test` and so on, each with `images` and `annotations` of its own."""

    @cached_property
    def images(self) -> Stems:
        return _without_second_folder(Stems.under(self.folder.path))

    @cached_property
    def xml_names(self) -> Stems:
        return _without_second_folder(Stems.under(self.folder.path, (".xml",)))


def _without_second_folder(files: Stems) -> Stems:
    parts = [name.split(os.sep) for name in files.stems]
    stems = [os.sep.join(part[:1] + part[2:] if len(part) > 2 else part) for part in parts]
    return Stems(files.root, files.names, stems)


def years_in(root: Folder) -> list[str]:
    """The paths of the folders VOC2007, VOC2012 and so on, in `root` or its VOCdevkit."""
    root = root.inside("VOCdevkit") or root
    return [os.path.join(root.path, name) for name in root.folders if _YEAR.fullmatch(name)]


def resolve(root: str, splits: Any) -> list[tuple[Tree, str | None]]:
    """The tree and the name of each split."""
    folder = Folder(root)
    is_tree = folder.folder(*XML_FOLDERS, *IMAGE_FOLDERS) or folder.having(".xml")
    years = years_in(folder)
    trees: dict[str, Tree] = {}
    found: list[tuple[Tree, str | None]] = []
    for year, name in _pairs(splits):
        paths = [_year(folder, year)] if year is not None else [root] if is_tree else years
        for path in paths or [root]:
            if path not in trees:
                trees[path] = _tree(folder if path == root else Folder(path))
            found.append((trees[path], name))
    return found


def _tree(folder: Folder) -> Tree:
    if not folder.folder(*XML_FOLDERS) and any(
        Folder(path).folder(*XML_FOLDERS) for path in folder.splits()
    ):
        return SplitFolders(folder)
    return Tree(folder)


def _year(root: Folder, year: int | str) -> str:
    names = (str(year), f"VOC{year}")
    if path := (root.inside("VOCdevkit") or root).folder(*names):
        return path
    if os.path.basename(root.path).lower() in map(str.lower, names):
        return root.path
    name = names[str(year).isdecimal()]
    raise listing.not_found(f"No folder {name} in", root.path)


def _pairs(splits: Any) -> list[tuple[int | str | None, str | None]]:
    if splits is None or isinstance(splits, str):
        return [(None, splits)]
    if isinstance(splits, Sequence) and splits:
        first = splits[0]
        is_year = isinstance(first, str) and (first.isdecimal() or _YEAR.fullmatch(first))
        if len(splits) == 2 and (isinstance(first, numbers.Integral) or is_year):
            splits = [splits]
        pairs = [(None, one) if isinstance(one, str) else one for one in splits]
        if all(isinstance(p, Sequence) and len(p) == 2 and isinstance(p[1], str) for p in pairs):
            return pairs
    raise TypeError(
        f"splits must be a name, a (year, name) pair or a list of those, not {splits!r}"
    )
