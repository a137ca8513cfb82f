"""The crops and the colour distortion that TensorFlow models were trained with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchfeed.core import checks, objects
from batchfeed.core.columns import Columns, Ragged
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array, Flags, Floats
from batchfeed.ops.arguments import pair, symmetric
from batchfeed.ops.base import Colour, Geometric
from batchfeed.ops.colour import mix_colours


@dataclass(frozen=True)
class CentralCrop(Geometric):
    """Keep about `fraction` of each side, with equal margins, as `tf.image.central_crop` does."""

    fraction: float

    def __post_init__(self) -> None:
        checks.number("fraction", self.fraction, 1e-9, 1)

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = scene.size
        margins = ((size - size * float(self.fraction)) / 2).astype(np.int64)
        scene.crop(margins.T, (size - 2 * margins).T)


@dataclass(frozen=True)
class CentralSquare(Geometric):
    """Keep the largest square in the middle. An odd margin is wider at the top or the left."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        side = scene.size.min(axis=1)
        scene.crop((scene.size.T - side + 1) // 2, (side, side))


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

    min_object_covered: float = 0.1
    aspect_ratio_range: tuple[float, float] = (0.75, 1.33)
    area_range: tuple[float, float] = (0.05, 1.0)
    max_attempts: int = 100

    def __post_init__(self) -> None:
        checks.number("min_object_covered", self.min_object_covered, 0)
        checks.integer("max_attempts", self.max_attempts, 1)
        self._set(
            aspect_ratio_range=checks.interval("aspect_ratio_range", self.aspect_ratio_range, 1e-6)
        )
        ends = checks.interval("area_range", self.area_range, 0)
        self._set(area_range=tuple(checks.number("area_range", end, 0, 1) for end in ends))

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
    """Each row's boxes in whole pixels, then the whole image, which is empty if it has any."""
    whole = np.column_stack([np.zeros_like(scene.size), scene.size[:, ::-1]]).astype(np.float64)
    parts: list[Columns] = [{"boxes": Ragged(whole, np.arange(len(scene) + 1))}]
    if "boxes" in scene.columns:
        boxes = objects.ragged(scene.columns, "boxes")
        whole[boxes.lengths > 0] = 0
        parts.insert(0, {"boxes": Ragged(np.floor(boxes.values), boxes.offsets)})
    return objects.ragged(objects.merged(parts), "boxes")


def _coverage(boxes: Ragged, crops: Array) -> Floats:
    """For each attempt, the largest share of one of its row's boxes that it holds."""
    x1, y1, x2, y2 = boxes.values.T[:, :, None]
    top, left, height, width = crops[boxes.owners].transpose(2, 0, 1)
    across = (np.minimum(x2, left + width) - np.maximum(x1, left)).clip(0)
    down = (np.minimum(y2, top + height) - np.maximum(y1, top)).clip(0)
    area = (x2 - x1) * (y2 - y1)
    shares = np.where(area >= 1, across * down / np.maximum(area, 1), -1)
    return np.asarray(np.maximum.reduceat(shares, boxes.offsets[:-1]))


@dataclass(frozen=True)
class DistortColor(Colour):
    """Inception's colour distortion. Values are clipped once, at the end, and not rounded before.

    Args:
        brightness: The range of what is added, on the 0..1 scale; one number x stands for (-x, x).
        saturation: The range of the factor on HSV saturation.
        hue: The range of the shift in turns; one number x stands for (-x, x).
        contrast: The range of the factor about each channel's mean.
        order: 0 is brightness, saturation, hue, contrast; 1 has contrast second. By default each
            sample gets either.
    """

    brightness: float | Sequence[float] = 32 / 255
    saturation: Sequence[float] = (0.5, 1.5)
    hue: float | Sequence[float] = 0.2
    contrast: Sequence[float] = (0.5, 1.5)
    order: int | None = None

    def __post_init__(self) -> None:
        self._set(
            brightness=symmetric("brightness", self.brightness), hue=symmetric("hue", self.hue)
        )
        self._set(saturation=checks.interval("saturation", self.saturation, 0))
        self._set(contrast=checks.interval("contrast", self.contrast, 0))
        if self.order is not None:
            checks.integer("order", self.order, 0, 1)

    def plan(self, scene: Scene, draws: Draws) -> None:
        brightness, saturation, hue, contrast = (
            draws.uniform(*pair(ends))
            for ends in (self.brightness, self.saturation, self.hue, self.contrast)
        )
        early = draws.chance(0.5 if self.order is None else self.order)
        scene.recolour("widen")
        scene.recolour("linear", 1, brightness, False)
        with scene.only(early):
            scene.recolour("contrast", contrast, True, False)
        mix_colours(scene, "hsv", hue, saturation, 0, 0)
        with scene.only(~early):
            scene.recolour("contrast", contrast, True, False)
        scene.recolour("linear", 1, 0, True)


# TensorFlow's own names.
central_crop = CentralCrop
sample_distorted_bounding_box = DistortedBoxCrop
