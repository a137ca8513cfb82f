"""Pickles of lists, numbers and numeric NumPy arrays, read without running anything they name.

The few names that such pickles use get inert stand-ins, and any other name is refused. NumPy's own
unpickling is not used, as it trusts the state that it is given.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from contextlib import suppress
from typing import Any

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


class _ArrayUnpickler(pickle.Unpickler):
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


def _check_instructions(data: bytes) -> None:
    """Refuse what would crash the unpickler: huge numbers in its memo, and keys to be hashed."""
    stream = io.BytesIO(data)
    while True:
        with suppress(UnicodeDecodeError):  # at a binary string of Python 2; go on after it
            for code, argument, _ in pickletools.genops(stream):
                if code.name.endswith(("DICT", "SET")):
                    raise ValueError("it holds a dict or a set")
                if code.name.endswith("PUT") and int(argument or 0) > len(data):
                    raise ValueError("it numbers more objects than it can hold")
            return


def load_arrays(data: bytes, path: str) -> Any:
    """Nested lists of arrays and numbers, from a pickle by Python 2 or 3. Tuples become lists."""
    limit, seen = limits.unpacked(), dict[int, tuple[Any, int]]()

    def resolved(value: Any) -> tuple[Any, int]:
        """The value with real arrays, and its bytes. A list counts each time it is mentioned."""
        if isinstance(value, _Array):
            return value.value, value.value.nbytes
        if isinstance(value, (int, float)):
            return value, 8
        if not isinstance(value, (list, tuple)):
            raise ValueError(f"it holds a {type(value).__name__}")
        if id(value) not in seen:
            pairs = [resolved(item) for item in value]
            limit.check(size := 8 + sum(size for _, size in pairs), f"{path} unpacks to")
            seen[id(value)] = [item for item, _ in pairs], size
        return seen[id(value)]

    try:
        _check_instructions(data)
        return resolved(_ArrayUnpickler(io.BytesIO(data), encoding="bytes").load())[0]
    except FormatError:
        raise
    except RecursionError:
        raise FormatError(f"{path} is nested too deeply") from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise FormatError(f"{path} is not a whole pickle of plain arrays: {error}") from error
