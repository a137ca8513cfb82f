"""Decoders in Python, for the formats that the native core does not know."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import (
    MAP_MODES,
    MODES,
    PHOTO_MODES,
    Alpha,
    Decoding,
    Stored,
    in_mode,
    upright,
)
from batchfeed.codecs.foreground import foreground
from batchfeed.core import checks
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".mpo", ".png", ".apng", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".npy"),
    *(".jp2", ".j2k", ".jpf", ".jpx", ".heic", ".heif", ".hif"),
)
# Pictures that no decoder here reads. A listing must not pass over them in silence.
UNREADABLE = (
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"),
    *(".jxl", ".jxr", ".exr", ".hdr", ".pfm", ".tga", ".pcx", ".qoi", ".psd", ".dcm", ".dicom"),
)
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Pillow knows more, but some of those formats run other programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PNM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,10})" * 3 + rb"\s")
_ORIENTATION = 0x0112


class _Header(NamedTuple):
    """What a file's header says, and how to decode the rest."""

    height: int
    width: int
    load: Callable[[], Stored]
    orientation: int = 1
    pixel_bytes: int = 1
    deep: bool = False  # it may have 16 bits


def decode(data: bytes, decoding: Decoding) -> Array:
    """Decode an image file to (H, W, C) pixels, or raise FormatError."""
    with as_format_error():
        header = _open(data, decoding)
        if decoding.table and decoding.table.by != "level":
            pixels = decoding.table.of_image(pillow_image(data))[..., None]
            if data[:2] in (b"II", b"MM"):  # Pillow has turned it
                pixels = _as_stored(pixels, _open(data, Decoding("index")).orientation)
        else:
            pixels = in_mode(header.load(), decoding)
    return upright(pixels, header.orientation)


def size_of(data: bytes, decoding: Decoding) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with as_format_error():
        header = _open(data, decoding)
    size = (header.height, header.width)
    return size[::-1] if header.orientation > 4 else size


def brightest(data: bytes, decoding: Decoding) -> int:
    """The largest colour value of a 16-bit picture that does not state its white, or else 0."""
    with as_format_error():
        header = _open(data, decoding)
        if not header.deep:
            return 0
        stored = header.load()
    pixels = np.atleast_3d(stored.pixels)
    if stored.white or pixels.dtype.str[1:] != "u2":
        return 0
    return int(pixels[..., : 3 if pixels.shape[2] >= 3 else 1].max())


def from_pillow(image: Image, mode: str) -> Array:
    """The pixels of a Pillow image, (H, W) or (H, W, C), with palettes and inks resolved."""
    if mode == "binary" and (marked := foreground(image)) is not None:
        return marked
    if image.mode in ("P", "1") and mode in MAP_MODES:
        pixels = np.asarray(image)
        return (pixels != 0).view(np.uint8) if image.mode == "1" else pixels
    has_key = mode in PHOTO_MODES and image.mode in ("1", "L", "RGB")
    if image.mode in ("P", "PA") or (has_key and image.has_transparency_data):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGB")
    pixels = np.asarray(image)
    # Pillow holds the 16-bit samples of these formats in 32 bits.
    is_widened = image.mode == "I" and image.format in ("PNG", "PPM")
    return pixels.astype(np.uint16) if is_widened else pixels


def pillow_image(data: bytes) -> Image:
    """A file opened by Pillow, which has read only its header so far."""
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


@contextmanager
def as_format_error() -> Iterator[None]:
    """Turn whatever a decoder raises for a damaged file into a FormatError."""
    try:
        yield
    except (FormatError, ImportError, MemoryError):
        raise
    except Exception as cause:
        raise FormatError(f"the image is truncated or damaged: {cause}") from cause


def _open(data: bytes, decoding: Decoding) -> _Header:
    if not data:
        raise FormatError("it is empty")
    if data.startswith(b"\x93NUMPY"):
        header = _open_npy(data)
    elif data.startswith(TIFF_STARTS):
        header = _open_tiff(data, decoding)
    elif numbers := _PNM_HEADER.match(data):
        header = _open_pnm(data, numbers)
    elif data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS and b"avif" not in data[:64]:
        header = _open_heif(data)
    else:
        header = _open_pillow(data, decoding)
    decoding.check_size(header.height, header.width, header.pixel_bytes)
    turned = decoding.exif and header.orientation in range(2, 9)
    return header if turned else header._replace(orientation=1)


