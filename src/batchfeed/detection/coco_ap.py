"""Average precision and recall, by the rules of COCO."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.columns import offsets_of
from batchfeed.core.types import Flags, Floats
from batchfeed.detection import metric
from batchfeed.detection.inputs import are_dicts
from batchfeed.detection.scored import FIELD_OF_KIND, ScoredBatch, detections, output_fields
from batchfeed.detection.similarity import similarities
from batchfeed.detection.truth import SourceTruth, Truth

_THRESHOLDS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_AREAS = {"": (0, 1e10), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, 1e10)}
_PERSON = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)  # 1000 sigmas
_NAMES = ("image_id", "key", "index")  # the fields that tell images apart


@dataclass(frozen=True, eq=False)
class COCOScores(metric.AveragePrecision):
    """COCO's figures, from 0 to 1. `mean` and `per_class` are the AP. `str()` gives a table.

    Attributes:
        figures: By name, such as "AP50"; NaN where no true object counts.
    """

    figures: dict[str, float]

    @property
    def stats(self) -> Floats:
        """The figures as an array like pycocotools' `COCOeval.stats`, with -1 for NaN."""
        return np.array([-1.0 if math.isnan(value) else value for value in self.figures.values()])

    def __str__(self) -> str:
        return metric.table(self.figures.items())


