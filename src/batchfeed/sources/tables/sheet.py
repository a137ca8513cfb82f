"""Where a table's header is, and what its columns are for."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.delimited import Row, read_rows, whole_number
from batchfeed.sources.documents import parse_each, parse_json
from batchfeed.sources.names import some
from batchfeed.sources.splits import in_order, role_of
from batchfeed.sources.tables.lookup import ImageLookup
from batchfeed.sources.text import read_lines
from batchfeed.storage import listing

# Headers, without case, spaces and punctuation.
_IMAGE = re.compile(
    r"(?:image|img|file|picture|photo)?(?:id|name|path|file|filename)?|fname|idcode"
)
LABEL = re.compile(r"(?:label|class|category|target)(?:s|es|id|name|index)?")
_MASK = re.compile(
    r"(?:mask)?rle(?:mask)?|mask(?:s|path|file|name|filename)?|encodedpixels|segmentation"
)
_REMARK = re.compile(r"(?:note|remark|comment)s?|width|height")
CAPTION = re.compile(r"(?:text|caption|prompt)s?")
SPLIT = re.compile(r"split|(?:sub|data)?set|usage|phase|partition")

_RUNS = re.compile(r"[0-9]+ +[0-9]+(?: +[0-9]+ +[0-9]+)*")
TABLES = (".csv", ".tsv", ".jsonl")
SAMPLED = 200  # rows that a guess looks at
NOTHING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})

# A column's name or position. None guesses, and False is no column.
Choice: TypeAlias = str | int | None
LIST_MARK = "\x1f"  # follows each item of a cell that was a list


def _word(header: str) -> str:
    return re.sub(r"[\W_]+", "", header).lower()


def rows_in(path: str, encoding: str | None = None, limit: int | None = None) -> list[Row]:
    """The rows of delimited text, or of JSON Lines, whose keys become the header."""
    if not path.lower().endswith(".jsonl"):
        return read_rows(path, encoding, limit)
    lines = list(read_lines(path, encoding).items())[:limit]
    records = parse_each(path, "line {}", lines, _record)
    header = list(dict.fromkeys(name for record in records for name in record))
    cells = ([_cell(record.get(name)) for name in header] for record in records)
    return [Row(0, header), *map(Row, (number for number, _ in lines), cells)]


def _record(line: str) -> dict[str, Any]:
    try:
        return {**parse_json(line)}
    except (ValueError, TypeError):
        raise FormatError("expected a JSON object") from None


def rows_of_frame(frame: Any) -> list[Row]:
    """The header and the rows of a data frame, or of a dict of columns."""
    if not isinstance(frame, Mapping) and not hasattr(frame, "columns"):
        raise TypeError(f"expected a path, a data frame or a dict of columns, not {frame!r:.80}")
    levels = set(getattr(getattr(frame, "index", None), "names", ())) - {None}
    if levels and levels.isdisjoint(frame.columns):  # pandas keeps ids there
        frame = frame.reset_index()
    names = list(
        frame if isinstance(frame, Mapping) else getattr(frame, "column_names", frame.columns)
    )
    columns = [map(_cell, np.asarray(frame[name], object)) for name in names]
    rows = [Row(row, list(cells)) for row, cells in enumerate(zip(*columns, strict=True))]
    return [Row(-1, list(map(str, names))), *rows]


def _cell(value: Any) -> str:
    if isinstance(value, (list, tuple, np.ndarray)):
        return "".join(_cell(item) + LIST_MARK for item in value)
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    text = str(value).strip()
    return "" if not isinstance(value, str) and text in ("None", "nan", "<NA>", "NaT") else text


def lists_images(rows: list[Row], root: str) -> bool:
    """Whether rows are clearly about the images in `root`, and no log that lies beside them."""
    cells = [cell for row in rows for cell in row.cells]
    if not any(_word(cell) and _IMAGE.fullmatch(_word(cell)) for cell in cells[:50]):
        cells = [cell for cell in cells if listing.has_extension(cell, EXTENSIONS)]
    if any(
        listing.isfile(f"{root}/{c}") for c in cells[:50] if listing.has_extension(c, EXTENSIONS)
    ):
        return True
    return bool(cells) and any(map(ImageLookup(root).find, cells))


def cells_under(rows: list[Row], header: re.Pattern[str] | str) -> list[str]:
    """The cells below the first cell that fits `header`, in rows that are no `Sheet` yet."""
    kind = re.compile(re.escape(_word(header))) if isinstance(header, str) else header
    for place, row in enumerate(rows[:SAMPLED]):
        for column, name in enumerate(row.cells):
            if kind.fullmatch(_word(name)):
                below = (one.cells for one in rows[place + 1 :] if one.cells != row.cells)
                return [cells[column] for cells in below if column < len(cells)]
    return []


def splits_in(path: str, encoding: str | None) -> list[str]:
    """The splits that a column of a table names, if it has such a column."""
    if not any(map(role_of, cells_under(rows_in(path, encoding, SAMPLED), SPLIT))):
        return []
    return in_order({cell.lower() for cell in cells_under(rows_in(path, encoding), SPLIT)} - {""})


class Sheet:
    """The rows of a table of images, below any titles and the header.

    Args:
        path: The file, or None for a data frame, whose first row is its header.
        rows: All its rows.
        lookup: The images that the rows may name.
        named: Headers that the caller expects.
    """

    def __init__(
        self, path: str | None, rows: list[Row], lookup: ImageLookup, named: Iterable[Choice] = ()
    ) -> None:
        self.path, self.unit = (path, "line") if path else ("the data frame", "row")
        self._lookup = lookup
        self._named = {_word(name) for name in named if isinstance(name, str)}
        place = 0 if rows and rows[0].line < 1 else self._find_header(rows)
        self.header = [] if place is None else rows[place].cells
        body = rows if place is None else rows[place + 1 :]
        # Files that were joined end to end repeat their header.
        self.rows = [row for row in body if row.cells != self.header]
        if not self.rows:
            raise FormatError.of(Fault(self.path, "it has no rows of data"))
        self.width = len(self.header) or max(len(row.cells) for row in self.rows)
        self._words = list(map(_word, self.header)) or [""] * self.width
        for number, row in enumerate(self.rows):
            if len(row.cells) > self.width:
                has = f"the header has {self.width} ({some(self.header)})"
                raise FormatError.of(self.fault(number, f"{len(row.cells)} cells, but {has}"))
            row.cells.extend([""] * (self.width - len(row.cells)))
        self._sample = self.rows[:: -(-len(self.rows) // SAMPLED)]

    def _find_header(self, rows: list[Row]) -> int | None:
        """The header's place among the rows above the first that names an existing image."""
        above: list[list[str]] = []
        for row in rows[:SAMPLED]:
            if self._familiar(row.cells) < 1 and any(map(self._lookup.find, row.cells)):
                break
            above.append(row.cells)
        places = range(len(above))
        best = max(places, key=lambda i: (self._familiar(above[i]), len(above[i]), i), default=None)
        if best is None or self._familiar(above[best]):
            return best
        below = {cell for row in rows[len(above) :] for cell in row.cells} - {""}
        width = max(len(row.cells) for row in rows)
        for place, cells in enumerate(above):
            if len(cells) == width and not any(_is_data(c) or c in below for c in cells):
                return place
        return None

    def _familiar(self, cells: list[str]) -> int:
        """How many of the cells are headers that are expected, or usual."""
        words = filter(None, map(_word, cells))
        return sum(
            word in self._named or any(kind.fullmatch(word) for kind in (_IMAGE, LABEL, _MASK))
            for word in words
        ) * (not any(listing.has_extension(cell, EXTENSIONS) for cell in cells))

    def name(self, column: int) -> str:
        """A column as the options take it."""
        return repr(self.header[column] if self.header and self.header[column] else column)

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def fault(self, row: int, cause: str, kind: str = "unreadable") -> Fault:
        return Fault(self.path, cause, f"{self.unit} {self.rows[row].line}", kind)

    def called(self, kind: re.Pattern[str], among: Iterable[int] | None = None) -> list[int]:
        """The columns with such a header."""
        columns = range(self.width) if among is None else among
        return [c for c in columns if self._words[c] and kind.fullmatch(self._words[c])]

    def split_column(self) -> int | None:
        """The one that says "train", "val" or "test" for each row."""
        return next((c for c in self.called(SPLIT) if any(map(role_of, self.cells(c)))), None)

    def roles(
        self, image: Choice, label: Choice, mask: Choice
    ) -> tuple[int, int | None, int | None]:
        """The columns of the images, the labels and the masks."""
        chosen = {"image": image, "label": label, "mask": mask}
        given = {
            option: self.position(option, choice)
            for option, choice in chosen.items()
            if choice is not None and (choice is not False or option == "image")
        }
        if len(set(given.values())) < len(given):
            raise ValueError(f"image, label and mask must be different columns, not {chosen}")
        # A column without a header among others that have one numbers the rows.
        free = [c for c in range(self.width) if c not in given.values() and any(self.cells(c))]
        free = [c for c in free if not self.header or self.header[c]]
        if image is None:
            given["image"] = self._image_column(free)
        free = [column for column in free if column != given["image"]]
        runs = [c for c in range(self.width) if c not in given.values() and self._holds_masks(c)]
        if mask is None and runs:
            given["mask"] = self._one("mask", self.called(_MASK, runs) or runs)
        asides = [*runs, *self.called(_REMARK), *self.called(CAPTION), self.split_column()]
        free = [column for column in free if column not in asides]
        if label is None:
            labels = self.called(LABEL, free)
            if not labels and not runs and "mask" not in given:
                labels = [c for c in free if c not in self.called(_IMAGE, free)] or free
            if labels:
                given["label"] = self._one("label", labels)
        return given["image"], given.get("label"), given.get("mask")

    def position(self, option: str, choice: str | int) -> int:
        if isinstance(choice, bool) or not isinstance(choice, (str, int)):
            raise TypeError(f"{option} must be a column's name or position, not {choice!r}")
        if isinstance(choice, int):
            found = [choice] if 0 <= choice < self.width else []
        else:
            found = [c for c, name in enumerate(self.header) if name == choice] or [
                c for c, name in enumerate(self.header) if _word(name) == _word(choice)
            ]
        if len(found) != 1:
            columns = ", ".join(map(self.name, range(self.width)))
            raise ValueError(
                f"{option}={choice!r} must name one column of {self.path}, which has {columns}"
            )
        return found[0]

    def _one(self, option: str, columns: list[int]) -> int:
        if len(columns) > 1:
            names = [self.name(column) for column in columns]
            neither = f", or {option}=False for none" * (option != "image")
            neither = ", a list of them for several numbers" * (option == "label") + neither
            raise ValueError(
                f"{self.path} has several columns that could be the {option} ({some(names)}); "
                f"pass one, as in {option}={names[0]}{neither}"
            )
        return columns[0]

    def _image_column(self, free: list[int]) -> int:
        found = {c: [self._lookup.find(row.cells[c]) for row in self._sample] for c in free}
        columns = [c for c in free if any(found[c]) and c not in self.called(LABEL)]
        # Row numbers and labels can be the stems of numbered files by chance.
        first, titled = self.rows[0].cells, self.called(_IMAGE, free)
        spelled = [c for c in free if listing.has_extension(first[c], EXTENSIONS)]
        worded = [c for c in free if whole_number(first[c]) is None]
        if any(c in spelled + titled and c not in self.called(_MASK) for c in worded):
            columns = [c for c in columns if c in worded + titled]
        if not columns:
            raise FileNotFoundError(
                f"no column of {self.path} ({self.unit} {self.rows[0].line}: "
                f"{some([cell[:40] for cell in self.rows[0].cells])}) names the images in "
                f"{self._lookup.root} ({some(self._lookup.names)}); pass their folder as `root`, "
                "or their column as `image`"
            )
        columns = [c for c in columns if c in spelled] or columns
        columns = [c for c in columns if c not in self.called(_MASK)] or columns
        columns = self.called(_IMAGE, columns) or columns
        return self._one(
            "image", [c for c in columns if found[c] != found[columns[0]] or c == columns[0]]
        )

    def _holds_masks(self, column: int) -> bool:
        if self.called(LABEL, [column]):
            return False
        cells = [cell for cell in self.cells(column) if cell.lower() not in NOTHING][:20]
        if self.called(_MASK, [column]):  # "mask" may also say whether a face wears one
            return (
                not cells
                or listing.has_extension(cells[0], EXTENSIONS)
                or any(re.match(r"[0-9]+\s+[0-9]", cell) for cell in cells)
                or any(word in self._words[column] for word in ("rle", "pixels"))
            )
        return 2 * sum(bool(_RUNS.fullmatch(cell)) for cell in cells) > len(cells)


def _is_data(cell: str) -> bool:
    is_numeric = whole_number(cell) is not None or _RUNS.fullmatch(cell) is not None
    return is_numeric or listing.has_extension(cell, EXTENSIONS)
