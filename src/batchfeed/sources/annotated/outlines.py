"""Instance masks as COCO stores them: polygons on the grid of pycocotools, or run lengths."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.errors import Fault, FormatError, RowFaults
from batchfeed.core.polygons import Polygons, outlines_of_runs
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.annotated import values

DRAWN_FROM = ("vertices", "vertex_offsets", "polygon_offsets", "runs", "run_offsets")
_GRID = 5
_MAX_COORDINATE = 1 << 18  # drawing an edge takes memory in proportion to its length


def snapped(coordinates: Array) -> Array:
    """Pixel coordinates on the fine grid, in the narrowest type that holds them."""
    grid: Array = (_GRID * coordinates + 0.5).astype(np.int32)
    return grid.astype(np.int16) if np.abs(grid).max(initial=0) < 1 << 15 else grid


def _narrowed(coordinates: Array) -> Array:
    """Pixel coordinates as float32, rounded so that they are `snapped` to the same places."""
    narrow: Array = coordinates.astype(np.float32)
    off = snapped(narrow.astype(np.float64)) != snapped(coordinates)
    towards = np.copysign(np.inf, coordinates[off] - narrow[off]).astype(np.float32)
    narrow[off] = np.nextafter(narrow[off], towards)
    return narrow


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


def checked_runs(size: Any, counts: str | Array) -> Integers:
    """A mask's height, its width and its run lengths."""
    height, width = values.stated_size(*values.numbers("size", size, 2))
    runs = expand_runs(counts) if isinstance(counts, str) else counts
    is_within = runs.min(initial=0) >= 0 and runs.max(initial=0) <= height * width
    if not is_within or (runs != runs.astype(np.int64)).any():
        raise FormatError("its mask has a run that is negative, fractional or too long")
    if runs.sum() != height * width:
        raise FormatError(
            f"the runs of its {width}x{height} mask cover {int(runs.sum())} pixels, "
            f"not {height * width}"
        )
    return np.concatenate([(height, width), runs]).astype(
        np.int32 if height * width < 1 << 31 else np.int64
    )


