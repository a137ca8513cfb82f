"""Recipes for clips. They leave `video` as uint8 (T, H, W, 3) and `flow` as (T, H, W, 2)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import batchfeed.ops as ops
from batchfeed.core import checks


def video_train(
    size: int | Sequence[int] = 224,
    *,
    frames: int | None = None,
    stride: int | None = None,
    flip: float = 0.5,
) -> list[Any]:
    """A random window, a short side of 8/7 to 10/7 of `size`, a random crop, and a random mirror.

    Args:
        size: The side of the square, or (height, width).
        frames, stride: For sources that give whole videos, such as records and arrays.
        flip: The probability of the mirror; 0 for classes that tell left from right.
    """
    side = max(checks.size("size", size))
    return [
        ops.RandomWindow(frames, stride),
        ops.RandomShortestSize(range(round(side * 8 / 7), round(side * 10 / 7) + 1)),
        ops.RandomCrop(size),
        ops.RandomHorizontalFlip(checks.probability("flip", flip)),
    ]


def video_eval(
    size: int | Sequence[int] = 224,
    *,
    frames: int | None = None,
    stride: int | None = None,
    position: float = 0.5,
) -> list[Any]:
    """The central window, a short side of 8/7 of `size`, and the central crop.

    Args:
        size, frames, stride: As for `video_train`.
        position: Where the window lies, from 0 to 1, to score several clips of each video.
    """
    return [
        ops.Window(frames, stride, position=position),
        ops.Resize(round(max(checks.size("size", size)) * 8 / 7)),
        ops.CenterCrop(size),
    ]
