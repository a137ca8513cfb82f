"""Workers in other processes, any of which may die at any time.

Each has a thread here, which starts it, hands it one request at a time and replaces it. A step
is a pure function, so whoever is free redoes the step of a worker that was lost.
"""

from __future__ import annotations

import heapq
import itertools
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from batchfeed.core.errors import Error, SampleError
from batchfeed.core.executor import STAGES, Executor
from batchfeed.engine.attempt import Attempt
from batchfeed.engine.buffers import Allocate, Buffers
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.render import Renderer
from batchfeed.engine.step import Outcome, run_steps
from batchfeed.order.schedule import Cursor, Rows
from batchfeed.workers import parcels
from batchfeed.workers.base import Ticket, Workers, join_threads, start_threads

LOG = logging.getLogger("batchfeed")
_SUSPICIOUS = 2  # deaths on one step, after which its samples are tried one by one
_CULPABLE = 3  # deaths in a row on one sample
_HOPELESS = 6  # deaths on one step that no sample explains, or in a row while starting


class Lost(Exception):
    """A worker has died. The message says how."""


class Request(NamedTuple):
    steps: Sequence[Cursor]
    row: int | None = None  # if given, only that row is run, to see whether the worker survives


Reply = Outcome | BaseException


class Worker(ABC):
    """One life of one process. `start` and `call` block, and may raise Lost."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def call(self, request: Request) -> Reply: ...

    @abstractmethod
    def stop(self) -> None:
        """End the process, from any thread and at any time, and wake whoever waits for it."""


def packed(pipeline: Pipeline) -> parcels.Parcel:
    try:
        return parcels.pack(pipeline)
    except Exception as cause:
        raise Error(
            f"the source, the ops or the collate function cannot be sent to a worker: {cause}. "
            "Open files, locks and connections on first use, not in __init__"
        ) from cause


def unloadable(cause: BaseException) -> Error:
    error = Error(f"a worker cannot load the source and the ops: {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error


def answer(pipeline: Pipeline, request: Request, buffers: Buffers) -> parcels.Parcel:
    """What a worker does: the packed Reply."""
    reply: Reply = Outcome([], None, {})
    try:
        if request.row is None:
            reply = run_steps(pipeline, request.steps, Executor(), buffers)
        else:
            renderer = Renderer(Executor(), buffers, pipeline.reduced_decode)
            with suppress(Exception):  # the step itself will raise it
                Attempt(pipeline, _alone(pipeline, request.steps, request.row), renderer).batches()
    except BaseException as error:  # such as SystemExit from a user's function
        reply = error
    try:
        return parcels.pack(reply)
    except Exception as cause:
        failure = Error(f"a batch cannot be sent back from a worker: {cause}")
        failure.__cause__ = cause
        return parcels.pack(failure)


def _alone(pipeline: Pipeline, steps: Sequence[Cursor], row: int) -> Rows:
    """One row, with the draws that it has in its batch. It is mixed with itself."""
    mixes = pipeline.plan.mixes
    rows = pipeline.schedule.rows(steps, mixes)
    for name in ("index", "epoch", "offset", "valid", "step"):
        setattr(rows, name, getattr(rows, name)[[row]])
    rows.batches = [slice(0, 1)]
    rows.partners = {count: np.zeros((1, count), np.int64) for count in mixes}
    return rows


# Yields requests, is sent their outcomes or how the worker was lost, and returns the outcome.
_Script = Generator[Request, Outcome | Lost, Outcome]


def _persisting(pipeline: Pipeline, steps: Sequence[Cursor]) -> _Script:
    for deaths in range(1, _HOPELESS + 1):
        reply = yield Request(steps)
        if not isinstance(reply, Lost):
            return reply
        if deaths == _SUSPICIOUS and len(steps) > 1:
            return (yield from _one_by_one(pipeline, steps))
        if deaths == _SUSPICIOUS and (culprit := (yield from _culprit(pipeline, steps))):
            return Outcome([], culprit, {})
    message = (
        f"{_HOPELESS} workers died on the batch at epoch {steps[0].epoch}, sample offset "
        f"{steps[0].offset} (the last: {reply}), though none of its samples kills one alone. "
        "If memory is short, use fewer workers or a smaller batch"
    )
    return Outcome([], Error(message), {})


def _one_by_one(pipeline: Pipeline, steps: Sequence[Cursor]) -> _Script:
    """A death belongs to its own step, and the steps before it are still due."""
    whole = Outcome([], None, dict.fromkeys(STAGES, 0.0))
    for step in steps:
        outcome = yield from _persisting(pipeline, [step])
        whole.results += outcome.results
        whole.failure = outcome.failure
        for stage, seconds in outcome.seconds.items():
            whole.seconds[stage] += seconds
        if whole.failure is not None:
            break
    return whole


def _culprit(
    pipeline: Pipeline, steps: Sequence[Cursor]
) -> Generator[Request, Outcome | Lost, SampleError | None]:
    for row, index in enumerate(pipeline.schedule.rows(steps, pipeline.plan.mixes).index.tolist()):
        for _ in range(_CULPABLE):
            reply = yield Request(steps, row)
            if not isinstance(reply, Lost):
                break
        else:
            key = pipeline.source.key(index)
            name = f"sample {index}" if key is None else f"{key} (sample {index})"
            return SampleError(f"{name} kills every worker that works on it: {reply}", key, index)
    return None


@dataclass(order=True)
class _Task:
    number: int
    script: _Script = field(compare=False)
    request: Request = field(compare=False)
    future: Future[Outcome] = field(compare=False, default_factory=Future)

    def advance(self, reply: Reply) -> None:
        try:
            if isinstance(reply, Outcome | Lost):
                self.request = self.script.send(reply)
            else:
                self.end(reply)
        except StopIteration as done:
            self.end(done.value)

    def end(self, reply: Reply) -> None:
        with suppress(InvalidStateError):  # it was cancelled, or the loader closed
            if isinstance(reply, Outcome):
                self.future.set_result(reply)
            else:
                self.future.set_exception(reply)


class Fleet(Workers, ABC):
    """Subclasses make the workers. They call this `__init__` last, as it starts them."""

    def __init__(
        self, pipeline: Pipeline, in_flight: int, count: int, allocate: Allocate | None = None
    ) -> None:
        super().__init__(pipeline, in_flight, allocate)
        self._pid = os.getpid()
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._queue: list[_Task] = []  # a heap: a step that is redone keeps its turn
        self._in_hand: dict[int, _Task] = {}
        self._workers: dict[int, Worker] = {}
        self._ended: BaseException | None = None
        places = iter(range(count))
        self._threads = start_threads("batchfeed-fleet", count, lambda: self._mind(next(places)))

    @abstractmethod
    def _worker(self, place: int) -> Worker:
        """A worker that has not started."""

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        script = _persisting(self._pipeline, steps)
        task = _Task(next(self._numbers), script, next(script))
        self._enqueue(task)
        return Ticket(task.future.result, task.future.cancel)

    def _enqueue(self, task: _Task) -> None:
        with self._changed:
            if self._ended is not None:
                task.end(self._ended)
            else:
                heapq.heappush(self._queue, task)
                self._changed.notify()

    def _mind(self, place: int) -> None:
        false_starts = 0
        try:
            while worker := self._hire(place):
                try:
                    false_starts += 1
                    worker.start()
                    false_starts = 0
                    while self._serve(place, worker):  # no variable here keeps a batch alive
                        pass
                except Lost as lost:
                    if false_starts == _HOPELESS:
                        raise Error(f"workers keep dying while they start: {lost}") from None
                    if self._ended is None:
                        LOG.warning("a worker was lost (%s); another takes its place", lost)
                finally:
                    worker.stop()
        except BaseException as error:
            self._end(error)

    def _hire(self, place: int) -> Worker | None:
        with self._changed:
            if self._ended is not None:
                return None
            self._workers[place] = self._worker(place)
            return self._workers[place]

    def _serve(self, place: int, worker: Worker) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._ended is not None)
            if self._ended is not None:
                return False
            task = self._in_hand[place] = heapq.heappop(self._queue)
        try:
            if not task.future.done():
                task.advance(worker.call(task.request))
        except Lost as lost:
            task.advance(Lost(str(lost)))
            raise
        finally:
            if not task.future.done():
                self._enqueue(task)
            with self._changed:
                del self._in_hand[place]
        return True

    def _end(self, reason: BaseException) -> None:
        """Every step that is waited for, now or later, raises `reason`."""
        with self._changed:
            if self._ended is None:
                self._ended = reason
            for task in (*self._queue, *self._in_hand.values()):
                task.end(self._ended)
            self._queue.clear()
            self._changed.notify_all()
            workers = list(self._workers.values())
        for worker in workers:
            worker.stop()

    def close(self) -> None:
        if os.getpid() == self._pid:  # a fork's copy has no threads, and the workers are not its
            self._end(Error("the loader is closed"))
            join_threads(self._threads)
            self._workers.clear()
            super().close()
