"""From a cursor to the rows of a step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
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
    step: Integers  # which of `steps` a row belongs to
    steps: Sequence[Cursor]
    batches: list[slice]  # one for each split of each step; other ranks' rows may follow
    partners: dict[int, Integers]  # see `Schedule.rows`

    def __len__(self) -> int:
        return len(self.index)

    def draws(self) -> Draws:
        return Draws(
            lambda: derive(self.seed, "row", self.epoch, self.offset),
            lambda: derive(self.seed, "batch", *_as_columns(self.steps))[self.step],
        )


def _as_columns(steps: Sequence[Cursor]) -> Integers:
    """The epochs, and the offsets."""
    return np.array([*zip(*steps, strict=True)], np.int64)


def _partners(places: Integers, real: int, count: int) -> Integers:
    """The `count` rows that lie evenly spaced from each place, around a batch of `real` rows."""
    return (places[:, None] + np.arange(1, count + 1) * real // (count + 1)) % real


@dataclass(frozen=True)
class Schedule:
    """The arithmetic of one rank's steps: where each begins, and which rows it has.

    Attributes:
        spreads: What "keep" does with a tail that is too short to give each rank and split a row.
            If true, the step before it gives up some rows, where it can; otherwise it is padded.
    """

    order: Order
    seed: int
    batch_size: int
    last_batch: str = "keep"
    rank: int = 0
    world: int = 1
    splits: int = 1
    spreads: bool = False
    global_batch: int = field(init=False)
    _last_offset: int = field(init=False)  # at which a step can begin

    def __post_init__(self) -> None:
        size = self.batch_size * self.world
        fewest = 1 if self.last_batch in ("keep", "pad") else size
        object.__setattr__(self, "global_batch", size)
        object.__setattr__(self, "_last_offset", self.order.length - fewest)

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

    def check_not_empty(self) -> None:
        if self.is_empty:
            raise ValueError(
                f"last_batch='discard' leaves no batch: an epoch has {self.order.length} samples, "
                f"and a global batch {self.global_batch}; pass a smaller batch_size, or "
                "last_batch='keep'"
            )

    def start(self, epoch: int) -> Cursor:
        """Where `epoch` begins in an unbroken run."""
        if self.last_batch != "rollover":
            return Cursor(epoch)
        return Cursor(epoch, -self.order.carry(epoch, self.global_batch))

    def steps_left(self, cursor: Cursor) -> int:
        """The steps from `cursor` to the end of its epoch."""
        return (self._last_offset - cursor.offset) // self.global_batch + 1

    def next_epoch(self, cursor: Cursor) -> Cursor:
        """Where the stream goes on from a cursor that has no steps left."""
        carried = self.last_batch == "rollover"
        return Cursor(cursor.epoch + 1, cursor.offset - self.order.length if carried else 0)

    def first_step(self, cursor: Cursor) -> Cursor:
        """`cursor`, moved past any epochs that are too short for a batch."""
        assert not self.is_empty
        while cursor.offset > self._last_offset:
            cursor = self.next_epoch(cursor)
        return cursor

    def after(self, step: Cursor) -> Cursor:
        """The cursor once `step` has been delivered."""
        epoch, offset = step
        if offset + 2 * self.global_batch <= self._last_offset:  # far from the tail
            return Cursor(epoch, offset + self.global_batch)
        cursor = Cursor(epoch, offset + self._real(step))
        return cursor if cursor.offset <= self._last_offset else self.next_epoch(cursor)

    def padding(self, cursor: Cursor) -> int:
        """The padding rows, of all ranks together, from `cursor` to the end of its epoch."""
        if not self.pads:
            return 0
        ahead = max(self.steps_left(cursor) - 2, 0) * self.global_batch
        step = Cursor(cursor.epoch, cursor.offset + ahead)
        if self.steps_left(step) > 1:
            step = self.after(step)
        return step.offset + self._count(step) - self.order.length

    def rows(self, steps: Sequence[Cursor], mixes: Sequence[int] = ()) -> Rows:
        """This rank's rows of `steps`.

        `mixes` has the number of partners of each op that mixes rows. Partners are rows of the
        global batch, so that the mix is the same on any number of ranks. Those that fall to
        other ranks are added after the last batch.
        """
        stride = self.world * self.splits
        firsts, counts = range(self.rank, stride, self.world), list(map(self._count, steps))
        # Each part holds places in one step's global batch. Most steps have the same ones.
        splits = {n: [np.arange(first, n, stride) for first in firsts] for n in set(counts)}
        parts = [part for count in counts for part in splits[count]]
        owners = [number for number in range(len(steps)) for _ in firsts]
        batches = [slice(*ends) for ends in pairwise(accumulate(map(len, parts), initial=0))]
        if mixes:
            parts += [self._borrowed(step, mixes) for step in steps]
            owners += range(len(steps))
        places, owner = np.concatenate(parts), np.repeat(owners, list(map(len, parts)))

        length = self.order.length
        epochs, offsets = _as_columns(steps).take(owner, axis=1)
        offsets += places
        if offsets.min() < 0:  # samples that rolled over belong to earlier epochs
            back = np.minimum(offsets // length, 0)
            epochs, offsets = epochs + back, offsets - back * length
        return Rows(
            seed=self.seed,
            index=self.order.indices(epochs, offsets % length),
            epoch=epochs,
            offset=offsets,
            valid=offsets < length,
            step=owner,
            steps=steps,
            batches=batches,
            partners={count: self._partner_rows(steps, owner, places, count) for count in mixes},
        )

    def _real(self, step: Cursor) -> int:
        """The rows of a global batch, without those that "keep" adds for the sake of the ranks."""
        size, left = self.global_batch, self.order.length - step.offset
        if self.last_batch != "keep":
            return size
        fewest = self.world * self.splits
        if self.spreads and size < left < size + fewest and left >= 2 * fewest:
            return left - fewest
        return min(size, left)

    def _count(self, step: Cursor) -> int:
        """The rows of a global batch, padding included."""
        return max(self._real(step), self.world * self.splits)

    def _borrowed(self, step: Cursor, mixes: Sequence[int]) -> Integers:
        """The places of other ranks' rows that this rank's rows are mixed with."""
        own = needed = np.arange(self.rank, self._count(step), self.world)
        for count in reversed(mixes):  # a partner may itself have been mixed
            needed = np.union1d(needed, _partners(needed, self._real(step), count))
        return np.setdiff1d(needed, own)

    def _partner_rows(
        self, steps: Sequence[Cursor], owner: Integers, places: Integers, count: int
    ) -> Integers:
        result = np.empty((len(places), count), np.int64)
        for number, step in enumerate(steps):
            rows = np.flatnonzero(owner == number)
            # A partner that is absent is one whose mix nobody uses; any row can stand in.
            row_at = np.full(self._count(step), rows[0])
            row_at[places[rows]] = rows
            result[rows] = row_at[_partners(places[rows], self._real(step), count)]
        return result
