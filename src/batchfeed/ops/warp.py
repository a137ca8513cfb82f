"""Rotation, shear and perspective, with the parameters and defaults of torchvision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from batchfeed.core import checks, geometry
from batchfeed.core.draws import Draws
from batchfeed.core.fields import IGNORE
from batchfeed.core.instructions import BORDERS
from batchfeed.core.scene import Border, Scene
from batchfeed.core.types import Array, Floats
from batchfeed.ops.arguments import Fill, checked_fills, checked_filter, pair, symmetric
from batchfeed.ops.base import Geometric


def checked_warp(interpolation: Any, fill: Any, mask_fill: Any) -> dict[str, Any]:
    name = checked_filter(interpolation, False)["interpolation"]
    checks.choice("interpolation", name, ("nearest", "bilinear", "bicubic"))
    return {"interpolation": name, **checked_fills(fill, mask_fill)}


def turn_and_shear(
    degrees: Array, shear_x: Array | float = 0, shear_y: Array | float = 0
) -> Floats:
    """(N, 2, 2) maps that shear along x, then along y, then turn clockwise. All are in degrees."""
    angle, across, down = np.radians(np.broadcast_arrays(degrees, shear_x, shear_y))
    a, c = np.cos(angle - down) / np.cos(down), np.sin(angle - down) / np.cos(down)
    b, d = -a * np.tan(across) - np.sin(angle), -c * np.tan(across) + np.cos(angle)
    return np.stack([a, b, c, d], axis=1).reshape(-1, 2, 2)


def _centres(scene: Scene, center: Sequence[float] | None) -> Floats:
    return scene.size[:, ::-1] / 2 if center is None else np.tile(np.array(center), (len(scene), 1))


def _checked_center(center: Any) -> tuple[float, ...] | None:
    if center is None:
        return None
    return tuple(checks.number("center", value) for value in checks.several("center", center, (2,)))


@dataclass(frozen=True)
class RandomAffine(Geometric):
    """Shear, turn, scale and shift at random. The size stays.

    Args:
        degrees: The range of the clockwise angle; one number d stands for (-d, d).
        translate: The largest shift, as shares of (width, height). Shifts are whole pixels.
        scale: The range of the magnification.
        shear: The range of the angle of shear along x, or that and the one along y: four numbers.
        interpolation: "nearest", "bilinear" or "bicubic". Masks always use "nearest".
        fill: The colour of a constant border, on the image's own scale.
        center: The fixed point (x, y); by default the middle.
        padding_mode: "constant", "edge", "reflect" or "symmetric". Reflected objects get no boxes.
        mask_fill: The class of a constant border in masks.
    """

    degrees: float | Sequence[float] = 0
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: float | Sequence[float] | None = None
    interpolation: str = "nearest"
    fill: Fill = 0
    center: Sequence[float] | None = None
    _: KW_ONLY
    padding_mode: str = "constant"
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._set(degrees=symmetric("degrees", self.degrees), center=_checked_center(self.center))
        self._set(**checked_warp(self.interpolation, self.fill, self.mask_fill))
        checks.choice("padding_mode", self.padding_mode, BORDERS)
        if self.translate is not None:
            shares = checks.several("translate", self.translate, (2,))
            self._set(translate=tuple(checks.number("translate", share, 0, 1) for share in shares))
        if self.scale is not None:
            self._set(scale=checks.interval("scale", self.scale, 1e-6))
        if self.shear is not None:
            given = checks.several("shear", self.shear, (1, 2, 4))
            shear = (*symmetric("shear", given[:2]), *symmetric("shear", given[2:] or 0))
            self._set(shear=tuple(checks.number("shear", angle, -89, 89) for angle in shear))

    def plan(self, scene: Scene, draws: Draws) -> None:
        shear = np.array(self.shear or (0, 0, 0, 0))
        angles = draws.uniform(*pair(self.degrees))
        linear = turn_and_shear(angles, *draws.uniform(shear[::2], shear[1::2], 2).T)
        linear *= draws.uniform(*pair(self.scale or 1))[:, None, None]
        reach = scene.size[:, ::-1] * np.array(self.translate or (0, 0))
        shift = np.rint(draws.uniform(-reach, reach, 2))
        matrices = geometry.about(_centres(scene, self.center), linear, shift)
        border = Border(self.padding_mode, self.fill, self.mask_fill)
        scene.warp(matrices, scene.size.T, self.interpolation, border)


@dataclass(frozen=True)
class RandomRotation(Geometric):
    """Turn by a random angle.

    Args:
        degrees: The range of the counter-clockwise angle; one number d stands for (-d, d).
        expand: Whether the result grows to hold all of the image.
        interpolation, center, fill, padding_mode, mask_fill: As for `RandomAffine`.
    """

    degrees: float | Sequence[float]
    interpolation: str = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0
    _: KW_ONLY
    padding_mode: str = "constant"
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        self._set(degrees=symmetric("degrees", self.degrees), center=_checked_center(self.center))
        self._set(**checked_warp(self.interpolation, self.fill, self.mask_fill))
        checks.choice("padding_mode", self.padding_mode, BORDERS)

    def plan(self, scene: Scene, draws: Draws) -> None:
        linear = turn_and_shear(-draws.uniform(*pair(self.degrees)))
        sides = scene.size[:, ::-1]
        centres, shift = _centres(scene, None if self.expand else self.center), np.zeros(2)
        if self.expand:
            reach = (np.abs(linear) * centres[:, None]).sum(axis=2) - 1e-6
            grown = np.ceil(centres + reach) - np.floor(centres - reach)
            # A right angle keeps its exact size, even if that moves the centre by half a pixel.
            is_right = np.abs(linear).min(axis=(1, 2), keepdims=True)[:, 0] < 1e-9
            sides = np.where(is_right, np.rint(2 * reach), grown).astype(np.int64)
            shift = sides / 2 - centres
            scene.resized = True
        border = Border(self.padding_mode, self.fill, self.mask_fill)
        scene.warp(
            geometry.about(centres, linear, shift), sides.T[::-1], self.interpolation, border
        )


@dataclass(frozen=True)
class RandomPerspective(Geometric):
    """With probability `p`, move each corner inwards at random. The size stays.

    Args:
        distortion_scale: How far a corner may move, as a share of half the width and height.
        p: The probability.
        interpolation, fill, padding_mode, mask_fill: As for `RandomAffine`.
    """

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: str = "bilinear"
    fill: Fill = 0
    _: KW_ONLY
    padding_mode: str = "constant"
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        checks.number("distortion_scale", self.distortion_scale, 0, 1)
        checks.number("p", self.p, 0, 1)
        self._set(**checked_warp(self.interpolation, self.fill, self.mask_fill))
        checks.choice("padding_mode", self.padding_mode, BORDERS)

    def plan(self, scene: Scene, draws: Draws) -> None:
        chosen = draws.chance(self.p)
        square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        inwards = draws.uniform(0, self.distortion_scale / 2, 8).reshape(-1, 4, 2)
        matrices = _from_unit_square(square + inwards * (1 - 2 * square))
        sides = np.column_stack([scene.size[:, ::-1], np.ones(len(scene))])
        matrices *= sides[:, :, None] / sides[:, None, :]
        # Corners that make a dent have no perspective; the horizon would cross the image.
        convex = (matrices[:, 2, :2] * sides[:, :2]).clip(max=0).sum(axis=1) > -1
        with scene.only(chosen & convex):
            border = Border(self.padding_mode, self.fill, self.mask_fill)
            scene.warp(matrices, scene.size.T, self.interpolation, border)


def _from_unit_square(corners: Floats) -> Floats:
    """The homographies that take the unit square's corners, clockwise from (0, 0), to these."""
    first, second, third, fourth = corners.transpose(1, 2, 0)
    u, v, gap = second - third, fourth - third, first - second + third - fourth
    area = u[0] * v[1] - u[1] * v[0]
    g, h = (gap[0] * v[1] - gap[1] * v[0]) / area, (u[0] * gap[1] - u[1] * gap[0]) / area
    columns = [
        (*(second * (1 + g) - first), g),
        (*(fourth * (1 + h) - first), h),
        (*first, 0 * g + 1),
    ]
    return np.array(columns).transpose(2, 1, 0).copy()
