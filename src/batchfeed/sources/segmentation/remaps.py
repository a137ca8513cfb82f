"""The option `remap`: new numbers for the ids in masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchfeed.codecs.class_table import ClassTable
from batchfeed.core import checks
from batchfeed.core.kinds import IGNORE

# By their ids in the labelIds files. The training ids count them in this order.
_CITYSCAPES = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}


class Remap(NamedTuple):
    """Pairs of an id and its new number.

    Attributes:
        table: For a published set, all ids that its masks may hold.
        classes: The names of the new numbers, if they are known.
    """

    changes: tuple[tuple[int, int], ...] = ()
    table: ClassTable | None = None
    classes: Sequence[str] = ()

    @classmethod
    def of(cls, option: Any) -> Remap:
        if isinstance(option, str):
            if checks.choice("remap", option, ("cityscapes", "ade20k")) == "ade20k":
                return cls._published("ADE20K's annotations", range(1, 151))
            found = cls._published("Cityscapes' labelIds files", list(_CITYSCAPES))
            return found._replace(classes=list(_CITYSCAPES.values()))
        if option is None:
            return cls()
        pairs = option.items() if isinstance(option, Mapping) else enumerate(option)
        return cls(
            tuple(
                (checks.integer("remap's keys", old, 0, 65535), checks.integer("remap", n, 0, 255))
                for old, n in pairs
            )
        )

    @classmethod
    def _published(cls, files: str, kept: Sequence[int]) -> Remap:
        """Masks that have been renumbered already hold 255, and so are refused."""
        new = dict.fromkeys(range(kept[-1]), IGNORE) | {old: n for n, old in enumerate(kept)}
        remedy = f"but {files} hold 0 to {kept[-1]}; training ids need no `remap`"
        return cls(tuple(new.items()), ClassTable(tuple(new.items()), remedy))
