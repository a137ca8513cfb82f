"""A list of image files, kept flat, that sources read through."""

from __future__ import annotations

import os
from collections.abc import Iterable

import numpy as np

from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Strings
from batchfeed.core.errors import FormatError, as_rows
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

    def sizes(self, executor: Executor) -> Integers:
        """Height and width of every file, from its header."""
        sizes = np.zeros((len(self), 2), np.int64)
        for start in range(0, len(self), 1024):
            indices = np.arange(start, min(start + 1024, len(self)))
            heads = read_heads(self.paths(indices), executor, _HEAD_BYTES)
            sizes[indices] = EncodedColumn(heads, self.decoding).native_sizes()
        unknown = np.flatnonzero(sizes[:, 0] == 0)
        for start in range(0, len(unknown), 32):
            indices = unknown[start : start + 32]
            with as_rows(indices):
                sizes[indices] = self._sizes_of(self.read(self.paths(indices), executor), executor)
        return sizes

    def _sizes_of(self, files: EncodedColumn, executor: Executor) -> list[tuple[int, int]]:
        known = files.native_sizes().tolist()

        def size(row: int) -> tuple[int, int]:
            height, width = known[row]
            if height:
                return height, width
            if not (data := files.blobs[row]):
                raise FormatError("it is empty")
            return foreign.size_of(data, self.decoding)

        return executor.map(size, len(files))
