"""JSON files, whole or a piece at a time. Errors name the file, the line and the column."""

from __future__ import annotations

import json
import os
import re
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.core.limits import Limit
from batchfeed.core.progress import progress
from batchfeed.formats.json_depth import too_deep_at
from batchfeed.storage.files import read_text

_SPACE = re.compile(r"\s*")
_LARGE = 16  # megabytes, which take about a second


class JsonReader:
    """A cursor in a JSON file.

    A large file as Python objects takes ten times its size, and leaves the heap in pieces. So
    callers step through the outer levels with `keys` and `items`, and take only small values.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._nesting, text = limits.nesting(), read_text(path)
        # The text is cut where it gets too deep, so that an earlier mistake is reported first.
        self._cut = too_deep_at(text, self._nesting.most)
        self._text = text[: self._cut]
        self._at = 0
        self._decode = json.JSONDecoder().raw_decode

    def peek(self) -> str:
        """The first character of the next value."""
        space = _SPACE.match(self._text, self._at)
        assert space is not None
        self._at = space.end()
        return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        try:
            value, self._at = self._decode(self._text, self._at)
        except json.JSONDecodeError as error:
            self._at = error.pos
            raise self._error(error.msg.removesuffix(" at").lower()) from None
        except RecursionError:
            raise self._error(limits.BEYOND_PYTHON) from None
        except ValueError:
            raise self._error("a number has too many digits") from None
        return value

    def keys(self) -> Iterator[str]:
        """The keys of the next object. The caller takes the value after each."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._error("expecting a name in double quotes")
            key = self.value()
            self._expect(":")
            yield key

    def items(self) -> Iterator[Any]:
        """The values of the next list."""
        return (self.value() for _ in self._members("[", "]"))

    @contextmanager
    def showing_progress(self) -> Iterator[Callable[[], None]]:
        """Yields a function to call now and then. Only a large file gets a bar, in megabytes."""
        total, shown = len(self._text) >> 20, 0
        if total < _LARGE:
            yield lambda: None
            return
        with progress(total, f"Reading {os.path.basename(self.path)}, MB") as advance:

            def catch_up() -> None:
                nonlocal shown
                if (done := self._at >> 20) > shown:
                    advance(done - shown)
                    shown = done

            yield catch_up
            catch_up()

    def finish(self) -> None:
        if self.peek() or self._cut is not None:
            raise self._error("more text follows the end of the JSON")
        self._text = ""

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.peek() == closing:
            self._at += 1
            return
        yield
        while self._expect("," + closing) == ",":
            yield

    def _expect(self, characters: str) -> str:
        if not (found := self.peek()) or found not in characters:
            raise self._error("expecting " + " or ".join(map(repr, characters)))
        self._at += 1
        return found

    def _error(self, reason: str) -> FormatError:
        line = self._text.count("\n", 0, self._at) + 1
        column = self._at - self._text.rfind("\n", 0, self._at)
        place = f"{self.path}, line {line}, column {column}"
        if self._at == self._cut:
            return self._nesting.excess(f"{place}: the JSON is nested")
        if self._at >= len(self._text):
            reason += ", but the file ends"
        return FormatError(f"{place}: bad JSON: {reason}")


def read_json(path: str) -> Any:
    reader = JsonReader(path)
    value = reader.value()
    reader.finish()
    return value


def parse_json(content: str | bytes, nesting: Limit) -> Any:
    """JSON that is no file of its own. Raises ValueError or FormatError, which name no place."""
    if isinstance(content, bytes):
        content = content.decode(json.detect_encoding(content), "surrogatepass")
    if too_deep_at(content, nesting.most) is not None:
        raise nesting.excess("the JSON is nested")
    try:
        return json.loads(content)
    except RecursionError:
        raise FormatError(limits.BEYOND_PYTHON) from None


def member(entry: Any, name: str) -> Any:
    """A value that `entry` must have."""
    if not isinstance(entry, dict):
        raise FormatError(f"expected an object with {name!r}, not {reprlib.repr(entry)}")
    if (value := entry.get(name)) is None:
        others = reprlib.repr([key for key in entry if entry[key] is not None])
        raise FormatError(f"it has no {name!r}, only {others}")
    return value
