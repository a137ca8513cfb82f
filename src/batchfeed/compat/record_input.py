"""TensorFlow's `data_flow_ops.RecordInput`."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.loader import Loader
from batchfeed.order.samplers import Shuffled
from batchfeed.sources.base import FieldNames, Source
from batchfeed.sources.records import TFRecord
from batchfeed.storage import stores
from batchfeed.storage.listing import Path
from batchfeed.storage.shard_names import shard_paths
from batchfeed.workers.cpus import default_workers

_COMPRESSIONS = (None, "", "NONE", "ZLIB", "GZIP", 0, 1, 2)


class RecordInput:
    """Endless batches of raw records. Each epoch is an exact shuffle of all of them.

    Args:
        file_pattern: As for `bf.sources.TFRecord`. A file that is matched twice is read once.
        batch_size: Records in each list.
        buffer_size: Has no effect: the shuffle is global, and needs no buffer.
        parallelism: The most threads to read with.
        shift_ratio: Each epoch's order is rotated by this share of its length, so that workers
            with one seed start at different places. Outside [0, 1) it means 0.
        seed: Decides the order.
        name: Has no effect.
        batches: If given, each step is that many lists; record j goes to list j % batches.
        compression_type: Is checked, but compression is found from the content.
    """

    def __init__(
        self,
        file_pattern: Path | Iterable[Path],
        batch_size: int = 1,
        buffer_size: int = 1,
        parallelism: int = 1,
        shift_ratio: float = 0,
        seed: int = 0,
        name: str | None = None,
        batches: int | None = None,
        compression_type: Any = None,
    ) -> None:
        batch_size = checks.integer("batch_size", batch_size, 1)
        batches = None if batches is None else checks.integer("batches", batches, 1)
        checks.integer("buffer_size", buffer_size, 0)
        workers = min(checks.integer("parallelism", parallelism, 0), default_workers())
        shift_ratio = checks.number("shift_ratio", shift_ratio)
        seed = checks.integer("seed", seed) % 2**64
        if compression_type not in _COMPRESSIONS:
            raise ValueError(
                f"compression_type must be None, ZLIB or GZIP, not {compression_type!r}"
            )
        with stores.opening():  # keeps the passwords that `shard_paths` splits off
            records = TFRecord(list(dict.fromkeys(shard_paths(file_pattern))), "raw")
        if not len(records):
            raise ValueError(f"the files of {file_pattern!r} hold no record")
        shift = int(shift_ratio * len(records)) if 0 <= shift_ratio < 1 else 0
        self._loader = Loader(
            _Epochs(records, seed, shift),
            batch_size=batch_size * (batches or 1),
            splits=batches,
            shard=(0, 1),
            workers=workers,
        )
        self._steps = _records(self._loader)

    def get_yield_op(self) -> Iterator[Any]:
        """The endless iterator of steps. All calls share one stream."""
        return self._steps

    def close(self) -> None:
        """Stop the threads that read."""
        self._loader.close()


def _records(loader: Loader) -> Generator[Any, None, None]:
    for step in loader:
        yield [batch["record"] for batch in step] if isinstance(step, list) else step["record"]


class _Epochs(Source):
    """Shuffled and rotated epochs end to end, more of them than anyone can read."""

    def __init__(self, records: Source, seed: int, shift: int) -> None:
        self._records = records
        self._order = Shuffled(len(records), seed)
        self._shift = shift

    def __len__(self) -> int:
        return 2**60

    def _indices(self, places: Integers) -> Integers:
        epochs, positions = np.divmod(places, len(self._records))
        return self._order.indices(epochs, (positions - self._shift) % len(self._records))

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        return self._records.read(self._indices(indices), fields, executor)

    def key(self, index: int) -> str | None:
        return self._records.key(int(self._indices(np.array([index]))[0]))
