"""Windows of a large PNG, from bands of its rows.

Each row depends on all before it. So the first pass notes, at the start of each band, the state
of the inflater and the row above, and later ones go on from there.
"""

from __future__ import annotations

import re
import struct
import threading
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.codecs.rasters.base import BAND_BYTES, EXCERPT_PIXELS, Raster
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TURNED = re.compile(rb"eXIf(?:II|MM|Exif)|type exif|tiff:Orientation(?:=\"|>)[2-8]")
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# For the bytes of a pixel, a depth and a colour type that decode to just those bytes.
_VERBATIM = {1: (8, 0), 2: (8, 4), 3: (8, 2), 4: (8, 6), 6: (16, 2), 8: (16, 6)}
_PIECE = 1 << 16  # bytes for the inflater at a time
_EXCERPT_BANDS = 64


def is_divisible(data: bytes, limit: int, exif: bool) -> bool:
    """Whether it is a PNG of over `limit` pixels that is neither interlaced nor to be turned."""
    if not data.startswith(_SIGNATURE) or data[28:29] != b"\0":
        return False
    width, height = struct.unpack_from(">II", data, 16)
    return width * height > limit and not (
        exif and _TURNED.search(data[: 1 << 20] + data[-1 << 20 :])
    )


class _Start(NamedTuple):
    """Where a band begins."""

    inflater: Any
    piece: int
    above: bytes


class PngRaster(Raster):
    """A large PNG that is not interlaced, in bands of rows that hold each pixel's raw bytes."""

    def __init__(self, path: str, decoding: Decoding, data: bytes) -> None:
        super().__init__(path, decoding)
        self._pieces: list[memoryview] = []
        self._colours = b""  # the chunks that say what the values mean
        with foreign.as_format_error():
            width, height, self._depth, self._type = struct.unpack_from(">IIBB", data, 16)
            self._pixel_bytes = max(_SAMPLES[self._type] * self._depth // 8, 1)
            self._find_chunks(memoryview(data))
        decoding.check_size(1, width, self._pixel_bytes)
        self._row_bytes = -(-width * _SAMPLES[self._type] * self._depth // 8)
        rows = max(BAND_BYTES // (width * self._pixel_bytes), 1)
        self.stored, self.segment = (height, width), (rows, width, rows * width * self._pixel_bytes)
        self.is_deep = self._depth == 16
        self._starts = {0: _Start(zlib.decompressobj(), 0, bytes(self._row_bytes))}
        self._advancing = threading.Lock()

    def _find_chunks(self, data: memoryview) -> None:
        at, name = len(_SIGNATURE), b""
        while name != b"IEND" and at < len(data):
            length, name = struct.unpack_from(">I4s", data, at)
            body, end = data[at + 8 : at + 8 + length], at + 12 + length
            if name == b"IDAT":
                if data[end - 4 : end] != struct.pack(">I", zlib.crc32(body, zlib.crc32(name))):
                    raise FormatError("the PNG is truncated or damaged: a checksum is wrong")
                self._pieces += (body[i : i + _PIECE] for i in range(0, length, _PIECE))
            elif name in (b"sBIT", b"PLTE", b"tRNS"):
                self._colours += data[at:end]
            at = end

    def decode(self, numbers: Sequence[int], executor: Executor) -> Sequence[Array]:
        return list(map(self._reach, numbers))

    def _reach(self, number: int) -> Array:
        if number not in self._starts:
            with self._advancing:
                while number not in self._starts:
                    self._band(len(self._starts) - 1)
        return self._band(number)

    def _band(self, number: int) -> Array:
        (inflater, piece, above), (most, width, _) = self._starts[number], self.segment
        inflater, rows = inflater.copy(), min(most, self.stored[0] - number * most)
        parts, missing = [b"\0" + above], rows * (1 + self._row_bytes)
        with foreign.as_format_error():
            while missing:
                parts.append(part := inflater.decompress(inflater.unconsumed_tail, missing))
                if not part and piece == len(self._pieces):
                    raise FormatError("the PNG is truncated: it ends before its last row")
                if not part:
                    parts.append(part := inflater.decompress(self._pieces[piece], missing))
                    piece += 1
                missing -= len(part)
        shape = (self._row_bytes // self._pixel_bytes, 1 + rows)
        file = _file(b"".join(parts), *shape, *_VERBATIM[self._pixel_bytes])
        values = _decoded(file, Decoding("unchanged", False, shape[0] * shape[1]))[1:]
        values = values.astype(values.dtype.newbyteorder(">"), copy=False).view(np.uint8)
        self._starts.setdefault(number + 1, _Start(inflater, piece, values[-1].tobytes()))
        if self._depth >= 8:
            return values
        shifts = np.arange(8 - self._depth, -1, -self._depth).astype(np.uint8)
        return np.reshape((values >> shifts) & (2**self._depth - 1), (rows, -1, 1))[:, :width]

    def finish(self, values: Array) -> Array:
        return _decoded(self._as_file(values), self.decoding)

    def excerpt(self) -> bytes:
        rows, width, _ = self.segment
        count = min(-(-self.stored[0] // rows), _EXCERPT_BANDS)
        step = 1 + count * rows * width // EXCERPT_PIXELS
        return self._as_file(np.concatenate([self._reach(n)[::step].copy() for n in range(count)]))

    def _as_file(self, values: Array) -> bytes:
        """A small PNG, which the usual decoder understands exactly as it would the whole."""
        height, width, _ = values.shape
        if self._depth < 8:
            bits = np.unpackbits(values, axis=2)[..., -self._depth :]
            values = np.packbits(bits.reshape(height, -1), axis=1)
        lines = np.pad(values.reshape(height, -1), [(0, 0), (1, 0)]).tobytes()
        return _file(lines, width, height, self._depth, self._type, self._colours)


def _file(lines: bytes, width: int, height: int, depth: int, kind: int, more: bytes = b"") -> bytes:
    def chunk(name: bytes, body: bytes) -> tuple[bytes, ...]:
        checksum = zlib.crc32(body, zlib.crc32(name))
        return struct.pack(">I", len(body)), name, body, struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, depth, kind))
    pixels = chunk(b"IDAT", zlib.compress(lines, 0))
    return b"".join([_SIGNATURE, *header, more, *pixels, *chunk(b"IEND", b"")])


def _decoded(file: bytes, decoding: Decoding) -> Array:
    return np.asarray(EncodedColumn(_native.Blobs([file]), decoding).stacked()[0])
