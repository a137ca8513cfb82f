"""Following a trainer's epochs, which need not be the loader's.

Lightning cycles the shorter of two loaders, asks for the length only once, resumes with a count of
batches that fits only the old number of ranks, and does not always load the state. It tells a
loader none of that, so the loader looks for the trainer among its callers, and uses the trainer's
public attributes.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from batchfeed.core import checks
from batchfeed.core.errors import StateError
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


def _loaders_of(trainer: Any) -> list[Any]:
    """The training loaders that have a state, in the order of a checkpoint's."""
    package = type(trainer.fit_loop).__module__.partition(".loops")[0]
    loaders = sys.modules[f"{package}.utilities"].CombinedLoader(trainer.train_dataloader).flattened
    return [loader for loader in loaders if hasattr(loader, "load_state_dict")]


def _saved_states(path: str) -> list[Any]:
    """The loaders' states in a checkpoint that the trainer has already unpickled."""
    import fsspec
    import torch

    system, path = fsspec.url_to_fs(path)
    if system.isdir(path):
        raise StateError(
            f"Lightning did not load the loader's state from {path}, as it had set it up before; "
            "do without trainer.estimated_stepping_batches, or resume at an epoch's end"
        )
    with system.open(path) as file:
        checkpoint = torch.load(file, map_location="meta", weights_only=False)
    return list(checkpoint["loops"]["fit_loop"]["state_dict"].get("combined_loader", ()))


@dataclass(eq=False)
class TrainerEpochs:
    """`loader.sampler`: what trainers call in place of a `DistributedSampler`."""

    _position: Position
    _last: int | None = None  # the trainer's epoch
    _has_state: bool = False  # whether one was loaded since

    def of(self, position: Position) -> TrainerEpochs:
        """A copy of this object for a copy of the loader, which is at `position`."""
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
        """Follow the trainer into an epoch. A loader that it cycles is ahead, and stays ahead."""
        epoch = checks.integer("the epoch", epoch, 0)
        position, trainer = self._position, _calling_trainer()
        if trainer is not None:  # under `max_steps`, a resume makes Lightning pass one too many
            epoch = min(epoch, trainer.current_epoch)
        is_alone = getattr(getattr(trainer, "train_dataloader", None), "sampler", None) is self
        rolls_over = position.schedule().last_batch == "rollover"
        if trainer is not None and trainer.ckpt_path and self._last is None and not self._has_state:
            self._load_state(trainer, rolls_over)
        limit = getattr(trainer, "limit_train_batches", None)  # an integer 1 is one batch
        is_whole = isinstance(limit, float) and limit == position.epochs == 1
        if is_whole and is_alone and rolls_over and self._last == position.epoch == epoch - 1:
            position.roll_over()  # what a larger batch left over may not fit into one epoch
        if self._has_state or self._last == epoch - 1:
            position.catch_up(epoch)
        else:
            position.set_epoch(epoch if trainer is None else epoch * self._passes(trainer))
        self._last, self._has_state, had_state = epoch, False, self._has_state
        if is_alone and rolls_over:
            # From a checkpoint at the end of a short epoch, Lightning asks for the rest of it.
            position.is_held = position.epoch > epoch and had_state
            if not position.is_held:
                self._tell_length(trainer)
        if had_state and is_whole and (is_alone or not rolls_over):
            self._tell_progress(trainer, epoch, is_alone)

    def _load_state(self, trainer: Any, rolls_over: bool) -> None:
        """Load our state from the checkpoint where Lightning does not.

        That is between epochs, and once `estimated_stepping_batches` has been read.
        """
        if (restarting := trainer.fit_loop.restarting) or rolls_over:
            is_needed = restarting and not _progress(trainer).is_last_batch
            with suppress(*() if is_needed else (StateError,)):  # a new epoch may have new data
                states = _saved_states(str(trainer.ckpt_path))
                for loader, state in zip(_loaders_of(trainer), states, strict=False):
                    if getattr(loader, "sampler", None) is self:
                        loader.load_state_dict(state)

    def _passes(self, trainer: Any) -> int:
        """How often Lightning begins this loader in each of its own epochs."""
        steps, own = trainer.num_training_batches, self.length() * self._position.epochs
        return max(int(-(-steps // own)), 1) if own and steps != float("inf") else 1

    def _tell_length(self, trainer: Any) -> None:
        """Give Lightning this epoch's length, at which it validates and steps its schedulers."""
        limit, interval = trainer.limit_train_batches, trainer.val_check_interval
        steps = min(self._position.steps_in_epoch(), self.length())
        steps = min(steps, limit) if isinstance(limit, int) else int(steps * limit)
        if steps:
            trainer.fit_loop.max_batches = steps
            if isinstance(interval, float):
                trainer.val_check_batch = max(int(steps * interval), 1)

    def _tell_progress(self, trainer: Any, epoch: int, is_alone: bool) -> None:
        """Recount the epoch's finished batches in steps of the present global batch."""
        position, progress, steps = self._position, _progress(trainer), trainer.num_training_batches
        if steps == float("inf") or not (is_alone or steps == self.length()):
            return  # another loader sets the epoch's length
        if position.epoch == epoch:
            done = max(steps - position.schedule().steps_left(position.cursor), 0)
            progress.is_last_batch = False
        else:
            done = steps if progress.is_last_batch else min(progress.current.ready, steps - 1)
        counts, shift = progress.current, done - progress.current.ready
        counts.load_state_dict({name: n + shift for name, n in counts.state_dict().items()})


def _progress(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.batch_progress
