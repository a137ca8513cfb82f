"""Rows that lie in groups, such as row groups or shards. Each is studied when first read."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import Fault, FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.storage import listing
from batchfeed.storage.derived import cache_folder
from batchfeed.storage.extents import Extents, ShardFiles
from batchfeed.storage.files import version_of
from batchfeed.storage.per_process import PerProcess

T = TypeVar("T")

MEMORY = 256 << 20  # for the unpacked groups of one source
_PER_ROW = 48  # bytes that Python needs beside a row's own
_SPARE = 0.1  # of the cache folder's disk stays free


class DataFiles:
    """Files that are read in ranges, on any store. Reading one that has changed is an error."""

    def __init__(self, paths: list[str]) -> None:
        listing.look_at(paths)
        self.paths, self.versions = paths, list(map(version_of, paths))
        self.sizes = np.array([size for size, _ in self.versions], np.int64)
        self._shards = ShardFiles(paths, versions=self.versions)

    def expect(self, stretches: Iterable[tuple[int, int, int]], executor: Executor) -> None:
        """Have remote stretches, each a file, an offset and a length, fetched in the background."""
        table = np.array([*dict.fromkeys(stretches)], np.int64).reshape(-1, 3)
        inside = (table[:, 1:] >= 0).all(axis=1) & (table[:, 1:].sum(1) <= self.sizes[table[:, 0]])
        self._shards.expect(Extents(*table[inside].T), executor)

    def rows(self, files: Any, starts: Any, lengths: Any, executor: Executor) -> _native.Blobs:
        """A range for each row. Raises RowFaults."""
        columns = (np.array(c, np.int64) for c in np.broadcast_arrays(files, starts, lengths))
        extents = Extents(*columns)
        ends = extents.offsets + extents.lengths
        inside = (extents.offsets >= 0) & (extents.offsets <= ends)
        inside &= ends <= self.sizes[extents.files]
        extents.offsets[~inside] = extents.lengths[~inside] = 0
        blobs, causes = self._shards.read(extents, executor)
        for row in np.flatnonzero(~inside).tolist():
            causes[row] = FormatError(
                f"the file is cut short or damaged: it has no byte {ends[row]}"
            )
        if causes:
            raise RowFaults(causes)
        return blobs

    def ranges(self, files: Any, starts: Any, lengths: Any) -> _native.Blobs:
        """As `rows`, but the first fault is raised as it is, with its file."""
        try:
            return self.rows(files, np.atleast_1d(starts), lengths, Executor())
        except RowFaults as faults:
            row, cause = next(iter(faults.causes.items()))
            path = self.paths[files[row] if np.ndim(files) else files]
            if isinstance(cause, OSError):
                raise OSError(cause.errno, cause.strerror, path) from None
            raise FormatError.of(Fault(path, str(cause))) from None

    def read(self, file: int, start: int, length: int) -> bytes:
        return self.ranges(file, start, length)[0]


class Groups:
    """Consecutive runs of rows, each inside one file."""

    def __init__(self, files: Sequence[int], counts: Sequence[int]) -> None:
        self.files, self.counts = np.array(files, np.int64), np.array(counts, np.int64)
        self.starts = offsets_of(self.counts)

    def of(self, indices: Integers) -> Integers:
        return np.searchsorted(self.starts, indices, "right") - 1

    def in_file(self, indices: Integers) -> tuple[Integers, Integers]:
        """The file of each row, and the row's number in it."""
        files = self.files[self.of(indices)]
        return files, indices - self.starts[np.searchsorted(self.files, files)]


def each_group(work: Callable[[int], T], groups: Integers, executor: Executor) -> dict[int, T]:
    """`work` for each distinct one of `groups`. Raises RowFaults, numbered by places in it."""
    distinct = np.unique(groups).tolist()
    try:
        results = executor.map(lambda place: work(distinct[place]), len(distinct))
    except RowFaults as faults:
        failed = {distinct[place]: cause for place, cause in faults.causes.items()}
        rows = enumerate(groups.tolist())
        raise RowFaults({row: failed[group] for row, group in rows if group in failed}) from None
    return dict(zip(distinct, results, strict=True))


class _Loading(PerProcess):
    def _reset(self) -> None:
        self._turns: dict[Hashable, threading.Lock] = {}
        super()._reset()

    def _turn(self, key: Hashable) -> threading.Lock:
        """Held while a group is loaded, so that other threads wait and do not load it too."""
        return self._turns.setdefault(key, threading.Lock())


