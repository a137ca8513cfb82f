"""Reading files. All reads of data sets go through `storage`."""

from __future__ import annotations

import codecs
import io
import os
from typing import BinaryIO

import numpy as np

from batchfeed import _native
from batchfeed.core.errors import FormatError, RowFaults, native_causes
from batchfeed.core.executor import Executor
from batchfeed.storage import access, remote
from batchfeed.storage.access import Part
from batchfeed.storage.urls import is_url


def read_files(paths: list[str], executor: Executor, max_bytes: int) -> _native.Blobs:
    """Whole files. Unreadable ones, and those over `max_bytes`, raise RowFaults."""
    blobs, causes = _read(paths, executor, max_bytes, False)
    if causes:
        raise RowFaults(causes)
    return blobs


def read_heads(paths: list[str], executor: Executor, size: int) -> _native.Blobs:
    """The first `size` bytes of each file, or nothing of one that is unreadable."""
    blobs, causes = _read(paths, executor, size, True)
    for cause in causes.values():
        if isinstance(cause, ConnectionError):  # what is made of a head must not depend on luck
            raise cause
    return blobs


def _read(
    paths: list[str], executor: Executor, limit: int, clip: bool
) -> tuple[_native.Blobs, remote.Causes]:
    def local(paths: list[str]) -> tuple[_native.Blobs, remote.Causes]:
        blobs, faults = _native.read_files(executor.lane, paths, limit, clip)
        return blobs, native_causes(faults)

    def far(paths: list[str]) -> tuple[_native.Blobs, remote.Causes]:
        parts = [Part(url, 0, limit) if clip else Part(url, limit=limit) for url in paths]
        return remote.read_parts(access.current(), parts, executor)

    if "://" not in "".join(paths):
        return local(paths)
    return remote.by_kind(
        np.array(list(map(is_url, paths))),
        lambda rows: far([paths[row] for row in rows]),
        lambda rows: local([paths[row] for row in rows]),
    )


def open_binary(path: str) -> BinaryIO:
    if is_url(path):
        return io.BufferedReader(remote.RemoteFile(access.current(), path))
    return open(path, "rb")


def read_bytes(path: str) -> bytes:
    if is_url(path):
        return remote.read_whole(path)
    with open_binary(path) as file:
        return file.read()


def version_of(path: str) -> tuple[int, int]:
    """Size and modification time, or a store's tag, which change when the file does."""
    if is_url(path):
        size, stamp = access.current().status(path)
        return size, stamp
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def read_text(path: str) -> str:
    """A text file as people save them: UTF-8 or UTF-16 with any byte order mark, or Windows-1252.

    Every line end becomes a newline.
    """
    data = read_bytes(path)
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if is_wide else ("utf-8-sig", "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise FormatError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
