"""From a game's screens to the states that a network sees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array
from batchfeed.ops import Grayscale, QuarterTurn, RandomHorizontalFlip, Resize


def frame_ops(size: int | Sequence[int] = 80, *, transpose: bool = False) -> list[Any]:
    """Ops for `bf.apply` that make a grey frame of a screen.

    Args:
        size: The frame's height and width, or one number for both.
        transpose: Whether to turn and mirror it, for screens indexed (x, y), as pygame's are.
    """
    height, width = checks.size("size", size)
    if not checks.flag("transpose", transpose):
        return [Resize((height, width)), Grayscale()]
    return [Resize((width, height)), Grayscale(), QuarterTurn(-1), RandomHorizontalFlip(1.0)]


def checked_frame(frame: Any, shape: tuple[int, ...] | None) -> Array:
    """A uint8 frame, without the channel axis if it is grey. `shape` is that of earlier ones."""
    pixels = to_numpy(frame)
    if pixels.dtype != np.uint8:
        raise TypeError(f"a frame must be uint8, not {pixels.dtype}; scale states in the network")
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise ValueError(f"a frame must be (H, W) or (H, W, C), not {pixels.shape}")
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if shape is not None and pixels.shape != shape:
        raise ValueError(f"this frame is {pixels.shape}, but earlier ones are {shape}")
    return pixels


class FrameStack:
    """The last `stack` frames of an episode, oldest first: the state that `Buffer` would build.

    An episode's first frame stands in for the frames before it.
    """

    def __init__(self, stack: int = 4) -> None:
        self.stack = checks.integer("stack", stack, 1)
        self._state: Array | None = None

    def reset(self, frame: Any) -> Array:
        """Begin an episode. Returns the state, a new uint8 array (stack, H, W)."""
        self._state = np.repeat(checked_frame(frame, None)[None], self.stack, axis=0)
        return self._state.copy()

    def push(self, frame: Any) -> Array:
        """Go on with the episode, or begin the first. Returns the state."""
        if self._state is None:
            return self.reset(frame)
        pixels = checked_frame(frame, self._state.shape[1:])
        self._state = np.concatenate([self._state[1:], pixels[None]])
        return self._state.copy()
