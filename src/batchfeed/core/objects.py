"""The fields that have one row for each box: moved with the image, and dropped together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import geometry, rotated
from batchfeed.core.columns import Columns, Grouped, Ragged, Selector, offsets_of, rows_of
from batchfeed.core.errors import FormatError, RowFaults, refuse
from batchfeed.core.kinds import (
    BOXES,
    BY_NAME,
    KEYPOINTS,
    POLYGONS,
    RELATIONS,
    ROTATED_BOXES,
    KeypointPairs,
    Kind,
    Kinds,
)
from batchfeed.core.polygons import PolygonColumn, Polygons, as_padded
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Flags, Floats, Integers

_SHAPES = {BOXES: "(N, 4)", ROTATED_BOXES: "(N, 5)", KEYPOINTS: "(N, K, 3)", RELATIONS: "(R, 3)"}
_SNUG = 0.51  # pixels between a box and the polygon that it was made from, after rounding


class MovedBoxes(Ragged):
    """Boxes that geometric ops have moved, with their exact outlines and visible shares.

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

    def pick(self, items: Selector, offsets: Integers, rows: Selector) -> MovedBoxes:
        outlines = None if self.outlines is None else self.outlines[items]
        return MovedBoxes(self.values[items], offsets, outlines, self.visible[items])

    @classmethod
    def carrying(cls, joined: Ragged, parts: Sequence[Ragged]) -> Ragged:
        """Join boxes, keeping their visible shares. Their outlines become upright rectangles."""
        visible = np.concatenate([*map(visibility, parts)])
        return MovedBoxes(joined.values, joined.offsets, None, visible)


class FittedBoxes(MovedBoxes):
    """Upright or rotated boxes that are fitted anew to their objects' polygons after each move.

    Attributes:
        shares: The share of each polygon's area that has been left since it was read.
    """

    def __init__(self, boxes: Ragged, polygons: Polygons, shares: Floats, visible: Floats) -> None:
        super().__init__(boxes.values, boxes.offsets, None, visible)
        self.polygons = polygons
        self.shares = shares

    @classmethod
    def around(
        cls, boxes: Ragged, polygons: Polygons | None = None, always: bool = False
    ) -> FittedBoxes:
        """Tie boxes to `polygons`. Unless `always`, a box that fits loosely keeps its rectangle."""
        if isinstance(boxes, FittedBoxes):
            return boxes
        values, shares = boxes.values, np.ones(len(boxes.values))
        if polygons is None:
            corners_of = rotated.corners_of if values.shape[1] == 5 else geometry.outlines_of
            polygons = Polygons.of_corners(corners_of(values))
        else:
            extents = polygons.extents()
            loose = (np.abs(extents.boxes - values) > _SNUG).any(axis=1) & (not always)
            loose |= extents.shares == 0
            shares = np.where(loose, 1, extents.shares)
            if loose.any():
                rectangles = Polygons.of_corners(geometry.outlines_of(values[loose]))
                polygons = polygons.replaced(loose, rectangles)
        return cls(boxes, polygons, shares, visibility(boxes))

    def pick(self, items: Selector, offsets: Integers, rows: Selector) -> FittedBoxes:
        boxes = Ragged(self.values[items], offsets)
        return FittedBoxes(boxes, self.polygons[items], self.shares[items], self.visible[items])

    @classmethod
    def carrying(cls, joined: Ragged, parts: Sequence[Ragged]) -> Ragged:
        fitted = [*map(cls.around, parts)]
        return cls(
            joined,
            Polygons.joined([part.polygons for part in fitted]),
            np.concatenate([part.shares for part in fitted]),
            np.concatenate([part.visible for part in fitted]),
        )

    def moved(self, matrices: Floats, sizes: Integers) -> FittedBoxes:
        """Transform each box by its own matrix, and clip it to its image's new size."""
        polygons = self.polygons.moved(matrices, sizes)
        if self.values.shape[1] == 5:
            values, shares = rotated.refitted(self.values, polygons, matrices)
        else:
            hulls, shares, _ = polygons.extents()
            values = hulls.clip(0, np.tile(sizes[:, ::-1], 2)).astype(np.float32)
        visible = self.visible * shares / np.maximum(self.shares, 1e-12)
        return FittedBoxes(Ragged(values, self.offsets), polygons, shares, visible)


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
    """Check a column of boxes, keypoints or relations, and replace it with a `Ragged`."""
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


