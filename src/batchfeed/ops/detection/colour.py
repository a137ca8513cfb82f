"""SSD's colour augmentation."""

from __future__ import annotations

from dataclasses import dataclass

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Scene
from batchfeed.ops.arguments import pair, symmetric
from batchfeed.ops.base import Colour
from batchfeed.ops.colour import Range, mix_colours


@dataclass(frozen=True)
class SSDColorJitter(Colour):
    """Change brightness, contrast, saturation and hue, each with probability `p`.

    Contrast comes second or last, at random. Values are clipped after each change.

    Args:
        brightness: The range of what is added, on the 0..1 scale; one number x stands for (-x, x).
        contrast: The range of a factor on all values; one number x stands for (1 - x, 1 + x).
        saturation, hue: As for `ColorJitter`. The default hue is 18 degrees.
        p: The probability of each change.
    """

    brightness: Range = 32 / 255
    contrast: Range = 0.5
    saturation: Range = 0.5
    hue: Range = 0.05
    p: float = 0.5

    def __post_init__(self) -> None:
        self._set(
            brightness=symmetric("brightness", self.brightness),
            contrast=symmetric("contrast", self.contrast, centre=1, least=0),
            saturation=symmetric("saturation", self.saturation, centre=1, least=0),
            hue=tuple(checks.number("hue", end, -0.5, 0.5) for end in symmetric("hue", self.hue)),
            p=checks.number("p", self.p, 0, 1),
        )

    def plan(self, scene: Scene, draws: Draws) -> None:
        brightness, contrast, saturation, hue = (
            draws.uniform(*pair(ends))
            for ends in (self.brightness, self.contrast, self.saturation, self.hue)
        )
        brighten, scale, saturate, turn = (draws.chance(self.p) for _ in range(4))
        early = draws.chance(0.5)
        with scene.only(brighten):
            scene.recolour("linear", 1, brightness, True)
        with scene.only(scale & early):
            scene.recolour("linear", contrast, 0, True)
        with scene.only(saturate):
            mix_colours(scene, "saturation", saturation)
        with scene.only(turn):
            mix_colours(scene, "hsv", hue, 1, 0, 0)
        with scene.only(scale & ~early):
            scene.recolour("linear", contrast, 0, True)
