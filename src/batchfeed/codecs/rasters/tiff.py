"""Windows of a TIFF file, from its tiles or strips."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import Alpha, Decoding, Stored, in_mode
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.codecs.rasters.base import EXCERPT_PIXELS, Raster
from batchfeed.core import checks
from batchfeed.core.errors import FormatError, first_cause
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.storage.extents import Extents, ShardFiles, plain_arrays
from batchfeed.storage.files import version_of
from batchfeed.storage.ranged_file import RangedFile

_GREY, _RGB, _YCBCR = 1, 2, 6  # photometric interpretations
_NONE, _OLD_JPEG, _JPEG = 1, 6, 7  # compressions
_LOSSLESS = {1: 1, 5: 5, 8: 8, 32946: 8}  # those that the core unpacks, by its numbers
_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"  # its last byte, 0 or 1, is RGB or YCbCr
_AS_STORED = Decoding("unchanged", exif=False)
_ROWS = 16  # read together from an uncompressed strip
_HEADER_BYTES = 1 << 15  # read at a time


def _read(
    file: ShardFiles, offsets: Integers, lengths: Integers, executor: Executor
) -> _native.Blobs:
    blobs, causes = file.read(Extents(0 * offsets, offsets, lengths), executor)
    for cause in causes.values():
        raise cause
    return blobs


@contextmanager
def _parsing() -> Iterator[None]:
    """Turn a parser's errors into FormatError, but pass on the store's OSErrors as they are."""
    try:
        with foreign.as_format_error():
            yield
    except FormatError as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise


class TiffRaster(Raster):
    """A TIFF's first picture, which in a pyramid is the largest, read by tiles or strips.

    Attributes:
        is_divisible: Whether its segments can be decoded one by one.
    """

    is_parallel = True

    def __init__(self, path: str, decoding: Decoding) -> None:
        import tifffile

        super().__init__(path, decoding)
        version = version_of(path)
        self._file = ShardFiles([path], plain_arrays(1), versions=[version])
        with _parsing():
            file = io.BufferedReader(RangedFile(self._fetch, version[0]), _HEADER_BYTES)
            tiff = tifffile.TiffFile(file, name="image")
            self._page = page = tiff.pages[0]
            self.orientation = foreign.tiff_orientation(page) if decoding.exif else 1
            self.stored = (page.imagelength, page.imagewidth)
            self._no_data = foreign.no_data_of(page) if decoding.holes else None
            self._wrapping = _tags_of_colours(page)
            is_one_page = decoding.mode != "unchanged" or tiff.series[0].shape == page.shape
            is_odd = page.compression == _OLD_JPEG or page.imagedepth > 1
            is_jpeg = page.compression == _JPEG and page.planarconfig == 1
            is_odd |= page.photometric == _YCBCR and not is_jpeg  # only JPEG makes it RGB
            self.is_divisible = is_one_page and not is_odd
            self.planes, self._bands = page.shaped[0], page.shaped[-1]
            self._dtype, self.is_deep = np.dtype(page.dtype), page.dtype == np.uint16
            self._is_swapped = tiff.byteorder == ">" and self._dtype.itemsize > 1
            self._tables = (page.jpegtables or b"\xff\xd8\xff\xd9")[2:-2]
            self._lay_out(version[0])
        colours, bands = (
            {_GREY: 1, _RGB: 3}.get(self._wrapping["photometric"]),
            self.planes * self._bands,
        )
        is_stored = bool(colours) and decoding.mode == "unchanged"
        self._is_simple = is_stored or (bands == colours and self._dtype == np.uint8)
        self._is_simple &= (
            self._is_whole_bytes and getattr(decoding.table, "by", "level") == "level"
        )
        is_as_asked = is_stored or (decoding.mode, bands) in (("rgb", 3), ("gray", 1))
        if self._is_simple and is_as_asked and self.orientation == 1 and self._no_data is None:
            self.plain = (bands, self._dtype)

    def _fetch(self, offset: int, length: int) -> bytes:
        return _read(self._file, np.array([offset]), np.array([length]), Executor())[0]

    def _lay_out(self, file_size: int) -> None:
        page, (height, width) = self._page, self.stored
        rows, columns = min(page.rowsperstrip, height), width
        if page.is_tiled:
            rows, columns = page.tilelength, page.tilewidth
        if min(height, width, rows, columns) < 1:
            raise FormatError(f"the header claims {width}x{height} pixels in {columns}x{rows}")
        count = self.planes * -(-height // rows) * -(-width // columns)
        offsets, lengths = (np.array(v, np.int64) for v in (page.dataoffsets, page.databytecounts))
        if min(len(offsets), len(lengths)) < count:
            raise FormatError(f"it lists {len(offsets)} of its {count} tiles or strips")
        offsets, lengths = offsets[:count], lengths[:count]
        pixel_bytes = self._bands * self._dtype.itemsize
        self._is_whole_bytes = page.bitspersample == 8 * self._dtype.itemsize
        is_raw = page.compression == _NONE and self._is_whole_bytes and page.fillorder == 1
        is_raw &= not page.is_tiled and page.predictor == 1 and bool(lengths.all())
        if is_raw and self.planes * height * width * pixel_bytes <= file_size:
            # One strip may hold the whole picture, so it is cut into smaller ones.
            strip, rows = rows, _ROWS if rows == height else math.gcd(rows, _ROWS)
            tops = np.arange(0, height, rows)
            starts = offsets.reshape(self.planes, -1)[:, tops // strip]
            offsets = (starts + tops % strip * width * pixel_bytes).ravel()
            lengths = np.tile(np.minimum(rows, height - tops) * width * pixel_bytes, self.planes)
        self._offsets, self._lengths, self._file_size = offsets, lengths, file_size
        self.segment = (rows, columns, rows * columns * pixel_bytes)

    def _packed(self, numbers: Integers, executor: Executor) -> _native.Blobs:
        offsets, lengths = self._offsets[numbers], self._lengths[numbers]
        if (np.minimum(offsets, lengths) < 0).any() or (lengths > self._file_size - offsets).any():
            raise FormatError("the TIFF is truncated: it ends before one of its tiles or strips")
        if lengths.max(initial=0) > self.decoding.max_bytes:
            raise FormatError(f"a tile is over the limit of {self.decoding.max_bytes} bytes")
        return _read(self._file, offsets, lengths, executor)

    def decode(self, numbers: Sequence[int], executor: Executor) -> Sequence[Array]:
        page, (height, width, size), places = self._page, self.segment, np.array(numbers)
        self.decoding.check_size(height, width, size // (height * width))
        packed = self._packed(places, executor)
        segments = np.empty((len(numbers), height, width, self._bands), self._dtype)
        rows = np.full(len(numbers), height)
        if not page.is_tiled:
            rows = rows.clip(max=self.stored[0] - places % -(-self.stored[0] // height) * height)

        is_done = np.zeros(len(numbers), bool)
        is_plain = self._is_whole_bytes and page.fillorder == 1
        is_summed = page.predictor == 2 and self._dtype.itemsize <= 2 and not self._is_swapped
        is_summed &= self._dtype.kind in "iu" and page.compression != _NONE
        if is_plain and page.compression in _LOSSLESS and (page.predictor == 1 or is_summed):
            method = _LOSSLESS[page.compression]
            is_done = _native.unpack_tiff(executor.lane, packed, method, is_summed, rows, segments)
            if self._is_swapped:
                segments.byteswap(inplace=True)
        elif page.compression == _JPEG and self._dtype == np.uint8 and self._bands in (1, 3):
            is_done = self._decode_jpegs(packed, rows, segments, executor.lane)

        def decode(row: int) -> None:
            self._decode_with_tifffile(packed[left[row]], numbers[left[row]], segments[left[row]])

        with first_cause():
            if left := np.flatnonzero(~is_done).tolist():
                executor.map(decode, len(left))
        return list(segments)

    def _decode_jpegs(
        self, packed: _native.Blobs, rows: Integers, segments: Array, lane: _native.Lane
    ) -> Flags:
        """Decode JPEG tiles into `segments`. Returns which of them the core could decode."""
        colours = bytes([self._page.photometric == _YCBCR])
        head = b"\xff\xd8" + (_ADOBE + colours) * (self._bands == 3) + self._tables
        files = _native.Blobs([head + data[2:] for data in packed.tolist()])
        column, pictures = EncodedColumn(files, _AS_STORED), _native.Pictures(len(files))
        column.put_into(pictures, 0)
        faults = pictures.probe(None)[1] if self._page.jpegheader is None else []
        _, heights, widths, bands, _ = pictures.shapes().T
        fits: Flags = (rows <= heights) & (heights <= segments.shape[1]) & (bands == self._bands)
        fits &= widths == segments.shape[2]
        own = segments if fits.all() else segments[fits]
        if own is not segments:
            pictures = column.take(np.flatnonzero(fits)).probed()
        faults = [fault for fault in faults if packed[fault[0]]]  # a sparse file lacks some
        if len(own):
            faults += _native.render(lane, pictures, [], [own[:, None]])
        for _, cause, _ in faults:
            raise FormatError(cause)
        if own is not segments:
            segments[fits] = own
        return fits

    def _decode_with_tifffile(self, data: bytes, number: int, segment: Array) -> None:
        page = self._page
        if not data:  # sparse files leave out what is blank
            segment[...] = page.nodata
            return
        is_built_in = page.compression in (*_LOSSLESS, 32773) and page.predictor <= 2
        if not is_built_in or not (self._is_whole_bytes or page.bitspersample == 1):
            checks.optional_module("imagecodecs", "tiff", "this TIFF's compression")
        with foreign.as_format_error():
            tables = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
            values = page.decode(data, number, **tables)[0][0]
            segment[: values.shape[0], : values.shape[1]] = values

    def finish(self, values: Array) -> Array:
        values = foreign.with_holes(values, self._no_data)
        if self._is_simple:
            return in_mode(Stored(values, Alpha.NONE), self.decoding)
        return foreign.decode(self._as_file(values), self.decoding)

    def _as_file(self, values: Array) -> bytes:
        """A small TIFF, which the usual decoder understands exactly as it would the whole."""
        import tifffile

        file, is_grey = io.BytesIO(), values.shape[2] == 1
        with foreign.as_format_error():
            layout = {"planarconfig": None if is_grey else "contig", "metadata": None}
            tifffile.imwrite(
                file, values[..., 0] if is_grey else values, **self._wrapping, **layout
            )
        return file.getvalue()

    def excerpt(self) -> bytes:
        """A small TIFF of sample segments, mostly the worst compressed ones, which vary most."""
        height, width, _ = self.segment
        down, across = -(-self.stored[0] // height), -(-self.stored[1] // width)
        order = np.argsort(-self._lengths[: down * across], kind="stable")
        places = np.linspace(0, 1, max(EXCERPT_PIXELS // (height * width), 2)) ** 2
        parts = []
        for number in np.unique(order[(places * (len(order) - 1)).astype(int)]).tolist():
            planes = self.decode([number + p * len(order) for p in range(self.planes)], Executor())
            y, x = number // across * height, number % across * width
            part = np.concatenate(planes, axis=2)[: self.stored[0] - y, : self.stored[1] - x]
            parts.append(np.pad(part, [(0, 0), (0, width - part.shape[1]), (0, 0)], "edge"))
        return self._as_file(np.concatenate(parts))


def _tags_of_colours(page: Any) -> dict[str, Any]:
    """The options with which tifffile writes values that mean what those of `page` do."""
    photometric = _RGB if page.photometric == _YCBCR else page.photometric
    tags = {"photometric": photometric, "colormap": page.colormap}
    if page.extrasamples:
        tags["extrasamples"] = page.extrasamples
    if page.bitspersample not in (1, 8 * page.dtype.itemsize):
        tags["bitspersample"] = page.bitspersample
    if (most := page.tags.valueof("MaxSampleValue")) is not None:
        tags["extratags"] = [("MaxSampleValue", "H", 1, int(np.max(most)), True)]
    return tags
