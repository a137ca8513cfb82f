"""How a worker's batches reach the training process.

PyTorch gives each tensor fresh shared pages, and passes their descriptor through a connection of
its own. That costs more than cropping and normalising does. So here large blocks are used again
once the training process has let go of them, and small tensors are sent by value.
"""

from __future__ import annotations

import io
import math
import os
import pickle
import weakref
from collections import deque
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from batchfeed.core.types import Array
from batchfeed.engine.buffers import ALIGNMENT, leased

_HEAD = ALIGNMENT  # bytes before the pixels; the first is 1 while the training process has them
_SMALL_BYTES = 32 << 10  # of a tensor that is sent by value


class OutgoingBatch:
    """Wraps a batch so that its small tensors are pickled by value. It unpickles as the batch."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __reduce__(self) -> tuple[Any, ...]:
        _BatchPickler(file := io.BytesIO()).dump(self._batch)
        return pickle.loads, (file.getvalue(),)


class _BatchPickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle small plain tensors as arrays. All others go through PyTorch's shared memory."""
        if type(value) is not torch.Tensor or vars(value):
            return NotImplemented
        with suppress(TypeError, RuntimeError):  # sparse, with a gradient, or no dtype of NumPy's
            if value.is_contiguous() and value.nbytes <= _SMALL_BYTES:
                return _copied_tensor, (value.numpy(),)
        return NotImplemented


def _copied_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array).clone()  # PyTorch's own memory can be resized


class SharedBlocks:
    """One worker's blocks of shared memory. It keeps the last `count`, to use them again."""

    def __init__(self, count: int) -> None:
        self._blocks: deque[tuple[torch.Tensor, weakref.ref[Array]]] = deque(maxlen=count)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Any]:
        """An array to fill, and a value for the batch that unpickles as a tensor of its memory."""
        size = _HEAD + math.prod(shape) * dtype.itemsize
        if size <= _SMALL_BYTES:
            return (array := np.empty(shape, dtype)), torch.from_numpy(array)
        for place, (block, user) in enumerate(self._blocks):
            if user() is None and size <= len(block) <= 2 * size and not block[0]:
                del self._blocks[place]
                break
        else:
            block = torch.empty(size, dtype=torch.uint8, device="cpu").share_memory_()
        whole = block.numpy()  # every view refers to this
        self._blocks.append((block, weakref.ref(whole)))
        array = whole[_HEAD:size].view(dtype).reshape(shape)
        return array, _Outgoing(block, array)


class _Outgoing:
    def __init__(self, block: torch.Tensor, array: Array) -> None:
        self._block, self._array = block, array

    def __reduce__(self) -> tuple[Any, ...]:
        self._block.numpy()[0] = 1  # a tensor made in inference mode would refuse
        return _received, (self._block, self._array.nbytes, self._array.shape, self._array.dtype)


def _received(block: torch.Tensor, size: int, shape: Any, dtype: Any) -> torch.Tensor:
    whole, pid = block.numpy(), os.getpid()

    def give_back() -> None:
        if os.getpid() == pid:  # and not a fork, whose parent may still have the batch
            whole[0] = 0

    pixels = leased(block.data_ptr() + _HEAD, size, give_back)
    return torch.from_numpy(pixels.view(dtype).reshape(shape))
