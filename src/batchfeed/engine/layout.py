"""Laying out: from a `Program` to the shape, dtype and padding of every array of its batches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchfeed.collate import Append, Pad, Rule, Stack
from batchfeed.core.columns import shapes_of
from batchfeed.core.errors import CollateError
from batchfeed.core.kinds import Kind
from batchfeed.core.program import Program
from batchfeed.core.tracks import Track
from batchfeed.core.types import Integers
from batchfeed.engine.buffers import Form

_PAD, _STACK = Pad(), Stack()


@dataclass(eq=False)
class Mismatch(Exception):
    """Raised when two rows differ in a way that the field's collate rule does not allow."""

    field: str
    rows: tuple[int, int]
    values: tuple[Any, Any]
    fix: str

    def error(self, names: Sequence[str]) -> CollateError:
        """The error for users, given the names of the two samples."""
        return CollateError(
            f"cannot batch {self.field!r}: it is {self.values[0]} in {names[0]} but "
            f"{self.values[1]} in {names[1]}; {self.fix}"
        )


class FieldLayout(NamedTuple):
    """How one field's rows are joined."""

    name: str
    kind: Kind
    rule: Rule
    main_axes: tuple[int, ...]  # those that `multiple` rounds, unless the rule names its own
    default_padding: float

    def mismatch(
        self, rows: tuple[int, int], values: tuple[Any, Any], sizes: bool = False
    ) -> Mismatch:
        rule = "Pad() or Append()" if sizes and not isinstance(self.rule, Pad) else "Append()"
        fix = f"pass collate={{{self.name!r}: ...}} with bf.collate.{rule}"
        if sizes and self.kind.picture:
            fix = f"add a Resize or a crop, or {fix}"
        return Mismatch(self.name, rows, values, fix)

    def shape(self, shapes: Integers, batch: slice) -> tuple[int, ...]:
        """The shape of one row of a batch whose samples have `shapes[batch]`."""
        shapes = shapes[batch]
        smallest, largest = shapes.min(axis=0).tolist(), shapes.max(axis=0).tolist()
        fixed = [axis for axis, side in enumerate(largest) if side != smallest[axis]]
        if isinstance(self.rule, Pad):
            axes = {axis % len(largest) for axis in self._axes(self.rule, len(largest))}
            fixed = [] if self.rule.axis is None else [axis for axis in fixed if axis not in axes]
            for axis in axes:
                largest[axis] += -largest[axis] % int(self.rule.multiple)
        if fixed:
            other = int((shapes != shapes[0])[:, fixed].any(axis=1).argmax())
            found = (tuple(shapes[0].tolist()), tuple(shapes[other].tolist()))
            raise self.mismatch((batch.start, batch.start + other), found, sizes=True)
        return tuple(largest)

    def _axes(self, rule: Pad, rank: int) -> list[int]:
        if rule.axis is None:
            return [axis for axis in self.main_axes if axis < rank]
        axes = np.atleast_1d(rule.axis).tolist()
        if not all(-rank <= axis < rank for axis in axes):
            raise CollateError(
                f"cannot pad axis {rule.axis} of {self.name!r}, which has {rank} axes"
            )
        return list(axes)

    def lengths(self, rule: Pad, shapes: Integers) -> Integers:
        """Each row's extent before padding: (rows,) for one axis, and else (rows, axes)."""
        axes = self._axes(rule, shapes.shape[1])
        return shapes[:, axes[0] if len(axes) == 1 else axes]

    def padding(self, dtype: np.dtype[Any]) -> float:
        value = self.rule.value if isinstance(self.rule, Pad) else None
        if value is None:
            return self.default_padding
        if dtype.kind in "biu":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not (low <= value <= high and value == int(value)):
                raise CollateError(f"cannot pad {self.name!r} with {value}: it is {dtype}")
        return value


@dataclass(frozen=True)
class Shapes:
    """The arrays that a program's rows are to be rendered or joined into.

    Attributes:
        batches: The rows of each batch.
        splits: How many batches make a step.
        layouts: How each field's rows are joined.
        blocks: For each picture that is rendered into batches, arrays that hold all its rows in
            order. None reaches across steps, so a batch that is kept holds no other step's memory.
        made: The fields that follow from the shapes, as a value for each batch.
    """

    batches: Sequence[slice]
    splits: int
    layouts: Mapping[str, FieldLayout]
    blocks: Mapping[str, Sequence[Form]]
    made: Mapping[str, list[Any]]


def lay_out(
    program: Program,
    names: Iterable[str],
    rules: Mapping[str, Rule],
    batches: Sequence[slice],
    splits: int,
) -> Shapes:
    """The shapes of the fields `names`. Raises Mismatch if two pictures cannot share a batch."""
    made = _lengths(program, rules, batches) | _deferred(program, rules, batches)
    layouts = {name: _layout(program, name, rules) for name in names if name not in made}
    blocks = {
        name: _blocks(track, program.planar(name), layouts[name], batches, splits)
        for name, track in program.tracks.items()
        if name in layouts
        and not isinstance(layouts[name].rule, Append)
        and (program.planar(name) or track.as_given is None)
    }
    return Shapes(batches, splits, layouts, blocks, made)


