"""Changes of colour, blurs and patches that only other libraries' pipelines ask for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from batchfeed.core.draws import Draws
from batchfeed.core.kinds import COLOURED, MASK
from batchfeed.core.scene import Scene
from batchfeed.ops.base import Colour
from batchfeed.ops.colour import recolour
from batchfeed.ops.crops import first_fit

Range: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Recolour(Colour):
    """With probability `p`, one native instruction. A parameter is a number, or a range to draw."""

    instruction: str
    parameters: tuple[float | Range, ...] = ()
    p: float = 1

    def plan(self, scene: Scene, draws: Draws) -> None:
        values = [draws.uniform(*v) if isinstance(v, tuple) else v for v in self.parameters]
        recolour(scene, [(draws.chance(self.p), self.instruction, *values)])


@dataclass(frozen=True)
class HsvShifts(Colour):
    """Albumentations' HueSaturationValue: add random whole numbers, in OpenCV's 8-bit units."""

    hue: Range
    saturation: Range
    value: Range
    tints_grey: bool

    def plan(self, scene: Scene, draws: Draws) -> None:
        hue = np.floor(draws.uniform(*self.hue)) / 180
        shifts = np.array([draws.uniform(*self.saturation), draws.uniform(*self.value)])
        shifts = np.floor(shifts) / 255
        recolour(scene, [(None, "hsv" if self.tints_grey else "hsv_of_colours", hue, 1, *shifts)])


@dataclass(frozen=True)
class ShuffleChannels(Colour):
    """With probability `p`, put the channels of colour images in a random order."""

    p: float = 1

    def plan(self, scene: Scene, draws: Draws) -> None:
        chosen, keys = draws.chance(self.p), draws.of("order")
        for image in scene.images:
            for count in np.unique(image.channels).tolist():
                order = keys.of(str(count)).uniform(count=count).argsort(axis=1)
                with scene.only(chosen & (image.channels == count)):
                    scene.emit(image, "select_channels", *order.T)


@dataclass(frozen=True)
class GreyAsColour(Colour):
    """Repeat the channel of grey images three times."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            with scene.only(image.channels == 1):
                scene.emit(image, "grayscale", 3)
                image.channels, image.flat = scene.update(image.channels, 3), False


@dataclass(frozen=True)
class Blur(Colour):
    """A Gaussian blur whose kernel size is drawn from `taps`. 0 means a radius of 3.5 `sigma`."""

    sigma: Range
    taps: tuple[int, ...]

    def plan(self, scene: Scene, draws: Draws) -> None:
        sigma = draws.uniform(*self.sigma)
        taps = np.array(self.taps)[draws.integers(len(self.taps))]
        reach = np.where(taps == 0, np.floor(3.5 * sigma), taps // 2)
        scene.recolour("blur", sigma, reach, reach)


@dataclass(frozen=True)
class Erasings(Colour):
    """timm's erasing: with probability `p`, some rectangles that share a range of the area.

    They are painted 0 ("const"), a normal random colour ("rand"), or normal noise ("pixel").
    """

    p: float
    scale: Range
    ratio: Range
    mode: str
    count: tuple[int, int]

    follows_normalize = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        least, most = self.count
        counts = (least + draws.integers(most - least + 1)) * draws.chance(self.p)
        for image in scene.images:
            own, size = draws.of("rectangles"), image.size
            share = size / np.sqrt(np.maximum(counts, 1))[:, None]
            for number in range(most):
                sides, found = first_fit(own, share, self.scale, self.ratio, size - 1)
                rectangle = (*own.integers(size - sides + 1, 2).T, *sides.T)
                colour, key = own.normal(3) * (self.mode == "rand"), own.uniform()
                with scene.only(found & (number < counts)):
                    if self.mode == "pixel":
                        scene.emit(image, "erase_randomly", *rectangle, key)
                        continue
                    for rows, count in ((image.channels == 3, 3), (image.channels != 3, 1)):
                        with scene.only(rows):
                            scene.emit(image, "erase", *rectangle, *colour.T[:count])


@dataclass(frozen=True)
class Holes(Colour):
    """Albumentations' CoarseDropout. Sides are in pixels, or are shares of the image if under 1."""

    count: tuple[int, int]
    heights: Range
    widths: Range
    fill: tuple[float, ...]
    mask_fill: float | None

    changes = COLOURED | {MASK}

    def plan(self, scene: Scene, draws: Draws) -> None:
        (least, most), size = self.count, scene.size
        counts = least + draws.integers(most - least + 1)
        low, high = np.transpose([self.heights, self.widths])
        for number in range(most):
            if self.heights[1] >= 1:
                sides = low // 1 + draws.integers(np.minimum(high, size) // 1 - low // 1 + 1, 2)
            else:
                sides = np.trunc(size * draws.uniform(low, high, 2))
            rectangle = (*draws.integers(size - sides + 1, 2).T, *sides.T)
            with scene.only(number < counts):
                scene.recolour("erase", *rectangle, *self.fill)
                for track in scene.tracks.values():
                    if track.kind.class_map and self.mask_fill is not None:
                        scene.emit(track, "erase", *rectangle, self.mask_fill)
