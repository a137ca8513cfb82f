"""Sources made of other sources. They keep their parts' fast paths, classes, labels and sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import Columns, concat, offsets_of, take
from batchfeed.core.errors import FormatError, RowFaults, as_rows, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.order.samplers import Shuffled
from batchfeed.sources.adapter import as_source
from batchfeed.sources.base import Fields, Source


def _shared(name: str) -> property:
    """An attribute that describes labels, and so holds for any samples of parts that agree."""

    def get(self: _Combined) -> Any:
        first, *others = (getattr(source, name) for source in self._sources)
        if not all(np.array_equal(first, other) for other in others):
            raise AttributeError(f"the sources of this Concat differ in their {name}")
        return first

    return property(get)


class _Combined(Source):
    _sources: list[Any]

    category_ids = _shared("category_ids")
    label_of_category = _shared("label_of_category")
    keypoint_names = _shared("keypoint_names")
    keypoint_pairs = _shared("keypoint_pairs")
    predicates = _shared("predicates")

    @property
    def on_request(self) -> frozenset[str]:
        return frozenset.intersection(*(source.on_request for source in self._sources))

    @property
    def runs_python(self) -> bool:
        return any(source.runs_python for source in self._sources)

    @property
    def clip_decoder(self) -> str | None:
        decoders = dict.fromkeys(source.clip_decoder for source in self._sources)
        return None if None in decoders else "; ".join(decoders)


class Subset(_Combined):
    """The samples of `source` at `indices`, which may repeat, or where a boolean mask is true."""

    def __init__(self, source: Any, indices: Any) -> None:
        self._source: Any = as_source(source)
        self._sources = [self._source]
        length = len(self._source)
        chosen = np.array(indices if hasattr(indices, "__array__") else list(indices))
        if chosen.dtype == np.bool_:
            if chosen.shape != (length,):
                raise ValueError(f"a mask needs {length} values, not the shape {chosen.shape}")
            chosen = np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise TypeError(
                f"indices must be a list of integers, not {chosen.dtype} {chosen.shape}"
            )
        chosen = chosen.astype(np.int64)
        outside = chosen[(chosen < -length) | (chosen >= length)]
        if outside.size:
            raise ValueError(f"index {outside[0]} is out of range for {length} samples")
        self.indices: Integers = np.where(chosen < 0, chosen + length, chosen)

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"Subset({len(self)} samples of {self._source!r})"

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        return dict(self._source.read(self.indices[indices], fields, executor))

    def key(self, index: int) -> str | None:
        key: str | None = self._source.key(int(self.indices[index]))
        return key

    @property
    def classes(self) -> list[str]:
        return list(self._source.classes)

    @property
    def labels(self) -> Integers:
        return np.asarray(self._source.labels[self.indices])

    @property
    def sizes(self) -> Integers:
        return np.asarray(self._source.sizes[self.indices])

    @property
    def image_ids(self) -> Any:
        return take(self._source.image_ids, self.indices)


class Concat(_Combined):
    """Several sources end to end. Their samples are passed on as they are, labels included."""

    def __init__(self, sources: Iterable[Any]) -> None:
        if isinstance(sources, Source):
            raise TypeError("Concat takes a list of sources")
        self._sources = [as_source(source) for source in sources]
        if not self._sources:
            raise ValueError("Concat needs at least one source")
        self._starts = offsets_of([len(source) for source in self._sources])
        if len(self._class_lists()) > 1:
            warn(
                "the sources of this Concat have different classes, so one label means different "
                "things; give each of them the same `classes`"
            )

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __repr__(self) -> str:
        return f"Concat({len(self)} samples of {len(self._sources)} sources)"

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        owners = np.searchsorted(self._starts, indices, "right") - 1
        parts: list[tuple[Integers, Columns]] = []
        for owner in np.unique(owners):
            rows = np.flatnonzero(owners == owner)
            local = indices[rows] - self._starts[owner]
            with as_rows(rows):
                parts.append((rows, self._sources[owner].read(local, fields, executor)))
        names = dict.fromkeys(name for _, columns in parts for name in columns)
        for rows, columns in parts:
            if "key" in names and "key" not in columns:
                columns["key"] = [self.key(i) or f"sample {i}" for i in indices[rows].tolist()]
            if missing := sorted(names - columns.keys()):
                cause = FormatError(
                    f"it lacks {missing}, which other parts of the Concat have; "
                    "name the shared fields in `keys`"
                )
                raise RowFaults({int(rows[0]): cause}, op="batching")
        places = np.argsort(np.concatenate([rows for rows, _ in parts]))
        return {name: take(concat([part[name] for _, part in parts]), places) for name in names}

    def key(self, index: int) -> str | None:
        owner = int(np.searchsorted(self._starts, index, "right")) - 1
        key: str | None = self._sources[owner].key(index - int(self._starts[owner]))
        return key

    def _class_lists(self) -> set[tuple[str, ...]]:
        return {tuple(source.classes) for source in self._sources if hasattr(source, "classes")}

    @property
    def classes(self) -> list[str]:
        lists = self._class_lists()
        if len(lists) != 1:
            raise AttributeError("the sources of this Concat do not share one list of classes")
        return list(lists.pop())

    @property
    def labels(self) -> Integers:
        return np.concatenate([source.labels for source in self._sources])

    @property
    def sizes(self) -> Integers:
        return np.concatenate([source.sizes for source in self._sources])

    @property
    def image_ids(self) -> Any:
        return concat([source.image_ids for source in self._sources])


def split(source: Any, fractions: Sequence[float], seed: int = 0) -> list[Subset]:
    """Deal the samples at random into disjoint parts, each in the source's order.

    Args:
        source: Any source.
        fractions: The parts' shares, which add up to 1; or their lengths, which add up to the
            source's. Samples left over by rounding go to the parts that were rounded down most.
        seed: Decides the deal.
    """
    source = as_source(source)
    length = len(source)
    shares = np.array(
        [checks.number("fractions", f, 0) for f in checks.several("fractions", fractions)]
    )
    if math.isclose(shares.sum(), 1, abs_tol=1e-6):
        shares *= length / shares.sum()
    elif shares.sum() != length or (shares % 1).any():
        raise ValueError(f"fractions must add up to 1, or lengths to {length}; got {fractions}")
    lengths = shares.astype(np.int64)
    lengths[np.argsort(lengths - shares, kind="stable")[: length - lengths.sum()]] += 1
    dealt = Shuffled(length, checks.seed(seed), "split").whole()
    return [Subset(source, np.sort(part)) for part in np.split(dealt, np.cumsum(lengths)[:-1])]
