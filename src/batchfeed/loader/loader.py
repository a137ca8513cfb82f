"""`bf.Loader`: its options, and its public methods."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from batchfeed.codecs.cache import Cache
from batchfeed.collate import Collate, checked_collate
from batchfeed.core import checks
from batchfeed.core.errors import SampleError
from batchfeed.core.kinds import Kinds
from batchfeed.delivery.outputs import checked_devices, output_class
from batchfeed.engine.pipeline import DeviceWork, Pipeline, stages_for
from batchfeed.loader import options, state
from batchfeed.loader.explain import explain
from batchfeed.loader.feed import Feed
from batchfeed.loader.fingerprint import check_same_data, fingerprint_of
from batchfeed.loader.position import Position
from batchfeed.loader.stats import Stats
from batchfeed.loader.streaming import StreamFeed
from batchfeed.loader.trainers import TrainerEpochs
from batchfeed.order.schedule import LAST_BATCH, Schedule
from batchfeed.samplers import Sampler
from batchfeed.sources.adapter import as_source
from batchfeed.sources.stream import Stream, StreamReader
from batchfeed.workers.options import Processes, Ray, WorkerChoice, checked_workers


class Loader:
    """Reads a source, applies `ops` to its samples, and yields batches.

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
        shard: (rank, world); rank r takes rows r::world of each global batch. By default, or with
            "auto", both are detected. With (0, 1), every rank reads every sample.
        splits: If given, each step is a list of that many batches; row i goes to batch i % splits.
        keys: Field names. Batches are then tuples of those, not dicts, and other fields are not
            decoded. They may include "index", "valid", "original_size", "image_size" and
            "transform".
        kinds: The kinds of fields whose names do not tell, such as `{"depth": "target"}`. They
            decide how ops move a field, and overrule the source's `kinds`.
        collate: By field, a rule from `bf.collate` or a function of a list of its values. Or one
            function of a list of samples.
        workers: A number of threads (by default this rank's share of the CPUs; 0 runs inline),
            `bf.Processes(n)` or `bf.Ray(n)`.
        prefetch: Batches that are worked on ahead, besides one for each process or actor.
        on_error: "raise", or "replace" to give an unreadable sample's row to another sample.
        cache: A `bf.Cache`, to keep decoded pixels in memory and remote bytes on disk.
        output: "numpy", "torch" or "jax".
        device: Where batches are put, ahead of their step: a device, a JAX sharding, or a list
            with one for each split. A GPU is sent bytes, and normalises them itself.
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
        kinds: Mapping[str, str] | None = None,
        collate: Collate | None = None,
        workers: WorkerChoice = None,
        prefetch: int = 2,
        on_error: str = "raise",
        cache: Cache | None = None,
        output: str = "numpy",
        device: Any = None,
        reduced_decode: bool = True,
    ) -> None:
        keys, collate = options.checked_keys(keys), checked_collate(collate)
        is_stream = isinstance(source, Stream)
        source = StreamReader(source) if is_stream else as_source(source)
        stages = stages_for(() if ops is None else ops, keys, Kinds.of(source, kinds), collate)
        if not len(source):
            raise ValueError(f"the source is empty: {source!r}")
        batch_size, seed = checks.integer("batch_size", batch_size, 1), checks.seed(seed)
        splits = splits if splits is None else checks.integer("splits", splits, 1, batch_size)
        schedule = Schedule(
            options.checked_order(source, shuffle, sampler, seed, batch_size),
            seed,
            batch_size,
            checks.choice("last_batch", last_batch, LAST_BATCH),
            splits=splits or 1,
            spreads=callable(collate) if keys is None else "valid" not in keys,
        )
        framework = output_class(output)
        devices = checked_devices(framework, device, splits)
        pipeline = Pipeline(
            source,
            stages,
            schedule,
            keys,
            collate,
            checks.choice("on_error", on_error, ("raise", "replace")) == "replace",
            checks.flag("reduced_decode", reduced_decode),
            options.checked_cache(cache),
            device_work=min(map(framework.work_of, devices or ()), default=DeviceWork.NONE),
        )
        position = Position(
            schedule,
            options.checked_shard(shard),
            math.inf if epochs is None else checks.integer("epochs", epochs, 1),
            uses_jax=output == "jax",
        )
        self._feed = (StreamFeed if is_stream else Feed)(
            pipeline,
            position,
            checked_workers(workers),
            checks.integer("prefetch", prefetch, 0),
            framework,
            devices,
            as_lists=splits is not None,
        )
        self._trainer_epochs = TrainerEpochs(position)
        self._identity = {"seed": seed, "length": len(source), "order": schedule.order.name}
        self._fingerprint = ""

    @property
    def source(self) -> Any:
        """The source, as it was given."""
        source = self._feed.pipeline.source
        return getattr(source, "dataset", source)

    @property
    def batch_size(self) -> int:
        """Rows for each step on this rank, over all splits."""
        return self._feed.pipeline.schedule.batch_size

    @property
    def keys(self) -> tuple[str, ...] | None:
        """The fields of a tuple batch, or None if batches are dicts."""
        return self._feed.pipeline.keys

    @property
    def kinds(self) -> Mapping[str, str]:
        """The kinds that were declared, by the source or by `kinds`."""
        return self._feed.pipeline.stages.kinds.declared

    @property
    def splits(self) -> int | None:
        """The number of batches in a step's list, or None if a step is one batch."""
        return self._feed.pipeline.schedule.splits if self._feed.as_lists else None

    @property
    def epoch(self) -> int:
        """The current epoch, which its last batch advances. `next(iter(loader))` does not."""
        return self._feed.position.read_epoch()

    @property
    def sampler(self) -> TrainerEpochs:
        """For trainers that call `loader.sampler.set_epoch`, as Lightning does."""
        return self._trainer_epochs

    @property
    def errors(self) -> list[SampleError]:
        """The samples that `on_error="replace"` has replaced on this rank, each once."""
        return list(self._feed.stats.errors.values())

    def __iter__(self) -> Generator[Any, None, None]:
        return self._feed.__iter__()

    def __len__(self) -> int:
        """This rank's steps in the coming whole epoch."""
        if not self._has_length:
            raise TypeError("a loader over a Stream has a length only if that has `steps`")
        return self._trainer_epochs.length()

    @property
    def _has_length(self) -> bool:
        return not isinstance(self.source, Stream) or self.source.steps is not None

    def __bool__(self) -> bool:
        return True

    def peek(self) -> Any:
        """The next batch, without moving the cursor."""
        return self._feed.peek()

    def repeat_batch(self) -> Iterator[Any]:
        """Yield the next batch for ever, to time a model without its input. The cursor stays."""
        return itertools.repeat(self.peek())

    def set_epoch(self, n: int) -> None:
        """Make the next loop run epoch `n`. A state loaded within that epoch still resumes."""
        self._feed.position.set_epoch(checks.integer("the epoch", n, 0))

    def _data(self) -> str:
        if not self._fingerprint and not isinstance(self.source, Stream):
            is_sent = isinstance(self._feed.workers, Processes | Ray)
            self._fingerprint = fingerprint_of(self._feed.pipeline.source, is_sent)
        return self._fingerprint

    def state_dict(self) -> dict[str, Any]:
        """The loader's position in its stream, as a few JSON values, the same on every rank.

        The first call reads a few samples, by which `load_state_dict` knows the data again.
        """
        position = self._feed.position
        return state.save(self._identity, self._data(), position.bookmark(), position.looks)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a saved position, with any number of ranks and workers and any batch size.

        Raises:
            StateError: The state is of other data, or of another seed, order or sampler.
        """
        length, position = self._feed.pipeline.schedule.order.length, self._feed.position
        data, bookmark, looks = state.load(state_dict, self._identity, length)
        if data:
            check_same_data(data, self._data())
        position.jump(bookmark)
        position.looks = looks
        self._trainer_epochs.note_loaded_state()

    def stats(self) -> dict[str, Any]:
        """Counts and times since the first batch was asked for; see docs/performance.md."""
        return self._feed.stats.summary()

    def explain(self) -> str:
        """What is fused, what runs in Python, and why."""
        return "\n".join(explain(self._feed, len(self) if self._has_length else None))

    def close(self) -> None:
        """Stop the workers and free the buffers. Batches, state and statistics stay usable."""
        self._feed.close()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickled copy keeps the cursor, but finds its own rank and starts its own workers."""
        feed = replace(self._feed, position=copy.copy(self._feed.position), stats=Stats())
        return vars(self) | {"_feed": feed, "_trainer_epochs": self.sampler.of(feed.position)}

    def __repr__(self) -> str:
        source, cursor = self._feed.pipeline.source, self._feed.position.cursor
        return f"Loader({source!r}, batch_size={self.batch_size}, at {cursor})"


def feed_of(loader: Loader) -> Feed:
    """The part of a loader that delivers batches, for other modules of this package."""
    return loader._feed
