"""Keeping the workers, and the copies to a device, ahead of the cursor."""

from __future__ import annotations

import os
from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import Any

from batchfeed.core.threads import ThreadPool, interrupt_postponed
from batchfeed.delivery.base import Output
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, Result
from batchfeed.loader.stats import Stats
from batchfeed.order.schedule import Cursor, Schedule
from batchfeed.workers.base import JOIN_SECONDS, Ticket
from batchfeed.workers.options import WorkerChoice
from batchfeed.workers.starting import start_workers

# Small steps are submitted in groups, which share the fixed cost of planning. These bound a group.
_GROUP_STEPS = 64
_GROUP_SECONDS = 0.04
_TINY_BYTES, _GROUP_BYTES = 2 << 20, 16 << 20  # for steps of few bytes
_GROUP_ROWS, _FLIGHT_BYTES = 8, 192 << 20  # for steps of few rows; the bytes are of all groups
_STAGED = 2  # groups on the device: the one that is due, and the next


@dataclass
class _Group:
    """Steps that were submitted together."""

    steps: list[Cursor]
    ticket: Ticket
    is_staged: bool = False  # whether the ticket gives batches that are on their devices


class Prefetcher:
    """Keeps the workers busy with the steps from the cursor on, also across an epoch's end.

    It does not refer to its loader, so a loader that is dropped is collected, and closes this.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        workers: WorkerChoice,
        prefetch: int,
        output: Output,
        stats: Stats,
        end: float,
    ) -> None:
        self._pid = os.getpid()
        self._schedule = pipeline.schedule
        self._may_group = not pipeline.runs_python
        self._output = output
        self._stager = ThreadPool("batchfeed-stager", 1)
        self._stats = stats
        self._end = end  # the first epoch that is not worked on ahead
        self._group_size = 1
        self._groups: deque[_Group] = deque()
        self._ready: deque[Result] = deque()
        self._steps: deque[Cursor] = deque()  # of the ready results, and then of the groups
        self._interrupted = False
        self._unsubmitted = Cursor(0)
        self._workers = start_workers(workers, pipeline, prefetch, output.allocate)

    def serves(self, schedule: Schedule) -> bool:
        """Whether its workers follow that schedule, and belong to this process."""
        if schedule is not self._schedule and schedule == self._schedule:
            self._schedule = schedule  # so that the next steps need not compare them
        return schedule is self._schedule and self._pid == os.getpid()

    def take(self, step: Cursor) -> Result:
        """A step's result. The work done ahead is thrown away unless this step was the next."""
        follows = not self._interrupted and self._steps and step == self._steps[0]
        self._interrupted = True  # and so it stays after Ctrl-C
        if not follows:
            self._clear()
            self._unsubmitted = step
        if not self._ready:
            while len(self._groups) < self._workers.in_flight and self._has_more():
                self._submit()
            outcome = self._oldest()
            self._stats.add_work(outcome.seconds)
            self._ready.extend(outcome.results)
            if self._may_group:
                most = min(_GROUP_STEPS, 4 * self._group_size)
                self._group_size = max(1, int(min(self._room(outcome), most)))
        result = self._ready.popleft()
        self._steps.popleft()
        self._interrupted = False
        return result

    def peek(self, step: Cursor) -> Result:
        """A step's result, made anew, so that changing it cannot touch the stream."""
        return self._staged(self._workers.submit([step])).results[0]

    def hand_over(self, batches: list[Any]) -> list[Any]:
        """A result's batches as the framework's arrays. Call it on the user's thread."""
        output = self._output
        return output.hand_over(batches if output.stages else output.stage(batches))

    @interrupt_postponed()
    def close(self) -> None:
        self._workers.close()
        if os.getpid() == self._pid:  # a fork has no threads, and their locks may be held for ever
            self._clear()
            self._stager.close(JOIN_SECONDS)
        self._output.close()

    def _clear(self) -> None:
        while self._groups:
            self._groups.pop().ticket.cancel()
        self._ready.clear()
        self._steps.clear()

    def _oldest(self) -> Outcome:
        """Wait for the oldest group, and take it off the queue."""
        if self._output.stages and self._workers.in_flight > 1:
            for group in islice(self._groups, _STAGED):
                if not group.is_staged:
                    future = self._stager.submit(self._staged, group.ticket)
                    group.ticket, group.is_staged = Ticket.of(future, group.ticket.cancel), True
        group = self._groups[0]
        try:
            outcome = group.ticket.wait() if group.is_staged else self._staged(group.ticket)
        except Exception:
            if len(group.steps) == 1:
                raise
        else:
            self._groups.popleft()
            return outcome
        # An error belongs to its own step, and the steps before it are still due.
        singles = [_Group([step], self._workers.submit([step])) for step in group.steps]
        self._groups = deque([*singles, *islice(self._groups, 1, None)])
        return self._oldest()

    def _staged(self, ticket: Ticket) -> Outcome:
        """Wait for the steps, and put them on their devices."""
        outcome = ticket.wait()
        if self._output.stages:
            for result in outcome.results:
                result.batches = self._output.stage(result.batches)
        return outcome

    def _has_more(self) -> bool:
        return not self._steps or self._unsubmitted.epoch < self._end

    def _submit(self) -> None:
        steps: list[Cursor] = []
        while len(steps) < self._group_size and self._has_more():
            steps.append(self._unsubmitted)
            self._steps.append(self._unsubmitted)
            self._unsubmitted = self._schedule.first_step(self._schedule.after(self._unsubmitted))
        self._groups.append(_Group(steps, self._workers.submit(steps)))

    def _room(self, outcome: Outcome) -> float:
        """How many full steps a group may hold, going by these. An epoch's last may be short."""
        first, rows = outcome.results[0], self._schedule.batch_size
        size = max(sum(map(_bytes_in, first.batches)) * rows // first.rows, 1)
        seconds = sum(outcome.seconds.values()) * rows / sum(r.rows for r in outcome.results)
        if size <= _TINY_BYTES:
            room = _GROUP_BYTES // size
        elif (in_flight := self._workers.in_flight) > 1:
            room = min(_GROUP_ROWS // rows, _FLIGHT_BYTES // in_flight // size)
        else:  # nothing is to be made ahead
            room = 1
        return min(room, _GROUP_SECONDS / max(seconds, 1e-9))


def _bytes_in(value: Any) -> int:
    if hasattr(value, "nbytes"):  # an array, on the host or a device
        return int(value.nbytes)
    if isinstance(value, dict):
        return sum(map(_bytes_in, value.values()))
    if isinstance(value, (list, tuple)):
        return 0 if isinstance(value, list) and _is_plain(value) else sum(map(_bytes_in, value))
    return len(value) if isinstance(value, bytes) else 0


def _is_plain(values: Any) -> bool:
    """Whether nested lists hold only texts or numbers, going by the first."""
    while isinstance(values, (list, tuple)) and values:
        values = values[0]
    return isinstance(values, (str, int, float))
