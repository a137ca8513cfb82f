"""The limits on what a file may ask for. Each is set by an environment variable.

The limit on pixels is an option of the sources instead: see `codecs/decoding.py`.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from batchfeed.core.errors import FormatError


class Limit(NamedTuple):
    """It is a plain value, so a source takes its limits along to workers on other hosts."""

    most: int
    unit: str
    variable: str

    def excess(self, what: str) -> FormatError:
        """The error for too much. `what` starts its sentence, as "a.gz unpacks to" does."""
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
    """Of a TFRecord or RecordIO record, or of a sample in a tar file, with its framing."""
    return _limit("BATCHFEED_MAX_RECORD", 1 << 30, "bytes")


def unpacked() -> Limit:
    """Of what one compressed file becomes in memory."""
    return _limit("BATCHFEED_MAX_UNPACKED", 1 << 30, "bytes")


def extracted() -> Limit:
    """Of what one archive becomes on the disk."""
    return _limit("BATCHFEED_MAX_EXTRACTED", 1 << 42, "bytes")
