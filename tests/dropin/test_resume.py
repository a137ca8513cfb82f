"""A loaded state goes on as the unbroken run does."""

# ruff: noqa: E402
import json
import random
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.frameworks

from support.dropin import Photos, assert_alike, random_crops
from torch.utils import data
from torchvision.datasets import ImageFolder

import batchfeed as bf
from batchfeed.torch import DataLoader


class Lazy:
    """Draws each batch when it is asked for."""

    def __init__(self, choose):
        self.choose = choose

    def __iter__(self):
        return (self.choose() for _ in range(3))


class Shuffled(data.IterableDataset):
    def __init__(self, photos):
        self.photos = photos

    def __iter__(self):
        return (self.photos[index] for index in random.sample(range(11), 11))


def own(seed):
    return torch.Generator().manual_seed(seed)


LOADERS = {
    "threads": lambda f, n: DataLoader(ImageFolder(f, random_crops()), 4, True),
    "generator": lambda f, n: DataLoader(ImageFolder(f, random_crops()), 4, True, generator=own(n)),
    "python": lambda f, n: DataLoader(Photos(f, lambda image: torch.rand(2)), 4, True),
    "persistent": lambda f, n: DataLoader(
        Photos(f, random_crops()), 4, True, num_workers=1, persistent_workers=True
    ),
    "lazy": lambda f, n: DataLoader(
        ImageFolder(f, random_crops()),
        batch_sampler=Lazy(lambda: np.random.choice(11, 4).tolist()),  # noqa: NPY002
    ),
}


@pytest.mark.parametrize("name", LOADERS)
def test_from_every_step(folder, name):
    torch.manual_seed(0)
    loader = LOADERS[name](folder, 0)
    states, batches = [json.dumps(loader.state_dict())], []
    for batch in (batch for _ in range(2) for batch in loader):
        batches.append(batch)
        states.append(json.dumps(loader.state_dict()))
    for step, state in enumerate(states[:-1]):
        torch.manual_seed(9)
        resumed = LOADERS[name](folder, 9)
        resumed.load_state_dict(json.loads(state))
        assert resumed.state_dict() == json.loads(state)
        assert_alike([b for _ in range(step // 3, 2) for b in resumed], batches[step:])


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterable_dataset_is_played_again(folder, workers):
    first, second = (
        DataLoader(Shuffled(Photos(folder, random_crops())), 4, num_workers=workers) for _ in "ab"
    )
    batches = iter(first)
    next(batches)
    state, rest = first.state_dict(), list(batches)
    second.load_state_dict(state)
    assert_alike(list(second), rest)


def test_with_other_workers_and_twice_in_an_epoch(folder):
    def make(workers):
        return DataLoader(Photos(folder, random_crops()), 3, True, num_workers=workers)

    batches = iter(first := make(2))
    next(batches)
    state, rest = first.state_dict(), list(batches)
    (second := make(0)).load_state_dict(state)
    iter(second)  # as Lightning does, to see if it can
    assert_alike(next(iter(second)), rest[0])
    (third := make(1)).load_state_dict(second.state_dict())
    assert_alike(list(third), rest[1:])


def test_the_samplers_epoch_is_part_of_the_state():
    def make():
        return DataLoader(range(40), 4, sampler=data.DistributedSampler(range(40), 2, 1))

    (first := make()).sampler.set_epoch(3)
    next(batches := iter(first))
    state, rest = first.state_dict(), list(batches)
    (second := make()).load_state_dict(state)
    assert_alike(list(second), rest)
    second.load_state_dict(state)
    second.sampler.set_epoch(4)
    assert torch.cat(list(second)).tolist() == list(second.sampler)


def test_states_that_do_not_fit_are_refused():
    next(iter(loader := DataLoader(range(12), 4, True)))
    state = loader.state_dict()
    with pytest.raises(bf.StateError, match="12 samples"):
        DataLoader(range(13), 4, True).load_state_dict(state)
    with pytest.raises(bf.StateError, match="not the state"):
        loader.load_state_dict({"epoch": 1})
    for other in (DataLoader(range(12), 4), DataLoader(range(12), 3, True)):
        other.load_state_dict(state)
        with pytest.raises(bf.StateError, match="do not come again"):
            iter(other)


def test_a_state_of_version_1_loads():
    """It was saved after two batches of this loader, under the seed 5."""
    torch.manual_seed(5)
    expected = [batch.tolist() for batch in data.DataLoader(range(10), 2, True)]
    saved = Path(__file__).parents[1] / "recorded" / "saved" / "dataloader-1.json"
    loader = DataLoader(range(10), 2, True)
    loader.load_state_dict(json.loads(saved.read_text()))
    assert [batch.tolist() for batch in loader] == expected[2:]
