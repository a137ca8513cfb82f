"""MATLAB files up to version 7, which are held to the limits before SciPy reads them."""

from __future__ import annotations

import io
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from batchfeed.core import checks, limits
from batchfeed.core.errors import FormatError
from batchfeed.core.limits import Limit

_HEADER, _TAG = 128, 8
_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}  # how the header of versions 5 to 7 ends
_MATRIX, _COMPRESSED = 14, 15  # types of elements
_OPAQUE = 17  # the one class of array that has no dimensions
_ITEM_BYTES = {4: 4, 7: 4, 8: 1, 9: 1, 10: 2, 11: 2, 12: 4, 13: 4}  # by class; others take 8


def load_variables(data: bytes, path: str, **options: bool) -> dict[str, Any]:
    """What `scipy.io.loadmat` gives with these options."""
    scipy_io = checks.optional_module("scipy.io", "matlab", f"reading {path}")
    nesting, unpacked = limits.nesting(), limits.unpacked()
    try:
        if order := _ORDERS.get(data[_HEADER - 4 : _HEADER]):
            size = 0
            for variable in _variables(data, order, path, unpacked):
                for level, array_bytes in _arrays(variable, order):
                    nesting.check(level, f"{path} is nested")
                    unpacked.check(size := size + array_bytes, f"{path} unpacks to")
        return dict(scipy_io.loadmat(io.BytesIO(data), **options))
    except FormatError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise FormatError(f"{path} is not a whole MATLAB file up to version 7: {error}") from error


def _variables(data: bytes, order: str, path: str, unpacked: Limit) -> Iterator[memoryview]:
    """The outermost elements, inflated."""
    at, inflated = _HEADER, 0
    while at < len(data):
        kind, length = struct.unpack_from(order + "II", data, at)
        element = memoryview(data)[at : at + _TAG + length]
        at += _TAG + length
        if kind == _COMPRESSED:
            tag = zlib.decompressobj().decompress(element[_TAG:], _TAG)
            size = _TAG + struct.unpack(order + "II", tag)[1]
            unpacked.check(inflated := inflated + size, f"{path} unpacks to")
            element = memoryview(zlib.decompressobj().decompress(element[_TAG:], size + 1))
            if len(element) > size:
                raise ValueError("a variable is longer than it claims")
        yield element


def _arrays(variable: memoryview, order: str) -> Iterator[tuple[int, int]]:
    """The level of each array in a variable, and the bytes that its dimensions claim."""
    at, ends = 0, list[int]()
    while at + _TAG <= len(variable):
        while ends and ends[-1] <= at:
            ends.pop()
        kind, length = struct.unpack_from(order + "II", variable, at)
        at += _TAG
        if kind == _MATRIX and length:
            ends.append(at + length)
            # It begins with an element of flags, and one of dimensions.
            flags, _, form, count = struct.unpack_from(order + "4I", variable, at + _TAG)
            has_sides = flags & 0xFF != _OPAQUE and not form >> 16
            sides = struct.unpack_from(
                f"{order}{min(count // 4, 32) * has_sides}I", variable, at + 24
            )
            yield len(ends), math.prod(sides) * _ITEM_BYTES.get(flags & 0xFF, 8)
        elif not kind >> 16:  # or else its few bytes lie inside its tag
            at += length + -length % _TAG
