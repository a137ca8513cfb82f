"""Mirrors, turns, shears and perspective, with the parameters and defaults of torchvision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from batchfeed.core import checks, geometry
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import IGNORE
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array, Floats
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import each, pair, symmetric
from batchfeed.ops.base import Geometric, border_of

Point = Annotated[Sequence[float], each(checks.number, counts=(2,))]


def _pairs(name: str, pairs: Any) -> Any:
    return tuple(each(checks.integer, 0, counts=(2,))(f"a pair of {name}", p) for p in pairs)


@dataclass(frozen=True)
class RandomFlip(Geometric):
    """The base of the two mirrors."""

    p: arg.Share = 0.5
    _: KW_ONLY
    keypoint_pairs: Annotated[Sequence[tuple[int, int]], _pairs] | None = None


@dataclass(frozen=True)
class RandomHorizontalFlip(RandomFlip):
    """Mirror left and right with probability `p`. Left and right keypoints change places.

    Args:
        p: The probability.
        keypoint_pairs: The numbers of the keypoints that change places; by default the source's.
    """

    def plan(self, scene: Scene, draws: Draws) -> None:
        pairs = self.keypoint_pairs if self.p else ()
        scene.flip(horizontal=draws.chance(self.p), keypoint_pairs=pairs)


@dataclass(frozen=True)
class RandomVerticalFlip(RandomFlip):
    """Mirror top and bottom with probability `p`. Arguments are those of `RandomHorizontalFlip`."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        pairs = self.keypoint_pairs if self.p else ()
        scene.flip(vertical=draws.chance(self.p), keypoint_pairs=pairs)


def _turn(scene: Scene, turns: Array) -> None:
    with scene.only(turns % 2 == 1):
        scene.transpose(keypoint_pairs=())  # the two mirrors cancel
    scene.flip(horizontal=turns >= 2, vertical=(turns == 1) | (turns == 2), keypoint_pairs=())


@dataclass(frozen=True)
class QuarterTurn(Geometric):
    """Turn counter-clockwise by `turns` right angles, exactly, as `np.rot90` does."""

    turns: arg.Integer = 1

    def plan(self, scene: Scene, draws: Draws) -> None:
        _turn(scene, np.full(len(scene), self.turns % 4))


