"""From indices to a batch: the samples, their deferred transforms, and the collate function."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from batchfeed.torch.calls import Calls, DeferredResult, NeedsPython, Rendering, stacked
from batchfeed.torch.copying import DatasetCopy
from batchfeed.torch.deferred import real, replaced
from batchfeed.torch.epoch import Job, seed_of
from batchfeed.torch.failures import Failure

_FEW_ROWS = 16  # planning a batch takes about as long as transforming this many tiny images


class Maker:
    """Makes one data set's batches, the same wherever it runs.

    Args:
        dataset, collate_fn: The loader's.
        batched: Whether it has a batch sampler.
        rows: How many samples a batch has, if that is known.

    Attributes:
        python_code: Why the user's code has to run, or None if it does not.
        may_draw: Whether the global generators may be used.
    """

    def __init__(self, dataset: Any, collate_fn: Any, batched: bool, rows: int | None) -> None:
        self._dataset, self._collate_fn, self._batched = dataset, collate_fn, batched
        self._copy = DatasetCopy(dataset, few_rows=rows is not None and rows < _FEW_ROWS)
        self._stacks = batched and collate_fn is default_collate
        self.defers = self._copy.dataset is not dataset
        self.may_draw = self._copy.may_draw or not self._stacks
        self.python_code = self._copy.python_code
        if not self._stacks:
            self.python_code = self.python_code or "collate_fn is Python code"

    def explain(self) -> list[str]:
        return self._copy.notes

    def make(self, job: Job, rendering: Rendering) -> Any:
        """The batch, or a `Failure` for a bad sample."""
        if self.defers:
            with self._copy.in_step(job.seed), self._calls(job, rendering, False) as calls:
                try:
                    samples = self._finished(self._fetch(self._copy.dataset, job.indices), calls)
                except Exception:
                    # The data set may have a way with a bad file, which came up too late for it.
                    samples = None
                if samples is not None:
                    batch, samples = self._collated(samples), None
                    return batch
        try:
            samples = self._fetch(self._dataset, job.indices)
        except _BadSample as bad:
            return bad.failure
        return self._collate_fn(samples if self._batched else samples[0])

    def make_on_thread(self, job: Job, rendering: Rendering) -> Any:
        """The batch, if there is no `python_code`. Raises NeedsPython where `make` must do it."""
        with self._calls(job, rendering, True) as calls:
            try:
                samples = self._fetch(self._copy.dataset, job.indices)
            except _BadSample:
                raise NeedsPython from None
            return self._collated(self._finished(samples, calls))

    def stream(
        self, seed: int, batch_size: int | None, drop_last: bool, rendering: Rendering
    ) -> Iterator[Any]:
        """The batches of an IterableDataset, with a `Failure` for each error that it raises."""
        items, size = None, batch_size or 1
        for number in itertools.count():
            own = seed_of(seed, number)
            with self._copy.in_step(own), Calls(own, rendering, size * self._stacks) as calls:
                try:
                    items = iter(self._copy.dataset) if items is None else items
                    samples = self._finished(list(itertools.islice(items, size)), calls)
                except Exception as cause:
                    batch, items = Failure.of(cause, None), iter(()) if items is None else items
                else:
                    if len(samples) < (size if drop_last else 1):
                        return
                    batch, samples = self._collated(samples), []
            yield batch

    def _calls(self, job: Job, rendering: Rendering, on_thread: bool) -> Calls:
        size = len(job.indices) if self._stacks and hasattr(job.indices, "__len__") else 0
        return Calls(job.seed, rendering, size, on_thread)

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
            raise _BadSample(failure)
        return samples

    def _finished(self, samples: Any, calls: Calls) -> Any:
        """The samples, ready to collate. A picture that nobody looks at is never decoded."""
        if not self.defers:
            return samples
        calls.run_waiting()
        if self._stacks:
            return samples
        return replaced(samples, lambda v: v._real() if type(v) is DeferredResult else v)

    def _collated(self, samples: Any) -> Any:
        if not self._batched:
            return self._collate_fn(real(samples[0]))
        if not self.defers:
            return self._collate_fn(samples)
        if not self._stacks:
            return real(self._collate_fn(samples))
        return collate(samples, collate_fn_map={**default_collate_fn_map, DeferredResult: _stack})


class _BadSample(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _stack(results: Any, *, collate_fn_map: Any) -> Any:
    batch = stacked(results)
    return default_collate(real(list(results))) if batch is None else batch
