"""Delimited text, as spreadsheets and people save it."""

from __future__ import annotations

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from batchfeed.core.errors import FormatError
from batchfeed.sources.text import decode_text
from batchfeed.storage.files import read_bytes

_DELIMITERS = ",;\t|"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)  # Excel's, on the first line
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a")) | {0xA0: " ", 0x202F: " "}
_PACKED = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
_SNIFFED = 50  # rows
_LIMIT_LOCK = threading.Lock()


class Row(NamedTuple):
    line: int
    cells: list[str]  # without spaces around them, and without empty ones at the end


def read_rows(path: str, encoding: str | None = None, limit: int | None = None) -> list[Row]:
    """The rows that hold anything, or the first `limit`. Titles and the header are among them."""
    data = read_bytes(path)
    if data.startswith(_PACKED):
        raise FormatError(f"{path} is a workbook or an archive; save or unpack it as CSV")
    text = decode_text(data, path, encoding)
    if not text.isascii() or "\x1a" in text:
        text = text.translate(_INVISIBLE)
    lines = [line + "\n" for line in text.split("\n")]
    with _cells_up_to(len(text) + 1):
        if declared := _DECLARATION.fullmatch(lines[0][:-1]):
            lines[0], delimiter = "\n", declared[1]
        else:
            delimiter = max(_DELIMITERS, key=lambda candidate: _fit(lines, candidate))
            if path.lower().endswith(".txt") and _fit(lines, delimiter) == (0, 0):
                delimiter = " "  # as in a list of "path label"
        return list(islice(_rows(lines, delimiter, path), limit))


@contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    """A mask's runs exceed the csv module's limit on a cell, which holds for the whole process."""
    with _LIMIT_LOCK:
        before = csv.field_size_limit(max(min(length, 2**31 - 1), csv.field_size_limit()))
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _fit(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter splits at all, and how many of them alike."""
    rows = filter(any, csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    widths = Counter(len(_trimmed(cells)) for cells in islice(rows, _SNIFFED))
    del widths[0], widths[1]
    return widths.total(), max(widths.values(), default=0)


def _rows(lines: list[str], delimiter: str, path: str) -> Iterator[Row]:
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        end = reader.line_num
        if end > start + 1 or end == len(lines):  # a stray quotation mark swallows rows
            try:
                strict = csv.reader(lines[start:end], reader.dialect, strict=True)
                next(strict)
            except csv.Error:
                raise FormatError(
                    f"{path}, line {start + 1}: a cell's quotation marks do not close it"
                ) from None
        if cells := _trimmed(cells):
            yield Row(start + 1, cells)
        start = end


def _trimmed(cells: list[str]) -> list[str]:
    cells = [_plain(cell.strip()) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _plain(value: str) -> str:
    """="007" is how exports keep a spreadsheet from reading a text as a number."""
    return value[2:-1] if value.startswith('="') and value.endswith('"') else value


def whole_number(cell: str) -> int | None:
    """The value of "7", "007", "7.0" or "7,00". "7,000" may be seven thousand, and is None."""
    found = re.fullmatch(r"'?([+-]?\d{1,18})(?:[.,](?:0{1,2}|0{4,}))?", cell)
    return int(found[1]) if found else None
