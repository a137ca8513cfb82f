"""A table's column of run-length masks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

import batchfeed.rle as rle
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.sources.tables.sheet import NOTHING, Sheet

_EXCEL_CELL = 32767  # characters
_SLACK = 4  # pixels by which an outline moves from one line to the next


def read_runs(sheet: Sheet, column: int) -> list[Integers]:
    """Each row's runs, as `rle.parse` gives them."""
    cells, runs = sheet.cells(column), []
    # A longer cell shows that nothing was cut, and a cut one may have ended in a space.
    if (longest := max(map(len, cells))) in (_EXCEL_CELL - 1, _EXCEL_CELL):
        cause = f"the mask has {_EXCEL_CELL} characters, where Excel cuts a cell off"
        cut = [sheet.fault(i, cause) for i, cell in enumerate(cells) if len(cell) == longest]
        raise FormatError.of(*cut, remedy="use the file as it was before Excel saved it")
    faults: list[Fault] = []
    for row, cell in enumerate(cells):
        try:
            runs.append(rle.parse("" if len(cell) < 5 and cell.lower() in NOTHING else cell))
        except FormatError as cause:
            faults.append(sheet.fault(row, str(cause)))
    if faults:
        raise FormatError.of(*faults)
    return runs


def united(parts: list[Integers]) -> Integers:
    """The runs that cover all those of several masks."""
    if len(parts) == 1:
        return parts[0]
    runs = np.concatenate(parts)
    if not len(runs):
        return runs
    starts, ends = np.sort(runs[:, 0]), np.sort(runs[:, 1])
    gaps = starts[1:] > ends[:-1]
    return np.stack([starts[np.r_[True, gaps]], ends[np.r_[gaps, True]]], axis=1)


def evident_order(masks: Iterable[tuple[Array, Integers]]) -> str | None:
    """The order that the runs and sizes of some masks show beyond doubt, if any.

    An outline goes on in the next line, so most runs have another that starts about one line
    later. That gives the line's length, which says nothing if the picture is nearly square.
    """
    total, continued = 0, dict.fromkeys(rle.ORDERS, 0)
    for runs, (height, width) in masks:
        if abs(height - width) <= 2 * _SLACK:
            continue
        starts = runs[:, 0]
        total += len(starts)
        for order, line in (("rows", width), ("columns", height)):
            low = np.searchsorted(starts, starts + max(line - _SLACK, 1))
            high = np.searchsorted(starts, starts + line + _SLACK, "right")
            continued[order] += int((high > low).sum())
    worse, better = sorted(continued, key=continued.__getitem__)
    is_clear = continued[better] >= max(8, total / 3, 5 * continued[worse])
    return better if is_clear else None
