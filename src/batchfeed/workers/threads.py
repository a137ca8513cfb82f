"""Workers that are threads of this process.

Each step in flight has a planner thread, which runs the step's little Python and sleeps while
its rows are in the native pool. Users' Python code runs on a separate crew, started on demand.
"""

from __future__ import annotations

import heapq
import itertools
import os
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from batchfeed import _native
from batchfeed.core.errors import Error
from batchfeed.core.executor import Executor, PythonJob
from batchfeed.engine.buffers import Allocate
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, run_steps
from batchfeed.order.schedule import Cursor
from batchfeed.workers.base import Ticket, Workers, join_threads, start_threads


class _Order:
    """A job in the crew's hands."""

    def __init__(self, job: PythonJob[Any]) -> None:
        self.job = job
        self.rows = len(job.results)
        self.claimed = self.finished = 0
        self.done = threading.Event()


class _Crew:
    """Threads for Python rows. Like the native pool, they serve the oldest step first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._changed = threading.Condition()
        self._orders: list[tuple[int, _Order]] = []  # a heap; a step has one order at a time
        self._waiting: set[_Order] = set()
        self._closed = False
        self.threads: list[threading.Thread] = []

    def complete(self, number: int, job: PythonJob[Any]) -> None:
        order = _Order(job)
        with self._changed:
            if self._closed:
                raise _native.Cancelled
            self.threads = self.threads or start_threads("batchfeed-python", self._size, self._work)
            heapq.heappush(self._orders, (number, order))
            self._waiting.add(order)
            self._changed.notify_all()
        order.done.wait()

    def _work(self) -> None:
        while self._run_a_row():
            pass

    def _run_a_row(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._orders or self._closed)
            if self._closed:
                return False
            order = self._orders[0][1]
            row = order.claimed
            order.claimed += 1
            if order.claimed == order.rows:
                heapq.heappop(self._orders)
        order.job.run(row, catch=BaseException)
        with self._changed:
            order.finished += 1
            if order.finished == order.rows:
                self._waiting.discard(order)
                order.done.set()
        return True

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for order in self._waiting:
                order.job.lane.cancel()
                order.done.set()
            self._orders.clear()
            self._waiting.clear()
            self._changed.notify_all()


class _SharedExecutor(Executor):
    def __init__(self, pool: _native.Pool, crew: _Crew, number: int) -> None:
        super().__init__(_native.Lane(pool, number))
        self._crew = crew
        self._number = number

    def _complete(self, job: PythonJob[Any]) -> None:
        if job.results:
            self._crew.complete(self._number, job)


_Task = tuple[Sequence[Cursor], Executor, "Future[Outcome]"]


class Threads(Workers):
    def __init__(
        self, pipeline: Pipeline, in_flight: int, count: int, allocate: Allocate | None
    ) -> None:
        super().__init__(pipeline, in_flight, allocate)
        self._pid = os.getpid()
        self._pool = _native.Pool(count)
        self._crew = _Crew(count)
        self._numbers = itertools.count()
        self._closed = False
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._planners = start_threads("batchfeed-planner", in_flight, self._plan)

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        if self._closed:
            raise Error("the loader is closed")
        executor = _SharedExecutor(self._pool, self._crew, next(self._numbers))
        future: Future[Outcome] = Future()
        self._tasks.put((steps, executor, future))
        return Ticket(future.result, executor.lane.cancel)

    def _plan(self) -> None:
        while self._run(self._tasks.get()):  # no variable here keeps a delivered batch alive
            pass

    def _run(self, task: _Task | None) -> bool:
        if task is None:
            return False
        steps, executor, future = task
        try:
            if self._closed or executor.lane.cancelled:
                raise _native.Cancelled
            future.set_result(run_steps(self._pipeline, steps, executor, self._buffers))
        except _native.Cancelled:
            future.set_exception(Error("the loader is closed"))
        except BaseException as error:
            future.set_exception(error)
        return True

    def close(self) -> None:
        if os.getpid() != self._pid:  # a fork copied the pool and its locks, but no threads
            self._pool.abandon()
            return
        self._closed = True
        self._crew.close()
        self._pool.close()
        for _ in self._planners:
            self._tasks.put(None)
        join_threads([*self._planners, *self._crew.threads])
        super().close()
