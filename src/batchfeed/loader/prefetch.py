"""Keeping the workers ahead of the cursor."""

from __future__ import annotations

from collections import deque
from typing import Any

from batchfeed.delivery.staging import Stager
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, Result
from batchfeed.loader.stats import Stats
from batchfeed.order.schedule import Cursor
from batchfeed.workers.base import Ticket, Workers

# Tiny steps are submitted in groups, which share the fixed cost of planning. These bound a group.
_TINY_BYTES = 2 << 20
_GROUP_STEPS = 64
_GROUP_BYTES = 16 << 20
_GROUP_SECONDS = 0.02
_STAGED = 2  # tickets on the device: the one that is due, and the next


class Prefetcher:
    """Holds the steps from the cursor on, across epochs, as long as the cursor follows them."""

    def __init__(
        self, pipeline: Pipeline, workers: Workers, stager: Stager | None, stats: Stats
    ) -> None:
        self._schedule = pipeline.schedule
        self._may_group = not pipeline.runs_python
        self._workers = workers
        self._stager = stager
        self._staged = 0  # how many of the first tickets are in its hands
        self._stats = stats
        self._group = 1
        self._tickets: deque[Ticket] = deque()
        self._ready: deque[Result | Exception] = deque()
        self._steps: deque[Cursor] = deque()  # of the ready results, and then of the tickets
        self._in_doubt = False
        self._unsubmitted = Cursor(0)

    def take(self, step: Cursor) -> Result:
        follows = not self._in_doubt and self._steps and step == self._steps[0]
        self._in_doubt = True  # and so the queue stays after an error, or Ctrl-C
        if not follows:
            self.clear()
            self._unsubmitted = step
        if not self._ready:
            while len(self._tickets) < self._workers.in_flight:
                self._submit()
            self._unpack(self._oldest())
            self._tickets.popleft()
        result = self._ready.popleft()
        if isinstance(result, Exception):
            self.clear()
            raise result
        self._steps.popleft()
        self._in_doubt = False
        return result

    def peek(self, step: Cursor) -> Result:
        """A step's result, made anew, so that changing it cannot touch the stream."""
        outcome = self._here(self._workers.submit([step]))
        if outcome.failure is not None:
            raise outcome.failure
        return outcome.results[0]

    def clear(self) -> None:
        while self._tickets:
            self._tickets.pop().cancel()
        self._ready.clear()
        self._steps.clear()
        self._staged = 0

    def _oldest(self) -> Outcome:
        tickets = self._tickets
        if self._stager is None or self._workers.in_flight == 1:
            return self._here(tickets[0])
        for number in range(self._staged, _STAGED):
            tickets[number] = self._stager.ahead(tickets[number])
        self._staged = _STAGED - 1
        return tickets[0].wait()

    def _here(self, ticket: Ticket) -> Outcome:
        return ticket.wait() if self._stager is None else self._stager.staged(ticket.wait())

    def _submit(self) -> None:
        steps = []
        for _ in range(self._group):
            steps.append(self._unsubmitted)
            self._unsubmitted = self._schedule.first_step(self._schedule.after(self._unsubmitted))
        self._steps.extend(steps)
        self._tickets.append(self._workers.submit(steps))

    def _unpack(self, outcome: Outcome) -> None:
        self._stats.add_work(outcome.seconds)
        self._ready.extend(outcome.results)
        if outcome.failure is not None:
            self._ready.append(outcome.failure)
        elif self._may_group:
            seconds = sum(outcome.seconds.values()) / len(outcome.results)
            size = max(_bytes_in(outcome.results[0].batches), 1)
            room = _GROUP_BYTES // size if size <= _TINY_BYTES else 1
            limit = min(room, _GROUP_SECONDS / max(seconds, 1e-9))
            self._group = max(1, int(min(limit, _GROUP_STEPS, 4 * self._group)))


def _bytes_in(value: Any) -> int:
    if hasattr(value, "nbytes"):  # an array, on the host or a device
        return int(value.nbytes)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)) and value and not isinstance(value[0], str):
        return sum(map(_bytes_in, value))
    return len(value) if isinstance(value, bytes) else 0
