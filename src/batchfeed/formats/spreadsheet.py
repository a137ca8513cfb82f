"""Delimited text, as spreadsheets and people save it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from batchfeed.core.errors import FormatError
from batchfeed.storage.files import open_binary, read_text

_DELIMITERS = ",;\t|"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)  # Excel's, on the first line
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a")) | {0xA0: " ", 0x202F: " "}
_PACKED = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
_SNIFFED = 50  # rows


class Row(NamedTuple):
    line: int
    cells: list[str]  # without spaces around them, and without empty ones at the end


def read_rows(path: str) -> list[Row]:
    """The rows that hold anything. Titles and the header are among them."""
    with open_binary(path) as file:
        if file.read(4).startswith(_PACKED):
            raise FormatError(f"{path} is a workbook or an archive; save or unpack it as CSV")
    text = read_text(path)
    if not text.isascii() or "\x1a" in text:
        text = text.translate(_INVISIBLE)
    if declared := _DECLARATION.match(text):
        text, delimiter = "\n" + text[declared.end() :], declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate))
    try:
        return list(_split(text, delimiter))
    except FormatError as error:
        raise FormatError(f"{path}, {error}") from None


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter splits at all, and how many of them alike."""
    widths: Counter[int] = Counter()
    with suppress(FormatError):  # with the right delimiter this is reported later
        widths.update(len(row.cells) for row in islice(_split(text, delimiter), _SNIFFED))
    del widths[1]
    return widths.total(), max(widths.values(), default=0)


def _split(text: str, delimiter: str) -> Iterator[Row]:
    # The csv module limits a cell's length, which a long mask exceeds, for the whole process.
    mark = re.escape(delimiter)
    cell = re.compile(rf' *"([^"]*(?:""[^"]*)*)" *(?=[{mark}\n]|\Z)|(?! *")([^{mark}\n]*)')
    at, line = 0, 1
    while at < len(text):
        end = text.find("\n", at)
        end = len(text) if end < 0 else end
        if text.find('"', at, end) < 0:
            cells = text[at:end].split(delimiter)
        else:
            cells, end = [], at - 1
            while end < at or text[end : end + 1] == delimiter:
                if (found := cell.match(text, end + 1)) is None:
                    raise FormatError(f"line {line}: a cell's quotation marks do not close it")
                cells.append(found[2] if found[1] is None else found[1].replace('""', '"'))
                end = found.end()
        cells = [_plain(value.strip()) for value in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)
        at, line = end + 1, line + text.count("\n", at, end) + 1


def _plain(value: str) -> str:
    """="007" is how exports keep a spreadsheet from reading a text as a number."""
    return value[2:-1] if value.startswith('="') and value.endswith('"') else value


def whole_number(cell: str) -> int | None:
    """The value of "7", "007", "7.0" or "7,00". "7,000" may be seven thousand, and is None."""
    found = re.fullmatch(r"'?([+-]?\d{1,18})(?:[.,](?:0{1,2}|0{4,}))?", cell)
    return int(found[1]) if found else None
