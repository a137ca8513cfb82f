"""Sources made of other sources. They keep their parts' fast paths, classes, labels and sizes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed.core.columns import Columns, take
from batchfeed.core.errors import Fault
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.order.blocks import blocks_of
from batchfeed.order.samplers import Order
from batchfeed.sources.adapter import as_source
from batchfeed.sources.arrays import Arrays
from batchfeed.sources.base import FieldNames, Source
from batchfeed.sources.names import some


def _shared(name: str) -> cached_property[Any]:
    """An attribute that describes labels, and so holds for any samples of parts that agree."""

    def get(self: Combined) -> Any:
        first, *others = (getattr(source, name) for source in self._sources)
        is_stale = "category" in name and self._new_labels
        if is_stale or not all(np.array_equal(first, other) for other in others):
            raise AttributeError(f"the sources of this Concat differ in their {name}")
        return first

    return cached_property(get)


def passed_on(name: str) -> Any:
    """An attribute that is that of the only part."""
    return cached_property(lambda self: getattr(self._source, name))


def _chosen(name: str) -> Any:
    """An attribute with a row for each sample, of which a Subset has those at its indices."""
    return property(lambda self: take(getattr(self._source, name), self.indices))


def as_part(value: Any) -> Source:
    if (source := as_source(value)).has_order:
        raise TypeError(
            f"a {type(source).__name__} goes straight to the loader, as it sets the order; "
            "choose from, join or split what it is made of"
        )
    return source


class Combined(Source):
    """What a source has if all the sources that it is made of have it."""

    _sources: list[Any]
    _new_labels: Mapping[int, Integers] = {}  # for each part whose labels change

    category_ids = _shared("category_ids")
    label_of_category = _shared("label_of_category")
    keypoint_names = _shared("keypoint_names")
    keypoint_pairs = _shared("keypoint_pairs")
    predicates = _shared("predicates")

    @cached_property
    def kinds(self) -> Mapping[str, str]:
        kinds: dict[str, str] = {}
        for name, kind in (pair for source in self._sources for pair in source.kinds.items()):
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(
                    f"{name!r} is {kinds[name]!r} in one source of this Concat, "
                    f"but {kind!r} in another"
                )
        return kinds

    @property
    def faults(self) -> list[Fault]:
        return [fault for source in self._sources for fault in getattr(source, "faults", ())]

    @property
    def serial(self) -> bool:
        return any(source.serial for source in self._sources)

    @property
    def on_request(self) -> frozenset[str]:
        return frozenset.intersection(*(source.on_request for source in self._sources))

    @property
    def withheld(self) -> Mapping[str, str]:
        return {name: why for source in self._sources for name, why in source.withheld.items()}

    @property
    def outlined(self) -> bool:
        return all(source.outlined for source in self._sources)

    @property
    def runs_python(self) -> bool:
        return any(source.runs_python for source in self._sources)

    @property
    def clip_decoder(self) -> str | None:
        decoders = dict.fromkeys(source.clip_decoder for source in self._sources)
        return None if None in decoders else "; ".join(decoders)


class Subset(Combined):
    """The samples of `source` at `indices`, which may repeat, or where a boolean mask is true."""

    classes = passed_on("classes")
    labels, sizes, image_ids = _chosen("labels"), _chosen("sizes"), _chosen("image_ids")

    def __init__(self, source: Any, indices: Any) -> None:
        self._source: Any = as_part(source)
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

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        return dict(self._source.read(self.indices[indices], fields, executor))

    def key(self, index: int) -> str | None:
        key: str | None = self._source.key(int(self.indices[index]))
        return key

    @property
    def blocks(self) -> Integers | None:
        if (inner := self._source.blocks) is None:
            return None
        owners = np.searchsorted(inner, self.indices, "right")
        return np.flatnonzero(np.diff(owners, prepend=-1, append=-1))

    def expect(self, runs: Integers, executor: Executor) -> None:
        spans = (self.indices[start:stop] for start, stop in runs.tolist())
        self._source.expect(np.array([(own.min(), own.max() + 1) for own in spans]), executor)

    @property
    def indexed_length(self) -> int:
        if self._source.indexed_length == len(self._source) or not len(self):
            return len(self)
        return int(blocks_of(self)[1])

    def column(self, name: str) -> list[str]:
        """Each sample's cell in the `Table` that it comes from."""
        cells = self._source.column(name)
        return [cells[index] for index in self.indices.tolist()]


class With(Combined):
    """A source with further fields, at its full speed: `With(source, weight=weights)`.

    A field is an array, a tensor or a list with an item for each sample, as in `Arrays`. One that
    the source has already is replaced, as `label` is by pseudo-labels or soft targets.
    """

    blocks, indexed_length = passed_on("blocks"), passed_on("indexed_length")
    classes, image_ids, column = passed_on("classes"), passed_on("image_ids"), passed_on("column")

    def __init__(self, source: Any, /, **fields: Any) -> None:
        self._source: Any = as_source(source)
        self._sources, self._names = [self._source], frozenset(fields)
        self.has_order = self._source.has_order
        if not fields:
            raise ValueError("With needs at least one field, as in With(source, weight=weights)")
        self._added = Arrays(**fields)
        if len(self._added) != len(self):
            raise ValueError(
                f"the source has {len(self)} samples, but {some(list(fields))} has "
                f"{len(self._added)} values; give one for each, or take a Subset first"
            )

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        return f"With({self._source!r}, {', '.join(sorted(self._names))})"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        own = None if fields is None else fields - self._names
        is_needed = own is None or own or not fields
        columns = self._source.read(indices, own, executor) if is_needed else {}
        return {**columns, **self._added.read(indices, fields, executor)}

    def key(self, index: int) -> str | None:
        key: str | None = self._holder("key").key(index)
        return key

    def sample_order(self, shuffle: bool, seed: int) -> Order:
        order: Order = self._source.sample_order(shuffle, seed)
        return order

    def expect(self, runs: Integers, executor: Executor) -> None:
        self._source.expect(runs, executor)

    @property
    def on_request(self) -> frozenset[str]:
        return super().on_request - self._names

    @property
    def labels(self) -> Array:
        return np.asarray(self._holder("label").labels)

    @property
    def sizes(self) -> Integers:
        return np.asarray(self._holder("image").sizes)

    def _holder(self, field: str) -> Any:
        return self._added if field in self._names else self._source
