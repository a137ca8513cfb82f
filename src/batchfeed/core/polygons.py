"""Objects' polygons. A move only updates a matrix, so each mask is drawn once, at the end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core import geometry
from batchfeed.core.columns import Grouped, Ragged, Selector, numeric, offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array, Flags, Floats, Integers

_EVERYWHERE = geometry.outlines_of(np.array([[-1, -1, 1, 1]]) * 2.0**20)
_FORMS = "polygons are (N, V, 2), or for each object its vertices or a list of such parts"


class Hulls(NamedTuple):
    """The box around what shows of each object, its share of the whole object, and its area."""

    boxes: Floats
    shares: Floats
    areas: Floats


@dataclass(frozen=True)
class Polygons:
    """The polygons of N objects. An object is the union of its parts.

    Attributes:
        vertices: float32 (V, 2), as the source gave them. A vertex that is NaN ends a part.
        spans: Where each object's vertices start and stop.
        matrices: From each object's vertices to the picture.
        windows: (N, corners, 2): the convex part of the picture that no crop has cut off.
        pixelated: Marks the objects that are drawn at the source's size first, and then moved.
    """

    vertices: Array
    spans: Integers
    matrices: Floats
    windows: Floats
    pixelated: Flags

    @classmethod
    def of(
        cls, vertices: Array, offsets: Integers, sizes: Array | None = None, pixelated: bool = False
    ) -> Polygons:
        """Object i has `vertices[offsets[i]:offsets[i + 1]]`, in a picture of `sizes[i]`."""
        count = len(offsets) - 1
        if sizes is None:
            windows = _EVERYWHERE.repeat(count, axis=0)
        else:
            windows = geometry.outlines_of(np.column_stack([0 * sizes, sizes[:, ::-1]]))
        return cls(
            np.ascontiguousarray(vertices, np.float32).reshape(-1, 2),
            np.column_stack([offsets[:-1], offsets[1:]]),
            geometry.identity(count),
            windows,
            np.full(count, pixelated),
        )

    @classmethod
    def of_corners(cls, corners: Array) -> Polygons:
        """Make N polygons of K corners each, from an (N, K, 2) array."""
        return cls.of(corners, np.arange(len(corners) + 1) * corners.shape[1])

    @classmethod
    def joined(cls, parts: Sequence[Polygons]) -> Polygons:
        pools = {id(part.vertices): part.vertices for part in parts}
        starts = dict(zip(pools, offsets_of([*map(len, pools.values())]), strict=False))
        corners = np.arange(max(part.windows.shape[1] for part in parts))
        return cls(
            parts[0].vertices if len(pools) == 1 else np.concatenate([*pools.values()]),
            np.concatenate([part.spans + starts[id(part.vertices)] for part in parts]),
            np.concatenate([part.matrices for part in parts]),
            np.concatenate([part.windows.take(corners, axis=1, mode="clip") for part in parts]),
            np.concatenate([part.pixelated for part in parts]),
        )

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.vertices, self.spans, self.matrices, self.windows, self.pixelated

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, objects: Selector) -> Polygons:
        return Polygons(self.vertices, *(array[objects] for array in self._arrays[1:]))

    def replaced(self, marks: Flags, others: Polygons) -> Polygons:
        """A copy in which the marked objects are replaced, in order, by `others`."""
        places = np.where(marks, len(self) + marks.cumsum() - 1, np.arange(len(self)))
        return Polygons.joined([self, others])[places]

    def moved(self, matrices: Floats, sizes: Integers) -> Polygons:
        """Transform each object by its own matrix, and clip it to its picture's new size."""
        windows, _ = _native.move_outlines(self.windows, matrices, sizes)
        return replace(self, matrices=geometry.compose(matrices, self.matrices), windows=windows)

    def extents(self, axes: Floats | None = None) -> Hulls:
        """Measure what shows of each object. `axes` turn each box: its x runs along that vector."""
        axes = np.tile([1.0, 0.0], (len(self), 1)) if axes is None else np.ascontiguousarray(axes)
        table = _native.polygon_extents(self._arrays, axes)
        return Hulls(table[:, :4], table[:, 4], table[:, 5])

    def padded(self) -> Array:
        """The visible vertices, as float32 (N, V, 2), with NaN between parts and after the last."""
        values, offsets = _native.polygon_vertices(self._arrays)
        lengths = np.diff(offsets)
        result = np.full((len(self), lengths.max(initial=0), 2), np.nan, np.float32)
        result[np.arange(result.shape[1]) < lengths[:, None]] = values.reshape(-1, 2)
        return result

    def runs(self) -> Ragged:
        """Each object's pixels, as runs (row, start, stop) in reading order."""
        values, offsets = _native.polygon_runs(self._arrays)
        return Ragged(values.reshape(-1, 3), offsets)

    def draw(self, output: Array, planes: Integers, values: Integers | None = None) -> Array:
        """Fill each object in turn with its value, or 1, in its plane of a (P, H, W) array."""
        values = np.ones(len(self), np.int64) if values is None else values
        _native.draw_polygons(self._arrays, planes, values, output)
        return output


