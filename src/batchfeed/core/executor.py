"""How a step gets work done for each of its rows."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from batchfeed import _native
from batchfeed.core.errors import RowFaults

T = TypeVar("T")

STAGES = ("read", "plan", "decode", "render", "python")


class PythonJob(Generic[T]):
    """`function(row)` for every row. Any number of threads may `run` different rows."""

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
    """Runs one step's rows: native ones through `lane`, Python ones through `map`.

    This base class does both on the calling thread.
    """

    def __init__(self, lane: _native.Lane | None = None) -> None:
        self.lane = lane or _native.Lane(None, 0)
        self._inline = lane is None
        self._python_seconds = 0.0
        # The loader's caches, which belong to higher layers.
        self.pixel_cache: Any = None
        self.disk_cache: Any = None

    def map(self, function: Callable[[int], T], rows: int) -> list[T]:
        """`function(row)` for each row. Raises RowFaults with every row that raised."""
        job = PythonJob(function, rows, self.lane)
        self._complete(job)
        self._python_seconds += sum(job.seconds)
        if self.lane.cancelled:
            raise _native.Cancelled
        for cause in job.causes.values():
            if not isinstance(cause, Exception):
                raise cause
        if job.causes:
            raise RowFaults(job.causes)
        return job.results

    def seconds(self, caller: float) -> dict[str, float]:
        """The time spent in each of STAGES, given the CPU time of the calling thread."""
        read, decode, render = self.lane.seconds
        if self._inline:
            caller = max(caller - read - decode - render - self._python_seconds, 0)
        return dict(zip(STAGES, (read, caller, decode, render, self._python_seconds), strict=True))

    def _complete(self, job: PythonJob[Any]) -> None:
        for row in range(len(job.results)):
            job.run(row)
