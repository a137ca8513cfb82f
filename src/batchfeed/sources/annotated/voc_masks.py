"""What the values in the masks of a VOC tree stand for."""

from __future__ import annotations

import os
from contextlib import suppress

import numpy as np

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import Encoded
from batchfeed.core.errors import FormatError
from batchfeed.core.kinds import IGNORE
from batchfeed.core.progress import progress
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Array
from batchfeed.sources.annotated.base import versions
from batchfeed.sources.annotated.trees import NOT_CLASSES, Tree
from batchfeed.sources.mask_values import Legend
from batchfeed.storage.derived import derived
from batchfeed.storage.files import read_bytes

_DECODERS = 8


def legend_of(tree: Tree, classes: list[str] | None) -> tuple[Legend, list[str]]:
    """The names and colours of a tree's classes, and their names if the masks store numbers.

    Colours are numbered in the order of `classes`, or else with the background first.
    """
    names = [name for name in tree.listed_classes() if name != "__ignore__"]
    path = tree.class_file()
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
        found = 0
        with (
            ThreadPool("batchfeed-masks", _DECODERS) as pool,
            progress(len(paths), "Counting classes") as advance,
        ):
            for value in pool.map(highest, paths):
                found = max(found, value)
                advance(1)
        return {"highest": np.array([found])}

    subject, version = [paths[0], paths[-1], repr(decoding)], [paths, versions(paths)]
    return int(derived("mask-classes-1", subject, version, read_all)["highest"][0])
