"""The interface of workers, and its simplest form, which uses the calling thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

from batchfeed.core.errors import Error
from batchfeed.core.executor import Executor
from batchfeed.engine.buffers import Allocate, Buffers
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.step import Outcome, run_steps
from batchfeed.order.schedule import Cursor

JOIN_SECONDS = 0.25  # for each pool; a user's function that is stuck must not hold up the exit


def closed_error() -> Error:
    return Error("the loader is closed")


class Ticket(NamedTuple):
    """A handle on submitted steps, to wait for them or to cancel them."""

    wait: Callable[[], Outcome]
    cancel: Callable[[], object]

    @classmethod
    def of(cls, future: Future[Outcome], interrupt: Callable[[], object] = bool) -> Ticket:
        """The ticket for a pool's task. `interrupt` stops the task if it has begun."""

        def wait() -> Outcome:
            try:
                return future.result()
            except CancelledError:
                raise closed_error() from None

        return cls(wait, lambda: (future.cancel(), interrupt()))


class Workers:
    """Runs steps on the calling thread, when they are waited for. Subclasses run them ahead."""

    def __init__(
        self, pipeline: Pipeline, in_flight: int, allocate: Allocate | None = None
    ) -> None:
        self.in_flight = in_flight  # how many tickets keep them busy
        self._pipeline = pipeline
        self._buffers = Buffers(2 * in_flight + 2, allocate)

    def submit(self, steps: Sequence[Cursor]) -> Ticket:
        """Queue steps for the workers. Those that were submitted earlier are served first."""
        return Ticket(lambda: run_steps(self._pipeline, steps, Executor(), self._buffers), bool)

    def close(self) -> None:
        self._buffers.release()
