"""Opening all splits of a data set, and keeping what goes wrong on the way."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchfeed.audit.findings import kind_of
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Integers
from batchfeed.sources import opening
from batchfeed.sources.base import Source
from batchfeed.sources.format import SplitNeeded, UnknownOption

# For a kind of fault, the option under which a source lists it in `faults` and does not refuse it.
_ALLOWING: dict[str, dict[str, Any]] = {
    "missing": {"missing": "skip"},
    "unmatched": {"missing": "skip"},
    "box": {"skip_invalid": True},
}


@dataclass(eq=False)
class OpenedSplit:
    """A split of a data set, or what it opens as without one.

    Attributes:
        name: The split's, or None.
        indices: The samples to look at: at first all.
        warnings: Those that came with opening it.
    """

    source: Source
    name: str | None
    indices: Integers
    warnings: list[str]


def open_splits(
    path: str, options: dict[str, Any], with_faults: bool = False
) -> tuple[list[OpenedSplit], list[Exception]]:
    """Each split of a data set, then what it opens as without one; and what would not open.

    Options that choose a split are obeyed. The sources may overlap. `with_faults` opens a set
    that its faults would keep from opening, where the source can leave those samples out.
    """
    chosen = options.get("split")
    names = [] if chosen or "splits" in options else opening.splits_of(path, **options)
    open: Callable[..., Source] = _open_despite_faults if with_faults else opening.open
    opened: list[OpenedSplit] = []
    failures: dict[str, Exception] = {}
    for split in [*names, chosen]:
        said: list[str] = []
        try:
            with diverted(said.append):
                source = open(path, **options | {"split": split})
            opened.append(OpenedSplit(source, split, np.arange(len(source)), said))
        except SplitNeeded:
            if not names:
                raise
        except (FormatError, FileNotFoundError) as error:
            failures[str(error)] = error
    return opened, list(failures.values())


def _open_despite_faults(path: str, **options: Any) -> Source:
    try:
        return opening.open(path, **options)
    except (FormatError, FileNotFoundError) as error:
        if (wider := _ALLOWING.get(kind_of(error), {}) | options) != options:
            with suppress(UnknownOption, FormatError, FileNotFoundError):
                return _open_despite_faults(path, **wider)
        raise


def text_of(error: Exception) -> str:
    """An error's message, without the number and the quotes that an OSError adds."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if error.filename and error.strerror == os.strerror(error.errno or 0):
        return f"{error.filename}: {error.strerror}"
    return f"{error.strerror}: {error.filename}" if error.filename else error.strerror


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
