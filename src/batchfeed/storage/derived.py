"""Files that are derived from a data set, such as offset tables, in the user's cache folder.

They are always safe to delete. A cache folder that is damaged, full or read-only only costs time.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import json
import logging
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from batchfeed.core.types import Array

_LOG = logging.getLogger("batchfeed")


def cache_folder() -> str:
    get = os.environ.get
    return get("BATCHFEED_CACHE") or _usual_folder(get("HOME"), get("XDG_CACHE_HOME"))


@functools.lru_cache(maxsize=1)
def _usual_folder(*variables: str | None) -> str:
    """The platform's cache folder. It is remembered, as the look-up is slow and each step asks."""
    import platformdirs

    return platformdirs.user_cache_dir("batchfeed")


@contextmanager
def atomic(path: str, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that appears under `path` only once it is whole. Until then its name is hidden.

    Unless it is `durable`, nothing waits for the disk, and a power cut may leave it damaged.
    """
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name[:100]}.{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            if durable:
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
    kind: str,
    subject: Any,
    version: Any,
    build: Callable[[], Mapping[str, Array]],
    wanted: Callable[[str], bool] = bool,
) -> dict[str, Array]:
    """The arrays that `build` makes, from the cache if they are there. Do not change them.

    Args:
        kind: Names the format and its version, as "tfrecord-1" does. It becomes a folder.
        subject: JSON values that say what the arrays describe: paths and options.
        version: JSON values that change when the subject does: as from `version_of`.
        build: Makes the arrays. Of several processes that ask at once, one calls it.
        wanted: Says by its name whether an array is read from the cache. `build` gives all.
    """
    path, stamp = _path(kind, subject), _digest(version)
    if (arrays := _load(path, stamp, wanted)) is not None:
        return arrays
    with exclusively(path + ".lock"):
        if (arrays := _load(path, stamp, wanted)) is not None:
            return arrays
        _save(path, stamp, built := dict(build()))
    return built


def load_derived(kind: str, subject: Any, version: Any) -> dict[str, Array] | None:
    """Cached arrays, or None. With `save_derived`, it serves arrays that are updated in place."""
    return _load(_path(kind, subject), _digest(version), bool)


def save_derived(kind: str, subject: Any, version: Any, arrays: Mapping[str, Array]) -> None:
    with exclusively((path := _path(kind, subject)) + ".lock"):
        _save(path, _digest(version), arrays)


def _path(kind: str, subject: Any) -> str:
    return os.path.join(cache_folder(), kind, _digest(subject))


def _digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=16).hexdigest()


def _save(path: str, stamp: str, arrays: Mapping[str, Array]) -> None:
    """Write an `.npz` file whose first member, "batchfeed", has the stamp and the arrays' names."""
    members: dict[str, Any] = {f"arr_{n}": array for n, array in enumerate(arrays.values())}
    try:
        with atomic(path, durable=False) as file:  # its checksums show any damage
            np.savez(file, batchfeed=np.array([stamp, *arrays]), **members)
    except OSError as error:
        _LOG.warning("cannot write %s, so it will be built again next time: %s", path, error)


def _load(path: str, stamp: str, wanted: Callable[[str], bool]) -> dict[str, Array] | None:
    """Read what `_save` wrote. Returns None if it is missing, damaged or has another stamp.

    The arrays are read, not mapped: a mapped file that someone overwrites ends the process.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            stored, *names = _member(archive, "batchfeed").tolist()
            if stored != stamp:
                return None
            return {
                name: _member(archive, f"arr_{n}") for n, name in enumerate(names) if wanted(name)
            }
    except Exception:  # a damaged archive can raise nearly anything
        return None


def _member(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(f"{name}.npy") as file:
        array = np.lib.format.read_array(file)
        if file.read(1):  # the checksum is verified at the end, which a damaged shape would miss
            raise ValueError(f"{name} is longer than its shape")
    array.flags.writeable = False
    return array