def _open_pillow(data: bytes, decoding: Decoding) -> _Header:
    image = pillow_image(data)
    decoding.check_size(image.height, image.width)  # looking for EXIF can decode the image
    # Pillow decodes a whole PNG to look for EXIF data.
    may_be_turned = image.format != "PNG" or re.search(b"eXIf|type exif|adobe.xmp", data)
    orientation = image.getexif().get(_ORIENTATION, 1) if decoding.exif and may_be_turned else 1
    bits = _bits_of(image, data)

    def load() -> Stored:
        if bits == 16 and image.format == "PNG":
            return Stored(_deep_png(image, data, decoding))
        if bits > 8 and image.mode == "I;16":  # Pillow moves JPEG 2000's bits to the top
            return Stored(np.asarray(image) >> 16 - bits, white=_white_of(bits))
        # Of several bands it keeps only the top eight.
        if bits == 16 or (bits > 8 and decoding.mode not in PHOTO_MODES):
            codec = "avif" if image.format == "AVIF" else "jpeg2k"
            return Stored(getattr(_imagecodecs(f"{bits}-bit colour"), f"{codec}_decode")(data))
        return Stored(from_pillow(image, decoding.mode))

    return _Header(image.height, image.width, load, orientation, deep=bits == 16)


def _bits_of(image: Image, data: bytes) -> int:
    """The bits of a stored value, which Pillow does not tell."""
    if image.format == "PNG":
        return data[24]
    if image.format == "JPEG2000" and (start := data.find(b"\xff\x4f\xff\x51")) >= 0:
        return min(data[start + 42] % 128 + 1, 16)
    if image.format == "AVIF" and (start := data.find(b"av1C")) >= 0:
        return {0x40: 10, 0x60: 12}.get(data[start + 6] & 0x60, 8)
    return 8


def _white_of(bits: int) -> int:
    """The value of white for a depth of 9 to 15 bits, or else 0: 16 bits often hold fewer."""
    return (1 << bits) - 1 if 8 < bits < 16 else 0


def _imagecodecs(purpose: str) -> Any:
    return checks.optional_module("imagecodecs", "tiff", purpose)


def _deep_png(image: Image, data: bytes, decoding: Decoding) -> Array:
    """The values of a 16-bit PNG. Of several bands, Pillow would keep only the high bytes."""
    bands = {0: 1, 2: 3, 4: 2, 6: 4}[data[25]]
    pixels = np.empty((image.height, image.width, bands), np.uint16)
    pictures, mode = _native.Pictures(1), MODES.index("unchanged")
    pictures.put_encoded(0, _native.Blobs([data]), mode, False, decoding.max_pixels)
    faults = pictures.probe(None)[1]
    outputs = [pixels[None, None]]
    for _, cause, _ in faults or _native.render(_native.Lane(None, 0), pictures, [], outputs):
        raise FormatError(cause)
    return pixels


def _open_npy(data: bytes) -> _Header:
    stream = io.BytesIO(data)
    version = np.lib.format.read_magic(stream)
    formats = np.lib.format
    read = formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    if len(shape) not in (2, 3) or dtype.kind not in "biuf" or dtype.itemsize > 8 or 0 in shape:
        raise FormatError(f"an image is (H, W) or (H, W, C) numbers, not {shape} of {dtype}")

    def load() -> Stored:
        values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
        return Stored(values.reshape(shape, order="F" if fortran_order else "C"), Alpha.NONE)

    pixel_bytes = math.prod(shape[2:]) * dtype.itemsize
    return _Header(shape[0], shape[1], load, 1, pixel_bytes, deep=dtype.itemsize == 2)


def _open_pnm(data: bytes, numbers: re.Match[bytes]) -> _Header:
    """Open a PGM or PPM file. Pillow would rescale its values, and narrow deep colours."""
    kind, width, height, white = map(int, numbers.groups())
    if not 0 < white < 1 << 16:
        raise FormatError(f"the header claims values up to {white}")
    shape = (height, width, 1 if kind in (2, 5) else 3)

    def load() -> Stored:
        dtype = np.dtype("u1" if white < 256 else "u2")
        count, start = math.prod(shape), numbers.end()
        if kind < 5:  # as text
            values = np.array(re.sub(rb"#.*", b"", data[start:]).split()[:count], dtype)
        else:
            values = np.frombuffer(data, dtype.newbyteorder(">"), count, start)
        pixels = values.astype(dtype, copy=False).reshape(shape)
        return Stored(pixels, white=0 if white in (255, 65535) else white)

    return _Header(height, width, load, deep=white == 65535)


