"""What ops ask the native renderer to do.

=========  ==========================================================================
crop       top, left, height, width, border, fill (one value, or one for each channel)
flip       horizontal, vertical
resize     height, width, interpolation, antialias
grayscale  channels of the result
=========  ==========================================================================
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchfeed.core.types import Array, Flags, Floats

# An instruction carries the position in these tuples.
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area")
BORDERS = ("constant", "edge", "reflect", "symmetric")


class Instruction(NamedTuple):
    name: str
    parameters: Floats  # (rows, count), or (1, count) if all rows share them
    active: Flags | None = None  # the rows that it applies to

    @classmethod
    def of(cls, name: str, *parameters: float | Array, active: Flags | None = None) -> Instruction:
        """Each parameter is one number, or one for each row."""
        rows = max((len(p) for p in parameters if isinstance(p, np.ndarray)), default=1)
        table = np.empty((rows, len(parameters)))
        for place, parameter in enumerate(parameters):
            table[:, place] = parameter
        return cls(name, table, active)


class Normalization(NamedTuple):
    """How an image is stored in the batch: (value / max_value - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    max_value: float  # 0 stands for the white of the image's dtype
    dtype: str
    planar: bool
