"""Reading files. All reads of data sets go through `storage`."""

from __future__ import annotations

import codecs
import os
from typing import BinaryIO

from batchfeed import _native
from batchfeed.core.errors import FormatError, raise_faults
from batchfeed.core.executor import Executor


def read_files(paths: list[str], executor: Executor, max_bytes: int) -> _native.Blobs:
    """Whole files. Unreadable ones, and those over `max_bytes`, raise RowFaults."""
    blobs, faults = _native.read_files(executor.lane, paths, max_bytes, False)
    raise_faults(faults)
    return blobs


def read_heads(paths: list[str], executor: Executor, size: int) -> _native.Blobs:
    """The first `size` bytes of each file, or nothing of one that is unreadable."""
    return _native.read_files(executor.lane, paths, size, True)[0]


def open_binary(path: str) -> BinaryIO:
    return open(path, "rb")


def read_bytes(path: str) -> bytes:
    with open_binary(path) as file:
        return file.read()


def version_of(path: str) -> tuple[int, int]:
    """Size and modification time, which change when the file does."""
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
