"""Where a table's header is, and what its columns are for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.sources.segmentation.lookup import Lookup
from batchfeed.sources.segmentation.names import some
from batchfeed.sources.tables.rows import Row, read_rows, whole_number
from batchfeed.storage import listing

# Headers, without case, spaces and punctuation.
_IMAGE = re.compile(r"(?:image|img|file|picture|photo)?(?:id|name|path|file|filename)?|fname")
_LABEL = re.compile(r"(?:label|class|category|target)(?:s|es|id|name|index)?")
_MASK = re.compile(r"(?:mask)?rle(?:mask)?|mask|encodedpixels|segmentation")
_REMARK = re.compile(r"(?:note|remark|comment)s?")

_RUNS = re.compile(r"[0-9]+ +[0-9]+(?: +[0-9]+ +[0-9]+)*")
_SAMPLED = 200  # rows that a guess looks at
NOTHING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})

Choice = str | int | None  # a column's name or position; None guesses, and False is no column


def _word(header: str) -> str:
    return re.sub(r"[\W_]+", "", header).lower()


def lists_images(path: str, root: str) -> bool:
    """Whether a file is clearly about the images in `root`, and no log that lies beside them."""
    try:
        cells = [cell for row in read_rows(path)[:_SAMPLED] for cell in row.cells]
    except FormatError:
        return False
    if not any(_word(cell) and _IMAGE.fullmatch(_word(cell)) for cell in cells[:50]):
        cells = [cell for cell in cells if listing.has_extension(cell, EXTENSIONS)]
    return bool(cells) and any(map(Lookup(root).find, cells))


class Sheet:
    """The rows of a table of images, below any titles and the header.

    `named` are headers that the caller expects.
    """

    def __init__(self, path: str, lookup: Lookup, named: Iterable[Choice] = ()) -> None:
        self.path = path
        self._lookup = lookup
        self._named = {_word(name) for name in named if isinstance(name, str)}
        rows = read_rows(path)
        place = self._find_header(rows)
        self.header = [] if place is None else rows[place].cells
        body = rows if place is None else rows[place + 1 :]
        # Files that were joined end to end repeat their header.
        self.rows = [row for row in body if row.cells != self.header]
        if not self.rows:
            raise FormatError(f"{path} has no rows of data")
        self.width = len(self.header) or max(len(row.cells) for row in self.rows)
        for row in self.rows:
            if len(row.cells) > self.width:
                raise FormatError(
                    f"{path}, line {row.line}: {len(row.cells)} cells, but the header has "
                    f"{self.width} ({some(self.header)})"
                )
            row.cells.extend([""] * (self.width - len(row.cells)))
        self._sample = self.rows[:: -(-len(self.rows) // _SAMPLED)]

    def _find_header(self, rows: list[Row]) -> int | None:
        """It lies above the first row that names an image, but so may rows that name lost ones."""
        above: list[list[str]] = []
        for row in rows[:_SAMPLED]:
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
            word in self._named or any(kind.fullmatch(word) for kind in (_IMAGE, _LABEL, _MASK))
            for word in words
        ) * (not any(listing.has_extension(cell, EXTENSIONS) for cell in cells))

    def name(self, column: int) -> str:
        """A column as the options take it."""
        return repr(self.header[column] if self.header and self.header[column] else column)

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def at(self, row: int) -> str:
        return f"{self.path}, line {self.rows[row].line}"

    def roles(
        self, image: Choice, label: Choice, mask: Choice
    ) -> tuple[int, int | None, int | None]:
        """The columns of the images, the labels and the masks."""
        chosen = {"image": image, "label": label, "mask": mask}
        given = {
            option: self._position(option, choice)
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
        runs = [c for c in range(self.width) if c not in given.values() and self._holds_runs(c)]
        if mask is None and runs:
            given["mask"] = self._one("mask", self._called(_MASK, runs) or runs)
        free = [c for c in free if c not in runs and not self._called(_REMARK, [c])]
        if label is None:
            labels = self._called(_LABEL, free)
            if not labels and not runs and "mask" not in given:
                labels = [c for c in free if c not in self._called(_IMAGE, free)] or free
            if labels:
                given["label"] = self._one("label", labels)
        return given["image"], given.get("label"), given.get("mask")

    def _position(self, option: str, choice: str | int) -> int:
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

    def _called(self, kind: re.Pattern[str], columns: list[int]) -> list[int]:
        words = {column: _word(self.header[column]) for column in columns if self.header}
        return [column for column, word in words.items() if word and kind.fullmatch(word)]

    def _one(self, option: str, columns: list[int]) -> int:
        if len(columns) > 1:
            names = [self.name(column) for column in columns]
            neither = f", or {option}=False for none" * (option != "image")
            raise ValueError(
                f"{self.path} has several columns that could be the {option} ({some(names)}); "
                f"pass one, as in {option}={names[0]}{neither}"
            )
        return columns[0]

    def _image_column(self, free: list[int]) -> int:
        found = {c: [self._lookup.find(row.cells[c]) for row in self._sample] for c in free}
        columns = [column for column in free if any(found[column])]
        if not columns:
            raise FileNotFoundError(
                f"no column of {self.path} (line {self.rows[0].line}: "
                f"{some([cell[:40] for cell in self.rows[0].cells])}) names the images in "
                f"{self._lookup.root} ({some(self._lookup.names)})"
            )
        # Row numbers and labels can be the stems of numbered files by chance.
        spelled = [c for c in columns if listing.has_extension(self.rows[0].cells[c], EXTENSIONS)]
        columns = spelled or columns
        columns = self._called(_IMAGE, columns) or columns
        return self._one(
            "image", [c for c in columns if found[c] != found[columns[0]] or c == columns[0]]
        )

    def _holds_runs(self, column: int) -> bool:
        if self._called(_LABEL, [column]):
            return False
        cells = [cell for cell in self.cells(column) if cell.lower() not in NOTHING][:20]
        if self._called(_MASK, [column]):  # "mask" may also say whether a face wears one
            return (
                not cells
                or any(re.match(r"[0-9]+\s+[0-9]", cell) for cell in cells)
                or ("rle" in _word(self.header[column]) or "pixels" in _word(self.header[column]))
            )
        return 2 * sum(bool(_RUNS.fullmatch(cell)) for cell in cells) > len(cells)


def _is_data(cell: str) -> bool:
    is_numeric = whole_number(cell) is not None or _RUNS.fullmatch(cell) is not None
    return is_numeric or listing.has_extension(cell, EXTENSIONS)
