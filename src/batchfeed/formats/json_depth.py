"""How deeply JSON is nested, found before a parser recurses into it."""

from __future__ import annotations

import re

import numpy as np

_PIECE = 1 << 20
_MARKS = b'[]{}"'
_OTHERS = bytes(set(range(256)) - set(_MARKS))
_NO_ESCAPE = re.compile(r"[^\\]|\Z")
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


def too_deep_at(text: str, most: int) -> int | None:
    """The position of the first bracket that opens a level beyond `most`, if any does."""
    if len(text) < _PIECE and text.count("[") + text.count("{") <= most:
        return None
    start, depth, is_quoted = 0, 0, False
    while start < len(text):
        end = _NO_ESCAPE.search(text, start + _PIECE)  # no piece ends inside an escape
        assert end is not None
        piece = text[start : end.end()].encode("ascii", "replace")
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        if len(marks := np.frombuffer(piece.translate(None, _OTHERS), np.uint8)):
            # logical_xor.accumulate gives wrong results in NumPy 1.24.
            quoted = (np.cumsum(marks == ord('"'), dtype=np.uint8) % 2 == 1) ^ is_quoted
            depths = depth + np.cumsum(_STEPS.take(marks) * ~quoted, dtype=np.int64)
            if depths.max() > most:
                places = np.flatnonzero(np.isin(np.frombuffer(piece, np.uint8), list(_MARKS)))
                return start + int(places[(depths > most).argmax()])
            depth, is_quoted = int(depths[-1]), bool(quoted[-1])
        start = end.end()
    return None
