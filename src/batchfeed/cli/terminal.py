"""What the commands share: argument types and safe text."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any, TypeAlias

from batchfeed.workers.cpus import default_workers

# What a command gives: a report for --json, and the lines that say the same to a reader.
Result: TypeAlias = tuple[dict[str, Any], Iterable[str]]


def printable(text: str) -> str:
    """File names can hold escape codes and bytes that are not text; these are spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def add_number(
    parser: Any, flags: str, help: str, default: int | None = None, least: int = 1, unit: str = "N"
) -> None:
    """An option that takes a whole number."""

    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    help += "" if default is None else f" (default: {default})"
    parser.add_argument(*flags.split(), type=integer, default=default, metavar=unit, help=help)


def add_workers(parser: argparse.ArgumentParser) -> None:
    add_number(parser, "--workers", "threads, as a rule one for each CPU", default_workers(), 0)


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
