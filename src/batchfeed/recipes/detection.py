"""Detectors' recipes. Those of Faster R-CNN and YOLOv3 have GluonCV's settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import batchfeed.ops as ops
from batchfeed.core import checks
from batchfeed.core.kinds import KeypointPairs
from batchfeed.detection import YOLO3_ANCHORS, YOLO3_STRIDES, Anchors
from batchfeed.ops.values import DetectorNormalize
from batchfeed.recipes.classification import IMAGENET_MEAN, IMAGENET_STD

Statistic = float | Sequence[float] | None


def _normalize(mean: Statistic, std: Statistic, layout: str, dtype: str) -> ops.Normalize:
    make = DetectorNormalize if mean is None and std is None else ops.Normalize
    mean, std = IMAGENET_MEAN if mean is None else mean, IMAGENET_STD if std is None else std
    return make(mean, std, layout, dtype)


def faster_rcnn_train(
    short: int | tuple[int, int] = 600,
    max_size: int = 1000,
    anchors: Anchors | None = None,
    *,
    flip: float = 0.5,
    keypoint_pairs: KeypointPairs | None = None,
    mean: Statistic = None,
    std: Statistic = None,
    layout: str = "CHW",
    dtype: str = "float32",
    **rules: Any,
) -> list[Any]:
    """A resize, a random mirror, normalisation and, with `anchors`, the proposal network's targets.

    Args:
        short, max_size: As for `ResizeWithin`: a short side or a range of them, and a limit.
        anchors: If given, batches get `rpn_cls`, `rpn_box` and `rpn_mask`.
        flip: The probability of the mirror.
        keypoint_pairs: As for `RandomHorizontalFlip`.
        mean, std, layout: As for `Normalize`. By default the statistics are ImageNet's; but
            with `collate.Torchvision()`, whose detectors apply those themselves, 0 and 1.
        dtype: "float32" or "float16", for the image and the targets. Boxes stay float32.
        rules: Options of `RPNTargets`, such as `samples` and `keep_best`.
    """
    steps: list[Any] = [
        ops.ResizeWithin(short, max_size, antialias=False),
        ops.RandomHorizontalFlip(checks.probability("flip", flip), keypoint_pairs=keypoint_pairs),
        _normalize(mean, std, layout, dtype),
    ]
    if anchors is not None:
        return [*steps, ops.RPNTargets(anchors, dtype=dtype, **rules)]
    if rules:
        raise TypeError(f"without anchors, faster_rcnn_train takes no {', '.join(rules)}")
    return steps


def faster_rcnn_eval(
    short: int = 600,
    max_size: int = 1000,
    *,
    mean: Statistic = None,
    std: Statistic = None,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """A resize and normalisation. No box is dropped, and `boxes * im_scale` undoes the resize."""
    return [
        ops.ResizeWithin(checks.integer("short", short), max_size, antialias=False, im_scale=True),
        ops.FilterBoxes(min_size=0),
        _normalize(mean, std, layout, dtype),
    ]


def yolo3_train(
    size: int | Sequence[int] = 416,
    num_classes: int | None = None,
    *,
    sizes: Sequence[Any] | None = None,
    anchors: Any = YOLO3_ANCHORS,
    strides: Any = YOLO3_STRIDES,
    keypoint_pairs: KeypointPairs | None = None,
    mean: Statistic = None,
    std: Statistic = None,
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
        keypoint_pairs, mean, std, layout: As for `faster_rcnn_train`. The canvas has the mean's
            colour.
        dtype: "float32" or "float16", for the image and the targets. Boxes stay float32.
    """
    filters = ("nearest", "bilinear", "bicubic", "area")
    normalize = _normalize(mean, std, layout, dtype)
    levels = np.rint(np.multiply(normalize.mean, 1 if normalize.in_levels else 255)).tolist()
    steps: list[Any] = [
        ops.SSDColorJitter(),
        ops.RandomZoomOut(levels, white=None if normalize.in_levels else 255),
        ops.RandomIoUCrop(trials=50, every_box=True),
        ops.RandomBatchResize([size] if sizes is None else sizes, filters, antialias=False),
        ops.RandomHorizontalFlip(keypoint_pairs=keypoint_pairs),
        normalize,
    ]
    if num_classes is not None:
        steps.append(ops.YOLOTargets(num_classes, anchors, strides, dtype=dtype))
    return steps


