"""Temporary local copies of the stretches of remote files that are about to be read."""

from __future__ import annotations

import errno
import os
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import IO, Any

import batchfeed._native as _native
from batchfeed.core.threads import ThreadPool
from batchfeed.storage.base import FileRange, temporary_file
from batchfeed.storage.per_process import PerProcess
from batchfeed.storage.remote.store import RemoteStore

_FETCHERS = 32  # threads, which only wait
_KEPT_CALLS = 8  # a copy outlives so many calls that do not expect it, as steps overtake each other


class _Descriptor:
    """A file descriptor that is closed when this object is collected."""

    def __init__(self, number: int) -> None:
        self.number = number
        weakref.finalize(self, os.close, number)


class Copy:
    """A local copy of a range of a remote file. It has no name, so it vanishes with the process.

    It takes its file from `spares`, and leaves it there. Writing over pages that the system still
    holds takes a fifth of the CPU time of filling new ones.
    """

    def __init__(
        self, store: RemoteStore, part: FileRange, lane: _native.Lane, spares: list[_Descriptor]
    ) -> None:
        fill = partial(store.copy_range, part, lane=lane)
        if (descriptor := _refilled(spares, fill)) is None:
            with temporary_file(fill) as path:
                descriptor = _Descriptor(os.open(path, os.O_RDWR))
        weakref.finalize(self, spares.append, descriptor)
        self.path, self.start = f"/dev/fd/{descriptor.number}", part.start


def _refilled(spares: list[_Descriptor], fill: Callable[[IO[bytes]], None]) -> _Descriptor | None:
    """Fill a spare file and return it; or None if there is none, or no room for it to grow."""
    try:
        descriptor = spares.pop()
    except IndexError:
        return None
    try:
        with open(descriptor.number, "r+b", closefd=False) as file:
            fill(file)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return None
        raise
    return descriptor


class PendingCopy:
    """A copy that is being fetched in the background, or has been."""

    def __init__(self, part: FileRange, begin: Callable[[_native.Lane], Future[Copy]]) -> None:
        assert part.stop is not None
        self.start, self.stop, self.expected = part.start, part.stop, 0
        lane = _native.Lane(None, 0)
        self._future = begin(lane)
        weakref.finalize(self, lane.cancel)

    def holds(self, starts: Any, stops: Any) -> Any:
        """Whether it has all of a range, or of each one in arrays."""
        return (self.start <= starts) & (stops <= self.stop)

    def wait(self, lane: _native.Lane) -> Copy:
        """Wait for the copy and return it, or raise the transfer's error."""
        while not self._future.done() and wait([self._future], 0.05).not_done:
            if lane.cancelled:
                raise _native.Cancelled
        return self._future.result()

    @property
    def has_failed(self) -> bool:
        return self._future.done() and self._future.exception() is not None


def _cancel(threads: ThreadPool, process: int) -> None:
    if process == os.getpid():  # a fork has none of the threads
        threads.cancel()


class Copies(PerProcess):
    """The copies of one set of files. Any thread may use it; each process has its own."""

    def _reset(self) -> None:
        self._calls = 0
        self._held: dict[str, list[PendingCopy]] = {}
        self._spares: list[_Descriptor] = []
        self._threads = ThreadPool("batchfeed-fetcher", _FETCHERS)
        weakref.finalize(self, _cancel, self._threads, os.getpid()).atexit = False
        super()._reset()

    def __bool__(self) -> bool:
        self._check_process()
        return bool(self._held)

    def expect(self, wanted: Iterable[tuple[RemoteStore, FileRange]]) -> None:
        """Start to fetch these ranges, and drop the copies that recent calls have not asked for."""
        self._check_process()
        with self._lock:
            self._calls += 1
            held = {
                path: kept
                for path, own in self._held.items()
                if (kept := [one for one in own if self._calls - one.expected <= _KEPT_CALLS])
            }
            self._held = held
            for store, part in wanted:
                if (pending := self._holding(part)) is None:
                    copy = partial(Copy, store, part, spares=self._spares)
                    pending = PendingCopy(part, partial(self._threads.submit, copy))
                    held[part.path] = [pending, *held.get(part.path, ())]
                pending.expected = self._calls

    def whole(self, store: RemoteStore, part: FileRange, lane: _native.Lane) -> Copy:
        """A copy of all of `part`: the one that `expect` started, or else a new one."""
        pending = self._holding(part)
        return pending.wait(lane) if pending else Copy(store, part, lane, self._spares)

    def of(self, path: str) -> list[PendingCopy]:
        """The copies of a file's ranges, less those that failed, which are then fetched anew."""
        self._check_process()
        return [pending for pending in self._held.get(path, ()) if not pending.has_failed]

    def _holding(self, part: FileRange) -> PendingCopy | None:
        return next((one for one in self.of(part.path) if one.holds(part.start, part.stop)), None)
