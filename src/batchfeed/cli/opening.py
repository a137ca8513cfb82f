"""The one way in which commands take a data set: PATH and the options of its source."""

from __future__ import annotations

import argparse
import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from batchfeed.sources import opening
from batchfeed.sources.base import Source
from batchfeed.sources.format import UnknownOption
from batchfeed.storage import listing

_FLAGS = ("split", "mode", "exif")
_ADVISED = re.compile(r"\b(?:pass|with|and) (?!collate|schema='auto')([a-z_]+)=(?:'?([\w:]+))?")
_WORDS = {"true": True, "false": False, "none": None}


def add_arguments(parser: argparse.ArgumentParser, several: bool = False) -> None:
    parser.add_argument(
        "path",
        nargs="+" if several else None,
        metavar="PATH",
        type=listing.expanded,  # which takes passwords and signatures out of an address
        help="a folder, a file, a quoted glob or a URL, as bf.open takes",
    )
    add = parser.add_argument_group("opening PATH").add_argument
    add("--split", metavar="NAME", help="for data sets that have splits, such as train or val")
    add("--mode", help="how images are decoded: rgb, gray or unchanged; rgb:12 for 12 bits")
    add("--exif", action=argparse.BooleanOptionalAction, help="turn photos upright (the default)")
    add(
        "-O",
        "--option",
        action="append",
        type=_option,
        default=[],
        metavar="NAME=VALUE",
        help="any other option of the source, as in -O binary=True; may be repeated",
    )


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError("expected NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError):
        return name, _WORDS.get(value.lower(), value)


def with_flag(message: str) -> str:
    """A source's advice is in Python's terms; this adds how a command takes it."""
    if not (advised := _ADVISED.search(message)):
        return message
    name, value = advised[1], advised[2] or advised[1].upper()
    if name == "keypoint_pairs":  # an option of the recipes that mirror
        return f"{message} (here: --recipe 'yolo_train({name}=[...])', or an eval recipe)"
    flag = f"--{name} {value}" if name in ("split", "mode") else f"-O {name}={value}"
    return f"{message} (here: {flag})"


@contextmanager
def options(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """The options for `bf.open`. One that it does not take is the user's mistake, and no crash."""
    flags = {name: getattr(arguments, name) for name in _FLAGS}
    given = dict(arguments.option) | {name: v for name, v in flags.items() if v is not None}
    try:
        yield given
    except UnknownOption as error:
        flag = f"--{error.option}" if error.option in _FLAGS else f"the option {error.option}"
        raise ValueError(f"{flag} does not apply to this data set: {error}") from error
    except TypeError as error:
        if not given:
            raise
        raise ValueError(str(error)) from error


def opened(arguments: argparse.Namespace) -> Source:
    with options(arguments) as given:
        return opening.open(arguments.path, **given)
