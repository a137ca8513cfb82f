"""TFRecord framing. Reading is native: see native/records/tfrecord.cpp."""

from __future__ import annotations

import struct
import zlib

from batchfeed import _native


def framed(payload: bytes) -> tuple[bytes, bytes, bytes]:
    """The pieces of one record, in order."""
    length = struct.pack("<Q", len(payload))
    return length + _checksum(length), payload, _checksum(payload)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", _native.masked_crc(data))


def starts_with_record(head: bytes) -> bool:
    """Whether a file that begins with `head` is a TFRecord file, plain or compressed."""
    if _checksum(head[:8]) == head[8:12]:
        return True
    try:
        head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, 12)
    except zlib.error:
        return False
    return _checksum(head[:8]) == head[8:12]
