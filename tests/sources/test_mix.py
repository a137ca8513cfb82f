"""`bf.sources.Mix`."""

import itertools

import numpy as np
import pytest
from support.images import write_folder

import batchfeed as bf
from batchfeed.sources import Mix


def mix(weights=(0.7, 0.2, 0.1), **options):
    ranges = (np.arange(7), np.arange(1000, 1300), np.arange(2000, 2093))
    return Mix([bf.sources.Arrays(number=one) for one in ranges], weights, **options)


def numbers(batches):
    return np.concatenate([batch["number"] for batch in batches])


@pytest.mark.parametrize("shuffle", [False, True])
def test_shares_are_exact_and_each_source_is_walked_through(shuffle):
    seen = numbers(bf.Loader(mix(), batch_size=50, shuffle=shuffle, epochs=10))
    assert np.bincount(seen // 1000).tolist() == [2800, 800, 400]
    assert np.abs(np.bincount(seen[:64] // 1000) - [44.8, 12.8, 6.4]).max() < 1
    for source, length in enumerate((7, 300, 93)):
        own = seen[seen // 1000 == source] % 1000
        passes = own[: len(own) // length * length].reshape(-1, length)
        assert (np.sort(passes) == np.arange(length)).all()
        assert (passes[0] != passes[1]).any() == shuffle


def test_every_rank_gets_every_source_and_a_state_resumes():
    options = {"shuffle": True, "epochs": 2}
    whole = numbers(bf.Loader(mix([1, 1, 0]), batch_size=20, **options))
    first = bf.Loader(mix([1, 1, 0]), batch_size=20, **options)
    seen = numbers(itertools.islice(first, 7))
    ranks = [bf.Loader(mix([1, 1, 0]), batch_size=5, shard=(r, 2), **options) for r in range(2)]
    for rank in ranks:
        rank.load_state_dict(first.state_dict())
    rest = np.array(list(map(numbers, ranks)))
    assert [*seen, *rest.T.ravel()] == whole.tolist()
    assert whole.max() < 2000 and (np.abs((rest < 1000).mean(axis=1) - 0.5) < 0.1).all()
    with pytest.raises(bf.StateError, match="Mix"):
        bf.Loader(mix(), **options).load_state_dict(first.state_dict())


def test_classes_are_joined_by_name(tmp_path):
    write_folder(tmp_path / "a", 4, ("ant", "cat"))
    write_folder(tmp_path / "b", 4, ("bee", "cat"))
    source = Mix([bf.open(tmp_path / "a"), bf.open(tmp_path / "b")], [1, 3], 16)
    ((keys, labels),) = bf.Loader(source, batch_size=16, shuffle=True, keys=("key", "label"))
    assert [source.classes[label] for label in labels] == [key.split("/")[-2] for key in keys]


def test_what_would_lose_the_shares_is_refused():
    with pytest.raises(TypeError, match="sets the order"):
        bf.sources.split(mix(), [0.5, 0.5])
    with pytest.raises(ValueError, match="takes no sampler"):
        bf.Loader(mix(), sampler=bf.samplers.Repeated(2))
    for weights in ([1, 2], [0, 0, 0], [1, -1, 1], [1, np.nan, 1]):
        with pytest.raises(ValueError, match="weights"):
            mix(weights)
