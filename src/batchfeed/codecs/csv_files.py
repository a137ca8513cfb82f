"""Writing a CSV file that is to be handed in, and may be opened in a spreadsheet."""

from __future__ import annotations

import csv
import gzip
import io
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from batchfeed.storage import listing
from batchfeed.storage.derived import atomic

_FORMULA = re.compile(r"\s*[-+=@]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def write_csv(
    path: listing.Path, header: Sequence[str], rows: Iterable[Sequence[Any]], allow_formulas: bool
) -> int:
    """Write the rows as they come, and return how many there were.

    The file appears once it is complete, and is compressed if its name ends in ".gz". Text that a
    spreadsheet would run is refused, since escaping it would change what a grader reads.
    """
    target = os.path.realpath(listing.absolute(path))
    if not os.path.isdir(os.path.dirname(target)):
        raise listing.not_found("No such folder", os.path.dirname(target))
    if os.path.exists(target) and not os.path.isfile(target):
        raise ValueError(f"{target} is not a regular file")

    def line(values: Sequence[Any]) -> bytes:
        cells = list(map(str, values))
        for cell in () if allow_formulas else filter(_FORMULA.match, cells):
            if not _NUMBER.fullmatch(cell):
                raise ValueError(
                    f"a spreadsheet would run {cell!r} as a formula; "
                    "pass allow_formulas=True to write it as it is"
                )
        # The writer quotes only the line breaks that its terminator holds.
        csv.writer(text := io.StringIO(), lineterminator="\r\n").writerow(cells)
        return text.getvalue()[:-2].encode() + b"\n"

    count = 0
    with atomic(target) as file, ExitStack() as stack:
        sink: Any = file
        if os.fspath(path).endswith(".gz"):
            sink = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        sink.write(line(header))
        for row in rows:
            sink.write(line(row))
            count += 1
    return count
