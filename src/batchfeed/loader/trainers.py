"""Following a trainer's epochs, which need not be the loader's.

Lightning cycles the shorter of two loaders, asks for the length only once, and loads no state when
it resumes between epochs. It tells a loader none of that, so the loader looks for the trainer among
its callers, and uses the trainer's public attributes.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from batchfeed.core import checks
from batchfeed.loader.position import Position

_TRAINER_MODULES = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")


def _calling_trainer() -> Any:
    """The Lightning trainer that is asking for training batches, or None."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in _TRAINER_MODULES:
            trainer = frame.f_locals.get("self")
            return trainer if getattr(trainer, "training", False) else None
        frame = frame.f_back
    return None


@dataclass(eq=False)
class TrainerEpochs:
    """`loader.sampler`: what trainers call in place of a `DistributedSampler`."""

    _position: Position
    _last: int | None = None  # the trainer's epoch
    _has_state: bool = False  # whether one was loaded since

    def of(self, position: Position) -> TrainerEpochs:
        """The same for a copy of the loader."""
        return replace(self, _position=position)

    def note_loaded_state(self) -> None:
        self._has_state = True

    def length(self) -> int:
        """`len(loader)`. Lightning takes it as a limit for all epochs, so it gets the longest."""
        schedule = self._position.schedule()
        if schedule.last_batch == "rollover" and _calling_trainer() is not None:
            return -(-schedule.order.length // schedule.global_batch)
        return self._position.steps_in_epoch()

    def set_epoch(self, epoch: int) -> None:
        """The trainer begins this epoch. A loader that it cycles is further on, and stays so."""
        epoch = checks.integer("the epoch", epoch, 0)
        position, trainer = self._position, _calling_trainer()
        is_alone = getattr(getattr(trainer, "train_dataloader", None), "sampler", None) is self
        if self._has_state or self._last == epoch - 1:
            position.catch_up(epoch)
        else:
            position.set_epoch(epoch if trainer is None else epoch * self._passes(trainer))
        self._last, self._has_state, had_state = epoch, False, self._has_state
        if is_alone and position.schedule().last_batch == "rollover":
            # From a checkpoint at the end of a short epoch, Lightning asks for the rest of it.
            position.is_held = position.epoch > epoch and had_state
            if not position.is_held:
                self._tell_length(trainer)

    def _passes(self, trainer: Any) -> int:
        """How often Lightning begins this loader in each of its own epochs."""
        steps, own = trainer.num_training_batches, self.length() * self._position.epochs
        return max(int(-(-steps // own)), 1) if own and steps != float("inf") else 1

    def _tell_length(self, trainer: Any) -> None:
        """Lightning validates and steps its schedulers only at the length that it knows."""
        limit, interval = trainer.limit_train_batches, trainer.val_check_interval
        steps = self._position.steps_in_epoch()
        steps = min(steps, limit) if isinstance(limit, int) else int(steps * limit)
        if steps:
            trainer.fit_loop.max_batches = steps
            if isinstance(interval, float):
                trainer.val_check_batch = max(int(steps * interval), 1)
