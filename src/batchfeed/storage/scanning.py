"""The one pass over record files that finds where their records lie."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass

import batchfeed._native as _native
from batchfeed.core.errors import FormatError
from batchfeed.core.progress import progress
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Array, Integers
from batchfeed.storage.base import temporary_file
from batchfeed.storage.extents import Restarts
from batchfeed.storage.stores import LOCAL, stores_of

_SCANNERS = 16  # threads; on plain files they mostly wait for the disk
_COPIES = 4  # of remote files, which lie on the local disk at one time


@dataclass
class Entries:
    """Where one file's records lie, headers included. Damage is one entry of length 0."""

    path: str
    offsets: Integers
    lengths: Array
    damage: dict[int, str]  # the cause for each damaged entry
    restarts: Restarts
    names: bytes = b""  # of a tar's entries, each ending in NUL
    comment: bytes = b""  # of a tar


def scan_files(paths: Sequence[str], sizes: Sequence[int], framing: str) -> list[Entries]:
    """Scan "tfrecord", "recordio" or "tar" files in parallel, with a progress bar.

    A remote file is copied to a temporary one for this, and that is deleted at once.
    """
    scans, lane = [_native.Scan(path, framing) for path in paths], _native.Lane(None, 0)
    stores, places = stores_of(list(paths))

    def scan(number: int) -> Entries:
        if (store := stores[places[number]]) is LOCAL:
            return entries(number)
        with temporary_file(lambda file: store.copy(paths[number], file, lane)) as copy:
            scans[number] = _native.Scan(copy, framing)
            return entries(number)

    def entries(number: int) -> Entries:
        for _, cause, error_number in scans[number].run(lane):
            if error_number:
                raise OSError(error_number, cause, paths[number])
            raise FormatError(f"cannot read {paths[number]}: {cause}")
        offsets, lengths, damage, names, comment = scans[number].take_entries()
        points, windows = scans[number].take_restarts()
        restarts = Restarts(points.reshape(-1, 3), windows)
        return Entries(paths[number], offsets, lengths, dict(damage), restarts, names, comment)

    with (
        ThreadPool("batchfeed-index", _SCANNERS if stores == [LOCAL] else _COPIES) as threads,
        progress(total := -(-sum(sizes) // 10**6), "indexing, MB") as advance,
    ):
        try:
            futures, shown = [threads.submit(scan, number) for number in range(len(paths))], 0
            for future in futures:
                while not future.done() and wait([future], 0.2).not_done:
                    done = sum(one.progress for one in scans) // 10**6
                    advance(done - shown)
                    shown = done
                future.result()
            advance(total - shown)
        except BaseException:
            lane.cancel()
            raise
    return [future.result() for future in futures]
