"""The store of JPEG entry points: places where Huffman decoding can begin.

It is a folder of parts in the cache folder. Records are found by the content of their JPEG, so
all parts serve all sources, and a file that has changed simply has no record.
"""

from __future__ import annotations

import functools
import os
import uuid
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchfeed import _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array
from batchfeed.storage.derived import cache_folder, load_arrays, save_arrays

_KIND = "jpeg-entry-points-1"
_LAYOUT = {"digests": ("uint64", 2), "offsets": ("int64", 1), "records": ("uint8", 1)}

Record = tuple[int, int, bytes]  # the two halves of a file's digest, and its table


class Survey(NamedTuple):
    unsuited: int  # files of other formats, progressive or arithmetic JPEGs, and tiny ones
    known: int
    new: list[Record]
    damaged: dict[int, BaseException]


def folder() -> str:
    return os.path.join(cache_folder(), _KIND)


def stored() -> _native.EntryIndex:
    """All entry points, mapped into memory. This is cheap unless the folder has changed."""
    path = folder()
    try:
        return _opened(path, os.stat(path).st_mtime_ns)
    except OSError:
        return _native.EntryIndex([])


@functools.lru_cache(maxsize=1)
def _opened(path: str, version: int) -> _native.EntryIndex:
    parts = []
    for name in sorted(os.listdir(path)):
        # Each record has its own checksum, so opening need not read gigabytes.
        arrays = load_arrays(os.path.join(path, name), _KIND, verify=False) or {}
        if {name: (array.dtype.name, array.ndim) for name, array in arrays.items()} == _LAYOUT:
            parts.append((arrays["digests"], arrays["offsets"], arrays["records"]))
    return _native.EntryIndex(parts)


def survey(files: _native.Blobs, executor: Executor, index: _native.EntryIndex) -> Survey:
    """Walk the JPEGs that `index` lacks."""
    found, records, faults = _native.survey_jpegs(executor.lane, files, index)
    return Survey(found.count(0) - len(faults), found.count(1), records, native_causes(faults))


def store(records: Sequence[Record]) -> None:
    """Add a part. Raises OSError if the cache folder cannot take it."""
    arrays: dict[str, Array] = {
        "digests": np.array([record[:2] for record in records], np.uint64),
        "offsets": offsets_of([len(table) for _, _, table in records]),
        "records": np.frombuffer(b"".join(table for _, _, table in records), np.uint8),
    }
    os.makedirs(folder(), exist_ok=True)
    save_arrays(os.path.join(folder(), uuid.uuid4().hex), _KIND, arrays)
    _opened.cache_clear()
