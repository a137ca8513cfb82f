"""Memory for batches, reused once nothing refers to it.

A fresh 40 MB array costs milliseconds of page faults, and as many again to give back.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np

from batchfeed.core.types import Array

_SMALLEST = 1 << 18  # below this, malloc reuses memory well enough
_ALIGNMENT = 64


class _Lease:
    """The `base` of a batch and of all its views, tensors included; it dies with the last."""

    def __init__(
        self, block: Array, free: deque[Array], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._block = block
        self._free = free
        address = block.__array_interface__["data"][0]
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (address + -address % _ALIGNMENT, False),
        }

    def __del__(self) -> None:
        self._free.append(self._block)


class Buffers:
    """Keeps up to `spare` unused blocks. It takes no lock, as a lease may end anywhere."""

    def __init__(self, spare: int = 0) -> None:
        self._free: deque[Array] = deque(maxlen=spare)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(shape, dtype)
        return np.asarray(_Lease(self._block(size + _ALIGNMENT), self._free, shape, dtype))

    def _block(self, size: int) -> Array:
        for _ in range(len(self._free)):
            try:
                block = self._free.pop()
            except IndexError:  # another thread was quicker
                break
            if size <= len(block) <= 2 * size:
                return block
            self._free.appendleft(block)
        return np.empty(size, np.uint8)

    def release(self) -> None:
        """Free the spare blocks, and those in use when their time comes."""
        self._free.clear()
        self._free = deque(maxlen=0)
