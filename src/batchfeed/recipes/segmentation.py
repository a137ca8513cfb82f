"""Recipes for semantic segmentation, with the settings known from the Carvana competition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import batchfeed.ops as ops
from batchfeed.core import checks


def segmentation_train(
    size: int | Sequence[int] = 512, rotate: float = 0, keras: bool = False
) -> list[Any]:
    """Resize; then a colour shift, a shift with zoom, and a mirror, each half of the time.

    Args:
        size: The side of the square, or (height, width).
        rotate: The largest angle, in degrees, that goes with the shift.
        keras: Whether images are (H, W, C) and masks float32 (H, W, 1) of 0 and 1. Otherwise images
            are (C, H, W), and masks int64 with 255 where the shift leaves a border.
    """
    resize, *storing = segmentation_eval(size, keras)
    shift = ops.RandomAffine(rotate, (0.0625, 0.0625), (0.9, 1.1), interpolation="bilinear")
    return [
        resize,
        ops.RandomApply(ops.HueSaturationValue(50, 5, 15)),
        ops.RandomApply(shift),
        ops.RandomHorizontalFlip(),
        *storing,
    ]


def segmentation_eval(size: int | Sequence[int] = 512, keras: bool = False) -> list[Any]:
    """Resize, and scale images to 0..1. The arguments are those of `segmentation_train`."""
    storing = [ops.Normalize(layout="HWC"), ops.BinaryMask()] if keras else [ops.Normalize()]
    return [ops.Resize(checks.size("size", size)), *storing]
