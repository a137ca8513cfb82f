"""Between what users' code returns, a sample at a time, and columns."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.encoded import Encoded
from batchfeed.codecs.foreign import from_pillow
from batchfeed.core.columns import Column, Columns, numeric
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.fields import ANNOTATIONS, PICTURES, kind_of
from batchfeed.core.types import Sample


def is_image(value: Any) -> bool:
    return isinstance(value, Encoded) or hasattr(value, "__array__") or _is_pillow(value)


def _is_pillow(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return isinstance(value, getattr(pillow, "Image", ()))


def as_sample(value: Any) -> Sample:
    """A dict of plain values, from a dict, an (image, label) pair or a lone image."""
    if isinstance(value, Mapping):
        fields = value.items()
    elif isinstance(value, (tuple, list)) and len(value) in (1, 2):
        fields = dict(zip(("image", "label"), value, strict=False)).items()
    elif is_image(value):
        fields = {"image": value}.items()
    else:
        found = f"{len(value)} values" if isinstance(value, tuple) else type(value).__name__
        raise TypeError(f"a sample is a dict, an (image, label) pair or an image, not {found}")
    return {name: plain(name, field) for name, field in fields}


def plain(name: str, value: Any) -> Any:
    """One field's value, with tensors and Pillow images turned into arrays."""
    if not isinstance(name, str):
        raise TypeError(f"a field's name must be a string, not {name!r}")
    kind = kind_of(name)
    if _is_pillow(value):
        is_map = kind in ("mask", "label")
        pixels = from_pillow(value, "index" if is_map else "unchanged")
        return np.atleast_3d(pixels) if kind == "image" else pixels
    if kind in PICTURES and isinstance(value, (bytes, bytearray, memoryview)):
        return Encoded(value)
    if kind in ANNOTATIONS and (array := numeric(value)) is not None:
        dtype, empty = ANNOTATIONS[kind]
        return np.zeros(empty, dtype) if array.shape == (0,) else array
    if hasattr(value, "dtype") and not isinstance(value, (np.ndarray, np.generic)):
        return np.asarray(value)
    return value


def as_columns(samples: Sequence[Sample]) -> Columns:
    """Raises RowFaults for the samples that lack a field which others have."""
    names = dict.fromkeys(name for sample in samples for name in sample)
    lacking = {
        row: FormatError(f"it lacks {sorted(names - sample.keys())}, which other samples have")
        for row, sample in enumerate(samples)
        if len(sample) != len(names)
    }
    if lacking:
        raise RowFaults(lacking, op="batching")
    return {name: _column([sample[name] for sample in samples]) for name in names}


def _column(values: list[Any]) -> Column:
    if all(isinstance(value, (int, float, np.number, np.bool_)) for value in values):
        array = numeric(values)
        return values if array is None else array
    return values
