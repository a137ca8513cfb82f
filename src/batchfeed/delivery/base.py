"""The interface of an output, which converts batches for a framework. NumPy's does nothing."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from batchfeed.engine.buffers import Allocate
from batchfeed.engine.finishing import Unfinished
from batchfeed.engine.pipeline import DeviceWork


class Output:
    """Takes a step's batches, one for each split, to a framework and its devices."""

    stages = False  # whether `stage` is worth running ahead
    allocate: Allocate | None = None  # the memory from which it copies fastest

    def __init__(self, devices: list[Any] | None) -> None:
        """`devices` has one for each split."""

    @staticmethod
    def checked(device: Any) -> Any:
        """One of the user's devices, in the framework's own form."""
        raise ValueError("device needs output='torch' or output='jax'")

    @staticmethod
    def work_of(device: Any) -> DeviceWork:
        """What a device can do to images, with the values that the host would give."""
        return DeviceWork.NONE

    def stage(self, batches: list[Any]) -> list[Any]:
        """Convert the batches and copy them to their devices. Any thread may call this."""
        return batches

    def hand_over(self, batches: list[Any]) -> list[Any]:
        """Finish staged batches on the user's thread, just before it gets them."""
        return batches

    def close(self) -> None:
        pass


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested mappings, sequences and dataclasses, with `function` applied to the rest.

    Containers keep their class. Lists of strings stay as they are.
    """
    if isinstance(value, (np.ndarray, Unfinished)):  # the usual case first
        return function(value)
    if isinstance(value, (list, tuple, deque)):
        if all(map(str.__instancecheck__, value)):
            return value
        items = [map_leaves(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)  # a named tuple has _make
    if (parts := _named_parts(value)) is None:
        return function(value)
    mapped = {name: map_leaves(function, item) for name, item in parts.items()}
    if type(value) is dict:
        return mapped
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return type(value)(mapped)  # type: ignore[call-arg]
    result = copy.copy(value)
    put: Any = operator.setitem if isinstance(value, Mapping) else object.__setattr__
    for name, item in mapped.items():
        put(result, name, item)
    return result


def has_key(name: str, value: Any) -> bool:
    """Whether `value`, or any container within it, has an item or attribute of that name."""
    if isinstance(value, (list, tuple, deque)):
        return name in getattr(value, "_fields", ()) or any(has_key(name, part) for part in value)
    parts = _named_parts(value) or {}
    return name in parts or any(has_key(name, part) for part in parts.values())


def _named_parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else None
