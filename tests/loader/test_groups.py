"""Steps that are planned together."""

import numpy as np
import pytest

import batchfeed as bf
from batchfeed.loader import prefetch
from batchfeed.workers.threads import Threads
from tests.support.images import noise
from tests.support.streams import frozen


@pytest.fixture
def groups(monkeypatch):
    """The number of steps in each group that threads are given. The clock plays no part."""
    sizes, submit = [], Threads.submit

    def counting(self, steps):
        sizes.append(len(steps))
        return submit(self, steps)

    monkeypatch.setattr(prefetch, "_GROUP_SECONDS", 1e9)
    monkeypatch.setattr(Threads, "submit", counting)
    return sizes


@pytest.mark.parametrize("batch_size", [1, 2])
def test_large_steps_of_few_rows_are_grouped_and_give_the_same_bytes(groups, batch_size):
    counts = [1, 3, 0, 2, 2, 1, 4]
    source = bf.sources.Arrays(
        image=[noise(40 + 3 * i, 60 - 2 * i, seed=i) for i in range(7)],
        boxes=[np.float32([[2, 3, 30 + j, 25 + j] for j in range(n)]) for n in counts],
        labels=[np.arange(n) for n in counts],
    )
    recipe = bf.recipes.faster_rcnn_train(420, 700, bf.detection.Anchors.c4())

    def stream(**options):
        return frozen(bf.Loader(source, recipe, batch_size=batch_size, epochs=3, **options))

    alone = stream(workers=2, prefetch=0)
    assert set(groups) == {1}
    assert stream(workers=2) == alone
    assert max(groups) == 8 // batch_size
