"""A competition's sample submission, whose answers are only placeholders."""

from __future__ import annotations

import os

from batchfeed.sources.tables.labels import DECIMAL
from batchfeed.sources.tables.sheet import LABEL, Sheet


def is_submission(path: str) -> bool:
    return "submission" in os.path.basename(path).lower()


def score_columns(sheet: Sheet) -> list[int]:
    """The columns after the ids, if there are several and all hold scores that are to be filled in.

    A table that is not named as a submission shows that by one number in all those cells.
    """
    columns = [column for column, name in enumerate(sheet.header) if name][1:]
    cells = (row.cells[column] for row in sheet.rows for column in columns)
    if len(columns) < 2 or not DECIMAL.fullmatch(example := sheet.rows[0].cells[columns[0]]):
        return []
    if is_submission(sheet.path):
        return columns if all(map(DECIMAL.fullmatch, set(cells))) else []
    return columns if not sheet.called(LABEL) and all(cell == example for cell in cells) else []
