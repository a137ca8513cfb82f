"""Single values in annotation files, as tools and people write them."""

from __future__ import annotations

import math
import os
import reprlib
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.storage.files import read_text

MAX_SIDE = 1 << 20  # of an image that an annotation describes


def number(name: str, value: Any) -> float:
    """A number, which may be written as a string. NaN and infinity pass."""
    try:
        if not isinstance(value, bool):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise FormatError(f"{name} must be a number, not {reprlib.repr(value)}")


def numbers(name: str, values: Any, count: int | None = None) -> list[float]:
    if not isinstance(values, list) or count not in (None, len(values)):
        wanted = "numbers" if count is None else f"{count} numbers"
        raise FormatError(f"{name} must be a list of {wanted}, not {reprlib.repr(values)}")
    return [value if type(value) is float else number(name, value) for value in values]


def whole(name: str, value: Any, limit: int = 1 << 63) -> int:
    """A whole number of magnitude under `limit`, which may be written as 3, 3.0 or "3"."""
    found = value
    if type(value) is not int:
        exact = isinstance(value, str) and value.strip().isdecimal() and len(value) < 40
        found = int(value) if exact else number(name, value)
        if not math.isfinite(found) or found % 1:
            raise FormatError(f"{name} must be a whole number, not {reprlib.repr(value)}")
    if abs(found) >= limit:
        raise FormatError(f"{name} is too large: {reprlib.repr(value)}")
    return int(found)


def stated_size(height: Any, width: Any) -> tuple[int, int]:
    """An image's size, or zeros if the annotation leaves it out or gives a placeholder."""
    if height in (None, "") or width in (None, ""):
        return 0, 0
    size = whole("height", height, MAX_SIDE), whole("width", width, MAX_SIDE)
    return size if min(size) > 0 else (0, 0)


def flag(value: Any) -> bool:
    """True for "true", "yes" and numbers above 0. Tools write "Unspecified" or nothing for no."""
    if isinstance(value, str):
        text = value.strip().lower()
        return text in ("true", "yes") or (text.replace(".", "", 1).isdecimal() and float(text) > 0)
    return isinstance(value, (int, float)) and value > 0


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name)


def class_name(text: str) -> str:
    """A name without the differences that nobody can see: of accents, spaces and padding."""
    return " ".join(composed(text).replace("\0", " ").split())


def text_lines(path: str) -> list[tuple[int, str]]:
    """The number and stripped text of each line that is neither blank nor a `#` comment."""
    lines = enumerate((line.strip("\ufeff\x1a").strip() for line in read_text(path).split("\n")), 1)
    return [(place, line) for place, line in lines if line and not line.startswith("#")]


def pack(texts: Iterable[str]) -> Array:
    """Strings as an array of bytes, for the cache."""
    joined = "".join(text.replace("\0", "\ufffd") + "\0" for text in texts)
    return np.frombuffer(joined.encode(errors="surrogatepass"), np.uint8)


def unpack(packed: Array) -> list[str]:
    return packed.tobytes().decode(errors="surrogatepass").split("\0")[:-1]


def with_slashes(path: str) -> str:
    """A path that may have been written on Windows."""
    return path.replace("\\", os.sep)
