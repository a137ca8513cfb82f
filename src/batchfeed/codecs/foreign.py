"""Decoders in Python, for the formats that the native core does not know."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from batchfeed.codecs.decoding import MAP_MODES, Decoding, in_mode, upright
from batchfeed.codecs.foreground import foreground
from batchfeed.core import checks
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".npy"),
)
# Pillow knows more, but some of those formats run other programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_ORIENTATION = 0x0112


class _Opened(NamedTuple):
    """A file whose header has been read."""

    height: int
    width: int
    load: Callable[[], Array]  # (H, W) or (H, W, C), as stored
    orientation: int = 1
    pixel_bytes: int = 1


def decode(data: bytes, decoding: Decoding) -> Array:
    """(H, W, C) pixels. Raises FormatError."""
    with _as_format_error():
        opened = _open(data, decoding)
        pixels = upright(np.atleast_3d(opened.load()), opened.orientation)
    return in_mode(pixels, decoding.mode)


def size_of(data: bytes, decoding: Decoding) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with _as_format_error():
        opened = _open(data, decoding)
    size = (opened.height, opened.width)
    return size[::-1] if opened.orientation > 4 else size


def from_pillow(image: Image, mode: str) -> Array:
    """The pixels of a Pillow image, (H, W) or (H, W, C), with palettes and inks resolved."""
    if mode == "binary" and (marked := foreground(image)) is not None:
        return marked
    if image.mode in ("P", "1") and mode in MAP_MODES:
        pixels = np.asarray(image)
        return (pixels != 0).view(np.uint8) if image.mode == "1" else pixels
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGB")
    pixels = np.asarray(image)
    # Pillow holds the 16-bit samples of these formats in 32 bits.
    return (
        pixels.astype(np.uint16) if image.mode == "I" and image.format in ("PNG", "PPM") else pixels
    )


@contextmanager
def _as_format_error() -> Iterator[None]:
    """Decoders raise all kinds of exceptions for damaged files."""
    try:
        yield
    except (FormatError, ImportError, MemoryError):
        raise
    except Exception as cause:
        raise FormatError(f"the image is truncated or damaged: {cause}") from cause


def _open(data: bytes, decoding: Decoding) -> _Opened:
    if not data:
        raise FormatError("it is empty")
    if data.startswith(b"\x93NUMPY"):
        opened = _open_npy(data)
    elif data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        opened = _open_tiff(data, decoding)
    else:
        opened = _open_pillow(data, decoding)
    decoding.check_size(opened.height, opened.width, opened.pixel_bytes)
    turned = decoding.exif and opened.orientation in range(2, 9)
    return opened if turned else opened._replace(orientation=1)


def _pillow_image(data: bytes) -> Image:
    from PIL import Image, UnidentifiedImageError

    Image.init()
    formats = [name for name in _PILLOW_FORMATS if name in Image.OPEN]
    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        raise FormatError(f"not a readable image: it starts with {data[:16]!r}") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as cause:
        raise FormatError(
            f"the header claims too many pixels for PIL.Image.MAX_IMAGE_PIXELS: {cause}"
        ) from None


def _open_pillow(data: bytes, decoding: Decoding) -> _Opened:
    image = _pillow_image(data)
    decoding.check_size(image.height, image.width)  # looking for EXIF can decode the image
    orientation = image.getexif().get(_ORIENTATION, 1) if decoding.exif else 1

    def load() -> Array:
        if image.format == "PNG" and data[24] == 16 and data[25] != 0:
            return _deep_png(data)
        return from_pillow(image, decoding.mode)

    return _Opened(image.height, image.width, load, orientation)


def _deep_png(data: bytes) -> Array:
    """A 16-bit PNG with several bands, of which Pillow would keep only the high bytes."""

    def unpacked(raw_mode: str) -> Array:
        image: Any = _pillow_image(data)
        tile = image.tile[0]
        image.tile = [tile._replace(args=raw_mode)]
        return np.asarray(image)

    if data[25] == 4:  # grey and alpha fill the four bytes of an RGBA pixel
        return unpacked("RGBA").view(">u2").astype(np.uint16)
    bands = "RGB" if data[25] == 2 else "RGBA"
    high, low = unpacked(f"{bands};16B"), unpacked(f"{bands};16L")
    return np.asarray(high.astype(np.uint16) << 8 | low)


def _open_npy(data: bytes) -> _Opened:
    stream = io.BytesIO(data)
    version = np.lib.format.read_magic(stream)
    formats = np.lib.format
    read = formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    if len(shape) not in (2, 3) or dtype.kind not in "biuf" or dtype.itemsize > 8 or 0 in shape:
        raise FormatError(f"an image is (H, W) or (H, W, C) numbers, not {shape} of {dtype}")

    def load() -> Array:
        values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
        return values.reshape(shape, order="F" if fortran_order else "C")

    return _Opened(shape[0], shape[1], load, 1, math.prod(shape[2:]) * dtype.itemsize)


def _open_tiff(data: bytes, decoding: Decoding) -> _Opened:
    import tifffile

    file = tifffile.TiffFile(io.BytesIO(data))
    page = file.pages[0]
    orientation = int(page.tags.valueof(_ORIENTATION, 1))
    decoding.check_size(page.imagelength, page.imagewidth)
    # Bands may lie on pages of their own. An array that tifffile wrote ("QYX") keeps its shape.
    stored = file.series[0] if decoding.mode == "unchanged" else page
    single = stored.shape == page.shape
    # Pillow knows more codecs and colour spaces, but it narrows deep bands, drops extra ones,
    # garbles compressed big-endian floats and always applies the orientation.
    shallow = page.bitspersample in (1, 2, 4, 8) and page.dtype.kind in "ub"
    colours = {2: 3, 5: 4, 6: 3, 8: 3}.get(page.photometric, 1)
    plain = page.samplesperpixel == colours or tuple(page.extrasamples) == (2,)
    deep_grey = (
        page.samplesperpixel == 1 and page.dtype in (np.uint16, np.float32) and data[:2] == b"II"
    )
    if single and orientation == 1 and ((shallow and plain) or deep_grey):
        return _open_pillow(data, decoding)

    if len(stored.shape) > 3:
        raise FormatError(f"an image is (H, W) or (H, W, C), not {stored.axes} {stored.shape}")
    bands_first = len(stored.shape) == 3 and stored.axes[0] not in "YQ"
    shape = (*stored.shape[1:], stored.shape[0]) if bands_first else stored.shape

    def load() -> Array:
        if page.compression not in (1, 8, 32773, 32946) or page.predictor > 2:
            checks.optional_module("imagecodecs", "tiff", "this TIFF's compression")
        pixels = stored.asarray(maxworkers=1)
        return np.asarray(np.moveaxis(pixels, 0, -1) if bands_first else pixels)

    pixel_bytes = math.prod(shape[2:]) * page.dtype.itemsize
    return _Opened(shape[0], shape[1], load, orientation, pixel_bytes)
