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
