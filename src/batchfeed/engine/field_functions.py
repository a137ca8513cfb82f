"""Calling the functions that users give as a field's collate rule."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from batchfeed.collate import FieldFunction, Rule
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.seeding import seeded
from batchfeed.order.schedule import Rows

# A tokenizer changes its own settings in each call, and several loaders may share one.
_turn = threading.RLock()


def _forget_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_forget_turn)


def call_functions(
    values: dict[str, list[Any]], rules: Mapping[str, Rule], rows: Rows, executor: Executor
) -> None:
    """Replace each batch's list of a field's values by what its function makes of it."""

    def call(name: str, rule: FieldFunction, number: int) -> Any:
        items = [v[()] if isinstance(v, np.ndarray) else v for v in values[name][number]]
        seeds = rows.draws().of(f"collate {name}").keys
        with _turn, seeded(lambda: int(seeds()[rows.batches[number].start])):
            return rule.function(items)

    for name, rule in rules.items():
        if isinstance(rule, FieldFunction) and name in values:
            try:
                values[name] = executor.map(partial(call, name, rule), len(rows.batches))
            except RowFaults as faults:
                cause = next(iter(faults.causes.values()))
                raise cause from cause.__cause__
