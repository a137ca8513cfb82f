"""Putting steps on their devices before they are asked for."""

from __future__ import annotations

import os
import queue
from concurrent.futures import Future
from dataclasses import replace

from batchfeed.core.errors import Error
from batchfeed.delivery.base import Output
from batchfeed.engine.step import Outcome
from batchfeed.workers.base import Ticket, join_threads, start_threads


class Stager:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._pid = os.getpid()
        self._closed = False
        self._tasks: queue.SimpleQueue[tuple[Ticket, Future[Outcome]] | None] = queue.SimpleQueue()
        self._threads = start_threads("batchfeed-stager", 1, self._work)

    def staged(self, outcome: Outcome) -> Outcome:
        """Stage it on this thread. An error belongs to its own step."""
        results = []
        for result in outcome.results:
            try:
                results.append(replace(result, batches=self._output.stage(result.batches)))
            except Exception as error:
                return Outcome(results, error, outcome.seconds)
        return replace(outcome, results=results)

    def ahead(self, ticket: Ticket) -> Ticket:
        """A ticket whose outcome is staged in the background as soon as it exists."""
        if self._closed:
            raise Error("the loader is closed")
        future: Future[Outcome] = Future()
        self._tasks.put((ticket, future))
        return Ticket(future.result, lambda: (future.cancel(), ticket.cancel()))

    def _work(self) -> None:
        while self._run(self._tasks.get()):  # no variable here keeps a delivered batch alive
            pass

    def _run(self, task: tuple[Ticket, Future[Outcome]] | None) -> bool:
        if task is None:
            return False
        ticket, future = task
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(self.staged(ticket.wait()))
            except BaseException as error:
                future.set_exception(error)
        return True

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._closed = True
            self._tasks.put(None)
            join_threads(self._threads)
