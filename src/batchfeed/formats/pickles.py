"""Pickles of lists, numbers and numeric NumPy arrays, read without running anything they name.

The few names that such pickles use get inert stand-ins, and any other name is refused. NumPy's own
unpickling is not used, as it trusts the state that it is given. Nor is the unpickler in C, which
allocates what a number in the file asks for, and crashes when it hashes deeply nested tuples.
"""

from __future__ import annotations

import io
import pickle
import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from batchfeed.core import limits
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


def _refusing(what: str) -> Callable[[Any], None]:
    def refuse(unpickler: Any) -> None:
        raise ValueError(f"it holds a {what}")

    return refuse


def _load_bytearray(unpickler: Any) -> None:
    """Takes memory for the bytes that are there, not for those that are claimed."""
    unpickler.append(bytearray(unpickler.read(int.from_bytes(unpickler.read(8), "little"))))


class _Instructions(dict[int, Callable[[Any], None]]):
    def __missing__(self, code: int) -> Callable[[Any], None]:
        raise ValueError(f"it has the unknown instruction {code:#04x}")


class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar = _Instructions(
        pickle._Unpickler.dispatch
        | dict.fromkeys(pickle.EMPTY_DICT + pickle.DICT, _refusing("dict"))
        | dict.fromkeys(pickle.EMPTY_SET + pickle.FROZENSET, _refusing("set"))
        | dict.fromkeys(pickle.BYTEARRAY8, _load_bytearray)
    )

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


class _Resolver:
    """Puts arrays in the place of their stand-ins.

    A pickle can mention one list many times, so sizes count each mention, as an array of it would.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._nesting, self._unpacked = limits.nesting(), limits.unpacked()
        self._seen: dict[int, tuple[Any, int]] = {}

    def resolved(self, value: Any, level: int = 1) -> tuple[Any, int]:
        """The value, and its bytes."""
        if isinstance(value, _Array):
            return value.value, value.value.nbytes
        if isinstance(value, (int, float)):
            return value, 8
        if not isinstance(value, (list, tuple)):
            raise ValueError(f"it holds a {type(value).__name__}")
        self._nesting.check(level, f"{self._path} is nested")
        if id(value) not in self._seen:
            items, size = [], 8
            for item in value:
                plain, item_size = self.resolved(item, level + 1)
                items.append(plain)
                size += item_size
            self._unpacked.check(size, f"{self._path} unpacks to")
            self._seen[id(value)] = items, size
        return self._seen[id(value)]


def load_arrays(data: bytes, path: str) -> Any:
    """Nested lists of arrays and numbers, from a pickle by Python 2 or 3. Tuples become lists."""
    resolver = _Resolver(path)
    try:
        return resolver.resolved(_Unpickler(io.BytesIO(data), encoding="bytes").load())[0]
    except FormatError:
        raise
    except RecursionError:
        raise FormatError(f"{path}: {limits.BEYOND_PYTHON}") from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        reason = str(error) or "it ends too soon"
        raise FormatError(f"{path} is not a whole pickle of plain arrays: {reason}") from error
