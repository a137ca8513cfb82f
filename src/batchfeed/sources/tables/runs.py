"""A table's column of run-length masks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

import batchfeed.rle as rle
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Columns, Ragged
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.documents import parse_each
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import Maps
from batchfeed.sources.tables.sheet import NOTHING, Sheet

_EXCEL_CELL = 32767  # characters
_WITNESSES = 16  # masks that are asked for their order
_SLACK = 4  # pixels by which an outline moves from one line to the next


class RunMasks(Maps):
    """The masks in a `column` of a sheet. `samples` has the rows of each of the `images`.

    Attributes:
        order: "rows" or "columns". None if all masks are empty, and so alike in both orders.
    """

    def __init__(
        self,
        sheet: Sheet,
        column: int,
        samples: list[list[int]],
        images: ImageFiles,
        order: str | None,
    ) -> None:
        runs = _read_runs(sheet, column)
        self._runs = Ragged.of([_united([runs[row] for row in rows]) for rows in samples])
        self._images, self._place = images, f"{sheet.path}, {sheet.unit}"
        self._lines = np.array([sheet.rows[rows[0]].line for rows in samples])
        self.order = order or self._shown_order(sheet.path)

    def _shown_order(self, path: str) -> str | None:
        if not len(filled := np.flatnonzero(self._runs.lengths)):
            return None
        asked = filled[:: -(-len(filled) // _WITNESSES)]
        sizes = self._images.sizes(Executor(), asked, strict=False)
        # The rows of a turned photo are its stored columns, so it shows nothing.
        stored = self._images.as_stored().sizes(Executor(), asked, strict=False)
        plain = np.flatnonzero(sizes[:, 0] == stored[:, 0])
        if order := _evident_order((self._runs[asked[i]], sizes[i]) for i in plain):
            return order
        raise ValueError(
            f"the masks in {path} do not show whether their runs go along the rows or down the "
            "columns; pass order='columns' (most Kaggle competitions) or order='rows'"
        )

    def _have_sizes(self, indices: Integers, sizes: Integers, executor: Executor) -> Flags:
        pairs = zip(indices.tolist(), sizes, strict=True)
        shown = (_evident_order([(self._runs[index], size)]) for index, size in pairs)
        return np.array([order is not None and order == self.order for order in shown], bool)

    def add_to(self, columns: Columns, indices: Integers, executor: Executor) -> None:
        if not isinstance(images := columns.get("image"), EncodedColumn):  # only it knows the size
            images = self._images.read(self._images.paths(indices), executor)
        images = self.turned(images, indices, executor)
        sizes = images.sizes(executor).tolist()

        def paint(row: int) -> Array:
            (height, width), index = sizes[row], indices[row]
            try:
                return rle.paint(self._runs[index], height, width, self.order or "rows")
            except FormatError as cause:
                place = f"{self._place} {self._lines[index]}"
                raise FormatError(f"its mask in {place}: {cause}") from None

        columns["mask"] = executor.map(paint, len(indices))
        if "image" in columns:
            columns["image"] = images


def _read_runs(sheet: Sheet, column: int) -> list[Integers]:
    """Each row's runs, as `rle.parse` gives them."""
    cells = sheet.cells(column)
    # A longer cell shows that nothing was cut, and a cut one may have ended in a space.
    if (longest := max(map(len, cells))) in (_EXCEL_CELL - 1, _EXCEL_CELL):
        cause = f"the mask has {_EXCEL_CELL} characters, where Excel cuts a cell off"
        cut = [sheet.fault(i, cause) for i, cell in enumerate(cells) if len(cell) == longest]
        raise FormatError.of(*cut, remedy="use the file as it was before Excel saved it")
    texts = ("" if len(cell) < 5 and cell.lower() in NOTHING else cell for cell in cells)
    lines = zip((row.line for row in sheet.rows), texts, strict=True)
    return parse_each(sheet.path, sheet.unit + " {}", lines, rle.parse)


def _united(parts: list[Integers]) -> Integers:
    """The runs that cover all those of several masks."""
    if len(parts) == 1:
        return parts[0]
    runs = np.concatenate(parts)
    if not len(runs):
        return runs
    starts, ends = np.sort(runs[:, 0]), np.sort(runs[:, 1])
    gaps = starts[1:] > ends[:-1]
    return np.stack([starts[np.r_[True, gaps]], ends[np.r_[gaps, True]]], axis=1)


def _evident_order(masks: Iterable[tuple[Array, Integers]]) -> str | None:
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
