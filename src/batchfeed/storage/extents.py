"""Reading extents: ranges of the content of files, be those plain or compressed, local or remote.

Every record format gets its bytes here, and nowhere else.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchfeed import _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import FormatError, native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.storage import access, remote
from batchfeed.storage.access import Access, Part
from batchfeed.storage.remote import Causes
from batchfeed.storage.scratch import temporary_copy
from batchfeed.storage.urls import is_url


class Extents(NamedTuple):
    """Offsets count bytes of the content, which for a compressed file is what it inflates to."""

    files: Integers
    offsets: Integers
    lengths: Integers

    def take(self, rows: Integers) -> Extents:
        return Extents(self.files[rows], self.offsets[rows], self.lengths[rows])


class Restarts(NamedTuple):
    """Where inflating can begin in one file; see native/io/inflate.h. A plain file has none."""

    points: Integers  # (N, 3): offset in the content, bit in the file, offset among the windows
    windows: Array


class Mapped(NamedTuple):
    """When plain local files are mapped; see native/io/mapped.h. Both are numbers of bytes."""

    after: int = 0  # that are read first
    budget: int = 0  # of the process


_UNMAPPED = Mapped()


def restart_arrays(restarts: Sequence[Restarts]) -> dict[str, Array]:
    """Those of all files, as `Shards` takes them."""
    shifts = offsets_of([len(windows) for _, windows in restarts])
    points = [own.points + np.array([0, 0, shifts[i]]) for i, own in enumerate(restarts)]
    return {
        "first_points": offsets_of([len(own) for own in points]),
        "points": np.concatenate(points),
        "windows": np.concatenate([windows for _, windows in restarts]),
    }


class Shards:
    """Any number of files, of which a few are open at a time. Any thread may read them.

    With `checksums`, each extent is a TFRecord record, and a store's copy of it is checked.
    """

    def __init__(
        self,
        paths: list[str],
        arrays: Mapping[str, Array],
        checksums: bool = False,
        view: Access | None = None,
        mapping: Mapped = _UNMAPPED,
    ) -> None:
        self.paths = paths
        self._checksums = checksums
        self._view = view or access.current()
        self._is_remote = np.array(list(map(is_url, paths)), bool)
        self._has_remote = bool(self._is_remote.any())
        self._arrays = {name: arrays[name] for name in ("first_points", "points", "windows")}
        firsts, points, windows = self._arrays.values()
        self._mapping = _UNMAPPED if self._has_remote or len(points) else mapping
        self._native = _native.Shards(paths, firsts, points.reshape(-1), windows, *self._mapping)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.paths, self._arrays, self._checksums, self._view, self._mapping)

    def is_compressed(self, file: int) -> bool:
        firsts = self._arrays["first_points"]
        return bool(firsts[file + 1] > firsts[file])

    def read(
        self, extents: Extents, executor: Executor
    ) -> tuple[_native.Blobs, dict[int, BaseException]]:
        """The bytes of each extent, and the cause for each row that could not be read."""
        if not self._has_remote:
            return self._local(extents, executor)
        return remote.by_kind(
            self._is_remote[extents.files] & (extents.lengths > 0),
            lambda rows: self._remote(extents.take(rows), executor),
            lambda rows: self._others(extents.take(rows), executor),
        )

    def _local(self, extents: Extents, executor: Executor) -> tuple[_native.Blobs, Causes]:
        blobs, faults = self._native.read(executor.lane, *extents)
        return blobs, native_causes(faults)

    def _others(self, extents: Extents, executor: Executor) -> tuple[_native.Blobs, Causes]:
        return remote.by_kind(
            self._is_remote[extents.files],
            lambda rows: (_native.Blobs([b""] * len(rows)), {}),
            lambda rows: self._local(extents.take(rows), executor),
        )

    def _remote(self, extents: Extents, executor: Executor) -> tuple[_native.Blobs, Causes]:
        firsts = self._arrays["first_points"]
        return remote.by_kind(
            firsts[extents.files + 1] > firsts[extents.files],
            lambda rows: self._inflated(extents.take(rows), executor),
            lambda rows: self._plain(extents.take(rows), executor),
        )

    def _plain(self, extents: Extents, executor: Executor) -> tuple[_native.Blobs, Causes]:
        def damaged(records: _native.Blobs) -> list[int]:
            return [row for row, _, _ in _native.unframe(executor.lane, "tfrecord", records)[1]]

        rows = zip(*(column.tolist() for column in extents), strict=True)
        parts = [Part(self.paths[file], start, start + length) for file, start, length in rows]
        check = damaged if self._checksums else None
        blobs, causes = remote.read_parts(self._view, parts, executor, check)
        for row in np.flatnonzero(blobs.lengths() < extents.lengths).tolist():
            causes.setdefault(row, FormatError(f"the file ends before byte {parts[row].stop}"))
        return blobs, causes

    def _inflated(self, extents: Extents, executor: Executor) -> tuple[_native.Blobs, Causes]:
        """The spans that hold the extents go into a temporary file, as small files of their own."""
        firsts, points, windows = self._arrays.values()
        points = points.reshape(-1, 3)
        spans: dict[tuple[int, int], Part] = {}
        keys = []
        for file, start, length in zip(*(column.tolist() for column in extents), strict=True):
            first, last = firsts[file], firsts[file + 1] - 1  # the last one only marks the end
            contents = points[first:last, 0]
            low = int(first + contents.searchsorted(start, "right") - 1)
            high = int(first + contents.searchsorted(start + length))
            stop = None if high == last else -(-int(points[high, 1]) // 8)
            spans[low, high] = Part(self.paths[file], int(points[low, 1]) // 8, stop)
            keys.append((low, high))
        packed, failed = remote.read_parts(self._view, list(spans.values()), executor)
        places = offsets_of(packed.lengths())
        tables = [
            points[low : high + 1] + np.array([-points[low, 0], 8 * (place - part.start), 0])
            for ((low, high), part), place in zip(spans.items(), places, strict=False)
        ]
        table = np.concatenate(tables).clip(min=0).reshape(-1)
        number = {key: number for number, key in enumerate(spans)}
        files = np.array([number[key] for key in keys])
        offsets = extents.offsets - points[[low for low, _ in keys], 0]
        with temporary_copy(lambda file: file.write(packed.joined(executor.lane).data)) as copy:
            starts = offsets_of([len(own) for own in tables])
            shards = _native.Shards([copy] * len(spans), starts, table, windows)
            blobs, faults = shards.read(executor.lane, files, offsets, extents.lengths)
        unread = {row: failed[file] for row, file in enumerate(files.tolist()) if file in failed}
        return blobs, native_causes(faults) | unread
