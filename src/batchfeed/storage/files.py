"""Reading files, on any store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import batchfeed._native as _native
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.storage.base import Rows
from batchfeed.storage.stores import read_in_groups, store_of, stores_of

_TOGETHER, _SMALL = 256, 1 << 18  # files, and bytes


def read_files(paths: list[str], executor: Executor, max_bytes: int) -> _native.Blobs:
    """Read whole files. Unreadable ones, and those over `max_bytes`, raise RowFaults."""
    blobs, causes = _read(paths, executor, max_bytes, False)
    if causes:
        raise RowFaults(causes)
    return blobs


def read_heads(paths: list[str], executor: Executor, size: int) -> _native.Blobs:
    """The first `size` bytes of each file, or nothing of one that is unreadable."""
    blobs, causes = _read(paths, executor, size, True)
    for cause in causes.values():
        if isinstance(cause, ConnectionError):  # what is made of a head must not depend on luck
            raise cause
    return blobs


def read_each(paths: Sequence[str]) -> Iterator[bytes]:
    """`read_bytes` of many files. The small ones are read together, which is quicker."""
    for start in range(0, len(paths), _TOGETHER):
        some = list(paths[start : start + _TOGETHER])
        blobs, causes = _read(some, Executor(), _SMALL, False)
        for row, content in enumerate(blobs.tolist()):
            yield read_bytes(some[row]) if row in causes else content


def _read(paths: list[str], executor: Executor, size: int, cut: bool) -> Rows:
    stores, places = stores_of(paths)
    if len(stores) == 1:
        return stores[0].read_files(paths, executor, size, cut)
    return read_in_groups(
        places, lambda n, rows: stores[n].read_files([paths[r] for r in rows], executor, size, cut)
    )


def open_binary(path: str) -> BinaryIO:
    return store_of(path).open(path)


def read_bytes(path: str) -> bytes:
    return store_of(path).read_bytes(path)


def version_of(path: str) -> tuple[int, int]:
    """A file's size, and a number that changes whenever the file may have."""
    return store_of(path).version(path)
