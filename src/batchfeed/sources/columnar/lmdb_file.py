"""Where the keys and values of an LMDB file lie.

The `lmdb` package maps the file, and so needs it local, and crashes on one that is cut. Here its
tree is walked once, a level at a time. The layout is that of LMDB 0.9 on 64-bit little-endian CPUs.
"""

from __future__ import annotations

import struct

import numpy as np

from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.sources.columnar.groups import DataFiles

MAGIC = b"\xde\xc0\xef\xbe"  # at byte 16
_HEAD = 16  # of a page: its number, its flags, and the end of its table of nodes
# Magic, version, page size; the main tree's depth, entries and root; the transaction.
_META = struct.Struct("<16x4sI16xI44x6xH24xQQ8xQ")
_BRANCH, _LEAF = 1, 2
_OVERFLOWS = 1  # the flag of a node whose value has pages of its own
_STEP = 16 << 20


def entries_of(files: DataFiles, file: int) -> dict[str, Array]:
    """The `starts` and `lengths` of all values in key order, and the `keys`, cut by `offsets`."""

    def fault(cause: str, at: int) -> FormatError:
        return FormatError.of(Fault(files.paths[file], cause, f"byte {at}"))

    size = int(files.sizes[file])
    first = _META.unpack(files.read(file, 0, _META.size)) if size >= _META.size else (b"", 0, 0)
    magic, version, page = first[:3]
    if magic != MAGIC or version != 1 or not 256 <= page <= min(size // 2, 1 << 16):
        raise fault("it is cut short, or no LMDB 0.9 file of a 64-bit machine", 0)
    second = _META.unpack(files.read(file, page, _META.size))
    if second[:3] != first[:3]:
        raise fault("its second header is damaged", page)
    depth, count, root, _ = max(first[3:], second[3:], key=lambda meta: meta[-1])
    if not count:
        raise fault("it is empty", 0)

    numbers, leaves = np.array([min(root, size)], np.int64), []
    for level in range(depth, 0, -1):
        if len(np.unique(numbers)) < len(numbers):
            raise fault("its tree holds a page twice", 0)
        below = []
        for start in range(0, len(numbers), step := _STEP // page):
            some = numbers[start : start + step]
            if (some >= size // page).any():
                raise fault(
                    f"it is cut short or damaged: page {some.max()} lies past its end", size
                )
            data = files.ranges(file, some * page, page).joined(Executor().lane)
            try:
                nodes = _Nodes(data, some, page, _LEAF if level == 1 else _BRANCH)
                leaves += [nodes.entries()] if level == 1 else []
                below.append(nodes.children())
            except _BadPage as bad:
                raise fault(bad.args[0], int(some[bad.args[1]]) * page) from None
        numbers = np.concatenate(below)
    if sum(len(part[0]) for part in leaves) != count:
        raise fault(f"its tree does not hold the {count} entries that it states", 0)
    starts, lengths, key_lengths, keys = map(np.concatenate, zip(*leaves, strict=True))
    if (starts + lengths > size).any():
        raise fault(
            f"it is cut short or damaged: a value ends at byte {max(starts + lengths)}", size
        )
    return {"starts": starts, "lengths": lengths, "keys": keys, "offsets": offsets_of(key_lengths)}


class _BadPage(Exception):
    """The cause, and the page's place among those at hand."""


class _Nodes:
    """The nodes of some pages: each a size or a page number, flags, a key, and perhaps a value."""

    def __init__(self, data: Array, numbers: Integers, page: int, kind: int) -> None:
        self._data, self._numbers, self._page = data, numbers, page
        tops, self._pages = np.arange(len(numbers)) * page, np.arange(len(numbers))
        ends = self._number(tops + 12, 2)
        is_own = (self._number(tops, 6) == numbers) & (self._number(tops + 10, 2) & 0x6F == kind)
        self._require(is_own & (ends > _HEAD) & (ends <= page))
        counts = (ends - _HEAD) // 2
        self._pages = np.repeat(self._pages, counts)
        slots = np.arange(len(self._pages)) - offsets_of(counts)[self._pages]
        self._tops = tops[self._pages]
        self._at = self._tops + self._number(self._tops + _HEAD + 2 * slots, 2)
        self._require(self._at + 8 <= self._tops + page)

    def _number(self, at: Integers, size: int) -> Array:
        digits = self._data[at[:, None] + np.arange(size)].astype(np.int64)
        return np.asarray(digits @ 256 ** np.arange(size))

    def _require(self, good: Array, cause: str = "this page is damaged") -> None:
        if not good.all():
            raise _BadPage(cause, self._pages[good.argmin()])

    def children(self) -> Integers:
        return self._number(self._at, 6)

    def entries(self) -> tuple[Integers, Integers, Integers, Array]:
        """The starts and lengths of the values, the lengths of the keys, and the keys."""
        lengths, flags = self._number(self._at, 4), self._number(self._at + 4, 2)
        self._require(flags <= _OVERFLOWS, "named databases and repeated keys are not read")
        key_lengths, is_far = self._number(self._at + 6, 2), flags == _OVERFLOWS
        values = self._at + 8 + key_lengths
        self._require(values + np.where(is_far, 8, lengths) <= self._tops + self._page)
        starts = self._numbers[self._pages] * self._page + values - self._tops
        starts[is_far] = self._number(values[is_far], 5) * self._page + _HEAD
        bounds = np.column_stack([self._at + 8, values]).reshape(-1)
        keys = Ragged(self._data, bounds).take(2 * np.arange(len(values)))
        return starts, lengths, key_lengths, keys.values
