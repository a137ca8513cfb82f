"""Where each value of a Parquet column of byte strings lies in its file.

pyarrow reads a column a whole row group at a time. To read one image alone, the pages are walked
once here. The format is at https://parquet.apache.org/docs/file-format/.
"""

from __future__ import annotations

import struct
import threading
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers

# The columns of a table of places: the range to read, what it unpacks to (0 if it is not packed),
# and the value's start and length in that.
OFFSET, LENGTH, UNPACKED, SKIP, SIZE = range(5)
NULL, UNPLACED = -1, -2  # sizes: there is no value; it cannot be read alone

_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3  # kinds of page
_PLAIN, _RUNS, _NUMBERED = 0, 3, (2, 8)  # encodings
_HEADER = 1 << 14  # bytes that hold a page's header, whose statistics are cut at 4 KB each
_WINDOW = 16 << 20
_SLACK = 1 << 20  # that may be unpacked beside a value
_LENGTH = struct.Struct("<I")
_large_page = threading.Lock()  # only one at a time is in memory


class _Unplaced(Exception):
    """The pages are in order, but values cannot be read one by one."""


def no_places(count: int, size: int) -> Integers:
    return np.tile(np.array([0, 0, 0, 0, size]), (count, 1))


def places_in_pages(
    read: Callable[[int, int], _native.Blobs], chunk: range, count: int, level: int, is_snappy: bool
) -> Integers:
    """The place of each of the `count` values in a column chunk. Raises FormatError.

    Args:
        read: Gives one row with the bytes from an offset on, of a length.
        chunk: The chunk's bytes in its file.
        count: Its rows.
        level: The definition level of a value that is not null.
        is_snappy: Whether pages are packed with Snappy, or not at all.
    """
    window, held = _native.Blobs([b""]), range(0)

    def part(start: int, length: int) -> _native.Blobs:
        nonlocal window, held
        if length < 0 or start + length > chunk.stop:
            raise ValueError("it is longer than its column")
        if not held.start <= start <= start + length <= held.stop:
            held = range(start, min(start + max(length + _HEADER, _WINDOW), chunk.stop))
            window = read(start, len(held))
        return _slice(window, start - held.start, length)

    at, dictionary, parts = chunk.start, no_places(0, NULL), [no_places(0, NULL)]
    try:
        while count > 0:
            header = (reader := _Reader(part(at, min(_HEADER, chunk.stop - at))[0])).struct()
            limits.unpacked().check(max(header[2], header[3]), f"the page at byte {at} is")
            with _large_page if header[2] > 2 * _WINDOW else nullcontext():
                page = _Page(header, part(at + reader.at, header[3]), at + reader.at)
                if header[1] == _DICTIONARY:
                    page.unpack(0, is_snappy)
                    dictionary = page.plain(header[7][1])
                elif header[1] in (_DATA, _DATA_V2):
                    parts.append(page.rows(count, level, is_snappy, dictionary))
                    count -= len(parts[-1])
                del page
            at += reader.at + header[3]
    except _Unplaced:
        return no_places(count + sum(map(len, parts)), UNPLACED)
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError, struct.error) as bad:
        reason = f": {bad}" if type(bad) is ValueError else ""
        raise FormatError(f"the page at byte {at} is damaged{reason}") from None
    return np.concatenate(parts)


def _slice(row: _native.Blobs, start: int, length: int) -> _native.Blobs:
    return row.slices(np.array([start]), np.array([start + length]))


