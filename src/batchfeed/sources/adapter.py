"""The one wrapper that makes any object with `__len__` and `__getitem__` a Source."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchfeed.core.columns import Columns
from batchfeed.core.executor import Executor
from batchfeed.core.tensors import is_torch
from batchfeed.core.types import Integers, Sample
from batchfeed.sources.base import Fields, Source, wants
from batchfeed.sources.huggingface import HuggingFace, is_plain_dataset
from batchfeed.sources.samples import as_columns, as_sample


def as_source(value: Any, for_ops: bool = False) -> Source:
    """`for_ops` says that native ops are to work on its images."""
    # A subclass with its own __getitem__ expects that to be called.
    if isinstance(value, Source) and type(value).__getitem__ is Source.__getitem__:
        return value
    if isinstance(value, (str, bytes)) or hasattr(value, "__fspath__"):
        raise TypeError(f"a path is not a source; use bf.open({value!r})")
    if is_plain_dataset(value):
        return HuggingFace(value)
    if type(value) is dict and not all(isinstance(key, int) for key in value):
        raise TypeError("a dict is not a source; use bf.sources.Arrays(**fields)")
    if not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
        raise TypeError(f"a source needs __len__ and __getitem__; got {type(value).__name__}")
    return Adapter(value, for_ops)


def _has_planar_tensor(item: Any) -> bool:
    image: Any = item[0] if isinstance(item, (tuple, list)) else item
    image = image.get("image", ()) if isinstance(image, Mapping) else image
    return is_torch(image) and image.ndim == 3 and image.shape[0] <= 4 < image.shape[2]


class Adapter(Source):
    def __init__(self, dataset: Any, for_ops: bool = False) -> None:
        self.dataset = dataset
        self._for_ops = for_ops

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self.dataset).__name__}({len(self)} samples)"

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        numbers = indices.tolist()

        def fetch(row: int) -> Sample:
            sample = as_sample(item := self.dataset[numbers[row]])
            if self._for_ops and _has_planar_tensor(item):
                raise TypeError(
                    "its image is a (C, H, W) tensor, but ops take (H, W, C); take ToTensor or "
                    "the 'torch' format off the data set, and end the ops with bf.ops.Normalize"
                )
            # The key stays, to name the sample if a later stage fails on it.
            return {n: value for n, value in sample.items() if n == "key" or wants(fields, n)}

        return as_columns(executor.map(fetch, len(numbers)))

    def key(self, index: int) -> str | None:
        if isinstance(self.dataset, Source):
            return self.dataset.key(index)
        files = getattr(self.dataset, "imgs", None)  # torchvision's (path, label) pairs
        entry = files[index] if isinstance(files, list) and index < len(files) else None
        return entry[0] if isinstance(entry, tuple) and isinstance(entry[0], str) else None

    @property
    def runs_python(self) -> bool:
        return True

    @property
    def classes(self) -> list[str]:
        return list(self.dataset.classes)

    @property
    def labels(self) -> Integers:
        name = "labels" if hasattr(self.dataset, "labels") else "targets"  # torchvision's name
        return np.asarray(getattr(self.dataset, name))

    @property
    def sizes(self) -> Integers:
        return np.asarray(self.dataset.sizes)
