"""`bf.Cache`: decoded images in memory, and remote bytes on disk."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from typing import Any

import batchfeed._native as _native
from batchfeed.codecs import pixel_cache
from batchfeed.core import checks
from batchfeed.core.executor import Executor
from batchfeed.storage.listing import Path, absolute

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_MEMORY, _DISK = "8GB", "200GB"


def byte_count(name: str, size: int | str) -> int:
    """A size in bytes, from a number or from text such as "8GB" or "512 MiB"."""
    if not isinstance(size, str):
        return int(checks.number(name, size, 0, 2**62))
    if not (match := _SIZE.fullmatch(size)):
        raise ValueError(f"{name} must be a size such as '8GB' or '512MiB', not {size!r}")
    amount, prefix, binary = match.groups()
    power = " kmgt".index((prefix or " ").lower())
    return byte_count(name, int(float(amount) * (1024 if binary else 1000) ** power))


class Cache:
    """Keeps decoded images and remote files: `Loader(cache=Cache())`. Batches stay the same.

    Loaders may share one. Sizes are bytes, or text such as "8GB" (10**9) or "8GiB" (2**30).
    With neither size, there are 8GB of memory and 200GB of disk, taken as they are needed. Naming
    one size turns the other part off, except that a `directory` always gets a disk cache.

    Args:
        memory: For decoded images and masks. All ranks and workers on a host that ask for the same
            size, for the same data set, share one copy. Those that come first stay, so a cache
            that holds a third of the data serves a third of the reads.
        disk: For bytes from object stores, shared by all ranks on a host.
        directory: Where the disk cache goes; by default in batchfeed's cache folder.
    """

    def __init__(
        self,
        memory: int | str | None = None,
        disk: int | str | None = None,
        directory: Path | None = None,
    ) -> None:
        if memory is None and disk is None:
            memory, disk = _MEMORY, _DISK
        elif directory is not None and disk is None:
            disk = _DISK
        self.memory = 0 if memory is None else byte_count("memory", memory)
        self.disk = 0 if disk is None else byte_count("disk", disk)
        self.directory = None if directory is None else absolute(directory)
        self._data = ""  # names the data set of the first loader
        self._pixels: _native.PixelCache | None = None
        self._is_shared = True
        self._disk = None
        if self.disk:
            from batchfeed.storage.disk_cache import DiskCache

            self._disk = DiskCache(self.directory, self.disk)

    def __repr__(self) -> str:
        return f"Cache(memory={self.memory}, disk={self.disk}, directory={self.directory!r})"

    def open(self, name_data: Callable[[], str]) -> None:
        """Join or create the shared memory. The first call's `name_data()` names the data set."""
        if self.memory and self._pixels is None:
            self._data = self._data or name_data()
            shared = pixel_cache.open_shared(self.memory, self._data) if self._is_shared else None
            self._pixels = shared or pixel_cache.open_private(self.memory)
            self._is_shared = shared is not None

    def attach(self, executor: Executor) -> None:
        self.open(str)  # a copy that was sent to a worker has its name, but no memory yet
        executor.caches = self._pixels, self._disk

    def stats(self) -> dict[str, int]:
        """The `bytes` of memory in use on this host, and this process's `hits` and `misses`."""
        counts = self._pixels.counts if self._pixels else (0, 0, 0)
        return dict(zip(("bytes", "hits", "misses"), counts, strict=True))

    def divided(self, workers: int) -> Cache:
        """The cache for each of several processes, which split the budget if they cannot share."""
        if self._is_shared:
            return self
        part = copy.copy(self)
        part.memory //= workers
        return part

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pixels": None}
