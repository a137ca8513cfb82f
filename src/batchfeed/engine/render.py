"""Making a track's pixels, straight into the arrays that users get."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from batchfeed import _native
from batchfeed.codecs.pictures import open_track
from batchfeed.collate import Append, Pad
from batchfeed.core.columns import Column
from batchfeed.core.errors import naming_field, raise_faults
from batchfeed.core.executor import Executor
from batchfeed.core.fields import batch_dtype
from batchfeed.core.tracks import Track, with_all_axes
from batchfeed.core.types import Array, Integers
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.layout import Layout


@dataclass(frozen=True)
class Renderer:
    executor: Executor
    buffers: Buffers
    reduced_decode: bool
    index: _native.EntryIndex | None = None

    def open(self, name: str, column: Column) -> Track | None:
        return open_track(name, column, self.executor)

    def rows(self, track: Track, for_batch: bool = False) -> list[Array]:
        """An array of its own for each row."""
        dtypes = [track.dtype(row) for row in range(len(track.size))]
        if for_batch:
            dtypes = [batch_dtype(track.name, dtype) for dtype in dtypes]
        arrays = list(map(np.empty, track.shapes().tolist(), dtypes))
        self._render(track, [array[None] for array in arrays])
        return arrays

    def column(self, track: Track) -> Column:
        """All rows: in one array if they are alike, and else in a list."""
        if track.untouched and isinstance(track.decoded, np.ndarray):
            return track.decoded
        shapes = track.shapes()
        if not _alike(track, shapes):
            return self.rows(track)
        output = self.buffers.empty((len(shapes), *shapes[0].tolist()), track.dtype(0))
        self._render(track, [output])
        return output

    def batches(
        self, track: Track, layout: Layout, batches: list[slice]
    ) -> list[Array | list[Array]]:
        """The track's part of each batch."""
        if isinstance(layout.rule, Append):
            arrays = self.rows(track, for_batch=True)
            return [arrays[batch] for batch in batches]
        shapes = track.shapes()
        alike = _alike(track, shapes)
        spans = [slice(0, len(shapes))] if alike else batches
        # Rows that were only borrowed for mixing get arrays that nobody will look at.
        spans = [*spans, *(slice(row, row + 1) for row in range(spans[-1].stop, len(shapes)))]
        outputs = [
            self.buffers.empty(
                (span.stop - span.start, *layout.shape(shapes, span)), _dtype(track, layout, span)
            )
            for span in spans
        ]
        padding = layout.padding(outputs[0].dtype) if isinstance(layout.rule, Pad) else 0
        self._render(track, outputs, padding)
        return [outputs[0][batch] for batch in batches] if alike else [*outputs[: len(batches)]]

    def _render(self, track: Track, outputs: list[Array], padding: float = 0) -> None:
        if bfloat16 := track.stored == "bfloat16":
            outputs = [output.view(np.uint16) for output in outputs]
        faults = _native.render(
            self.executor.lane,
            track.pictures,
            track.instructions,
            [with_all_axes(output, track.kind) for output in outputs],
            planar=track.planar,
            bfloat16=bfloat16,
            padding=padding,
            allow_reduction=self.reduced_decode,
            cache=getattr(self.executor.pixel_cache, "native", None),
            index=self.index,
        )
        if faults:
            with naming_field(track.name, track.files):
                raise_faults(faults)


def _alike(track: Track, shapes: Integers) -> bool:
    return bool((shapes == shapes[0]).all() and (track.dtypes == track.dtypes[0]).all())


def _dtype(track: Track, layout: Layout, batch: slice) -> np.dtype[np.generic]:
    """The one dtype of a batch. Channels cannot be padded either."""
    rows = np.arange(batch.start, batch.stop)
    if track.framed and track.frames[batch].any():
        rows = rows[track.frames[batch] > 0]
    first = int(rows[0])
    dtype = batch_dtype(track.name, track.dtype(first))
    for row in rows[track.dtypes[rows] != track.dtypes[first]].tolist():
        if batch_dtype(track.name, track.dtype(row)) != dtype:
            raise layout.mismatch((first, row), (track.dtype(first), track.dtype(row)))
    for row in rows[track.channels[rows] != track.channels[first]].tolist():
        found = (f"{track.channels[first]} channels", f"{track.channels[row]} channels")
        raise layout.mismatch((first, row), found)
    return dtype
