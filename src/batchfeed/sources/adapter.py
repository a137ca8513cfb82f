"""The one wrapper that makes any object with `__len__` and `__getitem__` a Source."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchfeed.core.columns import Columns
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers, Sample
from batchfeed.sources.base import Fields, Source, wants
from batchfeed.sources.samples import as_columns, as_sample


def as_source(value: Any) -> Source:
    # A subclass with its own __getitem__ expects that to be called.
    if isinstance(value, Source) and type(value).__getitem__ is Source.__getitem__:
        return value
    if isinstance(value, (str, bytes)) or hasattr(value, "__fspath__"):
        raise TypeError(f"a path is not a source; use bf.open({value!r})")
    if type(value) is dict and not all(isinstance(key, int) for key in value):
        raise TypeError("a dict is not a source; use bf.sources.Arrays(**fields)")
    if not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
        raise TypeError(f"a source needs __len__ and __getitem__; got {type(value).__name__}")
    return Adapter(value)


class Adapter(Source):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self.dataset).__name__}({len(self)} samples)"

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        numbers = indices.tolist()

        def fetch(row: int) -> Sample:
            sample = as_sample(self.dataset[numbers[row]])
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
