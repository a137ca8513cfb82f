"""Hugging Face's image folders whose metadata holds boxes, further pictures or prose."""

from __future__ import annotations

import ast
import copy
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.columnar.arrow_files import ParquetFiles
from batchfeed.sources.columnar.base import ColumnSource, Values
from batchfeed.sources.columnar.fields import Choice, ColumnType
from batchfeed.sources.columnar.format import ColumnFormat
from batchfeed.sources.columnar.groups import DataFiles, Groups
from batchfeed.sources.delimited import read_rows
from batchfeed.sources.documents import parse_json
from batchfeed.sources.format import Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import role_in, sibling_splits, split_folders
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.tables.sheet import CAPTION, LABEL, SAMPLED, rows_in
from batchfeed.sources.text import read_lines
from batchfeed.storage import listing as store
from batchfeed.storage.files import read_files
from batchfeed.storage.listing import Path

_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_FILE = re.compile(r"(?:(.+)_)?file_name")
# What `Table` would not read: boxes in a list, or a second picture.
_BEYOND_TABLE = re.compile(rb"""(?i)(b?box(es)?)["']+\s*:\s*(\[|array)|\w_file_name""")


class ImageMetadata(ColumnSource):
    """The images that a metadata file lists under `file_name`, with its other columns as fields.

    Args:
        path: `metadata.jsonl`, `metadata.csv` or `metadata.parquet`, or a folder whose folders
            each have one.
        folder: Keeps the images in this one of the folders beside it.
        encoding: As for `Table`.
        columns, box_format, classes, binary, mode, exif, max_pixels: As for `Parquet`.
    """

    def __init__(
        self,
        path: Path,
        folder: str | None = None,
        *,
        columns: Choice = None,
        box_format: str | None = None,
        classes: Sequence[str] | None = None,
        binary: bool | None = None,
        encoding: str | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        decoding, self._encoding = Decoding(mode, exif, max_pixels), encoding
        with self.opening(storage_options):
            self._open(store.absolute(path), folder)
            self._adopt(self._stored, columns, decoding, classes, box_format, binary)
        if self._objects:
            self._refuse_rows_for_boxes(self._objects.paths["boxes"][0])

    def _refuse_rows_for_boxes(self, column: str) -> None:
        """With a row for each box, every sample would lack most of its image's objects."""
        firsts: dict[str, int] = {}
        for row, name in enumerate(self._cells[self._first]):
            first, cells = firsts.setdefault(name, row), self._cells[column]
            if name and cells[first] != cells[row]:
                path, line = self._lines[row]
                cause = f"{name} has other boxes in line {self._lines[first][1]}"
                fault = Fault(path, cause, f"line {line}")
                raise FormatError.of(fault, remedy="list all of an image's boxes in one row")

    def _open(self, path: str, folder: str | None = None) -> None:
        self._path, is_folder = path, store.isdir(path)
        self._root = path if is_folder else os.path.dirname(path)
        self.files = _files_of(Listing.of(path)) if is_folder else [path]
        rows = {
            (file, line): row
            for file in self.files
            for line, row in _rows_in(file, self._encoding).items()
        }
        names = dict.fromkeys(name for row in rows.values() for name in row)
        pictures = {name: found[1] or "image" for name in names if (found := _FILE.fullmatch(name))}
        if not pictures:
            raise FormatError.of(Fault(path, "it has no column file_name"))
        first = "file_name" if "file_name" in pictures else next(iter(pictures))
        for (file, _), row in rows.items():
            below = os.path.dirname(file)[len(self._root) :].lstrip("/")
            row |= {name: _inside(below, row.get(name)) for name in pictures}
        if folder is not None:
            rows = {n: row for n, row in rows.items() if row[first].startswith(f"{folder}/")}
        self._lines, self._first = list(rows), pictures[first]
        self._groups = Groups([0], [len(rows)])
        self._cells: dict[str, list[Any]] = {}
        self._stored = stored = dict[str, ColumnType]()
        for name in (name for name in names if name not in pictures.values()):
            own = pictures.get(name, name)
            self._cells[own] = cells = [row.get(name) for row in rows.values()]
            stored[own] = ColumnType("picture") if name in pictures else ColumnType.like(cells)

    def _places(self, indices: Integers) -> list[tuple[str, int]]:
        return [self._lines[index] for index in indices.tolist()]

    def _keys(self, indices: Integers) -> list[str]:
        return self._paths(self._first, indices)

    def _paths(self, name: str, indices: Integers) -> list[str]:
        return [os.path.join(self._root, self._cells[name][index]) for index in indices.tolist()]

    def _split_places(self) -> list[str]:
        places = sibling_splits(self._path)
        return [one for one in places if not store.isdir(one) or _files_of(Listing.of(one))]

    def _values(self, indices: Integers, names: list[str], executor: Executor) -> Values:
        values: Values = {}
        for name in names:
            values[name] = cells = copy.deepcopy([self._cells[name][i] for i in indices.tolist()])
            if self._stored[name].type == "picture":
                cause = f"its metadata names no file in its folder as the {name}"
                refuse(np.array([not cell for cell in cells]), lambda _: FormatError(cause))  # noqa: B023
                paths = self._paths(name, indices)
                values[name] = read_files(paths, executor, self._decoding.max_bytes)
        return values


def _inside(folder: str, name: Any) -> str:
    """A name joined to its folder, or nothing if it leads out of that."""
    path = os.path.normpath(name.strip().replace("\\", "/")) if isinstance(name, str) else "."
    return (
        "" if path.startswith(("/", "../")) or path in (".", "..") else os.path.join(folder, path)
    )


def _rows_in(path: str, encoding: str | None) -> dict[int, dict[str, Any]]:
    """By the number of their line, or of their row in a Parquet file."""
    if path.lower().endswith(".parquet"):
        table = ParquetFiles(DataFiles([path]))
        groups, names = range(len(table.groups.counts)), table.schemas[0].names
        batches = (batch for group in groups for batch in table.batches(group, names))
        return dict(enumerate(row for batch in batches for row in batch.to_pylist()))
    if path.lower().endswith(".csv"):
        lines = read_rows(path, encoding)
        top = next((n for n, row in enumerate(lines) if any(map(_is_file, row.cells))), len(lines))
        header = [
            c.lower().replace(" ", "_") if _is_file(c) else c
            for row in lines[top : top + 1]
            for c in row.cells
        ]
        return {
            line: {
                name: _parsed(name, cell) for name, cell in zip(header, cells, strict=False) if name
            }
            for line, cells in lines[top + 1 :]
        }
    rows = {}
    for line, text in read_lines(path, encoding).items():
        try:
            rows[line] = {**parse_json(text)}
        except (ValueError, TypeError):
            raise FormatError.of(Fault(path, "expected a JSON object", f"line {line}")) from None
    return rows


def _is_file(header: str) -> bool:
    return bool(_FILE.fullmatch(header.lower().replace(" ", "_")))


def _parsed(name: str, cell: str) -> Any:
    """A cell holds JSON, or what pandas writes for lists and dicts. Captions stay text."""
    if re.fullmatch(r"(?i)(text|caption|prompt)s?", name) or _is_file(name):
        return cell
    if re.match(r"[-0-9[{]", cell):
        for parse in (parse_json, ast.literal_eval)[: 1 + (cell[0] in "[{")]:
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return parse(cell)
    return cell or None


class MetadataFormat(ColumnFormat):
    """A folder with such a file. `Table` reads those that hold only labels and captions."""

    def claim(self, listing: Listing, options: Options) -> float:
        if options.keys() & {"root", "image", "label", "mask"}:
            return False
        if not (path := _file_in(listing)):
            files = _files_of(listing)
            return 0.25 * bool(files and any(map(_is_file, _first_row(files[0], options))))
        if path.lower().endswith(".parquet"):
            return 0.95 * any(map(_is_file, ParquetFiles(DataFiles([path])).schemas[0].names))
        head = listing.head(os.path.basename(path) if listing.is_folder else path, 1 << 16)
        is_listed = re.search(rb"(?i)\b(b?box(es)?)\b.*\n(?s:.*)\[\[", head)
        if not re.search(rb"(?i)file[_ ]name", head):
            return False
        is_beyond = _BEYOND_TABLE.search(head) or is_listed
        return 0.95 * bool(is_beyond or _has_prose(path, options.get("encoding")))

    def stored_splits(self, listing: Listing, options: Options) -> list[str]:
        return split_folders(listing)

    def open_stored(self, listing: Listing, split: str | None, options: Options) -> ImageMetadata:
        return build(ImageMetadata, _file_in(listing) or listing.path, split, **options)


def _has_prose(path: str, encoding: str | None) -> bool:
    """Whether a column holds captions under a name that `Table` does not know for those."""
    try:
        rows = [row.cells for row in rows_in(path, encoding, SAMPLED)]
    except FormatError:
        return False
    return any(
        len(set(cells)) > max(len(cells) / 2, 1)
        and 2 * sum(cell.count(" ") > 2 for cell in cells) > len(cells)
        for name, *cells in zip(*rows, strict=False)
        if not (_is_file(name) or CAPTION.fullmatch(name.lower()) or LABEL.fullmatch(name.lower()))
    )


def _first_row(path: str, options: Options) -> dict[str, Any]:
    with suppress(FormatError):
        return next(iter(_rows_in(path, options.get("encoding")).values()), {})
    return {}


def _files_of(folder: Listing) -> list[str]:
    """A folder's metadata file, or else that of each of its folders, if those are no splits."""
    if own := _file_in(folder):
        return [own]
    files = []
    for name in folder.folders:
        if role_in(name) or not (file := _file_in(folder.child(name))):
            return []
        files.append(file)
    return files if len(files) > 1 and not folder.having(*EXTENSIONS) else []


def _file_in(listing: Listing) -> str | None:
    if listing.is_folder:
        return listing.file(*_NAMES)
    is_one = len(listing.files) == 1 and os.path.basename(listing.files[0]).lower() in _NAMES
    return listing.files[0] if is_one else None