@dataclass(frozen=True)
class RandomQuarterTurn(Geometric):
    """Turn by 0, 90, 180 or 270 degrees, each equally likely."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        _turn(scene, draws.integers(4))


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


def _shear(name: str, value: Any) -> Any:
    angles = checks.several(name, value, (1, 2, 4))
    ranges = (*symmetric(name, angles[:2]), *symmetric(name, angles[2:] or 0))
    return each(checks.number, -89, 89)(name, ranges)


@dataclass(frozen=True)
class RandomAffine(Geometric):
    """Shear, turn, scale and shift at random. The size stays, unless `size` is given.

    Args:
        degrees: The range of the clockwise angle; one number d stands for (-d, d).
        translate: The largest shift, as shares of (width, height). Shifts are whole pixels.
        scale: The range of the magnification.
        shear: The range of the angle of shear along x; or four numbers, for x and then for y.
        interpolation: "nearest", "bilinear" or "bicubic". Masks always use "nearest".
        fill: The colour of a constant border, on the image's own scale.
        center: The fixed point (x, y); by default the middle.
        padding_mode: "constant", "edge", "reflect" or "symmetric". Reflected objects get no boxes.
        mask_fill: The class of a constant border in masks.
        size: The size of the result, to whose middle `center` goes. Shifts are shares of it. If
            nothing turns, shears or tilts, the image is then scaled to whole pixels and cropped,
            which is several times as quick.
        perspective: The largest tilt, which comes first: coordinates about the fixed point are
            divided by 1 + a x + b y, with a and b up to this in size. 0.001 is strong.
    """

    degrees: arg.Shifts = 0
    translate: Annotated[Sequence[float], each(checks.number, 0, 1, counts=(2,))] | None = None
    scale: arg.Ratios | None = None
    shear: Annotated[float | Sequence[float], _shear] | None = None
    interpolation: arg.WarpFilter = "nearest"
    fill: arg.Fill = 0
    center: Point | None = None
    _: KW_ONLY
    padding_mode: arg.BorderMode = "constant"
    mask_fill: arg.Integer = IGNORE
    size: arg.Size | None = None
    perspective: arg.NonNegative = 0.0

    def plan(self, scene: Scene, draws: Draws) -> None:
        shear = np.array(self.shear or (0, 0, 0, 0))
        angles = draws.uniform(*pair(self.degrees))
        linear = turn_and_shear(angles, *draws.uniform(shear[::2], shear[1::2], 2).T)
        linear *= draws.uniform(*pair(self.scale or 1))[:, None, None]
        size = scene.size if self.size is None else np.tile(self.size, (len(scene), 1))
        reach = size[:, ::-1] * np.array(self.translate or (0, 0))
        shift = np.rint(draws.uniform(-reach, reach, 2))
        centres = _centres(scene, self.center)
        if self.size is not None:
            shift += size[:, ::-1] / 2 - centres
            if not (self.perspective or shear.any() or any(pair(self.degrees))):
                self._zoom(scene, linear[:, :1, 0], centres, shift)
                return
        matrices = geometry.about(centres, linear, shift)
        if self.perspective:
            tilts = draws.uniform(-self.perspective, self.perspective, 2)
            matrices = geometry.compose(matrices, _tilted_about(centres, tilts))
        scene.warp(matrices, size.T, self.interpolation, border_of(self))

    def _zoom(self, scene: Scene, scale: Floats, centres: Floats, shift: Floats) -> None:
        assert self.size is not None
        old = scene.size
        scaled = np.maximum(np.rint(old * scale), 1).astype(np.int64)
        corner = np.rint(centres[:, ::-1] * (scaled / old - 1) - shift[:, ::-1]).astype(np.int64)
        scene.resize(scaled.T, self.interpolation, antialias=False)
        scene.crop(corner.T, pair(self.size), border_of(self))


def _tilted_about(centres: Floats, tilts: Floats) -> Floats:
    """Matrices that divide (x, y) about `centres` by 1 + `tilts` . (x, y)."""
    matrices = geometry.identity(len(centres))
    divisors = np.column_stack([tilts, -(tilts * centres).sum(axis=1)])
    matrices[:, :2] += centres[:, :, None] * divisors[:, None]
    matrices[:, 2] += divisors
    return matrices


@dataclass(frozen=True)
class RandomRotation(Geometric):
    """Turn by a random angle.

    Args:
        degrees: The range of the counter-clockwise angle; one number d stands for (-d, d).
        expand: Whether the result grows to hold all of the image.
        interpolation, center, fill, padding_mode, mask_fill: As for `RandomAffine`.
    """

    degrees: arg.Shifts
    interpolation: arg.WarpFilter = "nearest"
    expand: bool = False
    center: Point | None = None
    fill: arg.Fill = 0
    _: KW_ONLY
    padding_mode: arg.BorderMode = "constant"
    mask_fill: arg.Integer = IGNORE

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
        matrices = geometry.about(centres, linear, shift)
        scene.warp(matrices, sides.T[::-1], self.interpolation, border_of(self))


@dataclass(frozen=True)
class RandomPerspective(Geometric):
    """With probability `p`, move each corner inwards at random. The size stays.

    Args:
        distortion_scale: How far a corner may move, as a share of half the width and height.
        p: The probability.
        interpolation, fill, padding_mode, mask_fill: As for `RandomAffine`.
    """

    distortion_scale: arg.Share = 0.5
    p: arg.Share = 0.5
    interpolation: arg.WarpFilter = "bilinear"
    fill: arg.Fill = 0
    _: KW_ONLY
    padding_mode: arg.BorderMode = "constant"
    mask_fill: arg.Integer = IGNORE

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
            scene.warp(matrices, scene.size.T, self.interpolation, border_of(self))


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
