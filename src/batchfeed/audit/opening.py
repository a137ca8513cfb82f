"""Opening all splits of a data set, and keeping what goes wrong on the way."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from batchfeed.core.errors import FormatError
from batchfeed.sources import opening
from batchfeed.sources.base import Source
from batchfeed.sources.format import SplitNeeded


@dataclass
class Opened:
    """What `bf.open` gave for a split, or without one, and the warnings that came with it."""

    source: Source
    split: str | None
    warnings: list[str]


def open_splits(path: str, options: dict[str, Any]) -> tuple[list[Opened], list[Exception]]:
    """Each split of a data set, then what it opens as without one; and what would not open.

    Options that choose a split are obeyed. The sources may overlap.
    """
    chosen = options.get("split")
    names = [] if chosen or "splits" in options else opening.splits_of(path, **options)
    opened: list[Opened] = []
    failures: dict[str, Exception] = {}
    for split in [*names, chosen]:
        said: list[str] = []
        try:
            with diverted(said.append):
                opened.append(Opened(opening.open(path, **options | {"split": split}), split, said))
        except SplitNeeded:
            if not names:
                raise
        except (FormatError, FileNotFoundError) as error:
            failures[str(error)] = error
    return opened, list(failures.values())


def text_of(error: Exception) -> str:
    """An error's message, without the number and the quotes that an OSError adds."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if not error.filename:
        return error.strerror
    if error.strerror.endswith((" in", " under", " at")):
        return f"{error.strerror} {error.filename}"
    return f"{error.filename}: {error.strerror}"


@contextmanager
def diverted(receive: Callable[[str], object]) -> Iterator[None]:
    """Hand over the text of all warnings, and of what batchfeed logs, in place of showing it."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            receive(record.getMessage())

    log = logging.getLogger("batchfeed")
    handlers, log.handlers = log.handlers, [Handler(logging.WARNING)]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: receive(str(message))  # type: ignore[assignment]
            yield
    finally:
        log.handlers = handlers
