"""Objects that users save, as `.npz` files that say what they hold and in which version."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.storage import listing
from batchfeed.storage.derived import atomic
from batchfeed.storage.files import open_binary
from batchfeed.storage.listing import Path


def save(path: Path, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """An older file at `path` stays until the new one is whole."""
    path = listing.absolute(path)
    if not os.path.isdir(os.path.dirname(path)):
        raise listing.not_found("No such folder", os.path.dirname(path))
    with atomic(path) as file:
        np.savez(file, kind=kind, version=version, **arrays)


@contextmanager
def loading(path: Path, kind: str, version: int) -> Iterator[Mapping[str, Array]]:
    """The saved arrays, with their checksums verified. Errors in the block blame the file."""
    path = listing.absolute(path)
    with open_binary(path) as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                if arrays.zip is not None and (damaged := arrays.zip.testzip()):
                    raise ValueError(f"its part {damaged} is damaged")
                if (found := str(arrays.get("kind", "something else"))) != kind:
                    raise ValueError(f"it holds {found}")
                if (stored := int(arrays["version"])) != version:
                    raise ValueError(f"it has version {stored}, and this batchfeed reads {version}")
                yield arrays
        except MemoryError:
            raise
        except Exception as error:  # a damaged archive can raise nearly anything
            raise FormatError(f"cannot load {path} as a {kind}: {error}") from error
