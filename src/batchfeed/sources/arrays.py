"""Data that is already in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchfeed.codecs.pictures import open_track
from batchfeed.core.columns import Column, Columns, take
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import PLAIN, default_kind
from batchfeed.core.types import Integers
from batchfeed.sources.base import FieldNames, Source, wants
from batchfeed.sources.samples import as_columns, is_pillow, plain


class Arrays(Source):
    """Sample i holds row i of every field: `Arrays(image=images, label=labels)`.

    A field is an array, which is not copied (a memory map works), a CPU tensor, or a list whose
    items may differ in shape.
    """

    def __init__(self, **fields: Any) -> None:
        if not fields:
            raise ValueError("Arrays needs at least one field, as in Arrays(image=images)")
        self._columns = {name: _column(name, values) for name, values in fields.items()}
        lengths = {name: len(column) for name, column in self._columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the fields differ in length: {lengths}")
        self._length = next(iter(lengths.values()))

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"Arrays({len(self)} samples of {', '.join(self._columns)})"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = {n: take(c, indices) for n, c in self._columns.items() if wants(fields, n)}
        for name, column in columns.items():
            if isinstance(column, list) and any(map(is_pillow, column)):
                columns[name] = [plain(value, executor.kinds[name]) for value in column]
        return columns

    def key(self, index: int) -> str | None:
        return str(self._columns["key"][index]) if "key" in self._columns else None

    @property
    def labels(self) -> Integers:
        return np.asarray(self._field("label"))

    @property
    def sizes(self) -> Integers:
        images = self._field("image")
        if isinstance(images, np.ndarray) and images.ndim > 2:
            return np.tile(images.shape[1:3], (len(self), 1))
        with self.naming_faults(np.arange(len(self))):
            track = open_track("image", images, Executor())
        if track is None:
            raise AttributeError("these arrays have no sizes: their 'image' is not (H, W, C)")
        return track.size

    def _field(self, name: str) -> Column:
        if name not in self._columns:
            raise AttributeError(f"these arrays have no {name!r} field")
        return self._columns[name]


def _column(name: str, values: Any) -> Column:
    if isinstance(values, (str, bytes)) or not hasattr(values, "__len__"):
        raise TypeError(f"{name} must have one item for each sample, not {values!r}")
    if hasattr(values, "dtype") or hasattr(values, "columns"):  # a data frame has rows too
        array = np.asarray(values)
        if array.ndim == 0:
            raise TypeError(f"{name} must have one item for each sample, not {values!r}")
        if array.dtype.kind in "biufc":
            return array
        values = array.tolist()
    kind = default_kind(name)
    if kind == PLAIN and any(is_pillow(value) for value in values):
        # How a palette is read depends on the kind, which may be declared later.
        return [value.copy() if is_pillow(value) else value for value in values]
    return as_columns([{name: plain(value, kind)} for value in values]).get(name, [])
