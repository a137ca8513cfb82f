"""Workers in other processes, any of which may die at any time.

A step is a pure function, so whichever worker is free redoes the step of one that was lost.
"""

from __future__ import annotations

import atexit
import itertools
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from batchfeed.core.errors import Error, SampleError
from batchfeed.core.executor import Executor
from batchfeed.core.threads import ThreadPool
from batchfeed.engine.buffers import Allocate, Buffers
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, run_row, run_steps
from batchfeed.order.schedule import Cursor
from batchfeed.workers import parcels
from batchfeed.workers.base import JOIN_SECONDS, Ticket, Workers, closed_error
from batchfeed.workers.parcels import Parcel

LOG = logging.getLogger("batchfeed")
_SUSPICIOUS = 2  # deaths on one step, after which its samples are tried one by one
_CULPABLE = 3  # deaths in a row on one sample
_HOPELESS = 6  # deaths on one step that no sample explains, or in a row while starting


class WorkerLost(Exception):
    """A worker has died. The message says how."""


class Assignment(NamedTuple):
    """What a worker is asked to do."""

    steps: Sequence[Cursor]
    row: int | None = None  # if given, only that row is run, to see whether the worker survives


class Service:
    """What runs in a worker's process. Each method gives its result or its error, packed."""

    def load(self, parcel: Parcel) -> Parcel:
        try:
            self._pipeline: Pipeline = parcels.unpack(*parcel)
        except Exception as cause:
            why = f"{type(cause).__name__}: {cause}"
            return _packed_error(f"a worker cannot load the source and the ops: {why}", cause)
        return parcels.pack(None)

    def run(self, request: Assignment, buffers: Buffers) -> Parcel:
        reply: Outcome | BaseException | None = None
        try:
            if request.row is None:
                reply = run_steps(self._pipeline, request.steps, Executor(), buffers)
            else:
                with suppress(Exception):  # the step itself will raise it
                    run_row(self._pipeline, request.steps, request.row, Executor(), buffers)
        except BaseException as error:  # even SystemExit from a user's function
            reply = error
        try:
            return parcels.pack(reply)
        except Exception as cause:
            return _packed_error(f"a batch cannot be sent back from a worker: {cause}", cause)


def _packed_error(message: str, cause: Exception) -> Parcel:
    error = Error(message)
    error.__cause__ = cause
    return parcels.pack(error)


class Worker(ABC):
    """The loader's handle on one process that runs a `Service`. A dead one is never restarted.

    `start` and `call` block until its `load` and `run` reply, or raise WorkerLost.
    """

    @abstractmethod
    def start(self) -> Parcel: ...

    @abstractmethod
    def call(self, request: Assignment) -> Parcel: ...

    @abstractmethod
    def stop(self) -> None:
        """End the process, from any thread and at any time, and wake whoever waits for it."""


# Makes a worker that has not started, given its slot and the memory for the batches that it sends.
NewWorker = Callable[[int, Buffers], Worker]
_Call = Callable[[Assignment], Outcome | WorkerLost]


def _run_despite_deaths(pipeline: Pipeline, steps: Sequence[Cursor], call: _Call) -> Outcome:
    for deaths in range(1, _HOPELESS + 1):
        reply = call(Assignment(steps))
        if not isinstance(reply, WorkerLost):
            return reply
        if len(steps) > 1:  # a group that fails is submitted again, step by step
            raise reply
        if deaths == _SUSPICIOUS:
            _blame_a_sample(pipeline, steps, call)
    raise Error(
        f"{_HOPELESS} workers died on the batch at epoch {steps[0].epoch}, sample offset "
        f"{steps[0].offset} (the last: {reply}), though none of its samples kills one alone. "
        "If memory is short, use fewer workers or a smaller batch"
    )


def _blame_a_sample(pipeline: Pipeline, steps: Sequence[Cursor], call: _Call) -> None:
    """Raise SampleError for the first one that kills workers when it runs alone, if any does."""
    rows = pipeline.schedule.rows(steps, pipeline.stages.mixes)
    for row, index in enumerate(rows.index.tolist()):
        for _ in range(_CULPABLE):
            reply = call(Assignment(steps, row))
            if not isinstance(reply, WorkerLost):
                break
        else:
            key = pipeline.source.key(index)
            name = f"sample {index}" if key is None else f"{key} (sample {index})"
            raise SampleError(f"{name} kills every worker that works on it: {reply}", key, index)


