"""What the commands share: argument types and safe text."""

from __future__ import annotations

import argparse
from collections.abc import Callable


def printable(text: str) -> str:
    """File names can hold escape codes and bytes that are not text; these are spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer
