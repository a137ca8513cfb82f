"""Ops that change the values of an image's pixels, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.instructions import Normalization
from batchfeed.core.scene import Scene
from batchfeed.core.tracks import Track
from batchfeed.ops.base import Op


def _wrong_channels(track: Track, wanted: str, row: int) -> ValueError:
    return ValueError(
        f"{track.name!r} has {track.channels[row]} channels, but {wanted} (images are (H, W, C))"
    )


@dataclass(frozen=True)
class Grayscale(Op):
    """Luma, 0.299 R + 0.587 G + 0.114 B, in one channel or repeated in three. Alpha is dropped."""

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        if checks.integer("num_output_channels", self.num_output_channels) not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, not {self.num_output_channels}")

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            scene.refuse(image.channels > 4, partial(_wrong_channels, image, "colour has 3 or 4"))
            scene.emit(image, "grayscale", self.num_output_channels)
            image.channels = scene.update(image.channels, self.num_output_channels)
            image.flat = False


@dataclass(frozen=True)
class Normalize(Op):
    """Store images as floats: (value / max_value - mean) / std.

    Ops that move or recolour pixels must come before it.

    Args:
        mean, std: On the 0..1 scale; one number, or one for each channel.
        layout: "CHW" or "HWC".
        dtype: "float32" or "float16".
        max_value: The value of white. By default 255 for uint8, 65535 for uint16, and else 1.
    """

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    layout: str = "CHW"
    dtype: str = "float32"
    max_value: float | None = None

    def __post_init__(self) -> None:
        mean = tuple(checks.number("mean", value) for value in checks.several("mean", self.mean))
        std = tuple(checks.number("std", value) for value in checks.several("std", self.std))
        if min(std) <= 0:
            raise ValueError(f"std must be positive, not {self.std!r}")
        count = max(len(mean), len(std))
        if {len(mean), len(std)} - {1, count}:
            raise ValueError(f"mean has {len(mean)} values, but std has {len(std)}")
        self._set(mean=mean * (count // len(mean)), std=std * (count // len(std)))
        checks.choice("layout", self.layout, ("CHW", "HWC"))
        # NumPy's and PyTorch's dtypes are accepted too.
        name = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        self._set(dtype=checks.choice("dtype", name, ("float32", "float16")))
        if self.max_value is not None and checks.number("max_value", self.max_value) <= 0:
            raise ValueError(f"max_value must be positive, not {self.max_value}")

    def plan(self, scene: Scene, draws: Draws) -> None:
        mean, std = (tuple(np.atleast_1d(values).tolist()) for values in (self.mean, self.std))
        for image in scene.images:
            if len(mean) > 1:
                wrong = partial(_wrong_channels, image, f"mean and std have {len(mean)}")
                scene.refuse(image.channels != len(mean), wrong)
            scene.planar[image.name] = self.layout == "CHW"
            image.normalization = Normalization(
                mean, std, self.max_value or 0.0, self.dtype, self.layout == "CHW"
            )
