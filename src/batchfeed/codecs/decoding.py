"""The options of a decode, and the conversions that they ask for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from batchfeed.core import checks
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array

# The native core knows a mode by its position here. The last two are for class maps: "index"
# gives palette indices or grey levels as they are stored, and "binary" whether they are not 0.
MODES = ("rgb", "gray", "unchanged", "index", "binary")
MAP_MODES = MODES[3:]
MAX_PIXELS = 1 << 27


@dataclass(frozen=True)
class Decoding:
    mode: str = "rgb"
    exif: bool = True
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        checks.choice("mode", self.mode, MODES)
        object.__setattr__(self, "exif", checks.flag("exif", self.exif))
        object.__setattr__(self, "max_pixels", checks.integer("max_pixels", self.max_pixels, 1))

    @property
    def max_bytes(self) -> int:
        """The most that a file, or its pixels, may take: 16 bytes for each pixel allowed."""
        return min(16 * max(self.max_pixels, 1 << 22), 1 << 62)

    def check_size(self, height: int, width: int, pixel_bytes: int = 1) -> None:
        claim = f"the header claims {width}x{height} pixels"
        if height < 1 or width < 1:
            raise FormatError(claim)
        if height * width > self.max_pixels:
            raise FormatError(f"{claim}, over the limit of {self.max_pixels} (max_pixels)")
        if height * width * pixel_bytes > self.max_bytes:
            raise FormatError(
                f"{claim} of {pixel_bytes} bytes, over the limit of {self.max_bytes} bytes "
                "(16 times max_pixels)"
            )


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF orientation: 1 to 4 are the four flips, and 5 to 8 the same, transposed."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    flips = (orientation - 1) % 4
    return pixels[:: -1 if flips >= 2 else 1, :: -1 if flips in (1, 2) else 1]


def in_mode(pixels: Array, mode: str) -> Array:
    """(H, W, C) pixels as they are stored, converted as the native decoders would."""
    if mode == "unchanged":
        return pixels
    bands = pixels.shape[2]
    if bands > 4:
        raise FormatError(f"it has {bands} bands, which only mode='unchanged' can hold")
    pixels = pixels[..., : 3 if bands >= 3 else 1]
    if mode == "binary":
        return np.asarray(pixels.any(axis=2, keepdims=True), np.uint8)
    if mode == "index":
        if (pixels != pixels[..., :1]).any():
            raise FormatError("a mask must hold one number for each pixel, but this is in colour")
        return pixels[..., :1]
    pixels = _as_bytes(pixels)
    if mode == "rgb":
        return pixels if bands >= 3 else pixels.repeat(3, axis=2)
    if bands < 3:
        return pixels
    luma = pixels @ np.array([[19595], [38470], [7471]], np.uint32)
    return np.asarray((luma + 0x8000) >> 16, np.uint8)


def _as_bytes(pixels: Array) -> Array:
    kind, size = pixels.dtype.kind, pixels.dtype.itemsize
    if kind == "u" and size <= 2:
        return pixels if size == 1 else (pixels >> 8).astype(np.uint8)
    if kind in "fb" and ((pixels >= 0) & (pixels <= 1)).all():
        return np.asarray(np.rint(pixels * np.float32(255)), np.uint8)
    raise FormatError(
        f"its {pixels.dtype} values, {pixels.min()} to {pixels.max()}, have no obvious 8-bit form; "
        "read it with mode='unchanged'"
    )
