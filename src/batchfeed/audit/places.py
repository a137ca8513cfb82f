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
from batchfeed.storage import listing

_SPLITS = (("train", "training"), ("val", "valid", "validation", "eval"), ("test", "testing"))
_ABSENT = re.compile(r" holds (the|several) s|[Nn]o (\w+ )?split|No shard has|download=True")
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
        if not (
            _is_plain_folders(error)
            and isinstance(split, str)
            and listing.isdir(os.path.join(path, split))
        ):
            raise
    path, options = os.path.join(path, split), {k: v for k, v in options.items() if k != "split"}
    return Place(_open(path, options), path, options, split)


def _is_plain_folders(error: Exception) -> bool:
    """Where another source takes no split, a folder such as `train` is only a part of its data."""
    if isinstance(error, Inapplicable):
        return error.option == "split" and str(error.__cause__).startswith("ImageFolder.")
    return " holds the splits " in str(error)


def _open(path: str, options: dict[str, Any]) -> Source:
    try:
        return opening.open(path, **options)
    except TypeError as error:
        if (refused := _REFUSED.search(str(error))) and refused[3] in options:
            raise Inapplicable(refused[3], path) from error
        if options:  # one of them has the wrong type
            raise ValueError(str(error)) from error
        raise


def find_places(path: str, options: dict[str, Any]) -> tuple[list[Place], list[Exception]]:
    """The usual splits of a data set, then what it opens as without one; and what would not open.

    Places may overlap. Warnings are kept with their place, and not shown.
    """
    places: list[Place] = []
    failures: list[Exception] = []
    for names in () if options.keys() & {"split", "splits"} else _SPLITS:
        for name in names:
            try:
                places.append(_open_quietly(path, {**options, "split": name}))
            except (FormatError, FileNotFoundError) as error:
                if _says_absent(error):
                    continue
                failures.append(error)
            except ValueError:
                continue
            break
    try:
        whole = _open_quietly(path, options)
    except (FormatError, FileNotFoundError) as error:
        if not places:
            raise (failures[0] if failures and _says_absent(error) else error) from None
        failures += [] if _says_absent(error) else [error]
    else:
        # A lone folder called "train" may well be a class.
        is_class = len(places) == 1 and places[0].path != path
        places = [whole] if is_class else [*places, whole]
    return places, list({str(error): error for error in failures}.values())


def _says_absent(error: Exception) -> bool:
    """Whether there is no such split, as opposed to one that is damaged or incomplete."""
    if isinstance(error, FileNotFoundError) and error.filename and listing.exists(error.filename):
        return True  # it names the place where it looked
    return bool(_ABSENT.search(str(error)))


def text_of(error: Exception) -> str:
    """Without the number and the quotes that an OSError adds."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if not error.filename:
        return error.strerror
    if error.strerror.endswith((" in", " under", " at")):
        return f"{error.strerror} {error.filename}"
    return f"{error.filename}: {error.strerror}"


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
