"""Files that are derived from a data set, such as offset tables, in the user's cache folder.

They are always safe to delete. A cache folder that is damaged, full or read-only only costs time.
"""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import math
import mmap
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from batchfeed.core.types import Array

_LOG = logging.getLogger("batchfeed")
_MAGIC = b"batchfeed arrays 1\n"
_ALIGNMENT = 64


def cache_folder() -> str:
    get = os.environ.get
    return get("BATCHFEED_CACHE") or _usual_folder(get("HOME"), get("XDG_CACHE_HOME"))


@functools.lru_cache(maxsize=1)
def _usual_folder(*variables: str | None) -> str:
    """Every step asks, and finding out takes a sixth of the time of planning one."""
    import platformdirs

    return platformdirs.user_cache_dir("batchfeed")


@contextmanager
def atomic(path: str) -> Iterator[BinaryIO]:
    """A file that appears under `path` only once it is whole. Until then its name is hidden."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name[:100]}.{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


@contextmanager
def exclusively(path: str) -> Iterator[None]:
    """Take turns with other processes through a lock file, where the file system has locks.

    This only saves work: whatever is done under it must also be right without it.
    """
    import fcntl

    descriptor = None
    with suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def derived(
    kind: str, subject: Any, version: Any, build: Callable[[], Mapping[str, Array]]
) -> dict[str, Array]:
    """The arrays that `build` makes, from the cache if they are there. They may be read-only maps.

    Args:
        kind: Names the format and its version, as "tfrecord-1" does. It becomes a folder.
        subject: JSON values that say what the arrays describe: paths and options.
        version: JSON values that change when the subject does: sizes and modification times.
        build: Makes the arrays. Of several processes that ask at once, one calls it.
    """
    path = os.path.join(cache_folder(), kind, _digest(subject))
    stamp = _digest(version)
    if (arrays := load_arrays(path, stamp)) is not None:
        return arrays
    with exclusively(path + ".lock"):
        if (arrays := load_arrays(path, stamp)) is not None:
            return arrays
        built = dict(build())
        try:
            save_arrays(path, stamp, built)
        except OSError as error:
            _LOG.warning("cannot write %s, so it will be built again next time: %s", path, error)
    return load_arrays(path, stamp) or built


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=16).hexdigest()


def save_arrays(path: str, stamp: str, arrays: Mapping[str, Array]) -> None:
    """The magic line, a line of JSON, the aligned arrays, and a CRC-32 of all that."""
    layout = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    header = _MAGIC + json.dumps({"stamp": stamp, "arrays": layout}).encode() + b"\n"
    with atomic(path) as file:
        checksum = 0
        for part in (
            memoryview(header),
            *(np.ravel(a).view(np.uint8).data for a in arrays.values()),
        ):
            for piece in (part, memoryview(bytes(-len(part) % _ALIGNMENT))):
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
        file.write(checksum.to_bytes(4, "little"))


def load_arrays(path: str, stamp: str, verify: bool = True) -> dict[str, Array] | None:
    """None unless the file is there, has this stamp and, as far as it is checked, is intact."""
    try:
        with open(path, "rb") as file:
            if file.readline(len(_MAGIC)) != _MAGIC:
                return None
            header, offset = json.loads(file.readline(1 << 24)), file.tell()
            if header["stamp"] != stamp or (verify and not _is_intact(file)):
                return None
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        arrays = {}
        for name, dtype, shape in header["arrays"]:
            offset += -offset % _ALIGNMENT
            arrays[name] = np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
            offset += arrays[name].nbytes
    except (OSError, ValueError, KeyError, TypeError, OverflowError, SyntaxError):
        return None
    return arrays


def _is_intact(file: BinaryIO) -> bool:
    remaining, checksum = file.seek(-4, os.SEEK_END), 0
    stored = int.from_bytes(file.read(4), "little")
    file.seek(0)
    while piece := file.read(min(remaining, 1 << 20)):
        remaining, checksum = remaining - len(piece), zlib.crc32(piece, checksum)
    return checksum == stored
