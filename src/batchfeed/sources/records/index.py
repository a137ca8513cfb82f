"""Where each record of a set of files lies: 12 bytes a record, found once and cached."""

from __future__ import annotations

import json
import logging
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import batchfeed._native as _native
from batchfeed.core import limits
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import Fault, FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.storage.derived import derived
from batchfeed.storage.extents import Extents, ShardFiles, restart_arrays
from batchfeed.storage.files import version_of
from batchfeed.storage.scanning import Entries, scan_files

_LOG = logging.getLogger("batchfeed")
_VERSION = 4  # of the cached arrays, and of the facts that the formats keep in them
_LONG_SPAN = 64 << 20
_NOUNS = {"tfrecord": "TFRecord", "recordio": "RecordIO", "tar": "tar"}

# JSON values that a format wants to know without reading a shard again.
Facts: TypeAlias = dict[str, Any]
Arrange: TypeAlias = Callable[[list[Entries]], Facts]


class RecordIndex:
    """The records of some files, numbered in stored order.

    A damaged stretch of a file counts as one record, and fails when it is read, as does a record
    over the limit on size. So all ranks agree on the length, and `on_error` decides what follows.

    The index comes from the cache, unless a file has changed.

    Args:
        paths: The files.
        framing: "tfrecord", "recordio" or "tar".
        arrange: Changes the scanned entries, in place, into the records.
        probe: Learns facts by reading records.
        options: JSON values on which those two depend.
        companions: Other files on which they depend.
        scan: Finds the entries, from the files, their sizes and the framing.
    """

    is_lazy = False  # whether files are scanned only when they are first read
    _expected: tuple[Sequence[Sequence[int]], Extents] | None = None  # the last runs, as bytes

    def __init__(
        self,
        paths: list[str],
        framing: str,
        arrange: Arrange | None = None,
        probe: Callable[[RecordIndex], Facts] | None = None,
        options: Any = None,
        companions: Sequence[str] = (),
        scan: Callable[[list[str], list[int], str], list[Entries]] = scan_files,
    ) -> None:
        self.options, self._limit = options, limits.record()
        self.versions: Any = [version_of(path) for path in (*paths, *companions)]
        versions = self.versions[: len(paths)]

        def adopt(arrays: Mapping[str, Array]) -> None:
            self.shards = ShardFiles(paths, arrays, framing == "tfrecord", versions)
            self.starts: Integers = arrays["starts"]  # the first record of each file
            self._offsets, self.lengths = arrays["offsets"], arrays["lengths"]
            self.mean_length = max(int(self.lengths.sum(dtype=np.int64)) // max(len(self), 1), 1)
            # A cause holds for its record, and for the damaged ones that follow without their own.
            self._damage: list[tuple[int, str]] = from_array(arrays["damage"])

        def build() -> dict[str, Array]:
            files = scan(paths, [size for size, _ in versions], framing)
            check_scans(files, framing)
            self.facts: Facts = arrange(files) if arrange else {}
            arrays = _joined(files)
            files.clear()
            _native.release_memory()
            if probe:
                adopt(arrays)
                limit = self._limit.most if self.oversize() else None
                self.facts |= probe(self) | {"probed_under": limit}
            return arrays | {"facts": as_array(self.facts)}

        subject = [framing, paths, options, companions]
        adopt(arrays := derived(f"records-{_VERSION}", subject, self.versions, build))
        self.facts = from_array(arrays["facts"])
        if probe and self.facts["probed_under"] not in (None, self._limit.most):
            self.facts |= probe(self)  # the records that were too large may tell more
        if faults := self.faults():
            _LOG.warning("%s (damaged places in this set: %d)", faults[0], len(faults))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _places(self, indices: Integers, executor: Executor) -> tuple[Integers, Integers]:
        """The offsets and the lengths of some records."""
        return self._offsets.take(indices), self.lengths.take(indices).astype(np.int64)

    def _cause(self, index: int) -> str:
        """What is wrong with a record of length 0."""
        return self._damage[bisect_right(self._damage, index, key=lambda pair: pair[0]) - 1][1]

    def expect(self, runs: Sequence[Sequence[int]], executor: Executor) -> None:
        """Have the bytes of these ranges of records fetched ahead, if they are remote."""
        if self.shards.is_local:
            return
        if (expected := self._expected) is None or expected[0] != runs:
            self._expected = expected = runs, self._stretches(runs)
        self.shards.expect(expected[1], executor)

    def _stretches(self, runs: Sequence[Sequence[int]]) -> Extents:
        stretches = []
        for start, stop in runs:
            first, last = self.files_of(np.array([start, stop - 1])).tolist()
            for file in range(first, last + 1):
                low, high = np.clip([start, stop], *self.starts[file : file + 2]).tolist()
                if low < high and (stretch := self._stretch(file, low, high)):
                    stretches.append((file, *stretch))
        return Extents(*np.array(stretches, np.int64).reshape(-1, 3).T)

    def _stretch(self, file: int, start: int, stop: int) -> tuple[int, int] | None:
        """The offset and the length of what holds some records of a file, unless they lie apart."""
        offsets, lengths = self._places(np.arange(start, stop), Executor())
        low, high = int(offsets.min()), int((offsets + lengths).max())
        return (low, high - low) if high - low <= 2 * lengths.sum() else None

    def files_of(self, indices: Integers) -> Integers:
        return np.searchsorted(self.starts, indices, "right") - 1

    def faults(self) -> list[Fault]:
        return [self.fault(index, cause) for index, cause in self._damage]

    def oversize(self) -> str:
        """What is wrong with the largest record, if it is over the limit."""
        largest = int(self.lengths.max(initial=0))
        return str(self._too_large(largest)) if largest > self._limit.most else ""

    def _too_large(self, length: int) -> FormatError:
        return self._limit.excess(f"the record has {length} bytes,")

    def sample(self, count: int, budget: int) -> _native.Blobs:
        """Some readable records: all if they are few, else the first and others evenly spread."""
        count = min(len(self), count, max(budget // self.mean_length, 8))
        # Neighbours share their compressed span, so they are taken in runs.
        run = max(count // 64, 1)
        firsts = np.linspace(0, len(self) - run, -(-count // run)).round().astype(np.int64)
        firsts = np.concatenate([firsts, self.starts[:-1][:4]])
        indices = np.unique(firsts[:, None] + np.arange(run))
        indices = np.arange(count) if count == len(self) else indices[indices < len(self)]
        return self.readable(indices)[1]

    def readable(self, indices: Integers) -> tuple[Integers, _native.Blobs]:
        """Those of the records that are not damaged, and their bytes."""
        blobs, causes = self._try(indices, Executor())
        for cause in causes.values():
            if isinstance(cause, OSError):  # what is learnt must not depend on luck
                raise cause
        rows = np.setdiff1d(np.arange(len(indices)), list(causes))
        return indices[rows], blobs.take(rows)

    def read(self, indices: Integers, executor: Executor) -> _native.Blobs:
        """Whole records, with their framing. Raises RowFaults."""
        blobs, causes = self._try(indices, executor)
        if causes:
            raise RowFaults(causes)
        return blobs

    def _try(
        self, indices: Integers, executor: Executor
    ) -> tuple[_native.Blobs, dict[int, BaseException]]:
        offsets, stored = self._places(indices, executor)
        lengths = np.where(stored > self._limit.most, 0, stored)
        extents = Extents(self.files_of(indices), offsets, lengths)
        blobs, causes = self.shards.read(extents, executor)
        for row in np.flatnonzero(lengths == 0).tolist():
            if length := int(stored[row]):
                causes[row] = self._too_large(length)
            else:
                causes[row] = FormatError(self._cause(int(indices[row])))
        return blobs, causes

    def fault(self, index: int, cause: str) -> Fault:
        file = int(self.files_of(np.array([index]))[0])
        place = f"byte {self._places(np.array([index]), Executor())[0][0]}"
        cause += " (offsets count inflated bytes)" * self.shards.is_compressed(file)
        return Fault(self.shards.paths[file], cause, place)


def check_scans(files: list[Entries], framing: str) -> None:
    """Raise if the files are in another format, or if none of their bytes can be trusted."""
    damaged = [file for file in files if file.damage]
    if damaged and not any(file.lengths.any() for file in files):
        file = damaged[0]
        raise FormatError(
            f"{file.path} is not a {_NOUNS[framing]} file, or is damaged at byte "
            f"{file.offsets[0]}: {file.damage[0]}",
            faults=[Fault(one.path, one.damage[0], f"byte {one.offsets[0]}") for one in damaged],
        )
    for file in damaged if framing == "tar" else ():
        # Any member may hold the wrong bytes, and only gzip has a checksum of them.
        if "compressed data is corrupt" in (cause := file.damage[max(file.damage)]):
            raise FormatError.of(Fault(file.path, cause), remedy="copy the file again")
    for file in files:
        if (span := np.diff(file.restarts.points[:, 0]).max(initial=0)) > _LONG_SPAN:
            _LOG.warning(
                "%s has a deflate block of %d MB, which is inflated again for each record in it; "
                "decompress the file, or compress it with gzip",
                file.path,
                span // 10**6,
            )
            break


def _joined(files: list[Entries]) -> dict[str, Array]:
    starts = offsets_of([len(file.offsets) for file in files])
    damage = [
        (int(start + entry), cause)
        for start, file in zip(starts, files, strict=False)
        for entry, cause in sorted(file.damage.items())
    ]
    return {
        "starts": starts,
        "offsets": np.concatenate([file.offsets for file in files], dtype=np.int64),
        "lengths": np.concatenate([file.lengths for file in files], dtype=np.uint32),
        "damage": as_array(damage),
        **restart_arrays([file.restarts for file in files]),
    }


def as_array(value: Any) -> Array:
    """JSON values in a form that the cache holds."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def from_array(array: Array) -> Any:
    return json.loads(array.tobytes())
