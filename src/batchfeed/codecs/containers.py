"""Noticing a video file that was cut off, which FFmpeg would take for a shorter video."""

from __future__ import annotations

import os
from typing import BinaryIO

from batchfeed.core.errors import FormatError

_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def check_whole(file: BinaryIO) -> None:
    """Refuse an MP4, AVI or Matroska file that ends too soon. Others state no length."""
    size = file.seek(0, os.SEEK_END)
    offset = 0
    while offset < size:
        file.seek(offset)
        if (length := _length_of_part(file.read(16))) is None:
            break
        offset += length
    if offset > size + 1:  # some writers leave out the byte that pads a RIFF chunk
        raise FormatError(f"it is cut off: it has {size} of at least {offset} bytes")
    file.seek(0)


def _length_of_part(head: bytes) -> int | None:
    """The length of the top-level part that starts with `head`, or None if it states none."""
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"sidx", b"uuid"):
        length = int.from_bytes(head[:4], "big")
        length = int.from_bytes(head[8:16], "big") if length == 1 else length
        return length if length >= 8 else None
    if head[:4] == b"RIFF":
        length = int.from_bytes(head[4:8], "little")
        return 8 + length + length % 2 if 0 < length < 0xFFFFFFFF else None
    if head[:4] in (_EBML, _SEGMENT) and any(head[4:5]):
        width = 9 - head[4].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[4 : 4 + width], "big") & unknown
        return 4 + width + length if length != unknown else None
    return None
