"""`bf.apply`: the loader's stages, for one sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchfeed.core import checks
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import Kinds
from batchfeed.engine import render
from batchfeed.engine.batches import mask_aliases
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.flow import StepInputs, run_stages
from batchfeed.engine.read import Fields
from batchfeed.engine.stages import Stages
from batchfeed.order.samplers import Sequential
from batchfeed.order.schedule import Cursor, Schedule
from batchfeed.sources.samples import as_columns, as_sample


def apply(
    ops: Any,
    sample_or_image: Any,
    seed: int = 0,
    *,
    kinds: Mapping[str, str] | None = None,
    reduced_decode: bool = True,
) -> Any:
    """Run ops on one sample, exactly as a loader with that seed would on its first.

    A dict or an (image, label) pair gives a dict. An image (an array, an `Encoded` or a Pillow
    image) gives an array, or a dict of its views. The input is left as it is. `kinds` and
    `reduced_decode` are as for `bf.Loader`.
    """
    stages = Stages.of(ops, None, Kinds.of(None, kinds))
    rows = Schedule(Sequential(1), checks.seed(seed), 1).rows([Cursor(0)], stages.mixes)
    renderer = render.Renderer(Executor(), Buffers(), reduced_decode)
    sample = as_sample(sample_or_image, stages.kinds)
    try:
        fields = Fields(1, as_columns([sample]), stages.kinds)
        # A data set that calls this has its own turn, for which an op may be waiting.
        inputs = StepInputs(rows, rows.draws(), renderer, in_turns=False)
        program = run_stages(stages, fields, inputs)
        (result,) = render.samples(program.with_deferred(), renderer)
    except RowFaults as faults:
        error = faults.error(0, sample.get("key"), None)
        raise error from error.__cause__
    result |= {alias: result[name] for alias, name in mask_aliases(program).items()}
    is_sample = isinstance(sample_or_image, (Mapping, tuple, list))
    return result if is_sample or "image" not in result else result["image"]
