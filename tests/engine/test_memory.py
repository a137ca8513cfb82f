"""What a batch keeps alive."""

import gc
import tracemalloc

import numpy as np
import pytest

import batchfeed as bf
from batchfeed.engine.buffers import Buffers
from batchfeed.workers import threads
from tests.support.streams import frozen


@pytest.mark.parametrize("ops", [[], [bf.ops.Normalize()]])
@pytest.mark.parametrize("batch_size", [64, 512])
def test_a_kept_batch_holds_no_other_steps_memory(ops, batch_size):
    source = bf.sources.Arrays(
        image=np.ones((24_000, 28, 28, 1), np.uint8), label=np.arange(24_000)
    )
    tracemalloc.start()
    try:
        with bf.Loader(source, ops, batch_size=batch_size, workers=0) as loader:
            kept = [batch for step, batch in enumerate(loader) if step % 20 == 19]
        del loader
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1.2 * sum(array.nbytes for batch in kept for array in batch.values()) + 1e6


def test_a_view_of_a_batch_keeps_its_memory_from_being_reused():
    values = np.arange(12_000, dtype=np.float32)
    source = bf.sources.Arrays(image=values[:, None, None, None] * np.ones((4, 4, 1), np.float32))
    with bf.Loader(source, [bf.ops.Normalize()], batch_size=8, workers=2) as loader:
        kept = [batch["image"][0, 0] for step, batch in enumerate(loader) if step % 7 == 0]
    assert [view[0, 0] for view in kept] == values[::56].tolist()


def test_huge_batches_take_turns_and_stay_the_same(monkeypatch):
    source = bf.sources.Arrays(image=np.arange(90 * 64, dtype=np.uint16).reshape(90, 8, 8, 1))
    ops, options = [bf.ops.RandomResizedCrop(32), lambda sample: sample], {"batch_size": 9}
    expected = frozen(bf.Loader(source, ops, workers=0, **options))
    monkeypatch.setattr(threads, "_HUGE_BYTES", 1)
    with bf.Loader(source, ops, workers=2, prefetch=4, **options) as loader:
        start = loader.state_dict()
        next(iter(loader))
        loader.load_state_dict(start)  # a step that is thrown away must pass its turn on
        assert frozen(loader) == expected


def test_a_block_that_is_outgrown_is_replaced():
    buffers = Buffers(spare=8)
    tracemalloc.start()
    try:
        for size in range(4_000_000, 7_000_000, 100_000):
            buffers.take(size)
        assert tracemalloc.get_traced_memory()[0] < 9_000_000
    finally:
        tracemalloc.stop()
