"""A list of image files, kept flat, that sources read through."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

import numpy as np

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Strings
from batchfeed.core.errors import RowFaults, as_rows
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.storage.files import read_files, read_heads

_HEAD_BYTES = 8192  # holds most headers


class ImageFiles:
    """Files named relative to `root`. Faults are numbered by their place in `indices`."""

    def __init__(self, root: str, names: Iterable[str], decoding: Decoding) -> None:
        self.root = root
        self.decoding = decoding
        self._names = Strings(names)

    def __len__(self) -> int:
        return len(self._names)

    def paths(self, indices: Integers) -> list[str]:
        return self._names.take(indices, os.path.join(self.root, ""))

    def read(self, paths: list[str], executor: Executor) -> EncodedColumn:
        return EncodedColumn(read_files(paths, executor, self.decoding.max_bytes), self.decoding)

    def sizes(
        self, executor: Executor, indices: Integers | None = None, strict: bool = True
    ) -> Integers:
        """Height and width of all files or of some, as they will be decoded, from their headers.

        A missing or damaged file raises RowFaults if `strict`, and else gives zeros. Faults of
        the machine or the store always raise.
        """
        indices = np.arange(len(self)) if indices is None else indices
        sizes = np.zeros((len(indices), 2), np.int64)

        def from_heads(paths: list[str]) -> Integers:
            heads = read_heads(paths, executor, _HEAD_BYTES)
            return EncodedColumn(heads, self.decoding).native_sizes()

        def from_whole_files(paths: list[str]) -> Integers:
            files = read_files(paths, executor, self.decoding.max_bytes)
            return EncodedColumn(files, self.decoding).sizes(executor)

        for measure, step in ((from_heads, 1024), (from_whole_files, 32)):
            unknown = np.flatnonzero(sizes[:, 0] == 0)
            for start in range(0, len(unknown), step):
                rows = unknown[start : start + step]
                with as_rows(rows):
                    sizes[rows] = _measured(measure, self.paths(indices[rows]), strict)
        return sizes


def _measured(measure: Callable[[list[str]], Integers], paths: list[str], strict: bool) -> Integers:
    sizes, rows = np.zeros((len(paths), 2), np.int64), np.arange(len(paths))
    while len(rows):
        try:
            with as_rows(rows):
                sizes[rows] = measure([paths[row] for row in rows])
            break
        except RowFaults as faults:
            if strict or not faults.replaceable:
                raise
            rows = np.setdiff1d(rows, list(faults.causes))
    return sizes
