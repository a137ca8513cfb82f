"""Policies that draw from a fixed set of fourteen changes, as torchvision defines them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import checks, geometry
from batchfeed.core.draws import Draws
from batchfeed.core.fields import IGNORE
from batchfeed.core.scene import Border, Scene
from batchfeed.core.types import Array, Floats, Integers
from batchfeed.ops.arguments import Fill
from batchfeed.ops.base import Geometric
from batchfeed.ops.colour import mix_colours
from batchfeed.ops.warp import checked_warp

CHANGES = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness"),
    *("Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize"),
)


class Limits(NamedTuple):
    """What the strongest magnitude does."""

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
    """Apply each row's one of CHANGES. `level` lies in -1..1; some changes ignore its sign."""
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
    with scene.only(chosen["Color"]):
        mix_colours(scene, "saturation", factor)
    instructions: dict[str, tuple[Any, ...]] = {
        "Brightness": ("linear", factor, 0, True),
        "Contrast": ("contrast", factor, False, True),
        "Sharpness": ("sharpness", factor),
        "Posterize": ("posterize", 8 - np.rint(strength * limits.bits)),
        "Solarize": ("solarize", 1 - strength, True),
        "AutoContrast": ("autocontrast",),
        "Equalize": ("equalize",),
    }
    for name, instruction in instructions.items():
        with scene.only(chosen[name]):
            scene.recolour(*instruction)


@dataclass(frozen=True)
class RandAugment(Geometric):
    """Apply `num_ops` changes, each drawn at random, at one magnitude.

    Args:
        num_ops: How many.
        magnitude: How strong, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The steps of that scale.
        interpolation, fill, mask_fill: As for `RandomAffine`.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Fill = 0
    _: KW_ONLY
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        checks.integer("num_ops", self.num_ops, 0)
        bins = checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2)
        checks.integer("magnitude", self.magnitude, 0, bins - 1)
        self._set(**checked_warp(self.interpolation, self.fill or 0, self.mask_fill))

    def plan(self, scene: Scene, draws: Draws) -> None:
        limits = Limits(0.3, scene.size[:, ::-1] * 150 / 331, 30, 0.9, 4)
        border = Border("constant", self.fill, self.mask_fill)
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

    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Fill = 0
    _: KW_ONLY
    mask_fill: int = IGNORE

    def __post_init__(self) -> None:
        checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2)
        self._set(**checked_warp(self.interpolation, self.fill or 0, self.mask_fill))

    def plan(self, scene: Scene, draws: Draws) -> None:
        bins = self.num_magnitude_bins
        level = draws.signs() * draws.integers(bins) / (bins - 1)
        limits = Limits(0.99, np.array([32, 32]), 135, 0.99, 6)
        border = Border("constant", self.fill, self.mask_fill)
        change(scene, draws.integers(len(CHANGES)), level, limits, self.interpolation, border)