class _Page:
    """The numbers that index `header` are those of the fields of Thrift's PageHeader."""

    def __init__(self, header: dict[int, Any], body: _native.Blobs, offset: int) -> None:
        if 4 in header and zlib.crc32(body[0]) != header[4] & 0xFFFFFFFF:
            raise ValueError("its checksum is wrong")
        self._header, self._body, self._offset = header, body, offset
        self._points: Integers | None = None

    def unpack(self, skipped: int, is_snappy: bool) -> None:
        """Start reading after the first `skipped` bytes, which are never packed."""
        size = self._header[2] - skipped
        if is_snappy and size:
            head = _Reader(_slice(self._body, skipped, min(5, self._header[3] - skipped))[0])
            head.varint()
            skipped += head.at
        self._body = body = _slice(self._body, skipped, self._header[3] - skipped)
        self._offset += skipped
        if is_snappy and size:
            points, faults = _native.snappy_points(Executor().lane, body)
            if faults or points[-1] != size:
                raise ValueError("its Snappy data is corrupt")
            self._points = points.reshape(-1, 2)
        self._values = _Reader(_PageValues(body, self._points))

    def rows(self, most: int, level: int, is_snappy: bool, dictionary: Integers) -> Integers:
        """The places of a data page's rows."""
        is_first_version = self._header[1] == _DATA
        own = self._header[5 if is_first_version else 8]
        if not 0 <= (count := own[1]) <= most:
            raise ValueError("it has more rows than its row group")
        if is_first_version:
            if level and own[3] != _RUNS:
                raise _Unplaced
            self.unpack(0, is_snappy)
            levels = self._values.bytes(_LENGTH.unpack(self._values.bytes(4))[0]) if level else b""
        else:
            levels = _slice(self._body, own[6], own[5])[0]
            self.unpack(own[5] + own[6], is_snappy and own.get(7, True))
        present = np.flatnonzero(_Reader(levels).runs(count, level.bit_length()) == level)
        places, encoding = no_places(count, NULL), own[2 if is_first_version else 4]
        if encoding == _PLAIN:
            places[present] = self.plain(len(present))
        elif encoding not in _NUMBERED:
            raise _Unplaced
        elif len(present):
            places[present] = dictionary[self._values.runs(len(present), self._values.bytes(1)[0])]
        return places

    def plain(self, count: int) -> Integers:
        """The places of the next values, each of which follows its length."""
        points = np.zeros(0, np.int64) if self._points is None else self._points.ravel()
        ends, faults = _native.value_ends(
            Executor().lane, self._body, points, self._values.at, count
        )
        if faults:
            raise ValueError("a value is longer than it")
        starts, stops = ends[:-1] + 4, ends[1:]
        sizes, zeros = stops - starts, np.zeros_like(starts)
        if self._points is None:
            return np.column_stack([self._offset + starts, sizes, zeros, zeros, sizes])
        first = self._points[np.searchsorted(self._points[:, 1], starts, "right") - 1]
        spans = self._points[np.searchsorted(self._points[:, 1], stops)] - first
        if (spans[:, 1] > sizes + _SLACK).any():
            raise _Unplaced
        return np.column_stack([self._offset + first[:, 0], spans, starts - first[:, 1], sizes])


class _PageValues:
    """A page's values, of which only the parts that are sliced get unpacked and copied."""

    def __init__(self, body: _native.Blobs, points: Integers | None) -> None:
        self._body, self._is_packed = body, points is not None
        if points is None:
            size = int(body.lengths()[0])
            points = np.tile(np.append(np.arange(0, size, _HEADER), size), (2, 1)).T
        self._stored, self._starts = points.T.tolist()
        self._held, self._held_from = b"", 0

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        if not self._held_from <= start <= stop <= self._held_from + len(self._held):
            first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)
            row = _slice(self._body, self._stored[first], self._stored[last] - self._stored[first])
            if self._is_packed:
                size = np.array([self._starts[last] - self._starts[first]])
                row, _ = _native.unsnap(Executor().lane, row, size)  # finding `points` checked it
            self._held, self._held_from = row[0], self._starts[first]
        return self._held[start - self._held_from : stop - self._held_from]


class _Reader:
    def __init__(self, data: bytes | _PageValues) -> None:
        self.data, self.at = data, 0

    def bytes(self, count: int) -> bytes:
        if (stop := self.at + count) > len(self.data):
            if len(self.data) == _HEADER:  # some writers put whole images into the statistics
                raise _Unplaced
            raise ValueError("it ends too early")
        self.at = stop
        return self.data[stop - count : stop]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            value |= ((byte := self.bytes(1)[0]) & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number is too long")

    def signed(self) -> int:
        value = self.varint()
        return (value >> 1) ^ -(value & 1)

    def struct(self) -> dict[int, Any]:
        """Fields by number, in Thrift's compact protocol. Page headers use only these types."""
        fields, number = dict[int, Any](), 0
        while tag := self.bytes(1)[0]:
            number = number + (tag >> 4) if tag >> 4 else self.signed()
            match tag & 15:
                case 1 | 2:
                    fields[number] = tag & 15 == 1
                case 4 | 5 | 6:
                    fields[number] = self.signed()
                case 8:
                    fields[number] = self.bytes(self.varint())
                case 12:
                    fields[number] = self.struct()
                case _:
                    raise ValueError("its header cannot be read")
        return fields

    def runs(self, count: int, width: int) -> Integers:
        """Numbers of `width` bits, in runs that either repeat one or hold several."""
        if width > 32:
            raise ValueError("its numbers are too wide")
        values, done = np.zeros(count, np.int64), 0
        while width and done < count:
            length, is_packed = divmod(self.varint(), 2)
            if is_packed:
                packed = np.frombuffer(self.bytes(length * width), np.uint8)
                bits = np.unpackbits(packed, bitorder="little").reshape(-1, width)[: count - done]
                values[done : done + len(bits)] = bits @ (1 << np.arange(width))
                done += len(bits)
            else:
                values[done : done + length] = int.from_bytes(self.bytes(-(-width // 8)), "little")
                done += length
        return values
