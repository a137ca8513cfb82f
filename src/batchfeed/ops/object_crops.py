"""Random crops that are guided by the boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array, Flags, Floats, Integers
from batchfeed.detection.boxes import convert_boxes, has_area, overlaps, shared_area
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import each, given
from batchfeed.ops.base import Geometric
from batchfeed.ops.boxes import boxes_of


@dataclass(frozen=True)
class RandomIoUCrop(Geometric):
    """Cut out a window that overlaps the objects enough, and drop those whose centre it misses.

    For each IoU in `sampler_options`, it looks for a window that reaches it and keeps an object.
    One of the windows found is taken at random. In an image without objects, any window will do.

    Args:
        min_scale, max_scale: The range of the square root of the window's share of the area.
        min_aspect_ratio, max_aspect_ratio: The range of its width over its height, as a multiple
            of the image's. It is narrowed as far as needed for the window to fit.
        sampler_options: Least IoUs of the window with a box; 1 keeps the whole image. By default
            0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: Windows drawn for each option.
        every_box: Whether every box must overlap that much, as in GluonCV, or any one, as in SSD
            and torchvision.
    """

    min_scale: float = 0.3
    max_scale: arg.Share = 1.0
    min_aspect_ratio: Annotated[float, given(checks.number, 1e-3, 1)] = 0.5
    max_aspect_ratio: Annotated[float, given(checks.number, 1)] = 2.0
    sampler_options: Annotated[Sequence[float], each(checks.number, 0)] | None = None
    trials: arg.Positive = 40
    _: KW_ONLY
    every_box: arg.Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("min_scale", self.min_scale, 1e-3, self.max_scale)

    def plan(self, scene: Scene, draws: Draws) -> None:
        least = np.array(self.sampler_options or (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1))
        rows, annotated = np.arange(len(scene)), scene.boxes is not None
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


@dataclass(frozen=True)
class DistortedBoxCrop(Geometric):
    """A random crop that holds a part of some box, as `sample_distorted_bounding_box` draws.

    For a sample without boxes the whole image is the box. If no attempt succeeds, it stays whole.

    Args:
        min_object_covered: The least share of any one box that the crop must hold.
        aspect_ratio_range: The range of its width over its height, drawn uniformly.
        area_range: The range of its share of the image. The height is drawn uniformly.
        max_attempts: How often to try.
    """

    min_object_covered: arg.NonNegative = 0.1
    aspect_ratio_range: arg.Ratios = (0.75, 1.33)
    area_range: arg.Shares = (0.05, 1.0)
    max_attempts: arg.Positive = 100

    def plan(self, scene: Scene, draws: Draws) -> None:
        size, guides = scene.size, _guides(scene)
        crops = np.column_stack([np.zeros_like(size), size])
        pending = np.ones(len(scene), bool)
        # Most rows succeed at once. Each round has draws of its own, so stopping early is safe.
        for first in range(0, self.max_attempts, 5):
            own, count = draws.of(f"from {first}"), min(5, self.max_attempts - first)
            attempts, fits = self._attempts(own, size[:, :1], size[:, 1:], count)
            fits &= _coverage(guides, attempts) >= self.min_object_covered
            found = pending & fits.any(axis=1)
            crops[found] = attempts[found, fits[found].argmax(axis=1)]
            pending &= ~found
            if not pending.any():
                break
        scene.crop(crops.T[:2], crops.T[2:])

    def _attempts(
        self, draws: Draws, height: Array, width: Array, count: int
    ) -> tuple[Array, Flags]:
        """(rows, count, 4) rectangles, and whether each has a size that is allowed."""
        ratio = draws.uniform(*self.aspect_ratio_range, count)
        least, most = (share * height * width for share in self.area_range)
        widest = np.floor((width + 0.5 - 1e-7) / ratio)  # the height at which the width still fits
        tallest = np.minimum(np.minimum(np.rint(np.sqrt(most / ratio)), widest), height)
        shortest = np.minimum(np.rint(np.sqrt(least / ratio)), tallest)
        h = shortest + draws.integers(tallest - shortest + 1, count)
        h += h * np.rint(h * ratio) < least
        h -= h * np.rint(h * ratio) > most
        w = np.rint(h * ratio)
        fits = (h * w >= np.maximum(least, 1)) & (h * w <= most) & (h <= height) & (w <= width)
        top, left = draws.integers(height - h, count), draws.integers(width - w, count)
        return np.stack([top, left, h, w], axis=2), fits


def _guides(scene: Scene) -> Ragged:
    """Each row's boxes in whole pixels, or the whole image if it has none."""
    whole = np.column_stack([np.zeros_like(scene.size), scene.size[:, ::-1]]).astype(np.float64)
    if (boxes := scene.boxes) is None:
        return Ragged.of(whole[:, None])
    empty = np.flatnonzero(boxes.lengths == 0)
    values = np.insert(np.floor(boxes.values, dtype=float), boxes.offsets[empty], whole[empty], 0)
    return Ragged(values, offsets_of(np.maximum(boxes.lengths, 1)))


def _coverage(boxes: Ragged, crops: Array) -> Floats:
    """For each attempt, the largest share of one of its row's boxes that it holds."""
    windows = convert_boxes(crops[..., [1, 0, 3, 2]], "xywh", "xyxy")
    area = (boxes.values[:, 2:] - boxes.values[:, :2]).prod(axis=1, keepdims=True)
    held = shared_area(boxes.values[:, None], windows[boxes.owners])
    shares = np.where(area >= 1, held / np.maximum(area, 1), -1)
    return np.asarray(np.maximum.reduceat(shares, boxes.offsets[:-1]))


sample_distorted_bounding_box = DistortedBoxCrop  # TensorFlow's name
