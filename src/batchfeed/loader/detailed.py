"""A loader's stream with everything that the loader knows about each row."""

from __future__ import annotations

import copy
from collections.abc import Generator
from typing import Any

import numpy as np

from batchfeed.core.fields import MEASURES
from batchfeed.loader.loader import Loader


class Detailed:
    """The steps of `loader` as lists of dict batches, one for each split, whatever its `keys`.

    Every batch has `index` and `valid` and, if `field` holds pictures, the sizes and the
    transform. The loader's cursor, statistics and errors move as in a loop over it. What a
    collate function returns is passed on as it is.
    """

    def __init__(self, loader: Loader, field: str) -> None:
        self._loader = loader
        self._field = field
        self.splits = loader.splits
        if loader.keys is not None and field not in loader.keys:
            raise ValueError(f"the model takes {field!r}, but the loader's keys are {loader.keys}")

    def rows(self) -> int | None:
        """How many the loop will give, padding aside, where that is simple to tell."""
        loader, schedule = self._loader, self._loader._schedule
        if loader._epochs != 1 or schedule.last_batch == "rollover":
            return None
        start = loader._fresh_start()
        end = start.offset + schedule.steps_left(start) * schedule.global_batch
        return len(
            range(start.offset + schedule.rank, min(end, schedule.order.length), schedule.world)
        )

    def __iter__(self) -> Generator[list[Any], None, None]:
        loader = self._loader
        if callable(loader._collate) or loader._schedule.is_empty:
            for step in loader:
                yield self._named(step, loader.keys)
            return
        keys = self._keys()
        with copy.copy(loader) as twin:
            twin._keys, twin._stats = keys, loader._stats
            for step in twin:
                loader._cursor, loader._resumes = twin._cursor, False
                yield self._named(step, keys)

    def _named(self, step: Any, keys: tuple[str, ...] | None) -> list[Any]:
        batches = step if self.splits else [step]
        return [
            dict(zip(keys, batch, strict=True))
            if keys is not None and isinstance(batch, tuple) and len(batch) == len(keys)
            else batch
            for batch in batches
        ]

    def _keys(self) -> tuple[str, ...]:
        """Only a batch shows what the fields are, since functions among the ops can add any."""
        with copy.copy(self._loader) as scout:
            scout._warned_of_hidden_rows = True
            batch = self._named(scout.peek(), scout.keys)[0]
        is_picture = self._field in batch and np.ndim(batch[self._field][0]) >= 2
        measures = sorted(MEASURES) if is_picture else []
        return tuple(dict.fromkeys([*batch, "index", "valid", *measures]))
