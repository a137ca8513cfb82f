"""The running parts of a loader, which belong to one process."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from batchfeed.delivery.outputs import converter
from batchfeed.engine.pipeline import Pipeline
from batchfeed.loader.prefetch import Prefetcher
from batchfeed.loader.stats import Stats
from batchfeed.workers.base import Workers
from batchfeed.workers.threads import Threads


class Running:
    """Nothing here refers to the loader, so one that is dropped is collected, and closes this."""

    def __init__(
        self, pipeline: Pipeline, threads: int, prefetch: int, output: str, stats: Stats
    ) -> None:
        self.pid = os.getpid()
        self.convert: Callable[[Any], Any] = converter(output)
        in_flight = prefetch + 1 if threads else 1
        self._workers = Threads(pipeline, in_flight, threads) if threads else Workers(pipeline, 1)
        self.prefetcher = Prefetcher(pipeline, self._workers, in_flight, stats)

    def close(self) -> None:
        self._workers.close()
        self.prefetcher.clear()
