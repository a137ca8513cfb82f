"""The loop that runs a step again after bad samples were replaced or left out."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from batchfeed.core.errors import RowFaults, SampleError
from batchfeed.core.types import Integers

T = TypeVar("T")


def retry(
    work: Callable[[Integers], T],
    indices: Integers,
    key: Callable[[int, int], str | None],
    mend: Callable[[Integers, dict[int, SampleError]], Integers] | None,
) -> T:
    """Call `work(indices)` until no sample fails, changing the indices with `mend` each time.

    Args:
        work: Raises RowFaults for bad samples.
        indices: The samples' places in their source.
        key: Gives a sample's name, from its row and its index.
        mend: Gives the indices for the next try, from the last ones and the errors by row.

    Raises:
        SampleError: There is no `mend`, or an op or the machine is at fault and not the data.
    """
    while True:
        try:
            return work(indices)
        except RowFaults as faults:
            errors = {}
            for row in faults.causes:
                index = int(indices[row])
                errors[row] = error = faults.error(row, key(row, index), index)
                if mend is None or not faults.replaceable:
                    raise error from error.__cause__
        assert mend is not None
        indices = mend(indices, errors)
