"""Overlaps, formats, regression codes and suppression."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.detection.inputs import as_boxes, finite, four_numbers, per_box, whole

FORMATS = ("xyxy", "xywh", "cxcywh")


def has_area(boxes: Array) -> Flags:
    """False for padding, and for boxes that are flat or inside out."""
    return np.asarray((boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1]))


def shared_area(a: Array, b: Array, extra: int = 0) -> Array:
    """The area that boxes `a` and `b` share. They broadcast; `extra` is added to every side."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0]) + extra
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1]) + extra
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def overlaps(a: Array, b: Array, extra: int = 0) -> Array:
    """The intersection over union of boxes `a` and `b`, with the arguments of `shared_area`."""
    first, second = (
        (boxes[..., 2] - boxes[..., 0] + extra) * (boxes[..., 3] - boxes[..., 1] + extra)
        for boxes in (a, b)
    )
    shared = shared_area(a, b, extra)
    return np.asarray(shared / np.where(shared > 0, first + second - shared, 1))


def box_iou(a: Any, b: Any, *, inclusive: bool = False) -> Array:
    """Intersection over union of (..., N, 4) and (..., M, 4) boxes, as (..., N, M).

    It is 0 where boxes do not meet. With `inclusive`, x2 and y2 name a box's last pixel.
    """
    first, second = np.atleast_2d(as_boxes("a", a, None), as_boxes("b", b, None))
    extra = int(checks.flag("inclusive", inclusive))
    return overlaps(first[..., :, None, :], second[..., None, :, :], extra)


def _centres_and_sides(boxes: Array) -> tuple[Array, Array]:
    sides = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + sides / 2, sides


def convert_boxes(boxes: Any, source: str, target: str) -> Array:
    """(..., 4) boxes from one of the formats "xyxy", "xywh" and "cxcywh" to another."""
    array = as_boxes("boxes", boxes, None)
    if checks.choice("source", source, FORMATS) == checks.choice("target", target, FORMATS):
        return array.copy()
    first, second = array[..., :2], array[..., 2:]
    sides = second - first if source == "xyxy" else second
    corner = first - sides / 2 if source == "cxcywh" else first
    if target == "xyxy":
        return np.concatenate([corner, corner + sides], axis=-1)
    return np.concatenate([corner if target == "xywh" else corner + sides / 2, sides], axis=-1)


def encode_boxes(boxes: Any, anchors: Any, *, means: Any = 0, stds: Any = 1) -> Array:
    """The regression codes of (..., 4) boxes against anchors, whose leading axes broadcast.

    A code is ((dx / w, dy / h, log(W / w), log(H / h)) - means) / stds, where dx and dy lead from
    the anchor's centre to the box's, and w and h are the anchor's sides.
    """
    boxes, anchors = as_boxes("boxes", boxes, None), as_boxes("anchors", anchors, None)
    for name, array in (("boxes", boxes), ("anchors", anchors)):
        if not (sound := has_area(array)).all():
            raise ValueError(
                f"{name} need a width and a height, unlike {array[~sound][0].tolist()}"
            )
    codes = raw_codes(boxes, anchors)
    codes -= four_numbers("means", means)
    codes /= four_numbers("stds", stds, positive=True)
    return codes


def raw_codes(boxes: Array, anchors: Array) -> Array:
    """`encode_boxes` without checks, means or stds."""
    centres, sides = _centres_and_sides(boxes)
    origins, units = _centres_and_sides(anchors)
    return np.concatenate([(centres - origins) / units, np.log(sides / units)], axis=-1)


def decode_boxes(
    codes: Any, anchors: Any, *, means: Any = 0, stds: Any = 1, max_growth: float | None = 1000 / 16
) -> Array:
    """The inverse of `encode_boxes`.

    A side grows to at most `max_growth` times the anchor's, so that an untrained network's codes
    do not overflow. None sets no limit.
    """
    codes = as_boxes("codes", codes, None).copy()
    codes *= four_numbers("stds", stds, positive=True)
    codes += four_numbers("means", means)
    growth = codes[..., 2:]
    if max_growth is not None:
        growth = np.minimum(growth, math.log(checks.number("max_growth", max_growth, 1)))
    origins, units = _centres_and_sides(as_boxes("anchors", anchors, None))
    centres, sides = origins + codes[..., :2] * units, np.exp(growth) * units
    return np.concatenate([centres - sides / 2, centres + sides / 2], axis=-1)


def nms(
    boxes: Any, scores: Any, iou: float = 0.5, *, labels: Any = None, limit: int | None = None
) -> Integers:
    """Non-maximum suppression: the rows to keep, by falling score; equal scores keep their order.

    Args:
        boxes, scores: (N, 4) and (N,).
        iou: A box is dropped if a kept box with a higher score overlaps it by more than this.
        labels: (N,). If given, only boxes of one label compete, and negative labels mark padding.
        limit: The most rows to return.
    """
    boxes = as_boxes("boxes", boxes, dtype=np.float32)
    shape = boxes.shape[:1]
    scores = finite("scores", per_box("scores", scores, shape)).astype(np.float64)
    groups = np.zeros(shape, np.int64)
    if labels is not None:
        groups = whole("labels", per_box("labels", labels, shape))
    order = np.argsort(-scores, kind="stable")
    order = order[groups[order] >= 0]
    most = len(order) if limit is None else checks.integer("limit", limit, 0)
    iou = checks.number("iou", iou, 0, 1)
    return order[_native.suppress(boxes[order], groups[order], iou, most)]
