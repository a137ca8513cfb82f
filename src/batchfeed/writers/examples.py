"""Writing TensorFlow's Example and SequenceExample messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from batchfeed.sources.records.example import BYTES, FLOAT, INT64


def serialize(
    features: Mapping[str, Any], feature_lists: Mapping[str, Iterable[Any]] | None = None
) -> bytes:
    """An Example or, with `feature_lists`, a SequenceExample.

    A value is a string, bytes, a number, or a list or array of one of those. Arrays are flattened.
    Floats are stored as float32 and integers as int64, the only numbers that the format has.
    """
    message = _sized(1, _map({name: _feature(name, value) for name, value in features.items()}))
    if feature_lists is not None:
        lists = {
            name: b"".join(_sized(1, _feature(name, step)) for step in steps)
            for name, steps in feature_lists.items()
        }
        message += _sized(2, _map(lists))
    return message


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _map(entries: Mapping[str, bytes]) -> bytes:
    pairs = sorted(entries.items())
    return b"".join(_sized(1, _sized(1, _utf8(name)) + _sized(2, value)) for name, value in pairs)


def _feature(name: str, value: Any) -> bytes:
    strings = (str, bytes, bytearray, memoryview)
    if isinstance(value, strings):
        value = [value]
    elif isinstance(value, np.ndarray) and value.dtype.kind in "SUO":
        value = value.ravel().tolist()
    if isinstance(value, (list, tuple)) and not value:
        return b""  # no kind, which TensorFlow takes for any
    if isinstance(value, (list, tuple)) and all(isinstance(item, strings) for item in value):
        items = (_utf8(item) if isinstance(item, str) else bytes(item) for item in value)
        return _sized(BYTES, b"".join(_sized(1, item) for item in items))
    array = np.asarray(value).ravel()
    if array.dtype.kind == "f":
        kind, run = FLOAT, array.astype("<f4").tobytes()
    elif array.dtype.kind in "biu" and int(array.max(initial=0)) < 2**63:
        kind, run = INT64, b"".join(map(_varint, array.astype(np.int64).view(np.uint64).tolist()))
    else:
        raise TypeError(f"the feature {name!r} must hold strings, floats or int64s, not {value!r}")
    return _sized(kind, run and _sized(1, run))


def _sized(number: int, content: bytes) -> bytes:
    return b"%c%b%b" % (number << 3 | 2, _varint(len(content)), content)


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)