def yolo3_eval(
    size: int | Sequence[int] = 416,
    *,
    mean: Statistic = None,
    std: Statistic = None,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """A stretch to (height, width), and normalisation. No box is dropped."""
    return [ops.Stretch(size), ops.FilterBoxes(min_size=0), _normalize(mean, std, layout, dtype)]


def detr_train(
    short: int | Sequence[int] = tuple(range(480, 801, 32)),
    max_size: int = 1333,
    *,
    crop: float = 0.5,
    keypoint_pairs: KeypointPairs | None = None,
    mean: Statistic = None,
    std: Statistic = None,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """DETR's augmentation: a mirror, a crop for half of the images, and a random short side.

    Crowds are dropped. Boxes stay corners in pixels; `collate.DETR()` gives the model's own form.

    Args:
        short, max_size: The short sides to choose from, and the limit of the long side.
        crop: The probability of a crop of 384 to 600 pixels, from a short side of 400, 500 or 600.
        keypoint_pairs, mean, std, layout, dtype: As for `faster_rcnn_train`.
    """
    cropping = [ops.RandomShortestSize((400, 500, 600)), ops.RandomSizeCrop(384, 600)]
    return [
        ops.RandomHorizontalFlip(keypoint_pairs=keypoint_pairs),
        ops.RandomApply(cropping, checks.probability("crop", crop)),
        ops.RandomShortestSize(short, max_size),
        ops.FilterBoxes(crowd=False, fit_masks=True),
        _normalize(mean, std, layout, dtype),
    ]


def detr_eval(
    short: int = 800,
    max_size: int = 1333,
    *,
    mean: Statistic = None,
    std: Statistic = None,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """An antialiased resize and normalisation. No box is dropped; `im_scale` undoes the resize."""
    return [
        ops.ResizeWithin(checks.integer("short", short), max_size, im_scale=True),
        ops.FilterBoxes(min_size=0),
        _normalize(mean, std, layout, dtype),
    ]


def lsj_train(
    size: int | Sequence[int] = 1024,
    scale: tuple[float, float] = (0.1, 2.0),
    *,
    copy_paste: float = 0.5,
    fill: float | Sequence[float] = 128,
    keypoint_pairs: KeypointPairs | None = None,
    mean: Statistic = None,
    std: Statistic = None,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """Large-scale jitter, as for Mask R-CNN and ViTDet: a mirror, a zoom, a crop and `CopyPaste`.

    Crowds are dropped.

    Args:
        size: (height, width), or one number for a square.
        scale: The range of the zoom. At 1 the image just fits inside `size`.
        copy_paste: The probability of `CopyPaste`, for samples that have masks or polygons.
        fill: The colour below and to the right of a smaller image, on the image's own scale.
        keypoint_pairs, mean, std, layout, dtype: As for `faster_rcnn_train`.
    """
    pastes = checks.probability("copy_paste", copy_paste)
    return [
        ops.RandomHorizontalFlip(keypoint_pairs=keypoint_pairs),
        ops.ScaleJitter(checks.size("size", size), scale),
        ops.RandomCrop(size, fill=fill, pad_if_needed=True, pad_at_end=True),
        ops.FilterBoxes(crowd=False, fit_masks=True),
        *([ops.CopyPaste(pastes, if_masks=True)] if pastes else []),
        _normalize(mean, std, layout, dtype),
    ]


def lsj_eval(
    size: int | Sequence[int] = 1024,
    *,
    fill: float | Sequence[float] = 128,
    mean: Statistic = None,
    std: Statistic = None,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """Fit the image into the top left of `size`, and normalise it. No box is dropped."""
    letterbox = ops.Letterbox(size, fill, center=False)
    return [letterbox, ops.FilterBoxes(min_size=0), _normalize(mean, std, layout, dtype)]
