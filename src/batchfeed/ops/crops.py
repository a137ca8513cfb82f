"""Cropping and padding. Sizes are (height, width)."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import IGNORE
from batchfeed.core.scene import Pair, Scene
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import each, given, pair
from batchfeed.ops.base import Geometric, border_of


def _margins(name: str, padding: Any) -> tuple[int, ...]:
    """Left, top, right and bottom, from one, two or four numbers."""
    sides: tuple[int, ...] = each(checks.integer, 0, counts=(1, 2, 4))(name, padding)
    return sides * (4 // len(sides))


Margins = Annotated[Any, _margins]


def first_fit(
    draws: Draws,
    size: Array,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    limit: Array,
    wide: bool = False,
) -> tuple[Array, Flags]:
    """Draw ten (height, width) a row. Returns the first within `limit`, and whether any fits.

    `scale` is the range of its share of `size`, and `ratio` of its height over its width, or
    the reverse if `wide`.
    """
    attempts = 10
    area = draws.uniform(*scale, attempts) * (size[:, :1] * size[:, 1:])
    aspect = np.exp(draws.uniform(math.log(ratio[0]), math.log(ratio[1]), attempts))
    stretched, squeezed = np.rint(np.sqrt(area * aspect)), np.rint(np.sqrt(area / aspect))
    heights, widths = (squeezed, stretched) if wide else (stretched, squeezed)
    fits = (heights >= 1) & (heights <= limit[:, :1]) & (widths >= 1) & (widths <= limit[:, 1:])
    first = (np.arange(len(size)), fits.argmax(axis=1))
    return np.stack([heights[first], widths[first]], axis=1), fits[first]


def refuse_too_small(scene: Scene, slack: Integers) -> None:
    """Fail the rows that lack pixels for a crop. `slack` is what each side has to spare."""
    scene.refuse(
        slack.min(axis=1) < 0,
        lambda row: ValueError(
            f"the image's size {tuple(scene.size[row].tolist())} is too small for the crop; "
            "resize it first, or pass pad_if_needed=True"
        ),
    )


class _CentreCropping(Geometric):
    """The base of central crops. Subclasses choose the size, and where an odd pixel goes."""

    @abstractmethod
    def _new_size(self, old: Integers) -> Pair: ...

    def _corner(self, excess: Integers) -> Array:
        return (excess + 1) // 2

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = self._new_size(scene.size)
        scene.crop(self._corner(scene.size - np.array(size).T).T, size, border_of(self))


@dataclass(frozen=True)
class CenterCrop(_CentreCropping):
    """Cut out the middle. A smaller image is padded with `fill`, and its mask with `mask_fill`."""

    size: arg.Size
    _: KW_ONLY
    fill: arg.Fill = 0
    mask_fill: arg.Integer = IGNORE

    def _new_size(self, old: Integers) -> Pair:
        return pair(self.size)

    def _corner(self, excess: Integers) -> Array:
        return np.where(excess < 0, -(-excess // 2), np.rint(excess / 2))  # as torchvision rounds


@dataclass(frozen=True)
class CentralCrop(_CentreCropping):
    """Keep about `fraction` of each side, with equal margins, as `tf.image.central_crop` does."""

    fraction: Annotated[float, given(checks.number, 1e-9, 1)]

    def _new_size(self, old: Integers) -> Pair:
        return (old - 2 * ((old - old * self.fraction) / 2).astype(np.int64)).T


@dataclass(frozen=True)
class CentralSquare(_CentreCropping):
    """Keep the largest square in the middle. An odd margin is wider at the top or the left."""

    def _new_size(self, old: Integers) -> Pair:
        return old.min(axis=1), old.min(axis=1)


@dataclass(frozen=True)
class Pad(Geometric):
    """Add margins.

    Args:
        padding: One number for all sides; (left and right, top and bottom); or (left, top, right,
            bottom).
        fill: The colour of constant margins, on the image's own scale.
        padding_mode: "constant", "edge", "reflect" (about the edge pixel) or "symmetric".
        mask_fill: The class of constant margins in masks.
    """

    padding: Margins
    fill: arg.Fill = 0
    padding_mode: arg.BorderMode = "constant"
    _: KW_ONLY
    mask_fill: arg.Integer = IGNORE

    def plan(self, scene: Scene, draws: Draws) -> None:
        left, top, right, bottom = self.padding
        height, width = scene.size.T
        scene.crop((-top, -left), (top + height + bottom, left + width + right), border_of(self))


@dataclass(frozen=True)
class RandomCrop(Geometric):
    """Cut out `size` at a random place.

    Args:
        size: The size of the result.
        padding: Margins to add first, as for `Pad`.
        pad_if_needed: Whether an image that is still too small is padded, on both sides.
            Otherwise it is an error.
        fill, padding_mode, mask_fill: As for `Pad`.
        pad_at_end: Whether an image that is too small is padded at the bottom and right only.
    """

    size: arg.Size
    padding: Margins | None = None
    pad_if_needed: bool = False
    fill: arg.Fill = 0
    padding_mode: arg.BorderMode = "constant"
    _: KW_ONLY
    mask_fill: arg.Integer = IGNORE
    pad_at_end: arg.Flag = False

    def plan(self, scene: Scene, draws: Draws) -> None:
        left, top, right, bottom = self.padding or (0, 0, 0, 0)
        slack = scene.size + np.subtract((top + bottom, left + right), self.size)
        if self.pad_at_end:
            slack = np.maximum(slack, 0)
        if not self.pad_if_needed:
            refuse_too_small(scene, slack)
        y, x = (draws.integers(np.abs(slack) + 1, 2) + np.minimum(slack, 0)).T
        scene.crop((y - top, x - left), pair(self.size), border_of(self))


@dataclass(frozen=True)
class RandomSizeCrop(Geometric):
    """DETR's crop: a rectangle at a random place, with a random height and a random width.

    Args:
        min_size, max_size: The range of each side, both included. It is cut to the image's side.
    """

    min_size: arg.Positive
    max_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("max_size", self.max_size, self.min_size)

    def plan(self, scene: Scene, draws: Draws) -> None:
        least, most = (np.minimum(scene.size, side) for side in (self.min_size, self.max_size))
        size = least + draws.integers(most - least + 1, 2)
        scene.crop(draws.integers(scene.size - size + 1, 2).T, size.T)
        scene.resized = True


@dataclass(frozen=True)
class RandomResizedCrop(Geometric):
    """Cut out a rectangle of random area and shape, and resize it to `size`.

    If ten attempts do not fit the image, the largest central rectangle within `ratio` is taken.

    Args:
        size: The size of the result.
        scale: The range of the rectangle's share of the area.
        ratio: The range of its width over its height, drawn log-uniformly.
        interpolation, antialias: As for `Resize`.
    """

    size: arg.Size
    scale: arg.Interval = (0.08, 1.0)
    ratio: arg.Ratios = (3 / 4, 4 / 3)
    interpolation: arg.Filter = "bilinear"
    antialias: arg.Flag = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = scene.size
        crop, found = first_fit(draws, size, self.scale, self.ratio, size, wide=True)
        corner = draws.integers(size - crop + 1, 2)
        if not found.all():
            height, width = size[:, :1], size[:, 1:]
            limits = np.rint(np.hstack([width / self.ratio[0], height * self.ratio[1]]))
            central = np.clip(limits, 1, size)
            crop[~found], corner[~found] = central[~found], ((size - central) // 2)[~found]
        scene.crop(corner.T, crop.T)
        scene.resize(pair(self.size), self.interpolation, self.antialias)


@dataclass(frozen=True)
class RandomZoomOut(Geometric):
    """With probability `p`, put the image at a random place on a larger canvas of its shape.

    Args:
        fill: The canvas's colour, on the image's own scale.
        side_range: The range of the canvas's sides over the image's.
        p: The probability.
        mask_fill: The canvas's class in masks.
        white: If given, `fill` is on the scale from 0 to this, whatever the image's dtype.
    """

    fill: arg.Fill = 0
    side_range: Annotated[tuple[float, float], given(checks.interval, 1)] = (1.0, 4.0)
    p: arg.Share = 0.5
    _: KW_ONLY
    mask_fill: arg.Integer = IGNORE
    white: arg.Positive | None = None

    def plan(self, scene: Scene, draws: Draws) -> None:
        border = border_of(self)
        if self.white is not None:
            levels = np.outer(self.fill, scene.lead.white) / self.white
            border = border._replace(fill=tuple(levels))
        canvas = (scene.size * draws.uniform(*self.side_range, 1)).astype(np.int64)
        place = draws.integers(canvas - scene.size + 1, 2)
        with scene.only(draws.chance(self.p)):
            scene.crop(-place.T, canvas.T, border)


central_crop = CentralCrop  # TensorFlow's name
