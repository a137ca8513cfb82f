"""`bf.Loader`."""

from __future__ import annotations

import itertools
import math
import os
import time
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from batchfeed import _native
from batchfeed.codecs.cache import Cache
from batchfeed.core import checks
from batchfeed.core.errors import Error, SampleError, warn
from batchfeed.delivery.outputs import OUTPUTS, checked_devices, open_output
from batchfeed.engine.explain import explain
from batchfeed.engine.pipeline import Collate, Pipeline
from batchfeed.engine.plan import Plan
from batchfeed.engine.step import Result
from batchfeed.loader import options, state
from batchfeed.loader.running import Running
from batchfeed.loader.stats import Stats
from batchfeed.order.buckets import Bucketed, Grid, Place
from batchfeed.order.schedule import LAST_BATCH, Cursor, Schedule
from batchfeed.samplers import Sampler
from batchfeed.sources.adapter import as_source
from batchfeed.workers import kinds
from batchfeed.workers.options import Kind, Processes, Ray


class Loader:
    """Batches of a source's samples, after `ops`.

    The stream is a pure function of the source, the ops, the seed and the options that shape
    batches. `workers` and `prefetch` never change a byte. Use a loader from one thread at a time.

    Args:
        source: One of `bf.sources`, or anything with `__len__` and `__getitem__`.
        ops: A list of `bf.ops` and functions.
        batch_size: Rows for each step on this rank, over all splits.
        shuffle: Whether each epoch takes the samples in a new order.
        seed: Decides the order and every random draw.
        sampler: One of `bf.samplers`, to weight, repeat or group the samples.
        epochs: Epochs for each `iter()`; None is endless.
        last_batch: What becomes of an epoch's tail: "keep", "discard", "rollover" (it opens the
            next epoch's first batch) or "pad" (filled with repeats that are not `valid`).
        shard: (rank, world), or "auto" to ask the job. Rank r takes rows r::world of each global
            batch.
        splits: If given, each step is a list of that many batches; row i goes to batch i % splits.
        keys: Field names. Batches are then tuples of those, not dicts, and other fields are not
            decoded. They may include "index", "valid", "original_size", "image_size" and
            "transform".
        collate: Rules from `bf.collate` by field, or a function of a list of samples.
        workers: A number of threads (by default this rank's share of the CPUs; 0 runs inline),
            `bf.Processes(n)` or `bf.Ray(n)`.
        prefetch: Batches that are worked on ahead, besides one for each process or actor.
        on_error: "raise", or "replace" to give an unreadable sample's row to another sample.
        cache: A `bf.Cache`, to keep decoded pixels in memory and remote bytes on disk.
        output: "numpy", "torch" or "jax".
        device: Where batches are put, ahead of their step: a device, a JAX sharding, or a list
            with one for each split.
        reduced_decode: Whether a JPEG that is to shrink fourfold or more may be decoded at 1/2,
            1/4 or 1/8 scale, which is faster and changes pixels slightly.
    """

    batch_sampler = None  # Lightning reads it from whatever has a `sampler`

    def __init__(
        self,
        source: Any,
        ops: Any = (),
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        sampler: Sampler | None = None,
        epochs: int | None = 1,
        last_batch: str = "keep",
        shard: tuple[int, int] | str | None = None,
        splits: int | None = None,
        keys: Sequence[str] | None = None,
        collate: Collate | None = None,
        workers: Kind | None = None,
        prefetch: int = 2,
        on_error: str = "raise",
        cache: Cache | None = None,
        output: str = "numpy",
        device: Any = None,
        reduced_decode: bool = True,
    ) -> None:
        self._keys = options.checked_keys(keys)
        self._plan = Plan.of(() if ops is None else ops, self._keys)
        first = self._plan.stages[0].ops
        self._source = as_source(source, any(e.views or "image" in e.op.changes for e in first))
        self._length = len(self._source)
        if not self._length:
            raise ValueError(f"the source is empty: {self._source!r}")
        self._batch_size = checks.integer("batch_size", batch_size, 1)
        self._seed = checks.seed(seed)
        self._order = options.checked_order(self._length, shuffle, sampler, self._seed)
        self._epochs = math.inf if epochs is None else checks.integer("epochs", epochs, 1)
        self._last_batch = checks.choice("last_batch", last_batch, LAST_BATCH)
        self._shard = options.checked_shard(shard)
        self._splits = splits if splits is None else checks.integer("splits", splits, 1, batch_size)
        self._collate = options.checked_collate(collate)
        self._workers = kinds.checked_kind(workers)
        self._prefetch = checks.integer("prefetch", prefetch, 0)
        self._replaces = checks.choice("on_error", on_error, ("raise", "replace")) == "replace"
        self._cache = options.checked_cache(cache)
        self._output = checks.choice("output", output, OUTPUTS)
        self._reduced_decode = checks.flag("reduced_decode", reduced_decode)
        self._devices = checked_devices(output, device, self._splits)
        if _native.JPEG is None:
            warn("batchfeed was built without libjpeg-turbo, so Pillow decodes JPEGs, slowly")

        self._cursor = Cursor(0)
        self._origin = Place(self._cursor)  # from where buckets are cut to fit the batches
        self._resumes = False  # the next loop continues a loaded state
        self._loop: object | None = None  # stands for the generator that moves the cursor
        self._loop_end = math.inf  # the epoch at which that generator stops
        self._stats = Stats()
        self._warned_of_hidden_rows = False
        self._closed = False
        self._running: Running | None = None
        self._stop: weakref.finalize[[], Loader] | None = None

    @property
    def source(self) -> Any:
        """The source, as it was given."""
        return getattr(self._source, "dataset", self._source)

    @property
    def batch_size(self) -> int:
        """Rows for each step on this rank, over all splits."""
        return self._batch_size

    @property
    def keys(self) -> tuple[str, ...] | None:
        """The fields of a tuple batch, or None if batches are dicts."""
        return self._keys

    @property
    def splits(self) -> int | None:
        """The number of batches in a step's list, or None if a step is one batch."""
        return self._splits

    @property
    def epoch(self) -> int:
        """The cursor's epoch. An epoch's last batch moves it on."""
        return self._cursor.epoch

    @property
    def sampler(self) -> SimpleNamespace:
        """For trainers that call `loader.sampler.set_epoch`.

        Lightning does so, and loads no state, when it resumes from the end of an epoch.
        """

        def set_epoch(epoch: int) -> None:  # as DistributedSampler names it
            self.set_epoch(epoch)

        return SimpleNamespace(set_epoch=set_epoch)

    @property
    def errors(self) -> list[SampleError]:
        """The samples that `on_error="replace"` has replaced on this rank, each once."""
        return list(self._stats.errors.values())

    @cached_property
    def _pipeline(self) -> Pipeline:
        """Made at first use, when the job that `shard="auto"` asks has been set up."""
        rank, world = options.resolved_shard(self._shard)
        schedule = Schedule(
            self._order,
            self._seed,
            self._batch_size,
            self._last_batch,
            rank,
            world,
            self._splits or 1,
        )
        if isinstance(self._order, Bucketed):
            schedule = self._order.schedule(schedule, self._origin)
        return Pipeline(
            self._source,
            self._plan,
            schedule,
            self._keys,
            self._collate,
            self._replaces,
            self._reduced_decode,
            cache=self._cache,
        )

    @property
    def _schedule(self) -> Schedule:
        return self._pipeline.schedule

    def _started(self) -> Running:
        if self._closed:
            raise Error("the loader is closed")
        if self._running is None or self._running.pid != os.getpid():
            if self._stop is not None:
                self._stop()
            output = open_output(self._output, self._devices)
            self._running = Running(
                self._pipeline, self._workers, self._prefetch, output, self._stats
            )
            self._stop = weakref.finalize(self, self._running.close)  # also runs at exit
        return self._running

    def _fresh_start(self) -> Cursor:
        """Where a new loop begins: it skips the rest of an epoch that was broken off."""
        if self._resumes or self._cursor.offset <= 0:
            return self._cursor
        return self._schedule.start(self.epoch + 1)

    def _upcoming(self) -> Cursor:
        return self._fresh_start() if self._loop is None else self._cursor

    def _no_batches(self) -> str:
        return (
            f"last_batch='discard' leaves no batch: an epoch has {self._order.length} samples, "
            f"and a global batch {self._schedule.global_batch}"
        )

    def __iter__(self) -> Generator[Any, None, None]:
        schedule = self._schedule
        if schedule.is_empty:
            if self._epochs == math.inf:
                raise ValueError(self._no_batches())
            warn(self._no_batches())
        self._cursor, self._resumes = self._fresh_start(), False
        self._loop = loop = object()
        self._loop_end = self.epoch + self._epochs
        try:
            while self.epoch < self._loop_end:
                if schedule.steps_left(self._cursor) <= 0:
                    self._cursor = schedule.next_epoch(self._cursor)
                    continue
                after = schedule.after(self._cursor)
                is_last = after.epoch >= self._loop_end
                yield self._deliver(after)
                if is_last:
                    return
                if self._loop is not loop:
                    raise RuntimeError("a newer loop over this loader has moved its cursor")
        finally:
            if self._loop is loop:
                self._loop = None

    def _deliver(self, after: Cursor) -> Any:
        asked = time.perf_counter()
        running = self._started()
        result = running.prefetcher.take(self._cursor)
        if result.errors:
            self._stats.add_errors(result, self._order.length // self._schedule.world)
        batch = self._presented(result, running)
        self._cursor, self._resumes = after, False
        self._stats.add_delivery(result, asked, time.perf_counter())
        return batch

    def _presented(self, result: Result, running: Running) -> Any:
        hides = self._keys is not None and "valid" not in self._keys
        if hides and (result.padded or result.replaced) and not self._warned_of_hidden_rows:
            self._warned_of_hidden_rows = True
            warn(
                "this batch has rows that only pad it or replace a bad sample; "
                "add 'valid' to keys to tell them apart"
            )
        batches = running.convert(result.batches)
        return batches if self._splits else batches[0]

    def __len__(self) -> int:
        """This rank's steps in the coming whole epoch."""
        epoch, offset = self._upcoming()
        if offset > 0:
            offset = self._schedule.start(epoch).offset
        return self._schedule.steps_left(Cursor(epoch, offset))

    def __bool__(self) -> bool:
        return True

    def peek(self) -> Any:
        """The next batch, without moving the cursor."""
        if self._schedule.is_empty:
            raise ValueError(self._no_batches())
        running = self._started()
        step = self._schedule.first_step(self._upcoming())
        return self._presented(running.prefetcher.peek(step), running)

    def repeat_batch(self) -> Iterator[Any]:
        """The next batch, over and over, to time a model without its input. Nothing moves."""
        return itertools.repeat(self.peek())

    def set_epoch(self, n: int) -> None:
        """Jump to the start of epoch `n`, unless the cursor is in it. No loop needs this."""
        if checks.integer("the epoch", n, 0) != self.epoch:
            self._jump(self._schedule.start(int(n)))

    def _jump(self, cursor: Cursor, grid: Grid | None = None) -> None:
        if isinstance(self._order, Bucketed):  # the order itself changes, so all is made anew
            if self._stop is not None:
                self._stop()
            self._origin, self._running = Place(cursor, grid), None
            vars(self).pop("_pipeline", None)
        self._cursor, self._resumes = cursor, True
        self._loop_end = cursor.epoch + self._epochs

    def _place(self) -> Place:
        if self._cursor == self._origin.cursor:
            return self._origin  # the ranks need not be known yet
        order = self._schedule.order if isinstance(self._order, Bucketed) else None
        return order.place(self._cursor) if isinstance(order, Bucketed) else Place(self._cursor)

    def _identity(self) -> dict[str, Any]:
        return {"seed": self._seed, "length": self._length, "order": self._order.name}

    def state_dict(self) -> dict[str, Any]:
        """The cursor as a few JSON values, the same on every rank."""
        saved = state.save(self._cursor, self._identity())
        if isinstance(self._order, Bucketed):
            saved |= state.save_grid(self._place().grid)
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a saved cursor, with any number of ranks and workers and any batch size.

        Raises:
            StateError: The state is of another seed, source length, order or sampler.
        """
        cursor = state.load(state_dict, self._identity(), self._order.length)
        bucketed = isinstance(self._order, Bucketed)
        self._jump(cursor, state.load_grid(state_dict) if bucketed else None)

    def stats(self) -> dict[str, Any]:
        """Counts and times since the first batch was asked for; see docs/performance.md."""
        return self._stats.summary()

    def explain(self) -> str:
        """What is fused, what runs in Python, and why."""
        schedule = self._schedule
        lines = [
            f"order    {self._order.name}, seed {self._seed}; rank {schedule.rank} of "
            f"{schedule.world}; {len(self)} steps of {self._batch_size}; "
            f"last_batch={self._last_batch!r}",
            *explain(self._pipeline),
            f"workers  {kinds.describe(self._workers, self._prefetch)}",
        ]
        if self._pipeline.runs_python and not isinstance(self._workers, Processes | Ray):
            lines += kinds.advice(self._stats.summary()["stage_seconds"])
        if self._devices is not None:
            lines.append(f"device   {', '.join(map(str, self._devices))}")
        return "\n".join(lines)

    def close(self) -> None:
        """Stop the workers and free the buffers. Batches, state and statistics stay usable."""
        self._closed = True
        if self._stop is not None:
            self._stop()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same cursor, and finds its own rank and starts its own workers."""
        fields = {**vars(self), "_running": None, "_stop": None, "_loop": None, "_stats": Stats()}
        fields.pop("_pipeline", None)
        fields["_origin"] = self._place()
        return fields

    def __repr__(self) -> str:
        return f"Loader({self._source!r}, batch_size={self._batch_size}, at {self._cursor})"
