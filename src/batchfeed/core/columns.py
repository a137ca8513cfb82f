"""A column holds one field of many samples: a dense array, a list, or a packed type."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, TypeAlias, TypeVar

import numpy as np

from batchfeed.core.types import Array, Flags, Integers


class Packed(ABC):
    """A column that keeps its rows in a few flat buffers."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, row: int) -> Any: ...

    @abstractmethod
    def take(self, rows: Integers) -> Packed: ...

    @abstractmethod
    def join(self, others: Sequence[Any]) -> Packed | None:
        """This column followed by others of its class, or None if they do not match."""

    def shapes(self) -> Integers:
        """Each row's shape, as (rows, axes)."""
        return shapes_of(rows_of(self))


Column: TypeAlias = "Array | list[Any] | Packed"
Columns: TypeAlias = "dict[str, Column]"
Selector: TypeAlias = Integers | Flags | slice
_Self = TypeVar("_Self", bound="Grouped")


def offsets_of(lengths: Array | Sequence[int]) -> Integers:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


class Grouped(Packed):
    """A column whose row i is made of the items from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: Integers

    @abstractmethod
    def pick(self: _Self, items: Selector, offsets: Integers, rows: Selector) -> _Self:
        """A new column of `items`, cut into rows at `offsets`. It stands for the old `rows`."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Integers:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Integers:
        """The row of each item."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def rows_with(self, marks: Flags | np.bool_) -> Flags:
        """Which rows have a marked item."""
        return np.bincount(self.owners[marks], minlength=len(self)) > 0

    def take(self: _Self, rows: Integers) -> _Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        items = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return self.pick(items, offsets, rows)

    def part(self: _Self, rows: slice) -> _Self:
        """A run of rows, without a copy."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        return self.pick(slice(offsets[0], offsets[-1]), offsets - offsets[0], rows)

    def select(self: _Self, keep: Flags) -> _Self:
        """The same rows with only the items marked `keep`."""
        return self.pick(keep, offsets_of(keep)[self.offsets], slice(None))


class Ragged(Grouped):
    """Arrays of different lengths in one buffer: row i is `values[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, values: Array, offsets: Integers) -> None:
        self.values = values
        self.offsets = offsets

    @classmethod
    def of(cls, rows: Array | Sequence[Array]) -> Ragged:
        """Pack a list of arrays. Empty ones take the shape and dtype of the others."""
        if isinstance(rows, np.ndarray):
            count, length, *rest = rows.shape
            return cls(rows.reshape(count * length, *rest), np.arange(count + 1) * length)
        filled = [row for row in rows if len(row)] or [max(rows, key=lambda row: row.shape)]
        return cls(np.concatenate(filled), offsets_of([len(row) for row in rows]))

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def shapes(self) -> Integers:
        lengths = self.lengths
        return np.column_stack(
            [lengths, *(np.full_like(lengths, n) for n in self.values.shape[1:])]
        )

    def pick(self, items: Selector, offsets: Integers, rows: Selector) -> Ragged:
        return Ragged(self.values[items], offsets)

    def join(self, others: Sequence[Ragged]) -> Ragged | None:
        parts = [self, *others]
        if len({part.values.shape[1:] for part in parts}) > 1:
            return None
        lengths = np.concatenate([part.lengths for part in parts])
        joined = Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))
        richest = max(parts, key=lambda part: len(type(part).__mro__))
        return richest.carrying(joined, parts)

    @classmethod
    def carrying(cls, joined: Ragged, parts: Sequence[Ragged]) -> Ragged:
        """Give `joined` the extra data that a subclass keeps for `parts`. This class has none."""
        return joined


class Strings:
    """Many names in one buffer, at 9 bytes each beyond their text. They cannot contain NUL."""

    def __init__(self, names: Iterable[str | bytes]) -> None:
        text, ends, remaining = bytearray(), [np.zeros(1, np.int64)], iter(names)
        while chunk := list(islice(remaining, 1 << 14)):
            joined = _encoded(chunk) + b"\0"
            ends.append(np.flatnonzero(np.frombuffer(joined, np.uint8) == 0) + len(text) + 1)
            text += joined
        self._bytes = Ragged(np.frombuffer(text, np.uint8), np.concatenate(ends))

    def __len__(self) -> int:
        return len(self._bytes)

    def take(self, rows: Integers, prefix: str = "") -> list[str]:
        if not len(rows):
            return []
        text = os.fsdecode(self._bytes.take(rows).values[:-1].tobytes())
        return (prefix + text.replace("\0", "\0" + prefix)).split("\0")


def _encoded(names: list[Any]) -> bytes:
    try:
        return os.fsencode("\0".join(names))
    except TypeError:  # some are bytes
        return b"\0".join(map(os.fsencode, names))


def rows_of(column: Column) -> list[Any]:
    if isinstance(column, Packed):
        return [column[row] for row in range(len(column))]
    return list(column)


def shapes_of(column: Column) -> Integers:
    """Each row's shape, as (rows, axes). A row with fewer axes is filled up with zeros."""
    if isinstance(column, Packed):
        return column.shapes()
    shapes = [np.shape(value) for value in rows_of(column)]
    rank = max(map(len, shapes))
    return np.array([(*shape, *[0] * (rank - len(shape))) for shape in shapes], np.int64)


def take(column: Column, rows: Integers) -> Column:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    if isinstance(column, Packed):
        return column.take(rows)
    # NumPy's `take` is quicker than indexing, but would first copy a strided array whole.
    is_dense = type(column) is np.ndarray and column.flags.c_contiguous and column.flags.aligned
    return column.take(rows, axis=0) if is_dense else column[rows]


def concat(parts: Sequence[Column]) -> Column:
    first, *others = parts
    is_ragged = all(isinstance(part, Ragged) for part in parts)
    if is_ragged or all(type(part) is type(first) for part in others):
        if isinstance(first, Packed) and (joined := first.join(others)) is not None:
            return joined
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        if len({(array.shape[1:], array.dtype) for array in arrays}) == 1:
            return np.concatenate(arrays)
    return list(chain.from_iterable(map(rows_of, parts)))


def numeric(value: Any) -> Array | None:
    """`value` as an array of numbers, or None if it is anything else."""
    if not isinstance(value, np.ndarray):
        if not (isinstance(value, (int, float, complex, list, tuple)) or hasattr(value, "dtype")):
            return None
        try:
            value = np.asarray(value)
        except ValueError:  # a ragged list
            return None
    return value if value.dtype.kind in "biufc" or value.dtype.name == "bfloat16" else None
