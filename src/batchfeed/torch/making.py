"""From indices to a batch: the samples, their deferred transforms, and the collate function."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from torch.utils.data import DataLoader, default_collate

from batchfeed.torch.calls import Calls, DeferredResult, NeedsPython, Rendering, stacked
from batchfeed.torch.copying import DatasetCopy
from batchfeed.torch.deferred import real, replaced
from batchfeed.torch.epoch import Job, seed_of
from batchfeed.torch.failures import Failure

_FEW_ROWS = 16  # planning a batch takes about as long as transforming this many tiny images


class Maker:
    """Makes a loader's batches, alike in any thread or process. It pickles until its first use."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset, self._collate_fn = loader.dataset, loader.collate_fn
        self._batched, self._drop_last = loader.batch_sampler is not None, loader.drop_last
        self._rows = getattr(loader.batch_sampler, "batch_size", None) if self._batched else 1
        self._stacks = self._batched and loader.collate_fn is default_collate

    @cached_property
    def copy(self) -> DatasetCopy:
        """Made when it is first needed: in a worker, after `worker_init_fn` has run."""
        return DatasetCopy(self.dataset, few_rows=(self._rows or _FEW_ROWS) < _FEW_ROWS)

    @property
    def may_draw(self) -> bool:
        """Whether the global generators may be used."""
        return self.copy.may_draw or not self._stacks

    @property
    def python_code(self) -> str | None:
        """Why the user's code has to run, or None if it does not."""
        return self.copy.python_code or (None if self._stacks else "collate_fn is Python code")

    def make(self, job: Job, rendering: Rendering) -> Any:
        """Make one batch. If a sample is bad, return a `Failure` in its place."""
        if self.copy.dataset is not self.dataset:
            with self.copy.in_step(job.seed), suppress(NeedsPython):
                return self.make_from_copy(job, rendering)
        try:
            samples = self._fetch(self.dataset, job.indices)
        except Failure as failure:
            return failure
        return self._collate_fn(samples if self._batched else samples[0])

    def make_from_copy(self, job: Job, rendering: Rendering, on_thread: bool = False) -> Any:
        """Make one batch from the copy of the data set, whose transforms are native.

        Raises:
            NeedsPython: A sample failed. The user's own data set may have a way to handle that.
        """
        size = len(job.indices) if self._stacks and hasattr(job.indices, "__len__") else 0
        with Calls(job.seed, rendering, size, on_thread) as calls:
            try:
                samples = self._finished(self._fetch(self.copy.dataset, job.indices), calls)
            except Exception as cause:
                raise NeedsPython from cause
            batch, samples = self._collated(samples), None  # `calls` copies what is still held
            return batch

    def stream(self, seed: int, rendering: Rendering) -> Iterator[Any]:
        """The batches of an IterableDataset, with a `Failure` for each error that it raises."""
        items, size = None, self._rows or 1
        for number in itertools.count():
            own = seed_of(seed, number)
            with self.copy.in_step(own), Calls(own, rendering, size * self._stacks) as calls:
                try:
                    items = iter(self.copy.dataset) if items is None else items
                    samples = self._finished(list(itertools.islice(items, size)), calls)
                except Exception as cause:
                    batch, items = Failure.of(cause, None), iter(()) if items is None else items
                else:
                    if len(samples) < (size if self._drop_last else 1):
                        return
                    batch, samples = self._collated(samples), []
            yield batch

    def _fetch(self, dataset: Any, indices: Any) -> Any:
        failure = None
        if self._batched and getattr(dataset, "__getitems__", None):
            try:
                return dataset.__getitems__(indices)
            except Exception as cause:
                failure = Failure.of(cause, None)  # one by one, they show whose fault it is
        samples, index = [], None
        try:
            for index in indices if self._batched else [indices]:
                samples.append(dataset.__getitems__([index]) if failure else dataset[index])
        except Exception as cause:
            failure = Failure.of(cause, index)
        if failure is not None:
            raise failure
        return samples

    def _finished(self, samples: Any, calls: Calls) -> Any:
        """Run the deferred transforms, so that the samples are ready to collate."""
        calls.run_waiting()
        if self._stacks or self.copy.dataset is self.dataset:
            return samples
        return replaced(samples, lambda v: v._real() if type(v) is DeferredResult else v)

    def _collated(self, samples: Any) -> Any:
        if self.copy.dataset is self.dataset:
            return self._collate_fn(samples if self._batched else samples[0])
        if not self._batched:
            return self._collate_fn(real(samples[0]))
        return _collate(samples) if self._stacks else real(self._collate_fn(samples))


def _collate(samples: Any) -> Any:
    """`default_collate`, without copying the results that were rendered into their batch."""
    kind = type(first := samples[0])
    if kind is DeferredResult and (batch := stacked(samples)) is not None:
        return batch
    if kind is dict:
        return {name: _collate([sample[name] for sample in samples]) for name in first}
    if issubclass(kind, (tuple, list)) and len(set(map(len, samples))) == 1:
        columns = zip(*samples, strict=True)
        if kind in (tuple, list):
            return [*map(_collate, columns)]
        if hasattr(kind, "_make"):  # a named tuple
            return kind(*map(_collate, columns))
    return default_collate(real(samples))
