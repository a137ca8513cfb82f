"""Instance masks as COCO stores them, polygons or run lengths, and how they become pixels.

The pixels equal those of pycocotools: vertices are snapped to a grid five times finer than the
image, edges are walked on that grid, and the inside changes wherever an edge crosses the middle
of a column of pixels.
"""

from __future__ import annotations

import reprlib
from array import array
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.annotated import values

_GRID = 5
_MAX_COORDINATE = 1 << 18  # drawing an edge takes memory in proportion to its length


def snapped(coordinates: Array) -> Array:
    """Pixel coordinates on the fine grid, in the narrowest type that holds them."""
    grid: Array = (_GRID * coordinates + 0.5).astype(np.int32)
    return grid.astype(np.int16) if np.abs(grid).max(initial=0) < 1 << 15 else grid


def expand_runs(text: str) -> Integers:
    """The run lengths in COCO's compressed form.

    Each character, less 48, holds five bits of a signed number, low bits first, and a sixth that
    says more follow. From the fourth on, a number is the difference to the run two before it.
    """
    codes = np.frombuffer(text.encode(errors="replace"), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0) + 1
    lengths = np.diff(ends, prepend=0)
    is_whole = len(ends) and ends[-1] == len(codes) and lengths.max() <= 12
    if not is_whole or ((codes < 0) | (codes > 63)).any():
        raise FormatError("its counts are not a compressed run-length string")
    shifts = 5 * (np.arange(len(codes)) - np.repeat(ends - lengths, lengths))
    runs: Integers = np.add.reduceat((codes & 31) << shifts, ends - lengths)
    runs -= (codes[ends - 1] & 16) << (5 * lengths - 4)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


