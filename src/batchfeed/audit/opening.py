"""Opening all splits of a data set, and keeping what goes wrong on the way."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from batchfeed.core.errors import FormatError
from batchfeed.sources import opening
from batchfeed.sources.base import Source
from batchfeed.sources.format import SplitNeeded, UnknownOption

# With one of these, a source lists in `faults` what it would otherwise refuse.
_LENIENT: tuple[dict[str, Any], ...] = (
    {"missing": "skip"},
    {"skip_invalid": True},
    {"missing": "skip", "skip_invalid": True},
)


@dataclass
class Opened:
    """What `bf.open` gave for a split, or without one, and the warnings that came with it."""

    source: Source
    split: str | None
    warnings: list[str]


def open_splits(
    path: str, options: dict[str, Any], with_faults: bool = False
) -> tuple[list[Opened], list[Exception]]:
    """Each split of a data set, then what it opens as without one; and what would not open.

    Options that choose a split are obeyed. The sources may overlap. `with_faults` opens a set
    that its faults would keep from opening, where the source can leave those samples out.
    """
    chosen = options.get("split")
    names = [] if chosen or "splits" in options else opening.splits_of(path, **options)
    opened: list[Opened] = []
    failures: dict[str, Exception] = {}
    for split in [*names, chosen]:
        said: list[str] = []
        try:
            with diverted(said.append):
                opened.append(
                    Opened(_open(path, options | {"split": split}, with_faults), split, said)
                )
        except SplitNeeded:
            if not names:
                raise
        except (FormatError, FileNotFoundError) as error:
            failures[str(error)] = error
    return opened, list(failures.values())


def _open(path: str, options: dict[str, Any], with_faults: bool) -> Source:
    try:
        return opening.open(path, **options)
    except (FormatError, FileNotFoundError):
        for lenient in _LENIENT if with_faults else ():
            with suppress(UnknownOption, FormatError, FileNotFoundError):
                return opening.open(path, **lenient | options)
        raise


def text_of(error: Exception) -> str:
    """An error's message, without the number and the quotes that an OSError adds."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if not error.filename:
        return error.strerror
    if error.strerror.endswith((" in", " under", " at", " than")):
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
