"""The cursor's rules, and exact resume."""

import copy
import itertools
import json
import pickle
import zlib

import numpy as np
import pytest
from support.streams import frozen, labels, numbers

import batchfeed as bf

MODES = ["keep", "discard", "rollover", "pad"]


@pytest.fixture(params=[0, 2], ids=["inline", "threads"])
def make(request):
    return lambda count=6, **options: bf.Loader(
        numbers(count), **{"batch_size": 2, "workers": request.param} | options
    )


def place(loader):
    state = loader.state_dict()
    return state["epoch"], state["offset"]


def test_the_cursor_moves_only_on_delivery(make):
    loader = make()
    batches = iter(loader)
    assert place(loader) == (0, 0)
    seen = [place(loader) for _ in itertools.islice(batches, 3)]
    assert seen == [(0, 2), (0, 4), (1, 0)]  # the last batch ends the epoch
    assert len(list(loader)) == 3
    assert next(batches, "exhausted") == "exhausted"


def test_a_new_loop_skips_the_rest_of_a_broken_epoch(make):
    loader, unbroken = make(shuffle=True), labels(make(shuffle=True, epochs=2))
    next(iter(loader))
    iter(loader)
    assert place(loader) == (0, 2)
    assert loader.peek()["label"].tolist() == unbroken[3]
    assert labels(loader) == unbroken[3:]


@pytest.mark.parametrize("looks", [1, 3])
@pytest.mark.parametrize("options", [{}, {"batch_size": 6}, {"last_batch": "rollover"}])
def test_looking_at_a_batch_uses_up_no_epoch(make, looks, options):
    loader, epochs = make(shuffle=True, **options), []
    assert loader.epoch == 0
    for _ in range(min(looks, len(loader))):
        next(iter(loader))
    while loader.epoch < 2:
        epochs.append([(loader.epoch, batch["label"]) for batch in loader])
    assert [sorted(np.concatenate([b for _, b in one])) for one in epochs] == [[*range(6)]] * 2
    assert len(loader) == 1 or [one[0][0] for one in epochs] == [0, 1]
    resumed = make(shuffle=True, **options)
    resumed.load_state_dict(loader.state_dict())
    assert (resumed.epoch, labels(resumed)) == (2, labels(loader))


@pytest.mark.parametrize("steps", [1, 2])
def test_loops_that_always_break_get_fresh_batches_and_end(make, steps):
    loader, firsts = make(100, batch_size=10, shuffle=True), []
    while loader.epoch < 3:
        firsts.append(labels(itertools.islice(loader, steps))[0])
    unbroken = labels(make(100, batch_size=10, shuffle=True, epochs=len(firsts)))
    assert 3 <= len(firsts) <= 5 and firsts == unbroken[::10]


def test_a_look_on_one_rank_leaves_the_ranks_in_step(make):
    first, second = (make(40, shuffle=True, shard=(rank, 2)) for rank in range(2))
    next(iter(first))
    assert sorted(np.ravel(labels(first) + labels(second))) == list(range(40))
    assert first.state_dict() == second.state_dict()


def test_set_epoch_begins_a_broken_epoch_anew(make):
    loader, seen = make(shuffle=True), []
    next(iter(loader))
    for epoch in range(3):
        loader.set_epoch(epoch)
        seen += labels(loader)
    assert seen == labels(make(shuffle=True, epochs=3))


def test_a_trainer_does_not_rewind_a_loader_that_it_cycles(make):
    loader, seen = make(shuffle=True), []
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        seen += labels(loader) + labels(loader)
    assert seen == labels(make(shuffle=True, epochs=6))
    loader.sampler.set_epoch(1)  # it goes back to a checkpoint
    assert labels(loader) == seen[3:6]


def test_a_loaded_state_is_continued_once(make):
    first, second = make(), make()
    next(iter(first))
    batches = iter(second)  # Lightning makes its iterator before it loads the state
    second.load_state_dict(first.state_dict())
    assert next(batches)["label"].tolist() == [2, 3]
    assert labels(second) == [[0, 1], [2, 3], [4, 5]]


def test_a_state_loaded_in_mid_loop_takes_effect(make):
    loader = make()
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    next(batches)
    loader.load_state_dict(state)
    assert labels(batches) == [[2, 3], [4, 5]]


def test_two_loops_cannot_share_the_cursor(make):
    loader = make()
    older = iter(loader)
    next(older)
    next(iter(loader))
    with pytest.raises(RuntimeError, match="newer loop"):
        next(older)


@pytest.mark.parametrize("last_batch", MODES)
def test_set_epoch_jumps_to_where_an_unbroken_run_would_be(make, last_batch):
    options = {"count": 7, "batch_size": 3, "shuffle": True, "last_batch": last_batch}
    unbroken, loader = make(**options), make(**options)
    epochs = [labels(unbroken) for _ in range(5)]
    for epoch in (4, 1, 2, 0):
        loader.set_epoch(epoch)
        assert len(loader) == len(epochs[epoch])
        assert labels(loader) == epochs[epoch]


