"""The shape of each batch, and the collation of fields that need no rendering."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchfeed.collate import Append, Pad, Rule
from batchfeed.core.columns import Column, Ragged, numeric, offsets_of, rows_of
from batchfeed.core.errors import CollateError
from batchfeed.core.fields import batch_dtype, padding_of
from batchfeed.core.types import Array, Integers
from batchfeed.engine.buffers import Buffers


class Mismatch(Exception):
    """Two rows differ in a way that the field's rule does not allow."""

    def __init__(
        self, field: str, rows: tuple[int, int], values: tuple[Any, Any], fix: str
    ) -> None:
        super().__init__(field, rows, values, fix)
        self.field, self.rows, self.values, self.fix = field, rows, values, fix

    def error(self, names: Sequence[str]) -> CollateError:
        return CollateError(
            f"cannot batch {self.field!r}: it is {self.values[0]} in {names[0]} but "
            f"{self.values[1]} in {names[1]}; {self.fix}"
        )


@dataclass(frozen=True)
class Layout:
    """How one field is joined."""

    name: str
    rule: Rule
    main_axes: tuple[int, ...]  # those that `multiple` rounds, unless the rule names its own

    def mismatch(
        self, rows: tuple[int, int], values: tuple[Any, Any], sizes: bool = False
    ) -> Mismatch:
        rule = "Pad() or Append()" if sizes and not isinstance(self.rule, Pad) else "Append()"
        fix = f"pass collate={{{self.name!r}: ...}} with bf.collate.{rule}"
        if sizes and len(self.main_axes) == 2:
            fix = f"add a Resize or a crop, or {fix}"
        return Mismatch(self.name, rows, values, fix)

    def shape(self, shapes: Integers, batch: slice) -> tuple[int, ...]:
        """The shape of one row of a batch whose samples have `shapes[batch]`."""
        shapes = shapes[batch]
        largest = shapes.max(axis=0)
        fixed = shapes != shapes[0]
        if isinstance(self.rule, Pad):
            axes = self._axes(self.rule, len(largest))
            fixed[:, slice(None) if self.rule.axis is None else axes] = False
            largest[axes] += -largest[axes] % self.rule.multiple
        if fixed.any():
            other = int(fixed.any(axis=1).argmax())
            found = (tuple(shapes[0].tolist()), tuple(shapes[other].tolist()))
            raise self.mismatch((batch.start, batch.start + other), found, sizes=True)
        return tuple(largest.tolist())

    def _axes(self, rule: Pad, rank: int) -> list[int]:
        if rule.axis is None:
            return [axis for axis in self.main_axes if axis < rank]
        axes = np.atleast_1d(rule.axis).tolist()
        if not all(-rank <= axis < rank for axis in axes):
            raise CollateError(
                f"cannot pad axis {rule.axis} of {self.name!r}, which has {rank} axes"
            )
        return list(axes)

    def lengths(self, rule: Pad, shapes: Integers) -> Integers:
        """Each row's extent before padding: (rows,) for one axis, and else (rows, axes)."""
        axes = self._axes(rule, shapes.shape[1])
        return shapes[:, axes[0] if len(axes) == 1 else axes]

    def padding(self, dtype: np.dtype[Any]) -> float:
        value = self.rule.value if isinstance(self.rule, Pad) else None
        if value is None:
            return padding_of(self.name)
        if dtype.kind in "biu":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not (low <= value <= high and value == int(value)):
                raise CollateError(f"cannot pad {self.name!r} with {value}: it is {dtype}")
        return value

    def collate(self, column: Column, batches: list[slice], buffers: Buffers) -> list[Any]:
        """The column's part of each batch."""
        if isinstance(column, np.ndarray):
            column = column.astype(batch_dtype(self.name, column.dtype), copy=False)
            if not isinstance(self.rule, Append) and getattr(self.rule, "multiple", 1) == 1:
                return [column[batch] for batch in batches]
        if isinstance(column, Ragged) and not isinstance(self.rule, Append):
            return [self._join_ragged(column, batch) for batch in batches]
        rows = rows_of(column)
        return [self._join(rows, batch, buffers) for batch in batches]

    def _join_ragged(self, column: Ragged, batch: slice) -> Array:
        lengths, rest, shapes = column.lengths, column.values.shape[1:], shapes_of(column)
        lengths, dtype = lengths[batch], batch_dtype(self.name, column.values.dtype)
        result = np.full((len(lengths), *self.shape(shapes, batch)), self.padding(dtype), dtype)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        places = np.arange(len(owners)) - offsets_of(lengths)[owners]
        values = column.values[column.offsets[batch.start] : column.offsets[batch.stop]]
        result[_corner(rest, owners, places)] = values
        return result

    def _join(self, rows: list[Any], batch: slice, buffers: Buffers) -> Any:
        values = rows[batch]
        if isinstance(values[0], (str, bytes)):
            return values
        arrays = [array for array in map(numeric, values) if array is not None]
        if len(arrays) < len(values):
            return values
        if isinstance(self.rule, Append):
            return [array.astype(batch_dtype(self.name, array.dtype)) for array in arrays]

        # A sample without items says nothing about the dtype or the other axes.
        filled = [i for i, array in enumerate(arrays) if array.shape[:1] != (0,)]
        filled = filled or [max(range(len(arrays)), key=lambda i: arrays[i].shape)]
        model = arrays[filled[0]]
        shapes = np.tile(np.array(model.shape, np.int64), (batch.stop, 1))
        shapes[batch, :1] = 0
        for i in filled:
            self._check_alike(model, arrays[i], (batch.start + filled[0], batch.start + i))
            shapes[batch.start + i] = arrays[i].shape
        dtype = batch_dtype(self.name, np.result_type(*{arrays[i].dtype for i in filled}))
        result = buffers.empty((len(arrays), *self.shape(shapes, batch)), dtype)
        if (shapes[batch] != result.shape[1:]).any():
            result.fill(self.padding(dtype))
        for i in filled:
            result[_corner(arrays[i].shape, i)] = arrays[i]
        return result

    def _check_alike(self, model: Array, other: Array, rows: tuple[int, int]) -> None:
        if other.ndim != model.ndim:
            raise self.mismatch(rows, (model.shape, other.shape))
        # A picture's dtype sets its scale, so promoting one would change its brightness.
        dtypes = tuple(batch_dtype(self.name, array.dtype) for array in (model, other))
        if len(self.main_axes) == 2 and dtypes[0] != dtypes[1]:
            raise self.mismatch(rows, (dtypes[0], dtypes[1]))


def shapes_of(column: Column) -> Integers:
    """Each row's shape. One without items counts as zeros."""
    if isinstance(column, Ragged):
        lengths = column.lengths
        return np.column_stack(
            [lengths, *(np.full_like(lengths, n) for n in column.values.shape[1:])]
        )
    shapes = [np.shape(value) for value in rows_of(column)]
    rank = max(map(len, shapes))
    return np.array([(*shape, *[0] * (rank - len(shape))) for shape in shapes], np.int64)


def _corner(shape: tuple[int, ...], *leading: int | Integers) -> Any:
    """The index of the first `shape` elements of the trailing axes."""
    return (*leading, *(slice(side) for side in shape))
