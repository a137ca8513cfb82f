"""The array types that a loader can deliver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.types import Array

OUTPUTS = ("numpy", "torch")


def converter(output: str) -> Callable[[Any], Any]:
    """A function that turns every array in a batch into the output's type, without copying."""
    if output == "numpy":
        return lambda batch: batch
    torch = checks.optional_module("torch", "torch", "output='torch'")

    def tensor(array: Array) -> Any:
        # Only a collate function can return an array that PyTorch cannot wrap.
        wrappable = array.flags.writeable and min(array.strides, default=0) >= 0
        return torch.from_numpy(array if wrappable else array.copy())

    return lambda batch: _map_arrays(tensor, batch)


def _map_arrays(function: Callable[[Array], Any], value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return function(value) if value.dtype.kind in "biufc" else value
    if type(value) is dict:
        return {name: _map_arrays(function, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)) and not all(map(str.__instancecheck__, value)):
        items = [_map_arrays(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)  # a named tuple has _make
    return value