class Fleet(Workers):
    """Keeps `count` workers alive, and lends the idle ones to steps, the oldest step first.

    Args:
        prepare: Takes the packed pipeline to where new workers find it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        in_flight: int,
        count: int,
        allocate: Allocate | None,
        prepare: Callable[[Parcel], NewWorker],
    ) -> None:
        try:
            parcel = parcels.pack(pipeline)
        except Exception as cause:
            raise Error(
                f"the source, the ops or the collate function cannot be sent to a worker: {cause}. "
                "Open files, locks and connections on first use, not in __init__"
            ) from cause
        self._new_worker: NewWorker | None = prepare(parcel)  # until the end
        super().__init__(pipeline, in_flight, allocate)
        self._pid = os.getpid()
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._workers: dict[int, Worker] = {}  # by slot
        self._idle: list[int] = []  # slots
        self._waiting: set[int] = set()  # the numbers of the tickets that want a worker
        self._ended: BaseException | None = None
        self._callers = ThreadPool("batchfeed-fleet", count)
        # These threads must last: Linux kills a worker process when the one that began it ends.
        self._starters = ThreadPool("batchfeed-starter", count)
        for slot in range(count):
            self._starters.submit(self._fill, slot)
        atexit.register(self.close)  # before Ray's own handler takes the cluster away

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        call = partial(self._call, next(self._numbers))
        return Ticket.of(self._callers.submit(_run_despite_deaths, self._pipeline, steps, call))

    def _call(self, number: int, request: Assignment) -> Outcome | WorkerLost:
        with self._changed:
            self._waiting.add(number)
            self._changed.wait_for(
                lambda: self._ended is not None or (self._idle and number == min(self._waiting))
            )
            self._waiting.remove(number)
            if self._ended is not None:
                raise self._ended
            slot = self._idle.pop(0)
            worker = self._workers[slot]
            self._changed.notify_all()
        try:
            reply: Outcome | BaseException = parcels.unpack(*worker.call(request))
        except WorkerLost as lost:
            self._bury(worker, lost)
            self._starters.submit(self._fill, slot)
            return WorkerLost(str(lost))
        except BaseException as error:
            self._end(error)
            raise
        self._set_idle(slot)
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def _fill(self, slot: int) -> None:
        """Start a worker in an empty slot."""
        try:
            for tries in range(1, _HOPELESS + 1):
                with self._changed:
                    if self._new_worker is None:
                        return None
                    worker = self._workers[slot] = self._new_worker(slot, self._buffers)
                try:
                    if (failure := parcels.unpack(*worker.start())) is not None:
                        raise failure
                    return self._set_idle(slot)
                except WorkerLost as lost:
                    if tries == _HOPELESS:
                        raise Error(f"workers keep dying while they start: {lost}") from None
                    self._bury(worker, lost)
        except BaseException as error:
            self._end(error)

    def _set_idle(self, slot: int) -> None:
        with self._changed:
            self._idle.append(slot)
            self._changed.notify_all()

    def _bury(self, worker: Worker, lost: WorkerLost) -> None:
        worker.stop()
        if self._ended is None:
            LOG.warning("a worker was lost (%s); another takes its place", lost)

    def _end(self, reason: BaseException) -> None:
        """Stop all workers. Every step that is waited for, now or later, raises `reason`."""
        with self._changed:
            if self._ended is None:
                self._ended, self._new_worker = reason, None  # frees the packed pipeline
            self._changed.notify_all()
            workers = list(self._workers.values())
        for worker in workers:
            worker.stop()

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() == self._pid:  # a fork's copy has no threads, and the workers are not its
            self._end(closed_error())
            self._callers.close(JOIN_SECONDS)
            self._starters.close(JOIN_SECONDS)
            self._workers.clear()
            super().close()
