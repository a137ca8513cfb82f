"""timm's RandAugment and AutoAugment, and torchvision's AutoAugment."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Border, Scene
from batchfeed.core.types import Floats, Integers
from batchfeed.ops.base import Geometric
from batchfeed.ops.colour import recolour
from batchfeed.ops.policies import CHANGES, Limits, change
from batchfeed.ops.warp import turn_and_shear


def _rising(level: Floats) -> Floats:
    """A factor from 0.1 to 1.9."""
    return 0.1 + 1.8 * np.abs(level)


def _around_one(level: Floats) -> Floats:
    return np.maximum(1 + 0.9 * level, 0.1)


def _steps(level: Floats, count: int, most: float = np.inf) -> Floats:
    return np.asarray(np.minimum(np.floor(np.abs(level) * count), most))


def _blur(level: Floats) -> tuple[Any, ...]:
    sigma = np.minimum(0.1 + 1.9 * np.abs(level), 2)
    return "blur", sigma, np.ceil(2.5 * sigma), np.ceil(2.5 * sigma)


# Each of timm's changes as an instruction, from a level in -1..1: the magnitude in tenths, with a
# random sign.
RECOLOURINGS: dict[str, Callable[[Floats], tuple[Any, ...]]] = {
    "AutoContrast": lambda level: ("autocontrast",),
    "Equalize": lambda level: ("equalize",),
    "Invert": lambda level: ("linear", -1, 1, True),
    "Posterize": lambda level: ("posterize", _steps(level, 4, 8)),
    "PosterizeIncreasing": lambda level: ("posterize", 4 - _steps(level, 4, 4)),
    "PosterizeOriginal": lambda level: ("posterize", 4 + _steps(level, 4, 4)),
    "Solarize": lambda level: ("solarize", _steps(level, 256), False),
    "SolarizeIncreasing": lambda level: ("solarize", 256 - _steps(level, 256), False),
    "SolarizeAdd": lambda level: ("lift_shadows", _steps(level, 110, 128) / 255),
    "Color": lambda level: ("saturation", _rising(level)),
    "ColorIncreasing": lambda level: ("saturation", _around_one(level)),
    "Contrast": lambda level: ("contrast", _rising(level), False, True),
    "ContrastIncreasing": lambda level: ("contrast", _around_one(level), False, True),
    "Brightness": lambda level: ("linear", _rising(level), 0, True),
    "BrightnessIncreasing": lambda level: ("linear", _around_one(level), 0, True),
    "Sharpness": lambda level: ("sharpness", _rising(level)),
    "SharpnessIncreasing": lambda level: ("sharpness", _around_one(level)),
    "Desaturate": lambda level: ("saturation", np.maximum(0.5 - np.abs(level) / 2, 0)),
    "GaussianBlur": _blur,
}
WARPS = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY", "TranslateXRel", "TranslateYRel")


class Candidate(NamedTuple):
    """One of timm's changes, with its probability and its magnitude from 0 to 10."""

    name: str
    p: float
    magnitude: float


@dataclass(frozen=True)
class TimmPolicy(Geometric):
    """Apply a few of timm's changes, such as Rotate or Solarize, drawn for each image.

    Args:
        layers: The number of changes for each image.
        deviation: The standard deviation of magnitudes. Infinity draws them uniformly from 0 up.
        top: The largest magnitude.
        filters: Each warp draws one of these.
        fill: The colour of the border that a warp uncovers.
        shifts: The longest shift in pixels, and the longest as a share of a side.
        candidates: The changes to draw from.
        weights: If given, candidates are drawn by these, and none twice.
        in_groups: Whether `candidates` are groups of `layers`, of which one is drawn whole.
    """

    layers: int
    deviation: float
    top: float
    filters: tuple[str, ...]
    fill: tuple[float, ...]
    shifts: tuple[float, float]
    candidates: tuple[Candidate, ...] = field(repr=False)
    weights: tuple[float, ...] | None = field(default=None, repr=False)
    in_groups: bool = False

    def plan(self, scene: Scene, draws: Draws) -> None:
        names, chances, magnitudes = map(np.array, zip(*self.candidates, strict=True))
        for drawn in self._drawn(draws).T:
            if self.deviation == np.inf:
                magnitude = draws.uniform(0, magnitudes[drawn])
            else:
                magnitude = magnitudes[drawn] + self.deviation * draws.normal(1)[:, 0]
            level = draws.signs() * magnitude.clip(0, self.top) / 10
            chosen = np.where(draws.uniform() < chances[drawn], names[drawn], "")
            self._warp(scene, chosen, level, draws.integers(len(self.filters)))
            present = sorted(RECOLOURINGS.keys() & set(chosen.tolist()))
            recolour(scene, [(chosen == name, *RECOLOURINGS[name](level)) for name in present])

    def _drawn(self, draws: Draws) -> Integers:
        count = len(self.candidates)
        if self.in_groups:
            return draws.integers(count // self.layers, 1) * self.layers + np.arange(self.layers)
        if self.weights is None:
            return draws.integers(count, self.layers)
        waits = -np.log1p(-draws.uniform(count=count)) / self.weights  # an exponential race
        return waits.argsort(axis=1)[:, : self.layers]

    def _warp(self, scene: Scene, chosen: Any, level: Floats, filters: Integers) -> None:
        marks = chosen[:, None] == np.array(WARPS)
        amounts, sides = marks * level[:, None], scene.size[:, ::-1]
        linear = turn_and_shear(30 * amounts[:, 0])
        linear[:, [0, 1], [1, 0]] += 0.3 * amounts[:, 1:3]
        shift = amounts[:, 3:5] * self.shifts[0] + amounts[:, 5:] * self.shifts[1] * sides
        matrices = geometry.about(sides / 2 * marks[:, :1], linear, shift)  # shears keep the corner
        for number, name in enumerate(self.filters):
            with scene.only(marks.any(axis=1) & (filters == number)):
                scene.warp(matrices, None, name, Border(fill=self.fill))


@dataclass(frozen=True)
class AutoAugment(Geometric):
    """Give each image one of torchvision's pairs of (name, probability, magnitude from 0 to 9)."""

    interpolation: str
    border: Border
    pairs: tuple[tuple[Candidate, ...], ...] = field(repr=False)

    def plan(self, scene: Scene, draws: Draws) -> None:
        drawn, known = draws.integers(len(self.pairs)), (*CHANGES, "Invert")
        limits = Limits(0.3, scene.size[:, ::-1] * 150 / 331, 30, 0.9, 4)
        for layer in zip(*self.pairs, strict=True):
            table = np.array([(known.index(name), p, magnitude) for name, p, magnitude in layer])
            numbers, chances, magnitudes = table[drawn].T
            choice = (numbers * (draws.uniform() < chances)).astype(np.int64)
            level = draws.signs() * magnitudes / 9
            change(scene, choice, level, limits, self.interpolation, self.border)
            recolour(scene, [(choice == len(CHANGES), "linear", -1, 1, True)])