def outlines_of_runs(runs: Ragged) -> Ragged:
    """For each object, the vertices of parts that cover exactly its `runs`."""
    values = np.ascontiguousarray(runs.values, np.int32)
    vertices, offsets = _native.outlines_of_runs(values, runs.offsets)
    return Ragged(vertices.reshape(-1, 2), offsets)


def as_padded(objects: Any) -> Array:
    """One sample's polygons, in any form that users give them, as float32 (N, V, 2)."""
    if (array := numeric(objects)) is not None and array.ndim == 3 and array.shape[2] == 2:
        return array.astype(np.float32, copy=False)
    listed = [_vertices(one) for one in _items(objects)]
    result = np.full((len(listed), max(map(len, listed), default=0), 2), np.nan, np.float32)
    for row, vertices in zip(result, listed, strict=True):
        row[: len(vertices)] = vertices
    return result


def _items(value: Any) -> Any:
    if not isinstance(value, (list, tuple)) and not getattr(value, "ndim", 0):
        raise FormatError(f"{_FORMS}, not {type(value).__name__}")
    return value


def _vertices(value: Any) -> Array:
    array = numeric(_items(value))
    if array is None or array.ndim > 2 or (array.ndim == 2 and array.shape[1] >= 6):
        gap = np.full((1, 2), np.nan)
        return np.concatenate([piece for part in value for piece in (_vertices(part), gap)])[:-1]
    if array.size % 2 or (array.size and array.shape[1:] not in ((), (2,))):
        raise FormatError(f"{_FORMS}, but one is shaped {array.shape}")
    return array.reshape(-1, 2)


@dataclass(eq=False)
class PolygonColumn(Grouped):
    """The field `polygons`. A row is (N, V, 2)."""

    polygons: Polygons
    offsets: Integers

    @classmethod
    def of(cls, rows: Sequence[Array]) -> PolygonColumn:
        """Make the column from each sample's (N, V, 2) array, as `as_padded` gives it."""
        counts = [len(row) for row in rows]
        lengths = np.repeat([row.shape[1] for row in rows], counts)
        vertices = np.concatenate([row.reshape(-1, 2) for row in rows])
        return cls(Polygons.of(vertices, offsets_of(lengths)), offsets_of(counts))

    def __getitem__(self, row: int) -> Array:
        return self.polygons[self.offsets[row] : self.offsets[row + 1]].padded()

    def pick(self, items: Selector, offsets: Integers, rows: Selector) -> PolygonColumn:
        return PolygonColumn(self.polygons[items], offsets)

    def join(self, others: Sequence[Any]) -> PolygonColumn:
        parts = [self, *others]
        offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
        return PolygonColumn(Polygons.joined([part.polygons for part in parts]), offsets)

    def moved(self, matrices: Floats, sizes: Integers) -> PolygonColumn:
        """Transform each row's objects by its matrix, and clip them to its new size."""
        owners = self.owners
        return PolygonColumn(self.polygons.moved(matrices[owners], sizes[owners]), self.offsets)


