"""What a server says about an object."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

UNKNOWN = -1


class Status(NamedTuple):
    size: int = UNKNOWN
    stamp: int = UNKNOWN  # from its ETag or its time; it changes when the object does
    is_recent: bool = False  # it could still change within the second that its stamp names


FOLDER = Status(-2, -2)
UNSEEN = Status()


def stamp_of(tag: object) -> int:
    text = str(tag or "").removeprefix("W/").strip('"')
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest, "little") if text else UNKNOWN
