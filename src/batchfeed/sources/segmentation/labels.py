"""A table's column of labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError, warn
from batchfeed.core.types import Integers
from batchfeed.sources.files import class_names
from batchfeed.sources.segmentation.names import some
from batchfeed.sources.segmentation.sheet import NOTHING
from batchfeed.sources.tables.rows import whole_number
from batchfeed.storage import listing

_NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,' ]*(?:[eE][+-]?\d+|%)?")
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?[eE]\+0\d")  # as numpy.savetxt writes
_FAILED = re.compile(r"#[A-Z/0]+[!?]|[+-]?(?i:inf|infinity)")  # what a formula leaves
_MOST_NAMED = 1 << 20  # numbers beyond this are ids, and get no list of names


def _number(cell: str) -> int | None:
    if _SCIENTIFIC.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return int(value)
    return whole_number(cell)


def _is_name(cell: str) -> bool:
    return not (cell.lower() in NOTHING or _NUMERIC.fullmatch(cell) or _FAILED.fullmatch(cell))


def read_labels(
    cells: list[str], classes: Sequence[str] | None, at: Callable[[int], str]
) -> tuple[Integers, list[str] | None]:
    """Each row's label, and the names of the classes. `at(row)` says where a row is."""
    cells = [unicodedata.normalize("NFC", cell) for cell in cells]  # macOS splits accents off
    numbers = {cell: _number(cell) for cell in dict.fromkeys(cells)}

    def refuse(cell: str, reason: str) -> FormatError:
        return FormatError(f"{at(cells.index(cell))}: the label {cell!r} {reason}")

    if "" in numbers:
        raise FormatError(f"{at(cells.index(''))}: there is no label; label=False reads none")
    words = [cell for cell, number in numbers.items() if number is None]
    names = None if classes is None else class_names(classes)
    value_of = {cell: number for cell, number in numbers.items() if number is not None}
    if names is not None:
        place = {unicodedata.normalize("NFC", name): label for label, name in enumerate(names)}
        if words or any(whole_number(name) is not None for name in names):
            value_of = {cell: place.get(cell, place.get(str(n), -1)) for cell, n in numbers.items()}
        for cell, label in value_of.items():
            if not 0 <= label < len(names):
                raise refuse(cell, f"is none of the {len(names)} classes ({some(names)})")
    elif not words:
        count = max(value_of.values()) + 1
        names = list(map(str, range(count))) if count <= _MOST_NAMED else None
    elif not any(map(_is_name, words)):
        raise refuse(words[0], "is not a whole number; if labels are names, list them in `classes`")
    elif all(listing.has_extension(cell, EXTENSIONS) for cell in words):
        raise refuse(words[0], "is a file; Pairs reads mask files, and label=False reads no label")
    else:
        if len(words) < len(value_of):
            warn(
                f"{at(cells.index(words[0]))}: the label {words[0]!r} is no number, so the numbers "
                "in its column are names too, and do not keep their values; `classes` sets them"
            )
        names = sorted(numbers)
        value_of = {name: label for label, name in enumerate(names)}
        spellings: dict[str, str] = {}
        for name in names:
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if (other := spellings.setdefault(plain, name)) != name and len(name) > 1:
                warn(f"{at(cells.index(name))}: {name!r} and {other!r} are taken as two classes")
                break
    return np.array([value_of[cell] for cell in cells], np.int64), names
