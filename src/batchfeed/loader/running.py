"""The running parts of a loader, which belong to one process."""

from __future__ import annotations

import os
from typing import Any

from batchfeed.delivery.base import Output
from batchfeed.delivery.staging import Stager
from batchfeed.engine.pipeline import Pipeline
from batchfeed.loader.prefetch import Prefetcher
from batchfeed.loader.stats import Stats
from batchfeed.workers import kinds
from batchfeed.workers.options import Kind


class Running:
    """Nothing here refers to the loader, so one that is dropped is collected, and closes this."""

    def __init__(
        self, pipeline: Pipeline, workers: Kind | None, prefetch: int, output: Output, stats: Stats
    ) -> None:
        self.pid = os.getpid()
        self._output = output
        self._workers = kinds.start(workers, pipeline, prefetch, output.allocate)
        self._stager = Stager(output) if output.stages else None
        self.prefetcher = Prefetcher(pipeline, self._workers, self._stager, stats)

    def convert(self, batches: list[Any]) -> list[Any]:
        output = self._output
        return output.hand_over(batches if output.stages else output.stage(batches))

    def close(self) -> None:
        self._workers.close()
        if self._stager is not None:
            self._stager.close()
        if os.getpid() == self.pid:  # in a fork, a ticket's lock may be held for ever
            self.prefetcher.clear()
        self._output.close()
