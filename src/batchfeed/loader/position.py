"""Where a loader is in its stream, and the rules by which loops and jumps move it."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from batchfeed.order.ranks import job_shard
from batchfeed.order.samplers import Bookmark
from batchfeed.order.schedule import Cursor, Schedule

Shard = tuple[int, int] | str | None


@dataclass
class _Loop:
    """One `for` loop over a loader."""

    start: Cursor
    end: float  # the epoch at which it stops
    repeats_look: bool  # whether the loop before it was a look too
    is_awaited: bool  # whether the program read `epoch` since that loop began
    delivered: int = 0
    is_open: bool = True
    is_complete: bool = False  # its last batch was delivered
    is_exhausted: bool = False  # and the one after that was asked for


class Position:
    """The cursor, and the schedule that it follows on this rank.

    A loop that is left after one batch, as by `next(iter(loader))`, is a *look*. The next loop
    takes a new epoch of the stream, as after any `break`, but `epoch` does not count the look.

    Args:
        plain: The schedule of a single rank.
        shard: (rank, world); or else they are detected before each loop, as a job may begin late.
        epochs: The number of epochs in one loop.
        uses_jax: Whether batches go to JAX.
    """

    def __init__(self, plain: Schedule, shard: Shard, epochs: float, uses_jax: bool) -> None:
        self.cursor = Cursor(0)
        self.looks = 0  # epochs of the stream that went to looks
        self.epochs = epochs
        self.is_held = False  # whether the next loop is to be empty
        self._plain = plain
        self._shard = shard
        self._uses_jax = uses_jax
        self._schedule: Schedule | None = None
        self._origin = Bookmark()  # where the cursor was when the schedule was last dropped
        self._next_start: Cursor | None = None  # set by a jump, until a batch is delivered
        self._loop: _Loop | None = None  # the newest
        self._is_awaited = False

    @property
    def epoch(self) -> int:
        """The cursor's epoch as users count it."""
        return self.cursor.epoch - self.looks

    def read_epoch(self) -> int:
        """`epoch`, read by the user. Two looks with a read between count, so that `while` ends."""
        self._is_awaited = True
        return self.epoch

    def schedule(self) -> Schedule:
        """The schedule for the rank that this process has now, or had when the open loop began."""
        if self._schedule is not None and self._loop is not None and self._loop.is_open:
            return self._schedule
        return self._refreshed()

    def _refreshed(self) -> Schedule:
        rank, world = self._shard if isinstance(self._shard, tuple) else job_shard(self._uses_jax)
        if self._schedule is None or (rank, world) != (self._schedule.rank, self._schedule.world):
            plain, self._origin = self._plain, self.bookmark()
            rolls_over = plain.last_batch == "rollover"
            order = plain.order.fitted(plain.batch_size * world, rolls_over, self._origin)
            self._schedule = replace(plain, order=order, rank=rank, world=world)
        return self._schedule

    @contextmanager
    def whole_by_default(self) -> Iterator[None]:
        """Within this block, a loader that was given no `shard` reads every sample."""
        given, self._shard = self._shard, self._shard or (0, 1)
        try:
            yield
        finally:
            self._shard = given

    def bookmark(self) -> Bookmark:
        """The cursor, in the form that `jump` takes. It does not ask for the rank."""
        if self._schedule is None or self.cursor == self._origin[:2]:
            return self._origin
        return self._schedule.order.bookmark(*self.cursor)

    def _look(self) -> _Loop | None:
        """The last loop, if it was a look and no jump has followed."""
        loop = self._loop
        if loop is None or loop.delivered != 1 or loop.is_exhausted or self._next_start is not None:
            return None
        return loop

    def next_start(self) -> Cursor:
        """Where a new loop would begin. It skips the rest of an epoch that was broken off."""
        if self._next_start is not None:
            return self._next_start
        schedule, look = self.schedule(), self._look()
        if look is not None and schedule.world > 1 and not look.repeats_look:
            return look.start  # the other ranks may not have looked
        return self.cursor if self.cursor.offset <= 0 else schedule.start(self.cursor.epoch + 1)

    def upcoming(self) -> Cursor:
        """The cursor of the next batch: that of the open loop, or else of a new one."""
        return self.cursor if self._loop is not None and self._loop.is_open else self.next_start()

    def steps_in_epoch(self) -> int:
        """The steps of the upcoming epoch, from its start."""
        schedule, cursor = self.schedule(), self.upcoming()
        return schedule.steps_left(schedule.start(cursor.epoch) if cursor.offset > 0 else cursor)

    def steps(self) -> Generator[tuple[Schedule, Cursor], None, None]:
        """The steps of a new loop. Call `advance` for each one that is delivered."""
        self._refreshed().check_not_empty()
        if self.is_held:
            self.is_held = False
            return
        start, look = self.next_start(), self._look()
        if look is not None and not (look.repeats_look and look.is_awaited):
            self.looks += start.epoch - look.start.epoch
        self._loop = loop = _Loop(start, start.epoch + self.epochs, bool(look), self._is_awaited)
        self.cursor, self._next_start, self._is_awaited = start, None, False
        try:
            while self.cursor.epoch < loop.end:
                schedule = self._schedule or self._refreshed()  # a jump drops it
                if schedule.steps_left(self.cursor) <= 0:
                    self.cursor = schedule.next_epoch(self.cursor)
                    continue
                yield schedule, self.cursor
                if loop.is_complete:
                    break
                if self._loop is not loop:
                    raise RuntimeError("a newer loop over this loader has moved its cursor")
            loop.is_exhausted = True
        finally:
            loop.is_open = False

    def advance(self, schedule: Schedule) -> None:
        """Move past the step that the newest loop has delivered."""
        assert self._loop is not None
        self.cursor, self._next_start = schedule.after(self.cursor), None
        self._loop.delivered += 1
        self._loop.is_complete = self.cursor.epoch >= self._loop.end

    def jump(self, bookmark: Bookmark) -> None:
        """Move the cursor, so that the open loop, or else the next, goes on from `bookmark`."""
        self._origin, self._schedule = bookmark, None
        self.cursor = self._next_start = Cursor(bookmark.epoch, bookmark.offset)
        if self._loop is not None:
            self._loop.end = bookmark.epoch + self.epochs

    def refit(self) -> None:
        """Make the schedule anew, as its order has changed. The cursor stays."""
        self._origin, self._schedule = self.bookmark(), None

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop run that epoch. A loaded state or open loop within it goes on."""
        if epoch != self.epoch:
            self.jump(Bookmark(*self.schedule().start(epoch + self.looks)))
        elif self._next_start is None:
            begun = self.cursor.offset > 0
            self._next_start = self.schedule().start(self.cursor.epoch) if begun else self.cursor

    def roll_over(self) -> None:
        """End the epoch here, and let the rest of it open the next."""
        schedule = self.schedule()
        self.jump(schedule.order.bookmark(*schedule.next_epoch(self.cursor)))

    def catch_up(self, epoch: int) -> None:
        """Like `set_epoch`, but never backwards."""
        if epoch > self.epoch:
            self.set_epoch(epoch)
        elif self._loop is not None:
            self._loop.is_exhausted = True  # so that it is not taken for a look

    def __getstate__(self) -> dict[str, Any]:
        loop = self._loop and replace(self._loop, is_open=False)
        return vars(self) | {"_schedule": None, "_origin": self.bookmark(), "_loop": loop}
