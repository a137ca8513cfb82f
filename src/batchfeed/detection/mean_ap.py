"""Mean average precision, by the rules of the Pascal VOC challenge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.types import Integers
from batchfeed.detection import metric
from batchfeed.detection.boxes import overlaps
from batchfeed.detection.inputs import BoxLists, are_dicts, as_array
from batchfeed.detection.scored import check_first_label, first_label_of, output_fields


class VOCMeanAP(metric.Metric):
    """Pascal VOC's mean average precision. Call `update` for each batch, and then `compute`.

    By falling score, each detection looks at the true box of its image and class that it overlaps
    most. With enough overlap, the first is a hit and later ones are false alarms; any on a
    difficult box are neither. Equal scores are taken in the order in which they came.

    Args:
        iou: The least overlap of a hit.
        points: The number of recall levels to average over, 11 up to VOC 2009. None takes the whole
            area under the curve, as from VOC 2010.
        classes: The classes' names, by label. By default the largest label sets their number.
        inclusive: Whether x2 and y2 name a box's last pixel, so that 1 is added to each side, as
            in GluonCV. The boxes of `bf.sources.VOC` give the official overlap without it.
    """

    _SETTINGS = ("iou", "points", "inclusive")

    def __init__(
        self,
        iou: float = 0.5,
        points: int | None = 11,
        classes: Sequence[str] | None = None,
        inclusive: bool = False,
    ) -> None:
        self.iou = checks.number("iou", iou, 0, 1)
        self.points = None if points is None else checks.integer("points", points, 2)
        self.inclusive = checks.flag("inclusive", inclusive)
        super().__init__(classes)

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
        those detectors do, and finds `difficult` and `valid` in the targets. The samples that
        `predict` gives may stand for the targets, and count from 0.
        """
        if are_dicts(boxes):
            if not are_dicts(targets := labels):
                raise TypeError(
                    "a detector's dicts need the batch's targets as the second argument"
                )
            first, fields = first_label_of(targets), output_fields(boxes, None, None)
            true_boxes, true_labels = ([one[n] for one in targets] for n in ("boxes", "labels"))
            check_first_label(BoxLists(true_boxes, true_labels, prefix="true_").labels, first)
            labels, true_labels = (
                [as_array("labels", one) - first for one in own]
                for own in (fields["labels"], true_labels)
            )
            boxes, scores = fields["boxes"], fields["scores"]
            difficult = [one.get("difficult", [0] * len(one["boxes"])) for one in targets]
            valid = [bool(one.get("valid", True)) for one in targets] if valid is None else valid
        elif scores is None or true_boxes is None or true_labels is None:
            raise TypeError("update needs scores, true_boxes and true_labels")
        found = BoxLists(boxes, labels, valid)
        true = BoxLists(true_boxes, true_labels, valid, "true_")
        self._check(found, true)
        scores = found.column("scores", scores).astype(np.float64)
        hard = np.zeros(len(true.labels), bool)
        if difficult is not None:
            hard = true.column("difficult", difficult) > 0

        ranking = metric.Ranking.of(found, scores, true)
        matches = self._matches(found, true, ranking)
        outcomes = np.full(len(matches), metric.UNMATCHED, np.int8)
        matched, firsts = np.unique(matches, return_index=True)
        outcomes[firsts[matched >= 0]] = metric.HIT
        outcomes[np.append(hard, False)[matches]] = metric.IGNORED
        ranked = (values[ranking.order] for values in (found.image, found.labels, scores))
        part = metric.Matched._make([*ranked, ranking.ranks, outcomes, true.labels, ~hard])
        self._add([part], [None] * found.images)

    def compute(self) -> metric.AveragePrecision:
        """The scores so far. The mean is NaN if no class has a true box."""
        found, names, rows = self._collected()
        wanted = np.bincount(found.true_labels[found.counted], minlength=len(names))
        per_class = np.full(len(names), np.nan)
        # Published scores come from levels made this way, among them 0.30000000000000004.
        levels = None if self.points is None else np.linspace(0, 1, self.points)
        for label in np.flatnonzero(wanted):
            outcomes = found.outcomes[rows[label]]
            per_class[label] = metric.average_precision(outcomes, wanted[label], levels)
        return metric.AveragePrecision(metric.known_mean(per_class), per_class, names)

    def _matches(self, found: BoxLists, true: BoxLists, ranking: metric.Ranking) -> Integers:
        """The true box that each ranked detection overlaps most and enough, or -1."""
        boxes, places = found.boxes[ranking.order].astype(np.float64), ranking.firsts.copy()
        best, matches = np.full(len(boxes), -1.0), np.full(len(boxes), -1)
        rows = np.arange(len(boxes))
        # All detections step through the true boxes of their image and class together.
        while len(rows := rows[places[rows] < ranking.ends[rows]]):
            others = ranking.true_order[places[rows]]
            ious = overlaps(boxes[rows], true.boxes[others].astype(np.float64), self.inclusive)
            better = ious > best[rows]
            best[rows[better]], matches[rows[better]] = ious[better], others[better]
            places[rows] += 1
        return np.where(best >= self.iou, matches, -1)
