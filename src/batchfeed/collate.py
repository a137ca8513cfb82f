"""Rules for joining one field of many samples into a batch: `Loader(collate={field: rule})`."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import take
from batchfeed.core.kinds import (
    BOXES,
    BY_NAME,
    CROWD,
    IMAGE,
    KEYPOINTS,
    LABELS,
    MASKS,
    RELATIONS,
    Kinds,
)
from batchfeed.core.types import Array, Sample
from batchfeed.detection.layouts import DETR, Ultralytics

__all__ = ["DETR", "Append", "Pad", "Stack", "Torchvision", "Ultralytics"]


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
    """A plain list with one item for each sample."""


@dataclass(frozen=True)
class FieldFunction(Append):
    """The rule that a function stands for. It gets the list, and makes the batch's field."""

    function: Callable[[list[Any]], Any]


Rule: TypeAlias = Stack | Pad | Append


def checked_rules(given: Mapping[str, Any]) -> dict[str, Rule]:
    """The rules of `Loader(collate={...})`, of which some may be functions."""
    rules: dict[str, Rule] = {}
    for name, rule in given.items():
        is_function = callable(rule) and getattr(rule, "__module__", "") != __name__
        if not is_function and not isinstance(rule, Rule):
            raise TypeError(
                f"collate[{name!r}] must be bf.collate.Stack(), Pad() or Append(), or a function "
                f"of a list of the field's values, not {rule!r}"
            )
        rules[name] = FieldFunction(rule) if is_function else rule
    return rules


@dataclass(frozen=True)
class Torchvision:
    """A collate function that gives `(images, targets)` as torchvision's detectors take them.

    Images are a list of float (C, H, W), in 0..1 unless the ops have a `Normalize`; the detectors
    normalise for themselves. Each target is a dict of the sample's other fields. Its `labels`
    count from 1, as 0 is the background there, and crowds are set apart in `crowd_boxes` and the
    like. Under geometric ops it also has `transform`, by which `bf.detection.coco_results` finds
    the original coordinates.
    """

    def __call__(
        self, samples: list[Sample], kinds: Kinds = BY_NAME
    ) -> tuple[list[Array], list[Sample]]:
        # Declared fields get the names by which the detectors know them.
        names = {kinds.main(kind, samples[0]): kind.name for kind in _DETECTORS_KINDS}
        samples = [{names.get(n, n): value for n, value in sample.items()} for sample in samples]
        return [sample["image"] for sample in samples], [_target(s, kinds) for s in samples]


_DETECTORS_KINDS = (IMAGE, BOXES, LABELS, MASKS, KEYPOINTS, CROWD, RELATIONS)


def _target(sample: Sample, kinds: Kinds) -> Sample:
    if "boxes" not in sample:
        raise ValueError(f"collate.Torchvision() needs 'boxes', but the samples have {[*sample]}")
    count = len(sample["boxes"])
    is_crowd = np.asarray(sample.get("crowd", np.zeros(count))) != 0
    target = {n: v for n, v in sample.items() if n not in ("image", "crowd", "relations")}
    target["boxes"] = np.asarray(target["boxes"], np.float32)
    target["labels"] = np.asarray(target.get("labels", np.zeros(count)), np.int64) + 1
    if "masks" in target:
        target["masks"] = np.asarray(target["masks"], np.uint8)
    for name, value in list(target.items()):
        if kinds[name].per_box and is_crowd.any():  # masks are too large to copy for nothing
            rows = value if isinstance(value, np.ndarray) else list(value)
            target[name] = take(rows, np.flatnonzero(~is_crowd))
            target[f"crowd_{name}"] = take(rows, np.flatnonzero(is_crowd))
        elif isinstance(value, np.generic):
            target[name] = np.asarray(value)
    return target
