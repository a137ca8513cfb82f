"""Taking a batch and a model's output apart into samples, without what only padded them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from batchfeed.core.kinds import BOXES, RELATIONS, ROTATED_BOXES, Kinds
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Integers
from batchfeed.inference.models import map_arrays


def input_of(batch: Any, field: str) -> Any:
    if not isinstance(batch, Mapping):
        return batch[0] if isinstance(batch, (tuple, list)) else batch
    if field not in batch:
        raise ValueError(f"the model takes {field!r}, but the batch has {list(batch)}")
    return batch[field]


def split_rows(batch: Any, output: Any, field: str, kinds: Kinds) -> list[tuple[Any, Any] | None]:
    """(sample, output) for each row, or None where the row is not valid."""
    count = len(input_of(batch, field))
    outputs = _rows(output, count, "the model's output")
    samples = _rows(tuple(batch) if isinstance(batch, list) else batch, count, "the batch")
    if not isinstance(batch, Mapping):
        return list(zip(samples, outputs, strict=True))
    valid = to_numpy(batch["valid"]).tolist() if "valid" in batch else [True] * count
    if "image_size" in batch and len(getattr(batch[field], "shape", ())) > 2:
        sizes = to_numpy(batch["image_size"])
        shape = tuple(batch[field].shape[1:])
        axis = _height_axis(shape, sizes)
        padded, bands_last = shape[axis : axis + 2], axis + 2 < len(shape)
        for row, size in enumerate(sizes.tolist()):
            if tuple(size) != padded:
                outputs[row] = map_arrays(partial(_cropped, padded, size, bands_last), outputs[row])
        for name in batch:
            if kinds[name].picture and hasattr(batch[name], "shape"):
                axis = _height_axis(tuple(batch[name].shape[1:]), sizes)
                for sample, size in zip(samples, sizes.tolist(), strict=True):
                    sample[name] = sample[name][_corner(axis, size)]
    for sample in samples:
        _drop_padded_objects(sample, kinds)
    rows = zip(samples, outputs, valid, strict=True)
    return [(sample, result) if is_valid else None for sample, result, is_valid in rows]


def _rows(value: Any, count: int, what: str) -> list[Any]:
    """Split a value into `count` rows. Dicts and tuples are split item by item."""
    if isinstance(value, Mapping):
        parts = {name: _rows(part, count, f"{name!r} of {what}") for name, part in value.items()}
        return [{name: part[row] for name, part in parts.items()} for row in range(count)]
    if isinstance(value, tuple):
        heads = [_rows(part, count, what) for part in value]
        make = getattr(value, "_make", tuple)
        return [make(head[row] for head in heads) for row in range(count)]
    if value is None and what.startswith("'"):
        return [None] * count
    shape = (len(value),) if isinstance(value, list) else tuple(getattr(value, "shape", ()))
    if shape[:1] != (count,):
        found = f"{type(value).__name__} of shape {shape}" if shape else repr(value)
        raise ValueError(
            f"{what} must have a row for each of the {count} samples, but it is {found} "
            "(several outputs go in a tuple or a dict)"
        )
    return [value[row] for row in range(count)]


def _height_axis(shape: tuple[int, ...], sizes: Integers) -> int:
    """The first of the two axes that hold pictures of `sizes` with the least room to spare."""
    spare = np.column_stack([shape[:-1], shape[1:]]) - sizes.max(axis=0)
    return int(np.where((spare >= 0).all(axis=1), spare.sum(axis=1), np.inf).argmin())


def _corner(axis: int, size: list[int]) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(size[0]), slice(size[1]))


def _cropped(padded: tuple[int, ...], size: list[int], bands_last: bool, values: Any) -> Any:
    """A map of the padded input's size, cut to `size`. Other arrays stay as they are."""
    shape = tuple(values.shape)
    axes = [axis for axis in range(len(shape)) if shape[axis : axis + 2] == padded]
    return values[_corner(axes[0 if bands_last else -1], size)] if axes else values


def _drop_padded_objects(sample: dict[str, Any], kinds: Kinds) -> None:
    """Cut the padding off a sample's per-box fields. Padded boxes and relations are all -1."""
    for kind in (BOXES, ROTATED_BOXES, RELATIONS):
        if (marker := kinds.main(kind, sample)) and getattr(sample[marker], "ndim", 0) == 2:
            real = np.flatnonzero((to_numpy(sample[marker]) != kind.padding).any(axis=1))
            for name, part in sample.items():
                if kinds[name].ragged and kinds[name].per_box == kind.per_box:
                    sample[name] = part[: real.max(initial=-1) + 1]
