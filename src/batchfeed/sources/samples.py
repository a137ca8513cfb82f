"""Between what users' code returns, a sample at a time, and columns."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np

from batchfeed.codecs.encoded import Encoded
from batchfeed.codecs.foreign import from_pillow
from batchfeed.core.columns import Column, Columns, numeric
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.kinds import BOXES, BY_NAME, IMAGE, LABEL, POLYGONS, ROTATED_BOXES, Kind, Kinds
from batchfeed.core.polygons import as_padded
from batchfeed.core.types import Sample

SIMPLE_TYPES = frozenset({np.ndarray, int, float, bool, str, Encoded})  # they need no conversion
_FORMATS = {BOXES: "XYXY", ROTATED_BOXES: "CXCYWHR"}


def is_image(value: Any) -> bool:
    return isinstance(value, Encoded) or hasattr(value, "__array__") or is_pillow(value)


def is_pillow(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return isinstance(value, getattr(pillow, "Image", ()))


def named(value: Any) -> Mapping[str, Any]:
    """The fields of a dict, an (image, label) pair or a lone image, with values as they are."""
    if isinstance(value, (tuple, list)) and len(value) in (1, 2):
        return {"image": value[0], "label": value[1]} if len(value) == 2 else {"image": value[0]}
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise TypeError(f"a field's name must be a string, not {name!r}")
        return value
    if is_image(value):
        return {"image": value}
    found = f"{len(value)} values" if isinstance(value, tuple) else type(value).__name__
    raise TypeError(f"a sample is a dict, an (image, label) pair or an image, not {found}")


def as_sample(value: Any, kinds: Kinds = BY_NAME) -> Sample:
    """A dict of plain values, from anything that `named` takes."""
    return {name: plain(field, kinds[name]) for name, field in named(value).items()}


def plain(value: Any, kind: Kind) -> Any:
    """One field's value, with tensors and Pillow images turned into arrays."""
    if type(value) in SIMPLE_TYPES and kind.empty is None:
        return value
    if is_pillow(value):
        pixels = from_pillow(value, "index" if kind.class_map or kind == LABEL else "unchanged")
        return np.atleast_3d(pixels) if kind == IMAGE else pixels
    if kind in _FORMATS and hasattr(value, "canvas_size"):  # torchvision's know their format
        convert = import_module("torchvision.transforms.v2.functional").convert_bounding_box_format
        value = convert(value.to(sys.modules["torch"].float32), new_format=_FORMATS[kind])
    if isinstance(value, (bytes, bytearray, memoryview)) and kind.picture:
        return Encoded(value)
    if kind == POLYGONS:
        return as_padded(value)
    if kind.empty is not None and (array := numeric(value)) is not None:
        return np.zeros(kind.empty, kind.dtype) if array.shape == (0,) else array
    if hasattr(value, "dtype") and not isinstance(value, (np.ndarray, np.generic)):
        return np.asarray(value)
    return value


def as_columns(samples: Sequence[Sample]) -> Columns:
    """Raises RowFaults for the samples that lack a field which others have."""
    names = dict.fromkeys(chain.from_iterable(samples))
    lacking = {
        row: FormatError(f"it lacks {sorted(names - sample.keys())}, which other samples have")
        for row, sample in enumerate(samples)
        if len(sample) != len(names)
    }
    if lacking:
        raise RowFaults(lacking, op="batching")
    return {name: _column([sample[name] for sample in samples]) for name in names}


def _column(values: list[Any]) -> Column:
    if all(issubclass(kind, (int, float, np.number, np.bool_)) for kind in set(map(type, values))):
        array = numeric(values)
        return values if array is None else array
    return values
