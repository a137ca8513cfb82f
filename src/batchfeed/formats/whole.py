"""Small files that are read whole, and unpacked if their leading bytes say gzip or bzip2."""

from __future__ import annotations

import io
import zlib
from collections.abc import Callable, Iterator

from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.storage.files import read_bytes

_HELD = 64 << 20  # larger content is measured before it is kept, so refusing it takes no memory


def read_unpacked(path: str) -> bytes:
    import bz2
    import gzip

    data = read_bytes(path)
    if data.startswith(b"\x1f\x8b"):
        data = _unpacked(path, data, gzip.open)
    elif data.startswith(b"BZh"):
        data = _unpacked(path, data, bz2.open)
    if not data:
        raise FormatError(f"{path} is empty")
    return data


def _unpacked(path: str, data: bytes, opener: Callable[[io.BytesIO], io.BufferedIOBase]) -> bytes:
    limit, content, size = limits.unpacked(), io.BytesIO(), 0
    for piece in _pieces(path, opener(io.BytesIO(data))):
        limit.check(size := size + len(piece), f"{path} unpacks to")
        if size <= _HELD:
            content.write(piece)
    if size > _HELD:
        content.seek(0)
        content.writelines(_pieces(path, opener(io.BytesIO(data))))
    return content.getvalue()


def _pieces(path: str, stream: io.BufferedIOBase) -> Iterator[bytes]:
    try:
        with stream:
            while piece := stream.read(1 << 20):
                yield piece
    except (EOFError, OSError, ValueError, zlib.error) as error:
        raise FormatError(f"{path} is cut short or damaged: {error}") from error
