"""The one wrapper that makes any object with `__len__` and `__getitem__` a Source."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from batchfeed.core import seeding
from batchfeed.core.columns import Columns
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import KeypointPairs
from batchfeed.core.types import Integers, Sample
from batchfeed.sources import turns
from batchfeed.sources.base import FieldNames, Source
from batchfeed.sources.huggingface import HuggingFace, is_plain_dataset
from batchfeed.sources.samples import as_columns, named, plain
from batchfeed.storage.urls import redacted


def as_source(value: Any) -> Source:
    """A built-in source as it is, and any other data set wrapped."""
    # A subclass with its own __getitem__ expects that to be called.
    if isinstance(value, Source) and type(value).__getitem__ is Source.__getitem__:
        return value
    if isinstance(value, (str, bytes)) or hasattr(value, "__fspath__"):
        raise TypeError(f"a path is not a source; use bf.open({redacted(os.fsdecode(value))!r})")
    if is_plain_dataset(value):
        return HuggingFace(value)
    if type(value) is dict and not all(isinstance(key, int) for key in value):
        raise TypeError("a dict is not a source; use bf.sources.Arrays(**fields)")
    if not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
        raise TypeError(f"a source needs __len__ and __getitem__; got {type(value).__name__}")
    return Adapter(value)


def _kept(names: Collection[str], fields: frozenset[str]) -> list[str]:
    """The wanted fields; also `key`, for errors, and a `label` that may be the wanted mask."""
    unasked = ("key", "label") if "mask" in fields and "mask" not in names else ("key",)
    return [name for name in names if name in fields or name in unasked]


class Adapter(Source):
    """A user's data set. Its `__getitem__` runs in turn, unless it is known to be safe on threads.

    What it draws from global generators depends on the row's place in the stream alone.
    """

    runs_python = True

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        seeding.install()

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"{type(self.dataset).__name__}({len(self)} samples)"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        numbers, dataset, kinds = indices.tolist(), self.dataset, executor.kinds
        get = turns.in_turn(dataset, executor.lane) if self.serial else lambda i: named(dataset[i])
        seeds = None if type(dataset) in (list, tuple) else executor.seeds

        def seed(row: int) -> int:
            assert seeds is not None
            keys = seeds()  # a source around this one may have regrouped the rows
            return int(keys[row]) if len(keys) == len(numbers) else int(keys[0]) ^ numbers[row]

        def fetch(row: int) -> Sample:
            with nullcontext() if seeds is None else seeding.seeded(partial(seed, row)):
                values = get(numbers[row])
            kept = values if fields is None else _kept(values, fields)
            return {name: plain(values[name], kinds[name]) for name in kept}

        return as_columns(executor.map(fetch, len(numbers)))

    def key(self, index: int) -> str | None:
        if isinstance(self.dataset, Source):
            return self.dataset.key(index)
        files = getattr(self.dataset, "imgs", None)  # torchvision's (path, label) pairs
        entry = files[index] if isinstance(files, list) and index < len(files) else None
        return entry[0] if isinstance(entry, tuple) and isinstance(entry[0], str) else None

    @property
    def serial(self) -> bool:
        return not turns.is_thread_safe(self.dataset)

    @property
    def kinds(self) -> Mapping[str, str]:
        found: dict[str, str] = {}
        for dataset in (*turns.leaves(self.dataset), self.dataset):
            kinds = getattr(dataset, "kinds", None)
            # A data set may have an attribute of this name that means something else.
            if isinstance(kinds, Mapping) and all(isinstance(k, str) for k in kinds.values()):
                found |= kinds
        return found

    @property
    def keypoint_pairs(self) -> KeypointPairs | None:
        datasets = (self.dataset, *turns.leaves(self.dataset))
        return next((d.keypoint_pairs for d in datasets if hasattr(d, "keypoint_pairs")), None)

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
