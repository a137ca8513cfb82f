"""What the sources of clips share."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed.codecs.clips import KINDS, MARKS, Clip, Clips, Footage, Span, placed, shared_length
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Strings
from batchfeed.core.errors import Fault, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.sources.base import FieldNames, wants
from batchfeed.sources.files import folder_labels, measured, strays
from batchfeed.sources.listing import Listing
from batchfeed.sources.stored import StoredSource
from batchfeed.storage import listing, stores
from batchfeed.storage.remote.store import RemoteStore


def span_of(frames: int, stride: int, pad: str) -> Span:
    return Span(checks.integer("frames", frames, 1), stride, pad)


class _Remote(Footage):
    """Footage that needs its store, though it is decoded after `read`, on other threads."""

    def __init__(self, footage: Footage, store: RemoteStore, step: Executor | None) -> None:
        self.name, self.length = footage.name, footage.length
        self._footage, self._store, self._step = footage, store, step

    def __reduce__(self) -> tuple[Any, ...]:
        return _Remote, (self._footage, self._store, None)

    def decode(self, numbers: Integers) -> Array:
        with stores.using(self._store, self._step):
            return self._footage.decode(numbers)


class ClipSource(StoredSource):
    """One clip of each video: the central one, unless an op chooses another.

    `names` are relative to `root`. If `labelled`, the first folder of each is its class.
    """

    runs_python = True

    def __init__(
        self,
        root: str,
        names: list[str],
        span: Span,
        classes: Sequence[str] | None,
        labelled: bool = True,
    ) -> None:
        self._root, self._span = root, span
        filed = [name for name in names if labelled and os.sep in name]
        self.faults: list[Fault] = []
        if filed or classes is not None:
            folders = [name.partition(os.sep)[0] for name in filed]
            top = Listing.of(root)
            own = sorted(set(folders))
            self.classes, label_of = folder_labels(top, own, classes, self._holds_videos)
            if filed:
                loose = [name for name in names if os.sep not in name]
                self.faults = strays(root, loose, classes)
            labels = np.array([label_of.get(folder, -1) for folder in folders], np.int64)
            names = [name for name, label in zip(filed, labels, strict=True) if label >= 0]
            if not names:
                raise listing.not_found("No videos in the folders of these classes", root)
            self.labels: Integers = labels[labels >= 0]
        self._names = Strings(names)

    @abstractmethod
    def _holds_videos(self, folder: str) -> bool: ...

    @abstractmethod
    def _footage(self, path: str) -> dict[str, Footage]:
        """One video's fields."""

    @abstractmethod
    def _size(self, path: str) -> tuple[int, int]: ...

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} videos in {self._root})"

    def key(self, index: int) -> str:
        name = self._names.take(np.array([index]))[0]
        return os.path.join(self._root, name) if name else self._root

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        paths = list(map(self.key, indices.tolist()))
        columns: Columns = {}
        if any(wants(fields, name) for name in (*KINDS, *MARKS)):
            rows = executor.map(lambda row: self._fields_of(paths[row], executor), len(paths))
            clips = {n: Clips([Clip(row[n], self._span) for row in rows]) for n in rows[0]}
            columns = placed(clips, [0.5] * len(paths))
        if hasattr(self, "labels"):
            columns["label"] = self.labels[indices]
        columns["key"] = paths
        return {name: column for name, column in columns.items() if wants(fields, name)}

    def _fields_of(self, path: str, step: Executor) -> Mapping[str, Footage]:
        with stores.using(self.store, step):
            if stores.store_of(path) is stores.LOCAL:
                return self._footage(path)
            return {n: _Remote(one, self.store, step) for n, one in self._footage(path).items()}

    @cached_property
    def lengths(self) -> Integers:
        """The number of frames in each video. The first use opens every one."""
        return self._measured(
            lambda path: shared_length({n: f.length for n, f in self._footage(path).items()})
        )

    @cached_property
    def sizes(self) -> Integers:
        """Height and width of each video. The first use opens every one."""
        return self._measured(self._size)

    def _measured(self, measure: Callable[[str], Any]) -> Integers:
        def one(index: int) -> Any:
            with self.naming_faults(np.array([index])), self.reading():
                try:
                    return measure(self.key(index))
                except Exception as cause:
                    raise RowFaults({0: cause}) from None

        return np.array(list(measured(one, range(len(self)), "Opening videos")), np.int64)
