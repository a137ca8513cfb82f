"""The recipes of YOLOv5 to YOLO11, with the names and defaults of Ultralytics' settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import batchfeed.ops as ops
from batchfeed.core import checks
from batchfeed.core.kinds import KeypointPairs
from batchfeed.core.tensors import dtype_name
from batchfeed.ops.values import DetectorNormalize, StoreBytes

_GREY = 114


def _stored(layout: str, dtype: Any) -> ops.Normalize:
    if dtype_name(dtype) == "uint8":
        return StoreBytes(layout=layout)
    return DetectorNormalize(layout=layout, dtype=dtype)


def _end_of_mosaics(epochs: int | None, close_mosaic: int | None) -> int | None:
    """The first epoch without mosaics, if there is one."""
    closed = 10 if close_mosaic is None else checks.integer("close_mosaic", close_mosaic, 0)
    if epochs is None and close_mosaic:
        raise ValueError("close_mosaic counts back from the end of training; pass epochs too")
    if epochs is None or not closed:
        return None
    # A run that is no longer than the default is not meant to have no mosaics at all.
    if checks.integer("epochs", epochs, 1) <= closed and close_mosaic is None:
        return None
    return max(epochs - closed, 0)


def yolo_train(
    size: int | Sequence[int] = 640,
    *,
    epochs: int | None = None,
    close_mosaic: int | None = None,
    mosaic: float = 1.0,
    mixup: float = 0.0,
    num_classes: int | None = None,
    degrees: float = 0.0,
    translate: float = 0.1,
    scale: float = 0.5,
    shear: float = 0.0,
    perspective: float = 0.0,
    hsv_h: float = 0.015,
    hsv_s: float = 0.7,
    hsv_v: float = 0.4,
    fliplr: float = 0.5,
    flipud: float = 0.0,
    keypoint_pairs: KeypointPairs | None = None,
    fill: float | Sequence[float] = _GREY,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """A mosaic, a random zoom and shift, MixUp, HSV jitter and a mirror. Images are in 0..1.

    Crowds are dropped, and so are objects under 2 pixels or of which under a tenth is left.
    Samples without boxes, as in classification, get no mosaic.

    Args:
        size: (height, width), or one number for a square.
        epochs: The length of the training. Without it, mosaics never end.
        close_mosaic: The number of last epochs without mosaics and MixUp. By default 10, if there
            are more than that.
        mosaic, mixup: The probability of each. MixUp blends two mosaics about equally.
        num_classes: For MixUp in classification, as for that op.
        degrees, shear: The largest angle of the turn, and of the shear along each axis.
        translate: The largest shift, as a share of the size.
        scale: The zoom lies between 1 - scale and 1 + scale.
        perspective: As for `RandomAffine`.
        hsv_h, hsv_s, hsv_v: The arguments of `HSVJitter`.
        fliplr, flipud: The probability of a horizontal and of a vertical mirror.
        keypoint_pairs: As for `RandomHorizontalFlip`.
        fill: The colour where there is no picture, on the image's own scale.
        layout, dtype: As for `Normalize`; or dtype="uint8" for levels of 0 to 255.
    """
    height, width = checks.size("size", size)
    stop, reach = _end_of_mosaics(epochs, close_mosaic), checks.number("scale", scale, 0, 0.999)
    slant = checks.number("shear", shear, 0, 89)

    def early(op: Any, name: str, p: float) -> list[Any]:
        op = op if checks.probability(name, p) == 1 else ops.RandomApply(op, p)
        return [op if stop is None else ops.During(op, stop=stop)] if p and stop != 0 else []

    mirrors = (
        ops.RandomHorizontalFlip(
            checks.probability("fliplr", fliplr), keypoint_pairs=keypoint_pairs
        ),
        ops.RandomVerticalFlip(checks.probability("flipud", flipud), keypoint_pairs=keypoint_pairs),
    )
    return [
        ops.ResizeWithin(max(height, width), max(height, width), antialias=False),
        *early(ops.Mosaic((2 * height, 2 * width), fill=fill, if_boxes=True), "mosaic", mosaic),
        ops.RandomAffine(
            degrees,
            (translate, translate),
            (1 - reach, 1 + reach),
            (-slant, slant, -slant, slant),
            "bilinear",
            fill,
            size=(height, width),
            perspective=perspective,
        ),
        *(mirror for mirror in mirrors if mirror.p),
        ops.FilterBoxes(2, min_visibility=0.1, max_aspect=100, crowd=False, fit_masks=True),
        *early(ops.MixUp(32, num_classes=num_classes), "mixup", mixup),
        *([ops.HSVJitter(hsv_h, hsv_s, hsv_v)] if hsv_h or hsv_s or hsv_v else []),
        _stored(layout, dtype),
    ]


def yolo_eval(
    size: int | Sequence[int] = 640,
    *,
    fill: float | Sequence[float] = _GREY,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """Letterbox on grey, and scale to 0..1. No box is dropped. Arguments are as in `yolo_train`."""
    letterbox = ops.Letterbox(size, fill, antialias=False)
    return [letterbox, ops.FilterBoxes(min_size=0), _stored(layout, dtype)]
