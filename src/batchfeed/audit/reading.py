"""A pass over a source's samples that goes on after bad ones."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, RowFaults, SampleError
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Integers
from batchfeed.sources.base import Fields, Source

T = TypeVar("T")


class Piece(NamedTuple):
    """Some samples: the indices and columns of the readable ones, and the errors of the rest."""

    indices: Integers
    columns: Columns
    errors: list[SampleError]


def error_of(source: Source, index: int, cause: BaseException) -> SampleError:
    """The error that a loader would give. It is raised if the machine is at fault, not the data."""
    faults = RowFaults({0: cause})
    error = faults.error(0, source.key(index), index)
    if not faults.replaceable:
        raise error from cause
    return error


def read(source: Source, indices: Integers, fields: Fields = None) -> Piece:
    errors: list[SampleError] = []
    while len(indices):
        try:
            return Piece(indices, source.read(indices, fields, Executor()), errors)
        except RowFaults as faults:
            errors += [error_of(source, int(indices[row]), c) for row, c in faults.causes.items()]
            indices = np.delete(indices, list(faults.causes))
    return Piece(indices, {}, errors)


def each_sample(source: Source, piece: Piece, visit: Callable[[int], object]) -> list[SampleError]:
    """Call `visit(row)` for the readable rows. Gives the piece's errors, and those of decoding."""
    errors = list(piece.errors)
    for row, index in enumerate(piece.indices.tolist()):
        try:
            visit(row)
        except (FormatError, SampleError, OSError) as cause:
            errors.append(error_of(source, index, cause))
    return errors


def in_parallel(
    work: Callable[[Integers], T], indices: Integers, workers: int, what: str, step: int = 16
) -> Iterator[T]:
    """`work` of each `step` indices, in order, with few results waiting at any time."""
    pending: deque[tuple[int, Future[T]]] = deque()
    pool = ThreadPoolExecutor(max(workers, 1), "batchfeed-audit")
    try:
        with progress(len(indices), what) as advance:
            for start in range(0, len(indices), step):
                some = indices[start : start + step]
                pending.append((len(some), pool.submit(work, some)))
                while len(pending) > (2 * workers if start + step < len(indices) else 0):
                    count, future = pending.popleft()
                    yield future.result()
                    advance(count)
    finally:
        pool.shutdown(cancel_futures=True)
