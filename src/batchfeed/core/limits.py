"""Limits on the memory and disk space that one file may need, set by environment variables.

The limit on pixels is an option of the sources instead: see `codecs/decoding.py`.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from batchfeed.core.errors import FormatError


class Limit(NamedTuple):
    """An upper bound, with its variable's name. It is pickled with a source, to reach workers."""

    most: int
    unit: str
    variable: str

    def excess(self, what: str) -> FormatError:
        """The error for exceeding the limit. `what` starts the message, as in "a.gz unpacks to"."""
        return FormatError(f"{what} over the limit of {self.most} {self.unit} ({self.variable})")

    def check(self, amount: int, what: str) -> None:
        if amount > self.most:
            raise self.excess(what)


def _limit(variable: str, default: int, unit: str) -> Limit:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal():
        raise ValueError(f"{variable} must be a number of {unit}, not {text!r}")
    return Limit(min(int(text), 1 << 62), unit, variable)


def record() -> Limit:
    """The most bytes of one TFRecord or RecordIO record, or tar sample, headers included."""
    return _limit("BATCHFEED_MAX_RECORD", 1 << 30, "bytes")


def unpacked() -> Limit:
    """The most bytes that one compressed file may unpack to in memory."""
    return _limit("BATCHFEED_MAX_UNPACKED", 1 << 30, "bytes")


def extracted() -> Limit:
    """The most bytes that one archive may unpack to on the disk."""
    return _limit("BATCHFEED_MAX_EXTRACTED", 1 << 42, "bytes")
