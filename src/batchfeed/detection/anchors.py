"""The anchors of a region proposal network."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.types import Array


def grid_shape(size: tuple[int, int], stride: int) -> tuple[int, int]:
    """The rows and columns of a feature map. A cell that is partly covered counts."""
    return -(-size[0] // stride), -(-size[1] // stride)


def _positive(name: str, values: Any) -> tuple[float, ...]:
    numbers = tuple(checks.number(name, value) for value in checks.several(name, values))
    if min(numbers) <= 0:
        raise ValueError(f"{name} must be positive, not {values!r}")
    return numbers


@dataclass(frozen=True, init=False)
class Anchors:
    """A grid of anchors on one or more feature maps, as in py-faster-rcnn and GluonCV.

    Calling it with an image's (height, width) gives float32 (N, 4) boxes, which are not clipped.
    Their order is level, row, column, ratio, scale.

    Args:
        strides: The stride of the feature map, or of each level of a pyramid.
        scales: Sides, in units of `base_size`. One level takes them all. Several levels take one
            entry each, which is a scale or a sequence of scales.
        ratios: Heights over widths.
        base_size: The side, in pixels, of an anchor of scale 1.
    """

    strides: tuple[int, ...]
    scales: tuple[tuple[float, ...], ...]  # for each level
    ratios: tuple[float, ...]
    base_size: float

    def __init__(self, strides: Any, scales: Any, ratios: Any, base_size: float = 16) -> None:
        strides = tuple(checks.integer("strides", s, 1) for s in checks.several("strides", strides))
        scales = checks.several("scales", scales)
        if len(strides) == 1 and len(scales) > 1:
            scales = (scales,)
        if len(scales) != len(strides):
            raise ValueError(
                f"scales needs an entry for each of the {len(strides)} strides, not {scales!r}"
            )
        vars(self).update(
            strides=strides,
            scales=tuple(_positive("scales", level) for level in scales),
            ratios=_positive("ratios", ratios),
            base_size=_positive("base_size", [base_size])[0],
        )
        for stride, cell in zip(self.strides, self._cells, strict=True):
            if (cell[:, 2:] <= cell[:, :2]).any():
                raise ValueError(f"at stride {stride}, an anchor would be a pixel wide or less")

    @classmethod
    def c4(cls) -> Anchors:
        """15 anchors in each cell of one map of stride 16, with sides of 32 to 512."""
        return cls(16, (2, 4, 8, 16, 32), (0.5, 1, 2))

    @classmethod
    def fpn(cls) -> Anchors:
        """3 anchors in each cell of five maps of strides 4 to 64, with sides of 32 to 512."""
        return cls((4, 8, 16, 32, 64), (2, 4, 8, 16, 32), (0.5, 1, 2))

    def shapes(self, size: Any) -> list[tuple[int, int, int]]:
        """The rows, columns and anchors in a cell of each level, for (height, width)."""
        size = checks.size("size", size)
        return [
            (*grid_shape(size, stride), len(self.ratios) * len(scales))
            for stride, scales in zip(self.strides, self.scales, strict=True)
        ]

    def __call__(self, height: Any, width: int | None = None) -> Array:
        """The (N, 4) anchors of an image. Its height and width may also come as one pair."""
        shapes = self.shapes(height if width is None else (height, width))
        anchors = np.empty(sum(4 * rows * columns * each for rows, columns, each in shapes), "f4")
        start = 0
        for stride, cell, (rows, columns, _) in zip(self.strides, self._cells, shapes, strict=True):
            # Whole rows of cells are added at once: NumPy is slow along a short last axis.
            top = (cell + np.arange(columns)[:, None, None] * (stride, 0, stride, 0)).reshape(-1)
            level = anchors[start : start + rows * len(top)].reshape(rows, -1)
            down = np.tile(np.array([0, stride], np.float32), len(top) // 2)
            np.multiply(np.arange(rows, dtype=np.float32)[:, None], down, out=level)
            level += top.astype(np.float32)
            start += level.size
        return anchors.reshape(-1, 4)

    @cached_property
    def _cells(self) -> list[Array]:
        """The anchors of each level's first cell."""
        ratios, cells = np.array(self.ratios), []
        for stride, scales in zip(self.strides, self.scales, strict=True):
            widths = np.rint(np.sqrt(stride * stride / ratios))
            shapes = np.stack([widths, np.rint(widths * ratios)], axis=1)
            sides = shapes[:, None] * (np.array(scales) * self.base_size / stride)[:, None]
            reach = (sides.reshape(-1, 2) - 1) / 2
            cells.append((stride - 1) / 2 + np.hstack([-reach, reach]))
        return cells
