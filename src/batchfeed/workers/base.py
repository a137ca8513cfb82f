"""The interface of workers, and the ones that are no workers at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from batchfeed.core.executor import Executor
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, run_steps
from batchfeed.order.schedule import Cursor


class Ticket(NamedTuple):
    """Steps that have been handed to the workers."""

    wait: Callable[[], Outcome]
    cancel: Callable[[], object]


class Workers:
    """Runs steps on the calling thread, when they are waited for. Subclasses run them ahead."""

    def __init__(self, pipeline: Pipeline, in_flight: int) -> None:
        self._pipeline = pipeline
        self._buffers = Buffers(spare=2 * in_flight + 2)

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        """Steps that were submitted earlier are served first."""
        return Ticket(lambda: run_steps(self._pipeline, steps, Executor(), self._buffers), bool)

    def close(self) -> None:
        self._buffers.release()
