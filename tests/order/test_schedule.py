"""Order, tails, ranks and splits."""

import collections
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support.streams import frozen, labels, numbers

import batchfeed as bf

RECORDED = json.loads((Path(__file__).parents[1] / "recorded/last_batch.json").read_text())
MODES = ["keep", "discard", "rollover", "pad"]


def loader(count, **options):
    return bf.Loader(numbers(count), **{"workers": 0} | options)


@pytest.mark.parametrize(
    "case",
    [c for c in RECORDED if c["epochs"][-1]["batches"]],
    ids=lambda c: "{n}-{batch_size}-{last_batch}".format(**c),
)
def test_tails_and_lengths_equal_gluons(case):
    stream = loader(case["n"], batch_size=case["batch_size"], last_batch=case["last_batch"])
    for number, epoch in enumerate(case["epochs"]):
        assert (stream.epoch, len(stream)) == (number, epoch["len_before"])
        assert labels(stream) == epoch["batches"]


def test_pad_fills_with_repeats_that_are_marked():
    keys = ("label", "index", "valid")
    *_, last = loader(6, batch_size=4, last_batch="pad", keys=keys)
    assert [part.tolist() for part in last] == [
        [4, 5, 0, 1],
        [4, 5, 0, 1],
        [True, True, False, False],
    ]
    assert loader(2, batch_size=5, last_batch="pad").peek()["label"].tolist() == [0, 1, 0, 1, 0]


def test_valid_is_present_exactly_when_a_row_can_be_invalid():
    for options in (
        {"last_batch": "pad"},
        {"shard": (0, 2)},
        {"splits": 2},
        {"on_error": "replace"},
    ):
        batch = loader(8, batch_size=2, **options).peek()
        assert "valid" in (batch[0] if "splits" in options else batch)
    assert list(loader(8, batch_size=3).peek()) == ["label"]
    assert list(loader(8, batch_size=3, shard=(0, 2), last_batch="discard").peek()) == ["label"]


def only_labels(samples):
    return (np.array([sample["label"] for sample in samples]),)


@pytest.mark.parametrize("hiding", [{"keys": ("label",)}, {"collate": only_labels}])
@pytest.mark.parametrize(("world", "splits"), [(2, 1), (3, 1), (5, 1), (1, 2), (2, 2)])
def test_batches_without_valid_hold_each_sample_once(hiding, world, splits):
    options = {"batch_size": 2 * splits, "shuffle": True, "splits": splits, "epochs": 2} | hiding
    for count in range(world * splits, 6 * world * splits):
        loaders = [loader(count, shard=(rank, world), **options) for rank in range(world)]
        ranks = list(map(list, loaders))
        assert {len(steps) for steps in ranks} == {2 * len(loaders[0])}
        batches = [values for steps in ranks for step in steps for (values,) in step]
        assert {len(values) for values in batches} <= {1, 2}
        assert np.bincount(np.concatenate(batches)).tolist() == [2] * count


def test_a_spread_tail_resumes_at_every_step():
    options = {"batch_size": 3, "shard": (1, 4), "keys": ("label",), "epochs": None}
    unbroken = loader(25, **options)
    steps = [(unbroken.state_dict(), batch) for batch in itertools.islice(unbroken, 5)]
    assert [batch[0].tolist() for _, batch in steps[:3]] == [[1, 5, 9], [13, 17], [22]]
    for (state, _), (_, following) in itertools.pairwise(steps):
        resumed = loader(25, **options)
        resumed.load_state_dict(state)
        assert frozen(next(iter(resumed))) == frozen(following)


@pytest.mark.parametrize("hiding", [{"keys": ("label",)}, {"collate": only_labels}])
@pytest.mark.parametrize(
    ("count", "options"),
    [
        (9, {"batch_size": 2, "last_batch": "pad"}),
        (9, {"batch_size": 1, "shard": (0, 2)}),
        (3, {"batch_size": 8, "shard": (0, 4)}),
    ],
)
def test_padding_that_cannot_be_marked_is_refused_before_the_first_batch(hiding, count, options):
    with pytest.raises(ValueError, match=r"add 'valid' to keys.*'discard'"):
        next(iter(loader(count, **options, **hiding)))
    assert list(loader(8, **options, **hiding))
    assert list(loader(count, **options, collate=list))
    assert list(loader(count, **options, collate=only_labels, keys=("label", "valid")))


