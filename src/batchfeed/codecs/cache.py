"""`bf.Cache`: decoded images in memory, and remote bytes on disk."""

from __future__ import annotations

import copy
import hashlib
import os
import re
import threading
from collections.abc import Callable
from typing import Any

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.core import checks
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array
from batchfeed.storage.listing import Path, absolute

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_MEMORY, _DISK = "8GB", "200GB"


def byte_count(name: str, size: int | str) -> int:
    """From a number of bytes, or text such as "8GB" or "512 MiB"."""
    if not isinstance(size, str):
        return int(checks.number(name, size, 0, 2**62))
    if not (match := _SIZE.fullmatch(size)):
        raise ValueError(f"{name} must be a size such as '8GB' or '512MiB', not {size!r}")
    amount, prefix, binary = match.groups()
    power = " kmgt".index((prefix or " ").lower())
    return byte_count(name, int(float(amount) * (1024 if binary else 1000) ** power))


class Pixels:
    """One process's decoded images. The native core keeps those that it decodes itself."""

    def __init__(self, budget: int) -> None:
        self.native = _native.PixelCache(budget)
        self._others: dict[tuple[bytes, Decoding], Array] = {}
        self._lock = threading.Lock()
        self._hits = self._misses = 0

    def decoded(self, data: bytes, decoding: Decoding, decode: Callable[[], Array]) -> Array:
        """The kept pixels of this file, or else `decode()`, which is kept if there is room."""
        key = (hashlib.blake2b(data, digest_size=16).digest(), decoding)
        with self._lock:
            pixels = self._others.get(key)
            self._hits += pixels is not None
            self._misses += pixels is None
        if pixels is None:
            pixels = decode()
            with self._lock:
                if key not in self._others and self.native.reserve(pixels.nbytes):
                    self._others[key] = pixels.copy()  # a view could hold on to more
        return pixels

    def stats(self) -> dict[str, int]:
        used, hits, misses = self.native.counts
        return {"bytes": used, "hits": hits + self._hits, "misses": misses + self._misses}


class Cache:
    """Keeps decoded images and remote files: `Loader(cache=Cache())`. Batches stay the same.

    Loaders may share one. Sizes are bytes, or text such as "8GB" (10**9) or "8GiB" (2**30).
    With neither size, there are 8GB of memory and 200GB of disk, taken as they are needed. Naming
    one size turns the other part off, except that a `directory` always gets a disk cache.

    Args:
        memory: For decoded images and masks, on each rank. Those that come first stay, so a cache
            that holds a third of the data serves a third of the reads.
        disk: For bytes from object stores, shared by all ranks on a host.
        directory: Where those go; by default in batchfeed's cache folder.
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
        self._pixels: dict[int, Pixels] = {}
        self._disk = None
        if self.disk:
            from batchfeed.storage.disk_cache import DiskCache

            self._disk = DiskCache(self.directory, self.disk)

    def __repr__(self) -> str:
        return f"Cache(memory={self.memory}, disk={self.disk}, directory={self.directory!r})"

    @property
    def pixels(self) -> Pixels | None:
        """This process's decoded images. A fork gets its own, as it may inherit a held lock."""
        if not self.memory:
            return None
        pid = os.getpid()
        return self._pixels.get(pid) or self._pixels.setdefault(pid, Pixels(self.memory))

    def attach(self, executor: Executor) -> None:
        executor.caches = self.pixels, self._disk

    def stats(self) -> dict[str, int]:
        """This process's memory cache: `bytes` in use, `hits` and `misses`."""
        return (self.pixels or Pixels(0)).stats()

    def divided(self, workers: int) -> Cache:
        """The cache for each of several processes that must keep the memory budget together."""
        part = copy.copy(self)
        part.memory //= workers
        return part

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pixels": {}}
