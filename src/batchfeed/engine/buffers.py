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

_SMALLEST = 1 << 18  # below this, malloc reuses memory well enough
ALIGNMENT = 64  # JAX copies an array that has less

Allocate = Callable[[int], Array]  # gives that many bytes


class _Lease:
    """The `base` of a batch and of all its views, tensors included; it dies with the last."""

    def __init__(self, address: int, size: int, end: Callable[[], object]) -> None:
        self._end = end
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }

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
    """Keeps up to `spare` unused blocks. It takes no lock, as a lease may end anywhere."""

    def __init__(self, spare: int = 0, allocate: Allocate | None = None) -> None:
        self._free: deque[Array] = deque(maxlen=spare)
        self._allocate = allocate or _on_the_heap

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        return self.take(size).view(dtype).reshape(shape)

    def take(self, size: int) -> Array:
        """`size` aligned bytes of a block, however few."""
        block = self._block(size + ALIGNMENT)
        address = address_of(block)
        return leased(address + -address % ALIGNMENT, size, partial(self._free.append, block))

    def _block(self, size: int) -> Array:
        for _ in range(len(self._free)):
            try:
                block = self._free.pop()
            except IndexError:  # another thread was quicker
                break
            if size <= len(block) <= 2 * size:
                return block
            self._free.appendleft(block)
        return self._allocate(size)

    def release(self) -> None:
        """Free the spare blocks, and those in use when their time comes."""
        self._free.clear()
        self._free = deque(maxlen=0)
