"""`bf.sources.Stream`, and the reader through which one loader takes its samples."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.draws import derive
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import Kind
from batchfeed.core.types import Integers
from batchfeed.sources.base import FieldNames, Source
from batchfeed.sources.classes import checked_classes
from batchfeed.sources.samples import as_columns, named, plain

UNKNOWN = 1 << 40  # stands for the length of a stream whose end has not been seen
_DRAWS = 4096  # that the shuffle buffer makes at a time


class Stream(Source):
    """Samples of unknown number, from an iterator. It has no length and no indices.

    Without `steps`, an epoch is one pass over `make(0, 1)`. Every rank reads all of it and decodes
    only its own rows, so each sample comes once and all ranks take equally many steps.

    A state resumes by reading the stream again, without decoding: from the epoch's start, or with
    `steps` from the run's. That is exact if `make` gives the same samples each time.

    Args:
        make: `make(shard, shards)` gives an iterator over that part of the samples. A sample is a
            dict or an (image, label) pair, and an image may be the bytes of its file.
        steps: The steps of an epoch. Each rank then reads only `make(rank, world)`, which may be
            endless, and begins it again whenever it ends.
        buffer: How many samples wait to be drawn from, if the loader shuffles.
        classes: The names of the labels.
        kinds: The kinds of the fields whose names do not tell.
    """

    has_order = True

    def __init__(
        self,
        make: Callable[[int, int], Iterable[Any]],
        *,
        steps: int | None = None,
        buffer: int = 1000,
        classes: Sequence[str] | None = None,
        kinds: Mapping[str, str] | None = None,
    ) -> None:
        if not callable(make):
            raise TypeError(f"make must be a function of (shard, shards), not {make!r:.80}")
        self.make, self.kinds = make, dict(kinds or {})
        self.steps = steps if steps is None else checks.integer("steps", steps, 1)
        self.buffer = checks.integer("buffer", buffer, 1)
        if classes is not None:
            self.classes = checked_classes(classes)

    def __len__(self) -> int:
        raise TypeError("a Stream has no length and no indices; iterate over it, or a loader of it")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return iter(self.make(0, 1))

    def __repr__(self) -> str:
        return f"Stream({getattr(self.make, '__name__', 'make')})"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        raise TypeError("a Stream has no indices")

    def one_pass(self, shard: int, shards: int, seed: int | None, number: int) -> Iterator[Any]:
        """The samples of a shard, through the shuffle buffer unless `seed` is None."""
        # A generator may fill one dict again and again.
        samples = (dict(s) if type(s) is dict else s for s in self.make(shard, shards))
        if seed is None:
            yield from samples
            return
        key = derive(seed, "stream", np.array([shard]), np.array([number]))
        draws = (_native.uniform(key, first, _DRAWS)[0] for first in itertools.count(0, _DRAWS))
        waiting = list(itertools.islice(samples, self.buffer - 1))
        for unit in itertools.chain.from_iterable(draws):
            waiting += itertools.islice(samples, 1)
            if not waiting:
                return
            place = int(unit * len(waiting))
            waiting[place], waiting[-1] = waiting[-1], waiting[place]
            yield waiting.pop()

    def passes(self, shard: int, shards: int, seed: int | None) -> Iterator[Any]:
        """Pass after pass, without end."""
        for number in itertools.count():
            samples = self.one_pass(shard, shards, seed, number)
            if not (first := list(itertools.islice(samples, 1))):
                raise ValueError(f"make({shard}, {shards}) gives no sample, in pass {number}")
            yield from itertools.chain(first, samples)


class StreamReader(Source):
    """The samples of one iterator by their numbers, from a moving floor on. Any thread may read.

    Those of the first step are kept too, as the rows that pad a last batch repeat them.
    """

    has_order = runs_python = True

    def __init__(self, stream: Stream) -> None:
        self.dataset, self.kinds = stream, stream.kinds  # `dataset` is what `loader.source` gives
        self.keypoint_pairs = getattr(stream, "keypoint_pairs", None)
        self.floor = 0
        self._lock = threading.Lock()
        self.begin(None, iter(()), 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return StreamReader, (self.dataset,)

    def __len__(self) -> int:
        return UNKNOWN

    def __repr__(self) -> str:
        return repr(self.dataset)

    def begin(self, name: object, samples: Iterator[Any], first: int) -> None:
        """Turn to another iterator, whose `first` samples are kept."""
        with self._lock:
            self.name, self._samples, self._first = name, samples, first
            self._held: dict[int, Any] = {}
            self._count, self.floor = 0, 0
            self._end: BaseException | None = None  # StopIteration, or the iterator's error

    def raise_floor(self, floor: int) -> None:
        for number in range(max(self.floor, self._first), min(floor, self._count)):
            self._held.pop(number, None)
        self.floor = floor

    def length_below(self, limit: int) -> int | None:
        """The number of samples, if the iterator ends before it has given `limit`."""
        if self._count < limit:
            with self._lock:
                self._pull(limit)
        return self._count if isinstance(self._end, StopIteration) and self._count < limit else None

    def _pull(self, limit: int, lane: _native.Lane | None = None) -> None:
        while self._count < limit and self._end is None:
            if lane is not None and lane.cancelled:
                raise _native.Cancelled
            try:
                sample = next(self._samples)
            except BaseException as end:
                self._end = end
                if not isinstance(end, Exception):
                    raise
            else:
                if not self._first <= self._count < self.floor:
                    self._held[self._count] = sample
                self._count += 1

    @property
    def has_failed(self) -> bool:
        return not isinstance(self._end, StopIteration | None)

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        with self._lock:
            self._pull(limit := int(indices.max()) + 1, executor.lane)
            if self._count < limit and self._end is not None and self.has_failed:
                raise self._end
            # A step that was begun ahead may lie past the end. Its error is thrown away with it.
            values = [self._held[number] for number in indices.tolist()]
        kinds = executor.kinds
        return as_columns(
            [
                {
                    name: _plain(value, kinds[name])
                    for name, value in named(sample).items()
                    if fields is None or name in fields or name == "key"
                }
                for sample in values
            ]
        )


def _plain(value: Any, kind: Kind) -> Any:
    """Hugging Face gives an image that it does not decode as its `bytes` and its `path`."""
    is_undecoded = kind.picture and isinstance(value, dict) and value.get("bytes")
    return plain(value["bytes"] if is_undecoded else value, kind)
