"""Rules for joining one field of many samples into a batch: `Loader(collate={field: rule})`."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from batchfeed.core import checks
from batchfeed.core.types import Sample
from batchfeed.detection.layouts import DETR, ModelLayout, Torchvision, Ultralytics

__all__ = ["DETR", "Append", "Pad", "Stack", "Torchvision", "Ultralytics"]


@dataclass(frozen=True)
class Stack:
    """Stack the samples into one array. All must have the same shape."""


@dataclass(frozen=True)
class Pad:
    """Join the samples into one array, padding shorter ones at the end of their axes.

    Args:
        value: What fills. By default 255 for masks; -1 for boxes, labels and relations; else 0.
            Images are padded after `Normalize`.
        axis: The axis or axes that may differ, counted within one sample. By default all may.
        multiple: Lengths are rounded up to a multiple of this: those of `axis` or, without one,
            a picture's height and width and any other field's first axis.
        lengths: Adds a field with each sample's true lengths along those same axes, (B,) for one
            axis and (B, axes) for more. True calls it `<field>_lengths`; a string names it.
    """

    value: float | None = None
    axis: int | tuple[int, ...] | None = None
    multiple: int = 1
    lengths: bool | str = False

    def __post_init__(self) -> None:
        if self.value is not None and not isinstance(self.value, numbers.Real):
            raise TypeError(f"value must be a number, not {self.value!r}")
        if self.axis is not None:
            axes = tuple(checks.integer("axis", axis) for axis in checks.several("axis", self.axis))
            object.__setattr__(self, "axis", axes if len(axes) > 1 else axes[0])
        checks.integer("multiple", self.multiple, 1)


@dataclass(frozen=True)
class Append:
    """Keep the samples as a plain list."""


@dataclass(frozen=True)
class FieldFunction(Append):
    """The rule for a user's function, which turns a list of values into the batch's field."""

    function: Callable[[list[Any]], Any]


Rule: TypeAlias = Stack | Pad | Append
Collate: TypeAlias = Mapping[str, Rule] | ModelLayout | Callable[[list[Sample]], Any]


def checked_collate(collate: Any) -> Collate:
    """The option `collate`, with a rule in place of each function for one field."""
    if isinstance(collate, ModelLayout) or _is_users_function(collate):
        whole: Collate = collate
        return whole
    if not isinstance(collate, Mapping | None):
        raise TypeError(f"collate must be a dict of rules by field, or a function, not {collate!r}")
    rules: dict[str, Rule] = {}
    for name, rule in (collate or {}).items():
        rules[name] = FieldFunction(rule) if _is_users_function(rule) else rule
        if not isinstance(rules[name], Rule):
            raise TypeError(
                f"collate[{name!r}] must be bf.collate.Stack(), Pad() or Append(), or a function "
                f"of a list of the field's values, not {rule!r}"
            )
    return rules


def _is_users_function(value: Any) -> bool:
    """Whether it is callable, and not one of our rule classes with its brackets forgotten."""
    ours = (__name__, ModelLayout.__module__)
    return callable(value) and getattr(value, "__module__", "") not in ours
