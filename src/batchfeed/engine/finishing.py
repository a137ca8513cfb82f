"""Rendering for a device: images leave as bytes, with the rest of their instructions as data.

All that a device is asked to do is to multiply, add, select and round float32 values. Each of
those has one right result, so its batches equal the native renderer's bit for bit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.collate import Stack
from batchfeed.core.instructions import Instruction
from batchfeed.core.kinds import VIDEO
from batchfeed.core.program import Program
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.engine.layout import Shapes
from batchfeed.engine.pipeline import DeviceWork, Pipeline
from batchfeed.engine.render import Renderer, render

_EDITS = {"erase", "erase_randomly", "paste"}


class Patch(NamedTuple):
    """Values to paint over a part of one row, for erasing or padding."""

    where: tuple[int, slice, slice, slice]  # the row, and its frames, height and width
    values: Array  # float32, which broadcast over that part


class Blend(NamedTuple):
    """A mix of rows: within a rectangle, each takes a share of its partner's values."""

    partners: Integers
    down: Flags  # (rows, height)
    across: Flags  # (rows, width)
    shares: Array  # float32


@dataclass(frozen=True)
class Unfinished:
    """A uint8 batch for a device to finish: `pixels * scale + bias`, and then the `edits`.

    Attributes:
        pixels: uint8, with channels last. Rows past `rows` only serve as partners.
        rows: The number of samples in the batch.
        scale, bias: float32; one value, or one for each channel.
        edits: The erasing, mixing and padding, in order.
        dtype, layout: The result's dtype and layout, as for `Normalize`.
    """

    pixels: Any
    rows: int
    scale: Array
    bias: Array
    edits: Sequence[Patch | Blend]
    dtype: str
    layout: str

    @property
    def nbytes(self) -> int:
        """An upper bound on the finished batch's size in bytes."""
        return 4 * int(self.pixels.size)


def postpones_mixing(track: Track) -> bool:
    """Whether a device can mix the rows of this track, so that they need not be rendered first."""
    return track.stored is not None and _can_finish(track) and track.is_uniform()


def _can_finish(track: Track) -> bool:
    if track.bytes_until is None or track.flat:
        return False
    return all(step.name in _EDITS for step in track.instructions[track.bytes_until + 1 :])


def render_for_delivery(
    pipeline: Pipeline, program: Program, shapes: Shapes, renderer: Renderer
) -> dict[str, list[Any]]:
    """As `render`, but with the memory order that was asked for, or `Unfinished` for a device."""
    if not (pipeline.device_work or pipeline.channels_last):
        return render(program, shapes, renderer)
    own: dict[str, list[Any]] = {}
    for name in shapes.blocks:
        planar = "channels_last" if pipeline.channels_last else "CHW"
        layout = planar if program.planar(name) else "HWC"
        if _is_for_device(pipeline.device_work, program, shapes, name):
            own[name] = list(_unfinished(program, shapes, name, layout, renderer))
        elif layout == "channels_last":
            arrays = _interleaved(program, shapes, name, renderer)
            own[name] = [np.moveaxis(array, -1, -3) for array in arrays]
    others = {name: layout for name, layout in shapes.layouts.items() if name not in own}
    return own | render(program, replace(shapes, layouts=others), renderer)


def _is_for_device(work: DeviceWork, program: Program, shapes: Shapes, name: str) -> bool:
    track = program.tracks[name]
    if not (work and _can_finish(track)):
        return False
    if work is DeviceWork.EDITING:
        return True
    forms = {shape[1:] for shape, _ in shapes.blocks[name]}
    is_padded = forms != {tuple(track.shapes(program.planar(name))[0])} or not track.is_uniform()
    return not is_padded and track.bytes_until == len(track.instructions) - 1


def _interleaved(program: Program, shapes: Shapes, name: str, renderer: Renderer) -> list[Array]:
    """One field's batches with channels last, in the dtype of its track."""
    dtype, forms = program.tracks[name].dtype(0), [shape for shape, _ in shapes.blocks[name]]
    if program.planar(name):
        forms = [(*shape[:-3], *shape[-2:], shape[-3]) for shape in forms]
    blocks = {name: [(shape, dtype) for shape in forms]}
    alone = replace(shapes, layouts={name: shapes.layouts[name]}, blocks=blocks, made={})
    return render(replace(program, normalized={}), alone, renderer)[name]


