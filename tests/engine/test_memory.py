"""What a batch keeps alive."""

import gc
import tracemalloc

import numpy as np
import pytest

import batchfeed as bf


@pytest.mark.parametrize("ops", [[], [bf.ops.Normalize()]])
@pytest.mark.parametrize("batch_size", [64, 512])
def test_a_kept_batch_holds_no_other_steps_memory(ops, batch_size):
    source = bf.sources.Arrays(
        image=np.ones((60_000, 28, 28, 1), np.uint8), label=np.arange(60_000)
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
    values = np.arange(40_000, dtype=np.float32)
    source = bf.sources.Arrays(image=values[:, None, None, None] * np.ones((4, 4, 1), np.float32))
    with bf.Loader(source, [bf.ops.Normalize()], batch_size=8, workers=2) as loader:
        kept = [batch["image"][0, 0] for step, batch in enumerate(loader) if step % 7 == 0]
    assert [view[0, 0] for view in kept] == values[::56].tolist()
