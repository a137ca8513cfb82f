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


@cache
def side_stream(device: Any) -> Any:
    """A device's stream for copies. All loaders share it, as PyTorch caches memory by stream."""
    return torch.cuda.Stream(device)


class Copier:
    """Copies batches to GPUs, and owns the pinned memory that they are copied from.

    A pinned block is reused when nothing refers to it, so `waiting` keeps a reference to the source
    of every copy until the copy has ended.
    """

    def __init__(self, devices: list[Any]) -> None:
        self._devices = list(dict.fromkeys(devices))
        self._pinned: weakref.WeakValueDictionary[range, Array] = weakref.WeakValueDictionary()
        self._buffers = Buffers(_SPARE, self.allocate)

    def allocate(self, size: int) -> Array:
        # Without a device, a new thread would open a context on device 0.
        with _beside_graph_capture(), torch.cuda.device(self._devices[0]):
            block: Array = torch.empty(
                size, dtype=torch.uint8, device="cpu", pin_memory=True
            ).numpy()
        self._pinned[range(address_of(block), address_of(block) + size)] = block
        return block

    @contextmanager
    def waiting(self) -> Iterator[list[Any]]:
        """A block whose end waits for the side streams. Its list keeps their sources alive."""
        sources: list[Any] = []
        with _beside_graph_capture():
            try:
                yield sources
            finally:
                for device in self._devices:
                    with torch.cuda.device(device):
                        event = torch.cuda.Event(blocking=True)  # sleeps, where the default spins
                        event.record(side_stream(device))
                        event.synchronize()
                sources.clear()

    @contextmanager
    def copying(self, device: Any, sources: list[Any]) -> Iterator[Callable[[Any], Any] | None]:
        """Within `waiting`: makes a GPU's side stream current, and gives `copy(tensor)`."""
        if device not in self._devices:
            yield None
            return

        def copy(tensor: Any) -> Any:
            sources.append(self._in_pinned_memory(tensor))
            return sources[-1].to(device, non_blocking=True)

        with torch.cuda.device(device), torch.cuda.stream(side_stream(device)):
            yield copy

    def _in_pinned_memory(self, tensor: Any) -> Any:
        """The tensor, dense and pinned, keeping its order of axes, such as channels-last."""
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.nbytes < _SMALLEST:
            return tensor
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        dense = tensor.permute(order).contiguous()
        if not any(dense.data_ptr() in span for span in self._pinned.copy()):
            memory = self._buffers.take(dense.nbytes)
            # NumPy copies on this thread alone; PyTorch would wake its whole pool.
            np.copyto(memory, dense.detach().reshape(-1).view(torch.uint8).numpy())
            dense = torch.from_numpy(memory).view(dense.dtype).view(dense.shape)
        return dense.permute(np.argsort(order).tolist())

    def hand_over(self, value: Any) -> None:
        """Keeps the side stream from reusing device memory while the consumer's stream reads it."""
        if isinstance(value, torch.Tensor) and value.is_cuda:
            value.record_stream(torch.cuda.current_stream(value.device))

    def close(self) -> None:
        self._buffers.release()
