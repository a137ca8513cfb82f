"""Small files that are read whole, and unpacked if their leading bytes say gzip or bzip2."""

from __future__ import annotations

import io
import os
import zlib

from batchfeed.core.errors import FormatError
from batchfeed.storage.files import read_bytes

_LIMIT_NAME, _DEFAULT_LIMIT = "BATCHFEED_MAX_UNPACKED", 1 << 30


def check_unpacked_size(path: str, size: int) -> None:
    """Refuse a compressed file whose content, which is to be held in memory, is too large."""
    limit = os.environ.get(_LIMIT_NAME) or str(_DEFAULT_LIMIT)
    if not limit.isdecimal():
        raise ValueError(f"{_LIMIT_NAME} must be a number of bytes, not {limit!r}")
    if size > int(limit):
        raise FormatError(f"{path} unpacks to over the limit of {limit} bytes ({_LIMIT_NAME})")


def read_unpacked(path: str) -> bytes:
    import bz2
    import gzip

    data = read_bytes(path)
    if data.startswith(b"\x1f\x8b"):
        data = _unpacked(path, gzip.open(io.BytesIO(data)))  # noqa: SIM115
    elif data.startswith(b"BZh"):
        data = _unpacked(path, bz2.open(io.BytesIO(data)))  # noqa: SIM115
    if not data:
        raise FormatError(f"{path} is empty")
    return data


def _unpacked(path: str, stream: io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    with stream:
        while True:
            try:
                piece = stream.read(1 << 20)
            except (EOFError, OSError, ValueError, zlib.error) as error:
                raise FormatError(f"{path} is cut short or damaged: {error}") from error
            if not piece:
                return content.getvalue()
            check_unpacked_size(path, content.tell() + len(piece))
            content.write(piece)
