"""Hugging Face `datasets` objects, which are recognised without importing the package."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from batchfeed.codecs.encoded import Encoded
from batchfeed.core.columns import Columns
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import IMAGE, default_kind
from batchfeed.core.types import Integers, Sample
from batchfeed.sources.base import FieldNames, Source, wants
from batchfeed.sources.samples import as_columns, as_sample
from batchfeed.storage.files import read_bytes

_MODES = {None: "unchanged", "RGB": "rgb", "L": "gray"}  # Pillow's, as the feature names them


def is_plain_dataset(value: Any) -> bool:
    """Whether it is a Dataset with no format or transform of the user's, which must be obeyed."""
    datasets = sys.modules.get("datasets")
    splits: Any = getattr(datasets, "DatasetDict", ())
    if isinstance(value, splits):
        raise TypeError(f"a DatasetDict is not a source; take one of its splits: {list(value)}")
    if isinstance(value, getattr(datasets, "IterableDataset", ())):
        raise TypeError(
            "a streaming data set has no index; load it without streaming=True, "
            "or pass bf.sources.Stream(lambda shard, shards: dataset.shard(shards, shard))"
        )
    return type(value) is getattr(datasets, "Dataset", None) and value.format["type"] is None


class HuggingFace(Source):
    """Leaves images encoded, so that the native core decodes only what the ops keep."""

    runs_python = True

    def __init__(self, dataset: Any) -> None:
        image = sys.modules["datasets"].Image
        self.dataset = self._undecoded = dataset
        self._modes: dict[str, str] = {}
        for name, feature in dataset.features.items():
            if isinstance(feature, image) and default_kind(name) == IMAGE:
                mode = getattr(feature, "mode", None)
                if mode in _MODES:
                    self._modes[name] = _MODES[mode]
                    self._undecoded = self._undecoded.cast_column(name, image(decode=False))

    def __len__(self) -> int:
        return len(self.dataset)

    def __repr__(self) -> str:
        return f"datasets.Dataset({len(self)} samples)"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        numbers = indices.tolist()

        def fetch(row: int) -> Sample:
            items = self._undecoded[numbers[row]].items()
            return as_sample(
                {
                    name: self._image(numbers[row], name, value) if name in self._modes else value
                    for name, value in items
                    if name == "key" or wants(fields, name)
                },
                executor.kinds,
            )

        return as_columns(executor.map(fetch, len(numbers)))

    def _image(self, index: int, name: str, stored: dict[str, Any] | None) -> Any:
        if stored is None:
            raise ValueError(f"its {name!r} is missing")
        data = stored["bytes"]
        if data is None and not os.path.isabs(stored["path"] or ""):
            return self.dataset[index][name]  # perhaps inside an archive, or on the Hub
        return Encoded(read_bytes(stored["path"]) if data is None else data, self._modes[name])

    @property
    def classes(self) -> list[str]:
        return list(self.dataset.features.get("label").names)

    @property
    def labels(self) -> Integers:
        if "label" not in self.dataset.features:
            raise AttributeError("the data set has no column 'label'")
        return np.asarray(self.dataset.select_columns("label").with_format("numpy")[:]["label"])
