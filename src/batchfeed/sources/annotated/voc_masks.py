"""The masks of a VOC tree, and what their values stand for."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import Encoded
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.core.kinds import IGNORE
from batchfeed.core.types import Array
from batchfeed.sources.annotated.base import versions
from batchfeed.sources.annotated.trees import NOT_CLASSES, Tree, class_file
from batchfeed.sources.files import measured
from batchfeed.sources.mask_values import Legend
from batchfeed.sources.names import FileIndex, stem
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.files import read_bytes

MASK_FOLDERS = ("SegmentationClass", "SegmentationClassAug")


@dataclass
class MaskTree(Tree):
    """A tree whose `files` are masks: for each image, that in the first folder that has one."""

    mask_folders: tuple[str, ...] = MASK_FOLDERS

    list_folders = ("Segmentation", "SegmentationAug")

    @property
    def noun(self) -> str:
        return f"{self.mask_folders[0]} mask"

    @cached_property
    def files(self) -> FileIndex:
        names: dict[str, str] = {}
        for root in filter(None, map(self.folder.folder, self.mask_folders)):
            taken, folder = set(names.values()), os.path.basename(root)
            found = (name for name in listing.walk(root, EXTENSIONS) if stem(name) not in taken)
            names |= {os.path.join(folder, name): stem(name) for name in found}
        return FileIndex(self.folder.path, names, list(names.values()))


def legend_of(tree: Tree, classes: list[str] | None) -> tuple[Legend, list[str]]:
    """The names and colours of a tree's classes, and their names if the masks store numbers.

    Colours are numbered in the order of `classes`, or else with the background first.
    """
    names = [name for name in tree.listed_classes() if name != "__ignore__"]
    path = class_file(tree.folder)
    legend = Legend.read(path) if path and os.path.basename(path) == "labelmap.txt" else None
    colours = dict(zip(names, legend.colours, strict=False)) if legend else {}
    if names and not any(name.lower() in NOT_CLASSES for name in names):
        names.insert(0, "background")
        if colours and 0 not in colours.values():
            colours["background"] = 0
    if not names or colours.keys() != set(names):
        return Legend(classes or names, []), names
    order = sorted(names, key=lambda name: name.lower() not in NOT_CLASSES)
    order = classes if classes and set(classes) == set(names) else order
    return Legend(order, [colours[name] for name in order], str(path)), names


def highest_class(paths: list[str], decoding: Decoding) -> int:
    """The highest class in any of some masks. One that is unreadable fails when it is loaded."""

    def highest(path: str) -> int:
        with suppress(FormatError, FileNotFoundError):
            file = Encoded(read_bytes(path))
            file.decoding = decoding
            mask = np.asarray(file)
            return int(mask.max(initial=0, where=mask != IGNORE))
        return 0

    def read_all() -> dict[str, Array]:
        return {"highest": np.array([max(measured(highest, paths, "Counting classes"))])}

    subject, version = [paths[0], paths[-1], repr(decoding)], [paths, versions(paths)]
    return int(derived("mask-classes-1", subject, version, read_all)["highest"][0])
