"""Reading extents: ranges of the content of files, be those plain or compressed.

Every record format gets its bytes here, and nowhere else.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchfeed import _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers


class Extents(NamedTuple):
    """Offsets count bytes of the content, which for a compressed file is what it inflates to."""

    files: Integers
    offsets: Integers
    lengths: Integers


class Restarts(NamedTuple):
    """Where inflating can begin in one file; see native/io/inflate.h. A plain file has none."""

    points: Integers  # (N, 3): offset in the content, bit in the file, offset among the windows
    windows: Array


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
    """Any number of files, of which a few are open at a time. Any thread may read them."""

    def __init__(self, paths: list[str], arrays: Mapping[str, Array]) -> None:
        self.paths = paths
        self._arrays = {name: arrays[name] for name in ("first_points", "points", "windows")}
        firsts, points, windows = self._arrays.values()
        self._native = _native.Shards(paths, firsts, points.reshape(-1), windows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.paths, self._arrays)

    def is_compressed(self, file: int) -> bool:
        firsts = self._arrays["first_points"]
        return bool(firsts[file + 1] > firsts[file])

    def read(
        self, extents: Extents, executor: Executor
    ) -> tuple[_native.Blobs, dict[int, BaseException]]:
        """The bytes of each extent, and the cause for each row that could not be read."""
        blobs, faults = self._native.read(executor.lane, *extents)
        return blobs, native_causes(faults)
