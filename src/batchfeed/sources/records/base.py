"""What all sources of records share."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.depth import SetDepth, spread
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.errors import Fault, FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import MASK, MASKS, default_kind
from batchfeed.core.types import Array, Integers
from batchfeed.sources.base import FieldNames
from batchfeed.sources.mask_values import mask_decoding
from batchfeed.sources.packed import PackedSource
from batchfeed.sources.records.index import RecordIndex
from batchfeed.sources.records.note import Note
from batchfeed.storage.derived import derived

_PASS_BYTES = 32 << 20
_ORIENTING = ("image", "mask", "masks")  # fields that decide together which way up they are


class Decodings(dict[str, Decoding]):
    """How each field's image files are decoded: by the options, else by the note, else by kind."""

    def __init__(
        self, mode: str | None, exif: bool | None, max_pixels: int, binary: bool | None, note: Note
    ) -> None:
        exif = note.get("exif", True) if exif is None else exif
        self.usual = Decoding(note.get("mode", "rgb") if mode is None else mode, exif, max_pixels)
        self.binary = binary if binary is None else checks.flag("binary", binary)
        for field, noted in note.get("modes", {}).items():
            kind = default_kind(field)
            if not (mode and kind.coloured) and not (binary and kind.class_map):
                self[field] = self.in_mode(noted)

    def __missing__(self, field: str) -> Decoding:
        kind = default_kind(field)
        is_binary = kind == MASKS and self.binary is not False
        return self.in_mode("binary" if is_binary else kind.mode or self.usual.full_mode)

    def in_mode(self, mode: str) -> Decoding:
        return Decoding(mode, self.usual.exif, self.usual.max_pixels)


class RecordSource(PackedSource):
    """The records of an index. A key is the file's path, "#" and the record's number.

    Args:
        index: Where the records lie.
        fields: Those that a sample has.
        files: Those of them that are image files.
        decodings: How to decode them. What is left open is decided here, from a few records.
        meaning: JSON values that tell this source's labels and sizes from another's.
        rows: The record of each sample, unless all records are samples.
    """

    _noun = "records"

    def __init__(
        self,
        index: RecordIndex,
        fields: Sequence[str],
        files: Sequence[str],
        decodings: Decodings,
        meaning: Any,
        rows: Integers | None = None,
    ) -> None:
        self._index, self._fields, self._rows = index, tuple(fields), rows
        self.files = list(index.shards.paths)
        self._decodings, self._depths = decodings, dict[str, SetDepth]()
        self._orienting = [name for name in _ORIENTING if name in fields and "image" in files]
        for name in (name for name in files if name in fields and name not in decodings):
            decodings[name] = self._decided(name)
        self._meaning = [
            meaning,
            repr(decodings),
            self._orienting,
            rows is None or zlib.crc32(rows.data),
        ]

    @abstractmethod
    def _columns(
        self, frames: _native.Blobs, records: Integers, names: list[str], executor: Executor
    ) -> Columns:
        """The fields `names` of the whole records `frames`. The key may be left out."""

    def _decided(self, field: str) -> Decoding:
        """A field's decoding. For a mask, some of the set's masks say what their values mean."""
        usual = self._decodings[field]
        if default_kind(field) != MASK:
            return usual

        def read(records: Integers) -> Iterator[bytes]:
            return (file[0] for file in self._files(field, records, Executor()))

        try:
            return mask_decoding(read, len(self._index), usual, self._decodings.binary)
        except FormatError as error:
            raise FormatError.of(Fault(self.files[0], str(error))) from None

    def _files(self, field: str, records: Integers, executor: Executor) -> Iterator[_native.Blobs]:
        """The file in a field of each of those records, leaving out the unreadable ones."""
        records, frames = self._index.readable(records)
        for row in np.arange(len(records))[:, None]:
            with suppress(RowFaults):
                column = self._columns(frames.take(row), records[row], [field], executor)[field]
                yield from [column.blobs] if isinstance(column, EncodedColumn) else []

    def _adopt(self, note: Note, classes: list[str] | None, columns: object) -> None:
        """Take the classes, and what the source that was written said about its fields."""
        self._classes = classes
        self.kinds = note.get("kinds", {})
        if columns is None:
            self._on_request = frozenset(note.get("on_request", ()))
        self._orienting = [name for name in self._orienting if name not in self._on_request]
        if "keypoint_pairs" in note:
            self.keypoint_pairs = list(map(tuple, note["keypoint_pairs"]))

    def __len__(self) -> int:
        return len(self._index if self._rows is None else self._rows)

    def _records(self, indices: Integers) -> Integers:
        return indices if self._rows is None else self._rows[indices]

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        wanted = set(self._fields) - self._on_request if fields is None else fields
        names = [name for name in self._fields if name in wanted]
        if "key" in wanted and "key" not in names:
            names.append("key")
        needed, records = names, self._records(indices)
        if any(name in names for name in (*_ORIENTING, "boxes")):
            needed = list(dict.fromkeys(names + self._orienting))
        with self._index.locating(records):
            columns = self._columns(self._index.read(records, executor), records, needed, executor)
        for name, column in columns.items():
            if isinstance(column, EncodedColumn) and _native.any_deep(column.blobs):
                sample = partial(self._files, name, spread(len(self._index)))
                depth = self._depths.setdefault(name, SetDepth(sample))
                columns[name] = depth.applied(column, executor)
        if "key" in names and "key" not in columns:
            columns["key"] = self._index.keys(records)
        return {name: columns[name] for name in names}

    def key(self, index: int) -> str:
        return self._index.keys(self._records(np.array([index])))[0]

    @property
    def blocks(self) -> Integers | None:
        if self._rows is None:
            return self._index.starts
        return np.flatnonzero(np.diff(self._index.files_of(self._rows), prepend=-1, append=-1))

    def expect(self, runs: Integers, executor: Executor) -> None:
        spans = runs.tolist()
        if (rows := self._rows) is not None:
            spans = [(rows[start:stop].min(), rows[start:stop].max() + 1) for start, stop in spans]
        self._index.expect(spans, executor)

    @property
    def indexed_length(self) -> int:
        is_whole = self._index.indexed_length == len(self._index)
        return len(self) if is_whole else min(self._index.indexed_length, len(self))

    @property
    def faults(self) -> list[Fault]:
        """The places where indexing found a file cut or its framing broken."""
        return self._index.faults()

    @property
    def damage(self) -> list[str]:
        """`faults` as sentences."""
        return [f"at {fault.place} of {fault.file}: {fault.cause}" for fault in self.faults]

    def _step(self, field: str) -> int:
        return min(_PASS_BYTES // self._index.mean_length() + 1, 4096)

    def _remembered(self, what: str, build: Callable[[], Array]) -> Array:
        subject, version = self._index.identity
        kind, subject = f"record-{what}-2", [subject, self._meaning]
        return derived(kind, subject, version, lambda: {what: build()})[what]


def are_fractions(corners: Array) -> bool:
    """Whether far corners of boxes are fractions, which may reach a little past 1, or pixels."""
    return bool(2 * np.count_nonzero(corners > 2) <= corners.size)


def checked_names(option: str, names: Any) -> list[str]:
    values = list(names) if isinstance(names, (list, tuple)) else None
    if not values or not all(isinstance(name, str) for name in values):
        raise TypeError(f"{option} must be a list of names, not {names!r}")
    if len(set(values)) < len(values):
        repeated = next(name for name in values if values.count(name) > 1)
        raise ValueError(f"{option} names {repeated!r} more than once")
    return values
