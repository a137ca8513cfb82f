"""Joining the rows of a field that needs no rendering into batches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from batchfeed.collate import Append
from batchfeed.core.columns import Column, Ragged, numeric, rows_of, shapes_of
from batchfeed.core.polygons import PolygonMasks
from batchfeed.core.types import Array, Integers
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.layout import FieldLayout, Shapes

_TINY_BYTES = 1 << 16


def join(column: Column, layout: FieldLayout, shapes: Shapes, buffers: Buffers) -> list[Any]:
    """Stack, pad or list the rows of a column. Returns its value in each batch."""
    batches, appends = shapes.batches, isinstance(layout.rule, Append)
    if isinstance(column, np.ndarray):
        column = column.astype(layout.kind.batch_dtype(column.dtype), copy=False)
        if not appends and getattr(layout.rule, "multiple", 1) == 1:
            if len(batches) == shapes.splits:
                return [column[batch] for batch in batches]
            # A view would keep the memory of all these steps alive.
            return _copies([column[batch] for batch in batches], buffers)
    if isinstance(column, Ragged) and not appends:
        row_shapes = shapes_of(column)
        return [_join_ragged(column, row_shapes, layout, batch) for batch in batches]
    if isinstance(column, PolygonMasks) and not (appends or getattr(layout.rule, "value", None)):
        sides = column.shapes()
        return [
            column.draw(np.zeros((b.stop - b.start, *layout.shape(sides, b)), np.uint8), b)
            for b in batches
        ]
    rows = rows_of(column)
    return [_join_rows(rows, layout, batch, buffers) for batch in batches]


def _copies(parts: list[Array], buffers: Buffers) -> list[Array]:
    if parts[0].nbytes < _TINY_BYTES or parts[0].dtype.hasobject:
        return [part.copy() for part in parts]
    copies = buffers.several([(part.shape, part.dtype) for part in parts])
    for copy, part in zip(copies, parts, strict=True):
        copy[...] = part
    return copies


def _join_ragged(column: Ragged, shapes: Integers, layout: FieldLayout, batch: slice) -> Array:
    lengths, dtype = shapes[batch, 0], layout.kind.batch_dtype(column.values.dtype)
    shape = (len(lengths), *layout.shape(shapes, batch))
    values = column.values[column.offsets[batch.start] : column.offsets[batch.stop]]
    padding = layout.padding(dtype)
    if 0 < values.size == math.prod(shape):
        return values.reshape(shape).astype(dtype, order="C")
    result = np.full(shape, padding, dtype)
    owners, places = (np.arange(shape[1]) < lengths[:, None]).nonzero()
    result[_corner(column.values.shape[1:], owners, places)] = values
    return result


def _join_rows(rows: list[Any], layout: FieldLayout, batch: slice, buffers: Buffers) -> Any:
    values, batch_dtype = rows[batch], layout.kind.batch_dtype
    if isinstance(values[0], (str, bytes)):
        return values
    arrays = [array for array in map(numeric, values) if array is not None]
    if len(arrays) < len(values):
        return values
    if isinstance(layout.rule, Append):
        return [array.astype(batch_dtype(array.dtype)) for array in arrays]

    # A sample without items says nothing about the dtype or the other axes.
    filled = [i for i, array in enumerate(arrays) if array.shape[:1] != (0,)]
    filled = filled or [max(range(len(arrays)), key=lambda i: arrays[i].shape)]
    model = arrays[filled[0]]
    shapes = np.tile(np.array(model.shape, np.int64), (batch.stop, 1))
    shapes[batch, :1] = 0
    for i in filled:
        _check_alike(layout, model, arrays[i], (batch.start + filled[0], batch.start + i))
        shapes[batch.start + i] = arrays[i].shape
    dtype = batch_dtype(np.result_type(*{arrays[i].dtype for i in filled}))
    result = buffers.empty((len(arrays), *layout.shape(shapes, batch)), dtype)
    if (shapes[batch] != result.shape[1:]).any():
        result.fill(layout.padding(dtype))
    for i in filled:
        result[_corner(arrays[i].shape, i)] = arrays[i]
    return result


def _check_alike(layout: FieldLayout, model: Array, other: Array, rows: tuple[int, int]) -> None:
    if other.ndim != model.ndim:
        raise layout.mismatch(rows, (model.shape, other.shape))
    # A picture's dtype sets its scale, so promoting one would change its brightness.
    if other.dtype != model.dtype and layout.kind.picture:
        first, second = (layout.kind.batch_dtype(array.dtype) for array in (model, other))
        if first != second:
            raise layout.mismatch(rows, (first, second))


def _corner(shape: tuple[int, ...], *leading: int | Integers) -> Any:
    """The index of the first `shape` elements of the trailing axes."""
    return (*leading, *(slice(side) for side in shape))
