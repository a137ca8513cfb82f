"""A competition's sample submission, whose answers are only placeholders."""

from __future__ import annotations

import os

from batchfeed.sources.tables.labels import DECIMAL
from batchfeed.sources.tables.sheet import LABEL, Choice, Sheet


def is_submission(path: str) -> bool:
    return "submission" in os.path.basename(path).lower()


def score_columns(sheet: Sheet, image: Choice) -> list[int]:
    """The columns beside the ids, if there are several with scores that are to be filled in.

    A table that is not named as a submission shows that by one number in all their cells.
    """
    first = sheet.rows[0].cells
    columns = [c for c, name in enumerate(sheet.header) if name and DECIMAL.fullmatch(first[c])]
    is_named = is_submission(sheet.path)
    if len(columns) < 2 or not (
        is_named or (len(columns) + 1 >= sheet.width and not sheet.called(LABEL))
    ):
        return []
    ids = sheet.roles(image, False, False)[0]
    columns = [column for column in columns if column != ids]
    cells = (row.cells[column] for row in sheet.rows for column in columns)
    are_placeholders = is_named or all(cell == first[columns[0]] for cell in cells)
    return columns if len(columns) > 1 and are_placeholders else []
