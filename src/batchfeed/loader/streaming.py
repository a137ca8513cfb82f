"""The order and the feed for a `Stream`, whose length is known only once it has ended."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from batchfeed.core.errors import StateError
from batchfeed.core.types import Integers
from batchfeed.loader.feed import Feed
from batchfeed.order.samplers import Bookmark, Grid, Order, Sequential
from batchfeed.order.schedule import Cursor, Schedule
from batchfeed.sources.stream import UNKNOWN, Stream, StreamReader
from batchfeed.workers.options import Processes, Ray


class Streamed(Order):
    """A Stream's order. Indices count its samples in the epoch or, with `steps`, on this rank."""

    shuffle = True

    def __init__(self, stream: Stream, batch_size: int) -> None:
        super().__init__(UNKNOWN)
        self.steps = stream.steps
        self.name = f"Stream(buffer={stream.buffer if self.shuffle else 1}, steps={self.steps})"
        self.end = UNKNOWN  # of the present epoch; the next `fitted` order has it as its length
        self.batch = self._rank_batch = batch_size  # numbers that a step takes
        self._world = 1

    def fitted(self, global_batch: int, rolls_over: bool, origin: Bookmark) -> Order:
        order = copy.copy(self)
        if self.steps is None:
            order.length, order.batch = self.end, global_batch
            return order
        order.length, order._world = self.steps * global_batch, global_batch // self._rank_batch
        if origin[:2] != (0, 0) and origin.grid not in (Grid(), order._grid):
            size, world = origin.grid.size, origin.grid.head + 1
            raise StateError(
                f"a Stream with steps is divided among the ranks, so it goes on only as it began: "
                f"on {world} of them, with batch_size={size // world}"
            )
        return order

    @property
    def _grid(self) -> Grid:
        return Grid(self._rank_batch * self._world, self._world - 1)

    def bookmark(self, epoch: int, offset: int) -> Bookmark:
        return Bookmark(epoch, offset, Grid() if self.steps is None else self._grid)

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        if self.steps is None:
            return positions
        return (epochs * self.length + positions) // self._world

    def number(self, epoch: int, offset: int) -> int:
        return offset if self.steps is None else (epoch * self.length + offset) // self._world

    def substitute(self, epoch: int, offset: int, unit: float, tries: int, count: int) -> int:
        """Take a sample that the reader still holds: of the step before, or else of this one."""
        start = max(self.number(epoch, offset % self.length) - self.batch, 0)
        return start + int(unit * min(self.batch, self.length))


class Unshuffled(Streamed, Sequential):
    shuffle = False


@dataclass(eq=False)
class StreamFeed(Feed):
    """Reads two steps ahead of the cursor, and plans an epoch's tail once its end has been seen."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.workers, Processes | Ray):
            raise ValueError(
                "a Stream is read in this process; pass a number of threads as workers"
            )
        if self._plain.steps is None and self.pipeline.schedule.last_batch == "rollover":
            raise ValueError("last_batch='rollover' does not suit a Stream; give it `steps`")

    @property
    def _plain(self) -> Streamed:
        order = self.pipeline.schedule.order
        assert isinstance(order, Streamed)
        return order

    def _deliver(self, schedule: Schedule, step: Cursor, is_first: bool) -> Any:
        fitted = self._prepared(schedule, step)
        if fitted.steps_left(step) <= 0:
            raise StateError(f"the stream ends after {fitted.order.length} samples, before {step}")
        batch = super()._deliver(fitted, step, is_first or fitted is not schedule)
        if self.position.cursor.epoch != step.epoch:
            self._set_end(UNKNOWN)
        return batch

    def peek(self) -> Any:
        schedule = self.position.schedule()
        self._prepared(schedule, schedule.first_step(self.position.upcoming()))
        try:
            return super().peek()
        finally:
            self._set_end(UNKNOWN)

    def _prepared(self, schedule: Schedule, step: Cursor) -> Schedule:
        """Bring the reader to a step. Gives the schedule, with the epoch's end if that is near."""
        reader, order = self.pipeline.source, schedule.order
        assert isinstance(reader, StreamReader) and isinstance(order, Streamed)
        stream, seed = reader.dataset, schedule.seed if order.shuffle else None
        number, shard = order.number(*step), (schedule.rank, schedule.world)
        floor, name = max(number - order.batch, 0), (shard, order.steps or step.epoch)
        is_retried = reader.has_failed and self._prefetcher is None  # the error has been raised
        if name != reader.name or floor < reader.floor or is_retried:
            self._stop()
            whole = stream.one_pass(0, 1, seed, step.epoch)
            reader.begin(name, stream.passes(*shard, seed) if order.steps else whole, order.batch)
        reader.raise_floor(floor)
        if order.steps is None:
            if (end := reader.length_below(number + 2 * order.batch + 1)) == 0:
                raise ValueError(f"{stream!r} gives no sample in epoch {step.epoch}")
            self._set_end(UNKNOWN if end is None else end)
            (schedule := self.position.schedule()).check_not_empty()
        return schedule

    def _set_end(self, end: int) -> None:
        if end != self._plain.end:
            self._plain.end = end
            self.position.refit()
