"""Policies that draw from a fixed set of fourteen changes, as torchvision defines them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from batchfeed.core import checks, geometry
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import IGNORE
from batchfeed.core.scene import Border, Scene
from batchfeed.core.types import Array, Floats, Integers
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import given
from batchfeed.ops.base import Geometric, border_of
from batchfeed.ops.colour import recolour

CHANGES = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness"),
    *("Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize"),
)


class Limits(NamedTuple):
    """The size of each change at the strongest magnitude."""

    shear: float
    shift: Array  # (x, y) in pixels, for all rows or for each
    degrees: float
    enhancement: float
    bits: int  # that posterising removes


def change(
    scene: Scene,
    choice: Integers,
    level: Floats,
    limits: Limits,
    interpolation: str,
    border: Border,
) -> None:
    """Apply `CHANGES[choice]` to each row, at a `level` in -1..1. Some changes ignore its sign."""
    chosen = {name: choice == number for number, name in enumerate(CHANGES)}
    angle = np.radians(limits.degrees * level * chosen["Rotate"])
    linear = np.stack([np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)], axis=1)
    linear[:, 1] -= limits.shear * level * chosen["ShearX"]
    linear[:, 2] -= limits.shear * level * chosen["ShearY"]
    moves = np.column_stack([chosen["TranslateX"], chosen["TranslateY"]])
    shift = np.trunc(limits.shift * level[:, None] * moves)
    centres = scene.size[:, ::-1] / 2 * chosen["Rotate"][:, None]  # shears keep the top left corner
    with scene.only((choice >= CHANGES.index("ShearX")) & (choice <= CHANGES.index("Rotate"))):
        matrices = geometry.about(centres, linear.reshape(-1, 2, 2), shift)
        scene.warp(matrices, scene.size.T, interpolation, border)

    factor, strength = 1 + limits.enhancement * level, np.abs(level)
    instructions: dict[str, tuple[Any, ...]] = {
        "Color": ("saturation", factor),
        "Brightness": ("linear", factor, 0, True),
        "Contrast": ("contrast", factor, False, True),
        "Sharpness": ("sharpness", factor),
        "Posterize": ("posterize", 8 - np.rint(strength * limits.bits)),
        "Solarize": ("solarize", 1 - strength, True),
        "AutoContrast": ("autocontrast",),
        "Equalize": ("equalize",),
    }
    recolour(scene, [(chosen[name], *instruction) for name, instruction in instructions.items()])


@dataclass(frozen=True)
class RandAugment(Geometric):
    """Apply `num_ops` changes, each drawn at random, at one magnitude.

    Args:
        num_ops: The number of changes for each image.
        magnitude: How strong, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The steps of that scale.
        interpolation, fill, mask_fill: As for `RandomAffine`.
    """

    num_ops: arg.Count = 2
    magnitude: int = 9
    num_magnitude_bins: Annotated[int, given(checks.integer, 2)] = 31
    interpolation: arg.WarpFilter = "nearest"
    fill: arg.Fill = 0
    _: KW_ONLY
    mask_fill: arg.Integer = IGNORE

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)

    def plan(self, scene: Scene, draws: Draws) -> None:
        limits = Limits(0.3, scene.size[:, ::-1] * 150 / 331, 30, 0.9, 4)
        border = border_of(self)
        for _ in range(self.num_ops):
            level = draws.signs() * self.magnitude / (self.num_magnitude_bins - 1)
            change(scene, draws.integers(len(CHANGES)), level, limits, self.interpolation, border)


@dataclass(frozen=True)
class TrivialAugmentWide(Geometric):
    """Apply one change, drawn at random, at a magnitude drawn at random.

    Args:
        num_magnitude_bins: The steps of the scale of magnitudes.
        interpolation, fill, mask_fill: As for `RandomAffine`.
    """

    num_magnitude_bins: Annotated[int, given(checks.integer, 2)] = 31
    interpolation: arg.WarpFilter = "nearest"
    fill: arg.Fill = 0
    _: KW_ONLY
    mask_fill: arg.Integer = IGNORE

    def plan(self, scene: Scene, draws: Draws) -> None:
        bins = self.num_magnitude_bins
        level = draws.signs() * draws.integers(bins) / (bins - 1)
        limits = Limits(0.99, np.array([32, 32]), 135, 0.99, 6)
        border = border_of(self)
        change(scene, draws.integers(len(CHANGES)), level, limits, self.interpolation, border)
