"""Calling the functions that users give as `collate`, for the whole batch or for one field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchfeed.core.errors import first_cause
from batchfeed.core.executor import Executor
from batchfeed.core.seeding import seeded
from batchfeed.core.threads import call_in_turn
from batchfeed.order.schedule import Rows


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
        with seeded(lambda: int(seeds()[rows.batches[number].start])):
            return call_in_turn(function, items)

    with first_cause():  # no sample is to blame
        return executor.map(call, len(batches))
