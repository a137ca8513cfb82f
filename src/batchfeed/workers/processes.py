"""Workers that are processes on this machine.

They are fresh interpreters. Unlike those of `multiprocessing` they do not import the main script,
need no helper process and no named resources, and may be started by a daemon process.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from batchfeed.core.types import Array
from batchfeed.engine.buffers import address_of
from batchfeed.workers import parcels, shared
from batchfeed.workers.channel import receive, send
from batchfeed.workers.fleet import Assignment, NewWorker, Worker, WorkerLost
from batchfeed.workers.parcels import Parcel

_PROGRAM = (
    "import json, sys; sys.path[:], sys.argv[:], batchfeed_worker = json.loads(sys.argv[1]); "
    "from batchfeed.workers.child import main; main(*batchfeed_worker)"
)
# Each worker has one CPU's worth of work; the libraries' own thread pools would only compete.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


def prepare(parcel: Parcel) -> NewWorker:
    """Put the pipeline into shared memory. Batches arrive in the workers' own."""
    startup = _StartupData(parcel)
    return lambda slot, buffers: _Process(startup)


class _StartupData:
    """All that a worker starts from. The source's large arrays exist once for all workers."""

    def __init__(self, parcel: Parcel) -> None:
        self.descriptors: list[int] = []
        copies = parcels.gather(parcel.parts, self._allocate)
        starts = [address_of(copy) - address_of(copies[0]) for copy in copies]
        spans = [slice(at, at + len(copy)) for at, copy in zip(starts, copies, strict=True)]
        self.message = (parcel.pickled, spans)
        # A replacement must start as the first did, whatever the program has changed since.
        self.folder = os.getcwd()
        self.environment = {**_ONE_THREAD, "PYTHONUNBUFFERED": "1", **os.environ}
        self.system = [list(map(str, sys.path)), list(map(str, sys.argv))]

    def _allocate(self, size: int) -> Array:
        self.descriptors.append(shared.create(size))
        weakref.finalize(self, os.close, self.descriptors[0]).atexit = False
        return shared.mapped(self.descriptors[0])


class _Process(Worker):
    """The loader's handle on one process, which runs `child.main`."""

    def __init__(self, startup: _StartupData) -> None:
        self._startup = startup
        self._borrower = shared.Borrower()
        self._lock = threading.RLock()  # the collector may close the loader on any thread
        self._stopped = False
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> Parcel:
        startup = self._startup
        with self._lock:
            if self._stopped:
                raise WorkerLost("it was stopped")
            self._channel, theirs = socket.socketpair()
            weakref.finalize(self, self._channel.close).atexit = False
            with theirs:
                for end in (self._channel, theirs):
                    end.setblocking(True)  # whatever socket.setdefaulttimeout says
                arguments = json.dumps([*startup.system, [theirs.fileno(), os.getpid()]])
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, arguments],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    cwd=startup.folder,
                    env=startup.environment,
                    start_new_session=True,  # Ctrl-C is for the parent alone
                )
        with self._noticing_death():
            send(self._channel, startup.message, startup.descriptors)
            with receive(self._channel) as (reply, _):
                return Parcel(*reply)

    def call(self, request: Assignment) -> Parcel:
        with self._noticing_death():
            send(self._channel, (request, self._borrower.returned()))
            with receive(self._channel) as ((pickled, loans), descriptors):
                return Parcel(pickled, self._borrower.borrow(loans, descriptors))

    @contextmanager
    def _noticing_death(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            assert self._process is not None
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            self.stop()
            raise WorkerLost(
                f"process {self._process.pid} {_cause_of_death(self._process.wait())}"
            ) from None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._process is None:
                return
            self._process.kill()
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)
        with suppress(subprocess.TimeoutExpired):  # it may be stuck in a dead file system
            self._process.wait(2)


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    hint = ", perhaps for lack of memory" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"
