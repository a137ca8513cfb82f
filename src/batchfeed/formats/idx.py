"""IDX, the format of MNIST: two zeros, a type, a count of axes, their lengths, and the values."""

from __future__ import annotations

import math
import struct

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.formats.whole import read_unpacked

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_idx(path: str, axes: int, what: str) -> Array:
    """The file's array, which must have that many `axes` to be `what` is wanted."""
    data = read_unpacked(path)
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _DTYPES:
        raise FormatError(f"{path} is not an IDX file: it starts with {data[:16]!r}")
    if data[3] != axes:
        raise FormatError(f"{path} does not hold {what}: it has {data[3]} axes, not {axes}")
    start, dtype = 4 + 4 * axes, np.dtype(_DTYPES[data[2]])
    if len(data) < start:
        raise FormatError(f"{path} is cut short inside its header")
    shape = struct.unpack_from(f">{axes}I", data, 4)
    size = start + math.prod(shape) * dtype.itemsize
    if len(data) != size:
        fault = "cut short" if len(data) < size else "too long"
        raise FormatError(
            f"{path} is {fault}: the shape {shape} takes {size} bytes, not {len(data)}"
        )
    return np.frombuffer(data, dtype, offset=start).reshape(shape)
