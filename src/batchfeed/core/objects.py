"""The fields that have one row for each box: moved with the image, and dropped together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.columns import Columns, Ragged, offsets_of, rows_of
from batchfeed.core.errors import FormatError, RowFaults, refuse
from batchfeed.core.fields import ANNOTATIONS, PER_BOX, kind_of
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Flags, Floats, Integers

_MOVERS = {"boxes": geometry.move_boxes, "keypoints": geometry.move_keypoints}
_SHAPES = {"boxes": "(N, 4)", "keypoints": "(N, K, 3)", "relations": "(R, 3)"}


def _annotations(name: str, values: object) -> Array:
    """One sample's boxes, keypoints or relations, checked."""
    dtype, empty = ANNOTATIONS[kind_of(name)]
    array = np.asarray(values)
    if array.ndim == len(empty) and array.shape[-1] == empty[-1]:
        return array
    if array.size == 0:
        return np.zeros(empty, dtype)
    raise FormatError(f"{name!r} must be shaped {_SHAPES[kind_of(name)]}, not {array.shape}")


def ragged(columns: Columns, name: str) -> Ragged:
    """The column of boxes, keypoints or relations called `name`, packed from now on."""
    column = columns[name]
    empty = ANNOTATIONS[kind_of(name)][1]
    if isinstance(column, np.ndarray) and column.ndim == len(empty) + 1:
        column = Ragged.of(column)
    if not isinstance(column, Ragged) or column.values.shape[1:][-1:] != empty[-1:]:
        rows = rows_of(column)
        for row, values in enumerate(rows):
            try:
                rows[row] = _annotations(name, values)
            except FormatError as cause:
                raise RowFaults({row: cause}) from None
        column = Ragged.of(rows)
    columns[name] = column
    return column


def has_coordinates(columns: Columns) -> bool:
    return any(kind_of(name) in _MOVERS for name in columns)


def move(columns: Columns, matrices: Floats, sizes: Integers) -> None:
    """Move boxes and keypoints by each row's matrix, onto a canvas of each row's size."""
    for name in columns:
        if mover := _MOVERS.get(kind_of(name)):
            column = ragged(columns, name)
            owners = column.owners
            moved = mover(column.values, matrices[owners], sizes[owners])
            columns[name] = Ragged(moved, column.offsets)


def swap_keypoints(columns: Columns, rows: Flags, pairs: Sequence[tuple[int, int]]) -> None:
    """Exchange the keypoints of each pair, in the marked rows."""
    for name in columns:
        if kind_of(name) == "keypoints" and len((column := ragged(columns, name)).values):
            order = np.arange(column.values.shape[1])
            for left, right in pairs:
                order[[left, right]] = right, left
            swapped = rows[column.owners][:, None, None]
            values = np.where(swapped, column.values[:, order], column.values)
            columns[name] = Ragged(values, column.offsets)


def keep(columns: Columns, tracks: dict[str, Track], marks: Flags) -> None:
    """Keep the marked boxes, with their rows of every other field and their relations."""
    boxes = ragged(columns, "boxes")
    marked = Ragged(marks, boxes.offsets)
    for track in tracks.values():
        if track.kind in PER_BOX:
            _check_counts(track.name, track.frames, boxes)
            track.select_frames(marked)
    for name, column in columns.items():
        if kind_of(name) == "relations":
            columns[name] = _kept_relations(ragged(columns, name), marked)
        elif kind_of(name) not in PER_BOX:
            continue
        elif isinstance(column, Ragged):
            _check_counts(name, column.lengths, boxes)
            columns[name] = column.select(marks)
        else:
            rows = rows_of(column)
            counts = [len(items) if hasattr(items, "__len__") else -1 for items in rows]
            _check_counts(name, np.array(counts), boxes)
            columns[name] = [_kept_items(items, marked[row]) for row, items in enumerate(rows)]


def _kept_items(items: Array | Sequence[object], marks: Flags) -> Array | list[object]:
    if isinstance(items, np.ndarray):
        return items[marks]
    return [item for item, mark in zip(items, marks, strict=True) if mark]


def _check_counts(name: str, counts: Integers, boxes: Ragged) -> None:
    wanted = boxes.lengths
    refuse(
        counts != wanted,
        lambda row: FormatError(f"{name!r} must have a row for each of its {wanted[row]} boxes"),
    )


def _kept_relations(relations: Ragged, marked: Ragged) -> Ragged:
    owners = relations.owners
    ends = relations.values[:, ::2].astype(np.int64)
    dangling = ((ends < 0) | (ends >= marked.lengths[owners, None])).any(axis=1)
    refuse(
        np.isin(np.arange(len(relations)), owners[dangling]),
        lambda row: FormatError("a relation names a box that does not exist"),
    )
    first = marked.offsets[owners, None]
    kept_before = offsets_of(marked.values)
    values = relations.values.copy()
    values[:, ::2] = kept_before[first + ends] - kept_before[first]
    return Ragged(values, relations.offsets).select(marked.values[first + ends].all(axis=1))
