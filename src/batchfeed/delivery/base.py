"""The interface of an output, and NumPy's, which has nothing to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchfeed.engine.buffers import Allocate


class Output:
    """Takes a step's batches, one for each split, to a framework and its devices."""

    stages = False  # whether `stage` is worth running ahead
    allocate: Allocate | None = None  # the memory from which it copies fastest

    def stage(self, batches: list[Any]) -> list[Any]:
        """On any thread. When it returns, nothing is still reading the host's arrays."""
        return batches

    def hand_over(self, batches: list[Any]) -> list[Any]:
        """On the consumer's thread, just before it gets them."""
        return batches

    def close(self) -> None:
        pass


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` on all that is not a dict, a list or a tuple. Lists of strings stay as is."""
    if type(value) is dict:
        return {name: map_leaves(function, item) for name, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return function(value)
    if all(map(str.__instancecheck__, value)):
        return value
    items = [map_leaves(function, item) for item in value]
    return getattr(value, "_make", type(value))(items)  # a named tuple has _make


def is_numeric(array: Any) -> bool:
    return bool(array.dtype.kind in "biufc" or array.dtype.name == "bfloat16")
