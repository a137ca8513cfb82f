"""The fields that have one row for each box: moved with the image, and dropped together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import geometry
from batchfeed.core.columns import Columns, Ragged, offsets_of, rows_of
from batchfeed.core.errors import FormatError, RowFaults, refuse
from batchfeed.core.kinds import (
    BOXES,
    BY_NAME,
    KEYPOINTS,
    RELATIONS,
    KeypointPairs,
    Kind,
    Kinds,
    Motion,
)
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Flags, Floats, Integers

_SHAPES = {BOXES: "(N, 4)", KEYPOINTS: "(N, K, 3)", RELATIONS: "(R, 3)"}


class MovedBoxes(Ragged):
    """Boxes between two ops of a stage, with what their upright rectangles do not tell.

    Attributes:
        outlines: The polygons that they have become, or None if those are the rectangles.
        visible: The share of each one's area that clipping has left.
    """

    def __init__(
        self, values: Array, offsets: Integers, outlines: Floats | None, visible: Floats
    ) -> None:
        super().__init__(values, offsets)
        self.outlines = outlines
        self.visible = visible

    def select(self, keep: Flags) -> MovedBoxes:
        kept = super().select(keep)
        outlines = None if self.outlines is None else self.outlines[keep]
        return MovedBoxes(kept.values, kept.offsets, outlines, self.visible[keep])


def _annotations(name: str, kind: Kind, values: object) -> Array:
    """One sample's boxes, keypoints or relations, checked."""
    assert kind.empty is not None
    array = np.asarray(values)
    if array.ndim == len(kind.empty) and array.shape[-1] == kind.empty[-1]:
        return array
    if array.size == 0:
        return np.zeros(kind.empty, kind.dtype)
    raise FormatError(f"{name!r} must be shaped {_SHAPES[kind]}, not {array.shape}")


def ragged(columns: Columns, name: str, kinds: Kinds = BY_NAME) -> Ragged:
    """The column of boxes, keypoints or relations called `name`, packed from now on."""
    column, kind = columns[name], kinds[name]
    assert kind.empty is not None
    if isinstance(column, np.ndarray) and column.ndim == len(kind.empty) + 1:
        column = Ragged.of(column)
    if not isinstance(column, Ragged) or column.values.shape[1:][-1:] != kind.empty[-1:]:
        rows = rows_of(column)
        for row, values in enumerate(rows):
            try:
                rows[row] = _annotations(name, kind, values)
            except FormatError as cause:
                raise RowFaults({row: cause}) from None
        column = Ragged.of(rows)
    columns[name] = column
    return column


def boxes_of(columns: Columns, kinds: Kinds) -> Ragged | None:
    """The boxes that the other per-box fields belong to."""
    name = kinds.main(BOXES, columns)
    return None if name is None else ragged(columns, name, kinds)


def move(columns: Columns, matrices: Floats, sizes: Integers, kinds: Kinds) -> None:
    """Move boxes and keypoints by each row's matrix, onto a canvas of each row's size."""
    for name in [name for name in columns if kinds[name].coordinates]:
        column = ragged(columns, name, kinds)
        owners, offsets = column.owners, column.offsets
        if kinds[name].motion is Motion.POINTS:
            values = geometry.move_keypoints(column.values, matrices[owners], sizes[owners])
            columns[name] = Ragged(values, offsets)
            continue
        outlines = column.outlines if isinstance(column, MovedBoxes) else None
        if outlines is None:
            _check_finite(name, column)
            outlines = geometry.outlines_of(column.values)
        outlines, shares = _native.move_outlines(outlines, matrices[owners], sizes[owners])
        visible = shares * visibility(column)
        columns[name] = MovedBoxes(geometry.hulls_of(outlines), offsets, outlines, visible)


