"""Giving the flat values of many records their dtypes and shapes. Faults are RowFaults."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAP_MODES
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.core.columns import Column, Ragged, concat, offsets_of, rows_of, take
from batchfeed.core.errors import FormatError, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.alignment import as_corners
from batchfeed.sources.records.feature import STRINGS, Feature


def converted(flat: Array, counts: Integers, dtype: str | None) -> Array:
    """The values in `dtype`. Floats may be rounded, but a row whose integers would change fails."""
    if dtype is None or flat.dtype == dtype:
        return flat
    with np.errstate(all="ignore"):
        result = flat.astype(dtype)
    if result.dtype.kind in "iu":
        lost = Ragged(flat, offsets_of(counts)).select(result != flat)
        refuse(lost.lengths > 0, lambda row: FormatError(f"{lost[row][0]} does not fit {dtype}"))
    return result


def from_bytes(
    data: Array, lengths: Integers, counts: Integers, feature: Feature
) -> tuple[Array, Integers]:
    """The numbers in `data`, and each row's count. A row has `counts` strings, of `lengths`."""
    dtype = np.dtype(feature.dtype)
    sizes = lengths if (counts == 1).all() else np.diff(offsets_of(lengths)[offsets_of(counts)])
    refuse(
        sizes % dtype.itemsize != 0,
        lambda row: FormatError(f"the {sizes[row]} bytes of {feature.name!r} are not {dtype}s"),
    )
    flat = data != 0 if dtype == np.bool_ else data.view(dtype)
    return flat.astype(dtype.newbyteorder("="), copy=False), sizes // dtype.itemsize


def shaped(flat: Array, counts: Integers, shapes: tuple[int, ...] | Array, name: str) -> Column:
    """`shapes` is one shape for all rows, or a table of one for each. A side may be -1."""
    if isinstance(shapes, tuple) and -1 not in shapes and (counts == math.prod(shapes)).all():
        return flat.reshape(len(counts), *shapes)
    stated = np.broadcast_to(np.asarray(shapes, np.int64), (len(counts), np.shape(shapes)[-1]))
    is_open = stated == -1
    known = np.where(is_open, 1.0, stated).prod(axis=1)  # floats, as false sides could overflow
    table = np.where(is_open, (counts // np.maximum(known, 1)).astype(np.int64)[:, None], stated)
    too_large = np.maximum(table, 1).prod(axis=1, dtype=np.float64) > 2**40
    refuse(
        (table.prod(axis=1, dtype=np.float64) != counts) | (table < 0).any(axis=1) | too_large,
        lambda row: FormatError(
            f"its {name!r} has {counts[row]} values, which do not make the shape "
            f"{tuple(stated[row].tolist())}"
        ),
    )
    if isinstance(shapes, tuple) and shapes[:1] == (-1,):
        return Ragged(flat.reshape(table[:, 0].sum(), *shapes[1:]), offsets_of(table[:, 0]))
    if len(table) and (table == table[0]).all():
        return flat.reshape(len(counts), *table[0])
    parts = Ragged(flat, offsets_of(counts))
    return [parts[row].reshape(shape) for row, shape in enumerate(table.tolist())]


def filled(present: Column, absent: Flags, feature: Feature) -> Column:
    """The rows of `present`, with the feature's default in the places that are `absent`."""
    default: Any = feature.default
    if isinstance(present, EncodedColumn):
        data = default.data if isinstance(default, Encoded) else bytes(default)
        extra: Column = EncodedColumn(_native.Blobs([data]), present.decoding)
    elif isinstance(present, np.ndarray):
        value, shape = np.asarray(default, present.dtype), (1, *present.shape[1:])
        extra = value.reshape(shape) if value.size > 1 else np.broadcast_to(value.flat[0], shape)
    elif isinstance(present, Ragged):
        value = np.asarray(default, present.values.dtype)
        extra = Ragged.of([value.reshape(-1, *present.values.shape[1:])])
    else:
        is_typed = feature.dtype not in (None, *STRINGS)
        default = np.asarray(default, feature.dtype) if is_typed else default
        rows = iter(rows_of(present))
        return [copy.copy(default) if is_absent else next(rows) for is_absent in absent]
    return take(concat([present, extra]), np.where(absent, len(present), np.cumsum(~absent) - 1))


def as_boxes(column: Column, format: str | None) -> Ragged:
    """Rows of four numbers in any format, as float32 x1, y1, x2, y2."""
    if not isinstance(column, Ragged):
        column = Ragged.of(column if isinstance(column, np.ndarray) else rows_of(column))
    if (each := math.prod(column.values.shape[1:])) != 4:
        counts = column.lengths * each
        refuse(counts % 4 != 0, lambda row: FormatError(f"{counts[row]} values are not boxes"))
        column = Ragged(column.values, offsets_of(counts // 4))
    with np.errstate(over="ignore", invalid="ignore"):
        boxes = as_corners(column.values.reshape(-1, 4).astype(np.float32), format)
    result = Ragged(np.ascontiguousarray(boxes), column.offsets)
    bad = result.select(np.asarray(~np.isfinite(boxes).all(axis=1)))
    refuse(bad.lengths > 0, lambda row: FormatError(f"it has the box {bad[row][0].tolist()}"))
    return result


def decoded(files: EncodedColumn, counts: Integers, executor: Executor) -> list[Any]:
    """Each row's files, decoded and stacked: the masks of its objects."""
    starts = offsets_of(counts)

    def stack(row: int) -> Array:
        own = files.take(np.arange(starts[row], starts[row + 1]))
        pixels = own.stacked([f"mask {number}" for number in range(len(own))])
        return pixels[..., 0] if files.decoding.mode in MAP_MODES else pixels

    return executor.map(stack, len(counts))
