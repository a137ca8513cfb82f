"""`Track`: a picture field before it is rendered, as its inputs and a list of instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.columns import Column, Ragged, rows_of
from batchfeed.core.instructions import Instruction
from batchfeed.core.kinds import Kind
from batchfeed.core.types import Array, Integers

# The native core knows a dtype by its position here.
DTYPES = tuple(map(np.dtype, _native.DTYPES))
UINT8 = DTYPES.index(np.dtype("u1"))
FLOAT32 = DTYPES.index(np.dtype("f4"))
FLOATS = [number for number, dtype in enumerate(DTYPES) if dtype.kind == "f"]


@dataclass
class Track:
    """One picture field, such as `image` or `mask`, of all rows, with the instructions so far.

    `frames`, `size`, `channels` and `dtypes` describe each row as it will be after `instructions`.
    """

    name: str
    kind: Kind
    pictures: _native.Pictures
    flat: bool  # the field has no axis of channels
    decoded: Column | None = None  # the field as it came, if it needed no decoding
    files: Sequence[str] = ()  # for errors
    instructions: list[Instruction] = field(default_factory=list)
    stored: str | None = None  # the dtype that users get, if it is not the rows' own
    bytes_until: int | None = None  # the instruction that makes floats of bytes, if one does

    def __post_init__(self) -> None:
        table = self.pictures.shapes()
        self.frames: Integers = table[:, 0]
        self.size: Integers = table[:, 1:3]
        self.channels: Integers = table[:, 3]
        self.dtypes: Integers = table[:, 4]

    @property
    def as_given(self) -> Array | None:
        """The input array itself, if it is already the finished batch; otherwise None."""
        if self.instructions or self.stored or not isinstance(self.decoded, np.ndarray):
            return None
        return self.decoded

    @property
    def white(self) -> Integers:
        """Each row's value of full brightness."""
        return np.array([255, 1, 65535, 1])[np.minimum(self.dtypes, 3)]

    def dtype(self, row: int) -> np.dtype[Any]:
        if self.stored == "bfloat16":
            return bfloat16()
        return np.dtype(self.stored) if self.stored else DTYPES[int(self.dtypes[row])]

    def copy(self, name: str | None = None) -> Track:
        """A track that shares these inputs, and has its own list of instructions."""
        twin = object.__new__(Track)  # a third of the time of copy.copy
        vars(twin).update(vars(self), name=name or self.name, instructions=list(self.instructions))
        return twin

    def shapes(self, planar: bool = False) -> Integers:
        """Each row's shape as users see it. With `planar`, channels go before height and width."""
        height, width = self.size.T
        axes = [height, width]
        if not self.flat:
            axes.insert(0 if planar else 2, self.channels)
        return np.array([self.frames, *axes] if self.kind.framed else axes).T

    def is_uniform(self) -> bool:
        """Whether all rows have one shape and dtype."""
        table = np.array([*self.size.T, self.frames, self.channels, self.dtypes])
        return bool((table == table[:, :1]).all())

    def select_frames(self, keep: Ragged) -> None:
        """Drop the frames that are not marked in each row of `keep`."""
        assert self.decoded is not None
        if keep.values.all():
            return
        # A copy of this track may still use the old inputs.
        self.decoded = rows = [
            np.ascontiguousarray(np.asarray(frames)[keep[row]])
            for row, frames in enumerate(rows_of(self.decoded))
        ]
        self.pictures, self.frames = _native.Pictures(len(rows)), np.array([len(r) for r in rows])
        for row, frames in enumerate(rows):
            self.pictures.put_pixels(row, with_all_axes(frames[None], self.kind))


def bfloat16() -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(
        checks.optional_module("ml_dtypes", "bfloat16", "bfloat16").bfloat16
    )
    return dtype


def with_all_axes(rows: Array, kind: Kind) -> Array:
    """View a stack of pictures as (rows, frames, H, W, C), as the native core expects."""
    rows = rows if kind.framed else rows[:, None]
    return rows[..., None] if rows.ndim == 4 else rows
