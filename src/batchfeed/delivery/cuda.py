"""Copies to CUDA devices: from pinned memory, on a side stream for each device."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from batchfeed.core.types import Array
from batchfeed.engine.buffers import Buffers, address_of

_SPARE = 8  # unused blocks for batches that were not made in pinned memory
_SMALLEST = 1 << 16  # the driver itself stages a smaller copy, at no cost worth saving
_THREAD_LOCAL = 1  # CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


@cache
def _exchange_capture_mode() -> Callable[[Any], object]:
    """The driver's cuThreadExchangeStreamCaptureMode, which PyTorch does not expose."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode
    except OSError:  # ROCm
        return bool


@contextmanager
def _beside_graph_capture() -> Iterator[None]:
    """Lets this thread allocate and wait while another one captures a CUDA graph.

    In the default mode, CUDA forbids those calls on every thread, and they spoil the capture.
    """
    mode = ctypes.c_int(_THREAD_LOCAL)
    _exchange_capture_mode()(ctypes.byref(mode))
    try:
        yield
    finally:
        _exchange_capture_mode()(ctypes.byref(mode))


class Copier:
    """Owns the pinned memory and the side streams.

    A pinned block is reused when nothing refers to it, so `copying` keeps a reference to the source
    of every copy until the copy has ended.
    """

    def __init__(self, devices: list[Any]) -> None:
        self._first = devices[0]
        self._streams = {device: torch.cuda.Stream(device) for device in devices}
        self._pinned: weakref.WeakValueDictionary[range, Array] = weakref.WeakValueDictionary()
        self._buffers = Buffers(_SPARE, self.allocate)

    def allocate(self, size: int) -> Array:
        # Without a device, a new thread would open a context on device 0.
        with _beside_graph_capture(), torch.cuda.device(self._first):
            block: Array = torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()
        self._pinned[range(address_of(block), address_of(block) + size)] = block
        return block

    @contextmanager
    def copying(self) -> Iterator[Callable[[Any, Any], Any]]:
        """Gives `copy(tensor, device)`. The copies run side by side, and have ended on exit."""
        sources = []

        def copy(tensor: Any, device: Any) -> Any:
            sources.append(self._in_pinned_memory(tensor))
            with torch.cuda.device(device), torch.cuda.stream(self._streams[device]):
                return sources[-1].to(device, non_blocking=True)

        with _beside_graph_capture():
            try:
                yield copy
            finally:
                for device, stream in self._streams.items():
                    with torch.cuda.device(device):
                        event = torch.cuda.Event(blocking=True)  # sleeps, where the default spins
                        event.record(stream)
                        event.synchronize()
                sources.clear()

    def _in_pinned_memory(self, tensor: Any) -> Any:
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.nbytes < _SMALLEST:
            return tensor
        tensor = tensor.contiguous()
        if any(tensor.data_ptr() in span for span in self._pinned.copy()):
            return tensor
        memory = self._buffers.take(tensor.nbytes)
        # NumPy copies on this thread alone; PyTorch would wake its whole pool.
        np.copyto(memory, tensor.detach().reshape(-1).view(torch.uint8).numpy())
        return torch.from_numpy(memory).view(tensor.dtype).view(tensor.shape)

    def hand_over(self, value: Any) -> None:
        """Keeps the side stream from reusing device memory while the consumer's stream reads it."""
        if isinstance(value, torch.Tensor) and value.is_cuda:
            value.record_stream(torch.cuda.current_stream(value.device))

    def close(self) -> None:
        self._buffers.release()
