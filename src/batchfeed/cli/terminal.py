"""What the commands share: argument types and safe text."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterable
from typing import Any

from batchfeed.workers.cpus import default_workers


def printable(text: str) -> str:
    """File names can hold escape codes and bytes that are not text; these are spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=at_least(0),
        default=default_workers(),
        metavar="N",
        help="threads (default: the usable CPUs, here %(default)s)",
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def form_text(form: dict[str, Any]) -> str:
    """A field's dtype and shape, with ? for an axis that differs from sample to sample."""
    axes = ", ".join("?" if length is None else str(length) for length in form["shape"])
    return f"{form['dtype']} ({axes})" if axes else str(form["dtype"])


def table(rows: Iterable[tuple[str, str]]) -> list[str]:
    """Names and texts, with the texts lined up."""
    cells = [(printable(name), text) for name, text in rows]
    width = max((len(name) for name, _ in cells), default=0)
    return [f"{name:<{width}}  {text}" for name, text in cells]


def show(
    arguments: argparse.Namespace,
    report: dict[str, Any],
    lines: Callable[[dict[str, Any]], Iterable[str]],
) -> None:
    """Print a command's result: as JSON if that is asked for, and else as its `lines`."""
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print("\n".join(printable(line).rstrip() for line in lines(report)))
