"""Labels of any form as classes, for balancing and for stratifying."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.types import Array, Integers

_RANGES = 10


def numbered(name: str, values: Any) -> Integers:
    """Replace each number or string with its rank among the distinct values."""
    array = as_column(name, values)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one value for each sample, not the shape {array.shape}")
    if array.dtype.hasobject and len({*map(type, array)}) > 1:  # such as names beside None
        array = array.astype(str)
    return np.unique(array, return_inverse=True)[1].astype(np.int64)


def as_column(name: str, values: Any) -> Array:
    if hasattr(values, "read"):  # NumPy would load every sample of a source
        raise TypeError(f"{name} must be an array, such as source.labels or .sizes, not {values!r}")
    array = np.array(values)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must have one value for each sample, not the shape {array.shape}")
    return array


def strata(name: str, labels: Any, equally_full: bool) -> Ragged:
    """Turn labels into one or more classes for each sample, numbered from 0 without gaps.

    Args:
        name: What errors call the labels.
        labels: A class or a fraction for each sample, or a row of marks, scores or other numbers.
        equally_full: Whether fractions are cut into ranges that hold equally many, and not into
            ranges that are equally wide.
    """
    array = as_column(name, labels)
    if array.dtype.kind == "f" and not (sound := np.isfinite(array)).all():
        place = np.unravel_index(sound.argmin(), array.shape)
        raise ValueError(f"{name}[{place[0]}] is {array[place]}; leave it out with a Subset")
    table = array.reshape(len(array), -1)
    if table.shape[1] > 1 and table.dtype.kind in "biuf" and 0 <= table.min() <= table.max() <= 1:
        best = table.max(axis=1, keepdims=True)
        marks = np.column_stack([(table >= np.minimum(best, 0.5)) & (best > 0), best == 0])
        return Ragged(numbered(name, marks.nonzero()[1]), offsets_of(marks.sum(axis=1)))
    classes = np.column_stack([_classes(name, column, equally_full) for column in table.T])
    return Ragged.of(classes + offsets_of(classes.max(axis=0) + 1)[:-1])


def _classes(name: str, column: Array, equally_full: bool) -> Integers:
    classes = numbered(name, column)
    if column.dtype.kind != "f" or classes.max() < _RANGES or not (column % 1).any():
        return classes
    steps = np.arange(1, _RANGES) / _RANGES
    edges = np.quantile(column, steps) if equally_full else column.min() + np.ptp(column) * steps
    return numbered(name, np.searchsorted(edges, column, "right"))
