"""Calling the functions that users give as `collate`, for the whole batch or for one field."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.seeding import seeded
from batchfeed.order.schedule import Rows

# Under PyTorch's DataLoader they never run on two threads at once, so they may keep state, as a
# tokenizer does. Several loaders may share that state.
_turn = threading.RLock()


def _forget_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_forget_turn)


def call_for_batches(
    function: Callable[[list[Any]], Any],
    batches: Sequence[list[Any]],
    rows: Rows,
    executor: Executor,
    field: str | None = None,
) -> list[Any]:
    """Call `function` on each batch's list of samples, or of their values of one `field`."""
    seeds = rows.draws().of("collate" if field is None else f"collate {field}").keys

    def call(number: int) -> Any:
        items = [v[()] if isinstance(v, np.ndarray) else v for v in batches[number]]
        with _turn, seeded(lambda: int(seeds()[rows.batches[number].start])):
            return function(items)

    try:
        return executor.map(call, len(batches))
    except RowFaults as faults:  # no sample is to blame
        cause = next(iter(faults.causes.values()))
        raise cause from cause.__cause__