@dataclass(eq=False)
class PolygonMasks(PolygonColumn):
    """Instance masks that are not drawn yet, on canvases of `sizes`. A row is uint8 (N, H, W)."""

    sizes: Integers

    def __getitem__(self, row: int) -> Array:
        masks = np.zeros((1, self.lengths[row], *self.sizes[row]), np.uint8)
        return np.asarray(self.draw(masks, slice(row, row + 1))[0])

    def shapes(self) -> Integers:
        return np.column_stack([self.lengths, self.sizes])

    def pick(self, items: Selector, offsets: Integers, rows: Selector) -> PolygonMasks:
        return PolygonMasks(self.polygons[items], offsets, self.sizes[rows])

    def join(self, others: Sequence[Any]) -> PolygonMasks:
        joined, sizes = super().join(others), [part.sizes for part in (self, *others)]
        return PolygonMasks(joined.polygons, joined.offsets, np.concatenate(sizes))

    def moved(self, matrices: Floats, sizes: Integers) -> PolygonMasks:
        return PolygonMasks(super().moved(matrices, sizes).polygons, self.offsets, sizes)

    def draw(self, output: Array, rows: slice) -> Array:
        """Set the objects of a run of rows to 1 in a (rows, N, H, W) array."""
        part, (count, depth, height, width) = self.part(rows), output.shape
        planes = np.flatnonzero(np.arange(depth) < part.lengths[:, None])
        part.polygons.draw(output.reshape(count * depth, height, width), planes)
        return output

    def union(self) -> Array:
        """(rows, H, W) uint8, as large as the largest canvas: 1 where a row has any object."""
        planes = np.zeros((len(self), *self.sizes.max(axis=0)), np.uint8)
        return self.polygons.draw(planes, self.owners)

    def hulls(self) -> tuple[Array, Integers]:
        """The box around each object's pixels, or zeros if it has none, and their number."""
        runs = self.polygons.runs()
        (rows, starts, stops), shown = runs.values.T, runs.lengths > 0
        boxes, first = np.zeros((len(runs), 4), np.float32), runs.offsets[:-1][shown]
        boxes[shown, :2] = np.minimum.reduceat(np.column_stack([starts, rows]), first)
        boxes[shown, 2:] = np.maximum.reduceat(np.column_stack([stops, rows + 1]), first)
        return boxes, np.diff(offsets_of(stops - starts)[runs.offsets])

    def without(self, cover: PolygonMasks) -> PolygonMasks:
        """These masks, less the pixels of the objects in the same row of `cover`."""
        height, width = np.maximum(self.sizes, cover.sizes).max(axis=0) + 1

        def along_one_line(runs: Ragged, owners: Integers) -> Integers:
            line = (owners[runs.owners] * height + runs.values[:, 0]) * width
            return np.asarray(line[:, None] + runs.values[:, 1:])

        own = self.polygons.runs()
        spans = along_one_line(own, self.owners)
        gaps = _gaps(along_one_line(cover.polygons.runs(), cover.owners))
        first = gaps[:, 1].searchsorted(spans[:, 0], "right")
        counts = gaps[:, 0].searchsorted(spans[:, 1]) - first
        cuts = offsets_of(counts)
        run = np.arange(len(spans)).repeat(counts)
        left = gaps[np.arange(cuts[-1]) + (first - cuts[:-1])[run]]
        left = left.clip(spans[run, :1], spans[run, 1:]) % width
        runs = Ragged(np.column_stack([own.values[run, 0], left]), cuts[own.offsets])
        outlines = outlines_of_runs(runs)
        polygons = Polygons.of(outlines.values, outlines.offsets, self.sizes[self.owners])
        return PolygonMasks(polygons, self.offsets, self.sizes)


def _gaps(spans: Integers) -> Integers:
    """The (start, stop) of each stretch of the line that none of `spans` covers."""
    starts, stops = np.sort(spans, axis=0).T
    gaps = np.column_stack([np.append(0, stops), np.append(starts, np.iinfo(np.int64).max)])
    return np.asarray(gaps[gaps[:, 0] < gaps[:, 1]])
