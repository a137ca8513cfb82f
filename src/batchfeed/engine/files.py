"""The encoded images of a source, as they are stored."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchfeed import _native
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.base import Source


def encoded_images(
    source: Source, indices: Integers, executor: Executor
) -> Iterator[_native.Blobs | None]:
    """The files among these samples' fields, and None for each sample that cannot be read."""
    while len(indices):
        try:
            columns = source.read(indices, None, executor)
        except RowFaults as faults:
            if not faults.replaceable:
                with source.naming_faults(indices):
                    raise
            yield from [None] * len(faults.causes)
            indices = np.delete(indices, list(faults.causes))
            continue
        for column in columns.values():
            if isinstance(column, EncodedColumn):
                yield column.blobs
            elif isinstance(column, list):
                yield _native.Blobs([value.data for value in column if isinstance(value, Encoded)])
        return
