"""What sources share whose samples are packed into a few large files, as records or as rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, Ragged, rows_of
from batchfeed.core.errors import as_rows
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Integers
from batchfeed.sources.stored import StoredSource

READERS = 8  # threads of a pass over all samples, which mostly wait for the disk


class PackedSource(StoredSource):
    """Its labels and sizes are known only by reading all samples.

    Attributes:
        files: The paths that hold the samples.
    """

    files: list[str]
    _noun: str  # for its samples
    _fields: tuple[str, ...]
    _classes: list[str] | None = None
    _on_request: frozenset[str] = frozenset()

    @abstractmethod
    def _step(self, field: str) -> int:
        """How many samples a pass over one field reads at a time."""

    @abstractmethod
    def _remembered(self, what: str, build: Callable[[], Array]) -> Array:
        """The result of such a pass, from the cache if the files and options are the same."""

    def __repr__(self) -> str:
        first, *others = self.files
        more = f" and {len(others)} more file{'s' * (len(others) > 1)}" if others else ""
        return f"{type(self).__name__}({len(self)} {self._noun} in {first}{more})"

    @property
    def on_request(self) -> frozenset[str]:
        return self._on_request

    @property
    def classes(self) -> list[str]:
        if self._classes is None:
            raise AttributeError(f"{self!r} has no class names")
        return list(self._classes)

    @cached_property
    def labels(self) -> Integers:
        """The `label` of each sample. The first use reads them all, and is cached."""
        return self._gathered("label", "labels", lambda column, _: np.asarray(column))

    @cached_property
    def sizes(self) -> Integers:
        """Height and width of each `image`. The first use reads them all, and is cached."""
        return self._gathered("image", "sizes", picture_sizes)

    def _gathered(self, field: str, what: str, value: Callable[[Any, Executor], Array]) -> Array:
        if field not in self._fields:
            raise AttributeError(f"{self!r} has no {what}: its samples have no {field!r}")

        def build() -> Array:
            executor = Executor(_native.Lane(_native.Pool(READERS), 0))
            step, parts = self._step(field), []
            with progress(len(self), what) as advance:
                for start in range(0, len(self), step):
                    indices = np.arange(start, min(start + step, len(self)))
                    with self.naming_faults(indices):
                        column = self.read(indices, frozenset({field}), executor)[field]
                        parts.append(value(column, executor))
                    advance(len(indices))
            return np.concatenate(parts or [np.zeros(0, np.int64)])

        with self.reading():
            return self._remembered(what, build)


def picture_sizes(column: Column, executor: Executor) -> Integers:
    """Height and width of each row, without decoding. Raises RowFaults."""
    if isinstance(column, EncodedColumn):
        return column.sizes(executor)
    if isinstance(column, np.ndarray):
        return np.tile(column.shape[1:3], (len(column), 1))
    return np.array([np.shape(row)[:2] for row in rows_of(column)], np.int64).reshape(-1, 2)


def orient(columns: Columns, stated: Integers | None, executor: Executor) -> None:
    """Leave an image as stored if its `stated` size, or that of its masks, fits only so."""
    if not isinstance(images := columns.get("image"), EncodedColumn):
        return
    if stated is not None and (stated[:, 0] != stated[:, 1]).any():
        images = images.fitting(stated, executor)
    if isinstance(mask := columns.get("mask"), EncodedColumn):
        images = images.fitting(mask.sizes(executor, strict=False), executor)
        columns["mask"] = mask.fitting(images.sizes(executor, strict=False), executor)
    for name, first in (("mask", 0), ("masks", 1)):
        if isinstance(arrays := columns.get(name), (list, np.ndarray)):
            sizes = [(*getattr(array, "shape", ())[first:], 0, 0)[:2] for array in arrays]
            images = images.fitting(np.reshape(sizes, (-1, 2)), executor)
    columns["image"] = images


def in_pixels(boxes: Ragged, sizes_of: Callable[[Integers], Integers]) -> Ragged:
    """Boxes given in fractions of their image. `sizes_of` is asked for the rows that have any."""
    rows = np.flatnonzero(boxes.lengths)
    if not len(rows):
        return boxes
    with as_rows(rows):
        sizes = sizes_of(rows)
    scales = np.repeat(sizes[:, [1, 0, 1, 0]], boxes.lengths[rows], axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        return Ragged(boxes.values * scales.astype(np.float32), boxes.offsets)
