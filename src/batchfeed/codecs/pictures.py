"""Opening a column of pictures, in whatever form a source gave it, as a track."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAP_MODES, contiguous
from batchfeed.codecs.encoded import Encoded, EncodedColumn, open_encoded
from batchfeed.core.columns import Column, numeric, rows_of
from batchfeed.core.errors import FormatError, RowFaults, naming_field
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import MASK, MASKS, Kind, default_kind
from batchfeed.core.polygons import PolygonMasks
from batchfeed.core.tracks import Track, with_all_axes
from batchfeed.core.types import Array

_SMALL_BYTES = 1 << 14


def open_track(
    name: str, column: Column, executor: Executor, kind: Kind | None = None
) -> Track | None:
    """Make a column of pictures into a track. None if it holds none, as a `target` may not."""
    if isinstance(column, PolygonMasks):
        return None
    kind = kind or default_kind(name)
    track = _open(name, kind, column, executor)
    if track and kind.holes:
        track.pictures.keep_holes()
    return track


def _open(name: str, kind: Kind, column: Column, executor: Executor) -> Track | None:
    pictures = _native.Pictures(len(column))
    if isinstance(column, EncodedColumn):
        with naming_field(name, column.names):
            open_encoded(pictures, {0: for_kind(column, kind)}, executor)
        return Track(name, kind, pictures, flat=kind == MASK, files=column.names)
    if (stack := _stacked(column)) is not None:
        if not _is_picture(stack[0], kind):
            return None
        pictures.put_pixels(0, _borrowable(stack, kind))
        stored = "bfloat16" if _is_bfloat16(stack) else None
        return Track(name, kind, pictures, _is_flat(stack[0], kind), column, stored=stored)
    return _open_rows(name, kind, rows_of(column), pictures, executor)


def _stacked(column: Column) -> Array | None:
    """The rows as one array, or None. Small ones that are alike are copied, which is quicker."""
    if not isinstance(column, list):
        return column if isinstance(column, np.ndarray) else None
    first = column[0] if column else None
    if type(first) is not np.ndarray or not 0 < first.nbytes <= _SMALL_BYTES:
        return None
    form = (first.shape, first.dtype)
    is_alike = all(type(row) is np.ndarray and (row.shape, row.dtype) == form for row in column)
    return np.array(column) if is_alike else None


def _open_rows(
    name: str, kind: Kind, rows: list[Any], pictures: _native.Pictures, executor: Executor
) -> Track | None:
    encoded: dict[int, EncodedColumn] = {}
    causes: dict[int, BaseException] = {}
    flat, stored = True, None
    for row, value in enumerate(rows):
        if isinstance(value, Encoded):
            encoded[row] = for_kind(EncodedColumn.of(value), kind)
            flat &= kind == MASK
            continue
        pixels = numeric(value)
        if pixels is not None and kind == MASKS and pixels.shape[:1] == (0,) and pixels.ndim < 3:
            pixels = rows[row] = np.zeros((0, 1, 1), np.uint8)
        if pixels is not None and _is_picture(pixels, kind):
            pictures.put_pixels(row, _borrowable(pixels[None], kind))
            flat &= _is_flat(pixels, kind)
            stored = "bfloat16" if _is_bfloat16(pixels) else stored
        else:
            found = type(value).__name__ if pixels is None else f"{pixels.dtype} {pixels.shape}"
            causes[row] = FormatError(f"its {name!r} is not a picture, but {found}")
    if len(causes) == len(rows):
        return None
    if causes:
        raise RowFaults(causes)
    if encoded:
        with naming_field(name):
            open_encoded(pictures, encoded, executor)
    return Track(name, kind, pictures, flat, None if encoded else rows, stored=stored)


def for_kind(column: EncodedColumn, kind: Kind) -> EncodedColumn:
    """The column with the decoding mode of its kind, so that a mask is not read as a photo."""
    if kind.mode is None or column.decoding.mode in MAP_MODES:
        return column
    return column.with_decoding(replace(column.decoding, mode=kind.mode, holes=kind.holes))


def _is_flat(pixels: Array, kind: Kind) -> bool:
    return pixels.ndim == 2 + kind.framed


def _is_picture(pixels: Array, kind: Kind) -> bool:
    shape = np.shape(pixels)[kind.framed :]
    if len(shape) not in (2, 3) or 0 in shape:
        return False
    return (pixels.dtype.kind in "biuf" and pixels.dtype.itemsize <= 8) or _is_bfloat16(pixels)


def _is_bfloat16(pixels: Array) -> bool:
    return pixels.dtype.type.__name__ == "bfloat16"  # dtype.name takes microseconds


def _borrowable(rows: Array, kind: Kind) -> Array:
    if kind == MASK and rows.dtype in (np.bool_, np.int8):  # too narrow for the ignore value
        rows = rows.astype(np.uint8 if rows.dtype == np.bool_ else np.int16)
    return with_all_axes(contiguous(rows.astype(np.float32) if _is_bfloat16(rows) else rows), kind)
