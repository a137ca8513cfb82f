"""A loader's stream with everything that the loader knows about each row."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

from batchfeed.core.kinds import EXTRAS
from batchfeed.engine.pipeline import Pipeline
from batchfeed.loader.loader import Loader, feed_of


class Detailed:
    """The steps of `loader` as lists of dict batches, one for each split, whatever its `keys`.

    Every batch has `index` and `valid` and, if it holds pictures, the sizes and the transform. The
    loader's cursor, statistics and errors move as in a loop over it. What a collate function
    returns is passed on as it is. Without `shard`, every sample comes on any rank, since results
    are often written by one rank alone. It can be iterated once.
    """

    def __init__(self, loader: Loader, field: str, pipeline: Pipeline | None = None) -> None:
        """A `pipeline` replaces the loader's, and names all the fields that it wants itself."""
        feed = feed_of(loader)
        if pipeline is None:
            extras = () if callable(feed.pipeline.collate) else tuple(sorted(EXTRAS))
            pipeline = replace(feed.pipeline, extras=extras)
        # The copy shares the loader's position and statistics.
        self._feed = replace(feed, pipeline=pipeline, as_lists=True)
        self.splits = loader.splits
        if loader.keys is not None and field not in loader.keys:
            raise ValueError(f"the model takes {field!r}, but the loader's keys are {loader.keys}")

    def rows(self) -> int | None:
        """The number of samples that the loop will give, or None if that is hard to tell."""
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
        position, pipeline = self._feed.position, self._feed.pipeline
        keys = None if pipeline.layout else pipeline.keys
        with position.whole_by_default(), closing(self._feed) as feed:
            feed.end = position.next_start().epoch + position.epochs
            for batches in feed:
                yield [_named(batch, keys) for batch in batches]


def _named(batch: Any, keys: tuple[str, ...] | None) -> Any:
    """Turn a tuple batch back into the dict that `keys` made it from."""
    is_fields = keys is not None and isinstance(batch, tuple) and len(batch) == len(keys)
    return dict(zip(keys or (), batch, strict=True)) if is_fields else batch