def length_fields(rules: Mapping[str, Rule]) -> dict[str, str]:
    """For each field whose `Pad` asks for its lengths, the name that they get."""
    return {
        name: rule.lengths if isinstance(rule.lengths, str) else f"{name}_lengths"
        for name, rule in rules.items()
        if isinstance(rule, Pad) and rule.lengths
    }


def _layout(program: Program, name: str, rules: Mapping[str, Rule]) -> FieldLayout:
    kind = program.kinds[name]
    is_padded = kind.ragged or (kind.picture and program.resized)
    rule = rules.get(name) or (_PAD if is_padded else _STACK)
    axes = program.axes_of(name) if kind.picture else (0,)
    return FieldLayout(name, kind, rule, axes, program.kinds.padding(name))


def _row_shapes(program: Program, name: str) -> Integers:
    if name in program.tracks:
        return program.tracks[name].shapes(program.planar(name))
    return shapes_of(program.columns[name])


def _blocks(
    track: Track, planar: bool, layout: FieldLayout, batches: Sequence[slice], splits: int
) -> list[Form]:
    shapes = track.shapes(planar)
    # Rows after the last batch were only borrowed for mixing. Nobody will look at their arrays.
    borrowed = [slice(row, row + 1) for row in range(batches[-1].stop, len(shapes))]
    if track.is_uniform():
        shape, dtype = layout.shape(shapes, slice(0, 1)), track.kind.batch_dtype(track.dtype(0))
        starts = [batch.start for batch in batches[::splits]]
        stops = [*starts[1:], len(shapes)]
        counts = [stop - start for start, stop in zip(starts, stops, strict=True)]
        blocks = {count: ((count, *shape), dtype) for count in set(counts)}
        return [blocks[count] for count in counts]
    only_sizes_differ = not (np.ptp(track.dtypes) or np.ptp(track.channels))
    dtype = track.kind.batch_dtype(track.dtype(0))
    return [
        (
            (span.stop - span.start, *layout.shape(shapes, span)),
            dtype if only_sizes_differ else _dtype(track, layout, span),
        )
        for span in (*batches, *borrowed)
    ]


def _dtype(track: Track, layout: FieldLayout, batch: slice) -> np.dtype[Any]:
    """A batch's dtype. Raises Mismatch if its rows differ in dtype or in channels."""
    rows = np.arange(batch.start, batch.stop)
    if track.kind.framed and track.frames[batch].any():
        rows = rows[track.frames[batch] > 0]
    first = int(rows[0])
    dtype = track.kind.batch_dtype(track.dtype(first))
    for row in rows[track.dtypes[rows] != track.dtypes[first]].tolist():
        if track.kind.batch_dtype(track.dtype(row)) != dtype:
            raise layout.mismatch((first, row), (track.dtype(first), track.dtype(row)))
    for row in rows[track.channels[rows] != track.channels[first]].tolist():
        found = (f"{track.channels[first]} channels", f"{track.channels[row]} channels")
        raise layout.mismatch((first, row), found)
    return dtype


def _lengths(
    program: Program, rules: Mapping[str, Rule], batches: Sequence[slice]
) -> dict[str, list[Any]]:
    fields = {}
    for name, title in length_fields(rules).items():
        if name in program.names and isinstance(rule := rules[name], Pad):
            lengths = _layout(program, name, rules).lengths(rule, _row_shapes(program, name))
            fields[title] = [lengths[batch].copy() for batch in batches]
    return fields


def _deferred(
    program: Program, rules: Mapping[str, Rule], batches: Sequence[slice]
) -> dict[str, list[Any]]:
    """The fields that ops make for a batch's padded size."""
    if not (program.deferred or program.unpadded) or (lead := program.lead) is None:
        return {}
    layout, fields = _layout(program, lead, rules), dict[str, list[Any]]()
    if isinstance(layout.rule, Append):  # nothing is padded, so each row has its own size
        columns: Any = program.with_deferred().columns
        late = [*program.unpadded, *(name for names, _ in program.deferred for name in names)]
        return {n: [list(columns[n][batch]) for batch in batches] for n in late if n in columns}
    shapes, axes = _row_shapes(program, lead), list(layout.main_axes)
    for batch in batches:
        height, width = map(layout.shape(shapes, batch).__getitem__, axes)
        if program.unpadded and (shapes[batch, axes] != (height, width)).any():
            raise CollateError(
                f"{list(program.unpadded)} were made for each image's own size, because a function "
                "follows their op, and do not fit the padded batch; put the function first"
            )
        for names, make in program.deferred:
            made = make(batch, (height, width))
            for name in names:
                as_list = isinstance(rules.get(name), Append)
                fields.setdefault(name, []).append(list(made[name]) if as_list else made[name])
    return fields
