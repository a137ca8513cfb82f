"""Ops that choose a clip's frames. Only the chosen ones are decoded."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass

import numpy as np

from batchfeed.codecs.clips import Clip, Clips, Decoded, Span, placed
from batchfeed.core.columns import Column, Columns, numeric, rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import FLOW, FRAME_INDEX, FRAME_VALID, VIDEO, Kinds
from batchfeed.core.types import Floats
from batchfeed.ops import arguments as arg
from batchfeed.ops.base import Selection


@dataclass(frozen=True)
class _Window(Selection):
    frames: int | None = None
    stride: int | None = None
    _: KW_ONLY
    pad: str | None = None

    changes = reads = frozenset({VIDEO, FLOW, FRAME_INDEX, FRAME_VALID})

    def __post_init__(self) -> None:
        super().__post_init__()
        Span(**self._given())  # type: ignore[arg-type]

    def _given(self) -> dict[str, int | str]:
        values = {"frames": self.frames, "stride": self.stride, "pad": self.pad}
        return {name: value for name, value in values.items() if value is not None}

    @abstractmethod
    def _positions(self, draws: Draws) -> Floats: ...

    def select(self, columns: Columns, draws: Draws, kinds: Kinds = Kinds()) -> Columns:  # noqa: B008
        clips = {n: _as_clips(n, c) for n, c in columns.items() if kinds[n] in (VIDEO, FLOW)}
        if not clips:
            raise ValueError(f"the samples have no video or flow, only the fields {list(columns)}")
        return columns | placed(clips, self._positions(draws).tolist(), **self._given())


def _as_clips(name: str, column: Column) -> Clips:
    if isinstance(column, Clips):
        return column
    clips = []
    for value in rows_of(column):
        if (frames := numeric(value)) is None or frames.ndim not in (3, 4):
            found = type(value).__name__ if frames is None else frames.shape
            raise ValueError(f"{name!r} must be pixels shaped (T, H, W, C), not {found}")
        clips.append(Clip(Decoded(frames)))
    return Clips(clips)


@dataclass(frozen=True)
class RandomWindow(_Window):
    """Take a clip from anywhere in its video, each start at which it fits being equally likely.

    All `video` and `flow` fields get the same frames. `frame_index` is added, with their numbers,
    and `frame_valid`, which is false for padding.

    Args:
        frames: How many to take. By default the source's number, or all if it has none.
        stride: The step from one to the next. By default the source's, or 1.
        pad: What lies beyond the end of a video that is too short: its "last" frame, a "loop"
            back to its first, or an "error". By default the source's rule, or "last".
    """

    def _positions(self, draws: Draws) -> Floats:
        return draws.uniform()


@dataclass(frozen=True)
class Window(_Window):
    """Take a clip from a fixed place in its video.

    Args:
        frames, stride, pad: As for `RandomWindow`.
        position: 0 for the first clip that fits, 0.5 for the central one, and 1 for the last.
    """

    _: KW_ONLY
    position: arg.Share = 0.5

    def _positions(self, draws: Draws) -> Floats:
        return np.full_like(draws.uniform(), self.position)
