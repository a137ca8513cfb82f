"""Pickles of lists, numbers and numeric NumPy arrays, read without running anything they name.

The few names that such pickles use get inert stand-ins, and any other name is refused. NumPy's own
unpickling is not used, as it trusts the state that it is given.
"""

from __future__ import annotations

import io
import pickle
import re
from typing import Any

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array


def _text(value: str | bytes) -> str:
    return value.decode("ascii") if isinstance(value, bytes) else value


class _Dtype:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        if not re.fullmatch(r"[biuf]\d", _text(code)):
            raise ValueError(f"it holds an array of {_text(code)!r}, which are not numbers")
        self.value = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        order: Any = _text(state[1])
        self.value = self.value.newbyteorder(order)


class _Array:
    value: Array

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, dtype, by_columns, data = state
        self.fill(data, dtype, shape, "F" if by_columns else "C")

    def fill(self, data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> _Array:
        values = np.frombuffer(data, dtype.value)
        if order == "K":  # stored with its axes in another order
            self.value = values.reshape(shape).transpose(axes)
        else:
            self.value = values.reshape(shape, order=order)
        return self


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each stand-in is made anew, since a pickle can set attributes on what it gets.
        match re.sub(r"^numpy\._?core\.\w+$", "numpy", module), name:
            case "numpy", "ndarray" | "_reconstruct":
                return lambda *_: _Array()
            case "numpy", "_frombuffer":
                return lambda *parts: _Array().fill(*parts)
            case "numpy", "scalar":
                return lambda dtype, data: _Array().fill(data, dtype, (), "C")
            case "numpy", "dtype":
                return lambda *parts: _Dtype(*parts)
            case "_codecs", "encode":  # bytes, as Python 3 writes them for Python 2
                return lambda text, _: text.encode("latin-1")
            case "__builtin__", "bytes":  # empty ones
                return lambda: b""
        raise ValueError(f"it would run {module}.{name}")


def _resolved(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, _Array):
        return value.value
    if isinstance(value, (list, tuple)):
        if id(value) not in seen:
            seen[id(value)] = [_resolved(item, seen) for item in value]
        return seen[id(value)]
    if not isinstance(value, (int, float)):
        raise ValueError(f"it holds a {type(value).__name__}")
    return value


def load_arrays(data: bytes, path: str) -> Any:
    """Nested lists of arrays and numbers, from a pickle by Python 2 or 3. Tuples become lists."""
    try:
        return _resolved(_Unpickler(io.BytesIO(data), encoding="bytes").load(), {})
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise FormatError(f"{path} is not a whole pickle of plain arrays: {error}") from error
