import copy
import itertools
import json
from collections import Counter

import numpy as np
import pytest
from support.detection import RECORDED
from support.streams import labels, numbers

import batchfeed as bf
from batchfeed.samplers import Balanced, Buckets, Repeated, Weighted

COUNT = 29
KEYS = np.random.default_rng(0).permutation(COUNT)
SAMPLERS = {
    "weighted": Weighted(KEYS),
    "balanced": Balanced(KEYS < 4, 31),
    "repeated": Repeated(2),
    "buckets": Buckets(KEYS, 2),
}
EACH = pytest.mark.parametrize("name", SAMPLERS)
TAILS = pytest.mark.parametrize("last_batch", ["keep", "rollover", "pad", "discard"])


def loader(sampler, size, count=COUNT, **options):
    options = {"shuffle": True, "workers": 0, **options}
    return bf.Loader(numbers(count), sampler=sampler, batch_size=size, **options)


def flat(batches):
    return [label for batch in batches for label in batch]


class Job:
    """All ranks of a job, whose steps are put together again as global batches."""

    def __init__(self, sampler, size, world=1, state=None, **options):
        self.ranks = [
            loader(sampler, size, shard=(rank, world), keys=("label", "valid"), **options)
            for rank in range(world)
        ]
        for rank in self.ranks if state else ():
            rank.load_state_dict(json.loads(json.dumps(state)))

    def __iter__(self):
        for parts in zip(*self.ranks, strict=True):
            rows = itertools.zip_longest(*(zip(*part, strict=True) for part in parts))
            yield [int(row[0]) for row in flat(rows) if row and row[1]]

    def take(self, steps):
        return list(itertools.islice(self, steps))

    def state(self):
        first, *others = (rank.state_dict() for rank in self.ranks)
        assert all(other == first for other in others)
        return first


