"""`bf.apply`: the loader's stages, for one sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchfeed.core import checks
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.plan import Plan
from batchfeed.engine.render import Renderer
from batchfeed.engine.stages import Passage
from batchfeed.order.samplers import Sequential
from batchfeed.order.schedule import Cursor, Schedule
from batchfeed.sources.samples import as_columns, as_sample


def apply(ops: Any, sample_or_image: Any, seed: int = 0, *, reduced_decode: bool = True) -> Any:
    """Run ops on one sample, exactly as a loader with that seed would on its first.

    A dict or an (image, label) pair gives a dict. An image (an array, an `Encoded` or a Pillow
    image) gives an array. The input is left as it is.
    """
    plan = Plan.of(ops, None)
    rows = Schedule(Sequential(1), checks.seed(seed), 1).rows([Cursor(0)])
    renderer = Renderer(Executor(), Buffers(), reduced_decode)
    sample = as_sample(sample_or_image)
    try:
        passage = Passage(plan, rows, as_columns([sample]), renderer, ())
        (result,) = passage.samples(passage.names)
    except RowFaults as faults:
        error = faults.error(0, sample.get("key"), None)
        raise error from error.__cause__
    return result if isinstance(sample_or_image, (Mapping, tuple, list)) else result["image"]
