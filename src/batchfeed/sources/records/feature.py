"""`bf.sources.Feature`: how one field of a sample is stored in an Example."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import Decoding
from batchfeed.core import checks
from batchfeed.sources.alignment import BOX_FORMATS

STRINGS = ("str", "bytes")


@dataclass(frozen=True)
class Feature:
    """One entry of a TFRecord schema. What is left out follows from the field and the records.

    Args:
        name: The feature's name in the records; for boxes, also a list of one for each coordinate.
        dtype: For a feature of bytes: a NumPy dtype, which reads them as a little-endian tensor;
            `str`; or `bytes`. Without one they are an image file in a picture field, else bytes.
            For a feature of numbers: the dtype to convert them to.
        shape: One side may be -1, for any length, and a side may name the feature that holds it.
            A lone name is a feature that holds the whole shape. Without a shape, a feature that
            has one value in each record gives a scalar, and any other a 1-D array or a list.
        default: The value where the feature is absent. Without one such a record is a bad sample,
            unless its shape lets it be empty.
        format: How boxes are stored: "xyxy", "yxyx", "xywh" or "cxcywh".
        normalized: Whether boxes are stored as fractions of the image, not as pixels.
        mode: How to decode an image file, if not as the source's `mode` says.
    """

    name: str | Sequence[str]
    dtype: Any = None
    shape: int | str | Sequence[int | str] | None = None
    default: Any = field(default=None, hash=False)
    format: str | None = None
    normalized: bool = False
    mode: str | None = None

    def __post_init__(self) -> None:
        names = checks.several("name", self.name, (1, 4))
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"name must be a feature's name, not {self.name!r}")
        normal = {
            "name": names if len(names) > 1 else names[0],
            "dtype": _dtype(self.dtype),
            "shape": _shape(self.shape),
            "normalized": checks.flag("normalized", self.normalized),
        }
        for attribute, value in normal.items():
            object.__setattr__(self, attribute, value)
        if self.format is not None:
            checks.choice("format", self.format, BOX_FORMATS)
        if self.mode is not None:
            Decoding(self.mode)  # raises for an unknown one

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,) if isinstance(self.name, str) else tuple(self.name)

    @property
    def sides(self) -> tuple[int | str, ...]:
        """The shape as a tuple, which is empty for none."""
        if isinstance(self.shape, (int, str)):
            return (self.shape,)
        return tuple(self.shape or ())

    def as_json(self) -> dict[str, Any]:
        """The arguments that were given."""
        return {name: v for name, v in vars(self).items() if v is not None and v is not False}


def _dtype(dtype: Any) -> str | None:
    if dtype is None:
        return None
    if dtype is bytes or dtype is str:
        return str(dtype.__name__)
    if isinstance(dtype, str) and dtype in (*STRINGS, "string"):
        return "str" if dtype == "str" else "bytes"
    checked = np.dtype(dtype)
    if checked.kind not in "biufc":
        raise TypeError(f"dtype must be a type of numbers, str or bytes, not {dtype!r}")
    return str(checked.name if checked.isnative else checked.str)


def _shape(shape: Any) -> str | tuple[int | str, ...] | None:
    if shape is None or isinstance(shape, str):
        return shape
    given = shape if isinstance(shape, (tuple, list)) else np.ravel(shape).tolist()
    sides = tuple(
        side if isinstance(side, str) else checks.integer("shape", -1 if side is None else side, -1)
        for side in given
    )
    if sides.count(-1) > 1:
        raise ValueError(f"only one side of a shape may be -1, but this is {shape!r}")
    return sides
