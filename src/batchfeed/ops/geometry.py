"""Crops, padding, flips and quarter turns, as in torchvision. Sizes are (height, width)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.fields import IGNORE
from batchfeed.core.instructions import BORDERS
from batchfeed.core.scene import Border, Scene
from batchfeed.core.types import Array, Flags
from batchfeed.ops.arguments import Fill, Size, checked_fills, checked_filter, pair
from batchfeed.ops.base import Geometric


def _margins(padding: Any) -> tuple[int, ...]:
    """Left, top, right and bottom, from one, two or four numbers."""
    sides = tuple(
        checks.integer("padding", p, 0) for p in checks.several("padding", padding, (1, 2, 4))
    )
    return sides * (4 // len(sides))


def first_fit(
    draws: Draws,
    size: Array,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    limit: Array,
    wide: bool = False,
) -> tuple[Array, Flags]:
    """The first of ten random (height, width) within `limit`, and whether a row found one.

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


@dataclass(frozen=True)
class CenterCrop(Geometric):
    """Cut out the middle. A smaller image is padded with `fill`, and its mask with `mask_fill`."""

    size: Size
    _: KW_ONLY
    fill: Fill = 0
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._set(size=checks.size("size", self.size))
        self._set(**checked_fills(self.fill, self.mask_fill))

    def plan(self, scene: Scene, draws: Draws) -> None:
        excess = scene.size - pair(self.size)
        top, left = np.where(excess < 0, -(-excess // 2), np.rint(excess / 2)).T
        scene.crop((top, left), pair(self.size), Border("constant", self.fill, self.mask_fill))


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

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"
    _: KW_ONLY
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._set(padding=_margins(self.padding))
        self._set(**checked_fills(self.fill, self.mask_fill))
        checks.choice("padding_mode", self.padding_mode, BORDERS)

    def plan(self, scene: Scene, draws: Draws) -> None:
        left, top, right, bottom = _margins(self.padding)
        height, width = scene.size.T
        border = Border(self.padding_mode, self.fill, self.mask_fill)
        scene.crop((-top, -left), (top + height + bottom, left + width + right), border)


@dataclass(frozen=True)
class RandomCrop(Geometric):
    """Cut out `size` at a random place.

    Args:
        size: The size of the result.
        padding: Margins to add first, as for `Pad`.
        pad_if_needed: Whether an image that is still too small gets what it lacks on both sides.
            Otherwise it is an error.
        fill, padding_mode, mask_fill: As for `Pad`.
    """

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"
    _: KW_ONLY
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._set(size=checks.size("size", self.size))
        self._set(padding=None if self.padding is None else _margins(self.padding))
        self._set(**checked_fills(self.fill, self.mask_fill))
        checks.choice("padding_mode", self.padding_mode, BORDERS)

    def plan(self, scene: Scene, draws: Draws) -> None:
        left, top, right, bottom = _margins(self.padding or 0)
        size = scene.size
        slack = size + np.subtract((top + bottom, left + right), self.size)
        if not self.pad_if_needed:
            scene.refuse(
                slack.min(axis=1) < 0,
                lambda row: ValueError(
                    f"the image's size {tuple(size[row].tolist())} is too small for the crop; "
                    "resize it first, or pass pad_if_needed=True"
                ),
            )
        y, x = (draws.integers(np.abs(slack) + 1, 2) + np.minimum(slack, 0)).T
        border = Border(self.padding_mode, self.fill, self.mask_fill)
        scene.crop((y - top, x - left), pair(self.size), border)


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

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self._set(
            size=checks.size("size", self.size), scale=checks.interval("scale", self.scale, 0)
        )
        self._set(ratio=checks.interval("ratio", self.ratio, 1e-6))
        self._set(**checked_filter(self.interpolation, self.antialias))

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
class _RandomFlip(Geometric):
    p: float = 0.5
    _: KW_ONLY
    keypoint_pairs: Sequence[tuple[int, int]] = ()

    def __post_init__(self) -> None:
        pairs = tuple(
            tuple(
                checks.integer("keypoint_pairs", k, 0) for k in checks.several("a pair", pair, (2,))
            )
            for pair in self.keypoint_pairs
        )
        self._set(p=checks.number("p", self.p, 0, 1), keypoint_pairs=pairs)


@dataclass(frozen=True)
class RandomHorizontalFlip(_RandomFlip):
    """Mirror left and right with probability `p`, exchanging each of the `keypoint_pairs`."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.flip(horizontal=draws.chance(self.p), keypoint_pairs=self.keypoint_pairs)


@dataclass(frozen=True)
class RandomVerticalFlip(_RandomFlip):
    """Mirror top and bottom with probability `p`, exchanging each of the `keypoint_pairs`."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.flip(vertical=draws.chance(self.p), keypoint_pairs=self.keypoint_pairs)


def _turn(scene: Scene, turns: Array) -> None:
    with scene.only(turns % 2 == 1):
        scene.transpose()
    scene.flip(horizontal=turns >= 2, vertical=(turns == 1) | (turns == 2))


@dataclass(frozen=True)
class QuarterTurn(Geometric):
    """Turn counter-clockwise by `turns` right angles, exactly, as `np.rot90` does."""

    turns: int = 1

    def __post_init__(self) -> None:
        checks.integer("turns", self.turns)

    def plan(self, scene: Scene, draws: Draws) -> None:
        _turn(scene, np.full(len(scene), self.turns % 4))


@dataclass(frozen=True)
class RandomQuarterTurn(Geometric):
    """Turn by none, one, two or three right angles, each as often."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        _turn(scene, draws.integers(4))
