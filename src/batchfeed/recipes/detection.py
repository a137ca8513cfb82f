"""The recipes of Faster R-CNN and YOLOv3, with GluonCV's settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.detection import YOLO3_ANCHORS, YOLO3_STRIDES, Anchors
from batchfeed.ops import Normalize, RandomHorizontalFlip
from batchfeed.ops.arguments import Size
from batchfeed.ops.detection import (
    FilterBoxes,
    RandomBatchResize,
    RandomIoUCrop,
    RandomZoomOut,
    ResizeWithin,
    RPNTargets,
    SSDColorJitter,
    Stretch,
    YOLOTargets,
)
from batchfeed.recipes.imagenet import IMAGENET_MEAN, IMAGENET_STD

__all__ = ["faster_rcnn_eval", "faster_rcnn_train", "yolo3_eval", "yolo3_train"]


def faster_rcnn_train(
    short: int | tuple[int, int] = 600,
    max_size: int = 1000,
    anchors: Anchors | None = None,
    *,
    flip: float = 0.5,
    mean: float | Sequence[float] = IMAGENET_MEAN,
    std: float | Sequence[float] = IMAGENET_STD,
    layout: str = "CHW",
    dtype: str = "float32",
    **rules: Any,
) -> list[Any]:
    """A resize, a random mirror, normalisation and, with `anchors`, the proposal network's targets.

    Args:
        short, max_size: As for `ResizeWithin`: a short side or a range of them, and a limit.
        anchors: If given, batches get `rpn_cls`, `rpn_box` and `rpn_mask`.
        flip: The probability of the mirror.
        mean, std, layout: As for `Normalize`.
        dtype: "float32" or "float16", for the image and the targets. Boxes stay float32.
        rules: Options of `RPNTargets`, such as `samples` and `keep_best`.
    """
    ops: list[Any] = [
        ResizeWithin(short, max_size, antialias=False),
        RandomHorizontalFlip(checks.probability("flip", flip)),
        Normalize(mean, std, layout, dtype),
    ]
    if anchors is not None:
        return [*ops, RPNTargets(anchors, dtype=dtype, **rules)]
    if rules:
        raise TypeError(f"without anchors, faster_rcnn_train takes no {', '.join(rules)}")
    return ops


def faster_rcnn_eval(
    short: int = 600,
    max_size: int = 1000,
    *,
    mean: float | Sequence[float] = IMAGENET_MEAN,
    std: float | Sequence[float] = IMAGENET_STD,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """A resize and normalisation. No box is dropped, and `boxes * im_scale` undoes the resize."""
    return [
        ResizeWithin(checks.integer("short", short), max_size, antialias=False, im_scale=True),
        FilterBoxes(min_size=0),
        Normalize(mean, std, layout, dtype),
    ]


def yolo3_train(
    size: Size = 416,
    num_classes: int | None = None,
    *,
    sizes: Sequence[Size] | None = None,
    anchors: Any = YOLO3_ANCHORS,
    strides: Any = YOLO3_STRIDES,
    mean: float | Sequence[float] = IMAGENET_MEAN,
    std: float | Sequence[float] = IMAGENET_STD,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """Colour jitter, zooming out, a crop around the objects, a stretch, a mirror and normalisation.

    Args:
        size: (height, width), or one number for a square.
        num_classes: If given, batches get the targets of `YOLOTargets`.
        sizes: For multi-scale training, in place of `size`: each step draws one of them. The usual
            choice is `range(320, 609, 32)`.
        anchors, strides: As for `YOLOTargets`.
        mean, std, layout: As for `Normalize`. The canvas has the mean's colour, for 8-bit images.
        dtype: "float32" or "float16", for the image and the targets. Boxes stay float32.
    """
    filters = ("nearest", "bilinear", "bicubic", "area")
    ops: list[Any] = [
        SSDColorJitter(),
        RandomZoomOut(np.rint(np.multiply(mean, 255)).tolist()),
        RandomIoUCrop(trials=50, every_box=True),
        RandomBatchResize([size] if sizes is None else sizes, filters, antialias=False),
        RandomHorizontalFlip(),
        Normalize(mean, std, layout, dtype),
    ]
    if num_classes is not None:
        ops.append(YOLOTargets(num_classes, anchors, strides, dtype=dtype))
    return ops


def yolo3_eval(
    size: Size = 416,
    *,
    mean: float | Sequence[float] = IMAGENET_MEAN,
    std: float | Sequence[float] = IMAGENET_STD,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """A stretch to (height, width), and normalisation. No box is dropped."""
    return [Stretch(size), FilterBoxes(min_size=0), Normalize(mean, std, layout, dtype)]
