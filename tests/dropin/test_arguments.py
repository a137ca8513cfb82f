"""PyTorch's arguments do what they do there."""

# ruff: noqa: E402
import copy
import inspect
import os
import pickle
import random
import threading

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.frameworks

from support.dropin import Photos, assert_alike, epochs_of, fixed, like_pytorch, random_crops
from torch.utils import data
from torchvision.datasets import ImageFolder

from batchfeed.torch import DataLoader


def test_it_is_a_dataloader_with_the_same_signature(folder):
    dataset = ImageFolder(folder, fixed())
    loader = DataLoader(dataset, 4, True)
    assert isinstance(loader, data.DataLoader) and loader.dataset is dataset
    assert inspect.signature(DataLoader) == inspect.signature(data.DataLoader)
    batches = iter(loader)
    assert len(loader) == len(batches) == 3 and iter(batches) is batches
    next(batches)
    for twin in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert_alike(epochs_of(twin), epochs_of(loader))
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader(dataset, shuffle=True, sampler=[0])


@pytest.mark.parametrize("kind", [ImageFolder, Photos])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4, "shuffle": True, "drop_last": True},
        {"batch_size": 4, "shuffle": True, "num_workers": 2},
        {"batch_size": None, "shuffle": True},
        {"batch_size": 2, "sampler": [3, 3, -1, np.int64(0)]},
        {"batch_sampler": [[4], [1, 2, 9], [0, 0]]},
        {"batch_size": 3, "sampler": data.WeightedRandomSampler([1, 2, 3, 4], 7)},
        {"batch_size": 4, "collate_fn": lambda samples: tuple(zip(*samples, strict=True))},
        {"batch_size": 4, "collate_fn": list, "num_workers": 1},
    ],
)
def test_batches_are_pytorchs(folder, kind, options):
    like_pytorch(kind(folder, fixed()), **options)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("own", [False, True])
def test_a_seed_gives_pytorchs_order_in_every_epoch(options, own):
    def run(kind):
        generator = torch.Generator().manual_seed(5) if own else None
        loader = kind(range(20), 6, True, generator=generator, **options)
        return epochs_of(loader, 3), torch.rand(3)

    assert_alike(run(DataLoader), run(data.DataLoader))


def test_ranks_follow_their_sampler_and_draw_differently(folder):
    dataset = data.Subset(ImageFolder(folder, random_crops()), [0] * 8)
    crops = []
    for rank in range(2):
        sampler = data.DistributedSampler(dataset, 2, rank)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            assert torch.cat(list(DataLoader(range(8), 2, sampler=sampler))).tolist() == [*sampler]
            crops += [images for images, _ in epochs_of(DataLoader(dataset, 2, sampler=sampler))]
    assert len(torch.cat(crops).unique(dim=0)) == 16


