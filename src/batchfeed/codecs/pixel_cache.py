"""Opening the pixel cache that a user's processes on one machine share.

It lies in a memory file without a path, which the kernel frees when its last holder ends, and
which does not count against /dev/shm. A newcomer finds it among the open files of the user's
other processes, under /proc. No other user may look there.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import batchfeed._native as _native
from batchfeed.core.threads import interrupt_postponed

_LOCK_SECONDS = 3  # the holder may have been stopped; going on risks only a second copy


def open_shared(budget: int, data: str) -> _native.PixelCache | None:
    """The cache of this size for the data set `data`, or None if this system cannot share one."""
    if not hasattr(os, "memfd_create"):
        return None
    budget = _usable(budget)
    size = _native.PixelCache.file_size(budget)
    with suppress(OSError, MemoryError):
        # Other installations may decode to other pixels, or lay the memory out otherwise.
        build = (sys.prefix, _native.__file__, os.stat(_native.__file__).st_mtime_ns)
        key = hashlib.blake2b(ascii((build, budget, data)).encode(), digest_size=16)
        name = f"batchfeed-pixels-{key.hexdigest()}"
        if _is_own("/proc/self/fd"):  # not so after a change of user, which hides a process
            with interrupt_postponed(), _one_at_a_time():
                found = _find(name, size)
                return _native.PixelCache(budget, _create(name, size) if found is None else found)
    return None


def open_private(budget: int) -> _native.PixelCache:
    return _native.PixelCache(_usable(budget), -1)


def _usable(budget: int) -> int:
    """The budget, cut to fit the machine and the address space, as it is mapped all at once."""
    budget = min(budget, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return budget if limit == resource.RLIM_INFINITY else min(budget, limit // 4)


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """A lock on /proc, which needs no file and is shared by the processes that see each other."""
    with ExitStack() as stack:
        folder = os.open("/proc", os.O_RDONLY)
        stack.callback(os.close, folder)
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.005)
            else:
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # a fork may hold a copy
                break
        yield


def _seals() -> int:
    """The seals that fix a memory file's size. A mapped file that shrank would raise SIGBUS."""
    return fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


def _create(name: str, size: int) -> int:
    descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, _seals())
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _find(name: str, size: int) -> int | None:
    """A descriptor of the user's memory file of that name, if any process holds one."""
    target = f"/memfd:{name} (deleted)"
    for path in _open_files():
        with suppress(OSError), ExitStack() as stack:  # files close, and processes end
            if os.readlink(path) == target:
                descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
                stack.callback(os.close, descriptor)
                if (
                    os.readlink(f"/proc/self/fd/{descriptor}") == target
                    and _is_own(descriptor)
                    and os.fstat(descriptor).st_size == size
                    and fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & _seals() == _seals()
                ):
                    stack.pop_all()
                    return descriptor
    return None


def _open_files() -> Iterator[str]:
    """The /proc paths of all the user's open files, those of the parent and siblings first."""
    own, parent = os.getpid(), os.getppid()
    processes = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    for process in sorted(processes, key=lambda other: (other != parent, abs(other - own))):
        with suppress(OSError):
            if _is_own(folder := f"/proc/{process}/fd"):
                yield from [f"{folder}/{number}" for number in os.listdir(folder)]


def _is_own(file: str | int) -> bool:
    return os.stat(file).st_uid == os.geteuid()
