"""Random changes of colour and sharpness. Floats are taken to lie in 0..1."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Scene
from batchfeed.core.types import Floats
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import each, given, pair, symmetric
from batchfeed.ops.base import Colour
from batchfeed.ops.values import require_channels

# The rows that get an instruction (None for all), its name, and its parameters.
Change = tuple[Any, ...]


def recolour(scene: Scene, changes: Iterable[Change]) -> None:
    """Apply changes in order. Those of saturation and hue need RGB or grey images."""
    for rows, name, *parameters in changes:
        with scene.only(rows):
            if name in ("saturation", "hsv", "hsv_gains"):
                _require_colour(scene)
            scene.recolour(name, *parameters)


def _require_colour(scene: Scene) -> None:
    for image in scene.images:
        is_other = (image.channels != 1) & (image.channels != 3)
        require_channels(scene, image, is_other, "colour has 3")


def _hue(name: str, value: Any) -> Any:
    return each(checks.number, -0.5, 0.5)(name, symmetric(name, value))


Factors = Annotated[float | Sequence[float] | None, given(symmetric, 1, 0)]
Hue = Annotated[float | Sequence[float] | None, _hue]


class _Jitter(Colour):
    """The base of colour jitters. It draws an amount for each field that is a range, in order."""

    @abstractmethod
    def _changes(self, amounts: Floats, draws: Draws) -> Iterator[Change]: ...

    def plan(self, scene: Scene, draws: Draws) -> None:
        low, high = np.array([ends for ends in vars(self).values() if isinstance(ends, tuple)]).T
        recolour(scene, self._changes(draws.uniform(low, high, len(low)).T, draws))


@dataclass(frozen=True)
class ColorJitter(_Jitter):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    Args:
        brightness, contrast, saturation: The range of each factor; one number x stands for
            (1 - x, 1 + x).
        hue: The range of the shift in turns, within -0.5..0.5; one number x stands for (-x, x).
    """

    brightness: Factors = None
    contrast: Factors = None
    saturation: Factors = None
    hue: Hue = None

    def _changes(self, amounts: Floats, draws: Draws) -> Iterator[Change]:
        brightness, contrast, saturation, hue = amounts
        changes = [
            (self.brightness != (1, 1), ("linear", brightness, 0, True)),
            (self.contrast != (1, 1), ("contrast", contrast, False, True)),
            (self.saturation != (1, 1), ("saturation", saturation)),
            (self.hue != (0, 0), ("hsv", hue, 1, 0, 0)),
        ]
        for turn in draws.uniform(count=4).argsort(axis=1).T:
            yield from ((turn == n, *change) for n, (used, change) in enumerate(changes) if used)


@dataclass(frozen=True)
class HueSaturationValue(_Jitter):
    """Add random amounts in HSV, in OpenCV's 8-bit units. Hue wraps around; the others saturate.

    Args:
        hue: The range of the shift, where 180 is a whole turn; one number x stands for (-x, x).
        saturation, value: The range of each shift, where 255 is the whole scale.
    """

    hue: arg.Shifts = 0
    saturation: arg.Shifts = 0
    value: arg.Shifts = 0

    def _changes(self, amounts: Floats, draws: Draws) -> Iterator[Change]:
        hue, saturation, value = amounts
        yield None, "hsv", hue / 180, 1, saturation / 255, value / 255


@dataclass(frozen=True)
class HSVJitter(_Jitter):
    """YOLO's change of colour: turn the hue, and multiply HSV's saturation and value.

    Args:
        hue: The range of the shift in turns, within -0.5..0.5; one number x stands for (-x, x).
        saturation, value: The range of each factor; one number x stands for (1 - x, 1 + x).
    """

    hue: Hue = 0.015
    saturation: Factors = 0.7
    value: Factors = 0.4

    def _changes(self, amounts: Floats, draws: Draws) -> Iterator[Change]:
        yield None, "hsv_gains", *amounts


