"""The store of JPEG entry points: places where Huffman decoding can begin.

It is a folder of parts in the cache folder. Records are found by the content of their JPEG, so
all parts serve all sources, and a file that has changed simply has no record.

A part is _MAGIC, the number of its records, the key, offset and size of each, and the records.
All numbers are uint64. The native core reads a record when it needs it, and checks its checksum.
"""

from __future__ import annotations

import functools
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import native_causes
from batchfeed.core.executor import Executor
from batchfeed.storage.derived import atomic, cache_folder

_KIND = "jpeg-entry-points-2"
_MAGIC = b"batchfeed entry points xxh3\n"  # the last word names the digest

Record = tuple[int, bytes]  # a key from the file's digest, and its checksum and table


class EntrySurvey(NamedTuple):
    unsuited: int  # files of other formats, progressive or arithmetic JPEGs, and tiny ones
    known: int
    new: list[Record]
    damaged: dict[int, BaseException]


def folder() -> str:
    return os.path.join(cache_folder(), _KIND)


def stored() -> _native.EntryIndex:
    """The index of all stored entry points. This is cheap unless the folder has changed."""
    path = folder()
    try:
        return _opened(path, os.stat(path).st_mtime_ns)
    except OSError:
        return _native.EntryIndex([])


@functools.lru_cache(maxsize=1)
def _opened(path: str, version: int) -> _native.EntryIndex:
    parts = []
    for name in sorted(os.listdir(path)):
        with suppress(OSError, ValueError), open(os.path.join(path, name), "rb") as file:
            if not name.startswith(".") and file.read(len(_MAGIC)) == _MAGIC:
                (count,) = np.frombuffer(file.read(8), np.uint64).tolist()
                places = file.read(min(24 * count, os.path.getsize(file.name)))
                parts.append((file.name, np.frombuffer(places, np.uint64).reshape(count, 3)))
    return _native.EntryIndex(parts)


def survey(files: _native.Blobs, executor: Executor, index: _native.EntryIndex) -> EntrySurvey:
    """Find the entry points of those JPEGs among `files` that `index` lacks."""
    found, records, faults = _native.survey_jpegs(executor.lane, files, index)
    return EntrySurvey(found.count(0) - len(faults), found.count(1), records, native_causes(faults))


def store(records: Sequence[Record]) -> None:
    """Add a part. Raises OSError if the cache folder cannot take it."""
    keys, tables = zip(*records, strict=True)
    offsets = len(_MAGIC) + 8 + 24 * len(keys) + offsets_of([len(table) for table in tables])
    places = zip(keys, offsets[:-1].tolist(), map(len, tables), strict=True)
    os.makedirs(folder(), exist_ok=True)
    with atomic(os.path.join(folder(), uuid.uuid4().hex)) as file:
        file.write(_MAGIC + np.array([len(keys), *chain(*places)], np.uint64).tobytes())
        file.writelines(tables)
    _opened.cache_clear()