class OutlineBuilder:
    """Collects the arrays of `Outlines`. `fault` places a cause at an object's number."""

    def __init__(self, fault: Callable[[int, str], Fault]) -> None:
        self._fault = fault
        self._vertices, self._runs = array("h"), array("i")
        self._vertex_counts, self._polygon_counts, self._run_counts = (array("i") for _ in "123")

    def add(
        self,
        coordinates: Array,
        lengths: Integers,
        counts: Sequence[int] | Integers,
        runs: Mapping[int, Integers],
    ) -> None:
        """Add the next objects.

        Args:
            coordinates: The x and y of all their polygons, of which each has `lengths`.
            counts: The number of polygons of each object.
            runs: The `checked_runs` of those that have any, by their place in `counts`.
        """
        offsets = offsets_of(counts)

        def refuse(polygon: Any, cause: str) -> FormatError:
            place = int(offsets.searchsorted(polygon, "right")) - 1
            return FormatError.of(self._fault(len(self._run_counts) + place, cause))

        for odd in np.flatnonzero(lengths & 1):
            raise refuse(odd, f"a polygon must be pairs of x and y, not {lengths[odd]} numbers")
        if not (is_near := np.abs(coordinates) <= _MAX_COORDINATE).all():
            cause = f"a polygon has a coordinate that is not within {_MAX_COORDINATE} pixels of 0"
            raise refuse(lengths.cumsum().searchsorted(is_near.argmin(), "right"), cause)
        self._vertices = _extended(self._vertices, snapped(coordinates))
        run_counts = np.zeros(len(counts), np.int32)
        for place, own in runs.items():
            self._runs, run_counts[place] = _extended(self._runs, own), len(own)
        _extended(self._vertex_counts, (lengths[lengths > 0] // 2).astype(np.int32))
        _extended(self._polygon_counts, np.diff(offsets_of(lengths > 0)[offsets]).astype(np.int32))
        _extended(self._run_counts, run_counts)

    def arrays(self) -> dict[str, Array]:
        """Nothing if no object has an outline."""
        if not self._vertices and not self._runs:
            return {}
        return {
            "outlined": np.logical_or(self._polygon_counts, self._run_counts),
            "vertices": np.asarray(self._vertices).reshape(-1, 2),
            "vertex_offsets": offsets_of(self._vertex_counts),
            "polygon_offsets": offsets_of(self._polygon_counts),
            "runs": np.asarray(self._runs),
            "run_offsets": offsets_of(self._run_counts),
        }


def _extended(numbers: array[int], more: Array) -> array[int]:
    """`numbers` with more of them: in place, unless they need a wider type."""
    if more.itemsize > numbers.itemsize:
        numbers = array(more.dtype.char, numbers)
    numbers.frombytes(more.astype(numbers.typecode, copy=False).tobytes())
    return numbers


class Outlines:
    """The outlines of numbered objects.

    Args:
        arrays: `outlined`, which marks the objects that have one; `vertices` (V, 2), either
            `snapped` or float pixels; `vertex_offsets`, which cut those into polygons;
            `polygon_offsets`, which deal the polygons to the objects; and optionally `runs` with
            `run_offsets`, where an object has nothing, or a height, a width and its run lengths.
        load: Gives those of `DRAWN_FROM` at their first use, if `arrays` lacks them.
    """

    def __init__(
        self, arrays: Mapping[str, Array], load: Callable[[], Mapping[str, Array]] | None = None
    ) -> None:
        self._outlined = arrays["outlined"]
        self._arrays = {name: arrays[name] for name in DRAWN_FROM if name in arrays}
        self._load = load

    @classmethod
    def of(cls, vertices: Array, counts: Integers) -> Outlines:
        """For objects of one polygon each, which has `counts` of the vertices, or of none."""
        return cls(
            {
                "outlined": counts > 0,
                "vertices": _narrowed(vertices),
                "vertex_offsets": offsets_of(counts[counts > 0]),
                "polygon_offsets": offsets_of(counts > 0),
            }
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy may go to a machine that has neither the cache nor the same file."""
        return Outlines, ({"outlined": self._outlined, **self.loaded()},)

    def loaded(self) -> Mapping[str, Array]:
        """The arrays that masks are drawn from."""
        if not self._arrays and self._load:
            arrays = self._load()
            self._arrays = {name: arrays[name] for name in DRAWN_FROM}
        return self._arrays

    def missing(self, objects: Integers) -> Flags:
        """Which of `objects` have no outline."""
        return ~self._outlined[objects]

    def polygons(self, objects: Ragged, sizes: Integers, pixelated: bool) -> Polygons:
        """The outlines of each row's `objects`, in a picture of that row's size."""
        arrays, numbers, own_sizes = self.loaded(), objects.values, sizes[objects.owners]
        first = arrays["polygon_offsets"]
        counts = first[numbers + 1] - first[numbers]
        dealt = offsets_of(counts)
        chosen = np.repeat(first[numbers] - dealt[:-1], counts) + np.arange(dealt[-1])
        parts = Ragged(arrays["vertices"], arrays["vertex_offsets"]).take(chosen)
        vertices = parts.values
        if vertices.dtype.kind == "i":  # snapping rounds towards zero
            vertices = (vertices - (vertices < 0)).astype(np.float32) / np.float32(_GRID)
        vertices = np.insert(vertices, parts.offsets[1:], np.nan, axis=0)
        polygons = Polygons.of(vertices, parts.offsets[dealt] + dealt, own_sizes, pixelated)
        if "runs" not in arrays:
            return polygons
        encoded = Ragged(arrays["runs"], arrays["run_offsets"]).take(numbers)
        if not (marks := encoded.lengths > 0).any():
            return polygons
        runs = []
        for place in np.flatnonzero(marks).tolist():
            own, (height, width) = encoded[place], own_sizes[place]
            if (own[0], own[1]) != (height, width):
                cause = f"it is {width}x{height} pixels, but has a mask of {own[1]}x{own[0]}"
                raise RowFaults({int(objects.owners[place]): FormatError(cause, kind="size")})
            runs.append(_down_columns(own[2:], height))
        traced = outlines_of_runs(Ragged.of(runs))
        others = Polygons.of(traced.values[:, ::-1], traced.offsets, own_sizes[marks])
        return polygons.replaced(marks, others)


def _down_columns(lengths: Integers, height: int) -> Integers:
    """Run lengths as runs (column, start, stop), none of which goes on in the next column."""
    starts, stops = lengths.cumsum(dtype=np.int64)[: len(lengths) // 2 * 2].reshape(-1, 2).T
    counts = ((stops - 1) // height - starts // height + 1) * (stops > starts)
    run = np.arange(len(counts)).repeat(counts)
    columns = np.arange(len(run)) + (starts // height - offsets_of(counts)[:-1])[run]
    ends = np.column_stack([starts[run], stops[run]]) - columns[:, None] * height
    return np.column_stack([columns, ends.clip(0, height)])
