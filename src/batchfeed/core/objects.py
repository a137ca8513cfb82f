"""The fields that have one row for each box: moved with the image, and dropped together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed import _native
from batchfeed.core import geometry
from batchfeed.core.columns import Columns, Ragged, offsets_of, rows_of
from batchfeed.core.errors import FormatError, RowFaults, refuse
from batchfeed.core.fields import ANNOTATIONS, PER_BOX, kind_of
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Flags, Floats, Integers

# Per-box columns that live only from a stage's first move to its end. No field has such a name.
_NOTE = "object.\0"
_OUTLINE, _VISIBLE = _NOTE + "outline of ", _NOTE + "visible"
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
    return any(kind_of(name) in ("boxes", "keypoints") for name in columns)


def move(columns: Columns, matrices: Floats, sizes: Integers) -> None:
    """Move boxes and keypoints by each row's matrix, onto a canvas of each row's size."""
    for name in [name for name in columns if kind_of(name) in ("boxes", "keypoints")]:
        column = ragged(columns, name)
        owners, offsets = column.owners, column.offsets
        if kind_of(name) == "keypoints":
            values = geometry.move_keypoints(column.values, matrices[owners], sizes[owners])
        else:
            known = columns.get(_OUTLINE + name)
            if known is None:
                _check_finite(name, column)
            outlines = (
                known.values if isinstance(known, Ragged) else geometry.outlines_of(column.values)
            )
            outlines, shares = _native.move_outlines(outlines, matrices[owners], sizes[owners])
            values = geometry.hulls_of(outlines)
            columns[_OUTLINE + name] = Ragged(outlines, offsets)
            if name == "boxes":
                columns[_VISIBLE] = Ragged(shares * visibility(columns), offsets)
        columns[name] = Ragged(values, offsets)


def _check_finite(name: str, boxes: Ragged) -> None:
    if not (finite := np.isfinite(boxes.values).all(axis=1)).all():
        refuse(
            np.isin(np.arange(len(boxes)), boxes.owners[~finite]),
            lambda row: FormatError(f"{name!r} has a coordinate that is not a finite number"),
        )


def visibility(columns: Columns) -> Floats:
    """The share of each box's area that clipping has left."""
    known = columns.get(_VISIBLE)
    return (
        known.values if isinstance(known, Ragged) else np.ones(len(ragged(columns, "boxes").values))
    )


def forget_outlines(columns: Columns) -> None:
    """From here on, boxes move as the upright rectangles that they are."""
    for name in [name for name in columns if name.startswith(_OUTLINE)]:
        del columns[name]


def forget_notes(columns: Columns) -> None:
    for name in [name for name in columns if name.startswith(_NOTE)]:
        del columns[name]


def merged(parts: Sequence[Columns]) -> Columns:
    """Each row with its objects from all parts, in order. The parts have only ragged fields."""
    result: Columns = {}
    for name in parts[0]:
        if kind_of(name) == "relations":
            result[name] = _interleaved(_renumbered(parts, name))
        elif all(isinstance(part[name], Ragged) for part in parts):
            result[name] = _interleaved([part[name] for part in parts])
        else:
            rows = zip(*(rows_of(part[name]) for part in parts), strict=True)
            result[name] = [_joined(items) for items in rows]
    return result


def _renumbered(parts: Sequence[Columns], name: str) -> list[Ragged]:
    earlier, columns = np.zeros(len(parts[0][name]), np.int64), []
    for part in parts:
        column = ragged(part, name)
        columns.append(
            Ragged(column.values + earlier[column.owners, None] * [1, 0, 1], column.offsets)
        )
        earlier += ragged(part, "boxes").lengths
    return columns


def _interleaved(parts: Sequence[Any]) -> Ragged:
    order = np.argsort(np.concatenate([part.owners for part in parts]), kind="stable")
    values = np.concatenate([part.values for part in parts])[order]
    return Ragged(values, np.sum([part.offsets for part in parts], axis=0))


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate([part for part in parts if len(part)] or parts[:1])
    return [item for part in parts for item in part]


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
