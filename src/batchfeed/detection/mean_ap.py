"""Mean average precision, by the rules of the Pascal VOC challenge."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import offsets_of
from batchfeed.core.types import Array, Flags, Floats, Integers
from batchfeed.detection.boxes import overlaps
from batchfeed.detection.inputs import BoxLists, are_dicts, check_labels, from_torchvision


@dataclass(frozen=True, eq=False)
class AveragePrecision:
    """Scores from 0 to 1. `str()` gives a table.

    Attributes:
        mean: Over the classes that have a score.
        per_class: By label; NaN for a class without true boxes, or with only difficult ones.
        classes: Their names.
    """

    mean: float
    per_class: Floats
    classes: tuple[str, ...]

    def __str__(self) -> str:
        return table([*zip(self.classes, self.per_class, strict=True), ("mAP", self.mean)])


def table(rows: Collection[tuple[str, float]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value:.4f}" for name, value in rows)


def class_names(classes: Sequence[str] | None) -> tuple[str, ...] | None:
    if isinstance(classes, (int, str)):
        raise TypeError(f"classes must be a list of names, not {classes!r}")
    return None if classes is None else tuple(map(str, classes))


def check_mergeable(metric: object, other: object, *options: str) -> None:
    if not isinstance(other, type(metric)):
        raise TypeError(f"only a {type(metric).__name__} can be merged, not {other!r}")
    if other is metric:
        raise ValueError("merging a metric into itself would count every image twice")
    for name in options:
        if (mine := getattr(metric, name)) != (theirs := getattr(other, name)):
            raise ValueError(f"cannot merge a metric of {name}={theirs} into one of {mine}")


def average_precision(hits: Flags, wanted: int, levels: Floats | None) -> float:
    """Of a class whose ranked detections are `hits`: at these levels of recall, or at all."""
    ranks = np.flatnonzero(hits) + 1
    so_far = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate((so_far / ranks)[::-1])[::-1]
    if levels is None:
        return float(best_from_here.sum() / wanted)
    return float(np.append(best_from_here, 0)[np.searchsorted(so_far / wanted, levels)].mean())


class _Boxes(NamedTuple):
    image: Integers
    boxes: Array
    labels: Integers
    values: Array  # the scores of detections; whether true boxes are difficult


class VOCMeanAP:
    """Collects detections and true boxes, batch by batch, and scores them.

    By falling score, each detection looks at the true box of its image and class that it overlaps
    most. With enough overlap, the first is a hit and later ones are false alarms; any on a
    difficult box are neither. Equal scores are taken in the order in which they came.

    Args:
        iou: The least overlap of a hit.
        points: The number of recall levels to average over, 11 up to VOC 2009. None takes the whole
            area under the curve, as from VOC 2010.
        classes: Their names, by label. Without them, the largest label seen sets their number.
        inclusive: Whether x2 and y2 name a box's last pixel, so that 1 is added to each side, as
            in GluonCV. The boxes of `bf.sources.VOC` give the official overlap without it.
    """

    def __init__(
        self,
        iou: float = 0.5,
        points: int | None = 11,
        classes: Sequence[str] | None = None,
        inclusive: bool = False,
    ) -> None:
        self.iou = checks.number("iou", iou, 0, 1)
        self.points = None if points is None else checks.integer("points", points, 2)
        self.classes = class_names(classes)
        self.inclusive = checks.flag("inclusive", inclusive)
        self.reset()

    def reset(self) -> None:
        """Forget all that was collected."""
        self._images = 0
        self._found: list[_Boxes] = []
        self._true: list[_Boxes] = []

    def update(
        self,
        boxes: Any,
        labels: Any,
        scores: Any = None,
        true_boxes: Any = None,
        true_labels: Any = None,
        difficult: Any = None,
        *,
        valid: Any = None,
    ) -> None:
        """Add a batch: (B, K, 4) boxes with (B, K) values, or lists with an array for each image.

        Rows with a negative label are padding. Images that are not `valid`, such as those with
        which a loader fills up its last batch, do not count.

        With `collate.Torchvision()`, call `update(outputs, targets)`. That counts labels from 1, as
        those detectors do, and finds `difficult` and `valid` in the targets.
        """
        if are_dicts(boxes):
            targets = labels
            boxes, labels, scores, marks = from_torchvision(boxes, targets)
            true_boxes, true_labels, *_ = from_torchvision(targets, targets)
            difficult = [each.get("difficult", [0] * len(each["boxes"])) for each in targets]
            valid = marks if valid is None else valid
        elif scores is None or true_boxes is None or true_labels is None:
            raise TypeError("update needs scores, true_boxes and true_labels")
        found, true = (
            BoxLists(boxes, labels, valid),
            BoxLists(true_boxes, true_labels, valid, "true_"),
        )
        if found.images != true.images:
            raise ValueError(
                f"boxes is for {found.images} images, but true_boxes for {true.images}"
            )
        if self.classes is not None:
            check_labels("labels", found.labels, len(self.classes))
            check_labels("true_labels", true.labels, len(self.classes))
        scores = found.column("scores", scores)
        hard = np.zeros(len(true.labels), bool)
        if difficult is not None:
            hard = true.column("difficult", difficult) > 0
        self._found.append(_Boxes(found.image + self._images, found.boxes, found.labels, scores))
        self._true.append(_Boxes(true.image + self._images, true.boxes, true.labels, hard))
        self._images += found.images

    def merge(self, other: VOCMeanAP) -> VOCMeanAP:
        """Add what another rank collected, and return this object. `other` is left as it is."""
        check_mergeable(self, other, "iou", "points", "classes", "inclusive")
        for parts, others in ((self._found, other._found), (self._true, other._true)):
            parts += [part._replace(image=part.image + self._images) for part in others]
        self._images += other._images
        return self

    def compute(self) -> AveragePrecision:
        """The scores so far. The mean is NaN if no class has a true box."""
        if not self._images:
            raise ValueError("there is nothing to score; call update() first")
        found, true = (
            _Boxes._make(map(np.concatenate, zip(*parts, strict=True)))
            for parts in (self._found, self._true)
        )
        largest = max(found.labels.max(initial=-1), true.labels.max(initial=-1))
        names = self.classes or tuple(map(str, range(largest + 1)))
        ranking = np.lexsort((-found.values.astype(np.float64), found.labels))
        found = _Boxes._make(column[ranking] for column in found)

        matches = self._matches(found, true, len(names))
        counts = ~np.append(true.values, False)[matches]  # no match, -1, is a false alarm
        hits = np.zeros(len(matches), bool)
        hits[np.unique(matches, return_index=True)[1]] = True
        hits = (hits & (matches >= 0))[counts]

        starts = offsets_of(np.bincount(found.labels[counts], minlength=len(names)))
        wanted = np.bincount(true.labels[~true.values], minlength=len(names))
        per_class = np.full(len(names), np.nan)
        # Published scores come from levels made this way, among them 0.30000000000000004.
        levels = None if self.points is None else np.linspace(0, 1, self.points)
        for label in np.flatnonzero(wanted):
            own = hits[starts[label] : starts[label + 1]]
            per_class[label] = average_precision(own, wanted[label], levels)
        mean = float(per_class[wanted > 0].mean()) if wanted.any() else math.nan
        return AveragePrecision(mean, per_class, names)

    def _matches(self, found: _Boxes, true: _Boxes, classes: int) -> Integers:
        """The true box that each detection overlaps most and enough, or -1."""
        groups = true.image * classes + true.labels
        order = np.argsort(groups, kind="stable")
        own = found.image * classes + found.labels
        places, ends = (np.searchsorted(groups[order], own, side) for side in ("left", "right"))
        best, matches = np.full(len(own), -1.0), np.full(len(own), -1)
        # All detections step through the true boxes of their image and class together.
        rows = np.flatnonzero(places < ends)
        while len(rows):
            boxes = order[places[rows]]
            ious = overlaps(
                found.boxes[rows].astype(np.float64), true.boxes[boxes].astype("f8"), self.inclusive
            )
            better = ious > best[rows]
            best[rows[better]], matches[rows[better]] = ious[better], boxes[better]
            places[rows] += 1
            rows = rows[places[rows] < ends[rows]]
        return np.where(best >= self.iou, matches, -1)
