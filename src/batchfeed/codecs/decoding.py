"""The options of a decode, and the conversions that they ask for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.class_table import ClassTable
from batchfeed.core import checks
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array

MODES = _native.MODES
PHOTO_MODES = ("rgb", "gray")
MAP_MODES = ("index", "binary")  # palette indices or grey levels as stored; whether they are not 0
MAX_PIXELS = 1 << 27


@dataclass(frozen=True)
class Decoding:
    """How files become pixels. The first three are the options that `bf.Encoded` describes.

    Attributes:
        bits: How many bits 16-bit pictures use, or 0 if unknown. A mode such as "rgb:12" sets it.
        table: For a class map, the class of each stored value.
        holes: Whether the value that a GeoTIFF declares to mean "no data" becomes a hole.
    """

    mode: str = "rgb"
    exif: bool = True
    max_pixels: int = MAX_PIXELS
    bits: int = 0
    table: ClassTable | None = None
    holes: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.mode, str) and ":" in self.mode:
            mode, _, bits = self.mode.partition(":")
            if mode not in PHOTO_MODES or bits not in map(str, range(8, 17)):
                raise ValueError(
                    f"a mode with bits is 'rgb:8' to 'rgb:16', or 'gray:8' to 'gray:16', "
                    f"not {self.mode!r}"
                )
            object.__setattr__(self, "mode", mode)
            object.__setattr__(self, "bits", int(bits))
        checks.choice("mode", self.mode, MODES)
        object.__setattr__(self, "exif", checks.flag("exif", self.exif))
        object.__setattr__(self, "max_pixels", checks.integer("max_pixels", self.max_pixels, 1))

    @property
    def full_mode(self) -> str:
        """The mode as users write it, with its bits."""
        return f"{self.mode}:{self.bits}" if self.bits and self.mode in PHOTO_MODES else self.mode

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


class Alpha(IntEnum):
    """What a second or fourth band is."""

    NONE = 0
    STRAIGHT = 1
    PREMULTIPLIED = 2


class Stored(NamedTuple):
    """A file's own values, and what the file says about them."""

    pixels: Array  # (H, W) or (H, W, C)
    alpha: Alpha = Alpha.STRAIGHT
    white: int = 0  # the value of full brightness, or 0 if it is not stated


def upright(pixels: Array, orientation: int) -> Array:
    """Undo an EXIF orientation: 1 to 4 are the four flips, and 5 to 8 the same, transposed."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    flips = (orientation - 1) % 4
    return pixels[:: -1 if flips >= 2 else 1, :: -1 if flips in (1, 2) else 1]


def contiguous(pixels: Array) -> Array:
    """Pixels that the native core can borrow; copied only if they are strided or byte-swapped."""
    flags = pixels.flags
    if flags.c_contiguous and flags.aligned and pixels.dtype.isnative:
        return pixels
    return np.array(pixels, pixels.dtype.newbyteorder("="), order="C")


def in_mode(stored: Stored, decoding: Decoding) -> Array:
    """(H, W, C) pixels in the mode that `decoding` asks for."""
    pixels = np.atleast_3d(stored.pixels)
    if decoding.mode == "unchanged":
        return pixels
    if (bands := pixels.shape[2]) > 4:
        raise FormatError(f"it has {bands} bands, which only mode='unchanged' can hold")
    colours = pixels[..., : 3 if bands >= 3 else 1]
    alpha = Alpha.NONE if bands % 2 else stored.alpha
    if decoding.mode in PHOTO_MODES:
        return _shown(stored._replace(pixels=pixels if alpha else colours, alpha=alpha), decoding)
    if alpha and (colours == colours[0, 0]).all() and (pixels != pixels[0, 0]).any():
        colours = pixels[..., -1:]  # the mask is drawn in nothing but its opacity
    if decoding.mode == "binary":
        colours = np.asarray(colours.any(axis=2, keepdims=True), np.uint8)
    elif (colours != colours[..., :1]).any():
        raise FormatError(
            "a mask must hold one number for each pixel, but this is in colour; `palette` gives "
            "each colour's class, and binary=True makes all but black class 1"
        )
    return decoding.table.of_levels(colours[..., :1]) if decoding.table else colours[..., :1]


def _shown(stored: Stored, decoding: Decoding) -> Array:
    """Convert to opaque 8-bit pixels, with the code that the native decoders use."""
    pixels, alpha, white = stored
    if pixels.dtype.kind in "fb" and ((pixels >= 0) & (pixels <= 1)).all():
        pixels, white = np.asarray(np.rint(pixels * np.float32(255)), np.uint8), 0
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize > 2:
        raise FormatError(
            f"its {pixels.dtype} values, {pixels.min()} to {pixels.max()}, have no obvious 8-bit "
            "form; read it with mode='unchanged'"
        )
    channels = 3 if decoding.mode == "rgb" else 1
    if pixels.dtype == np.uint8 and pixels.shape[2] == channels and not white:
        return pixels
    shown = np.empty((*pixels.shape[:2], channels), np.uint8)
    for _, cause, _ in _native.show(contiguous(pixels), shown, white, decoding.bits, alpha):
        raise FormatError(cause)
    return shown