def test_set_epoch_within_the_epoch_does_nothing(make):
    first, second = make(), make()
    next(iter(first))
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    assert labels(second) == [[2, 3], [4, 5]]


def test_peek_shows_a_private_copy_of_the_next_batch(make):
    loader = make()
    batches = iter(loader)
    for expected in ([0, 1], [2, 3], [4, 5]):
        peeked = loader.peek()["label"]
        assert peeked.tolist() == expected
        peeked[:] = -1
        assert next(batches)["label"].tolist() == expected


def test_repeat_batch_moves_nothing(make):
    loader = make()
    assert labels(itertools.islice(loader.repeat_batch(), 50)) == [[0, 1]] * 50
    assert place(loader) == (0, 0)


def test_epochs(make):
    assert len(list(make(epochs=4))) == 12
    endless = make(epochs=None)
    assert len(list(itertools.islice(endless, 3000))) == 3000
    assert endless.epoch == 1000


@pytest.mark.parametrize("last_batch", MODES)
def test_resume_from_every_step_on_any_world(photos, last_batch):
    source = bf.open(photos)

    def loader(rank=0, world=1, workers=0):
        options = {"shuffle": True, "seed": 5, "epochs": None, "last_batch": last_batch}
        options |= {"batch_size": 6 // world, "shard": (rank, world), "workers": workers}
        keys = ("image", "index", "valid")
        return bf.Loader(source, bf.recipes.imagenet_train(8), keys=keys, prefetch=1, **options)

    unbroken = loader(workers=2)
    states, batches = [unbroken.state_dict()], []
    for batch in itertools.islice(unbroken, 15):
        batches.append(batch)
        states.append(json.loads(json.dumps(unbroken.state_dict())))
    for step, (rank, world) in itertools.product(range(11), [(0, 1), (1, 2), (2, 3)]):
        resumed = loader(rank, world, workers=step % 3)
        resumed.load_state_dict(states[step])
        for later, batch in zip(range(step, step + 4), resumed, strict=False):
            assert frozen(batch) == frozen([field[rank::world] for field in batches[later]])
            assert resumed.state_dict() == states[later + 1]


@pytest.mark.parametrize("last_batch", ["keep", "pad", "rollover"])
@pytest.mark.parametrize("steps", range(1, 9))
def test_with_another_global_batch_each_sample_still_comes_once(make, last_batch, steps):
    options = {"count": 21, "shuffle": True, "epochs": None, "last_batch": last_batch}
    options["keys"] = ("label", "valid")
    first, second = make(batch_size=4, **options), make(batch_size=5, **options)
    batches = list(itertools.islice(first, steps))
    second.load_state_dict(first.state_dict())
    batches += itertools.islice(second, 15)
    seen = np.concatenate([values[valid] for values, valid in batches])
    assert np.sort(seen[:63].reshape(3, 21)).tolist() == [list(range(21))] * 3


def test_a_state_of_format_version_1_opens(make):
    state = {"version": 1, "seed": 0, "length": 7, "order": "sequential"}
    loader = make(7, batch_size=3, last_batch="rollover")
    loader.load_state_dict(state | {"epoch": 2, "offset": 0, "carry": 2})
    assert labels(loader) == [[5, 6, 0], [1, 2, 3], [4, 5, 6]]


def test_a_state_of_format_version_2_opens(make):
    state = {"version": 2, "seed": 0, "length": 7, "order": "sequential", "epoch": 2, "offset": 3}
    state |= {"carry": 0, "looks": 1, "grid_size": 0, "grid_head": 0}
    checksum = zlib.crc32(np.arange(7, dtype="<i8"))
    state["data"] = f"label={checksum:08x} many.label={checksum:08x}"
    loader = make(7, batch_size=3)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert (loader.epoch, labels(loader)) == (1, [[3, 4, 5], [6]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "seed is 0 in the state but 1 here"),
        ({"count": 7}, "length is 6 in the state but 7 here"),
        ({"shuffle": True}, "'sequential' in the state but 'shuffle' here"),
    ],
)
def test_the_state_of_another_stream_is_refused(make, options, message):
    with pytest.raises(bf.StateError, match=message):
        make(**options).load_state_dict(make().state_dict())


@pytest.mark.parametrize(
    "damage",
    [{"version": 99}, {"epoch": -1}, {"offset": 6}, {"offset": "2"}, {"carry": 1}, {"looks": 1}],
)
def test_a_damaged_state_is_refused_and_changes_nothing(make, damage):
    loader = make()
    for state in (loader.state_dict() | damage, {}, None):
        with pytest.raises(bf.StateError):
            loader.load_state_dict(state)
    assert place(loader) == (0, 0)


def test_a_copy_goes_on_by_itself(make):
    loader = make(shuffle=True)
    list(loader)
    copies = [pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)]
    assert labels(copies[0]) == labels(copies[1]) == labels(loader)
