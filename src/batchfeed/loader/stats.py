"""What a loader has delivered, what it cost, and what went wrong."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from batchfeed.core.errors import SampleError
from batchfeed.core.executor import STAGES
from batchfeed.engine.step import Result

_LOG = logging.getLogger("batchfeed")
_ROWS_TO_JUDGE = 100  # before that many, a majority of bad samples may be bad luck


class Stats:
    """The sums behind `loader.stats()`, and the list behind `loader.errors`."""

    def __init__(self) -> None:
        self.errors: dict[int | None, SampleError] = {}  # by index, so each sample counts once
        self._steps = self._samples = self._padded = self._replaced = 0
        self._waited = 0.0
        self._first: float | None = None
        self._last = 0.0
        self._work = dict.fromkeys(STAGES, 0.0)

    def add_work(self, seconds: Mapping[str, float]) -> None:
        for stage, value in seconds.items():
            self._work[stage] += value

    def add_errors(self, result: Result, rows_per_epoch: int) -> None:
        """List and log a step's replaced samples. Raises if they have become the majority."""
        for error in result.errors:
            if error.index not in self.errors:
                self.errors[error.index] = error
                _LOG.warning("%s; another sample takes its place", error)
        samples, replaced = self._samples + result.rows, self._replaced + result.replaced
        if samples >= min(_ROWS_TO_JUDGE, rows_per_epoch) and 2 * replaced > samples:
            last = result.errors[-1]
            message = f"most samples are unreadable ({replaced} of {samples}); the last: {last}"
            raise SampleError(message, last.key, last.index) from last.__cause__

    def add_delivery(self, result: Result, asked: float, delivered: float) -> None:
        self._steps += 1
        self._samples += result.rows
        self._padded += result.padded
        self._replaced += result.replaced
        self._waited += delivered - asked
        self._first = asked if self._first is None else self._first
        self._last = delivered

    def summary(self) -> dict[str, Any]:
        seconds = 0.0 if self._first is None else self._last - self._first
        return {
            "batches": self._steps,
            "samples": self._samples,
            "padded": self._padded,
            "replaced": self._replaced,
            "seconds": seconds,
            "samples_per_second": self._samples / seconds if seconds else 0.0,
            "wait_seconds": self._waited,
            "stage_seconds": dict(self._work),
        }