def test_nothing_is_sharded_without_a_sampler(folder, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    like_pytorch(ImageFolder(folder, fixed()), 4)


def drawing(image, index):
    return image, random.random(), np.random.rand(), torch.rand(())  # noqa: NPY002


@pytest.mark.parametrize("own", [False, True])
def test_the_seed_alone_decides_the_batches(folder, own):
    dataset = (
        Photos(folder, random_crops(), drawing) if own else ImageFolder(folder, random_crops())
    )
    first = epochs_of(DataLoader(dataset, 4), 2)
    for options in ({"num_workers": 2}, {"num_workers": 1, "worker_init_fn": random.seed}):
        assert_alike(epochs_of(DataLoader(dataset, 4, **options), 2), first)
    other = epochs_of(DataLoader(dataset, 4), seed=1)
    for field in (0, 1, 2, 3) if own else (0,):
        assert len(torch.cat([batch[field] for batch in first + other]).unique(dim=0)) == 33


def test_the_loops_own_generators_are_left_alone(folder):
    def draws(loader):
        random.seed(1), np.random.seed(1)  # noqa: NPY002
        epochs_of(loader)
        return drawing(None, 0)[1:]

    loader = DataLoader(Photos(folder, random_crops(), drawing), 4)
    assert_alike(draws(loader), draws(data.DataLoader(range(3))))


class Marked(Photos):
    mark = None

    def __getitem__(self, index):
        info = data.get_worker_info()
        return super().__getitem__(index)[0], self.mark, info.id, info.num_workers


def mark(number):
    dataset = data.get_worker_info().dataset
    dataset.mark = f"{type(dataset).__name__} {number}"


def test_workers_are_set_up_as_in_pytorch(folder):
    dataset = Marked(folder, fixed())
    like_pytorch(dataset, 3, num_workers=2, worker_init_fn=mark)
    assert dataset.mark is None


def test_persistent_workers_stay_and_serve_two_loops(folder):
    dataset = Photos(folder, fixed(), lambda image, index: (index, os.getpid()))
    loader = DataLoader(dataset, 4, num_workers=1, persistent_workers=True)
    first = next(iter(loader))[1][0]
    assert all((pids == first).all() for _, pids in loader)
    for ours, other in zip(loader, loader, strict=True):
        assert ours[0].tolist() == other[0].tolist()


class InBulk(Photos):
    def __getitems__(self, indices):
        return [(self[index][0], len(indices)) for index in indices]


def test_getitems_is_used(folder):
    like_pytorch(data.Subset(InBulk(folder, fixed()), range(9)), 4)


class Streamed(data.IterableDataset):
    def __init__(self, photos):
        self.photos, self.start, self.step = photos, 0, 1

    def __iter__(self):
        return (self.photos[index] for index in range(self.start, len(self.photos), self.step))


def share(number):
    info = data.get_worker_info()
    info.dataset.start, info.dataset.step = number, info.num_workers


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": None},
        {"batch_size": 4, "drop_last": True, "num_workers": 2, "worker_init_fn": share},
    ],
)
def test_an_iterable_dataset(folder, options):
    like_pytorch(Streamed(Photos(folder, fixed())), **options)


def test_a_loop_that_is_left_leaves_no_threads(folder):
    before = threading.active_count()
    loader = DataLoader(ImageFolder(folder, fixed()), 2)
    kept = next(iter(loader))[0]
    assert threading.active_count() == before
    expected = kept.clone()
    list(loader)
    assert kept.equal(expected)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("kind", [ImageFolder, Photos, lambda *given: Streamed(Photos(*given))])
def test_memory_is_pinned_where_pytorch_pins_it(folder, kind):
    before = threading.active_count()
    loader = like_pytorch(kind(folder, fixed()), 4, pin_memory=True)
    assert [part.is_pinned() for part in next(iter(loader))] == [torch.cuda.is_available()] * 2
    assert threading.active_count() == before


def test_a_workers_memory_is_reused_only_when_its_batch_is_gone(folder):
    dataset = data.Subset(Photos(folder, fixed()), [*range(11)] * 4)
    expected = [images for images, _ in DataLoader(dataset, 2)]
    kept = {}
    for number, (images, _) in enumerate(DataLoader(dataset, 2, num_workers=1)):
        assert images.equal(expected[number])
        if number % 3 == 0:
            kept[number] = images[1]
    assert all(image.equal(expected[number][1]) for number, image in kept.items())


def test_workers_that_are_spawned(folder):
    dataset = ImageFolder(folder, random_crops(), float)
    spawned = DataLoader(dataset, 4, num_workers=1, multiprocessing_context="spawn")
    assert_alike(epochs_of(spawned), epochs_of(DataLoader(dataset, 4)))


@pytest.mark.parametrize("kind", [ImageFolder, Photos])
def test_evaluation_in_inference_mode(folder, kind):
    with torch.inference_mode():
        like_pytorch(kind(folder, fixed()), 2, num_workers=1, timeout=60)
