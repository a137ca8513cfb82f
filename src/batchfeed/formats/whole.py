"""Small files that are read whole, and unpacked if their leading bytes say gzip or bzip2."""

from __future__ import annotations

import zlib

from batchfeed.core.errors import FormatError
from batchfeed.storage.files import read_bytes


def read_unpacked(path: str) -> bytes:
    import bz2
    import gzip

    data = read_bytes(path)
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        elif data.startswith(b"BZh"):
            data = bz2.decompress(data)
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise FormatError(f"{path} is cut short or damaged: {error}") from error
    if not data:
        raise FormatError(f"{path} is empty")
    return data
