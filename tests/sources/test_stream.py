"""`bf.sources.Stream`."""

import itertools

import numpy as np
import pytest
from support.images import encode, noise

import batchfeed as bf
from batchfeed.sources import Stream


def counting(length, **options):
    def make(shard, shards):
        return ({"number": n} for n in range(shard, length, shards))

    return Stream(make, **options)


def numbers(batches):
    return [n for b in batches for n in b["number"][b.get("valid", slice(None))].tolist()]


@pytest.mark.parametrize("length", [1, 11, 12, 13, 100])
@pytest.mark.parametrize(("world", "workers"), [(1, 2), (3, 0)])
def test_an_epoch_has_each_sample_once_in_equal_steps(length, world, workers):
    options = {"batch_size": 4, "shuffle": True, "workers": workers}
    ranks = [bf.Loader(counting(length), shard=(r, world), **options) for r in range(world)]
    epochs = [[list(rank) for rank in ranks] for _ in range(2)]
    for epoch in epochs:
        assert {len(batches) for batches in epoch} == {-(-length // (4 * world))}
        assert sorted(numbers(itertools.chain(*epoch))) == list(range(length))
    assert numbers(epochs[0][0]) != numbers(epochs[1][0]) or length == 1
    assert ranks[0].epoch == 2


def test_epochs_may_differ_in_length_and_tails_are_as_asked():
    lengths = iter([9, 30, 5])
    stream = Stream(lambda *_: ({"number": n} for n in range(next(lengths))))
    loader = bf.Loader(stream, batch_size=4, epochs=3, last_batch="discard")
    assert numbers(loader) == [*range(8), *range(28), *range(4)]
    assert "uncounted" in loader.explain() and loader.source is stream
    with pytest.raises(TypeError, match="steps"):
        len(loader)


def test_the_buffer_bounds_how_early_a_sample_comes():
    seen = np.array(numbers(bf.Loader(counting(500, buffer=20), batch_size=50, shuffle=True)))
    assert (seen - np.arange(500)).max() == 19


def test_with_steps_each_rank_walks_its_own_shard():
    for rank in range(2):
        loader = bf.Loader(counting(11, steps=2), batch_size=2, shard=(rank, 2))
        assert len(loader) == 2
        expected = itertools.islice(itertools.cycle(range(rank, 11, 2)), 12)
        assert numbers([*loader, *loader, *loader]) == list(expected)


@pytest.mark.parametrize("steps", [None, 6])
@pytest.mark.parametrize("taken", [2, 6, 9])
def test_a_state_resumes_exactly(steps, taken):
    def loader(batch_size=4):
        stream = counting(23, steps=steps, buffer=8)
        return bf.Loader(stream, batch_size=batch_size, shuffle=True, epochs=None)

    whole, first, second = numbers(itertools.islice(loader(), 15)), loader(), loader()
    seen = numbers(itertools.islice(first, taken))
    second.load_state_dict(first.state_dict())
    assert numbers([second.peek()]) == whole[len(seen) :][:4]
    assert seen + numbers(itertools.islice(second, 15 - taken)) == whole
    (other := loader(1)).load_state_dict(first.state_dict())
    if steps:
        with pytest.raises(bf.StateError, match="batch_size=4"):
            next(iter(other))
    else:
        assert numbers(itertools.islice(other, 9)) == whole[len(seen) :][:9]


def test_images_are_decoded_and_bad_ones_replaced():
    pairs = [(encode(noise(20, 30, seed=n)), n) for n in range(10)]
    ops, options = [bf.ops.RandomResizedCrop(8)], {"batch_size": 4, "keys": ("image", "label")}
    expected = bf.Loader(pairs, ops, **options)
    for ours, theirs in zip(
        bf.Loader(Stream(lambda *_: pairs), ops, **options), expected, strict=True
    ):
        np.testing.assert_array_equal(ours[0], theirs[0])
    pairs[1] = pairs[9] = (b"junk", -1)
    loader = bf.Loader(Stream(lambda *_: pairs), ops, batch_size=4, on_error="replace")
    batches = list(loader)
    assert [n for b in batches for n in b["label"][b["valid"]]] == [0, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("steps", [None, 9])
def test_an_error_comes_in_its_turn(steps):
    def make(shard, shards):
        yield from ({"number": n} for n in range(9))
        raise OSError("the line is down")

    batches = iter(bf.Loader(Stream(make, steps=steps), batch_size=4))
    assert numbers(itertools.islice(batches, 2)) == list(range(8))
    with pytest.raises(OSError, match="the line is down"):
        next(batches)
    with pytest.raises(ValueError, match="gives no sample"):
        list(bf.Loader(counting(0, steps=steps)))


def test_an_image_may_come_as_hugging_face_stores_it():
    sample = {"image": {"bytes": encode(pixels := noise(8, 8), "PNG"), "path": "a.png"}}
    (batch,) = bf.Loader(Stream(lambda shard, shards: [sample]))
    assert (batch["image"][0] == pixels).all()