def polygons_of(columns: Columns, name: str) -> PolygonColumn:
    """Check a column of polygons, and replace it with a `PolygonColumn`."""
    if not isinstance(column := columns[name], PolygonColumn):
        rows = rows_of(column)
        for row, values in enumerate(rows):
            try:
                rows[row] = as_padded(values)
            except FormatError as cause:
                raise RowFaults({row: FormatError(f"{name!r}: {cause}")}) from None
        columns[name] = column = PolygonColumn.of(rows)
    return column


def pack(columns: Columns, kinds: Kinds) -> None:
    """Check and pack all coordinates, and tie the boxes to the polygons that they were made of."""
    for name in [name for name in columns if kinds[name].coordinates]:
        if kinds[name] == POLYGONS:
            polygons_of(columns, name)
        elif not isinstance(column := ragged(columns, name, kinds), MovedBoxes):
            if kinds[name] != KEYPOINTS:
                check_finite(name, column)
            if kinds[name] == ROTATED_BOXES:
                columns[name] = FittedBoxes.around(column)
    leader = kinds.main(BOXES, columns)
    is_fresh = leader and not isinstance(columns[leader], MovedBoxes)
    if leader and is_fresh and (own := _outlined(columns, kinds)):
        boxes = ragged(columns, leader, kinds)
        check_count(own[0], own[1].lengths, boxes)
        columns[leader] = FittedBoxes.around(boxes, own[1].polygons)


def _outlined(columns: Columns, kinds: Kinds) -> tuple[str, PolygonColumn | FittedBoxes] | None:
    """The name and column of the objects' polygons, or else of their rotated boxes, or None."""
    if name := kinds.main(POLYGONS, columns):
        return name, polygons_of(columns, name)
    if name := kinds.main(ROTATED_BOXES, columns):
        return name, FittedBoxes.around(ragged(columns, name, kinds))
    return None


def boxes_of(columns: Columns, kinds: Kinds) -> Ragged | None:
    """The main field of boxes; without one, the boxes around the polygons or rotated boxes."""
    if name := kinds.main(BOXES, columns):
        return ragged(columns, name, kinds)
    if (own := _outlined(columns, kinds)) is None:
        return None
    hulls, shares, _ = own[1].polygons.extents()
    return MovedBoxes(hulls.astype(np.float32), own[1].offsets, None, shares)


def has_coordinates(columns: Columns, kinds: Kinds) -> bool:
    """Whether `move` has anything to move."""
    return any(kinds[n].coordinates or isinstance(c, PolygonColumn) for n, c in columns.items())


def move(columns: Columns, matrices: Floats, sizes: Integers, kinds: Kinds) -> None:
    """Move all coordinates and undrawn masks by each row's matrix, onto a canvas of its size."""
    pack(columns, kinds)
    for name, column in columns.items():
        if isinstance(column, PolygonColumn) and kinds[name].per_box:
            columns[name] = column.moved(matrices, sizes)
        elif isinstance(column, Ragged) and kinds[name].coordinates:
            owners = column.owners
            columns[name] = _moved(column, kinds[name], matrices[owners], sizes[owners])


def _moved(column: Ragged, kind: Kind, matrices: Floats, sizes: Integers) -> Ragged:
    if kind == KEYPOINTS:
        return Ragged(geometry.move_keypoints(column.values, matrices, sizes), column.offsets)
    if isinstance(column, FittedBoxes):
        return column.moved(matrices, sizes)
    outlines = column.outlines if isinstance(column, MovedBoxes) else None
    if outlines is None:
        outlines = geometry.outlines_of(column.values)
    outlines, shares = _native.move_outlines(outlines, matrices, sizes)
    visible = shares * visibility(column)
    return MovedBoxes(geometry.hulls_of(outlines), column.offsets, outlines, visible)


