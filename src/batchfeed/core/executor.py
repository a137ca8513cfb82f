"""`Executor` runs the work for each row of a step, in native code or in Python."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import batchfeed._native as _native
from batchfeed.core.errors import RowFaults
from batchfeed.core.kinds import BY_NAME
from batchfeed.core.types import Integers, Keys

T = TypeVar("T")

STAGES = ("read", "plan", "decode", "render", "python")


class PythonJob(Generic[T]):
    """Calls `function(row)` for each row and keeps the results. Threads may share the rows."""

    def __init__(self, function: Callable[[int], T], rows: int, lane: _native.Lane) -> None:
        self.function = function
        self.lane = lane
        self.results: list[Any] = [None] * rows
        self.seconds = [0.0] * rows
        self.causes: dict[int, BaseException] = {}

    def run(self, row: int, catch: type[BaseException] = Exception) -> None:
        if self.lane.cancelled:
            return
        start = time.perf_counter()
        try:
            self.results[row] = self.function(row)
        except catch as cause:
            self.causes[row] = cause
        self.seconds[row] = time.perf_counter() - start


class Executor:
    """Runs a step's work: native calls on `lane` (a queue of the pool), and Python with `map`.

    This base class does both on the calling thread.

    Attributes:
        caches: The parts of the loader's `bf.Cache`; see `cache`.
        kinds: The kinds of the fields, for a source that converts what users' code returns.
        seeds: Gives each row's seed for users' code. None outside a loader.
    """

    def __init__(self, lane: _native.Lane | None = None) -> None:
        self.lane = lane or _native.Lane(None, 0)
        self.caches: tuple[object, ...] = ()
        self.kinds = BY_NAME
        self.seeds: Callable[[], Keys] | None = None
        self._inline = lane is None
        self._python_seconds: list[float] = []  # shared with the copies that `for_rows` makes

    def cache(self, kind: type[T]) -> T | None:
        """The loader's cache of this class, if it has one."""
        return next((cache for cache in self.caches if isinstance(cache, kind)), None)

    def for_rows(self, rows: Integers) -> Executor:
        """The executor for a source that is to read only these of the rows."""
        if (seeds := self.seeds) is None:
            return self
        part = copy.copy(self)
        part.seeds = lambda: seeds()[rows]
        return part

    def map(self, function: Callable[[int], T], rows: int) -> list[T]:
        """`function(row)` for each row. Raises RowFaults with every row that raised."""
        job = PythonJob(function, rows, self.lane)
        self._complete(job)
        self._python_seconds.append(sum(job.seconds))
        if self.lane.cancelled:
            raise _native.Cancelled
        for cause in job.causes.values():
            if not isinstance(cause, Exception):
                raise cause
        if job.causes:
            raise RowFaults(job.causes)
        return job.results

    def before_allocating(self, size: int) -> None:
        """Called before the step takes so many bytes for its batches. Workers may hold it back."""

    def seconds(self, caller: float) -> dict[str, float]:
        """The time spent in each of STAGES, given the CPU time of the calling thread."""
        (read, decode, render), python = self.lane.seconds, sum(self._python_seconds, 0.0)
        if self._inline:
            caller = max(caller - read - decode - render - python, 0)
        return dict(zip(STAGES, (read, caller, decode, render, python), strict=True))

    def _complete(self, job: PythonJob[Any]) -> None:
        for row in range(len(job.results)):
            job.run(row)
