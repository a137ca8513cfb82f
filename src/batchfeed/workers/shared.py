"""Memory that processes share. It has no name, so nothing outlives the last process to use it."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from batchfeed.core.types import Array
from batchfeed.engine.buffers import Buffers, address_of, leased
from batchfeed.workers.parcels import gather

# The mmap module holds a descriptor for each mapping, and users may keep thousands of batches.
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

_SPARE = 8  # unused blocks that a worker keeps
_COPIED = 1 << 18  # smaller arrays share a block, all of which one kept array would hold
_forks = 0  # rises just before and just after each fork of this process


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork, after_in_parent=_count_fork)


def create(size: int) -> int:
    """Make `size` bytes of shared memory, and return its descriptor. /dev/shm is not used."""
    try:
        descriptor = os.memfd_create("batchfeed")
    except (AttributeError, OSError):  # macOS, or a sandbox that forbids the call
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def mapped(descriptor: int, private: bool = False) -> Array:
    """Map all of a descriptor's memory. With `private`, no other process sees what is written."""
    size = os.fstat(descriptor).st_size
    flags = mmap.MAP_PRIVATE if private else mmap.MAP_SHARED
    address = _LIBC.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
    if address == -1:
        reason = os.strerror(ctypes.get_errno())
        raise MemoryError(f"cannot map {size:,} bytes of shared memory: {reason}")
    return leased(address, size, partial(_LIBC.munmap, address, size))


class Location(NamedTuple):
    """Where an array's bytes lie."""

    block: int
    start: int
    size: int


class Loans(NamedTuple):
    """Where a reply's arrays lie, and which blocks the worker has made or freed since the last."""

    places: dict[int, Location]  # by the number of the loan, in the order of the parcel's parts
    added: list[int]  # blocks, whose descriptors come with it
    dropped: list[int]


class Returns(NamedTuple):
    """The loans that have ended, sent with each request."""

    loans: list[int]
    forks: int  # changes whenever the loader's process forks


class Lender:
    """A worker's side: batches are rendered in shared blocks, and kept until they are returned."""

    def __init__(self) -> None:
        self.buffers = Buffers(_SPARE, self._allocate)
        self._numbers = count()
        self._spans: dict[int, range] = {}  # each block's addresses
        self._unsent: dict[int, int] = {}  # descriptors of blocks that were never lent
        self._dropped: list[int] = []
        self._lent: dict[int, Array] = {}
        self._forks = 0

    def _allocate(self, size: int) -> Array:
        number, descriptor = next(self._numbers), create(size)
        block = mapped(descriptor)
        self._spans[number] = range(address_of(block), address_of(block) + size)
        self._unsent[number] = descriptor
        weakref.finalize(block, self._drop, number)
        return block

    def _drop(self, number: int) -> None:
        del self._spans[number]
        if number in self._unsent:
            os.close(self._unsent.pop(number))
        else:
            self._dropped.append(number)

    def _place(self, part: Array) -> Location | None:
        address = address_of(part)
        for number, span in self._spans.copy().items():
            if address in span:
                return Location(number, address - span.start, len(part))
        return None

    def lend(self, parts: Sequence[Array]) -> tuple[Loans, list[int]]:
        """The loans, and the descriptors of the added blocks, for the caller to send and close."""
        copies = iter(gather([p for p in parts if self._place(p) is None], self.buffers.take))
        places = {}
        for part in parts:
            shared = part if self._place(part) else next(copies)
            place, loan = self._place(shared), next(self._numbers)
            assert place is not None
            places[loan], self._lent[loan] = place, shared
        added = sorted({place.block for place in places.values()} & self._unsent.keys())
        descriptors = [self._unsent.pop(number) for number in added]
        return Loans(places, added, list(_drained(self._dropped))), descriptors

    def take_back(self, returns: Returns) -> None:
        """Free the returned loans. After a fork, whose child may still read them, reuse none."""
        if returns.forks != self._forks:
            self.buffers.release()
            self.buffers, self._forks = Buffers(_SPARE, self._allocate), returns.forks
        for loan in returns.loans:
            del self._lent[loan]


class Borrower:
    """The loader's side. Blocks stay mapped between batches, which spares their page faults."""

    def __init__(self) -> None:
        self._blocks: dict[int, Array] = {}
        self._ended: list[int] = []

    def borrow(self, loans: Loans, descriptors: Sequence[int]) -> list[Array]:
        self._blocks.update(zip(loans.added, map(mapped, descriptors), strict=True))
        for number in loans.dropped:
            del self._blocks[number]
        parts = []
        for loan, (number, start, size) in loans.places.items():
            block = self._blocks[number]
            end = partial(_end_loan, self._ended, loan, block)
            part = leased(address_of(block) + start, size, end)
            parts.append(part.copy() if size < _COPIED else part)
        return parts

    def returned(self) -> Returns:
        """The loans that have ended since the last call."""
        return Returns(list(_drained(self._ended)), _forks)


def _end_loan(ended: list[int], loan: int, block: Array) -> None:
    """`block` is an argument so that it stays mapped for the loan, even if its worker is gone."""
    ended.append(loan)


def _drained(items: list[int]) -> Iterator[int]:
    """Pop and yield all items, which is safe while finalisers append more."""
    while items:
        yield items.pop()
