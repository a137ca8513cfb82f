"""Ops that paint rectangles onto an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import BOXES
from batchfeed.core.scene import Scene
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import each
from batchfeed.ops.base import Colour
from batchfeed.ops.crops import first_fit
from batchfeed.ops.values import require_channels


def _paint(name: str, value: Any) -> Any:
    is_text = isinstance(value, str)
    return checks.choice(name, value, ("random",)) if is_text else each(checks.number)(name, value)


@dataclass(frozen=True)
class RandomErasing(Colour):
    """With probability `p`, paint over a random rectangle, if one of ten attempts fits.

    Args:
        p: The probability.
        scale: The range of the rectangle's share of the area.
        ratio: The range of its height over its width, drawn log-uniformly.
        value: One number, one for each channel, or "random": standard normal noise in float
            images, and any level in others. After `Normalize` it is a normalised value.
    """

    p: arg.Share = 0.5
    scale: arg.Interval = (0.02, 0.33)
    ratio: arg.Ratios = (0.3, 3.3)
    value: Annotated[float | Sequence[float] | str, _paint] = 0

    follows_normalize = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        chosen, key = draws.chance(self.p), draws.uniform()
        for image in scene.images:
            own = draws.of("rectangle")  # images of one size get the same one
            sides, found = first_fit(own, image.size, self.scale, self.ratio, image.size - 1)
            rectangle = (*own.integers(image.size - sides + 1, 2).T, *sides.T)
            with scene.only(chosen & found):
                if isinstance(self.value, str):
                    scene.emit(image, "erase_randomly", *rectangle, key)
                    continue
                colour = checks.several("value", self.value)
                if len(colour) > 1:
                    require_channels(
                        scene, image, image.channels != len(colour), f"value has {len(colour)}"
                    )
                scene.emit(image, "erase", *rectangle, *colour)


@dataclass(frozen=True)
class BoxOverlay(Colour):
    """Brighten the pixels whose centres lie in any box, as a hint of where the objects are.

    Args:
        add: The amount, in 8-bit levels whatever the dtype. Values saturate.
    """

    add: arg.Number = 150

    reads = frozenset({BOXES})

    def plan(self, scene: Scene, draws: Draws) -> None:
        if (boxes := scene.boxes) is None:
            raise ValueError("the samples have no 'boxes'")
        left, top, right, bottom = np.ceil(np.nan_to_num(boxes.values).clip(0, 1 << 28) - 0.5).T
        rectangles = np.zeros((len(scene), boxes.lengths.max(), 4))
        places = np.arange(len(boxes.values)) - boxes.offsets[boxes.owners]
        rectangles[boxes.owners, places] = np.column_stack([top, left, bottom - top, right - left])
        scene.recolour("brighten", self.add / 255, *rectangles.reshape(len(scene), -1).T)
