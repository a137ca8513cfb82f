"""Rules for joining one field of many samples into a batch: `Loader(collate={field: rule})`."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import TypeAlias

from batchfeed.core import checks

__all__ = ["Append", "Pad", "Stack"]


@dataclass(frozen=True)
class Stack:
    """One array with a leading batch axis. All samples must have the same shape."""


@dataclass(frozen=True)
class Pad:
    """One array, in which shorter samples are filled up at the end of their axes.

    Args:
        value: What fills. By default 255 for masks; -1 for boxes, labels and relations; else 0.
            Images are padded after `Normalize`.
        axis: The axis or axes that may differ, counted within one sample. By default all may.
        multiple: Lengths are rounded up to a multiple of this: those of `axis` or, without one,
            a picture's height and width and any other field's first axis.
    """

    value: float | None = None
    axis: int | tuple[int, ...] | None = None
    multiple: int = 1

    def __post_init__(self) -> None:
        if self.value is not None and not isinstance(self.value, numbers.Real):
            raise TypeError(f"value must be a number, not {self.value!r}")
        if self.axis is not None:
            axes = tuple(checks.integer("axis", axis) for axis in checks.several("axis", self.axis))
            object.__setattr__(self, "axis", axes if len(axes) > 1 else axes[0])
        checks.integer("multiple", self.multiple, 1)


@dataclass(frozen=True)
class Append:
    """A plain list with one item for each sample."""


Rule: TypeAlias = Stack | Pad | Append
