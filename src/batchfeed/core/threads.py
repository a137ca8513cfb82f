"""The thread pool for all work that is written in Python."""

from __future__ import annotations

import contextvars
import heapq
import itertools
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


_depth = contextvars.ContextVar("depth", default=0)  # of calls to `call_in_turn`
_turns: dict[int, threading.RLock] = {}
os.register_at_fork(after_in_child=_turns.clear)


def call_in_turn(function: Callable[..., T], *arguments: Any) -> T:
    """Call a user's transform or collate function while no other thread is in one.

    They may keep state, as PyTorch's DataLoader never runs them on two threads at once, and several
    loaders may share one. A loader that runs inside the call takes turns under a lock of its own.
    """
    depth = _depth.get()
    with _turns.setdefault(depth, threading.RLock()):
        token = _depth.set(depth + 1)
        try:
            return function(*arguments)
        finally:
            _depth.reset(token)


@contextmanager
def interrupt_postponed() -> Iterator[None]:
    """Hold back a first Ctrl-C until the block ends. A second takes effect at once."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, handler))
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, handler) is handler:
            handler(signal.SIGINT, None)


class ThreadPool:
    """Like `ThreadPoolExecutor`, but with priorities, and a stuck task cannot hold up the exit.

    The threads start with the first task. Each task runs in a copy of its submitter's context
    variables. Leaving a `with` block cancels the tasks that have not begun and waits for the rest.
    """

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._size = max(size, 1)
        # Re-entrant, as the garbage collector may call `close`. Ctrl-C could leave it locked if
        # taken through the condition, whose `with` is written in Python.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queue: list[tuple[int, int, Future[Any], Callable[[], Any]]] = []  # a heap
        self._numbers = itertools.count()
        self._threads: list[threading.Thread] = []
        self._closed = False

    def submit(self, function: Callable[..., T], *arguments: Any, priority: int = 0) -> Future[T]:
        """Run `function(*arguments)`. The lowest priority goes first, and then the oldest task.

        A closed pool returns a cancelled future.
        """
        future: Future[Any] = Future()
        call: Callable[[], Any] = partial(contextvars.copy_context().run, function, *arguments)
        with self._lock:
            heapq.heappush(self._queue, (priority, next(self._numbers), future, call))
            if self._closed:
                self.cancel()
            while len(self._threads) < self._size and not self._closed:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
            self._changed.notify()
        return future

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> Generator[T, None, None]:
        """`function(item)` for each item, in order, with two tasks for each thread in flight."""
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(self.submit(function, item))
            if len(pending) > 2 * self._size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _work(self) -> None:
        with self._lock:
            if threading.current_thread() not in self._threads:  # Ctrl-C came while it started
                return
        while self._run_next():  # no variable here keeps a finished task's result alive
            pass

    def _run_next(self) -> bool:
        with self._lock:
            self._changed.wait_for(lambda: self._queue or self._closed)
            if not self._queue:
                return False
            *_, future, call = heapq.heappop(self._queue)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
                del future  # the error's traceback refers to this frame
        return True

    def cancel(self) -> None:
        """Cancel the tasks that have not begun, and all later ones. This does not wait."""
        with self._lock:
            self._closed = True
            waiting, self._queue = self._queue, []
            self._changed.notify_all()
        for *_, future, _ in waiting:
            future.cancel()
            future.set_running_or_notify_cancel()  # wakes `concurrent.futures.wait`

    def close(self, timeout: float | None = None) -> None:
        """`cancel`, and wait for the running tasks: for `timeout` seconds at most, if given."""
        self.cancel()
        start = time.monotonic()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(timeout and max(start + timeout - time.monotonic(), 0))

    def __enter__(self) -> ThreadPool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
