"""Placeholders for values that are computed only when something uses them."""

from __future__ import annotations

import copy
import operator
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np


class Deferred:
    """A placeholder for the value that `_real()` makes. Only `type(value)` tells the two apart.

    Names here begin with an underscore, so that they hide none of the real value's.
    """

    __slots__ = ("__weakref__",)

    @abstractmethod
    def _real(self) -> Any:
        """Make the value, or return the one that was made before."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._real())  # `isinstance` asks this

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._real(), name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self._real(),), 0)

    def __copy__(self) -> Any:
        return copy.copy(self._real())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = np.asarray(self._real(), dtype)
        return array.copy() if copy else array

    __hash__ = object.__hash__


def real(value: Any) -> Any:
    """Replace every placeholder in `value`, however deeply nested, with its real value."""
    return replaced(value, lambda deferred: deferred._real())


_SIMPLE = frozenset({int, float, str, bool, bytes, type(None), np.ndarray})


def replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Apply `replace` to every placeholder in nested lists, tuples and dicts.

    Containers that hold one are copied, and the others are returned as they are.
    """
    kind = type(value)
    if issubclass(kind, Deferred):
        return replace(value)
    if not issubclass(kind, (tuple, list, dict)):
        return value
    old = value.values() if issubclass(kind, dict) else value
    new = [item if type(item) in _SIMPLE else replaced(item, replace) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    if issubclass(kind, tuple):
        return tuple.__new__(kind, new)  # named ones too
    twin = copy.copy(value)
    for key, item in zip(value if issubclass(kind, dict) else range(len(new)), new, strict=True):
        twin[key] = item
    return twin


def forward(kind: type, names: str, target: Callable[[Any], Any] = real) -> None:
    """Pass these special methods on to the real value. Python looks for them on the class."""

    def method(name: str) -> Callable[..., Any]:
        return lambda self, *arguments: getattr(target(self), name)(*real(arguments))

    for name in names.split():
        setattr(kind, f"__{name}__", method(f"__{name}__"))


forward(Deferred, "repr str format eq ne")
