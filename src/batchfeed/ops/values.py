"""Ops that set the channels and the numeric form of a picture."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import MASK
from batchfeed.core.scene import Scene
from batchfeed.core.tracks import FLOAT32, FLOATS, UINT8, Track, bfloat16
from batchfeed.core.types import Flags
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import each, given
from batchfeed.ops.base import Colour, Op


def require_channels(scene: Scene, image: Track, bad: Flags, wanted: str) -> None:
    scene.refuse(
        bad,
        lambda row: ValueError(
            f"{image.name!r} has {image.channels[row]} channels, but {wanted}; images are HWC"
        ),
    )


def rescale(scene: Scene, image: Track, white: float, mean: Any, std: Any) -> None:
    """Make an image float32: (value / white - mean) / std. A `white` of 0 is its dtype's."""
    mean, std = np.broadcast_arrays(np.atleast_1d(mean), std)
    if len(mean) > 1:
        require_channels(scene, image, image.channels != len(mean), f"the mean has {len(mean)}")
    if scene.active is None and (image.dtypes == UINT8).all():
        image.bytes_until = len(image.instructions)
    scene.emit(image, "normalize", white, *mean.tolist(), *std.tolist())
    image.dtypes = np.full_like(image.dtypes, FLOAT32)


@dataclass(frozen=True)
class Grayscale(Colour):
    """Convert to grey, 0.299 R + 0.587 G + 0.114 B, in one channel or three. Alpha is dropped."""

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        if checks.integer("num_output_channels", self.num_output_channels) not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, not {self.num_output_channels}")

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            require_channels(scene, image, image.channels > 4, "colour has 3 or 4")
            scene.emit(image, "grayscale", self.num_output_channels)
            image.channels = scene.update(image.channels, self.num_output_channels)
            image.flat = False


@dataclass(frozen=True)
class SelectChannels(Colour):
    """Keep these channels, in this order: `(2, 1, 0)` gives BGR, and `(0, 0, 0)` repeats grey."""

    channels: Annotated[Any, each(checks.integer)]

    def plan(self, scene: Scene, draws: Draws) -> None:
        chosen = self.channels
        needed = max(max(chosen) + 1, -min(chosen))
        for image in scene.images:
            require_channels(scene, image, image.channels < needed, f"{chosen} needs {needed}")
            scene.emit(image, "select_channels", *chosen)
            image.channels = scene.update(image.channels, len(chosen))
            image.flat = False


@dataclass(frozen=True)
class SubtractMean(Op):
    """Make images float32 and subtract a mean. Their scale and layout stay.

    Args:
        mean: On the image's own scale; one number, or one for each channel. By default each
            image's own mean.
        per_channel: Whether an image's own mean is taken for each channel, or over all.
    """

    mean: arg.Numbers | None = None
    _: KW_ONLY
    per_channel: bool = False

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            if self.mean is None:
                scene.emit(image, "subtract_mean", self.per_channel)
                image.dtypes = np.full_like(image.dtypes, FLOAT32)
            else:
                rescale(scene, image, 1, self.mean, 1)


@dataclass(frozen=True)
class Normalize(Op):
    """Store images as floats: (value / max_value - mean) / std.

    Ops that move or recolour pixels must come before it.

    Args:
        mean, std: One number, or one for each channel. They are on the 0..1 scale, unless they are
            too large for it: a mean above 1 or a std above 10 is in the image's own levels.
        layout: "CHW", "HWC", or "channels_last": the shape of "CHW" in the memory order of "HWC",
            like PyTorch's memory format.
        dtype: "float32", "float16" or "bfloat16".
        max_value: The value of white. By default 255 for uint8, 65535 for uint16, and else 1.
    """

    mean: arg.Numbers = 0.0
    std: arg.Numbers = 1.0
    layout: Annotated[str, given(checks.choice, ("CHW", "HWC", "channels_last"))] = "CHW"
    dtype: arg.FloatType = "float32"
    max_value: arg.Number | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("std", "max_value"):
            if (value := getattr(self, name)) is not None and np.min(value) <= 0:
                raise ValueError(f"{name} must be positive, not {value}")
        mean, std = checks.several("mean", self.mean), checks.several("std", self.std)
        count = max(len(mean), len(std))
        if {len(mean), len(std)} - {1, count}:
            raise ValueError(f"mean has {len(mean)} values, but std has {len(std)}")
        self._set(mean=mean * (count // len(mean)), std=std * (count // len(std)))
        if self.dtype == "bfloat16":
            bfloat16()  # fails now if its package is missing

    @cached_property
    def in_levels(self) -> bool:
        """Whether `mean` and `std` are too large for the 0..1 scale."""
        return bool(np.max(self.mean) > 1 or np.min(self.std) > 10)

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            rescale(scene, image, self.max_value or self._white(image), self.mean, self.std)
            image.stored, image.flat = self.dtype, False
            scene.normalized[image.name] = self.layout != "HWC"

    def _white(self, image: Track) -> int:
        """What values are divided by first; 0 stands for the white of each row's dtype."""
        if not self.in_levels:
            return 0
        is_mixed = np.min(self.std) < 1 or 0 < np.max(self.mean) <= 1
        if is_mixed and not np.isin(image.dtypes, FLOATS).all():
            raise ValueError(
                f"of mean {self.mean} and std {self.std}, only one fits the 0..1 scale; give both "
                "on one scale, or pass max_value, which the values are divided by first"
            )
        return 1


@dataclass(frozen=True)
class DetectorNormalize(Normalize):
    """A detection recipe's default `Normalize`, which `collate.Torchvision()` switches off.

    torchvision's detectors apply ImageNet's statistics themselves.
    """

    def plain(self) -> Normalize:
        return Normalize(layout=self.layout, dtype=self.dtype)

    def as_bytes(self) -> Normalize:
        return StoreBytes(layout=self.layout)


@dataclass(frozen=True)
class StoreBytes(Normalize):
    """Store images as uint8, for a model that divides by 255 itself. Only `layout` counts."""

    def __repr__(self) -> str:
        return f"StoreBytes(layout={self.layout!r})"

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            with scene.only(image.dtypes != UINT8):
                scene.emit(image, "normalize", 0, 0, 1 / 255)
            image.dtypes = np.where(image.dtypes == UINT8, UINT8, FLOAT32)
            image.stored, image.flat = "uint8", False
            scene.normalized[image.name] = self.layout != "HWC"


@dataclass(frozen=True)
class BinaryMask(Op):
    """Store masks as float32 (H, W, 1), with 1 wherever they are not 0, as Keras's losses want.

    In a list of ops that has it, masks are padded with 0 in place of the ignore value.
    """

    changes = frozenset({MASK})
    binary_masks = True
    follows_normalize = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        for mask in scene.tracks.values():
            if mask.kind == MASK:
                scene.emit(mask, "binarize")
                mask.stored, mask.flat = "float32", False
