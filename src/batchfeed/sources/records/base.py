"""What all sources of records share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed import _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, Ragged, rows_of
from batchfeed.core.errors import FormatError, RowFaults, as_rows
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Integers
from batchfeed.sources.base import Fields
from batchfeed.sources.records.index import RecordIndex
from batchfeed.sources.stored import StoredSource
from batchfeed.storage.derived import derived

_READERS = 8  # threads of a pass over all records, which mostly wait for the disk
_PASS_BYTES = 32 << 20


class RecordSource(StoredSource):
    """The records of an index. A key is the file's path, "#" and the record's number."""

    def __init__(self, index: RecordIndex, fields: Sequence[str], meaning: Any) -> None:
        """`meaning` is JSON values that tell this source's labels and sizes from another's."""
        self._index = index
        self._fields = tuple(fields)
        self._meaning = meaning
        self._classes: list[str] | None = None

    @abstractmethod
    def _columns(
        self, records: _native.Blobs, indices: Integers, names: list[str], executor: Executor
    ) -> Columns:
        """The fields `names` of whole records. The key may be left out."""

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        first, *others = self.files
        more = f" and {len(others)} more file{'s' * (len(others) > 1)}" if others else ""
        return f"{type(self).__name__}({len(self)} records in {first}{more})"

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        names = [name for name in self._fields if fields is None or name in fields]
        if fields is not None and "key" in fields and "key" not in names:
            names.append("key")
        with self._index.locating(indices):
            columns = self._columns(self._index.read(indices, executor), indices, names, executor)
        if "key" in names and "key" not in columns:
            columns["key"] = self._index.keys(indices)
        return {name: columns[name] for name in names}

    def key(self, index: int) -> str:
        return self._index.keys(np.array([index]))[0]

    @property
    def files(self) -> list[str]:
        return list(self._index.shards.paths)

    @property
    def damage(self) -> list[str]:
        """The places where indexing found a file cut or its framing broken."""
        return self._index.damage()

    @property
    def classes(self) -> list[str]:
        if self._classes is None:
            raise AttributeError(f"{self!r} has no class names")
        return list(self._classes)

    @cached_property
    def labels(self) -> Integers:
        """The `label` of each sample. The first use reads all records, and is cached."""
        return self._gathered("label", "labels", lambda column, _: np.asarray(column))

    @cached_property
    def sizes(self) -> Integers:
        """Height and width of each `image`. The first use reads all records, and is cached."""
        return self._gathered("image", "sizes", picture_sizes)

    def _gathered(self, field: str, what: str, value: Callable[[Any, Executor], Array]) -> Array:
        if field not in self._fields:
            raise AttributeError(f"{self!r} has no {what}: its samples have no {field!r}")

        def build() -> dict[str, Array]:
            executor = Executor(_native.Lane(_native.Pool(_READERS), 0))
            step = min(_PASS_BYTES // self._index.mean_length() + 1, 4096)
            parts = []
            with progress(len(self), what) as advance:
                for start in range(0, len(self), step):
                    indices = np.arange(start, min(start + step, len(self)))
                    with self.naming_faults(indices):
                        column = self.read(indices, frozenset({field}), executor)[field]
                        parts.append(value(column, executor))
                    advance(len(indices))
            return {what: np.concatenate(parts or [np.zeros(0, np.int64)])}

        subject, version = self._index.identity
        return derived(f"record-{what}-1", [subject, self._meaning], version, build)[what]


def decoding_of(
    mode: str | None, exif: bool | None, max_pixels: int, stored: Mapping[str, Any]
) -> Decoding:
    """The user's options; where those are None, what the data set says; else the usual."""
    return Decoding(
        stored.get("mode", "rgb") if mode is None else mode,
        stored.get("exif", False) if exif is None else exif,
        max_pixels,
    )


def picture_sizes(column: Column, executor: Executor) -> Integers:
    """Height and width of each row, without decoding. Raises RowFaults."""
    if not isinstance(column, EncodedColumn):
        if isinstance(column, np.ndarray):
            return np.tile(column.shape[1:3], (len(column), 1))
        return np.array([np.shape(row)[:2] for row in rows_of(column)], np.int64).reshape(-1, 2)
    sizes = column.native_sizes().copy()
    unknown = np.flatnonzero(sizes[:, 0] == 0).tolist()

    def size(position: int) -> tuple[int, int]:
        if not (data := column.blobs[unknown[position]]):
            raise FormatError("its image is empty")
        return foreign.size_of(data, column.decoding)

    if unknown:
        with as_rows(unknown):
            sizes[unknown] = executor.map(size, len(unknown))
    return sizes


def in_pixels(boxes: Ragged, sizes_of: Callable[[Integers], Integers]) -> Ragged:
    """Boxes given in fractions of their image. `sizes_of` is asked for the rows that have any."""
    rows = np.flatnonzero(boxes.lengths)
    if not len(rows):
        return boxes
    with as_rows(rows):
        sizes = sizes_of(rows)
    scales = np.repeat(sizes[:, [1, 0, 1, 0]], boxes.lengths[rows], axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        return Ragged(boxes.values * scales.astype(np.float32), boxes.offsets)


def each_row(function: Callable[[Any], Any], rows: Sequence[Any], what: str) -> list[Any]:
    """`function` of each row, on this thread. A ValueError is that row's fault."""
    results, causes = [], dict[int, BaseException]()
    for row, value in enumerate(rows):
        try:
            results.append(function(value))
        except (ValueError, OverflowError, EOFError, FormatError) as error:
            causes[row] = FormatError(f"{what} cannot be read: {error}")
    if causes:
        raise RowFaults(causes)
    return results


def checked_names(option: str, names: Any) -> list[str]:
    values = list(names) if isinstance(names, (list, tuple)) else None
    if not values or not all(isinstance(name, str) for name in values):
        raise TypeError(f"{option} must be a list of names, not {names!r}")
    if len(set(values)) < len(values):
        repeated = next(name for name in values if values.count(name) > 1)
        raise ValueError(f"{option} names {repeated!r} more than once")
    return values
