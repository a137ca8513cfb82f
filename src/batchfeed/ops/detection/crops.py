"""The two halves of SSD's augmentation: zooming out, and cropping around the objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import Ragged
from batchfeed.core.draws import Draws
from batchfeed.core.fields import IGNORE
from batchfeed.core.scene import Border, Scene
from batchfeed.core.types import Array, Flags, Floats, Integers
from batchfeed.detection.boxes import has_area, overlaps
from batchfeed.ops.arguments import Fill, checked_fills
from batchfeed.ops.base import Geometric
from batchfeed.ops.detection.boxes import boxes_of


@dataclass(frozen=True)
class RandomZoomOut(Geometric):
    """With probability `p`, put the image at a random place on a larger canvas of its shape.

    Args:
        fill: The canvas's colour, on the image's own scale.
        side_range: The range of the canvas's sides over the image's.
        p: The probability.
        mask_fill: The canvas's class in masks.
    """

    fill: Fill = 0
    side_range: tuple[float, float] = (1.0, 4.0)
    p: float = 0.5
    _: KW_ONLY
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._set(**checked_fills(self.fill, self.mask_fill), p=checks.number("p", self.p, 0, 1))
        self._set(side_range=checks.interval("side_range", self.side_range, 1))

    def plan(self, scene: Scene, draws: Draws) -> None:
        canvas = (scene.size * draws.uniform(*self.side_range, 1)).astype(np.int64)
        place = draws.integers(canvas - scene.size + 1, 2)
        with scene.only(draws.chance(self.p)):
            scene.crop(-place.T, canvas.T, Border("constant", self.fill, self.mask_fill))


@dataclass(frozen=True)
class RandomIoUCrop(Geometric):
    """Cut out a window that overlaps the objects enough, and drop those whose centre it misses.

    Each of `sampler_options` offers the first of its `trials` windows that meets it and keeps an
    object. One of the offers is taken at random. An image without objects meets every option.

    Args:
        min_scale, max_scale: The range of the square root of the window's share of the area.
        min_aspect_ratio, max_aspect_ratio: The range of its width over its height, as a multiple
            of the image's. It is narrowed as far as needed for the window to fit.
        sampler_options: Least IoUs of the window with a box; 1 offers the whole image. By default
            0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: Windows drawn for each option.
        every_box: Whether every box must overlap that much, as in GluonCV, or any one, as in SSD
            and torchvision.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40
    _: KW_ONLY
    every_box: bool = False

    def __post_init__(self) -> None:
        checks.number(
            "min_scale", self.min_scale, 1e-3, checks.number("max_scale", self.max_scale, 0, 1)
        )
        checks.number("min_aspect_ratio", self.min_aspect_ratio, 1e-3, 1)
        checks.number("max_aspect_ratio", self.max_aspect_ratio, 1)
        checks.integer("trials", self.trials, 1)
        checks.flag("every_box", self.every_box)
        if self.sampler_options is not None:
            options = checks.several("sampler_options", self.sampler_options)
            self._set(
                sampler_options=tuple(checks.number("sampler_options", o, 0) for o in options)
            )

    def plan(self, scene: Scene, draws: Draws) -> None:
        least = np.array(self.sampler_options or (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1))
        rows, annotated = np.arange(len(scene)), "boxes" in scene.columns
        boxes = boxes_of(scene) if annotated else Ragged.of(np.zeros((len(scene), 0, 4)))
        windows = self._windows(scene.size, draws, len(least) * self.trials)
        # Earlier ops may have pushed boxes out of the picture.
        meets = self._meets(
            boxes.select(has_area(boxes.values)), windows, least.repeat(self.trials)
        )
        meets = meets.reshape(len(scene), len(least), self.trials) | (least >= 1)[:, None]
        offered = np.asarray(meets.any(axis=2))
        option = ((1 + draws.uniform(count=len(least))) * offered).argmax(axis=1)
        window = windows[rows, option * self.trials + meets[rows, option].argmax(axis=1)]

        with scene.only(offered.any(axis=1) & (least[option] < 1)):
            if annotated:
                scene.keep(_holds_centre(window[boxes.owners], boxes.values))
            left, top, right, bottom = window.astype(np.int64).T
            scene.crop((top, left), (bottom - top, right - left))

    def _windows(self, size: Integers, draws: Draws, count: int) -> Array:
        """(rows, count, 4) boxes of whole pixels."""
        height, width = size[:, :1], size[:, 1:]
        scale = draws.uniform(self.min_scale, self.max_scale, count)
        lowest = np.maximum(self.min_aspect_ratio, scale**2)
        stretch = np.sqrt(
            draws.uniform(lowest, np.minimum(self.max_aspect_ratio, scale**-2), count)
        )
        heights = np.clip(np.floor(height * scale / stretch), 1, height)
        widths = np.clip(np.floor(width * scale * stretch), 1, width)
        top = draws.integers(height - heights + 1, count)
        left = draws.integers(width - widths + 1, count)
        return np.stack([left, top, left + widths, top + heights], axis=-1, dtype=np.float32)

    def _meets(self, boxes: Ragged, windows: Array, least: Floats) -> Flags:
        meets = np.ones(windows.shape[:2], bool)
        if len(filled := np.flatnonzero(boxes.lengths)):
            own, values = windows[boxes.owners], boxes.values[:, None]
            firsts = boxes.offsets[filled]
            combined = np.logical_and if self.every_box else np.logical_or
            meets[filled] = combined.reduceat(overlaps(own, values) >= least, firsts)
            meets[filled] &= np.logical_or.reduceat(_holds_centre(own, values), firsts)
        return meets


def _holds_centre(windows: Array, boxes: Array) -> Flags:
    left, top, right, bottom = np.moveaxis(windows, -1, 0)
    x, y = np.moveaxis((boxes[..., :2] + boxes[..., 2:]) / 2, -1, 0)
    return np.asarray((left <= x) & (x < right) & (top <= y) & (y < bottom))
