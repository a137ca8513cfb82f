"""Resizes, crops and warps that only other libraries' pipelines ask for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.columns import Ragged
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import BOXES
from batchfeed.core.scene import Border, Scene
from batchfeed.detection.boxes import overlaps
from batchfeed.ops.base import Geometric
from batchfeed.ops.boxes import FilterBoxes, boxes_of
from batchfeed.ops.conversion.recolouring import Range
from batchfeed.ops.crops import refuse_too_small
from batchfeed.ops.warp import turn_and_shear


@dataclass(frozen=True)
class Fit(Geometric):
    """Resize, keeping the shape, to fit one of `sizes`; then perhaps zoom and stretch at random.

    Args:
        sizes: Each image draws one (height, width). If empty, the image's own size is zoomed.
        inside: 1 fits the image inside the size, and 0 covers the size. Between is a blend.
        zoom, zoom_p, zoom_power: With that probability, a factor from the range, to that power.
        stretch, stretch_p: Likewise a factor on width over height, drawn log-uniformly.
        round_down: Whether sides are rounded down, or to the nearest pixel.
    """

    sizes: tuple[tuple[int, int], ...]
    interpolation: str
    antialias: bool
    inside: float = 1
    zoom: Range = (1, 1)
    zoom_p: float = 1
    zoom_power: float = 1
    stretch: Range = (1, 1)
    stretch_p: float = 0
    round_down: bool = False

    def plan(self, scene: Scene, draws: Draws) -> None:
        old = scene.size
        wanted = np.array(self.sizes)[draws.integers(len(self.sizes))] if self.sizes else old
        low, high = np.sort(wanted / old).T
        blend = 1 / (self.inside / low + (1 - self.inside) / high)
        scale = {0.0: high, 1.0: low}.get(self.inside, blend)  # the ends are exact
        scale = scale * draws.uniform(*self.zoom) ** (self.zoom_power * draws.chance(self.zoom_p))
        stretch = np.exp(draws.uniform(*np.log(self.stretch)) / 2 * draws.chance(self.stretch_p))
        new = old * np.column_stack([scale / stretch, scale * stretch])
        new = np.floor(new) if self.round_down else np.rint(new)
        scene.resize(np.maximum(new, 1).astype(np.int64).T, self.interpolation, self.antialias)


@dataclass(frozen=True)
class PadTo(Geometric):
    """Pad sides that are shorter than `size`, or that are no multiple of `divisors`.

    `place` is the share of the margins above and to the left; None draws it for each image.
    """

    size: tuple[int, int]
    border: Border
    place: tuple[float, float] | None = (0.5, 0.5)
    divisors: tuple[int, int] = (1, 1)

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = -(-np.maximum(scene.size, self.size) // self.divisors) * self.divisors
        margins = size - scene.size
        if self.place is None:
            before = draws.integers(margins + 1, 2)
        else:
            before = (margins * self.place).astype(np.int64)
        scene.crop(-before.T, size.T, self.border)


@dataclass(frozen=True)
class MiddleCrop(Geometric):
    """Cut `size` out of the middle. An odd margin is wider at the bottom or the right."""

    size: tuple[int, int]

    def plan(self, scene: Scene, draws: Draws) -> None:
        refuse_too_small(scene, slack := scene.size - self.size)
        scene.crop((slack // 2).T, self.size)


@dataclass(frozen=True)
class OverlapCrop(Geometric):
    """torchvision's RandomIoUCrop. A box whose centre is cut off becomes all zeros.

    It draws one of `options`, then `trials` windows, and takes the first that holds the centre of a
    box with that IoU. If none does, it draws another option. An option of 1 keeps the image whole.
    """

    scale: Range
    ratio: Range
    options: tuple[float, ...]
    trials: int

    def plan(self, scene: Scene, draws: Draws) -> None:
        boxes, sides = boxes_of(scene), scene.size[:, None, ::-1]
        corners, rows = boxes.values[:, None], np.arange(len(scene))
        centres = (corners[..., :2] + corners[..., 2:]) / 2
        taken = np.concatenate([0 * sides, sides], axis=2)[:, 0].astype(np.float64)
        crops, searching = np.zeros(len(scene), bool), boxes.lengths > 0
        zeroed = np.zeros(len(corners), bool)
        for _ in range(100):  # each round ends the search of two rows in seven, or more
            least = np.array(self.options)[draws.integers(len(self.options))]
            if not (searching := searching & (least < 1)).any():
                break
            shares = draws.uniform(count=4 * self.trials).reshape(len(scene), -1, 4)
            size = np.floor(sides * (self.scale[0] + np.ptp(self.scale) * shares[..., :2]))
            start = np.floor((sides - size) * shares[..., 2:])
            windows = np.concatenate([start, start + size], axis=2)
            own = windows[boxes.owners]
            held = ((own[..., :2] < centres) & (centres < own[..., 2:])).all(axis=2)
            meets = np.zeros(windows.shape[:2], bool)
            enough = overlaps(own, corners) >= least[boxes.owners, None]
            np.logical_or.at(meets, boxes.owners, held & enough)
            ratio = size[..., 0] / np.maximum(size[..., 1], 1e-9)
            meets &= (self.ratio[0] <= ratio) & (ratio <= self.ratio[1]) & searching[:, None]
            found, first = np.asarray(meets.any(axis=1)), meets.argmax(axis=1)
            taken[found] = windows[rows, first][found]
            zeroed |= found[boxes.owners] & ~held[np.arange(len(held)), first[boxes.owners]]
            crops, searching = crops | found, searching & ~found
        with scene.only(crops):
            assert scene.active is not None
            zeroed &= scene.active[boxes.owners]
            name = str(scene.field(BOXES))
            scene.columns[name] = Ragged(boxes.values * ~zeroed[:, None], boxes.offsets)
            left, top, right, bottom = taken.astype(np.int64).T
            scene.crop((top, left), (bottom - top, right - left))
        FilterBoxes(0).plan(scene, draws)


@dataclass(frozen=True)
class Affine(Geometric):
    """Albumentations' warp about the middle: scale, turn counter-clockwise, shear and shift.

    `scale`, `shear` and `shift` have a range for x and one for y. Shifts are given `in_pixels` or
    as shares of the sides, and may be cut to `whole` pixels.
    """

    degrees: Range
    interpolation: str
    border: Border
    scale: tuple[Range, Range] = ((1, 1), (1, 1))
    keep_ratio: bool = False
    shear: tuple[Range, Range] = ((0, 0), (0, 0))
    shift: tuple[Range, Range] = ((0, 0), (0, 0))
    in_pixels: bool = False
    whole: bool = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        sides = scene.size[:, ::-1]
        scale = np.column_stack([draws.uniform(*ends) for ends in self.scale])
        turned = turn_and_shear(-draws.uniform(*self.degrees))
        turned *= (scale[:, :1] if self.keep_ratio else scale)[:, None]
        slopes = -np.tan(np.radians(np.column_stack([draws.uniform(*ends) for ends in self.shear])))
        linear = turned + slopes[:, :, None] * turned[:, ::-1]
        low, high = np.transpose(self.shift)
        if self.in_pixels:
            shift = low + draws.integers(high - low + 1, 2)
        else:
            shift = draws.uniform(low, high, 2) * sides
        shift = np.trunc(shift) if self.whole else shift
        scene.warp(geometry.about(sides / 2, linear, shift), None, self.interpolation, self.border)
