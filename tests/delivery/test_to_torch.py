"""Tensors on the CPU, and staging on devices that need no GPU."""

import collections
import dataclasses
import threading
import types

import numpy as np
import pytest
from support.streams import frozen, numbers
from support.workers import eventually

import batchfeed as bf

pytestmark = pytest.mark.frameworks


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def flat_images(count=12):
    """Large enough for batches to have buffers of their own; each pixel is the sample's index."""
    images = np.arange(count, dtype=np.uint8)[:, None, None, None] + np.zeros((840, 840, 3), "u1")
    return bf.sources.Arrays(image=images, label=np.arange(count))


def test_a_tensor_is_the_batch_itself_and_strings_stay(torch):
    made = []

    def collate(samples):
        made.append(np.stack([sample["image"] for sample in samples]))
        return {"image": made[-1], "flipped": made[-1][::-1], "names": ["a", "b"]}

    options = {"batch_size": 2, "collate": collate, "workers": 0, "output": "torch"}
    batch = bf.Loader(flat_images(), **options).peek()
    assert batch["image"].data_ptr() == made[0].ctypes.data
    assert batch["flipped"][:, 0, 0, 0].tolist() == [1, 0]
    assert batch["names"] == ["a", "b"]


@pytest.mark.parametrize("workers", [0, 2, bf.Processes(1)])
def test_a_buffer_is_reused_only_when_no_view_of_its_tensor_lives(torch, workers):
    flip = [bf.ops.RandomHorizontalFlip(1.0)]
    with bf.Loader(flat_images(40), flip, output="torch", workers=workers) as loader:
        corners = [batch["image"][0, :2, :2].detach().permute(2, 0, 1) for batch in loader]
        assert [corner.unique().tolist() for corner in corners] == [[i] for i in range(40)]
        del corners
        assert len({batch["image"].data_ptr() for _ in range(5) for batch in loader}) < 30


@pytest.mark.parametrize("workers", [2, bf.Processes(1)])
def test_bfloat16_is_float32_as_pytorch_rounds_it(torch, photos, workers):
    def batch(dtype, workers):
        ops = [bf.ops.Resize((128, 128)), bf.ops.Normalize(0.45, 0.22, dtype=dtype)]
        with bf.Loader(bf.open(photos), ops, batch_size=4, output="torch", workers=workers) as made:
            return made.peek()["image"]

    assert torch.equal(batch("bfloat16", workers), batch("float32", 0).to(torch.bfloat16))


def test_bfloat16_is_not_copied(torch):
    array = np.ones(8, pytest.importorskip("ml_dtypes").bfloat16)
    tensor = bf.Loader(numbers(1), collate=lambda _: array, output="torch").peek()
    assert (tensor.dtype, tensor.data_ptr()) == (torch.bfloat16, array.ctypes.data)


def test_tensors_from_a_collate_function_come_back_from_a_process(torch):
    def collate(samples):
        return torch.from_numpy(samples[0]["image"]).permute(2, 0, 1).to(torch.bfloat16)

    with bf.Loader(flat_images(3), collate=collate, workers=bf.Processes(1)) as loader:
        found = [(batch.dtype, batch.shape, batch.unique().item()) for batch in loader]
    assert found == [(torch.bfloat16, (3, 840, 840), index) for index in range(3)]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_split_goes_to_its_own_device(torch, workers):
    options = {"batch_size": 4, "splits": 2, "shuffle": True, "epochs": 3, "workers": workers}
    loader = bf.Loader(numbers(50), output="torch", device=["cpu", "meta"], **options)
    assert loader.peek()[1]["label"].is_meta
    steps = list(loader)
    assert all(second["label"].is_meta for _, second in steps)
    assert frozen([first["label"].numpy() for first, _ in steps]) == frozen(
        [first["label"] for first, _ in bf.Loader(numbers(50), **options)]
    )


def test_one_batch_is_staged_ahead_on_another_thread(torch, monkeypatch):
    moves = []
    monkeypatch.setattr(
        torch.Tensor, "to", lambda self, _: moves.append((self.item(), threading.get_ident()))
    )
    loader = bf.Loader(numbers(9), [dict.copy], output="torch", device="meta", prefetch=5)
    batches = iter(loader)
    next(batches), next(batches)
    eventually(lambda: len(moves) >= 3)
    loader.close()
    assert [label for label, _ in moves] == [0, 1, 2]
    assert threading.get_ident() not in {thread for _, thread in moves}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"device": "cpu", "output": "numpy"}, ValueError, "needs output"),
        ({"device": ["cpu", "cpu"]}, ValueError, "2 devices, but splits is None"),
        ({"device": "gpu"}, ValueError, "is no device"),
        ({"device": "cuda:99"}, ValueError, "CUDA devices"),
        ({"device": 1.5}, TypeError, "torch.device"),
    ],
)
def test_a_wrong_device_is_refused_at_once(torch, options, error, words):
    with pytest.raises(error, match=words):
        bf.Loader(numbers(4), **{"output": "torch"} | options)


@dataclasses.dataclass(frozen=True)
class Frozen:
    label: object


class Movable:
    def __init__(self, label):
        self.label = label

    def to(self, device):
        return Movable(pytest.importorskip("torch").as_tensor(self.label, device=device))


@pytest.mark.parametrize(
    "container",
    [
        collections.OrderedDict,
        collections.UserDict,
        lambda **items: collections.defaultdict(list, items),
        lambda **items: types.MappingProxyType(items),
        types.SimpleNamespace,
        Frozen,
        Movable,
    ],
)
def test_any_container_from_a_collate_function_goes_to_the_device(container):
    def collate(samples):
        return container(label=np.array([sample["label"] for sample in samples]))

    batch = bf.Loader([{"label": 1}], collate=collate, output="torch", device="meta").peek()
    assert type(batch) is type(container(label=0))
    assert (batch["label"] if hasattr(batch, "keys") else batch.label).device.type == "meta"
