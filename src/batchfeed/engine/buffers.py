"""Memory for batches, reused once nothing refers to it.

A fresh 40 MB array costs milliseconds of page faults, and as many again to give back.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from batchfeed.core.types import Array

ALIGNMENT = 64  # JAX copies an array that has less
_SMALLEST = 1 << 16  # below this, malloc reuses memory well enough
_SPECIAL = 1 << 18  # below this, shared or pinned memory is not worth its price
_LARGE_BITS = 22  # sizes of this many bits, 2 MiB and more, belong to steps that run alone

Allocate = Callable[[int], Array]  # gives that many bytes


class _Lease:
    """The `base` of a batch and of all its views, tensors included; it dies with the last."""

    __slots__ = ("__array_interface__", "__weakref__", "_end")

    def __init__(self, address: int, size: int, end: Callable[[], object]) -> None:
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }
        self._end = end

    def __del__(self) -> None:
        self._end()


def leased(address: int, size: int, end: Callable[[], object]) -> Array:
    """The bytes at `address`. `end` keeps them valid, and is called when nothing refers to them."""
    return np.asarray(_Lease(address, size, end))


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _on_the_heap(size: int) -> Array:
    return np.empty(size, np.uint8)


class Buffers:
    """Keeps up to `spare` unused blocks. It takes no lock, as a lease may end anywhere.

    It keeps more of the small ones, since small steps run in groups that need many at once.
    """

    def __init__(self, spare: int = 0, allocate: Allocate | None = None) -> None:
        self._spare = spare
        self._allocate = allocate or _on_the_heap
        # Blocks with their aligned addresses, by their allocator and their size's number of bits.
        self._shelves: dict[tuple[Allocate, int], deque[tuple[Array, int]]] = {}

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        allocate = self._allocate if size >= _SPECIAL else _on_the_heap
        return np.ndarray(shape, dtype, self._take(size, allocate))

    def copy(self, array: Array) -> Array:
        if array.nbytes < _SMALLEST or array.dtype.hasobject:
            return array.copy()
        result = self.empty(array.shape, array.dtype)
        result[...] = array
        return result

    def take(self, size: int) -> Array:
        """`size` aligned bytes from the allocator, however few."""
        return self._take(size, self._allocate)

    def _take(self, size: int, allocate: Allocate) -> Array:
        place = (allocate, min(size.bit_length(), _LARGE_BITS))
        if (shelf := self._shelves.get(place)) is None:
            count = self._spare << min(_LARGE_BITS - place[1], 5)
            shelf = self._shelves.setdefault(place, deque(maxlen=count))
        entry = _fitting(shelf, size + ALIGNMENT)
        if entry is None:
            address = address_of(block := allocate(size + ALIGNMENT))
            entry = (block, address + -address % ALIGNMENT)
        return leased(entry[1], size, partial(self._give_back, place, entry))

    def _give_back(self, place: tuple[Allocate, int], entry: tuple[Array, int]) -> None:
        if (shelf := self._shelves.get(place)) is not None:
            shelf.append(entry)

    def release(self) -> None:
        """Free the spare blocks, and those in use when their time comes."""
        self._spare, self._shelves = 0, {}


def _fitting(shelf: deque[tuple[Array, int]], size: int) -> tuple[Array, int] | None:
    for _ in range(len(shelf)):
        try:
            entry = shelf.pop()
        except IndexError:  # another thread was quicker
            break
        if size <= len(entry[0]) <= 2 * size:
            return entry
        shelf.appendleft(entry)
    return None
