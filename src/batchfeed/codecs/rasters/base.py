"""`Raster`, a picture as a grid of tiles or strips (segments), and a cache of decoded ones."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from batchfeed.codecs.decoding import Decoding, upright
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array

KEPT_BYTES = 128 << 20
BAND_BYTES = 16 << 20  # of the segments, or else the rows, that are decoded together
EXCERPT_PIXELS = 1 << 22
_PATIENCE = 2  # seconds


class Rectangle(NamedTuple):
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
        is_parallel: Whether `decode` spreads its work over an executor's threads.
        is_deep: Whether it may have 16 bits.
        plain: The bands and the dtype of its pixels, if those are known to be its segments' values.
    """

    stored: tuple[int, int]
    segment: tuple[int, int, int]
    planes = 1
    orientation = 1
    is_parallel = is_deep = False
    plain: tuple[int, np.dtype[Any]] | None = None

    def __init__(self, path: str, decoding: Decoding) -> None:
        self.path, self.decoding = path, decoding
        self.token = object()  # names it in a cache, which must not keep its file open

    @property
    def size(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored

    @abstractmethod
    def decode(self, numbers: Sequence[int], executor: Executor) -> Sequence[Array]:
        """Decode the segments with these numbers, each to (H, W, C)."""

    def finish(self, values: Array) -> Array:
        return values

    def excerpt(self) -> bytes | None:
        """A small file of the same kind, with values from all over the picture."""
        return None

    def gather(
        self,
        windows: Sequence[Rectangle],
        overlap: int | None,
        cache: SegmentCache,
        executor: Executor,
        values: list[Any],
    ) -> None:
        """Put together the segments' values under each window of the upright picture.

        Args:
            overlap: How far other windows reach into one. Segments further in are not kept.
                None says that the next windows lie anywhere, so no tile is worth keeping.
            values: For each window an (H, W, C) array to fill, or None to have it made.
        """
        (height, width, _), boxes = self.segment, list(map(self._as_stored, windows))
        down, across = -(-self.stored[0] // height), -(-self.stored[1] // width)
        uses: dict[int, list[tuple[int, int, int, int]]] = {}
        shared = set[int]()
        for place, (left, top, right, bottom) in enumerate(boxes):
            ys, xs = (
                range(top - top % height, bottom, height),
                range(left - left % width, right, width),
            )
            for plane, y, x in product(range(self.planes), ys, xs):
                number = (plane * down + y // height) * across + x // width
                uses.setdefault(number, []).append((place, plane, y - top, x - left))
                depth = min(y - top, x - left, bottom - y - height, right - x - width)
                if (across == 1) if overlap is None else (depth < overlap):
                    shared.add(number)
        for number, segment in cache.segments(self, list(uses), shared, executor):
            bands = segment.shape[2]
            for place, plane, y, x in uses[number]:
                left, top, right, bottom = boxes[place]
                if values[place] is None:
                    shape = (bottom - top, right - left, self.planes * bands)
                    values[place] = np.empty(shape, segment.dtype)
                room = values[place][max(y, 0) : y + height, max(x, 0) : x + width]
                part = segment[max(-y, 0) :, max(-x, 0) :][: len(room), : room.shape[1]]
                room[..., plane * bands : (plane + 1) * bands] = part

    def pixels(self, values: Array) -> Array:
        """What `gather` gave for a window, upright and as `decoding` asks."""
        return upright(self.finish(values), self.orientation)

    def _as_stored(self, window: Rectangle) -> Rectangle:
        (left, top, right, bottom), (height, width) = window, self.size
        flips = (self.orientation - 1) % 4
        top, bottom = (height - bottom, height - top) if flips >= 2 else (top, bottom)
        left, right = (width - right, width - left) if flips in (1, 2) else (left, right)
        is_turned = self.orientation > 4
        return (
            Rectangle(top, left, bottom, right)
            if is_turned
            else Rectangle(left, top, right, bottom)
        )


class WholeRaster(Raster):
    """A file that can only be decoded whole, and so is held to the limit on pixels."""

    def __init__(self, path: str, file: EncodedColumn, is_deep: bool) -> None:
        super().__init__(path, file.decoding)
        height, width = file.sizes(Executor())[0].tolist()
        self.stored, self.segment = (height, width), (height, width, 3 * height * width)
        self.file, self.is_deep = file, is_deep

    def decode(self, numbers: Sequence[int], executor: Executor) -> Sequence[Array]:
        return list(self.file.stacked())


class SegmentCache:
    """Keeps the latest segments for the windows beside them. Threads share the work on them."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Array] = OrderedDict()
        self._under_way: set[Hashable] = set()
        self._bytes = 0
        self._changed = threading.Condition()

    def has(self, raster: Raster, number: int) -> bool:
        return (raster.token, number) in self._kept

    def segments(
        self, raster: Raster, numbers: list[int], shared: set[int], executor: Executor
    ) -> Iterator[tuple[int, Array]]:
        """Each of the segments with its number, in any order. Only the `shared` ones are kept."""
        keys, share = {n: (raster.token, n) for n in numbers}, BAND_BYTES // raster.segment[2]
        # Work that is spread over a pool may be queued behind this very thread.
        patience = _PATIENCE if raster.is_parallel else None

        def can_go_on() -> bool:
            return not self._under_way.issuperset(keys.values())

        while keys:
            with self._changed:
                is_late = not self._changed.wait_for(can_go_on, patience)
                ready = [(n, self._kept[keys.pop(n)]) for n in [*keys] if keys[n] in self._kept]
                free = [n for n, key in keys.items() if is_late or key not in self._under_way]
                own = {n: keys.pop(n) for n in free[: max(share, 1)]}
                self._under_way.update(own.values())
            decoded: dict[int, Array] = {}
            try:
                # Segments of one call may share their memory, which a kept one would hold on to.
                for part in filter(
                    None, (sorted(own.keys() & shared), sorted(own.keys() - shared))
                ):
                    decoded.update(zip(part, raster.decode(part, executor), strict=True))
            finally:
                self._keep(own.values(), {own[n]: decoded[n] for n in decoded.keys() & shared})
            yield from (*ready, *decoded.items())

    def _keep(self, done: Iterable[Hashable], segments: Mapping[Any, Array]) -> None:
        with self._changed:
            self._under_way.difference_update(done)
            self._bytes += sum(one.nbytes for key, one in segments.items() if key not in self._kept)
            self._kept.update(segments)
            while self._bytes > KEPT_BYTES and len(self._kept) > 1:
                self._bytes -= self._kept.popitem(last=False)[1].nbytes
            self._changed.notify_all()
