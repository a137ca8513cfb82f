"""A picture as a grid of segments, and the segments that were decoded last."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from batchfeed.codecs.decoding import Decoding, upright
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array

KEPT_BYTES = 128 << 20
BAND_BYTES = 16 << 20  # of the rows that are decoded together, where a format has no tiles
EXCERPT_PIXELS = 1 << 22
_SHARE_BYTES = 2 << 20  # a thread takes on so much at a time, so that others can help it


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Raster(ABC):
    """A picture file, of which any thread may read windows.

    Attributes:
        stored: Its height and width, before it is turned by `orientation`.
        segment: The height, the width and the bytes of a segment. They are numbered row by row.
        planes: How many such grids there are, each with a band of its own.
        is_deep: Whether it may have 16 bits.
    """

    stored: tuple[int, int]
    segment: tuple[int, int, int]
    planes = 1
    orientation = 1
    is_deep = False

    def __init__(self, path: str, decoding: Decoding) -> None:
        self.path, self.decoding = path, decoding
        self.token = object()  # names it in a cache, which must not keep its file open

    @property
    def size(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored

    @abstractmethod
    def decode(self, numbers: Sequence[int], fetched: Mapping[int, bytes]) -> Sequence[Array]:
        """These segments, as (H, W, C)."""

    def finish(self, values: Array) -> Array:
        """A window of the segments' values, as `decoding` asks for them."""
        return values

    def fetch(self, numbers: Iterable[int], executor: Executor) -> Mapping[int, bytes]:
        """The bytes of segments that are about to be decoded, if asking for many at once pays."""
        return {}

    def excerpt(self) -> bytes | None:
        """A small file of the same kind, with values from all over the picture."""
        return None

    def pieces(self, window: Window) -> dict[int, tuple[int, int, int]]:
        """The plane, the top and the left of each segment that a window needs, by its number."""
        left, top, right, bottom = self._as_stored(window)
        height, width, _ = self.segment
        down, across = -(-self.stored[0] // height), -(-self.stored[1] // width)
        rows = range(top // height, (bottom - 1) // height + 1)
        columns = range(left // width, (right - 1) // width + 1)
        return {
            (plane * down + y) * across + x: (plane, y * height, x * width)
            for plane, y, x in product(range(self.planes), rows, columns)
        }

    def read(self, window: Window, cache: SegmentCache, fetched: Mapping[int, bytes]) -> Array:
        """The (H, W, C) pixels of a window that lies inside the upright picture."""
        pieces, values = self.pieces(window), None
        left, top, right, bottom = self._as_stored(window)
        for number, segment in cache.segments(self, list(pieces), fetched):
            (plane, y, x), bands = pieces[number], segment.shape[2]
            if values is None:
                values = np.empty((bottom - top, right - left, self.planes * bands), segment.dtype)
            part = segment[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
            y, x, band = max(y - top, 0), max(x - left, 0), plane * bands
            values[y : y + part.shape[0], x : x + part.shape[1], band : band + bands] = part
        assert values is not None
        return upright(self.finish(values), self.orientation)

    def _as_stored(self, window: Window) -> Window:
        (left, top, right, bottom), (height, width) = window, self.size
        flips = (self.orientation - 1) % 4
        top, bottom = (height - bottom, height - top) if flips >= 2 else (top, bottom)
        left, right = (width - right, width - left) if flips in (1, 2) else (left, right)
        is_turned = self.orientation > 4
        return Window(top, left, bottom, right) if is_turned else Window(left, top, right, bottom)


class WholeRaster(Raster):
    """A file that can only be decoded whole, and so is held to the limit on pixels."""

    def __init__(self, path: str, file: EncodedColumn, is_deep: bool) -> None:
        super().__init__(path, file.decoding)
        height, width = file.sizes(Executor())[0].tolist()
        self.stored, self.segment = (height, width), (height, width, 3 * height * width)
        self.file, self.is_deep = file, is_deep

    def decode(self, numbers: Sequence[int], fetched: Mapping[int, bytes]) -> Sequence[Array]:
        return list(self.file.stacked())


class SegmentCache:
    """Keeps the latest segments for the windows beside them. Threads never decode one twice."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Array] = OrderedDict()
        self._under_way: set[Hashable] = set()
        self._bytes = 0
        self._changed = threading.Condition()

    def has(self, raster: Raster, number: int) -> bool:
        return (raster.token, number) in self._kept

    def segments(
        self, raster: Raster, numbers: list[int], fetched: Mapping[int, bytes]
    ) -> Iterator[tuple[int, Array]]:
        """Each of the segments with its number, in any order."""
        keys, share = {n: (raster.token, n) for n in numbers}, _SHARE_BYTES // raster.segment[2]
        while keys:
            with self._changed:
                self._changed.wait_for(lambda: not self._under_way.issuperset(keys.values()))
                ready = [(n, self._kept[keys.pop(n)]) for n in [*keys] if keys[n] in self._kept]
                free = [n for n, key in keys.items() if key not in self._under_way]
                own = {n: keys.pop(n) for n in free[: max(share, 1)]}
                self._under_way.update(own.values())
            decoded: Sequence[Array] = ()
            try:
                decoded = raster.decode([*own], fetched) if own else ()
            finally:
                self._keep([*own.values()], decoded)
            yield from (*ready, *zip(own, decoded, strict=True))

    def _keep(self, keys: list[Hashable], segments: Sequence[Array]) -> None:
        with self._changed:
            self._under_way.difference_update(keys)
            self._kept.update(zip(keys, segments, strict=False))
            self._bytes += sum(segment.nbytes for segment in segments)
            while self._bytes > KEPT_BYTES and len(self._kept) > 1:
                self._bytes -= self._kept.popitem(last=False)[1].nbytes
            self._changed.notify_all()
