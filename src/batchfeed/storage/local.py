"""The store of this machine's own file systems."""

from __future__ import annotations

import os
import pathlib
import stat
import time
from collections.abc import Hashable
from typing import BinaryIO, Literal

import batchfeed._native as _native
from batchfeed.core.errors import native_causes
from batchfeed.core.executor import Executor
from batchfeed.storage.base import Contents, Rows, Store
from batchfeed.storage.remembered import entries_of

_SECOND, _TICK = 10**9, 10**7  # nanoseconds; file times advance in ticks, or in whole seconds


class LocalStore(Store):
    def kind(self, path: str) -> Literal["folder", "file", "other"] | None:
        try:
            mode = os.stat(path).st_mode
        except (OSError, ValueError):
            return None
        return "folder" if stat.S_ISDIR(mode) else "file" if stat.S_ISREG(mode) else "other"

    def contents(self, folder: str) -> Contents:
        """The names in a folder. A link to a folder above, such as `up -> ..`, is left out."""
        folders, files, others = entries_of(folder)
        found, above = Contents([*folders], [*files] if others else files, set()), list[str]()
        for name in others:
            if not os.path.isdir(path := os.path.join(folder, name)):
                found.files.append(name)
                continue
            above = above or [_real(folder), *map(_real, pathlib.Path(folder).parents)]
            target = _real(path)
            if not any(one.startswith(target) for one in above):
                found.folders.append(name)
                found.links.add(name)
        return found

    def identity(self, folder: str) -> Hashable:
        status = os.stat(folder)
        return status.st_dev, status.st_ino

    def version(self, path: str) -> tuple[int, int]:
        """A file's size, and its mtime plus its ctime, which no program can set back."""
        status = os.stat(path)
        tick = _TICK if status.st_ctime_ns % _SECOND else _SECOND
        # A second write within the same tick would leave the times as they are, so wait it out.
        if 0 <= (age := time.time_ns() - status.st_ctime_ns) < tick:
            time.sleep((tick - age) / _SECOND)
            status = os.stat(path)
        return status.st_size, status.st_mtime_ns + status.st_ctime_ns

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def read_files(self, paths: list[str], executor: Executor, size: int, cut: bool) -> Rows:
        cache = executor.cache(_native.PixelCache)
        blobs, faults = _native.read_files(executor.lane, paths, size, cut, cache)
        return blobs, native_causes(faults)


def _real(folder: str | pathlib.Path) -> str:
    return os.path.join(os.path.realpath(folder), "")
