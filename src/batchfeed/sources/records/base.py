"""What all sources of records share."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed.codecs.depth import spread
from batchfeed.core.errors import Fault
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.packed import Decodings, PackedSource
from batchfeed.sources.records.index import RecordIndex
from batchfeed.sources.records.note import Note

_PASS_BYTES = 32 << 20


class RecordSource(PackedSource):
    """The records of an index. A key is the file's path, "#" and the record's number.

    Args:
        index: Where the records lie.
        fields, pictures, decodings, meaning: As for `_set_fields`.
        rows: The record of each sample, unless all records are samples.
    """

    _noun = "records"

    def __init__(
        self,
        index: RecordIndex,
        fields: Iterable[str],
        pictures: Collection[str],
        decodings: Decodings,
        meaning: Any,
        rows: Integers | None = None,
    ) -> None:
        self._index, self._rows, self.files = index, rows, list(index.shards.paths)
        chosen = rows is None or zlib.crc32(rows.data)
        self._set_fields(fields, pictures, decodings, [meaning, index.options, chosen])

    def _adopt(self, note: Note, classes: list[str] | None, columns: object) -> None:
        """Take what the source that was written said of itself. `classes` may rename its own."""
        noted = note.get("classes") or []
        labels = {name: label for label, name in enumerate(classes or ())}
        if moved := [name for label, name in enumerate(noted) if labels.get(name, label) != label]:
            raise ValueError(
                f"classes gives {moved[0]!r} another label than the shards do; to number the "
                "classes anew, use bf.sources.Concat([source], classes)"
            )
        self._classes = note.get("classes") if classes is None else classes
        self.kinds = note.get("kinds", {})
        if columns is None:
            self._on_request = frozenset(note.get("on_request", ()))
        if "keypoint_pairs" in note:
            self.keypoint_pairs = list(map(tuple, note["keypoint_pairs"]))

    def __len__(self) -> int:
        return len(self._index if self._rows is None else self._rows)

    def _places(self, rows: Integers) -> list[tuple[str, int]]:
        files = self._index.files_of(rows)
        numbers = (rows - self._index.starts[files]).tolist()
        return list(zip(map(self.files.__getitem__, files.tolist()), numbers, strict=True))

    def _fault(self, row: int, cause: str) -> Fault:
        return self._index.fault(row, cause)

    def _sample(self, count: int) -> Integers:
        return spread(len(self._index), count)

    def _step(self, field: str) -> int:
        return min(_PASS_BYTES // self._index.mean_length + 1, 4096)

    @cached_property
    def _identity(self) -> Any:
        return self._index.versions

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
        return min(int(self._index.starts[1]), len(self)) if self._index.is_lazy else len(self)

    @property
    def faults(self) -> list[Fault]:
        """The places where indexing found a file cut or its framing broken."""
        return self._index.faults()

    @property
    def damage(self) -> list[str]:
        """`faults` as sentences."""
        return [f"at {fault.place} of {fault.file}: {fault.cause}" for fault in self.faults]
