"""Objects that users save, as `.npz` files that say what they hold and in which version."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.core.limits import Limit
from batchfeed.core.types import Array
from batchfeed.storage import listing
from batchfeed.storage.derived import atomic
from batchfeed.storage.files import open_binary
from batchfeed.storage.listing import Path

if TYPE_CHECKING:
    from zipfile import ZipFile


def save(path: Path, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Write arrays, their kind and their version. An older file stays until this one is whole."""
    path = listing.absolute(path)
    if not os.path.isdir(os.path.dirname(path)):
        raise listing.not_found("No such folder", os.path.dirname(path))
    with atomic(path) as file:
        np.savez(file, kind=kind, version=version, **arrays)


@contextmanager
def loading(path: Path, kind: str, version: int) -> Iterator[Mapping[str, Array]]:
    """Open what `save` wrote, and verify it. Any error in the block becomes a FormatError."""
    path, limit = listing.absolute(path), limits.unpacked()
    with open_binary(path) as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                assert arrays.zip is not None
                _check_parts(arrays.zip, limit)
                if (found := str(arrays.get("kind", "something else"))) != kind:
                    raise ValueError(f"it holds {found}")
                if (stored := int(arrays["version"])) != version:
                    raise ValueError(f"it has version {stored}, and this batchfeed reads {version}")
                yield arrays
        except MemoryError:
            raise
        except Exception as error:  # a damaged archive can raise nearly anything
            raise FormatError(f"cannot load {path} as a {kind}: {error}") from error


def _check_parts(archive: ZipFile, limit: Limit) -> None:
    """Refuse a file that is damaged or too large unpacked. What `save` wrote is not packed."""
    parts, npy = archive.infolist(), np.lib.format
    limit.check(sum(p.file_size for p in parts if p.file_size > p.compress_size), "it unpacks to")
    if damaged := archive.testzip():
        raise ValueError(f"its part {damaged} is damaged")
    for part in parts:
        with archive.open(part) as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            reader = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = reader(file)
        if not dtype.hasobject and math.prod(shape) * dtype.itemsize > part.file_size:
            raise ValueError(f"its part {part.filename} is too short for the shape {shape}")
