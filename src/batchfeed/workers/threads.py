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
from collections.abc import Callable, Iterator, Sequence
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
    """An executor that passes its Python jobs to `run_job`. `turn` is held by the step before."""

    def __init__(
        self,
        lane: _native.Lane,
        run_job: Callable[[PythonJob[Any]], None],
        turn: threading.Lock,
        threads: int,
    ) -> None:
        super().__init__(lane)
        self._run_job = run_job
        self._turn = turn
        self._threads = threads

    def before_allocating(self, size: int) -> None:
        """Fresh memory can cost more than the pixels in it, so huge batches take turns.

        A loop that gets the batch before this one lets go of an older one, whose memory is reused.
        """
        if (multiple := size // (_HUGE_BYTES * self._threads)) and self._turn.locked():
            with self._turn:
                time.sleep(_HANDOVER_SECONDS * min(multiple, 10))

    def _complete(self, job: PythonJob[Any]) -> None:
        self._run_job(job)


def _run_rows(job: PythonJob[Any], rows: Iterator[int]) -> None:
    for row in rows:  # several threads share the iterator
        job.run(row, catch=BaseException)


class Threads(Workers):
    def __init__(
        self, pipeline: Pipeline, in_flight: int, count: int, allocate: Allocate | None
    ) -> None:
        super().__init__(pipeline, in_flight, allocate)
        self._pid = os.getpid()
        self._count = count
        self._native_pool = _native.Pool(count)
        self._python_pool = ThreadPool("batchfeed-python", count)
        self._planners = ThreadPool("batchfeed-planner", in_flight)
        self._numbers = itertools.count()
        self._turn = threading.Lock()  # held until the latest step has ended
        self._closing: Future[None] = Future()

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        number = next(self._numbers)
        lane = _native.Lane(self._native_pool, number)
        executor = _PooledExecutor(lane, partial(self._run_job, number), self._turn, self._count)
        future = self._planners.submit(self._run_steps, steps, executor)
        turn = threading.Lock()
        turn.acquire()
        future.add_done_callback(lambda _: turn.release())
        self._turn = turn
        return Ticket.of(future, lane.cancel)

    def _run_steps(self, steps: Sequence[Cursor], executor: Executor) -> Outcome:
        try:
            return run_steps(self._pipeline, steps, executor, self._buffers)
        except _native.Cancelled:
            raise closed_error() from None

    def _run_job(self, priority: int, job: PythonJob[Any]) -> None:
        """Returns when all rows have run, or at once if the loader closes."""
        rows, shares = iter(range(len(job.results))), min(len(job.results), self._count)
        submit = partial(self._python_pool.submit, _run_rows, job, rows, priority=priority)
        for task in [submit() for _ in range(shares)]:
            wait((task, self._closing), return_when=FIRST_COMPLETED)
        if self._closing.done():
            job.lane.cancel()

    def close(self) -> None:
        if os.getpid() != self._pid:  # a fork copied the pool and its locks, but no threads
            self._native_pool.abandon()
            return
        self._closing.set_result(None)
        self._planners.cancel()
        self._native_pool.close()
        self._planners.close(JOIN_SECONDS)
        self._python_pool.close(JOIN_SECONDS)
        super().close()
