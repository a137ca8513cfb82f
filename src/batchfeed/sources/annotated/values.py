"""Single values in annotation files, as tools and people write them."""

from __future__ import annotations

import math
import os
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.sources.text import read_text

MAX_SIDE = 1 << 20  # of an image that an annotation describes
_LEFT = re.compile(r"left|(?<![a-z])l|l$")
_COMMENT = re.compile(r"#.*[\s:]")  # "#" and "#5" are names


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


def identity(name: str, value: Any) -> int | str:
    """An id: a whole number, or a string that is none."""
    return value if type(value) is str and not value.strip().isdecimal() else whole(name, value)


def text(entry: Any, name: str) -> str:
    """A string that a JSON object must have."""
    if not isinstance(value := member(entry, name), (str, int)):
        raise FormatError(f"{name} must be a string, not {reprlib.repr(value)}")
    return str(value)


def joined_numbers(lists: Sequence[Sequence[float]]) -> tuple[Array, Integers]:
    """All numbers as float64, and how many each list has."""
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return np.fromiter(chain.from_iterable(lists), np.float64, lengths.sum()), lengths


def stated_size(height: Any, width: Any) -> tuple[int, int]:
    """An image's size, or zeros if the annotation leaves it out or gives a placeholder."""
    if type(height) is type(width) is int and 0 < height < MAX_SIDE and 0 < width < MAX_SIDE:
        return height, width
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


def member(entry: Any, name: str) -> Any:
    """A value that a JSON object must have."""
    if not isinstance(entry, dict):
        raise FormatError(f"expected an object with {name!r}, not {reprlib.repr(entry)}")
    if (value := entry.get(name)) is None:
        others = reprlib.repr([key for key in entry if entry[key] is not None])
        raise FormatError(f"it has no {name!r}, only {others}")
    return value


def class_name(text: str) -> str:
    """A name without the differences that nobody can see: of accents, spaces and padding."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def hull(coordinates: Sequence[float]) -> tuple[float, float, float, float]:
    """The box around some points, which are given as x, y, x, y and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def turned(corners: Sequence[float], degrees: float) -> tuple[float, ...]:
    """The upright box around one that is turned about its centre, as CVAT stores rotated boxes."""
    x1, y1, x2, y2 = corners
    angle = math.radians(degrees % 180)
    cos, sin = abs(math.cos(angle)), math.sin(angle)
    across, down = (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return x - across / 2, y - down / 2, x + across / 2, y + down / 2


def read_class_names(path: str, encoding: str | None) -> list[str]:
    """One name on each line. In CVAT's `labelmap.txt`, colours and parts follow after colons."""
    stripped = (line.strip("\ufeff\x1a").strip() for line in read_text(path, encoding).split("\n"))
    lines = [line for line in stripped if line and not _COMMENT.match(line)]
    if all(line.count(":") >= 3 for line in lines):
        lines = [line.rsplit(":", 3)[0] for line in lines]
    return [class_name(line) for line in lines]


def pack(texts: Iterable[str]) -> Array:
    """Strings as an array of bytes, for the cache."""
    joined = "".join(text.replace("\0", "\ufffd") + "\0" for text in texts)
    return np.frombuffer(joined.encode(errors="surrogatepass"), np.uint8)


def unpack(packed: Array) -> list[str]:
    return packed.tobytes().decode(errors="surrogatepass").split("\0")[:-1]


def with_slashes(path: str) -> str:
    """A path that may have been written on Windows."""
    return path.replace("\\", os.sep)


def mirrored_pairs(names: Sequence[str]) -> list[tuple[int, int]] | None:
    """The keypoints named like left_eye, L_eye or eyeL, each with its twin. None if none is."""
    places = {name.lower(): place for place, name in enumerate(names)}
    pairs = []
    for name, left in places.items():
        twins = (
            name[: side.start()] + ("right" if side[0] == "left" else "r") + name[side.end() :]
            for side in _LEFT.finditer(name)
        )
        pairs += [(left, places[twin]) for twin in twins if twin in places][:1]
    return pairs or None