class RowArrays(_Loading):
    """Arrays with an item for each row. They grow as groups are read, and stay in memory."""

    _kept = ("_groups",)

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        super().__init__()

    def _reset(self) -> None:
        self._arrays: dict[str, Array] = {}
        self._firsts, self._used = np.full(len(self._groups.counts), -1), 0
        super()._reset()

    def take(
        self, indices: Integers, load: Callable[[int], Mapping[str, Array]], executor: Executor
    ) -> dict[str, Array]:
        """The items of those rows. `load` gives those of a whole group. Raises RowFaults."""
        self._check_process()

        def fill(group: int) -> None:
            with self._turn(group):
                if self._firsts[group] < 0:
                    self._append(group, load(group))

        groups = self._groups.of(indices)
        if (self._firsts[groups] < 0).any():
            each_group(fill, groups, executor)
        places = self._firsts[groups] + indices - self._groups.starts[groups]
        return {name: array[places] for name, array in self._arrays.items()}

    def _append(self, group: int, new: Mapping[str, Array]) -> None:
        with self._lock:
            start, stop, arrays = self._used, self._used + self._groups.counts[group], {}
            for name, items in new.items():
                if len(array := self._arrays.get(name, items[:0])) < stop:
                    room = min(2 * stop, self._groups.starts[-1])
                    array, old = np.empty((room, *items.shape[1:]), items.dtype), array
                    array[:start] = old[:start]
                array[start:stop], arrays[name] = items, array
            self._arrays, self._used = arrays, stop
            self._firsts[group] = start


@dataclass
class _Held:
    """A group's rows in memory, and how many have been served from there."""

    rows: list[bytes]
    size: int
    served: int = 0


class Unpacked(_Loading):
    """The rows of groups that can only be unpacked whole, each as a byte string.

    The latest groups stay in memory. One that must leave before half of it was read, as in a
    shuffled epoch, goes into a nameless file in the cache folder, and is not unpacked again.
    """

    def _reset(self) -> None:
        self._in_memory: OrderedDict[Hashable, _Held] = OrderedDict()
        self._on_disk: dict[Hashable, Integers] = {}  # the offsets of its rows, and their end
        self._file: IO[bytes] | None = None
        self._held = 0
        self._writing = threading.RLock()
        super()._reset()

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()

    def take(
        self,
        what: str,
        groups: Groups,
        indices: Integers,
        unpack: Callable[[int], Iterable[bytes]],
        executor: Executor,
    ) -> list[bytes]:
        """Those rows of `what`. `unpack` yields all rows of a group. Raises RowFaults."""
        self._check_process()
        owners = groups.of(indices)
        numbers, found = (indices - groups.starts[owners]).tolist(), [b""] * len(indices)
        rows_of: dict[int, list[int]] = {}
        for row, group in enumerate(owners.tolist()):
            rows_of.setdefault(group, []).append(row)

        def fetch(group: int) -> None:
            with self._turn(key := (what, group)):
                own = self._known(key, lambda: unpack(group))
            for row in rows_of[group]:
                if isinstance(own, _Held):
                    found[row] = own.rows[numbers[row]]
                    own.served += 1
                elif self._file:
                    start, stop = own[numbers[row] : numbers[row] + 2].tolist()
                    found[row] = os.pread(self._file.fileno(), stop - start, start)

        keys = ((what, group) for group in rows_of)
        is_ready = all(key in self._in_memory or key in self._on_disk for key in keys)
        each_group(fetch, owners, Executor() if is_ready else executor)
        return found

    def _known(self, key: Hashable, unpack: Callable[[], Iterable[bytes]]) -> _Held | Integers:
        with self._lock:
            if key in self._in_memory:
                self._in_memory.move_to_end(key)
                return self._in_memory[key]
        if key in self._on_disk:
            return self._on_disk[key]
        held, may_store = _Held([], 0), True
        for row in unpack():
            held.rows.append(row)
            held.size += len(row) + _PER_ROW
            if may_store and held.size > MEMORY // 2:  # it would push out all others
                if self._store(key, unpack()):
                    return self._on_disk[key]
                may_store = False
        with self._writing:
            self._make_room(held.size)
            with self._lock:
                self._in_memory[key] = held
        return held

    def _make_room(self, size: int) -> None:
        self._held += size
        while self._in_memory and self._held > MEMORY:
            with self._lock:
                key, oldest = next(iter(self._in_memory.items()))
            if 2 * oldest.served < len(oldest.rows):
                self._store(key, oldest.rows)
            with self._lock:
                self._held -= self._in_memory.pop(key).size

    def _store(self, key: Hashable, rows: Iterable[bytes]) -> bool:
        """False if the disk has no room."""
        with self._writing, suppress(OSError):  # a fault in `rows` comes again without the file
            os.makedirs(folder := cache_folder(), exist_ok=True)
            if (disk := shutil.disk_usage(folder)).free > _SPARE * disk.total:
                file = self._file = self._file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                start = file.seek(0, os.SEEK_END)
                offsets = start + offsets_of([file.write(row) for row in rows])
                file.flush()
                self._on_disk[key] = offsets
        return key in self._on_disk
