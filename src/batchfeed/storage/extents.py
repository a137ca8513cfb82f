"""Reading extents: byte ranges of files that are plain or compressed, local or remote.

Every record format gets its bytes here, and nowhere else.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import FormatError, native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.storage.base import FileRange, Rows, Store, temporary_file
from batchfeed.storage.copies import Copies, Copy
from batchfeed.storage.disk_cache import DiskCache
from batchfeed.storage.local import LocalStore
from batchfeed.storage.remote.store import RemoteStore
from batchfeed.storage.stores import LOCAL, read_in_groups, stores_of


class Extents(NamedTuple):
    """Byte ranges of numbered files. In a compressed file, they count the unpacked bytes."""

    files: Integers
    offsets: Integers
    lengths: Integers

    def take(self, rows: Integers | slice) -> Extents:
        return Extents(self.files[rows], self.offsets[rows], self.lengths[rows])


class Restarts(NamedTuple):
    """Where inflating can begin in one file; see native/io/inflate.h. A plain file has none."""

    points: Integers  # (N, 3): offset in the content, bit in the file, offset among the windows
    windows: Array


def restart_arrays(restarts: Sequence[Restarts]) -> dict[str, Array]:
    """Join the `Restarts` of several files into the arrays that `ShardFiles` takes."""
    shifts = offsets_of([len(windows) for _, windows in restarts])
    points = [own.points + np.array([0, 0, shifts[i]]) for i, own in enumerate(restarts)]
    return {
        "first_points": offsets_of([len(own) for own in points]),
        "points": np.concatenate(points),
        "windows": np.concatenate([windows for _, windows in restarts]),
    }


def plain_arrays(count: int) -> dict[str, Array]:
    """The arrays that `ShardFiles` takes for `count` files that are not compressed."""
    return {
        "first_points": np.zeros(count + 1, np.int64),
        "points": np.zeros(0, np.int64),
        "windows": np.zeros(0, np.uint8),
    }


class ShardFiles:
    """Reads extents from any number of files, keeping a few open. Any thread may use it.

    Args:
        paths: The files.
        arrays: From `restart_arrays`, unless no file is compressed.
        checksums: Each extent is a TFRecord record, so a transfer's damage can be noticed.
        versions: From `version_of`. Reading a file that has changed since is an error.
    """

    def __init__(
        self,
        paths: list[str],
        arrays: Mapping[str, Array] | None = None,
        checksums: bool = False,
        versions: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        self.paths, self._checksums, self._host = paths, checksums, os.uname().nodename
        self._stores, self._store_of_file = stores_of(paths)
        arrays = arrays or plain_arrays(len(paths))
        self._arrays = {name: arrays[name] for name in ("first_points", "points", "windows")}
        self._versions = None if versions is None else np.array(versions, np.int64)
        self._copies = Copies()
        self._open()

    def _open(self) -> None:
        firsts, points, windows = self._arrays.values()
        versions = None if self._versions is None else self._versions.reshape(-1)
        self._is_local = all(isinstance(store, LocalStore) for store in self._stores)
        self._native = _native.Shards(
            self.paths, firsts, points.reshape(-1), windows, versions=versions
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Another host may have its own copy of the files: the same sizes, but other times.
        if self._versions is not None and self._host != os.uname().nodename:
            self._versions, self._host = self._versions.copy(), os.uname().nodename
            for path, version in zip(self.paths, self._versions, strict=True):
                with suppress(OSError):
                    version[1] = LOCAL.version(path)[1]
        self._open()

    @property
    def is_local(self) -> bool:
        return self._is_local

    def is_compressed(self, file: int) -> bool:
        firsts = self._arrays["first_points"]
        return bool(firsts[file + 1] > firsts[file])

    def expect(self, stretches: Extents, executor: Executor) -> None:
        """Fetch these stretches of plain, remote files in the background, for `read` to use.

        Call it before each read, with all that is still wanted. A disk cache takes its place.
        """
        if self._is_local or executor.cache(DiskCache) is not None:
            return
        wanted = []
        for file, start, length in zip(*(column.tolist() for column in stretches), strict=True):
            store = self._stores[self._store_of_file[file]]
            if isinstance(store, RemoteStore) and length and not self.is_compressed(file):
                wanted.append((store, FileRange(self.paths[file], start, start + length)))
        self._copies.expect(wanted)

    def copy(self, file: int, size: int, executor: Executor) -> Copy:
        """A local copy of a whole remote file."""
        store, part = self._stores[self._store_of_file[file]], FileRange(self.paths[file], 0, size)
        assert isinstance(store, RemoteStore)
        return self._copies.whole(store, part, executor.lane)

    def read(self, extents: Extents, executor: Executor) -> Rows:
        """The bytes of each extent, and the cause for each row that could not be read."""
        if self._is_local:
            return self._local(extents, executor)
        if not self._copies:
            return self._from_stores(extents, executor)
        copies, places = self._copies_of(extents, executor)

        def read_group(is_copied: bool, rows: Integers | slice) -> Rows:
            _, offsets, lengths = own = extents.take(rows)
            if not is_copied:
                return self._from_stores(own, executor)
            paths, starts = [copy.path for copy in copies], np.array([c.start for c in copies])
            files, shards = places[rows], _native.Shards(paths, *plain_arrays(len(paths)).values())
            blobs, faults = shards.read(executor.lane, files, offsets - starts[files], lengths)
            return blobs, native_causes(faults)

        is_copied = places >= 0
        return (
            read_group(True, slice(None))
            if is_copied.all()
            else read_in_groups(is_copied, read_group)
        )

    def _copies_of(self, extents: Extents, executor: Executor) -> tuple[list[Copy], Integers]:
        """The copies that hold extents, and each extent's place among them: -1 if none does."""
        files, starts, lengths = extents
        copies, places = list[Copy](), np.full(len(files), -1)
        for file in set(files.tolist()):
            for pending in self._copies.of(self.paths[file]):
                rows = (files == file) & (places < 0) & pending.holds(starts, starts + lengths)
                if rows.any():
                    with suppress(OSError, FormatError):  # each row then gets its own error
                        copies.append(pending.wait(executor.lane))
                        places[rows] = len(copies) - 1
        return copies, places

    def _from_stores(self, extents: Extents, executor: Executor) -> Rows:
        def read_group(group: int, rows: Integers) -> Rows:
            store = self._stores[group // 2]
            if group < 0:
                return _native.Blobs([b""] * len(rows)), {}
            if isinstance(store, LocalStore):
                return self._local(extents.take(rows), executor)
            return (self._inflated if group % 2 else self._plain)(
                store, extents.take(rows), executor
            )

        firsts, files = self._arrays["first_points"], extents.files
        groups = 2 * self._store_of_file[files] + (firsts[files + 1] > firsts[files])
        return read_in_groups(np.where(extents.lengths > 0, groups, -1), read_group)

    def _local(self, extents: Extents, executor: Executor) -> Rows:
        blobs, faults = self._native.read(executor.lane, *extents)
        return blobs, native_causes(faults)

    def _plain(self, store: Store, extents: Extents, executor: Executor) -> Rows:
        def damaged(records: _native.Blobs) -> list[int]:
            return [row for row, _, _ in _native.unframe(executor.lane, "tfrecord", records)[1]]

        rows = zip(*(column.tolist() for column in extents), strict=True)
        parts = [FileRange(self.paths[file], start, start + length) for file, start, length in rows]
        blobs, causes = store.read(parts, executor, damaged if self._checksums else None)
        for row in np.flatnonzero(blobs.lengths() < extents.lengths).tolist():
            causes.setdefault(row, FormatError(f"the file ends before byte {parts[row].stop}"))
        return blobs, causes

    def _inflated(self, store: Store, extents: Extents, executor: Executor) -> Rows:
        """Read extents of compressed remote files, through a temporary file of the spans needed."""
        firsts, points, windows = self._arrays.values()
        points = points.reshape(-1, 3)
        spans: dict[tuple[int, int], FileRange] = {}
        keys = []
        for file, start, length in zip(*(column.tolist() for column in extents), strict=True):
            first, last = firsts[file], firsts[file + 1] - 1  # the last one only marks the end
            contents = points[first:last, 0]
            low = int(first + contents.searchsorted(start, "right") - 1)
            high = int(first + contents.searchsorted(start + length))
            stop = None if high == last else -(-int(points[high, 1]) // 8)
            spans[low, high] = FileRange(self.paths[file], int(points[low, 1]) // 8, stop)
            keys.append((low, high))
        packed, failed = store.read(list(spans.values()), executor)
        places = offsets_of(packed.lengths())
        tables = [
            points[low : high + 1] + np.array([-points[low, 0], 8 * (place - part.start), 0])
            for ((low, high), part), place in zip(spans.items(), places, strict=False)
        ]
        table = np.concatenate(tables).clip(min=0).reshape(-1)
        number = {key: number for number, key in enumerate(spans)}
        files = np.array([number[key] for key in keys])
        offsets = extents.offsets - points[[low for low, _ in keys], 0]
        with temporary_file(lambda file: file.write(packed.joined(executor.lane).data)) as copy:
            starts = offsets_of([len(own) for own in tables])
            shards = _native.Shards([copy] * len(spans), starts, table, windows)
            blobs, faults = shards.read(executor.lane, files, offsets, extents.lengths)
        unread = {row: failed[file] for row, file in enumerate(files.tolist()) if file in failed}
        return blobs, native_causes(faults) | unread
