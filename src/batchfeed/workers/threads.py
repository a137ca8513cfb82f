"""Workers that are threads of this process.

Each step in flight has a planner thread, which runs the step's little Python and sleeps while its
rows are in the native pool. Users' Python code runs in a second pool, which starts when needed.
Both pools serve the oldest step first.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

import batchfeed._native as _native
from batchfeed.core.executor import Executor, PythonJob
from batchfeed.core.threads import ThreadPool
from batchfeed.engine.buffers import Allocate
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, run_steps
from batchfeed.order.schedule import Cursor
from batchfeed.workers.base import JOIN_SECONDS, Ticket, Workers, closed_error

_HUGE_BYTES = 128 << 20  # of a batch, for each thread; beside that much work a pause costs nothing
_HANDOVER_SECONDS = 0.002  # for each such share, up to ten


class _PooledExecutor(Executor):
    """Runs the rows of one ticket in the pools of `threads`. `turn` is held by the one before."""

    def __init__(self, threads: Threads, number: int, turn: threading.Lock) -> None:
        super().__init__(_native.Lane(threads.native_pool, number))
        self._threads = threads
        self._number = number
        self._turn = turn

    def before_allocating(self, size: int) -> None:
        """Make a huge batch wait for the one before: fresh memory can cost more than its pixels.

        The loop, on getting that batch, lets go of an older one, whose memory is then reused.
        """
        if (multiple := size // (_HUGE_BYTES * self._threads.count)) and self._turn.locked():
            with self._turn:
                time.sleep(_HANDOVER_SECONDS * min(multiple, 10))

    def _complete(self, job: PythonJob[Any]) -> None:
        """Returns when all rows have run, or at once if the loader closes."""
        threads, rows = self._threads, iter(range(len(job.results)))
        submit = partial(threads.python_pool.submit, _run_rows, job, rows, priority=self._number)
        for task in [submit() for _ in range(min(len(job.results), threads.count))]:
            wait((task, threads.closing), return_when=FIRST_COMPLETED)
        if threads.closing.done():
            self.lane.cancel()


def _run_rows(job: PythonJob[Any], rows: Iterator[int]) -> None:
    for row in rows:  # several threads share the iterator
        job.run(row, catch=BaseException)


class Threads(Workers):
    """`count` threads in each pool, and a planner for each step in flight."""

    def __init__(
        self, pipeline: Pipeline, in_flight: int, count: int, allocate: Allocate | None
    ) -> None:
        super().__init__(pipeline, in_flight, allocate)
        self._pid = os.getpid()
        self.count = count
        self.native_pool = _native.Pool(count)
        self.python_pool = ThreadPool("batchfeed-python", count)
        self._planners = ThreadPool("batchfeed-planner", in_flight)
        self._numbers = itertools.count()
        self._turn = threading.Lock()  # held until the latest step has ended
        self.closing: Future[None] = Future()

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        executor = _PooledExecutor(self, next(self._numbers), self._turn)
        future = self._planners.submit(self._run_steps, steps, executor)
        turn = threading.Lock()
        turn.acquire()
        future.add_done_callback(lambda _: turn.release())
        self._turn = turn
        return Ticket.of(future, executor.lane.cancel)

    def _run_steps(self, steps: Sequence[Cursor], executor: Executor) -> Outcome:
        try:
            return run_steps(self._pipeline, steps, executor, self._buffers)
        except _native.Cancelled:
            raise closed_error() from None

    def close(self) -> None:
        if os.getpid() != self._pid:  # a fork copied the pool and its locks, but no threads
            self.native_pool.abandon()
            return
        self.closing.set_result(None)
        self._planners.cancel()
        self.native_pool.close()
        self._planners.close(JOIN_SECONDS)
        self.python_pool.close(JOIN_SECONDS)
        super().close()
