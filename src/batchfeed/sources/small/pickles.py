"""Pickles of lists, numbers and numeric NumPy arrays, read without running anything they name.

The few names that such pickles use get inert stand-ins, and any other name is refused. NumPy's own
unpickling is not used, as it trusts the state that it is given.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array

# Frames only state lengths, which the other changes would make wrong.
_AS_LIST = {
    "EMPTY_DICT": pickle.EMPTY_LIST,
    "DICT": pickle.LIST,
    "SETITEMS": pickle.APPENDS,
    "SETITEM": pickle.TUPLE2 + pickle.APPEND,
    "FRAME": b"",
}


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


def _instructions(data: bytes) -> Iterator[tuple[str, int]]:
    """The name and the offset of each. Refuses huge numbers in the memo, which fill memory."""
    stream = io.BytesIO(data)
    while True:
        with suppress(UnicodeDecodeError):  # at a binary string of Python 2; go on after it
            for code, argument, offset in pickletools.genops(stream):
                if code.name.endswith("PUT") and int(argument or 0) > len(data):
                    raise ValueError("it numbers more objects than it can hold")
                yield code.name, offset or 0
            return


def _without_hashing(data: bytes, has_dict: bool) -> bytes:
    """Hashing a key can crash the unpickler, so a dict becomes a list of its keys and values."""
    parts, done = [], 0
    for name, offset in _instructions(data):
        if has_dict and name in _AS_LIST:
            parts += [data[done:offset], _AS_LIST[name]]
            done = offset + (9 if name == "FRAME" else 1)
        elif name.endswith(("DICT", "SET")):
            raise ValueError("it holds a dict or a set")
    return b"".join([*parts, data[done:]])


def load_dict(data: bytes, path: str) -> dict[str, Any]:
    """As `load_arrays`, for one dict with texts as keys, whose values may hold texts too."""
    items = load_arrays(data, path, has_dict=True)
    if isinstance(items, list) and all(isinstance(item, list) for item in items):
        items = [part for pair in items for part in pair]  # its items were set one by one
    if not isinstance(items, list) or len(items) % 2 or {*map(type, items[::2])} - {str}:
        raise FormatError(f"{path} is not a pickle of a dict")
    return dict(zip(items[::2], items[1::2], strict=True))


def load_arrays(data: bytes, path: str, has_dict: bool = False) -> Any:
    """Nested lists of arrays and numbers, from a pickle by Python 2 or 3. Tuples become lists."""
    limit, seen = limits.unpacked(), dict[int, tuple[Any, int]]()

    def resolved(value: Any) -> tuple[Any, int]:
        """The value with real arrays, and its bytes. A list counts each time it is mentioned."""
        if isinstance(value, _Array):
            return value.value, value.value.nbytes
        if isinstance(value, (int, float)):
            return value, 8
        if has_dict and isinstance(value, (str, bytes)):
            return value if isinstance(value, str) else value.decode(errors="replace"), len(value)
        if not isinstance(value, (list, tuple)):
            raise ValueError(f"it holds a {type(value).__name__}")
        if id(value) not in seen:
            pairs = [resolved(item) for item in value]
            limit.check(size := 8 + sum(size for _, size in pairs), f"{path} unpacks to")
            seen[id(value)] = [item for item, _ in pairs], size
        return seen[id(value)]

    try:
        data = _without_hashing(data, has_dict)
        return resolved(_ArrayUnpickler(io.BytesIO(data), encoding="bytes").load())[0]
    except FormatError:
        raise
    except RecursionError:
        raise FormatError(f"{path} is nested too deeply") from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise FormatError(f"{path} is not a whole pickle of plain arrays: {error}") from error
