"""JSON files whose lists are too long to be held at once, as text or as objects."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TextIO

import msgspec

from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.documents import read_json
from batchfeed.storage.files import open_binary

_PIECE = 1 << 17  # characters; their objects still fit in the processor's cache
_SPACE = re.compile(r"[ \t\n\r]*")
_FIRST_KEY = re.compile(r'\{\s*"\w*"')
_PLAIN = json.JSONDecoder()


def read_in_pieces(path: str, lists: Mapping[str, tuple[Any, Callable[[list[Any]], None]]]) -> Any:
    """As `read_json`, but some lists of the outermost object are handed over, and left empty.

    Args:
        lists: For each list's name, the type that its items usually have, and a function that
            takes some items: all of that type, or else all plain values.
    """
    with open_binary(path) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        text = _Text(io.TextIOWrapper(file, encoding, "surrogatepass", newline=""))
        try:
            if text.takes("{"):
                return text.members(lists)
        except FormatError:
            raise
        except (ValueError, RecursionError):
            pass
    # The file is malformed, or no object. Reading it whole names the place, or gives the value.
    if (content := read_json(path, lambda entry: ...)) is ...:
        raise FormatError.of(Fault(path, "it changed while it was read"))
    return content


class _Text:
    """A window that moves through a file. Whatever is malformed raises ValueError."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._window, self._at = file, "", 0
        self._reads = 0

    def _read_on(self, size: int) -> bool:
        more = self._file.read(size)
        self._window, self._at = self._window[self._at :] + more, 0
        self._reads += 1
        return bool(more)

    def _next(self) -> str:
        """The next character that is no space; nothing at the end."""
        while True:
            self._at = _SPACE.match(self._window, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._window) or not self._read_on(_PIECE):
                return self._window[self._at : self._at + 1]

    def takes(self, sign: str) -> bool:
        is_there = self._next() == sign
        self._at += is_there
        return is_there

    def _parts(self, closing: str) -> Iterator[None]:
        """Yields before each item of the list or object that has been opened."""
        if not self.takes(closing):
            yield
            while self.takes(","):
                yield
            if not self.takes(closing):
                raise ValueError

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = _PLAIN.raw_decode(self._window, self._at)
            except json.JSONDecodeError:
                if not self._read_on(max(len(self._window) - self._at, _PIECE)):
                    raise
                continue
            length = end - self._at
            # A number that reaches the window's end may go on, as "1e-" does.
            if end + 2 < len(self._window) or not self._read_on(_PIECE):
                self._at += length
                return value

    def members(self, lists: Mapping[str, Any]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for _ in self._parts("}"):
            if not isinstance(name := self._value(), str) or not self.takes(":"):
                raise ValueError
            if name in lists and self.takes("["):
                self._items(*lists[name])
                content[name] = []
            else:
                content[name] = self._value()
        if self._next():
            raise ValueError
        return content

    def _items(self, usual: Any, take: Callable[[list[Any]], None]) -> None:
        """Many items go to msgspec together, and one by one to `json` where that fails."""
        decoder, failed_at, singles = msgspec.json.Decoder(list[usual]), 0, list[Any]()
        for _ in self._parts("]"):
            if self._reads != failed_at:
                if singles:
                    take(singles)
                    singles = []
                if items := self._several(decoder):
                    take(items)
                    continue
                failed_at = self._reads
            singles.append(self._value())
        if singles:
            take(singles)

    def _several(self, decoder: msgspec.json.Decoder[list[Any]]) -> list[Any]:
        """The items up to the last place that looks like the start of the first.

        That place is a guess, but the text before it parses as a list only if the guess is right.
        """
        if len(self._window) - self._at < _PIECE // 2:
            self._read_on(_PIECE)
        if self._next() and (start := _FIRST_KEY.match(self._window, self._at)):
            end = self._window.rfind(",", self._at, self._window.rfind(start[0], self._at))
            try:
                items = decoder.decode(f"[{self._window[self._at : max(end, 0)]}]")
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                return []
            self._at = max(end, self._at)
            return items
        return []
