"""The input that TensorFlow's models were trained on: float32 (H, W, 3) in -1..1."""

from __future__ import annotations

from typing import Any

from batchfeed import ops
from batchfeed.core import checks

_SIGNED = ops.Normalize(0.5, 0.5, "HWC")


def inception_train(size: int = 299, *, distort_color: bool = True) -> list[Any]:
    """A box-guided crop, a mirror, TensorFlow 1's bilinear resize, and colour distortion."""
    return [
        ops.DistortedBoxCrop(),
        ops.RandomHorizontalFlip(),
        ops.Resize(checks.size("size", size), convention="tf1"),
        *([ops.DistortColor()] if distort_color else []),
        _SIGNED,
    ]


def inception_eval(size: int = 299) -> list[Any]:
    """The central 87.5% of each side, squashed by TensorFlow 1's bilinear resize."""
    return [
        ops.CentralCrop(0.875),
        ops.Resize(checks.size("size", size), convention="tf1"),
        _SIGNED,
    ]


def gan_imagenet(size: int = 128) -> list[Any]:
    """TF-GAN's central square, without the black edge that its rounding gives some sizes."""
    resize = ops.Resize(checks.size("size", size), convention="align_corners")
    return [ops.CentralSquare(), resize, _SIGNED]
