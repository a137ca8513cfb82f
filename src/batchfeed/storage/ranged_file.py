"""File objects over ranges of bytes, for libraries that seek and read."""

from __future__ import annotations

import errno
import functools
import io
import os
from collections.abc import Callable
from typing import Any, BinaryIO

from batchfeed.core.executor import Executor
from batchfeed.storage.base import FileRange, Store, all_read

_BLOCK, _KEPT = 1 << 20, 4  # bytes; blocks


class RangedFile(io.RawIOBase):
    """A read-only file of `size` bytes, each of whose reads calls `fetch(offset, length)`."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, name: str = "") -> None:
        self.name, self._fetch, self._size, self._position = name, fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        size = left if size < 0 else min(size, left)
        data = self._fetch(self._position, size) if size else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def open_in_blocks(store: Store, path: str, size: int) -> BinaryIO:
    """A store's file, fetched in aligned blocks so that a disk cache can keep them."""

    @functools.lru_cache(_KEPT)
    def block(start: int) -> bytes:
        return all_read(store.read([FileRange(path, start, start + _BLOCK)], Executor()))[0]

    def fetch(offset: int, length: int) -> bytes:
        inner = offset % _BLOCK
        return block(offset - inner)[inner : inner + length]

    return io.BufferedReader(RangedFile(fetch, size, path))
