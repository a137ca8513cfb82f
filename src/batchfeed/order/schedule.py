"""From a cursor to the rows of a step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from batchfeed.core.draws import Draws, derive
from batchfeed.core.types import Flags, Integers
from batchfeed.order.samplers import Order

LAST_BATCH = ("keep", "discard", "rollover", "pad")


class Cursor(NamedTuple):
    """A place in the stream that all ranks share.

    `offset` counts the epoch's samples delivered by all ranks together. It is negative while
    samples that rolled over from earlier epochs are still to come.
    """

    epoch: int
    offset: int = 0


@dataclass
class Rows:
    """This rank's rows of one or more steps, batch after batch."""

    seed: int
    index: Integers  # in the source
    epoch: Integers
    offset: Integers  # in that epoch; padding lies past its end
    valid: Flags
    batches: list[slice]  # one for each split of each step
    steps: Sequence[Cursor]

    def __len__(self) -> int:
        return len(self.index)

    def draws(self) -> Draws:
        keys = derive(self.seed, "row", self.epoch, self.offset)
        epochs, offsets = np.array(self.steps).T.copy()
        splits = len(self.batches) // len(self.steps)
        batch_keys = derive(self.seed, "batch", epochs, offsets).repeat(splits)
        return Draws(keys, batch_keys.repeat([b.stop - b.start for b in self.batches]))


@dataclass(frozen=True)
class Schedule:
    order: Order
    seed: int
    batch_size: int
    last_batch: str = "keep"
    rank: int = 0
    world: int = 1
    splits: int = 1

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world

    @property
    def pads(self) -> bool:
        """Whether a batch can hold rows that only fill it up."""
        return self.last_batch == "pad" or (
            self.last_batch == "keep" and self.world * self.splits > 1
        )

    @property
    def is_empty(self) -> bool:
        """Whether no epoch has a step."""
        return self.last_batch == "discard" and self.order.length < self.global_batch

    def start(self, epoch: int) -> Cursor:
        """Where `epoch` begins in an unbroken run."""
        if self.last_batch != "rollover":
            return Cursor(epoch)
        return Cursor(epoch, -(epoch * self.order.length % self.global_batch))

    def steps_left(self, cursor: Cursor) -> int:
        """The steps from `cursor` to the end of its epoch."""
        whole, rest = divmod(self.order.length - cursor.offset, self.global_batch)
        return whole + (rest > 0 and self.last_batch in ("keep", "pad"))

    def next_epoch(self, cursor: Cursor) -> Cursor:
        """Where the stream goes on from a cursor that has no steps left."""
        carried = self.last_batch == "rollover"
        return Cursor(cursor.epoch + 1, cursor.offset - self.order.length if carried else 0)

    def first_step(self, cursor: Cursor) -> Cursor:
        """`cursor`, moved past any epochs that are too short for a batch."""
        assert not self.is_empty
        while self.steps_left(cursor) <= 0:
            cursor = self.next_epoch(cursor)
        return cursor

    def after(self, step: Cursor) -> Cursor:
        cursor = Cursor(step.epoch, step.offset + self.global_batch)
        return cursor if self.steps_left(cursor) > 0 else self.next_epoch(cursor)

    def rows(self, steps: Sequence[Cursor]) -> Rows:
        length, stride = self.order.length, self.world * self.splits
        parts, epochs = [], []
        for epoch, offset in steps:
            count = self.global_batch
            if self.last_batch == "keep":
                count = min(count, max(length - offset, stride))
            for split in range(self.splits):
                first = offset + self.rank + split * self.world
                parts.append(np.arange(first, offset + count, stride))
                epochs.append(epoch)
        sizes = [len(part) for part in parts]
        offsets, row_epochs = np.concatenate(parts), np.repeat(epochs, sizes)
        if any(step.offset < 0 for step in steps):
            back = np.minimum(offsets // length, 0)
            offsets, row_epochs = offsets - back * length, row_epochs + back
        return Rows(
            seed=self.seed,
            index=self.order.indices(row_epochs, offsets % length),
            epoch=row_epochs,
            offset=offsets,
            valid=offsets < length,
            batches=[slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))],
            steps=steps,
        )