def _check_finite(name: str, boxes: Ragged) -> None:
    if not (finite := np.isfinite(boxes.values).all(axis=1)).all():
        refuse(
            np.isin(np.arange(len(boxes)), boxes.owners[~finite]),
            lambda row: FormatError(f"{name!r} has a coordinate that is not a finite number"),
        )


def visibility(boxes: Ragged) -> Floats:
    """The share of each box's area that clipping has left."""
    return boxes.visible if isinstance(boxes, MovedBoxes) else np.ones(len(boxes.values))


def merged(parts: Sequence[Columns], kinds: Kinds) -> Columns:
    """Each row with its objects from all parts, in order. The parts have only ragged fields.

    From here on, boxes move as the upright rectangles that they are.
    """
    result: Columns = {}
    for name in parts[0]:
        if kinds[name] == RELATIONS:
            result[name] = _interleaved(_renumbered(parts, name, kinds))
        elif all(isinstance(part[name], Ragged) for part in parts):
            result[name] = _interleaved([part[name] for part in parts])
        else:
            rows = zip(*(rows_of(part[name]) for part in parts), strict=True)
            result[name] = [_joined(items) for items in rows]
    return result


def _renumbered(parts: Sequence[Columns], name: str, kinds: Kinds) -> list[Ragged]:
    earlier, columns = np.zeros(len(parts[0][name]), np.int64), []
    for part in parts:
        column, boxes = ragged(part, name, kinds), boxes_of(part, kinds)
        assert boxes is not None
        columns.append(
            Ragged(column.values + earlier[column.owners, None] * [1, 0, 1], column.offsets)
        )
        earlier += boxes.lengths
    return columns


def _interleaved(parts: Sequence[Any]) -> Ragged:
    order = np.argsort(np.concatenate([part.owners for part in parts]), kind="stable")
    values = np.concatenate([part.values for part in parts])[order]
    offsets = np.sum([part.offsets for part in parts], axis=0)
    if any(isinstance(part, MovedBoxes) for part in parts):
        return MovedBoxes(values, offsets, None, np.concatenate([*map(visibility, parts)])[order])
    return Ragged(values, offsets)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate([part for part in parts if len(part)] or parts[:1])
    return [item for part in parts for item in part]


def swap_keypoints(
    columns: Columns, rows: Flags, pairs: KeypointPairs | None, kinds: Kinds
) -> None:
    """Exchange left and right keypoints in the marked rows. None says that `pairs` are unknown."""
    for name in [name for name in columns if kinds[name] == KEYPOINTS]:
        column = ragged(columns, name, kinds)
        count = column.values.shape[1]
        if pairs is None and count > 1:
            raise ValueError(
                "a mirror must exchange left and right keypoints, but the source does not say "
                "which they are; pass keypoint_pairs=[(1, 2), ...] to the flip or the recipe, or "
                "set source.keypoint_pairs; keypoint_pairs=[] says that they have no sides"
            )
        if pairs is None or not len(column.values):
            continue
        order = np.arange(count)
        for left, right in pairs:
            if max(left, right) >= count:
                raise ValueError(
                    f"keypoint_pairs has {(left, right)}, but {name!r} has {count} points"
                )
            order[[left, right]] = right, left
        swapped = rows[column.owners][:, None, None]
        values = np.where(swapped, column.values[:, order], column.values)
        columns[name] = Ragged(values, column.offsets)


def keep(columns: Columns, tracks: dict[str, Track], marks: Flags, kinds: Kinds = BY_NAME) -> None:
    """Keep the marked boxes, with their rows of every other field and their relations."""
    boxes = boxes_of(columns, kinds)
    assert boxes is not None
    marked = Ragged(marks, boxes.offsets)
    for track in tracks.values():
        if track.kind.per_box:
            _check_counts(track.name, track.frames, boxes)
            track.select_frames(marked)
    for name, column in columns.items():
        if kinds[name] == RELATIONS:
            columns[name] = _kept_relations(ragged(columns, name, kinds), marked)
        elif not kinds[name].per_box:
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
