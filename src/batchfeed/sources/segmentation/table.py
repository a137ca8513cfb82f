"""Images that a CSV file lists, with labels or run-length masks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from batchfeed import rle
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Ragged, Strings
from batchfeed.core.errors import FormatError, RowFaults, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.sources.base import Fields, wants
from batchfeed.sources.files import FileSource
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import header_sizes
from batchfeed.sources.segmentation.labels import read_labels
from batchfeed.sources.segmentation.lookup import Lookup
from batchfeed.sources.segmentation.names import some
from batchfeed.sources.segmentation.runs import evident_order, read_runs, united
from batchfeed.sources.segmentation.sheet import Choice, Sheet
from batchfeed.storage import listing
from batchfeed.storage.listing import Path

_WITNESSES = 16  # masks that are asked for their order


class Table(FileSource):
    """The images that a CSV file lists, in its order. Gives `image` and `key` (the image's path),
    and `label` or `mask` where the file has them.

    Columns are recognised by their content and their headers, and it is an error if several fit.
    Rows with masks for the same image become one sample.

    Args:
        csv: The file, with any usual delimiter and encoding.
        root: The folder that holds the images, at any depth. By default the one beside the file
            that is named like it, or else the file's own.
        image: The column of file names or ids, as a header or a position from 0.
        label: The column of labels, or False. Whole numbers are kept, and names are numbered.
        mask: The column of run-length masks, or False.
        order: "rows" or "columns", as in `bf.rle`. It is needed unless the runs show it, which
            they cannot for square images.
        classes: The names, in the order of their labels; by default all, sorted.
        missing: "raise", or "skip" to leave out the rows whose image is not there, with a warning.
        mode, exif, max_pixels: As for `ImageFolder`.
    """

    labels: Integers
    classes: list[str]

    def __init__(
        self,
        csv: Path,
        root: Path | None = None,
        *,
        image: Choice = None,
        label: Choice = None,
        mask: Choice = None,
        order: str | None = None,
        classes: Sequence[str] | None = None,
        missing: str = "raise",
        mode: str = "rgb",
        exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        self.order = order if order is None else checks.choice("order", order, rle.ORDERS)
        checks.choice("missing", missing, ("raise", "skip"))
        self._path = listing.absolute(csv)
        lookup = Lookup(folder_beside(self._path) if root is None else listing.absolute(root))
        if not lookup.names:
            raise FileNotFoundError(
                f"there are no images in {lookup.root}; `root` says where they are"
            )
        sheet = Sheet(self._path, lookup, (image, label, mask))
        images, labels, masks = sheet.roles(image, label, mask)
        names = _resolve(sheet, images, lookup, missing)

        rows_of: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            rows_of.setdefault(name, []).append(row)
        kept = list(range(len(names))) if masks is None else [rows[0] for rows in rows_of.values()]
        super().__init__(ImageFiles(lookup.root, (names[row] for row in kept), decoding))
        self._lines = np.array([sheet.rows[row].line for row in kept])
        self._columns = {
            name: Strings(sheet.rows[row].cells[column] for row in kept)
            for column, name in enumerate(sheet.header)
            if name and column != masks
        }
        if labels is not None:
            values, class_names = read_labels(sheet.cells(labels), classes, sheet.at)
            _check_repeats(sheet, rows_of, values, merged=masks is not None)
            self.labels = values[kept]
            if class_names is not None:
                self.classes = class_names
        elif classes is not None:
            raise ValueError(f"classes are given, but no column of {self._path} is the label")
        self._runs = None
        if masks is not None:
            cells = sheet.cells(masks)
            runs = [read_runs(cell, partial(sheet.at, row)) for row, cell in enumerate(cells)]
            self._runs = Ragged.of([united([runs[i] for i in rows]) for rows in rows_of.values()])
            self.order = order or self._evident_order(self._runs)

    def __repr__(self) -> str:
        return f"Table({len(self)} images of {self._path})"

    def column(self, name: str) -> list[str]:
        """Each sample's cell under the header `name`, such as a fold to split by."""
        checks.choice("name", name, list(self._columns))
        return self._columns[name].take(np.arange(len(self)))

    @property
    def runs_python(self) -> bool:
        return self._runs is not None

    def annotations(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        has_labels = hasattr(self, "labels") and wants(fields, "label")
        return {"label": self.labels[indices]} if has_labels else {}

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        if self._runs is None or not wants(fields, "mask"):
            return super().read(indices, fields, executor)
        # Only the image knows the mask's size.
        columns = super().read(indices, fields and fields | {"image"}, executor)
        images = columns["image"] if wants(fields, "image") else columns.pop("image")
        assert isinstance(images, EncodedColumn)
        runs, sizes = self._runs.take(indices), header_sizes(images, executor).tolist()

        def paint(row: int) -> Array:
            height, width = sizes[row]
            try:
                return rle.paint(runs[row], height, width, self.order or "rows")
            except FormatError as cause:
                line = self._lines[indices[row]]
                raise FormatError(f"its mask in {self._path}, line {line}: {cause}") from None

        columns["mask"] = executor.map(paint, len(indices))
        return columns

    def _evident_order(self, runs: Ragged) -> str | None:
        """None if all masks are empty, and so alike in both orders."""
        filled = np.flatnonzero(runs.lengths)
        if not len(filled):
            return None

        def witnesses() -> Iterator[tuple[Array, int, int]]:
            executor = Executor()
            for index in filled[:: -(-len(filled) // _WITNESSES)]:
                try:
                    file = self._files.read([self.key(index)], executor)
                    height, width = header_sizes(file, executor)[0]
                except RowFaults:
                    continue  # reported when its turn comes
                yield runs[index], height, width

        if (order := evident_order(witnesses())) is None:
            raise ValueError(
                f"the masks in {self._path} do not show whether their runs go along the rows or "
                "down the columns; pass order='columns' (most Kaggle competitions) or order='rows'"
            )
        return order


def folder_beside(path: str) -> str:
    """train.csv, train_labels.csv and train_masks.csv describe train or train_images."""
    folder, name = os.path.split(path)
    if not listing.isfile(path):
        raise listing.not_found("No such file", path)
    name = re.sub(r"[-_]?(labels|masks)$", "", os.path.splitext(name)[0], flags=re.IGNORECASE)
    beside = (os.path.join(folder, name + ending) for ending in ("", "_images") if name)
    return next(filter(listing.isdir, beside), folder)


def _resolve(sheet: Sheet, column: int, lookup: Lookup, missing: str) -> list[str]:
    """Each row's file. Rows that are skipped are taken out of the sheet."""
    cells = sheet.cells(column)
    found = list(map(lookup.find, cells))
    for row, names in enumerate(found):
        if len(names) > 1:
            raise FormatError(
                f"{sheet.at(row)}: {cells[row]!r} fits several files in {lookup.root} "
                f"({some(names)}); pass the folder that is meant as `root`"
            )
    if lost := [row for row, names in enumerate(found) if not names]:
        cell = cells[lost[0]]
        message = f"{sheet.at(lost[0])}: there is no image {cell[:200]!r} in {lookup.root}"
        if re.fullmatch(r"[0-9][.,]?[0-9]*E\+[0-9]+", cell):
            message += ", and a spreadsheet seems to have rounded this id"
        message += f"; {len(lost)} of {len(cells)} rows have none"
        if missing == "raise" or len(lost) == len(cells):
            raise FileNotFoundError(f"{message}, and missing='skip' leaves them out")
        warn(f"{message} and are left out")
        sheet.rows = [row for row, names in zip(sheet.rows, found, strict=True) if names]
    return [names[0] for names in found if names]


def _check_repeats(
    sheet: Sheet, rows_of: dict[str, list[int]], labels: Array, merged: bool
) -> None:
    for name, (first, *others) in rows_of.items():
        for row in others:
            if labels[row] != labels[first]:
                message = (
                    f"{sheet.at(row)}: {name} has another label in line {sheet.rows[first].line}"
                )
                if merged:
                    raise FormatError(
                        f"{message}; label=False joins its masks whatever their class"
                    )
                return warn(f"{message}; each row is a sample of its own")
    return None
