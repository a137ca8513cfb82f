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
    image) gives an array, or a dict of its views. The input is left as it is.
    """
    plan = Plan.of(ops, None)
    rows = Schedule(Sequential(1), checks.seed(seed), 1).rows([Cursor(0)], plan.mixes)
    renderer = Renderer(Executor(), Buffers(), reduced_decode)
    sample = as_sample(sample_or_image)
    try:
        passage = Passage.of(plan, rows, as_columns([sample]), renderer, ())
        (result,) = passage.samples(passage.names)
    except RowFaults as faults:
        error = faults.error(0, sample.get("key"), None)
        raise error from error.__cause__
    is_sample = isinstance(sample_or_image, (Mapping, tuple, list))
    return result if is_sample or "image" not in result else result["image"]