def _open_heif(data: bytes) -> _Header:
    """Open a HEIC file. libheif turns it upright itself, as the format demands."""
    heif = checks.optional_module("pillow_heif", "heif", "reading HEIC photos")
    file = heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    alpha = Alpha.PREMULTIPLIED if file.premultiplied_alpha else Alpha.STRAIGHT
    white = _white_of(file.info["bit_depth"])
    return _Header(file.size[1], file.size[0], lambda: Stored(np.array(file), alpha, white))


def tiff_orientation(page: Any) -> int:
    """The EXIF orientation of a tifffile page, from its tag or its XMP."""
    in_xmp = re.search(rb"tiff:Orientation(?:=\"|>)(\d)", page.tags.valueof(700, b""))
    orientation = int(page.tags.valueof(_ORIENTATION, in_xmp[1] if in_xmp else 1))
    return orientation if orientation in range(2, 9) else 1


def no_data_of(page: Any) -> float | None:
    """The value that GDAL's tag on a tifffile page declares to be no measurement."""
    text = page.tags.valueof("GDAL_NODATA")
    return float(text.replace(",", ".")) if text else None


def with_holes(pixels: Array, no_data: float | None) -> Array:
    """Replace `no_data` with NaN, or in integer pixels with 0."""
    if no_data is None:
        return pixels
    hole = np.array(np.nan if pixels.dtype.kind == "f" else 0, pixels.dtype)
    return np.where(pixels == no_data, hole, pixels)


def _open_tiff(data: bytes, decoding: Decoding) -> _Header:
    import tifffile

    file = tifffile.TiffFile(io.BytesIO(data))
    page = file.pages[0]
    decoding.check_size(page.imagelength, page.imagewidth)
    # Bands may lie on pages of their own. An array that tifffile wrote ("QYX") keeps its shape.
    stored = file.series[0] if decoding.mode == "unchanged" else page
    if len(stored.shape) > 3:
        raise FormatError(f"an image is (H, W) or (H, W, C), not {stored.axes} {stored.shape}")
    bands_first = len(stored.shape) == 3 and stored.axes[0] not in "YQ"
    shape = (*stored.shape[1:], stored.shape[0]) if bands_first else stored.shape

    orientation = tiff_orientation(page)
    extra = tuple(page.extrasamples)
    alpha = {(1,): Alpha.PREMULTIPLIED, (2,): Alpha.STRAIGHT}.get(extra, Alpha.NONE)
    is_deep = page.dtype == np.uint16
    white = _white_of(page.bitspersample) if is_deep else 0
    stated = np.max(page.tags.valueof("MaxSampleValue", 0))
    if is_deep and stated in (1023, 4095, 16383):  # other values are one picture's statistics
        white = int(stated)

    # Pillow knows more codecs and colour spaces, but it narrows deep bands, drops extra ones and
    # garbles compressed big-endian floats.
    shallow = page.bitspersample in (1, 2, 4, 8) and page.dtype.kind in "ub"
    colours = {2: 3, 5: 4, 6: 3, 8: 3}.get(page.photometric, 1)
    plain = page.samplesperpixel == colours or alpha == Alpha.STRAIGHT
    deep_grey = page.samplesperpixel == 1 and (is_deep or page.dtype == np.float32)
    by_pillow = (shallow and plain) or (deep_grey and data[:2] == b"II" and page.photometric == 1)

    def load() -> Stored:
        if by_pillow and stored.shape == page.shape:
            pixels = from_pillow(pillow_image(data), decoding.mode)
            return Stored(_as_stored(pixels, orientation), white=white)
        if page.photometric in (3, 5, 8) and decoding.mode in PHOTO_MODES:
            space = page.photometric.name
            raise FormatError(f"its colours ({space}) cannot be made RGB; use mode='unchanged'")
        is_plain = page.compression in (1, 8, 32773, 32946) and page.predictor <= 2
        if not is_plain or page.bitspersample % 8:
            _imagecodecs("this TIFF's compression")
        pixels = stored.asarray(maxworkers=1)
        if page.photometric == 0 and is_deep and decoding.mode in PHOTO_MODES:  # 0 is white
            return Stored((white or 65535) - pixels, alpha, white or 65535)
        return Stored(np.moveaxis(pixels, 0, -1) if bands_first else pixels, alpha, white)

    def load_map() -> Stored:
        return Stored(with_holes(load().pixels, no_data_of(page)))

    pixel_bytes = math.prod(shape[2:]) * page.dtype.itemsize
    return _Header(
        shape[0], shape[1], load_map if decoding.holes else load, orientation, pixel_bytes, is_deep
    )


def _as_stored(pixels: Array, orientation: int) -> Array:
    """Pillow always turns a TIFF upright. This turns it back."""
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))