class OutlineBuilder:
    """Collects the arrays of `Outlines`, one object after another."""

    def __init__(self) -> None:
        self._pending = array("d")  # snapped in bulk, which makes them four times smaller
        self._snapped = array("h")
        self._stray: int | None = None  # the first coordinate that is out of range
        self._vertex_counts, self._polygon_counts = array("q"), array("q")
        self._runs, self._run_counts = array("q"), array("q")

    def add(self, segmentation: Any) -> None:
        """Add nothing, a polygon, a list of polygons or run lengths, as COCO writes them."""
        polygons, runs = len(self._vertex_counts), len(self._runs)
        if isinstance(segmentation, list) and segmentation:
            for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
                self._add_polygon(polygon)
        elif isinstance(segmentation, dict) and segmentation:
            self._add_runs(segmentation)
        elif segmentation:
            found = reprlib.repr(segmentation)
            raise FormatError(f"segmentation must be polygons or run lengths, not {found}")
        self._polygon_counts.append(len(self._vertex_counts) - polygons)
        self._run_counts.append(len(self._runs) - runs)

    def _add_polygon(self, polygon: Any) -> None:
        values.extend(self._pending, "a polygon", polygon)
        if len(polygon) % 2:
            raise FormatError(f"a polygon must be pairs of x and y, not {len(polygon)} numbers")
        if polygon:
            self._vertex_counts.append(len(polygon) // 2)
        if len(self._pending) > 1 << 14:
            self._snap()

    def _add_runs(self, entry: dict[str, Any]) -> None:
        height, width = values.stated_size(*values.numbers("size", values.member(entry, "size"), 2))
        counts = values.member(entry, "counts")
        is_text = isinstance(counts, str)
        runs = expand_runs(counts) if is_text else np.array(values.numbers("counts", counts))
        if not ((runs >= 0) & (runs <= height * width)).all() or (runs % 1).any():
            raise FormatError("its mask has a run that is negative, fractional or too long")
        if runs.sum() != height * width:
            raise FormatError(
                f"the runs of its {width}x{height} mask cover {int(runs.sum())} pixels, "
                f"not {height * width}"
            )
        self._runs.extend((height, width))
        self._runs.frombytes(runs.astype(np.int64).tobytes())

    def _snap(self) -> None:
        coordinates = np.array(self._pending)
        del self._pending[:]
        stray = ~(np.abs(coordinates) <= _MAX_COORDINATE)
        if self._stray is None and stray.any():
            self._stray = len(self._snapped) + int(stray.argmax())
        grid = snapped(np.where(stray, 0, coordinates))
        if grid.itemsize > self._snapped.itemsize:
            self._snapped = array("i", self._snapped)
        self._snapped.frombytes(grid.astype(self._snapped.typecode).tobytes())

    def arrays(self, fault: Callable[[int, str], Fault]) -> dict[str, Array]:
        """Nothing if no object has an outline. `fault` places a cause at an object's number."""
        if not self._vertex_counts and not self._runs:
            return {}
        self._snap()
        vertex_offsets, first = offsets_of(self._vertex_counts), offsets_of(self._polygon_counts)
        if self._stray is not None:
            polygon = vertex_offsets.searchsorted(self._stray // 2, "right") - 1
            cause = f"a polygon has a coordinate that is not within {_MAX_COORDINATE} pixels of 0"
            raise FormatError.of(fault(int(first.searchsorted(polygon, "right")) - 1, cause))
        runs = np.array(self._runs, np.int64)
        return {
            "vertices": np.asarray(self._snapped).reshape(-1, 2),
            "vertex_offsets": vertex_offsets,
            "polygon_offsets": first,
            "runs": runs.astype(np.int32) if runs.max(initial=0) < 1 << 31 else runs,
            "run_offsets": offsets_of(self._run_counts),
        }


class Outlines:
    """The outlines of numbered objects.

    Args:
        arrays: `vertices` (V, 2) on the fine grid; `vertex_offsets`, which cut those into polygons;
            `polygon_offsets`, which deal the polygons to the objects; and optionally `runs` with
            `run_offsets`, where an object has nothing, or a height, a width and its run lengths.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._polygons = Ragged(arrays["vertices"], arrays["vertex_offsets"])
        self._first = arrays["polygon_offsets"]
        self._runs = Ragged(arrays["runs"], arrays["run_offsets"]) if "runs" in arrays else None

    def missing(self, objects: Integers) -> Flags:
        """Which of `objects` have no outline."""
        missing: Flags = self._first[objects] == self._first[objects + 1]
        if self._runs is not None:
            missing &= self._runs.offsets[objects] == self._runs.offsets[objects + 1]
        return missing

    def draw(self, objects: Integers, height: int, width: int) -> Array:
        """(N, height, width) uint8: 1 inside each object."""
        masks = np.zeros((len(objects), height, width), np.uint8)
        owned = [range(self._first[i], self._first[i + 1]) for i in objects.tolist()]
        chosen = np.array([polygon for polygons in owned for polygon in polygons], np.int64)
        changes = _crossings(self._polygons.take(chosen), height, width)
        for polygon, owner in enumerate(np.repeat(np.arange(len(owned)), list(map(len, owned)))):
            _paint(masks[owner], changes[polygon])
        for mask, number in zip(masks, objects.tolist(), strict=True):
            if self._runs is not None and len(runs := self._runs[number]):
                if (runs[0], runs[1]) != (height, width):
                    raise FormatError(
                        f"it is {width}x{height} pixels, but has a mask of {runs[1]}x{runs[0]}",
                        kind="size",
                    )
                ends = runs[2:].cumsum(dtype=np.int64)
                _paint(mask, ends[: len(ends) // 2 * 2])
        return masks


def _crossings(polygons: Ragged, height: int, width: int) -> Ragged:
    """For each polygon, the sorted places where the inside changes, counted down the columns."""
    start = polygons.values.astype(np.int64)
    following = np.arange(1, len(start) + 1)
    following[polygons.offsets[1:] - 1] = polygons.offsets[:-1]
    end = start[following]

    # Each edge is walked along its longer axis, from the lower end.
    steep = np.abs(end - start).argmax(axis=1).astype(bool)
    start, end = (np.where(steep[:, None], ends[:, ::-1], ends) for ends in (start, end))
    backward = (start[:, 0] > end[:, 0])[:, None]
    low, high = np.where(backward, end, start), np.where(backward, start, end)
    length, rise = (high - low).T
    edge = np.repeat(np.arange(len(low)), length + 1)
    step = np.arange(len(edge)) - offsets_of(length + 1)[edge]
    along = low[edge, 0] + step
    across = (low[edge, 1] + (rise / np.maximum(length, 1))[edge] * step + 0.5).astype(np.int64)
    x = np.where(steep[edge], across, along)

    at = np.flatnonzero((x[1:] != x[:-1]) & (step[1:] > 0))
    column, phase = np.divmod(np.minimum(x[at], x[at + 1]), _GRID)
    counts = (phase == _GRID // 2) & (column >= 0) & (column < width)
    at, column = at[counts], column[counts]
    y = np.where(steep[edge[at]], along[at], np.minimum(across[at], across[at + 1]))
    places = column * height + np.clip((y + _GRID // 2) // _GRID, 0, height)
    owners = polygons.owners[edge[at]]
    lengths = np.bincount(owners, minlength=len(polygons))
    return Ragged(places[np.lexsort((places, owners))], offsets_of(lengths))


def _paint(mask: Array, changes: Integers) -> None:
    """Set the pixels from each even-numbered change to the next, counting down the columns."""
    if len(changes):
        height = len(mask)
        left, right = changes[0] // height, -(-changes[-1] // height)
        runs = np.diff(changes, prepend=left * height, append=right * height)
        pixels = np.repeat((np.arange(len(runs)) & 1).astype(np.uint8), runs)
        mask[:, left:right] |= pixels.reshape(right - left, height).T