class COCOMeanAP(metric.Metric):
    """Scores detections as pycocotools does, batch by batch, in the original images' pixels.

    Args:
        kind: "bbox" for boxes, "segm" for masks, or "keypoints".
        source: The loader's source. The true objects then come from it, untouched by any op.
            Otherwise they are the batch's.
        classes: The classes' names, by label. By default the source's, or else their numbers.
        max_detections: How many detections count in each image and class: by default 100, and 20
            for keypoints.
        sigmas: The spread of each keypoint. By default those of COCO's 17.
    """

    _SETTINGS = ("kind", "max_detections", "sigmas")

    def __init__(
        self,
        kind: str = "bbox",
        source: Any = None,
        *,
        classes: Sequence[str] | None = None,
        max_detections: int | None = None,
        sigmas: Sequence[float] | None = None,
    ) -> None:
        self.kind = checks.choice("kind", kind, tuple(FIELD_OF_KIND))
        self._source = None if source is None else SourceTruth(source)
        if max_detections is None:
            max_detections = 20 if kind == "keypoints" else 100
        self.max_detections = checks.integer("max_detections", max_detections, 11)
        spreads = np.divide(_PERSON, 100) / 10 if sigmas is None else sigmas
        self.sigmas = tuple(checks.number("sigmas", sigma, 1e-9) for sigma in spreads)
        super().__init__(getattr(source, "classes", None) if classes is None else classes)

    def update(
        self,
        boxes: Any,
        labels: Any,
        scores: Any = None,
        true_boxes: Any = None,
        true_labels: Any = None,
        crowd: Any = None,
        *,
        area: Any = None,
        masks: Any = None,
        keypoints: Any = None,
        valid: Any = None,
        original: bool = False,
    ) -> None:
        """Add a batch: `update(boxes, labels, scores, batch)` or `update(outputs, batch)`.

        Detections are (B, K, 4) boxes with (B, K) values, lists with an array for each image, or
        `outputs`, a dict for each image. They are in the pixels of the batch's images, with labels
        like its own. Negative labels are padding. Images that are not `valid` do not count.

        In place of the batch, `true_boxes`, `true_labels`, `crowd` and `area` give the true objects
        as arrays, which are scored as they are.

        Args:
            masks: For each detection, (H, W) flags or probabilities.
            keypoints: For each detection, (K, 2) or (K, 3).
            original: Whether the detections lie in the original images already.
        """
        batch = labels if are_dicts(boxes) else true_boxes
        if not are_dicts(boxes) and (scores is None or true_boxes is None):
            raise TypeError("update needs scores, and the batch or true_boxes and true_labels")
        if true_labels is not None:
            batch = {"boxes": true_boxes, "labels": true_labels, "crowd": crowd, "area": area}
        elif crowd is not None or area is not None:
            raise TypeError("crowd and area go with true_labels; a batch has its own")
        targets = ScoredBatch(batch, valid)
        if self._source is None:
            truth = Truth.in_batch(targets, self.kind)
        else:
            truth = self._source.of(targets, self.kind, original)
        true = truth.objects
        fields = output_fields(boxes, labels, scores, masks=masks, keypoints=keypoints)
        found, scores = detections(fields, self.kind, targets, original, true.sizes)
        self._check(found.rows, true.rows)
        for points in (found.keypoints, true.keypoints):
            if len(points) and points.shape[1] != len(self.sigmas):
                raise ValueError(
                    f"there are {points.shape[1]} keypoints, but {len(self.sigmas)} sigmas; "
                    "give COCOMeanAP a sigma for each"
                )

        ranking = metric.Ranking.of(found.rows, scores, true.rows, self.max_detections)
        order, ranks, true_order, firsts, ends = ranking
        offsets = offsets_of(counts := ends - firsts)
        candidates = np.arange(offsets[-1]) + np.repeat(firsts - offsets[:-1], counts)
        pairs = order.repeat(counts), true_order[candidates]
        overlaps = similarities(self.kind, found, truth, pairs, np.array(self.sigmas))

        ignored, areas = truth.crowd | _out_of_range(truth.areas), found.areas
        if len(true.keypoints):
            ignored |= (true.keypoints[..., 2] <= 0).all(axis=1)
        if len(found.keypoints):
            areas = np.ptp(found.keypoints[..., :2], axis=1).prod(axis=1)
        rules = ignored.take(true_order, axis=1), truth.crowd[true_order], _THRESHOLDS
        outcomes = _native.match(overlaps, offsets, firsts, *rules)
        is_stray = (outcomes == metric.UNMATCHED) & _out_of_range(areas[order])[:, None]
        outcomes[is_stray] = metric.IGNORED

        ranked = found.rows.image[order], found.rows.labels[order], scores[order], ranks
        columns = [own for name in _NAMES if (own := targets.per_image(name))]
        names = [
            tuple(own[row] for own in columns) if is_valid else None
            for row, is_valid in enumerate(found.rows.valid)
        ]
        self._add([metric.Matched(*ranked, outcomes, true.rows.labels, ~ignored)], names)

    def compute(self) -> COCOScores:
        """The scores so far."""
        found, names, rows = self._collected()
        counted = (found.true_labels[marks] for marks in found.counted)
        wanted = np.array([np.bincount(labels, minlength=len(names)) for labels in counted])
        limits = (1, 10, self.max_detections)
        precision = np.full((len(_AREAS), len(names), len(_THRESHOLDS)), np.nan)
        recall = np.full((len(limits), *precision.shape), np.nan)
        for area, label in zip(*wanted.nonzero(), strict=True):
            outcomes, count = found.outcomes[area].take(rows[label], axis=1), wanted[area, label]
            precision[area, label] = [
                metric.average_precision(o, count, _RECALLS) for o in outcomes
            ]
            hits, ranks = outcomes == metric.HIT, found.ranks[rows[label]]
            for place, limit in enumerate(limits):
                recall[place, area, label] = np.count_nonzero(hits & (ranks < limit), 1) / count

        sizes = [(place, name) for place, name in enumerate(_AREAS) if name]
        overall = {str(limit): recall[place, 0] for place, limit in enumerate(limits)}
        if self.kind == "keypoints":
            sizes, overall = sizes[1:], _by_threshold(recall[-1, 0])
        parts = {f"AP{name}": part for name, part in _by_threshold(precision[0]).items()}
        parts |= {f"AP{name}": precision[place] for place, name in sizes}
        parts |= {f"AR{name}": part for name, part in overall.items()}
        parts |= {f"AR{name}": recall[-1, place] for place, name in sizes}
        figures = {name: metric.known_mean(part) for name, part in parts.items()}
        return COCOScores(figures["AP"], precision[0].mean(axis=1), names, figures)


def _out_of_range(areas: Floats) -> Flags:
    return np.array([(areas < least) | (areas > most) for least, most in _AREAS.values()])


def _by_threshold(values: Floats) -> dict[str, Floats]:
    return {"": values, "50": values[:, 0], "75": values[:, 5]}
