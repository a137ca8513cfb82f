"""The second stage of Faster R-CNN: which proposals it trains on, and their targets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import checks
from batchfeed.core.types import Array, Integers
from batchfeed.detection.boxes import encode_boxes, has_area, overlaps
from batchfeed.detection.inputs import as_boxes, check_labels, per_box, whole
from batchfeed.detection.rpn import Targets


class Rois(NamedTuple):
    rois: Array
    signs: Integers
    matches: Integers


def _same_images(name: str, array: Array, boxes: Array) -> tuple[int, ...]:
    """The batch axes that `array` and `boxes` share."""
    if array.ndim < 2 or boxes.ndim < 2 or array.shape[:-2] != boxes.shape[:-2]:
        raise ValueError(
            f"{name} and boxes must be (N, 4) and (M, 4), or (B, N, 4) and (B, M, 4), "
            f"not {array.shape} and {boxes.shape}"
        )
    return array.shape[:-2]


def sample_rois(
    proposals: Any,
    boxes: Any,
    *,
    scores: Any = None,
    samples: int = 128,
    positive_iou: float = 0.5,
    positive_ratio: float = 0.25,
    rng: np.random.Generator | int | None = None,
) -> Rois:
    """Choose regions to train on from the proposals and the true boxes, none of them twice.

    All arrays may have a leading batch axis. Rows without an area (padding) are passed over.

    Args:
        proposals, boxes: (P, 4) and (M, 4).
        scores: (P,). If given, proposals with a negative score are padding.
        samples: S, the number of rows to return.
        positive_iou: A region that overlaps a true box this much is positive; others are negative.
        positive_ratio: The largest share of positives. Negatives fill the rest, while they last.
        rng: A NumPy generator or a seed. By default the choice differs from call to call.

    Returns:
        `rois` (S, 4) with the positives first; `signs` (S,), 1 for positives, -1 for negatives and
        0 for unfilled rows, whose boxes are -1; and `matches` (S,), the row in `boxes` of each
        positive's best box, and -1 elsewhere.
    """
    proposals = as_boxes("proposals", proposals, None, np.float32)
    boxes = as_boxes("boxes", boxes, None, np.float32)
    images = _same_images("proposals", proposals, boxes)
    samples = checks.integer("samples", samples, 1)
    most = round(samples * checks.number("positive_ratio", positive_ratio, 0, 1))
    positive_iou = checks.number("positive_iou", positive_iou, 0, 1)
    usable = has_area(proposals)
    if scores is not None:
        usable &= per_box("scores", scores, usable.shape) >= 0
    generator = np.random.default_rng(rng)

    result = Rois(
        np.full((*images, samples, 4), -1, np.float32),
        np.zeros((*images, samples), np.int64),
        np.full((*images, samples), -1, np.int64),
    )
    for image in np.ndindex(images):
        rows = np.flatnonzero(has_area(boxes[image]))
        truths = boxes[image][rows]
        regions = np.concatenate([proposals[image][usable[image]], truths])
        regions = regions[generator.permutation(len(regions))]
        ious = overlaps(regions[:, None], truths)
        positive = ious.max(axis=1, initial=-1) >= positive_iou
        positives = np.flatnonzero(positive)[:most]
        chosen = np.concatenate([positives, np.flatnonzero(~positive)])[:samples]
        result.rois[image][: len(chosen)] = regions[chosen]
        result.signs[image][: len(chosen)] = np.where(positive[chosen], 1, -1)
        if len(positives):
            result.matches[image][: len(positives)] = rows[ious[positives].argmax(axis=1)]
    return result


def rcnn_targets(
    rois: Any,
    signs: Any,
    matches: Any,
    boxes: Any,
    labels: Any,
    num_classes: int | None = None,
    *,
    means: Any = 0,
    stds: Any = (0.1, 0.1, 0.2, 0.2),
) -> Targets:
    """The targets of the regions that `sample_rois` chose. All may have a leading batch axis.

    Args:
        rois, signs, matches: The result of `sample_rois`.
        boxes, labels: The true (M, 4) boxes and their (M,) labels, from 0.
        num_classes: C, without the background, for a head that regresses a box for each class.
        means, stds: As for `encode_boxes`.

    Returns:
        `cls`, int64 (S,), is label + 1 for positives, 0 for negatives and -1 for unfilled rows.
        `box` and `mask` are float32 (S, 4): the positives' codes, and ones there. With
        `num_classes` they are (S, C, 4): every class gets the code, and the right one the ones.
    """
    rois, boxes = as_boxes("rois", rois, None, np.float32), as_boxes("boxes", boxes, None, "f4")
    _same_images("rois", rois, boxes)
    signs = whole("signs", per_box("signs", signs, rois.shape[:-1]))
    matches = whole("matches", per_box("matches", matches, rois.shape[:-1]))
    labels = whole("labels", per_box("labels", labels, boxes.shape[:-1]))
    positives = np.nonzero(signs > 0)
    truths = (*positives[:-1], matches[positives])
    if ((truths[-1] < 0) | (truths[-1] >= boxes.shape[-2])).any() or (labels[truths] < 0).any():
        raise ValueError("a positive region is matched with padding, or with no row of boxes")

    cls = np.where(signs == 0, -1, 0)
    cls[positives] = labels[truths] + 1
    codes = encode_boxes(boxes[truths], rois[positives], means=means, stds=stds)
    shape, own = rois.shape, positives
    if num_classes is not None:
        check_labels("labels", labels, checks.integer("num_classes", num_classes, 1))
        shape, own = (*signs.shape, num_classes, 4), (*positives, labels[truths])
        codes = codes[:, None]
    box, mask = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    box[positives], mask[own] = codes, 1
    return Targets(cls, box, mask)
