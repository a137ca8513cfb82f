"""What users pass to `bf.detection`, checked and turned into NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, compress
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array, Flags, Floats, Integers


def widened(array: Array) -> Array:
    is_narrow = array.itemsize == 2 and array.dtype.name in ("bfloat16", "float16")
    return array.astype(np.float32) if is_narrow else array


def as_array(name: str, value: Any) -> Array:
    array = widened(to_numpy(value))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers, not {array.dtype}")
    return array


def finite(name: str, array: Array) -> Array:
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but there is a {array[~np.isfinite(array)][0]}")
    return array


def as_boxes(name: str, value: Any, rank: int | None = 2, dtype: Any = None) -> Array:
    """Contiguous finite boxes with `rank` axes. They are float32, unless they come as float64."""
    array = as_array(name, value)
    if array.shape == (0,):
        array = array.reshape(0, 4)
    if array.shape[-1:] != (4,) or rank not in (None, array.ndim):
        shape = {None: "(..., 4)", 2: "(N, 4)", 3: "(B, N, 4)"}[rank]
        raise ValueError(f"{name} must be shaped {shape}, not {array.shape}")
    dtype = dtype or (np.float64 if array.dtype == np.float64 else np.float32)
    return finite(name, np.ascontiguousarray(array, dtype))


def as_matrices(transform: Any) -> Floats:
    matrices = to_numpy(transform).astype(np.float64)
    if matrices.shape[-2:] != (3, 3) or matrices.ndim > 3:
        raise ValueError(f"transform must be a 3x3 matrix, not of shape {matrices.shape}")
    if not np.isfinite(matrices).all():
        raise ValueError(
            "the transform is unknown (NaN), as it is after a function among the ops has changed "
            "the image's size"
        )
    if (np.linalg.det(matrices) == 0).any():
        raise ValueError(f"the transform has no inverse: {matrices.tolist()}")
    return matrices


def per_box(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """One number for each box of an array whose leading axes are `shape`."""
    array = as_array(name, value)
    if array.shape not in (shape, (*shape, 1)):
        raise ValueError(f"{name} must be shaped {shape}, one for each box, not {array.shape}")
    return array.reshape(shape)


def whole(name: str, array: Array) -> Integers:
    """Convert to int64, refusing fractions. Models often hand integers over as floats."""
    if array.dtype.kind == "f" and (broken := finite(name, array) % 1 != 0).any():
        raise ValueError(f"{name} must be whole numbers, but there is a {array[broken][0]}")
    return array.astype(np.int64)


def check_labels(name: str, labels: Integers, classes: int) -> None:
    if labels.size and labels.max() >= classes:
        raise ValueError(
            f"{name} has a {labels.max()}, but the {classes} classes are 0..{classes - 1} "
            "(torchvision's detectors count from 1: subtract 1, or pass their dicts as they are)"
        )


def four_numbers(name: str, value: Any, positive: bool = False) -> tuple[float, ...]:
    numbers = tuple(checks.number(name, item) for item in checks.several(name, value, (1, 4)))
    if positive and min(numbers) <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return numbers * (4 // len(numbers))


def are_dicts(value: Any) -> bool:
    """Whether this is a list of torchvision's outputs or targets."""
    return isinstance(value, (list, tuple)) and any(isinstance(item, Mapping) for item in value)


class BoxLists:
    """The boxes of several images, given padded or as a list, and their labels, laid end to end.

    Rows with a negative label, and images that are not `valid`, are left out.

    Attributes:
        images: How many images were given.
        valid: Which of them count.
        image: The image of each remaining box.
    """

    def __init__(self, boxes: Any, labels: Any, valid: Any = None, prefix: str = "") -> None:
        self._shape: tuple[int, ...] | None = None
        if isinstance(boxes, (list, tuple)):
            parts = [as_boxes(f"{prefix}boxes[{i}]", part) for i, part in enumerate(boxes)]
            self._lengths = [len(part) for part in parts]
            flat = np.concatenate(parts) if parts else np.zeros((0, 4), np.float32)
        else:
            padded = as_boxes(f"{prefix}boxes", boxes, 3)
            self._shape = padded.shape[:2]
            self._lengths = [padded.shape[1]] * len(padded)
            flat = padded.reshape(-1, 4)
        self.images = len(self._lengths)
        image = np.arange(self.images).repeat(self._lengths)
        all_labels = whole(f"{prefix}labels", self._flat(f"{prefix}labels", labels))
        self.valid: Flags = np.ones(self.images, bool)
        if valid is not None:
            self.valid = self.per_image("valid", as_array("valid", valid)).astype(bool)
        self._kept: Flags = (all_labels >= 0) & self.valid[image]
        self.image, self.boxes = image[self._kept], flat[self._kept]
        self.labels = all_labels[self._kept]

    def per_image(self, name: str, values: Array) -> Array:
        if values.shape != (self.images,):
            raise ValueError(
                f"{name} must have one value for each of {self.images} images, "
                f"not the shape {values.shape}"
            )
        return values

    def column(self, name: str, values: Any) -> Array:
        """One further number, such as a score, for each remaining box."""
        return finite(name, self._flat(name, values)[self._kept])

    def arrays(self, name: str, values: Any) -> list[Array]:
        """An array, such as a mask, for each remaining box."""
        if len(values) != self.images:
            raise ValueError(f"{name} is for {len(values)} images, but there are {self.images}")
        parts = [as_array(f"{name}[{i}]", part) for i, part in enumerate(values)]
        if (lengths := [len(part) for part in parts]) != self._lengths:
            raise ValueError(f"{name} has {lengths} rows, but there are {self._lengths} boxes")
        return list(compress(chain.from_iterable(parts), self._kept))

    def _flat(self, name: str, values: Any) -> Array:
        if self._shape is not None and not isinstance(values, (list, tuple)):
            return per_box(name, values, self._shape).reshape(-1)
        if len(values) != self.images:
            raise ValueError(f"{name} is for {len(values)} images, but there are {self.images}")
        parts = [per_box(f"{name}[{i}]", values[i], (n,)) for i, n in enumerate(self._lengths)]
        return np.concatenate(parts) if parts else np.zeros(0)
