"""`bf.replay.Buffer`: a replay memory that stores each frame once."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array, Integers
from batchfeed.replay.frames import checked_frame
from batchfeed.replay.values import check_generator
from batchfeed.storage import saved
from batchfeed.storage.listing import Path

_FORMAT = ("batchfeed replay buffer", 1)

# What each slot holds beside its frame.
_COLUMNS = {
    "action": np.int64,
    "reward": np.float32,
    "terminated": np.bool_,
    "history": np.int32,  # the frames just before it that are part of its state
    "is_step": np.bool_,  # false for a `final_frame`
    "is_ready": np.bool_,  # whether all frames of its state and its next state are held
}


class Buffer:
    """The latest transitions of one environment, in a ring that holds each frame once.

    States are stacked when they are sampled, as `FrameStack` would have. Any threads may add and
    sample at once. `len()` counts the transitions held, and `ready` those that can be sampled.

    Args:
        capacity: The frames held. Memory is taken as they arrive.
        stack: The frames in a state.
    """

    def __init__(self, capacity: int, stack: int = 4) -> None:
        self.stack = checks.integer("stack", stack, 1)
        self.capacity = checks.integer("capacity", capacity, self.stack + 1)
        self._frames: Array | None = None  # made when the first frame shows their shape
        self._columns: dict[str, Array] = {n: np.zeros(capacity, t) for n, t in _COLUMNS.items()}
        self._written = 0  # frames so far
        self._steps = 0
        self._ready = 0
        self._in_episode = False
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._steps

    def __repr__(self) -> str:
        return f"Buffer({len(self)} of {self.capacity} transitions, stack={self.stack})"

    @property
    def ready(self) -> int:
        """The number of transitions that `sample` can draw: those with both states whole."""
        with self._lock:
            return self._ready

    @property
    def nbytes(self) -> int:
        """The memory that it takes when it is full, once a frame has shown their size."""
        frames = 0 if self._frames is None else self._frames.nbytes
        return frames + sum(column.nbytes for column in self._columns.values())

    def add(
        self,
        frame: Any,
        action: int,
        reward: float,
        terminated: bool,
        truncated: bool = False,
        *,
        final_frame: Any = None,
    ) -> None:
        """Record one step. After either kind of end, the next call begins an episode.

        Args:
            frame: What was seen before acting: uint8 (H, W), or (H, W, C). It is copied.
            action: The action's number.
            reward: What the action earned.
            terminated: Whether the game is over, so that no reward can follow.
            truncated: Whether the episode was only broken off, as by a time limit.
            final_frame: What was seen after an episode's last action. A truncated step has no next
                state without it, and is then never sampled. It takes a place in the ring.
        """
        action = checks.integer("action", _scalar(action), 0, 2**63 - 1)
        reward = checks.number("reward", _scalar(reward), -3e38, 3e38)
        terminated = checks.flag("terminated", _scalar(terminated))
        ends = checks.flag("truncated", _scalar(truncated)) or terminated
        if final_frame is not None and not ends:
            raise ValueError("final_frame belongs to a step that is terminated or truncated")
        with self._lock:
            frame = checked_frame(frame, None if self._frames is None else self._frames.shape[1:])
            if final_frame is not None:
                final_frame = checked_frame(final_frame, frame.shape)
            self._write(frame, action=action, reward=reward, terminated=terminated, is_step=True)
            if final_frame is not None and not terminated:
                self._write(final_frame, action=0, reward=0, terminated=False, is_step=False)
            self._in_episode = not ends

    def end_episode(self) -> None:
        """End the episode under way, as if truncated. Call it before `add` starts a new game."""
        with self._lock:
            self._in_episode = False

    def sample(self, n: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draw `n` of the ready transitions, uniformly and with replacement.

        Gives new arrays: `state` and `next_state`, uint8 (n, stack, H, W), and `action` (int64),
        `reward` (float32) and `terminated` (bool). Where an episode terminated, `next_state` ends
        with the last frame once more; no target depends on it.
        """
        n = checks.integer("n", n, 1)
        check_generator(rng)
        with self._lock:
            if self._frames is None or not self._ready:
                raise ValueError(
                    f"none of the {len(self)} transitions is ready: each needs the frame that "
                    "follows it, unless it terminated"
                )
            slots = self._choose(n, rng)
            batch = {
                name: self._columns[name][slots] for name in ("action", "reward", "terminated")
            }
            offsets = np.arange(1 - self.stack, 2).clip(
                -self._columns["history"][slots, None], ~batch["terminated"][:, None]
            )
            places = (slots[:, None] + offsets) % self.capacity
            # One allocation for both, which the C library then keeps for the next call.
            states = self._frames.take(np.stack([places[:, :-1], places[:, 1:]]), axis=0)
        return {"state": states[0], "next_state": states[1], **batch}

    def save(self, path: Path) -> None:
        """Write an `.npz` file, under exactly this name. Other threads wait meanwhile."""
        with self._lock:
            saved.save(path, *_FORMAT, self._arrays())

    @classmethod
    def load(cls, path: Path) -> Buffer:
        """Read a buffer that `save` wrote. If that was in mid-episode, see `end_episode`."""
        buffer = cls.__new__(cls)
        with saved.loading(path, *_FORMAT) as arrays:
            buffer.__setstate__(arrays)
        return buffer

    def __getstate__(self) -> dict[str, Array]:
        with self._lock:
            return {name: np.array(value) for name, value in self._arrays().items()}

    def __setstate__(self, arrays: Mapping[str, Array]) -> None:
        Buffer.__init__(self, int(arrays["capacity"]), int(arrays["stack"]))
        self._written, self._in_episode = int(arrays["written"]), bool(arrays["in_episode"])
        for name, column in self._columns.items():
            column[: self._filled] = arrays[name].reshape(self._filled)
        self._steps, self._ready = (int(self._columns[n].sum()) for n in ("is_step", "is_ready"))
        if self._written:
            frames = arrays["frames"]
            if frames.dtype != np.uint8 or len(frames) != self._filled:
                raise ValueError(f"it lacks its {self._filled} uint8 frames")
            if self._filled == self.capacity:
                self._frames = frames
            else:
                self._frames = np.empty((self.capacity, *frames.shape[1:]), np.uint8)
                self._frames[: self._filled] = frames

    def _arrays(self) -> dict[str, Any]:
        return {
            "capacity": self.capacity,
            "stack": self.stack,
            "written": self._written,
            "in_episode": self._in_episode,
            "frames": () if self._frames is None else self._frames[: self._filled],
            **{name: column[: self._filled] for name, column in self._columns.items()},
        }

    @property
    def _filled(self) -> int:
        return min(self._written, self.capacity)

    def _write(self, frame: Array, **values: float) -> None:
        if self._frames is None:
            self._frames = np.empty((self.capacity, *frame.shape), np.uint8)
        slot, history = self._written % self.capacity, self._columns["history"]
        # The frame that goes was part of the states of the oldest transitions.
        for distance in range(self.stack):
            if history[later := (slot + distance) % self.capacity] >= distance:
                self._mark(later, False)
        self._steps += int(values["is_step"]) - int(self._columns["is_step"][slot])
        self._frames[slot] = frame
        for name, value in values.items():
            self._columns[name][slot] = value
        history[slot] = min(history[slot - 1] + 1, self.stack - 1) if self._in_episode else 0
        if self._in_episode:
            self._mark(slot - 1, True)
        self._mark(slot, bool(values["terminated"]))
        self._written += 1
        self._in_episode = True

    def _mark(self, slot: int, is_ready: bool) -> None:
        self._ready += is_ready - bool(self._columns["is_ready"][slot])
        self._columns["is_ready"][slot] = is_ready

    def _choose(self, n: int, rng: np.random.Generator) -> Integers:
        """Draw `n` ready slots. Most slots are ready, so guessing is quicker than listing them."""
        is_ready = self._columns["is_ready"]
        guesses = rng.integers(self._filled, size=2 * n + 8)
        slots: Integers = guesses[is_ready[guesses]][:n]
        return slots if len(slots) == n else rng.choice(np.flatnonzero(is_ready), n)


def _scalar(value: Any) -> Any:
    """Environments and networks often give one number as an array or a tensor."""
    if hasattr(value, "shape") and (array := to_numpy(value)).size == 1:
        return array.item()
    return value
