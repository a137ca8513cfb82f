"""`Feed`: takes a loader's steps from the workers, checks them and delivers them."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from typing import Any

from batchfeed.core.threads import interrupt_postponed
from batchfeed.delivery.base import Output, has_key
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Result
from batchfeed.loader.position import Position
from batchfeed.loader.prefetch import Prefetcher
from batchfeed.loader.stats import Stats
from batchfeed.order.samplers import Sequential
from batchfeed.order.schedule import Cursor, Schedule
from batchfeed.workers.base import closed_error
from batchfeed.workers.options import WorkerChoice


@dataclass(eq=False)
class Feed:
    """Starts the workers when they are needed, and delivers their steps.

    A copy made with `dataclasses.replace` has workers of its own.

    Attributes:
        pipeline: The stream. Its schedule is that of a single rank; `position` has the real one.
    """

    pipeline: Pipeline
    position: Position
    workers: WorkerChoice
    prefetch: int
    output: type[Output]
    devices: list[Any] | None
    as_lists: bool  # false: a step is its only batch
    stats: Stats = field(default_factory=Stats)
    closed: bool = False
    end: float = math.inf  # the first epoch that is not worked on ahead

    def __post_init__(self) -> None:
        self._prefetcher: Prefetcher | None = None

    def __iter__(self) -> Generator[Any, None, None]:
        checked = None
        for schedule, step in self.position.steps():
            yield self._deliver(schedule, step, is_first=schedule is not checked)
            checked = schedule

    def _deliver(self, schedule: Schedule, step: Cursor, is_first: bool) -> Any:
        asked = time.perf_counter()
        prefetcher = self._started(schedule)
        result = self._stopping_on_error(prefetcher.take, step)
        if is_first:
            self._check_padding(schedule, step, result)
        if result.errors:
            self._check_replaced(schedule, result)
        batches = prefetcher.hand_over(result.batches)
        self.position.advance(schedule)
        self.stats.add_delivery(result, asked, time.perf_counter())
        return batches if self.as_lists else batches[0]

    def peek(self) -> Any:
        schedule = self.position.schedule()
        schedule.check_not_empty()
        step = schedule.first_step(self.position.upcoming())
        prefetcher = self._started(schedule)
        result = self._stopping_on_error(prefetcher.peek, step)
        if schedule.steps_left(step) == 1 and schedule.padding(step):
            self._check_padding(schedule, step, result)
        batches = prefetcher.hand_over(result.batches)
        return batches if self.as_lists else batches[0]

    def _stopping_on_error(self, make: Callable[[Cursor], Result], step: Cursor) -> Result:
        """Stop the workers on an error, whose traceback could keep a dropped loader alive."""
        try:
            return make(step)
        except (Exception, SystemExit):
            self._stop()
            raise

    def _shows_valid(self, result: Result) -> bool:
        keys = self.pipeline.keys
        if callable(self.pipeline.collate):
            return "valid" in (keys or ()) or has_key("valid", result.batches[0])
        return keys is None or "valid" in self.pipeline.named

    def _check_padding(self, schedule: Schedule, step: Cursor, result: Result) -> None:
        """Refuse, on all ranks alike, a stream whose padding rows would pass for real ones."""
        rows = schedule.padding(step) or schedule.padding(Cursor(0))
        if rows and not self._shows_valid(result):
            why = "last_batch='pad' fills the last batch"
            if schedule.last_batch == "keep":
                why = f"each of {schedule.world * schedule.splits} ranks or splits needs a row"
            raise ValueError(
                f"an epoch ends with {rows} repeated rows, because {why}, and these batches cannot "
                "mark them; add 'valid' to keys and leave out the rows where it is false, or pass "
                "last_batch='discard' or 'rollover'"
            )

    def _check_replaced(self, schedule: Schedule, result: Result) -> None:
        """Refuse an unmarked substitute in an unshuffled order, and count the others."""
        is_named = {"index", "key"} & set(self.pipeline.named)
        if isinstance(schedule.order, Sequential) and not (is_named or self._shows_valid(result)):
            raise ValueError(
                f"{result.errors[0]}; these batches cannot mark the row that replaces it, which "
                "would be scored in its place; add 'valid' to keys, or pass shuffle=True"
            ) from result.errors[0]
        self.stats.add_errors(result, schedule.order.length // schedule.world)

    def _started(self, schedule: Schedule) -> Prefetcher:
        if self.closed:
            raise closed_error()
        if (prefetcher := self._prefetcher) is None or not prefetcher.serves(schedule):
            self._stop()
            pipeline, output = replace(self.pipeline, schedule=schedule), self.output(self.devices)
            with interrupt_postponed():  # until somebody will stop these workers
                options = self.workers, self.prefetch, output, self.stats, self.end
                prefetcher = Prefetcher(pipeline, *options)
                self._finalizer = weakref.finalize(self, prefetcher.close)  # also runs at exit
                self._prefetcher = prefetcher
        return prefetcher

    def _stop(self) -> None:
        if self._prefetcher is not None:
            self._prefetcher = None
            self._finalizer()

    def close(self) -> None:
        self.closed = True
        self._stop()
