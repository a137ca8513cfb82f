"""Made-up samples, to see how fast a model runs when reading and decoding cost nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.draws import derive
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import BOXES, KEYPOINTS, MASKS, RELATIONS, default_kind
from batchfeed.core.types import Array, Integers
from batchfeed.sources.base import FieldNames, Source, wants

_POOL_VALUES = 1 << 20  # of each field; larger sets repeat their samples


class Synthetic(Source):
    """Noise of the given shapes: `Synthetic(10_000, image=(224, 224, 3), label=())`.

    Pictures are uint8, classes are integers, boxes lie inside the image, and other fields are
    float32 in 0..1. Memory does not grow with the length.

    Args:
        length: The number of samples.
        num_classes: `label`, `labels` and `mask` stay below this.
        seed: Decides the values.
        shapes: The shape of each field, or (shape, dtype). By default those of the example.
    """

    def __init__(self, length: int, *, num_classes: int = 10, seed: int = 0, **shapes: Any) -> None:
        self._length = checks.integer("length", length, 0)
        self._num_classes = checks.integer("num_classes", num_classes, 1)
        self._seed = checks.seed(seed)
        shapes = shapes or {"image": (224, 224, 3), "label": ()}
        self._forms = {name: _form(name, value) for name, value in shapes.items()}
        self._pools = {name: self._pool(name, *form) for name, form in self._forms.items()}

    def _pool(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        kind, size = default_kind(name), math.prod(shape)
        rows = max(min(self._length, _POOL_VALUES // max(size, 1)), 1)
        keys = derive(self._seed, f"synthetic {name}", np.arange(rows))
        values: Array = _native.uniform(keys, 0, size).reshape(rows, *shape)
        if kind == BOXES and shape[-1:] == (4,):
            values = (values + np.array([0, 0, 1.5, 1.5])) * 0.4 * self._extent()[[0, 1, 0, 1]]
        elif kind == KEYPOINTS and shape[-1:] == (3,):
            values = values * [*self._extent(), 0] + [0, 0, 2]
        elif kind == RELATIONS:
            values *= self._forms.get("boxes", ((1,),))[0][0]
        elif dtype.kind == "b" or kind == MASKS:
            values = values < 0.5
        elif dtype.kind in "iu":
            limit = min(int(np.iinfo(dtype).max) + 1, 1 << 16)
            if kind.classes:
                limit = min(self._num_classes, int(np.iinfo(dtype).max))
            values *= limit
        return values.astype(dtype)

    def _extent(self) -> Array:
        """The image's width and height."""
        return np.array(self._forms["image"][0][1::-1] if "image" in self._forms else (1, 1))

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"Synthetic({len(self)} samples of {', '.join(self._pools)})"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        pools = self._pools.items()
        return {name: pool[indices % len(pool)] for name, pool in pools if wants(fields, name)}

    @property
    def classes(self) -> list[str]:
        return [str(label) for label in range(self._num_classes)]

    @property
    def labels(self) -> Integers:
        if "label" not in self._pools:
            raise AttributeError(f"{self!r} has no labels")
        pool = self._pools["label"]
        return pool[np.arange(len(self)) % len(pool)]

    @property
    def sizes(self) -> Integers:
        if "image" not in self._pools:
            raise AttributeError(f"{self!r} has no images")
        return np.tile(self._forms["image"][0][:2], (len(self), 1))


def _form(name: str, value: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    dtype = default_kind(name).dtype
    if isinstance(value, (tuple, list)) and len(value) == 2 and isinstance(value[0], (tuple, list)):
        value, dtype = value
    if not isinstance(value, (tuple, list)):
        raise TypeError(f"{name} must be a shape, such as () or (224, 224, 3), not {value!r}")
    if np.dtype(dtype).kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {dtype!r}")
    return tuple(checks.integer(f"a side of {name}", side, 0) for side in value), np.dtype(dtype)
