"""Copies to CUDA: against a stream that is as slow as it may be, and on a GPU if there is one."""

import contextlib
import threading
import types

import numpy as np
import pytest

import batchfeed as bf

pytestmark = pytest.mark.frameworks
FLIP = [bf.ops.RandomHorizontalFlip(1.0)]
KINDS = [0, 2, bf.Processes(1)]


def flat_images(count):
    images = np.arange(count, dtype=np.uint8)[:, None, None, None] + np.zeros((320, 320, 3), "u1")
    return bf.sources.Arrays(image=images)


@pytest.fixture
def fake(monkeypatch):
    """A copy reads its source only when an event behind it is waited for. Like a real one, it
    knows the source by its address alone, and keeps nothing alive."""
    import ctypes

    torch = pytest.importorskip("torch")
    seen = types.SimpleNamespace(pinned=[], sources=[], devices=[], recorded=[])
    here, real_empty = threading.local(), torch.empty

    class Event:
        def __init__(self, blocking):
            pass

        def record(self, stream):
            self.copies, stream.copies = stream.copies, []

        def synchronize(self):
            for target, address in self.copies:
                ctypes.memmove(target.data_ptr(), address, target.nbytes)

    @contextlib.contextmanager
    def on_stream(stream):
        here.stream = stream
        yield
        del here.stream

    def empty(size, dtype, pin_memory):
        assert pin_memory
        seen.pinned.append(real_empty(size, dtype=dtype))
        return seen.pinned[-1]

    def to(self, device, non_blocking):
        assert non_blocking and here.stream.device == device
        target = torch.full_like(self, 255 if self.dtype == torch.uint8 else 0)
        here.stream.copies.append((target, self.data_ptr()))
        seen.sources.append(self.data_ptr())
        seen.devices.append(str(device))
        return target

    for owner, name, value in [
        (torch.cuda, "device_count", lambda: 2),
        (torch.cuda, "current_device", lambda: 1),
        (torch.cuda, "current_stream", lambda device: threading.get_ident()),
        (torch.cuda, "device", contextlib.nullcontext),
        (torch.cuda, "stream", on_stream),
        (torch.cuda, "Stream", lambda device: types.SimpleNamespace(device=device, copies=[])),
        (torch.cuda, "Event", Event),
        (torch, "empty", empty),
        (torch.Tensor, "to", to),
        (torch.Tensor, "is_cuda", True),
        (torch.Tensor, "record_stream", lambda self, stream: seen.recorded.append(stream)),
    ]:
        monkeypatch.setattr(owner, name, value)
    return seen


@pytest.mark.parametrize("workers", KINDS)
def test_pinned_buffers_are_reused_but_only_after_their_copy(fake, workers):
    options = {"batch_size": 2, "splits": 2, "workers": workers, "keys": ("image",), "epochs": 9}
    with bf.Loader(flat_images(80), FLIP, output="torch", device=[0, "cuda"], **options) as loader:
        values = [np.unique(image.numpy()).tolist() for step in loader for (image,) in step]
    assert values == [[index] for index in range(80)] * 9
    spans = [range(block.data_ptr(), block.data_ptr() + len(block)) for block in fake.pinned]
    assert all(any(source in span for span in spans) for source in fake.sources)
    assert len(spans) < 240  # at most four groups of 16 MB, for 720 batches
    assert fake.devices[:4] == ["cuda:0", "cuda:1"] * 2
    assert fake.recorded == [threading.get_ident()] * 720


def test_threads_render_straight_into_pinned_memory(fake):
    options = {"output": "torch", "device": "cuda", "workers": 0}
    bf.Loader(flat_images(2), FLIP, batch_size=2, **options).peek()
    assert len(fake.pinned) == 1
    assert fake.sources[0] - fake.pinned[0].data_ptr() in range(64)


@pytest.mark.gpu
@pytest.mark.parametrize("workers", KINDS)
def test_on_a_gpu_a_slow_consumer_sees_every_batch_intact(workers):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    devices = [f"cuda:{index % torch.cuda.device_count()}" for index in range(2)]
    options = {"batch_size": 2, "splits": 2, "workers": workers, "keys": ("image",)}
    ranges = []
    with bf.Loader(flat_images(200), FLIP, output="torch", device=devices, **options) as loader:
        for step in loader:
            for device, (image,) in zip(devices, step, strict=True):
                assert str(image.device) == device
                with torch.cuda.device(device):
                    torch.cuda._sleep(5_000_000)  # the batch is dropped long before it is read
                ranges.append(torch.aminmax(image))
    assert [(int(low), int(high)) for low, high in ranges] == [(i, i) for i in range(200)]