def settled(columns: Columns) -> Columns:
    """The columns with every box counted as fully visible again, for the next stage of ops."""
    result = dict(columns)
    for name, column in columns.items():
        if isinstance(column, FittedBoxes):
            whole = np.ones(len(column.values))
            result[name] = FittedBoxes(column, column.polygons, column.shares, whole)
        elif isinstance(column, MovedBoxes):
            result[name] = Ragged(column.values, column.offsets)
    return result


def check_finite(name: str, boxes: Ragged) -> None:
    """Fail the rows that have a box with NaN or an infinity."""
    if not (finite := np.isfinite(boxes.values).all(axis=1)).all():
        cause = f"{name!r} has a coordinate that is not a finite number"
        refuse(boxes.rows_with(~finite), lambda row: FormatError(cause))


def visibility(boxes: Ragged) -> Floats:
    """The share of each box's area that clipping has left."""
    return boxes.visible if isinstance(boxes, MovedBoxes) else np.ones(len(boxes.values))


def regrouped(columns: Columns, count: int, kinds: Kinds) -> Columns:
    """Merge every `count` consecutive rows into one with all their objects, as a mosaic needs."""
    result, firsts = dict(columns), slice(None, None, count)
    for name in [name for name in columns if kinds[name] == RELATIONS]:
        column, boxes = ragged(result, name, kinds), boxes_of(result, kinds)
        assert boxes is not None
        earlier = boxes.offsets[column.owners] - boxes.offsets[column.owners // count * count]
        result[name] = Ragged(column.values + earlier[:, None] * [1, 0, 1], column.offsets)
    for name, own in result.items():
        if isinstance(own, Grouped):
            result[name] = own.pick(slice(None), own.offsets[firsts].copy(), firsts)
        else:
            rows = rows_of(own)
            result[name] = [_joined(rows[i : i + count]) for i in range(0, len(rows), count)]
    return result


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
    boxes = check_counts(columns, kinds)
    marked = Ragged(marks, boxes.offsets)
    for track in tracks.values():
        if track.kind.per_box:
            check_count(track.name, track.frames, boxes)
            track.select_frames(marked)
    for name, column in columns.items():
        if kinds[name] == RELATIONS:
            columns[name] = _kept_relations(ragged(columns, name, kinds), marked)
        elif not kinds[name].per_box:
            continue
        elif isinstance(column, Grouped):
            columns[name] = column.select(marks)
        else:
            rows = rows_of(column)
            columns[name] = [_kept_items(items, marked[row]) for row, items in enumerate(rows)]


def _kept_items(items: Array | Sequence[object], marks: Flags) -> Array | list[object]:
    if isinstance(items, np.ndarray):
        return items[marks]
    return [item for item, mark in zip(items, marks, strict=True) if mark]


def check_counts(columns: Columns, kinds: Kinds) -> Ragged:
    """Fail the rows in which a per-box field lacks an item for each box. Returns the boxes."""
    boxes = boxes_of(columns, kinds)
    assert boxes is not None
    for name, column in columns.items():
        if not kinds[name].per_box:
            continue
        if isinstance(column, Grouped):
            check_count(name, column.lengths, boxes)
        else:
            counts = [len(items) if hasattr(items, "__len__") else -1 for items in rows_of(column)]
            check_count(name, np.array(counts), boxes)
    return boxes


def check_count(name: str, counts: Integers, boxes: Ragged) -> None:
    """Fail the rows for which `counts`, of the field `name`, is not the number of boxes."""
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
        relations.rows_with(dangling),
        lambda row: FormatError("a relation names a box that does not exist"),
    )
    first = marked.offsets[owners, None]
    kept_before = offsets_of(marked.values)
    values = relations.values.copy()
    values[:, ::2] = kept_before[first + ends] - kept_before[first]
    return Ragged(values, relations.offsets).select(marked.values[first + ends].all(axis=1))
