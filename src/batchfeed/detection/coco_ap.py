"""Average precision and recall, by the rules of COCO."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.columns import offsets_of
from batchfeed.core.types import Array, Flags, Floats, Integers
from batchfeed.detection.inputs import are_dicts, check_labels
from batchfeed.detection.mean_ap import (
    AveragePrecision,
    average_precision,
    check_mergeable,
    class_names,
    table,
)
from batchfeed.detection.scored import FIELD_OF_KIND, ScoredBatch, detections, output_fields
from batchfeed.detection.similarity import similarities
from batchfeed.detection.truth import SourceTruth, Truth

_THRESHOLDS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_AREAS = {"": (0, 1e10), "s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, 1e10)}
_PERSON = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)  # 1000 sigmas
_NAMES = ("image_id", "key", "index")  # the fields that tell images apart
_UNMATCHED, _HIT, _IGNORED = range(3)  # as in native/detection/matching.h


@dataclass(frozen=True, eq=False)
class COCOScores(AveragePrecision):
    """COCO's figures, from 0 to 1. `mean` and `per_class` are the AP. `str()` gives a table.

    Attributes:
        figures: By name, such as "AP50"; NaN where no true object counts.
    """

    figures: dict[str, float]

    @property
    def stats(self) -> Floats:
        """The same as pycocotools has them in `COCOeval.stats`, with -1 for NaN."""
        return np.array([-1.0 if math.isnan(value) else value for value in self.figures.values()])

    def __str__(self) -> str:
        return table(self.figures.items())


class _Matched(NamedTuple):
    """Each array has the detections along its last axis."""

    image: Integers
    labels: Integers
    scores: Floats
    ranks: Integers  # among those of their image and class
    outcomes: Array  # for each range of areas and each threshold


class COCOMeanAP:
    """Scores detections as pycocotools does, batch by batch, in the original images' pixels.

    Args:
        kind: "bbox" for boxes, "segm" for masks, or "keypoints".
        source: The loader's source. The true objects then come from it, untouched by any op.
            Otherwise they are the batch's.
        classes: Their names, by label. By default the source's, or as many as the labels show.
        max_detections: How many count in each image and class: by default 100, and 20 for
            keypoints.
        sigmas: The spread of each keypoint. By default those of COCO's 17.
    """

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
        self.classes = class_names(getattr(source, "classes", None) if classes is None else classes)
        if max_detections is None:
            max_detections = 20 if kind == "keypoints" else 100
        self.max_detections = checks.integer("max_detections", max_detections, 11)
        spreads = np.divide(_PERSON, 100) / 10 if sigmas is None else sigmas
        self.sigmas = tuple(checks.number("sigmas", sigma, 1e-9) for sigma in spreads)
        self.reset()

    def reset(self) -> None:
        """Forget all that was collected."""
        self._names: list[tuple[Any, ...] | None] = []  # of each image; None if it is not valid
        self._matched: list[_Matched] = []
        self._true: list[tuple[Integers, Flags]] = []  # labels, and where each object counts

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
        `outputs`, a dict for each image. They lie in the batch's images, and their labels count as
        its labels do. Negative labels are padding. Images that are not `valid` do not count.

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
        if (images := found.rows.images) != true.rows.images:
            raise ValueError(f"boxes is for {images} images, but the truth for {true.rows.images}")
        if self.classes is not None:
            check_labels("labels", found.rows.labels, len(self.classes))
            check_labels("true_labels", true.rows.labels, len(self.classes))
        for points in (found.keypoints, true.keypoints):
            if len(points) and points.shape[1] != len(self.sigmas):
                raise ValueError(
                    f"there are {points.shape[1]} keypoints, but {len(self.sigmas)} sigmas; "
                    "give COCOMeanAP a sigma for each"
                )

        # Detections compete within their image and class, best first.
        groups, true_groups = (one.rows.labels * images + one.rows.image for one in (found, true))
        order = np.lexsort((-scores, groups))
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        order, ranks = order[ranks < self.max_detections], ranks[ranks < self.max_detections]
        true_order = np.argsort(true_groups, kind="stable")
        firsts, ends = true_groups[true_order].searchsorted([groups[order], groups[order] + 1])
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
        outcomes[(outcomes == _UNMATCHED) & _out_of_range(areas[order])[:, None]] = _IGNORED

        image, labels = found.rows.image[order] + len(self._names), found.rows.labels[order]
        self._matched.append(_Matched(image, labels, scores[order], ranks, outcomes))
        self._true.append((true.rows.labels, ~ignored))
        names = [own for name in _NAMES if (own := targets.per_image(name))]
        for row, is_valid in enumerate(found.rows.valid):
            self._names.append(tuple(own[row] for own in names) if is_valid else None)

    def merge(self, other: COCOMeanAP) -> COCOMeanAP:
        """Add what another rank collected, and return this object. `other` is left as it is."""
        check_mergeable(self, other, "kind", "classes", "max_detections", "sigmas")
        self._matched += [p._replace(image=p.image + len(self._names)) for p in other._matched]
        self._true += other._true
        self._names += other._names
        return self

    def compute(self) -> COCOScores:
        """The scores so far."""
        if not self._names:
            raise ValueError("there is nothing to score; call update() first")
        found = _Matched._make(np.concatenate(c, -1) for c in zip(*self._matched, strict=True))
        true_labels, counted = (np.concatenate(c, -1) for c in zip(*self._true, strict=True))
        largest = max(found.labels.max(initial=-1), true_labels.max(initial=-1))
        names = self.classes or tuple(map(str, range(largest + 1)))
        order = np.lexsort((self._places()[found.image], -found.scores, found.labels))
        starts = offsets_of(np.bincount(found.labels, minlength=len(names)))
        wanted = np.array([np.bincount(true_labels[c], minlength=len(names)) for c in counted])

        limits = (1, 10, self.max_detections)
        precision = np.full((len(_AREAS), len(names), len(_THRESHOLDS)), np.nan)
        recall = np.full((len(limits), *precision.shape), np.nan)
        for area, label in zip(*wanted.nonzero(), strict=True):
            rows, count = order[starts[label] : starts[label + 1]], wanted[area, label]
            outcomes = found.outcomes[area].take(rows, axis=1)
            hits, ranks = outcomes == _HIT, found.ranks[rows]
            precision[area, label] = [
                average_precision(own[counts], count, _RECALLS)
                for own, counts in zip(hits, outcomes != _IGNORED, strict=True)
            ]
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
        figures = {name: _mean(part[~np.isnan(part)]) for name, part in parts.items()}
        return COCOScores(figures["AP"], precision[0].mean(axis=1), names, figures)

    def _places(self) -> Integers:
        """Each image's place by its id or key, which ranks equal scores alike for any sharding."""
        named = {row: name for row, name in enumerate(self._names) if name is not None}
        places = np.arange(len(self._names))
        if named and all(named.values()):
            ((name, times),) = Counter(named.values()).most_common(1)
            if times > 1:
                raise ValueError(
                    f"the image {name[-1]!r} was scored {times} times; call reset() between "
                    "epochs, and give each rank a shard of its own"
                )
            places[sorted(named, key=named.__getitem__)] = np.arange(len(named))
        return places


def _out_of_range(areas: Floats) -> Flags:
    return np.array([(areas < least) | (areas > most) for least, most in _AREAS.values()])


def _by_threshold(values: Floats) -> dict[str, Floats]:
    return {"": values, "50": values[:, 0], "75": values[:, 5]}


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else math.nan
