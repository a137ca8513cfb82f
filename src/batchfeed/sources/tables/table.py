"""Images that a table lists, with labels or masks."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

import batchfeed.rle as rle
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Strings
from batchfeed.core.errors import Fault, FormatError, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.sources.base import FieldNames, wants
from batchfeed.sources.files import FileSource
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import MaskFiles
from batchfeed.sources.mask_values import Legend
from batchfeed.sources.names import some
from batchfeed.sources.splits import rows_in_split, sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.tables.labels import read_labels, read_numbers
from batchfeed.sources.tables.lookup import ImageLookup
from batchfeed.sources.tables.runs import RunMasks
from batchfeed.sources.tables.sheet import (
    CAPTION,
    LIST_MARK,
    Choice,
    Sheet,
    cells_under,
    rows_in,
    rows_of_frame,
)
from batchfeed.sources.tables.submissions import is_submission, score_columns
from batchfeed.storage import listing
from batchfeed.storage.listing import Path


class Table(FileSource):
    """The images that a CSV file or a data frame lists, in its order.

    Gives `image` and `key` (the image's path), and `label`, `mask` and captions where the table
    has them. Columns are recognised by their content and their headers, and it is an error if
    several fit. Rows with runs or tags for the same image become one sample.

    Args:
        csv: A file of delimited text or of JSON Lines, a data frame, or a dict of columns.
        root: The folder that holds the images, at any depth. By default the one beside the file
            that is named like it, or else the file's own.
        image: The column of file names or ids, as a header or a position from 0.
        label: The column of labels, or False. Whole numbers are kept, and names are numbered.
            Fractions are float32, and a list of columns gives a float32 row of their numbers.
        tags: What parts the names in a cell of labels, which are then multi-hot float32. False
            says that each cell is one name.
        mask: The column of run-length masks or of mask files, or False.
        order: "rows" or "columns", as in `bf.rle`. It is needed unless the runs show it, which
            they cannot for square images.
        binary: For mask files, as for `Pairs`.
        classes: The names, in the order of their labels. By default all, sorted; beside the
            tables of other splits, those of the training split and then the others.
        split: Keeps the rows that have this in a column such as `split`.
        missing: "raise", or "skip" to leave out the rows whose image is not there, with a warning.
        encoding: That of the file, such as "cp1250". By default UTF-8, or else it is detected.
        mode, exif, max_pixels, storage_options: As for `ImageFolder`.

    Attributes:
        header: That of a submission: the names of the column of images and of those of labels.
    """

    labels: Array
    classes: list[str]
    runs_python = False

    def __init__(
        self,
        csv: Any,
        root: Path | None = None,
        *,
        image: Choice = None,
        label: Choice | Sequence[str | int] = None,
        tags: str | bool | None = None,
        mask: Choice = None,
        order: str | None = None,
        binary: bool | None = None,
        classes: Sequence[str] | None = None,
        split: str | None = None,
        missing: str = "raise",
        encoding: str | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        self.order = order if order is None else checks.choice("order", order, rle.ORDERS)
        checks.choice("missing", missing, ("raise", "skip"))
        if not (tags is None or tags is False or (tags and isinstance(tags, str))):
            raise TypeError(f"tags must be the text between two names, such as ' ', not {tags!r}")
        several = [] if label is None or isinstance(label, (str, int)) else list(label)
        single = label if label is None or isinstance(label, (str, int)) else False
        with self.opening(storage_options):
            sheet, lookup = _open(csv, root, encoding, (image, single, mask, *several))
            is_guessed = label is None and mask is None and not (tags or classes)
            if is_guessed and (scores := score_columns(sheet, image)):
                several, single, mask = [*scores], False, False
            images, labels, masks = sheet.roles(image, single, mask)
            answers = [sheet.position("label", column) for column in several]
            self.header = _header(sheet, images, answers or [labels])
            if is_submission(sheet.path) and mask is None and _is_constant(sheet, masks):
                masks = None
            self._path = sheet.path
            first_mask = "" if masks is None else max(sheet.cells(masks)[:50], key=len)
            has_runs = masks is not None and not first_mask.lower().endswith(EXTENSIONS)
            all_masks = _cells_of_splits(sheet, None if has_runs else masks, encoding)
            splits = _cells_of_splits(sheet, labels if classes is None else None, encoding)
            if split is not None:
                cells = [] if (column := sheet.split_column()) is None else sheet.cells(column)
                sheet.rows = [sheet.rows[row] for row in rows_in_split(split, cells, sheet.path)]
            files, self.faults = _resolve(sheet, images, lookup, missing)

            values, names = None, None
            if several:
                values = read_numbers(sheet, answers)
                names = [sheet.header[c] if sheet.header else str(c) for c in answers]
            elif labels is not None:
                try:
                    values, names = read_labels(sheet, labels, classes, tags, splits)
                except FormatError:
                    if not (is_guessed and is_submission(sheet.path)):  # else mere placeholders
                        raise
            elif classes is not None or tags:
                raise ValueError(f"classes and tags need labels, but {self._path} has none")
            samples = _samples(sheet, files, values, has_runs, bool(tags))
            kept = [rows[0] for rows in samples]
            super().__init__(ImageFiles(lookup.root, (files[row] for row in kept), decoding))
            self._columns = {
                name: Strings(sheet.rows[row].cells[column] for row in kept)
                for column, name in enumerate(sheet.header)
                if name and not (has_runs and column == masks)
            }
            taken = (images, labels, *answers)
            self._captions = [sheet.header[c] for c in sheet.called(CAPTION) if c not in taken]
            self._ids = Strings(sheet.rows[row].cells[images] for row in kept)
            if values is not None:
                self.labels = values[kept]
            if names is not None:
                self.classes = list(classes or names)

            if masks is not None and not has_runs:
                found, _ = _resolve(sheet, masks, lookup, "raise")
                named = (cell for cells in all_masks for cell in cells or ())
                whole_set = [os.path.join(lookup.root, n) for c in named for n in lookup.find(c)]
                own = ImageFiles(lookup.root, (found[row] for row in kept), decoding)
                self._maps = [MaskFiles(own, binary, Legend.beside(lookup.root), whole_set)]
            elif masks is not None:
                runs = RunMasks(sheet, masks, samples, self._files, order)
                self._maps, self.order, self.runs_python = [runs], runs.order, True

    def __repr__(self) -> str:
        return f"Table({len(self)} images of {self._path})"

    @property
    def ids(self) -> list[str]:
        """Each sample's cell in the column of images, as it is written there."""
        return self._ids.take(np.arange(len(self)))

    def column(self, name: str) -> list[str]:
        """Each sample's cell under the header `name`, such as a fold to split by."""
        checks.choice("name", name, list(self._columns))
        return self._columns[name].take(np.arange(len(self)))

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns: Columns = {
            name: [
                cell.split(LIST_MARK)[:-1] if cell.endswith(LIST_MARK) else cell
                for cell in self._columns[name].take(indices)
            ]
            for name in self._captions
            if wants(fields, name)
        }
        if hasattr(self, "labels") and wants(fields, "label"):
            columns["label"] = self.labels[indices]
        return columns


def _header(sheet: Sheet, images: int, labels: Sequence[int | None]) -> list[str]:
    if is_submission(sheet.path) and len(labels) == 1:
        labels = [column for column in range(sheet.width) if column != images]
    named = (c for c in labels if c is not None and sheet.header and sheet.header[c])
    return [(sheet.header and sheet.header[images]) or "id", *(sheet.header[c] for c in named)]


def _is_constant(sheet: Sheet, column: int | None) -> bool:
    return column is not None and len(set(sheet.cells(column))) == 1


def _open(
    table: Any, root: Path | None, encoding: str | None, named: Sequence[Choice]
) -> tuple[Sheet, ImageLookup]:
    path = listing.absolute(table) if isinstance(table, (str, os.PathLike)) else None
    if path is not None and not listing.isfile(path):
        raise listing.not_found("No such file", path)
    rows = rows_of_frame(table) if path is None else rows_in(path, encoding)
    if root is not None:
        lookup = ImageLookup(listing.absolute(root))
    elif path is not None:
        lookup = ImageLookup(folder_beside(path))
    else:
        raise TypeError("a data frame needs `root`, the folder that holds its images")
    if not lookup.names:
        raise FileNotFoundError(f"there are no images in {lookup.root}; `root` says where they are")
    return Sheet(path, rows, lookup, named), lookup


def folder_beside(path: str) -> str:
    """train.csv, train_labels.csv and train_masks.csv describe train or train_images.

    A submission describes test or test_images.
    """
    folder, name = os.path.split(path)
    name = re.sub(r"[-_]?(labels|masks)$", "", os.path.splitext(name)[0], flags=re.IGNORECASE)
    name = "test" if is_submission(path) else name
    beside = (os.path.join(folder, name + ending) for ending in ("", "_images") if name)
    return next(filter(listing.isdir, beside), folder)


def _cells_of_splits(
    sheet: Sheet, column: int | None, encoding: str | None
) -> list[list[str] | None]:
    """A column's cells in each split's table, train.csv first. None stands for the rows kept."""
    if column is None:
        return [None]
    splits: list[list[str] | None] = []
    for path in sibling_splits(sheet.path) if sheet.unit == "line" else [sheet.path]:
        if path == sheet.path:
            splits += [sheet.cells(column), None]
            continue
        try:
            rows = rows_in(path, encoding)
        except FormatError:
            if None in splits:  # a later split cannot change the labels of this one
                continue
            raise
        if sheet.header:
            splits.append(cells_under(rows, sheet.header[column]))
        else:
            splits.append([row.cells[column] for row in rows if len(row.cells) == sheet.width])
    return splits


def _resolve(
    sheet: Sheet, column: int, lookup: ImageLookup, missing: str
) -> tuple[list[str], list[Fault]]:
    """Each row's file, and the faults of the rows that are skipped and taken out of the sheet."""
    cells = sheet.cells(column)
    found = list(map(lookup.find, cells))
    lost = []
    for row, names in enumerate(found):
        if len(names) > 1:
            cause = f"{cells[row]!r} fits several files in {lookup.root} ({some(names)})"
            remedy = "pass the folder that is meant as `root`"
            raise FormatError.of(sheet.fault(row, cause), remedy=remedy)
        if not names:
            cause = f"there is no image {cells[row][:200]!r} in {lookup.root}"
            if re.fullmatch(r"[0-9][.,]?[0-9]*E\+[0-9]+", cells[row]):
                cause += ", and a spreadsheet seems to have rounded this id"
            lost.append(sheet.fault(row, cause, "missing"))
    if lost:
        message = f"{lost[0]}; {len(lost)} of {len(cells)} rows have none"
        if missing == "raise" or len(lost) == len(cells):
            raise FileNotFoundError(f"{message}, and missing='skip' leaves them out")
        warn(f"{message} and are left out")
        sheet.rows = [row for row, names in zip(sheet.rows, found, strict=True) if names]
    return [names[0] for names in found if names], lost


def _samples(
    sheet: Sheet, files: list[str], labels: Array | None, has_runs: bool, has_tags: bool
) -> list[list[int]]:
    """The rows of each sample. The first row of several with tags is given all of them."""
    rows_of: dict[str, list[int]] = {}
    for row, name in enumerate(files):
        rows_of.setdefault(name, []).append(row)
    faults = []
    for name, (first, *others) in rows_of.items():
        if not others or labels is None:
            continue
        if has_tags:
            labels[first] = labels[[first, *others]].max(axis=0)
            continue
        cause = f"{name} has another label in {sheet.unit} {sheet.rows[first].line}"
        faults += [
            sheet.fault(i, cause, "label") for i in others if (labels[i] != labels[first]).any()
        ]
    if faults:
        remedy = "keep one row, pass tags='|' for all of an image's labels, or label=False for none"
        raise FormatError.of(*faults, remedy=remedy)
    return list(rows_of.values()) if has_runs or has_tags else [[row] for row in range(len(files))]
