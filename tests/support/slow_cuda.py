"""CUDA as its rules allow it to be at the worst, on CPU tensors.

Nothing that is put on a side stream happens until an event behind it is waited for; until then
its results hold rubbish. Like a real copy, one knows its source by the address alone, and keeps
nothing alive.
"""

import contextlib
import ctypes
import threading
from types import SimpleNamespace

import torch

from batchfeed.delivery.cuda import side_stream

_here = threading.local()


class OnDevice(torch.Tensor):
    is_cuda = True

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        def run():
            return super(OnDevice, cls).__torch_function__(function, types, arguments, options)

        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        assert all(isinstance(tensor, cls) for tensor in tensors), f"{function} of a host tensor"
        result = run()
        if isinstance(result, cls) and hasattr(_here, "stream"):
            _here.stream.work.append(lambda: result.copy_(run()))
        return result


class Event:
    def __init__(self, blocking):
        pass

    def record(self, stream):
        self.stream = stream

    def synchronize(self):
        with self.stream.lock:
            while self.stream.work:
                self.stream.work.pop(0)()


@contextlib.contextmanager
def _on_stream(stream):
    with stream.lock:
        _here.stream = stream
        try:
            yield
        finally:
            del _here.stream


def _stream(device):
    return SimpleNamespace(device=device, work=[], lock=threading.Lock())


@contextlib.contextmanager
def slow_cuda(monkeypatch):
    """Two devices. Gives lists of the pinned blocks, the copies, and the streams recorded."""
    seen = SimpleNamespace(pinned=[], copies=[], recorded=[])
    real_empty, real_to = torch.empty, torch.Tensor.to

    def empty(*size, pin_memory=False, **options):
        tensor = real_empty(*size, **options)
        if pin_memory:
            seen.pinned.append(tensor)
        return tensor

    def to(self, device, non_blocking=False):
        if getattr(device, "type", None) != "cuda":
            return real_to(self, device)
        assert non_blocking and _here.stream.device == device
        target, address = torch.full_like(self, 77 * (self.dtype != torch.int64)), self.data_ptr()
        if target.stride() == self.stride():
            work = _here.stream.work
            work.append(lambda: ctypes.memmove(target.data_ptr(), address, target.nbytes))
        else:  # PyTorch closes the gaps in a pageable temporary, which is copied at once
            target.copy_(self)
        form = {"size": self.nbytes, "dtype": self.dtype, "ndim": self.ndim}
        seen.copies.append(SimpleNamespace(address=address, device=str(device), **form))
        return target.as_subclass(OnDevice)

    for owner, name, value in [
        (torch.cuda, "device_count", lambda: 2),
        (torch.cuda, "current_device", lambda: 1),
        (torch.cuda, "current_stream", lambda device: threading.get_ident()),
        (torch.cuda, "device", contextlib.nullcontext),
        (torch.cuda, "stream", _on_stream),
        (torch.cuda, "Stream", _stream),
        (torch.cuda, "Event", Event),
        (torch, "empty", empty),
        (torch.Tensor, "to", to),
        (torch.Tensor, "record_stream", lambda self, stream: seen.recorded.append(stream)),
    ]:
        monkeypatch.setattr(owner, name, value)
    side_stream.cache_clear()
    yield seen
    side_stream.cache_clear()
