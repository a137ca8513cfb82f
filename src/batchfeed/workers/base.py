"""The interface of workers, and the ones that are no workers at all."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from batchfeed.core.executor import Executor
from batchfeed.engine.buffers import Allocate, Buffers
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, run_steps
from batchfeed.order.schedule import Cursor

_JOIN_SECONDS = 0.5  # a user's function that is stuck must not hold up the exit


class Ticket(NamedTuple):
    """Steps that have been handed to the workers."""

    wait: Callable[[], Outcome]
    cancel: Callable[[], object]


class Workers:
    """Runs steps on the calling thread, when they are waited for. Subclasses run them ahead."""

    def __init__(
        self, pipeline: Pipeline, in_flight: int, allocate: Allocate | None = None
    ) -> None:
        self.in_flight = in_flight  # how many tickets keep them busy
        self._pipeline = pipeline
        self._buffers = Buffers(2 * in_flight + 2, allocate)

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        """Steps that were submitted earlier are served first."""
        return Ticket(lambda: run_steps(self._pipeline, steps, Executor(), self._buffers), bool)

    def close(self) -> None:
        self._buffers.release()


def start_threads(name: str, count: int, target: Callable[[], None]) -> list[threading.Thread]:
    threads = [threading.Thread(target=target, name=name, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    return threads


def join_threads(threads: Iterable[threading.Thread]) -> None:
    deadline = time.monotonic() + _JOIN_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():  # the collector may run on any thread
            thread.join(max(deadline - time.monotonic(), 0))