@EACH
@TAILS
def test_global_batches_do_not_depend_on_the_ranks(name, last_batch):
    one, three = (Job(SAMPLERS[name], 6 // n, n, last_batch=last_batch, epochs=3) for n in (1, 3))
    assert list(one) == list(three)


@EACH
@TAILS
def test_resume_from_every_step_with_other_ranks(name, last_batch):
    options = {"last_batch": last_batch, "epochs": None}
    job = Job(SAMPLERS[name], 6, **options)
    states, batches = zip(*((job.state(), b) for b in itertools.islice(job, 18)), strict=True)
    for step, state in enumerate(states[:12], 1):
        assert Job(SAMPLERS[name], 3, 2, state, **options).take(6) == list(batches[step:][:6])


@pytest.mark.parametrize("name", ["weighted", "balanced", "repeated"])
def test_another_global_batch_continues_the_same_rows(name):
    first = Job(SAMPLERS[name], 4)
    begun = flat(first.take(3))
    assert begun + flat(Job(SAMPLERS[name], 5, 2, first.state())) == flat(Job(SAMPLERS[name], 7))


@pytest.mark.parametrize("last_batch", ["keep", "rollover", "pad"])
@pytest.mark.parametrize("count", [3, COUNT])
def test_buckets_deliver_each_sample_once_however_often_the_global_batch_changes(last_batch, count):
    rng, sampler = np.random.default_rng(1), Buckets(KEYS[:count], 3)
    rows, state = [], None
    while len(rows) < 12 * COUNT:
        size, world, steps = rng.integers(1, [6, 3, 4]).tolist()
        job = Job(sampler, size, world, state, count=count, last_batch=last_batch, epochs=None)
        assert state is None or job.state() == state
        rows += flat(job.take(steps))
        state = job.state()
    for start in range(0, len(rows) - count, count):
        assert sorted(rows[start : start + count]) == list(range(count))


def is_a_run(batch):
    return max(batch) - min(batch) == len(batch) - 1


@pytest.mark.parametrize("last_batch", ["keep", "discard"])
def test_a_batch_holds_neighbouring_keys(last_batch):
    batches = list(Job(Buckets(KEYS), 2, 2, epochs=40, last_batch=last_batch))
    assert all(is_a_run(KEYS[batch]) for batch in batches)
    assert len({KEYS[batch].min() for batch in batches[:: len(batches) // 40]}) > 7
    assert min(Counter(flat(batches)).values()) > 25 and len(set(flat(batches))) == COUNT


def test_rolled_over_buckets_stay_in_step_with_a_new_global_batch_and_a_broken_epoch():
    wide = np.arange(200) % 2
    options = {"count": 200, "last_batch": "rollover"}
    first = Job(Buckets(wide), 7, **options)
    first.take(3)
    job = Job(Buckets(wide), 12, 1, first.state(), **options)
    list(job)
    for _ in range(3):
        # The first batch holds the carried tail, and one other the change from narrow to wide.
        assert sum(len(set(wide[batch])) > 1 for batch in job) <= 2
        job.take(2)
    job.take(1)
    resumed = Job(Buckets(wide), 12, 1, job.state(), **options)
    list(resumed)
    assert list(resumed)[1:] == list(job)[1:]


def test_a_running_loader_and_a_copy_take_over_a_begun_order():
    first = loader(SAMPLERS["buckets"], 4)
    begun = flat(labels(itertools.islice(first, 3)))
    with loader(SAMPLERS["buckets"], 5, workers=2) as second:
        next(iter(second))
        second.load_state_dict(first.state_dict())
        begun += flat(labels(itertools.islice(second, 1)))
        third = copy.deepcopy(second)
    third.load_state_dict(third.state_dict())
    assert sorted(begun + flat(labels(third))) == list(range(COUNT))


def test_unshuffled_buckets_are_gluoncvs_ascending_ones_without_its_repeats():
    cases = json.loads((RECORDED / "samplers.json").read_text())["bucket"]
    even = [c for c in cases if c["num_parts"] == 1 and len(c["sort_keys"]) >= c["batch_size"]]
    assert len(even) >= 2
    for case in even:
        count, size = len(case["sort_keys"]), case["batch_size"]
        sampler = Buckets(case["sort_keys"], case["mult"])
        epochs = loader(sampler, size, count, shuffle=False)
        batches = labels(epochs)
        assert len(batches) == case["len"] and labels(epochs) == batches
        assert batches[: count // size] == case["ascending"][: count // size]
        assert sorted(flat(batches)) == list(range(count))


@pytest.mark.parametrize(("count", "size", "world"), [(3, 4, 1), (5, 1, 4)])
def test_buckets_lose_nothing_from_a_source_smaller_than_a_batch_or_two(count, size, world):
    job = Job(Buckets(np.ones(count)), size, world, count=count)
    assert sorted(flat(job)) == list(range(count))


def test_buckets_take_sizes():
    sampler = Buckets([(10, 30), (30, 10), (20, 20), (40, 10)])
    assert labels(loader(sampler, 2, 4, shuffle=False)) == [[3, 1], [2, 0]]


def test_weights_set_the_chances():
    weighted = loader(Weighted([0, 1e308, 0, 1e308, 0.5e308, 0], 10_000), 1000, 6, shuffle=False)
    assert len(weighted) == 10
    first, second = flat(labels(weighted)), flat(labels(weighted))
    assert set(first) == {1, 3, 4} and first != second
    np.testing.assert_allclose(np.bincount(first) / 10_000, [0, 0.4, 0, 0.4, 0.2], atol=0.015)


def test_balanced_gives_classes_equal_shares_and_goes_round_their_members():
    names = np.array(["rare"] * 2 + ["common"] * 20 + ["usual"] * 8)
    balanced = loader(Balanced(names), 7, 30)
    first, second = flat(labels(balanced)), flat(labels(balanced))
    assert set(Counter(names[first]).values()) == set(Counter(names[second]).values()) == {10}
    assert np.bincount(first + second)[:22].tolist() == [10] * 2 + [1] * 20
    assert names[first].tolist() != names[second].tolist()


def test_repeats_are_neighbours_with_draws_of_their_own():
    assert flat(labels(loader(Repeated(3), 4, 2, shuffle=False))) == [0, 0, 0, 1, 1, 1]
    noise = bf.ops.Random(lambda sample, rng: {**sample, "noise": rng.random()})
    (batch,) = bf.Loader(numbers(8), [noise], batch_size=24, shuffle=True, sampler=Repeated(3))
    assert batch["label"].tolist() == batch["label"][::3].repeat(3).tolist()
    assert sorted(batch["label"][::3]) == list(range(8)) and len(set(batch["noise"])) == 24


def test_repeats_in_epochs_of_the_usual_length():
    repeated = loader(Repeated(3, 12), 12, 12, epochs=2)
    first, second = map(Counter, labels(repeated))
    assert list(first.values()) == list(second.values()) == [3] * 4 and first != second


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (Weighted(KEYS), Weighted(KEYS + 1)),
        (Weighted(KEYS), Weighted(KEYS, 50)),
        (Balanced(KEYS < 4), Balanced(KEYS < 5)),
        (Repeated(2), Repeated(3)),
        (Buckets(KEYS), Buckets(KEYS, 4)),
        (Buckets(KEYS), None),
        (None, Buckets(KEYS)),
    ],
)
def test_a_state_of_another_sampler_is_refused(saved, other):
    with pytest.raises(bf.StateError, match="order is"):
        loader(other, 4).load_state_dict(loader(saved, 4).state_dict())


@pytest.mark.parametrize("damage", [{"grid_size": None}, {"grid_head": 4}, {"grid_size": -1}])
def test_a_damaged_grid_is_refused(damage):
    job = Job(SAMPLERS["buckets"], 4)
    job.take(1)
    with pytest.raises(bf.StateError, match="damaged"):
        job.ranks[0].load_state_dict(job.state() | damage)


def test_saved_states_of_format_1_go_on_as_they_did():
    pinned = json.loads((RECORDED.parent / "sampler_states.json").read_text())
    assert list(pinned) == list(SAMPLERS)
    for name, (state, batches) in pinned.items():
        job = Job(SAMPLERS[name], 8, 1, state, last_batch="rollover", epochs=None)
        assert job.take(4) == batches


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Weighted([1, -2]), ValueError, r"weights\[1\] is negative"),
        (lambda: Weighted([1, np.nan]), ValueError, r"weights\[1\] is nan"),
        (lambda: Weighted([0, 0]), ValueError, "all weights are 0"),
        (lambda: Weighted(["a"]), TypeError, "weights must be numbers"),
        (lambda: Balanced(np.ones((3, 2, 2))), ValueError, r"not the shape \(3, 2, 2\)"),
        (lambda: Buckets([(1, 1), (0, 5)]), ValueError, "sample 1 has the size"),
        (lambda: Repeated(0), ValueError, "times must be at least 1"),
        (lambda: loader(Repeated(2, 59), 1), ValueError, "at most 58"),
        (lambda: loader(Repeated(2, 9), 1, shuffle=False), ValueError, "pass shuffle=True"),
        (lambda: loader(Buckets([1, 2]), 1), ValueError, "2 keys, but the source has 29"),
        (
            lambda: loader(type("WeightedRandomSampler", (), {})(), 1),
            TypeError,
            r"samplers\.Weighted",
        ),
        (lambda: loader(range(5), 1), TypeError, "sampler must be one of bf.samplers"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("sampler", [Balanced, Buckets, Weighted])
def test_a_source_is_not_taken_for_its_column(sampler):
    with pytest.raises(TypeError, match=r"must be an array, such as source\.labels"):
        sampler(numbers(4))
