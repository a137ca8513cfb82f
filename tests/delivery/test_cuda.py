"""Copies to CUDA: against a stream that is as slow as it may be, and on a GPU if there is one."""

import threading

import numpy as np
import pytest

import batchfeed as bf

pytestmark = pytest.mark.frameworks
FLIP = [bf.ops.RandomHorizontalFlip(1.0)]
KINDS = [0, 2, bf.Processes(1)]


def flat_images(count):
    images = np.arange(count, dtype=np.uint8)[:, None, None, None] + np.zeros((320, 320, 3), "u1")
    return bf.sources.Arrays(image=images)


@pytest.mark.parametrize("workers", KINDS)
def test_pinned_buffers_are_reused_but_only_after_their_copy(simulated, workers):
    options = {"batch_size": 2, "splits": 2, "workers": workers, "keys": ("image",), "epochs": 9}
    with bf.Loader(flat_images(80), FLIP, output="torch", device=[0, "cuda"], **options) as loader:
        images = (image.numpy() for step in loader for (image,) in step)
        values = [(image.min(), image.max()) for image in images]
    assert values == [(index, index) for index in range(80)] * 9
    spans = [range(block.data_ptr(), block.data_ptr() + len(block)) for block in simulated.pinned]
    assert all(any(copy.address in span for span in spans) for copy in simulated.copies)
    assert len(spans) < 240  # at most four groups of 16 MB, for 720 batches
    assert [copy.device for copy in simulated.copies[:4]] == ["cuda:0", "cuda:1"] * 2
    assert simulated.recorded == [threading.get_ident()] * 720


def test_threads_render_straight_into_pinned_memory(simulated):
    options = {"output": "torch", "device": "cuda", "workers": 0}
    bf.Loader(flat_images(2), FLIP, batch_size=2, **options).peek()
    assert len(simulated.pinned) == 1
    assert simulated.copies[0].address - simulated.pinned[0].data_ptr() in range(64)


def test_a_collate_functions_channels_last_tensor_stays_so(simulated):
    torch = pytest.importorskip("torch")
    images = torch.rand(2, 3, 64, 96).contiguous(memory_format=torch.channels_last)
    options = {"output": "torch", "device": "cuda", "workers": 0}
    sent = bf.Loader(flat_images(1), collate=lambda _: images, **options).peek()
    assert sent.stride() == images.stride() and np.array_equal(sent.numpy(), images.numpy())


@pytest.mark.gpu
@pytest.mark.parametrize("workers", KINDS)
def test_on_a_gpu_a_slow_consumer_sees_every_batch_intact(gpu, workers):
    torch = gpu
    devices = [f"cuda:{index % torch.cuda.device_count()}" for index in range(2)]
    options = {"batch_size": 2, "splits": 2, "workers": workers, "keys": ("image",)}
    ranges, ops = [], [*FLIP, bf.ops.Normalize(max_value=1)]
    with bf.Loader(flat_images(200), ops, output="torch", device=devices, **options) as loader:
        for step in loader:
            for device, (image,) in zip(devices, step, strict=True):
                assert str(image.device) == device
                with torch.cuda.device(device):
                    torch.cuda._sleep(5_000_000)  # the batch is dropped long before it is read
                ranges.append(torch.aminmax(image))
    assert [(int(low), int(high)) for low, high in ranges] == [(i, i) for i in range(200)]


@pytest.mark.gpu
def test_on_a_gpu_batches_arrive_while_the_consumers_stream_is_busy(gpu):
    ops, options = [bf.ops.Normalize()], {"output": "torch", "device": "cuda", "epochs": None}
    with bf.Loader(flat_images(8), ops, batch_size=8, **options) as loader:
        batches = iter(loader)
        for _ in range(50):  # loading a kernel or pinning memory may wait for all streams
            next(batches)
        gpu.cuda._sleep(10_000_000_000)
        for _ in range(20):
            next(batches)
        assert not gpu.cuda.current_stream().query()
    gpu.cuda.synchronize()


@pytest.mark.gpu
def test_on_a_gpu_a_graph_is_captured_beside_a_running_loader(gpu):
    ops, options = [bf.ops.Normalize(max_value=1)], {"output": "torch", "device": "cuda"}
    with bf.Loader(flat_images(200), ops, batch_size=4, keys=("image",), **options) as loader:
        batches, graph = iter(loader), gpu.cuda.CUDAGraph()
        (held,) = next(batches)
        with gpu.cuda.graph(graph):
            largest = held.max()
        for step, (image,) in enumerate(batches, 1):
            held.copy_(image)
            graph.replay()
            assert largest.item() == 4 * step + 3