def _unfinished(
    program: Program, shapes: Shapes, name: str, layout: str, renderer: Renderer
) -> Iterator[Unfinished]:
    track, head = program.tracks[name], program.tracks[name].copy()
    normalize, *tail = track.instructions[track.bytes_until :]
    head.instructions, head.stored = track.instructions[: track.bytes_until], "uint8"
    white, (mean, std) = normalize.parameters[0, 0], normalize.parameters[0, 1:].reshape(2, -1)
    scale, bias = (1 / ((white or 255) * std)).astype("f4"), (0 - mean / std).astype("f4")
    dtype, field = track.dtype(0), shapes.layouts[name]
    padding = np.array(0 if isinstance(field.rule, Stack) else field.padding(dtype), "f4")

    spans = list(shapes.batches)
    if any(step.name == "paste" for step in tail) and spans[-1].stop < program.rows:
        spans.append(slice(spans[-1].stop, program.rows))  # other ranks' rows
    unpadded = replace(shapes, batches=spans, layouts={name: field._replace(rule=Stack())})
    arrays = _interleaved(replace(program, tracks={name: head}), unpadded, name, renderer)
    for batch, pixels in zip(shapes.batches, arrays, strict=False):
        rows, count = _with_partners(batch, tail), len(pixels)
        if len(rows) > count:
            every = [row for array in arrays for row in array]
            pixels = renderer.buffers.empty((len(rows), *pixels.shape[1:]), pixels.dtype)
            np.stack([every[row] for row in rows], out=pixels)
        edits = [edit for step in tail for edit in _edits(step, track, rows, pixels, renderer)]
        edits += _margins(track, batch, pixels, padding)
        yield Unfinished(pixels, count, scale, bias, edits, dtype.name, layout)


def _parameters(step: Instruction, rows: Integers) -> tuple[Array, Flags]:
    """Those rows' parameters, and whether the instruction applies to them."""
    table = step.parameters[rows if len(step.parameters) > 1 else np.zeros_like(rows)]
    return table, np.ones(len(rows), bool) if step.active is None else step.active[rows]


def _with_partners(batch: slice, tail: Sequence[Instruction]) -> Integers:
    """A batch's rows, and then those of other batches that they are mixed with."""
    rows = np.arange(batch.start, batch.stop)
    for step in reversed(tail):  # a partner may itself have been mixed
        if step.name == "paste":
            table, active = _parameters(step, rows)
            rows = np.append(rows, np.setdiff1d(table[active, 0].astype(np.int64), rows))
    return rows


def _edits(
    step: Instruction, track: Track, rows: Integers, pixels: Array, renderer: Renderer
) -> Sequence[Patch | Blend]:
    table, active = _parameters(step, rows)
    rectangles = (table[:, 3:7] if step.name == "paste" else table[:, :4]).astype(np.int64)
    first = rectangles[:, :2].clip(0, track.size[rows])
    end = (rectangles[:, :2] + rectangles[:, 2:]).clip(first, track.size[rows])
    active = active & (first < end).all(axis=1) & (track.frames[rows] > 0)
    if not active.any():
        return []
    if step.name == "paste":
        # A partner that is absent is one whose mix nobody uses; any row can stand in.
        place = np.zeros(len(track.size), np.int64)
        place[rows] = np.arange(len(rows))
        down, across = (
            active[:, None] & (first[:, [axis]] <= along) & (along < end[:, [axis]])
            for axis, along in enumerate(map(np.arange, pixels.shape[-3:-1]))
        )
        return [Blend(place[table[:, 0].astype(np.int64)], down, across, table[:, 7].astype("f4"))]
    frames, values = track.frames[rows][active], list(table[active, 4:].astype("f4"))
    if step.name == "erase_randomly":
        sizes = np.column_stack([frames, (end - first)[active], track.channels[rows][active]])
        values = _noise(sizes, table[active, 4], renderer)
    places = np.column_stack([active.nonzero()[0], frames, first[active], end[active]]).tolist()
    return [
        Patch((row, slice(count), slice(top, bottom), slice(left, right)), paint)
        for (row, count, top, left, bottom, right), paint in zip(places, values, strict=True)
    ]


def _noise(sizes: Integers, keys: Array, renderer: Renderer) -> list[Array]:
    """What "erase_randomly" paints over rectangles of these (frames, height, width, channels)."""
    areas = [np.empty((1, *size), np.float32) for size in sizes.tolist()]
    pictures = _native.Pictures(len(areas))
    for row, area in enumerate(areas):
        pictures.put_pixels(row, area)
    erase = Instruction.of("erase_randomly", 0, 0, sizes[:, 1], sizes[:, 2], keys)
    renderer.fill(areas, Track("noise", VIDEO, pictures, False, instructions=[erase]), False)
    return [area[0] for area in areas]


def _margins(track: Track, batch: slice, pixels: Array, padding: Array) -> Iterator[Patch]:
    """The padding: after each row's last frame, below it, and to its right."""
    sizes = np.column_stack([track.frames[batch], track.size[batch]])
    whole = (pixels.shape[1] if track.kind.framed else 1, *pixels.shape[-3:-1])
    for row, axis in np.argwhere(sizes < whole).tolist():
        parts = [slice(None)] * 3
        parts[axis] = slice(int(sizes[row, axis]), None)
        yield Patch((row, parts[0], parts[1], parts[2]), padding)
