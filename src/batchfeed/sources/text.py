"""Text files that do not state their encoding: tables, lists and names of classes."""

from __future__ import annotations

import re

from batchfeed.core.errors import Fault, FormatError
from batchfeed.storage.files import read_bytes

# What spreadsheets save in, beside UTF-8.
_ENCODINGS = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp932", "gb18030", "cp949", "big5", "cp874"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
)


def read_text(path: str, encoding: str | None = None) -> str:
    """The text of a file, without a byte order mark, and with a newline for every line end.

    Without `encoding` it is UTF-8, or else in the encoding that chardet finds.
    """
    return decode_text(read_bytes(path), path, encoding)


def decode_text(data: bytes, path: str, encoding: str | None = None) -> str:
    """As `read_text`, for bytes that have been read from `path`."""
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeError as error:
        if encoding:
            raise FormatError.of(Fault(path, f"it is not text in {encoding}: {error}")) from None
        import chardet

        found = chardet.detect(_telling(data), include_encodings=_ENCODINGS)["encoding"]
        return decode_text(data, path, found or "utf-8")
    if "\0" in text:
        remedy = "save it as UTF-8, or name a table's encoding with `encoding`"
        raise FormatError.of(Fault(path, f"it is not text in {encoding or 'UTF-8'}"), remedy=remedy)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> dict[int, str]:
    """The stripped lines that are neither blank nor a `#` comment, by their numbers."""
    lines = (line.strip("\ufeff\x1a").strip() for line in text.split("\n"))
    return {number: line for number, line in enumerate(lines, 1) if line and line[0] != "#"}


def read_lines(path: str, encoding: str | None = None) -> dict[int, str]:
    return lines_of(read_text(path, encoding))


def _telling(data: bytes) -> bytes:
    """The words that are not ASCII, which a table's file names would drown. UTF-16 stays whole."""
    words = dict.fromkeys(re.findall(rb"[@-\xff]+", data))
    return data if b"\0" in data else b" ".join(word for word in words if not word.isascii())
