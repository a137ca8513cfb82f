"""Clips that are not decoded yet, so that an op can still choose their frames."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Packed, Ragged, offsets_of
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Flags, Integers

KINDS = frozenset({"video", "flow"})
MARKS = ("frame_index", "frame_valid")
PADDINGS = ("last", "loop", "error")
FLOW_BOUND = 20.0  # of the tools that store flow as pictures, such as denseflow


class Footage(ABC):
    """One video, of which any frames can be decoded."""

    length: int
    name: str | None = None  # for errors

    @abstractmethod
    def decode(self, numbers: Integers) -> Array:
        """Decode and stack the frames with these ascending numbers, on the calling thread."""


class Decoded(Footage):
    """A video that is an array already."""

    def __init__(self, frames: Array) -> None:
        self._frames = frames
        self.length = len(frames)

    def decode(self, numbers: Integers) -> Array:
        return self._frames[numbers]


class Stills(Footage):
    """An image file in memory for each frame. With a `bound`, red and green are flow's x and y."""

    def __init__(self, files: EncodedColumn, bound: float | None = None) -> None:
        self._files = files
        self._bound = bound
        self.length = len(files)

    def decode(self, numbers: Integers) -> Array:
        pixels = self._files.take(numbers).stacked([f"frame {n}" for n in numbers.tolist()])
        return pixels if self._bound is None else as_flow(pixels[..., :2], self._bound)


def as_flow(levels: Array, bound: float) -> Array:
    """Displacements in pixels, from levels that run evenly from -bound to bound."""
    if levels.dtype != np.uint8 or levels.shape[-1] != 2:
        raise FormatError(f"flow needs 2 uint8 channels, not {levels.shape[-1]} of {levels.dtype}")
    flow = np.subtract(levels, 127.5, dtype=np.float32)
    flow *= np.float32(bound / 127.5)
    return flow


@dataclass(frozen=True)
class Span:
    """How many frames a clip takes (None: as many as there are), and how far apart."""

    frames: int | None = None
    stride: int = 1
    pad: str = "last"

    def __post_init__(self) -> None:
        if self.frames is not None:
            object.__setattr__(self, "frames", checks.integer("frames", self.frames, 1))
        object.__setattr__(self, "stride", checks.integer("stride", self.stride, 1))
        checks.choice("pad", self.pad, PADDINGS)

    def place(self, length: int, position: float) -> tuple[Integers, Flags]:
        """The frames' numbers, and which are not padding. `position` runs from 0 to 1."""
        count = self.frames or -(-length // self.stride)
        covered = (count - 1) * self.stride + 1
        if count and length < (covered if self.pad == "error" else 1):
            raise FormatError(f"it has {length} frames, but the clip spans {covered}")
        slack = max(length - covered, 0) if self.frames else 0
        start = min(int(position * (slack + 1)), slack)
        numbers = start + self.stride * np.arange(count, dtype=np.int64)
        inside = numbers % length if self.pad == "loop" else np.minimum(numbers, length - 1)
        return inside, numbers < length


class Clip(NamedTuple):
    """Some frames of a video, not yet decoded."""

    footage: Footage
    span: Span = Span()
    numbers: Integers | None = None  # of the frames; None means all

    def decode(self) -> Array:
        if self.numbers is None:
            return self.footage.decode(np.arange(self.footage.length))
        if (np.diff(self.numbers) > 0).all():
            return self.footage.decode(self.numbers)
        distinct, places = np.unique(self.numbers, return_inverse=True)
        return self.footage.decode(distinct)[places]


class Clips(Packed):
    """A `video` or `flow` column whose pixels are made last, for the chosen frames alone."""

    def __init__(self, rows: list[Clip]) -> None:
        self.rows = rows

    @classmethod
    def of_files(cls, files: EncodedColumn, counts: Integers, kind: str) -> Clips:
        """Whole clips, each made of the next `counts[row]` of the files."""
        runs = Ragged(np.arange(len(files)), offsets_of(counts))
        bound = FLOW_BOUND if kind == "flow" else None
        return cls([Clip(Stills(files.take(runs[row]), bound)) for row in range(len(runs))])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> Array:
        try:
            return Clips([self.rows[row]]).load(Executor())[0]
        except RowFaults as faults:
            error = faults.error(0, self.rows[row].footage.name, None)
            raise error from error.__cause__

    def take(self, rows: Integers) -> Clips:
        return Clips([self.rows[row] for row in rows.tolist()])

    def join(self, others: Sequence[Clips]) -> Clips:
        return Clips([clip for part in (self, *others) for clip in part.rows])

    def load(self, executor: Executor) -> list[Array]:
        return executor.map(lambda row: self.rows[row].decode(), len(self))


def placed(columns: dict[str, Clips], positions: Sequence[float], **changes: int | str) -> Columns:
    """Choose each clip's frames at `positions`, and add `frame_index` and `frame_valid`.

    A row's fields get the same frames, which the shortest of them has. `changes` alter its Span.
    """
    fields: dict[str, list[Clip]] = {name: [] for name in columns}
    marks, causes = [], {}
    for row, position in enumerate(positions):
        clips = {name: column.rows[row] for name, column in columns.items()}
        span = replace(next(iter(clips.values())).span, **changes)  # type: ignore[arg-type]
        lengths = {name: clip.footage.length for name, clip in clips.items()}
        try:
            marks.append(span.place(shared_length(lengths), position))
        except FormatError as cause:
            causes[row] = cause
            continue
        for name, clip in clips.items():
            fields[name].append(Clip(clip.footage, span, marks[-1][0]))
    if causes:
        raise RowFaults(causes)
    result: Columns = {name: Clips(rows) for name, rows in fields.items()}
    return result | {name: [pair[i] for pair in marks] for i, name in enumerate(MARKS)}


def shared_length(lengths: dict[str, int]) -> int:
    """The number of frames that all fields have. Flow may be one frame shorter than its video."""
    if max(lengths.values()) - min(lengths.values()) > 1:
        counts = " but ".join(f"{count} frames of {name!r}" for name, count in lengths.items())
        raise FormatError(f"its fields do not run side by side: it has {counts}")
    return min(lengths.values())
