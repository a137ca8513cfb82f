"""A loader's stream with everything that the loader knows about each row."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from batchfeed.core.kinds import MEASURES
from batchfeed.engine.pipeline import Pipeline
from batchfeed.loader.feed import Feed
from batchfeed.loader.loader import Loader, feed_of


class Detailed:
    """The steps of `loader` as lists of dict batches, one for each split, whatever its `keys`.

    Every batch has `index` and `valid` and, if `field` holds pictures, the sizes and the
    transform. The loader's cursor, statistics and errors move as in a loop over it. What a
    collate function returns is passed on as it is. Without `shard`, every sample comes on any rank,
    since results are often written by one rank alone.
    """

    def __init__(self, loader: Loader, field: str, pipeline: Pipeline | None = None) -> None:
        """A `pipeline` replaces the loader's, and names all the fields that it wants itself."""
        self._feed = feed_of(loader)
        self._names_all = pipeline is not None
        if pipeline is not None:
            self._feed = replace(self._feed, pipeline=pipeline)
        self._field = field
        self.splits = loader.splits
        if loader.keys is not None and field not in loader.keys:
            raise ValueError(f"the model takes {field!r}, but the loader's keys are {loader.keys}")

    def rows(self) -> int | None:
        """How many the loop will give, padding aside, where that is simple to tell."""
        position = self._feed.position
        with position.whole_by_default():
            schedule, start = position.schedule(), position.next_start()
        if position.epochs != 1 or schedule.last_batch == "rollover":
            return None
        end = start.offset + schedule.steps_left(start) * schedule.global_batch
        return len(
            range(start.offset + schedule.rank, min(end, schedule.order.length), schedule.world)
        )

    def __iter__(self) -> Generator[list[Any], None, None]:
        keys = self._feed.pipeline.keys
        with self._feed.position.whole_by_default():
            if not (self._names_all or callable(self._feed.pipeline.collate)):
                keys = self._all_keys(keys)
            with closing(self._with_keys(keys)) as feed:
                feed.end = feed.position.next_start().epoch + feed.position.epochs
                for batches in feed:
                    yield [_named(batch, keys) for batch in batches]

    def _with_keys(self, keys: tuple[str, ...] | None) -> Feed:
        """A feed that shares the loader's position and statistics."""
        return replace(self._feed, pipeline=replace(self._feed.pipeline, keys=keys), as_lists=True)

    def _all_keys(self, keys: tuple[str, ...] | None) -> tuple[str, ...]:
        """Only a batch shows what the fields are, since functions among the ops can add any."""
        keys = keys and (*keys, "valid")
        with closing(self._with_keys(keys)) as feed:
            batch = _named(feed.peek()[0], keys)
        is_picture = self._field in batch and np.ndim(batch[self._field][0]) >= 2
        measures = sorted(kind.name for kind in MEASURES) if is_picture else []
        return tuple(dict.fromkeys([*batch, "index", "valid", *measures]))


def _named(batch: Any, keys: tuple[str, ...] | None) -> Any:
    is_fields = keys is not None and isinstance(batch, tuple) and len(batch) == len(keys)
    return dict(zip(keys or (), batch, strict=True)) if is_fields else batch
