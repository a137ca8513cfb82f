"""Random changes of colour and sharpness. Floats are taken to lie in 0..1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array
from batchfeed.ops.arguments import Size, pair, symmetric
from batchfeed.ops.base import Colour
from batchfeed.ops.values import require_channels

Range = float | Sequence[float]


def mix_colours(scene: Scene, name: str, *parameters: float | Array) -> None:
    """Add an instruction that makes sense for RGB and for grey, but not for other bands."""
    for image in scene.images:
        require_channels(
            scene, image, (image.channels != 1) & (image.channels != 3), "colour has 3"
        )
    scene.recolour(name, *parameters)


@dataclass(frozen=True)
class ColorJitter(Colour):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    Args:
        brightness, contrast, saturation: The range of each factor; one number x stands for
            (1 - x, 1 + x).
        hue: The range of the shift in turns, within -0.5..0.5; one number x stands for (-x, x).
    """

    brightness: Range | None = None
    contrast: Range | None = None
    saturation: Range | None = None
    hue: Range | None = None

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation"):
            given = getattr(self, name)
            self._set(**{name: symmetric(name, 0 if given is None else given, centre=1, least=0)})
        hue = symmetric("hue", 0 if self.hue is None else self.hue)
        self._set(hue=tuple(checks.number("hue", end, -0.5, 0.5) for end in hue))

    def plan(self, scene: Scene, draws: Draws) -> None:
        ranges = np.array([self.brightness, self.contrast, self.saturation, self.hue], np.float64)
        brightness, contrast, saturation, hue = draws.uniform(ranges[:, 0], ranges[:, 1], 4).T
        order = draws.uniform(count=4).argsort(axis=1)
        changes: list[Callable[[], None]] = [
            lambda: scene.recolour("linear", brightness, 0, True),
            lambda: scene.recolour("contrast", contrast, False, True),
            lambda: mix_colours(scene, "saturation", saturation),
            lambda: mix_colours(scene, "hsv", hue, 1, 0, 0),
        ]
        in_use = np.flatnonzero((ranges != [[1], [1], [1], [0]]).any(axis=1)).tolist()
        for turn in order.T:
            for kind in in_use:
                with scene.only(turn == kind):
                    changes[kind]()


@dataclass(frozen=True)
class HueSaturationValue(Colour):
    """Add random amounts in HSV, in OpenCV's 8-bit units. Hue wraps around; the others saturate.

    Args:
        hue: The range of the shift, where 180 is a whole turn; one number x stands for (-x, x).
        saturation, value: The same, where 255 is their whole scale.
    """

    hue: Range = 0
    saturation: Range = 0
    value: Range = 0

    def __post_init__(self) -> None:
        self._set(**{name: symmetric(name, given) for name, given in vars(self).items()})

    def plan(self, scene: Scene, draws: Draws) -> None:
        hue = draws.uniform(*pair(self.hue)) / 180
        saturation = draws.uniform(*pair(self.saturation)) / 255
        mix_colours(scene, "hsv", hue, 1, saturation, draws.uniform(*pair(self.value)) / 255)


@dataclass(frozen=True)
class RandomGrayscale(Colour):
    """With probability `p`, put the luma into all three channels."""

    p: float = 0.1

    def __post_init__(self) -> None:
        checks.number("p", self.p, 0, 1)

    def plan(self, scene: Scene, draws: Draws) -> None:
        chosen = draws.chance(self.p)
        for image in scene.images:
            require_channels(
                scene, image, (image.channels != 1) & (image.channels != 3), "colour has 3"
            )
            with scene.only(chosen & (image.channels == 3)):
                scene.emit(image, "grayscale", 3)


@dataclass(frozen=True)
class RandomSolarize(Colour):
    """With probability `p`, invert the values from `threshold` up, on the image's own scale."""

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        checks.number("threshold", self.threshold)
        checks.number("p", self.p, 0, 1)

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

    kernel_size: Size
    sigma: Range = (0.1, 2.0)

    def __post_init__(self) -> None:
        taps = checks.size("kernel_size", self.kernel_size)
        if taps[0] % 2 == 0 or taps[1] % 2 == 0:
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size}")
        sigma = pair(checks.several("sigma", self.sigma, (1, 2)))
        self._set(kernel_size=taps, sigma=checks.interval("sigma", sigma, 1e-6))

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

    mean: float = 0.0
    sigma: float = 0.1
    clip: bool = True

    def __post_init__(self) -> None:
        checks.number("mean", self.mean)
        checks.number("sigma", self.sigma, 0)

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.recolour("noise", self.mean, self.sigma, self.clip, draws.uniform())