@pytest.mark.parametrize("epochs", [1, None])
def test_discarding_everything_is_refused(epochs):
    with pytest.raises(ValueError, match="leaves no batch"):
        list(loader(2, batch_size=3, last_batch="discard", epochs=epochs))


@pytest.mark.parametrize("workers", [1, 2])
def test_only_one_tail_is_discarded_however_many_workers(workers):
    assert len(list(loader(10, batch_size=3, last_batch="discard", workers=workers))) == 3


@pytest.mark.parametrize("count", [1, 2, 3, 17, 64, 65, 1000])
def test_every_epoch_is_a_permutation(count):
    for epoch in loader(count, batch_size=count, shuffle=True, epochs=3):
        assert sorted(epoch["label"]) == list(range(count))


def test_each_loop_and_seed_has_its_own_order():
    streams = [loader(50, batch_size=25, shuffle=True, seed=seed, shard=(1, 2)) for seed in (0, 1)]
    assert len({str(labels(stream)) for stream in streams for _ in range(3)}) == 6


def test_all_orders_of_a_small_set_are_equally_likely():
    orders = collections.Counter(
        map(tuple, labels(loader(4, batch_size=4, shuffle=True, epochs=4800)))
    )
    assert len(orders) == 24
    assert sum((n - 200) ** 2 / 200 for n in orders.values()) < 50  # chi-squared, p = 0.001


def test_data_sorted_by_class_is_mixed_globally():
    source = bf.sources.Arrays(label=np.arange(1000).repeat(100))
    batches = itertools.islice(bf.Loader(source, batch_size=16, shuffle=True), 500)
    expected = 1000 * (1 - 0.999**16)
    assert np.mean([len(set(batch)) for batch in labels(batches)]) == pytest.approx(
        expected, abs=0.06
    )


def test_a_shuffle_needs_no_table():
    class Huge:
        def __len__(self):
            return 10**12

        def __getitem__(self, index):
            return {"label": index}

    assert bf.Loader(Huge(), batch_size=100, shuffle=True).peek()["label"].max() > 10**11


@pytest.mark.parametrize("last_batch", MODES)
@pytest.mark.parametrize("world", [2, 3, 6])
def test_ranks_together_equal_one_rank(photos, last_batch, world):
    def stream(**options):
        options |= {"shuffle": True, "seed": 3, "epochs": 3, "last_batch": last_batch}
        keys = ("image", "label", "index", "valid")
        return list(bf.Loader(bf.open(photos), bf.recipes.imagenet_train(12), keys=keys, **options))

    whole = stream(batch_size=6)
    for rank in range(world):
        part = stream(batch_size=6 // world, shard=(rank, world))
        assert len(part) == len(whole)
        for own, everyones in zip(part, whole, strict=True):
            expected = [field[rank::world] for field in everyones]
            if len(expected[0]):
                assert frozen(own) == frozen(expected)
            else:
                assert own[3].tolist() == [False]


@pytest.mark.parametrize(
    ("count", "world", "splits"), list(itertools.product([1, 9, 21, 24], [1, 2, 3], [1, 2, 4]))
)
def test_each_sample_counts_once_and_no_batch_is_empty(count, world, splits):
    ranks = [
        list(loader(count, batch_size=4, shuffle=True, shard=(r, world), splits=splits))
        for r in range(world)
    ]
    assert {len(steps) for steps in ranks} == {-(-count // (4 * world))}
    batches = [batch for steps in ranks for step in steps for batch in step]
    assert all(len(batch["label"]) for batch in batches)
    counted = np.concatenate([b["label"][b.get("valid", slice(None))] for b in batches])
    assert sorted(counted) == list(range(count))
    tail = count % (4 * world) or 4 * world
    assert sum(len(b["label"]) for b in batches) - count == max(world * splits - tail, 0)


def test_row_i_goes_to_split_i_modulo_n():
    step = loader(20, batch_size=5, splits=2, shard=(1, 2)).peek()
    assert labels(step) == [[1, 5, 9], [3, 7]]
