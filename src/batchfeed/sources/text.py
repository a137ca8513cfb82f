"""Text files that do not state their encoding: tables, lists and names of classes."""

from __future__ import annotations

import re

from batchfeed.core.errors import FormatError
from batchfeed.storage.files import read_bytes

_ENCODINGS = ["utf_16", "utf_32", "cp1252", "cp1251"]
# What words look like in the wrong code page: they change their alphabet, or are all accents.
_GARBLED = re.compile(r"(?i)[a-z][\u0400-\u04ff]|[\u0400-\u04ff][a-z]|\d\u0402|[\xb8\xc0-\xff]{3}")


def read_text(path: str, encoding: str | None = None) -> str:
    """The text of a file, without a byte order mark, and with a newline for every line end.

    Without `encoding` it may be in UTF-8, UTF-16, Windows-1252 or Windows-1251.
    """
    return decode_text(read_bytes(path), path, encoding)


def decode_text(data: bytes, path: str, encoding: str | None = None) -> str:
    """As `read_text`, for bytes that have been read from `path`."""
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeError as error:
        if encoding:
            raise FormatError(f"{path} is not text in {encoding}: {error}") from None
        from charset_normalizer import from_bytes

        # A few short names are too little for its statistics, so garbled words count first.
        readings = map(str, from_bytes(data, cp_isolation=_ENCODINGS, threshold=100))
        text = min(readings, key=lambda reading: len(_GARBLED.findall(reading)), default="\0")
    if "\0" in text:
        raise FormatError(
            f"{path} is not text in {encoding or 'UTF-8, UTF-16, Windows-1252 or Windows-1251'}; "
            "save it as UTF-8, or name a table's encoding with `encoding`"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
