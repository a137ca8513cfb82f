"""Draws from global generators inside `seeded` are private to the block and its thread."""

# ruff: noqa: NPY002
import pickle
import random
import threading
from random import uniform

import numpy as np
import pytest
from numpy.random import rand

from batchfeed.core.seeding import seeded


def draws():
    return [random.random(), random.gauss(0, 1), uniform(0, 1), np.random.normal(), rand()]


def drawn(seed, function=draws):
    with seeded(seed):
        return function()


def test_a_seed_decides_every_draw():
    assert drawn(3) == drawn(3) == drawn(lambda: 3)
    assert len({*drawn(3), *drawn(4), *drawn(0)}) == 15


def test_the_global_generators_are_left_alone():
    random.seed(5)
    np.random.seed(5)
    drawn(1, lambda: (draws(), random.seed(9), np.random.seed(9)))
    assert random.random() == random.Random(5).random()
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_other_threads_and_inner_blocks_take_nothing_from_a_block():
    def disturbed():
        first = draws()
        thread = threading.Thread(target=draws)
        thread.start()
        thread.join()
        drawn(8)
        return first + draws()

    assert drawn(1, disturbed) == drawn(1, lambda: draws() + draws())


def test_code_that_seeds_for_itself_gets_the_usual_stream():
    assert drawn(1, lambda: (np.random.seed(7), rand())[1]) == np.random.RandomState(7).rand()
    assert drawn(1, lambda: (random.seed(7), random.random())[1]) == random.Random(7).random()


def test_a_pickled_function_still_draws_from_the_block():
    expected = drawn(2, random.random)
    assert drawn(2, pickle.loads(pickle.dumps(random.random))) == expected


@pytest.mark.frameworks
def test_pytorch():
    torch = pytest.importorskip("torch")

    def tensors():
        like = torch.zeros(3)
        values = [torch.rand(3), torch.rand_like(like), torch.randint_like(like, 5, high=900)]
        values += [like.clone().exponential_(), torch.distributions.Beta(2.0, 2.0).sample([3])]
        return torch.stack(values).tolist()

    def twice():
        state = torch.get_rng_state()
        first = torch.rand(2)
        torch.set_rng_state(state)
        assert torch.equal(first, torch.rand(2))
        torch.manual_seed(6)
        return torch.rand(2)

    torch.manual_seed(0)
    for first, again, other in zip(*(drawn(seed, tensors) for seed in (1, 1, 2)), strict=True):
        assert first == again != other
    assert torch.equal(drawn(1, twice), torch.rand(2, generator=torch.Generator().manual_seed(6)))
    assert torch.equal(torch.rand(2), torch.rand(2, generator=torch.Generator().manual_seed(0)))
