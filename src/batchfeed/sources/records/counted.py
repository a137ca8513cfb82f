"""An index of remote shards whose counts are known. Each shard is scanned when it is first read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import limits
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Array, Integers
from batchfeed.sources.records.counts import Counts, counts_of
from batchfeed.sources.records.index import Arrange, RecordIndex, as_array, check_scans, from_array
from batchfeed.storage import listing, stores
from batchfeed.storage.derived import derived
from batchfeed.storage.extents import Extents, ShardFiles
from batchfeed.storage.files import version_of
from batchfeed.storage.scanning import Entries, scan_files

_FEW = 8  # shards; so few are scanned at once, which tells all about them
_SCANNERS = 8
_KEPT = 16 << 20  # records whose places stay in memory


class _Scanned(NamedTuple):
    offsets: Integers
    lengths: Array
    damage: dict[int, str]  # a cause holds until the next one


def counted(
    paths: list[str],
    framing: str,
    index_of: Callable[[list[str]], RecordIndex],
    arrange: Arrange | None = None,
    counts: Counts | None = None,
) -> RecordIndex:
    """A CountedIndex for many plain, remote shards with counts, or else `index_of` them all.

    Args:
        paths: The shards.
        framing: "tfrecord" or "tar".
        index_of: Scans shards at once. What it learns of the first is taken to hold for all.
        arrange: Makes the records of each shard.
        counts: By default, they are looked for.
    """
    is_remote = len(paths) > _FEW and stores.stores_of(paths)[0] == [stores.remote_store()]
    if is_remote and (counts := counts or counts_of(paths, framing)) and counts.samples[0]:
        first = index_of(paths[:1])
        notes_agree = counts.note or not first.facts.get("note")
        if len(first) == counts.samples[0] and not first.shards.is_compressed(0) and notes_agree:
            return CountedIndex(paths, framing, counts, first, arrange)
    return index_of(paths)


class CountedIndex(RecordIndex):
    """A shard with fewer records than stated ends in bad samples. With more, all of it is bad."""

    is_lazy = True

    def __init__(
        self,
        paths: list[str],
        framing: str,
        counts: Counts,
        first: RecordIndex,
        arrange: Arrange | None,
    ) -> None:
        self.shards = ShardFiles(paths, checksums=framing == "tfrecord")
        self.starts = offsets_of(counts.samples)
        self.facts = first.facts | {"note": counts.note}
        self._framing, self._arrange, self._witness = framing, arrange, counts.witness
        self._store, self._limit = stores.remote_store(), limits.record()
        self.options, self.mean_length = first.options, first.mean_length
        self._scanned: dict[int, _Scanned] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scanned": {}}

    @cached_property
    def versions(self) -> Any:
        with stores.using(self._store):
            listing.look_at(self.shards.paths)
            return [*map(version_of, self.shards.paths), self.starts.tolist()]

    def faults(self) -> list[Fault]:
        """The faults in the shards that have been read so far."""
        return [
            Fault(self.shards.paths[file], cause, f"byte {own.offsets[number]}")
            for file, own in sorted(self._scanned.items())
            for number, cause in own.damage.items()
        ]

    def _places(self, indices: Integers, executor: Executor) -> tuple[Integers, Integers]:
        files = self.files_of(indices)
        offsets, lengths = np.zeros((2, len(indices)), np.int64)
        for file, own in self._of_files(np.unique(files).tolist(), executor).items():
            rows = np.flatnonzero(files == file)
            numbers = indices[rows] - self.starts[file]
            offsets[rows], lengths[rows] = own.offsets[numbers], own.lengths[numbers]
        return offsets, lengths

    def _cause(self, index: int) -> str:
        file = int(self.files_of(np.array([index]))[0])
        damage = self._of_files([file], Executor())[file].damage
        return damage[max(number for number in damage if number <= index - self.starts[file])]

    def _stretches(self, runs: Sequence[Sequence[int]]) -> Extents:
        files = self.files_of(np.array([start for start, _ in runs])).tolist()
        self._store.look_at([self.shards.paths[file] for file in files])
        return super()._stretches(runs)

    def _stretch(self, file: int, start: int, stop: int) -> tuple[int, int] | None:
        if file in self._scanned:
            return super()._stretch(file, start, stop)
        return 0, self._store.version(self.shards.paths[file])[0]

    def _of_files(self, files: list[int], executor: Executor) -> dict[int, _Scanned]:
        known = self._scanned
        found = {file: known[file] for file in files if file in known}
        if missing := [file for file in files if file not in found]:
            with ThreadPool("batchfeed-index", min(len(missing), _SCANNERS)) as threads:
                new = threads.map(lambda file: self._load(file, executor), missing)
                found |= zip(missing, new, strict=True)
            kept = self._scanned | found
            excess = sum(len(own.offsets) for own in kept.values()) - _KEPT
            for file in list(kept):
                if excess > 0 and file not in found:
                    excess -= len(kept.pop(file).offsets)
            self._scanned = kept
        return found

    def _load(self, file: int, executor: Executor) -> _Scanned:
        path, count = self.shards.paths[file], int(self.starts[file + 1] - self.starts[file])

        def scan() -> _Scanned:
            local = self.shards.copy(file, version[0], executor)
            try:
                (entries,) = scan_files([local.path], [version[0]], self._framing)
                entries.path = path
                if len(entries.restarts.points):
                    raise FormatError("it is compressed, unlike the first shard")
                check_scans([entries], self._framing)
                if self._arrange:
                    self._arrange([entries])
                fit_to_count(entries, count, self._witness)
            except FormatError as error:
                cause = error.faults[0].cause if error.faults else str(error)
                return _Scanned(np.zeros(count, np.int64), np.zeros(count, np.uint32), {0: cause})
            return _Scanned(entries.offsets, entries.lengths, entries.damage)

        def build() -> dict[str, Array]:
            offsets, lengths, damage = scan()
            return {"offsets": offsets, "lengths": lengths, "damage": as_array([*damage.items()])}

        version = self._store.version(path)
        arrays = derived("shard-1", [self._framing, path], [version, count, self._witness], build)
        return _Scanned(arrays["offsets"], arrays["lengths"], dict(from_array(arrays["damage"])))


def fit_to_count(file: Entries, count: int, witness: str) -> None:
    """Records that are missing become bad samples, so that all later ones keep their places."""
    found = len(file.offsets)
    cause = f"the shard has {found} records, but {witness} says {count}"
    if found > count:
        place = f"byte {file.offsets[min(file.damage)]}" if file.damage else ""
        raise FormatError.of(Fault(file.path, cause, place))
    if found < count:
        end = file.offsets[-1] + file.lengths[-1] if found else 0
        file.offsets = np.pad(file.offsets, (0, count - found), constant_values=end)
        file.lengths = np.pad(file.lengths, (0, count - found))
        file.damage[found] = cause
