"""Opening a path with a command's options, and finding its splits."""

from __future__ import annotations

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from batchfeed.core.errors import FormatError
from batchfeed.sources import opening
from batchfeed.sources.base import Source

_SPLITS = (("train", "training"), ("val", "valid", "validation", "eval"), ("test", "testing"))
_REFUSED = re.compile(r"(unexpected keyword|multiple values for( keyword)?) argument '(.*?)'")


class Inapplicable(ValueError):
    """An option that the source does not take."""

    def __init__(self, option: str, path: str) -> None:
        super().__init__(f"{option} does not apply to {path}")
        self.option, self.path = option, path


@dataclass
class Place:
    """A source, and the arguments with which `bf.open` gives it."""

    source: Source
    path: str
    options: dict[str, Any]
    split: str | None = None
    warnings: list[str] = field(default_factory=list)


def open_place(path: str, options: dict[str, Any]) -> Place:
    """As `bf.open`, but `split` may also name a folder that is a data set of its own."""
    split = options.get("split")
    try:
        return Place(_open(path, options), path, options, split)
    except (Inapplicable, FormatError) as error:
        is_refused = getattr(error, "option", None) == "split" or " holds " in str(error)
        if not (is_refused and isinstance(split, str) and os.path.isdir(os.path.join(path, split))):
            raise
    path, options = os.path.join(path, split), {k: v for k, v in options.items() if k != "split"}
    return Place(_open(path, options), path, options, split)


def _open(path: str, options: dict[str, Any]) -> Source:
    try:
        return opening.open(path, **options)
    except TypeError as error:
        if (refused := _REFUSED.search(str(error))) and refused[3] in options:
            raise Inapplicable(refused[3], path) from error
        if options:  # one of them has the wrong type
            raise ValueError(str(error)) from error
        raise


def find_places(path: str, options: dict[str, Any]) -> tuple[list[Place], list[str]]:
    """The usual splits of a data set, then what it opens as without one; and what would not open.

    Places may overlap. Warnings are kept with their place, and not shown.
    """
    places, failures = [], []
    for names in () if options.keys() & {"split", "splits"} else _SPLITS:
        for name in names:
            try:
                places.append(_open_quietly(path, {**options, "split": name}))
            except (FormatError, FileNotFoundError) as error:
                if not _says_absent(error):
                    failures.append(str(error))
                    break
            except ValueError:
                continue
            else:
                break
    try:
        places.append(_open_quietly(path, options))
    except FormatError as error:
        if not places:
            raise
        failures += [] if _says_absent(error) else [str(error)]
    except FileNotFoundError:
        if not places:
            raise
    return places, list(dict.fromkeys(failures))


def _says_absent(error: Exception) -> bool:
    """Whether there is no such split, as opposed to one that is damaged or incomplete."""
    if isinstance(error, FormatError):
        return bool(re.search(r" holds (the|several) s|has no split", str(error)))
    return bool(re.search(r"No (\w+ )?split|No shard has|has no split|download=True", str(error)))


def _open_quietly(path: str, options: dict[str, Any]) -> Place:
    caught: list[str] = []
    with diverted(caught.append):
        place = open_place(path, options)
    place.warnings = caught
    return place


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
