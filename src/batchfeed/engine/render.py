"""Rendering a planned `Program` into batches: the one place where a step's pixels are made."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.pictures import open_track
from batchfeed.collate import Append, Pad
from batchfeed.core.columns import Column, offsets_of, rows_of
from batchfeed.core.errors import naming_field, raise_faults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import Kind
from batchfeed.core.polygons import PolygonColumn
from batchfeed.core.program import Program
from batchfeed.core.tracks import Track, with_all_axes
from batchfeed.core.types import Array, Sample
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.join import join
from batchfeed.engine.layout import Shapes


@dataclass(frozen=True)
class Renderer:
    """The native back end, with the threads and the memory that it is to use."""

    executor: Executor
    buffers: Buffers
    reduced_decode: bool
    index: _native.EntryIndex | None = None
    postpones: Callable[[Track], bool] | None = None  # the tracks that a device will mix

    def fill(self, outputs: list[Array], track: Track, planar: bool, padding: float = 0) -> None:
        """Run a track's instructions, writing its rows along the first axes of `outputs`."""
        if bfloat16 := track.stored == "bfloat16":
            outputs = [output.view(np.uint16) for output in outputs]
        faults = _native.render(
            self.executor.lane,
            track.pictures,
            track.instructions,
            [with_all_axes(output, track.kind) for output in outputs],
            planar=planar,
            bfloat16=bfloat16,
            padding=padding,
            allow_reduction=self.reduced_decode,
            cache=self.executor.cache(_native.PixelCache),
            index=self.index,
        )
        if faults:
            with naming_field(track.name, track.files):
                raise_faults(faults)


def render(program: Program, shapes: Shapes, renderer: Renderer) -> dict[str, list[Any]]:
    """Make the batches. Returns, for each field of `shapes`, its value in each batch."""
    fields = dict(shapes.made)
    for name, layout in shapes.layouts.items():
        track, planar = program.tracks.get(name), program.planar(name)
        if track is None:
            fields[name] = join(program.columns[name], layout, shapes, renderer.buffers)
        elif name in shapes.blocks:
            shape, dtype = shapes.blocks[name][0]
            renderer.executor.before_allocating(math.prod(shape) * dtype.itemsize)
            outputs = renderer.buffers.several(shapes.blocks[name])
            padding = layout.padding(outputs[0].dtype) if isinstance(layout.rule, Pad) else 0
            renderer.fill(outputs, track, planar, padding)
            fields[name] = list(_cut(outputs, shapes.batches))
        elif track.as_given is not None and not planar:
            fields[name] = join(track.as_given, layout, shapes, renderer.buffers)
        else:
            assert isinstance(layout.rule, Append)
            arrays = _rows(track, planar, renderer, for_batch=True)
            fields[name] = [arrays[batch] for batch in shapes.batches]
    return fields


def _cut(outputs: list[Array], batches: Sequence[slice]) -> Iterator[Array]:
    """Each batch's rows, from arrays that hold whole batches end to end."""
    remaining, start, stop = iter(outputs), 0, 0
    for batch in batches:
        if batch.stop > stop:
            output = next(remaining)
            start, stop = stop, stop + len(output)
        is_whole = batch.start == start and batch.stop == stop
        yield output if is_whole else output[batch.start - start : batch.stop - start]


def samples(program: Program, renderer: Renderer) -> list[Sample]:
    """Render each row as a dict, whose arrays are its own and may be changed."""
    values = {
        name: _rows(program.tracks[name], program.planar(name), renderer)
        if name in program.tracks
        else _own_rows(program.columns[name])
        for name in program.names
    }
    return [{name: rows[row] for name, rows in values.items()} for row in range(program.rows)]


def restarted(program: Program, renderer: Renderer) -> Program:
    """Render the pictures, and return a program that starts from those pixels, as mixing needs."""
    tracks = dict(program.tracks)
    for name, track in program.tracks.items():
        if renderer.postpones and renderer.postpones(track):
            continue
        if track.decoded is None or track.instructions or track.kind.per_box:
            unconverted = track.copy()
            unconverted.stored = None
            column = _column(unconverted, False, renderer)
            fresh = open_track(name, column, renderer.executor, track.kind)
            assert fresh is not None
            fresh.stored = track.stored
            tracks[name] = fresh
    return replace(program, tracks=tracks)


def as_columns(program: Program, kinds: Collection[Kind], renderer: Renderer) -> Program:
    """The program with its pictures of these kinds made into plain columns, for NumPy."""
    made = {
        name: _column(track, program.planar(name), renderer)
        for name, track in program.tracks.items()
        if track.kind in kinds
    }
    tracks = {name: track for name, track in program.tracks.items() if name not in made}
    return replace(program, tracks=tracks, columns={**program.columns, **made})


def _rows(track: Track, planar: bool, renderer: Renderer, for_batch: bool = False) -> list[Array]:
    """Render each row into an array of its own."""
    dtypes = [track.dtype(row) for row in range(len(track.size))]
    if for_batch:
        dtypes = list(map(track.kind.batch_dtype, dtypes))
    arrays = list(map(renderer.buffers.empty, map(tuple, track.shapes(planar).tolist()), dtypes))
    renderer.fill([array[None] for array in arrays], track, planar)
    return arrays


def _column(track: Track, planar: bool, renderer: Renderer) -> Column:
    """Render all rows: into one array if they are alike, and else into a list."""
    if track.as_given is not None and not planar:
        return track.as_given
    shapes = track.shapes(planar)
    if not track.is_uniform():
        if np.ptp(track.dtypes):
            return _rows(track, planar, renderer)
        ends = offsets_of(shapes.prod(axis=1)).tolist()
        block = renderer.buffers.empty((ends[-1],), track.dtype(0))
        places = zip(pairwise(ends), shapes.tolist(), strict=True)
        arrays = [block[start:stop].reshape(shape) for (start, stop), shape in places]
        renderer.fill([array[None] for array in arrays], track, planar)
        return arrays
    output = renderer.buffers.empty((len(shapes), *shapes[0].tolist()), track.dtype(0))
    renderer.fill([output], track, planar)
    return output


def _own_rows(column: Column) -> list[Any]:
    rows = rows_of(column)
    return rows if isinstance(column, PolygonColumn) else list(map(_unshared, rows))


def _unshared(value: Any) -> Any:
    """A copy of anything that a function could change in place, and with it the source."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is list:
        return [_unshared(item) for item in value]
    if type(value) is dict:
        return {key: _unshared(item) for key, item in value.items()}
    return value