@dataclass(frozen=True)
class SSDColorJitter(_Jitter):
    """Change brightness, contrast, saturation and hue, each with probability `p`.

    Contrast comes second or last, at random. Values are clipped after each change.

    Args:
        brightness: The range of what is added, on the 0..1 scale; one number x stands for (-x, x).
        contrast: The range of a factor on all values; one number x stands for (1 - x, 1 + x).
        saturation, hue: As for `ColorJitter`. The default hue is 18 degrees.
        p: The probability of each change.
    """

    brightness: arg.Shifts = 32 / 255
    contrast: Factors = 0.5
    saturation: Factors = 0.5
    hue: Hue = 0.05
    p: arg.Share = 0.5

    def _changes(self, amounts: Floats, draws: Draws) -> Iterator[Change]:
        brightness, contrast, saturation, hue = amounts
        brighten, scale, saturate, turn = (draws.chance(self.p) for _ in range(4))
        early = draws.chance(0.5)
        yield brighten, "linear", 1, brightness, True
        yield scale & early, "linear", contrast, 0, True
        yield saturate, "saturation", saturation
        yield turn, "hsv", hue, 1, 0, 0
        yield scale & ~early, "linear", contrast, 0, True


@dataclass(frozen=True)
class DistortColor(_Jitter):
    """Inception's colour distortion. Values are clipped once, at the end, and not rounded before.

    Args:
        brightness: The range of what is added, on the 0..1 scale; one number x stands for (-x, x).
        saturation: The range of the factor on HSV saturation.
        hue: The range of the shift in turns; one number x stands for (-x, x).
        contrast: The range of the factor about each channel's mean.
        order: 0 is brightness, saturation, hue, contrast; 1 has contrast second. By default each
            sample gets either.
    """

    brightness: arg.Shifts = 32 / 255
    saturation: arg.Interval = (0.5, 1.5)
    hue: arg.Shifts = 0.2
    contrast: arg.Interval = (0.5, 1.5)
    order: Annotated[int, given(checks.integer, 0, 1)] | None = None

    def _changes(self, amounts: Floats, draws: Draws) -> Iterator[Change]:
        brightness, saturation, hue, contrast = amounts
        early = draws.chance(0.5 if self.order is None else self.order)
        yield None, "widen"
        yield None, "linear", 1, brightness, False
        yield early, "contrast", contrast, True, False
        yield None, "hsv", hue, saturation, 0, 0
        yield ~early, "contrast", contrast, True, False
        yield None, "linear", 1, 0, True


@dataclass(frozen=True)
class RandomGrayscale(Colour):
    """With probability `p`, make the image grey. It keeps its three channels."""

    p: arg.Share = 0.1

    def plan(self, scene: Scene, draws: Draws) -> None:
        chosen = draws.chance(self.p)
        _require_colour(scene)
        for image in scene.images:
            with scene.only(chosen & (image.channels == 3)):
                scene.emit(image, "grayscale", 3)


@dataclass(frozen=True)
class RandomSolarize(Colour):
    """With probability `p`, invert the values from `threshold` up, on the image's own scale."""

    threshold: arg.Number
    p: arg.Share = 0.5

    def plan(self, scene: Scene, draws: Draws) -> None:
        with scene.only(draws.chance(self.p)):
            scene.recolour("solarize", self.threshold, False)


@dataclass(frozen=True)
class GaussianBlur(Colour):
    """Blur by a random amount. Edges are reflected.

    Args:
        kernel_size: The odd number of taps, or (across, down) as in torchvision.
        sigma: The standard deviation in pixels, or its range.
    """

    kernel_size: arg.Size
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(taps % 2 == 0 for taps in pair(self.kernel_size)):
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size}")
        sigma = pair(checks.several("sigma", self.sigma, (1, 2)))
        self._set(sigma=checks.interval("sigma", sigma, 1e-6))

    def plan(self, scene: Scene, draws: Draws) -> None:
        across, down = pair(self.kernel_size)
        sigma = draws.uniform(*pair(self.sigma))
        reach = np.ceil(5 * sigma)  # further taps weigh under 4e-6
        scene.recolour("blur", sigma, np.minimum(down // 2, reach), np.minimum(across // 2, reach))


@dataclass(frozen=True)
class GaussianNoise(Colour):
    """Add independent normal noise to every value.

    Args:
        mean, sigma: On the 0..1 scale, whatever the dtype.
        clip: Whether floats are kept within 0..1. Integers always saturate.
    """

    mean: arg.Number = 0.0
    sigma: arg.NonNegative = 0.1
    clip: bool = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.recolour("noise", self.mean, self.sigma, self.clip, draws.uniform())
