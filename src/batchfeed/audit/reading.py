"""A pass over a source's samples that goes on after bad ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from batchfeed.core.errors import FormatError, RowFaults, SampleError
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Integers, Sample
from batchfeed.sources.base import FieldNames, Source

T = TypeVar("T")


def visit_samples(
    source: Source, indices: Integers, fields: FieldNames, visit: Callable[[int, Sample], object]
) -> list[SampleError]:
    """Call `visit(index, sample)` for each sample that can be read.

    Returns the errors that a loader would give for the others, and for those that `visit` cannot
    decode. A fault of the machine is raised.
    """
    readable, columns, errors = source.read_readable(indices, fields, Executor())
    for row, index in enumerate(readable.tolist()):
        try:
            visit(index, {name: column[row] for name, column in columns.items()})
        except (FormatError, SampleError, OSError) as cause:
            faults = RowFaults({0: cause})
            errors.append(faults.error(0, source.key(index), index))
            if not faults.replaceable:
                raise errors[-1] from cause
    return errors


def in_parallel(
    work: Callable[[Integers], T], indices: Integers, workers: int, what: str, step: int = 16
) -> Iterator[T]:
    """`work` of each `step` indices, in order, with a progress bar."""
    pieces = np.split(indices, range(step, len(indices), step))
    with ThreadPool("batchfeed-audit", workers) as pool, progress(len(indices), what) as advance:
        for piece, result in zip(pieces, pool.map(work, pieces), strict=True):
            yield result
            advance(len(piece))
