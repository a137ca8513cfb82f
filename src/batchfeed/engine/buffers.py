"""Memory for batches, reused once nothing refers to it.

A fresh 40 MB array costs milliseconds of page faults, and as many again to give back.
"""

from __future__ import annotations

import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from operator import not_
from typing import Any

import numpy as np

from batchfeed.core.types import Array

ALIGNMENT = 64  # JAX copies an array that has less
_SMALLEST = 1 << 18  # below this, malloc reuses the memory of single arrays well enough
_LARGE_BITS = 22  # sizes of this many bits, 2 MiB and more, share one shelf
_GROUPED = 1 << 24  # a spare block of this size may be up to 8 smaller ones
_FORMS = 8  # the shapes for which grouped steps' arrays are kept

Allocate = Callable[[int], Array]  # gives that many bytes
Form = tuple[tuple[int, ...], np.dtype[Any]]  # an array's shape and dtype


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
    """An array of `size` bytes at `address`. `end` is called once nothing refers to it."""
    return np.asarray(_Lease(address, size, end))


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _on_the_heap(size: int) -> Array:
    return np.empty(size, np.uint8)


def _holders(pairs: list[tuple[Array, Array]]) -> list[int]:
    """How many references each block has. Every view of it, and every tensor, makes one."""
    return [sys.getrefcount(block) for block, _ in pairs]


def _fresh(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """A block, and the array in it."""
    size = math.prod(shape) * dtype.itemsize
    block = _on_the_heap(size + ALIGNMENT)
    start = -address_of(block) % ALIGNMENT
    return block, block[start : start + size].view(dtype).reshape(shape)


_UNUSED = _holders([_fresh((1,), np.dtype(np.uint8))])[0]


class Buffers:
    """A pool of memory for batches. It keeps up to `spare` unused blocks, and more small ones."""

    def __init__(self, spare: int = 0, allocate: Allocate | None = None) -> None:
        self._spare = spare
        self._allocate = allocate
        # By their sizes' number of bits. They take no lock, as a lease may end anywhere.
        self._shelves: dict[int, deque[Array]] = {}
        # Those of `several`, in use or not, in the order in which they were last handed out.
        self._small: dict[Form, list[tuple[Array, Array]]] = {}
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        return self.take(size).view(dtype).reshape(shape)

    def several(self, forms: Sequence[Form]) -> list[Array]:
        """An array for each (shape, dtype). Many that are alike cost far less than a lease each."""
        shape, dtype = form = forms[len(forms) // 2]
        size, count = math.prod(shape) * dtype.itemsize, forms.count(form)
        is_small = size < (_SMALLEST if self._allocate else 1 << _LARGE_BITS - 1)
        if count < 4 or not is_small:
            return [self.empty(*other) for other in forms]
        with self._lock:
            known = self._small.pop(form, [])
            unused = [holders == _UNUSED for holders in _holders(known)]
            free = list(compress(known, unused))
            taken = free[-count:] + [_fresh(shape, dtype) for _ in range(count - len(free))]
            arrays = iter([array[...] for _, array in taken])
            known = [*compress(known, map(not_, unused)), *free[:-count], *taken]
            self._small[form] = known[max(len(known) - self._spare * count, 0) :]
            if len(self._small) > _FORMS:
                del self._small[next(iter(self._small))]
        return [next(arrays) if other == form else self.empty(*other) for other in forms]

    def take(self, size: int) -> Array:
        """`size` aligned bytes from the pool. Unlike `empty`, it pools small sizes too."""
        bits = min(size.bit_length(), _LARGE_BITS)
        block = self._block(self._shelves.setdefault(bits, deque()), size + ALIGNMENT)
        address = address_of(block)
        return leased(address + -address % ALIGNMENT, size, partial(self._give_back, bits, block))

    def _block(self, shelf: deque[Array], size: int) -> Array:
        outgrown = None
        for _ in range(len(shelf)):
            try:
                block = shelf.pop()
            except IndexError:  # another thread was quicker
                break
            if size <= len(block) <= 2 * size:
                if outgrown is not None:
                    shelf.appendleft(outgrown)
                return block
            if outgrown is None and size // 2 < len(block) < size:
                outgrown = block
            else:
                shelf.appendleft(block)
        # Batches whose sizes vary get a larger block in place of a small one, not beside it.
        return (self._allocate or _on_the_heap)(size if outgrown is None else size * 5 // 4)

    def _give_back(self, bits: int, block: Array) -> None:
        if (shelf := self._shelves.get(bits)) is not None:
            shelf.append(block)
            most = self._spare * min(max(_GROUPED // len(block), 1), 8)
            with suppress(IndexError):  # another thread was quicker
                while len(shelf) > most:
                    shelf.popleft()

    def release(self) -> None:
        """Free the spare blocks now, and those in use once nothing refers to them."""
        self._spare, self._shelves, self._small = 0, {}, {}
