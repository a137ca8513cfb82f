"""Sources made of other sources. They keep their parts' fast paths, classes, labels and sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAP_MODES
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Column, Columns, Ragged, concat, offsets_of, rows_of, take
from batchfeed.core.errors import Fault, FormatError, RowFaults, as_rows
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import IGNORE, LABEL, LABELS, MASK, Kinds
from batchfeed.core.polygons import PolygonMasks
from batchfeed.core.types import Array, Floats, Integers
from batchfeed.order.blocks import blocks_of
from batchfeed.order.dealing import apportion, deal
from batchfeed.order.samplers import Order
from batchfeed.order.strata import numbered, strata
from batchfeed.sources.adapter import as_source
from batchfeed.sources.arrays import Arrays
from batchfeed.sources.base import FieldNames, Source
from batchfeed.sources.classes import checked_classes, joined, labels_of
from batchfeed.sources.mask_values import renumbered
from batchfeed.sources.names import some


def _shared(name: str) -> cached_property[Any]:
    """An attribute that describes labels, and so holds for any samples of parts that agree."""

    def get(self: _Combined) -> Any:
        first, *others = (getattr(source, name) for source in self._sources)
        is_stale = "category" in name and self._new_labels
        if is_stale or not all(np.array_equal(first, other) for other in others):
            raise AttributeError(f"the sources of this Concat differ in their {name}")
        return first

    return cached_property(get)


def _passed_on(name: str) -> Any:
    return property(lambda self: getattr(self._source, name))


def _part(value: Any) -> Source:
    if (source := as_source(value)).has_order:
        raise TypeError(
            f"a {type(source).__name__} goes straight to the loader, as it sets the order; "
            "choose from, join or split what it is made of"
        )
    return source


class _Combined(Source):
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
    def outlined(self) -> bool:
        return all(source.outlined for source in self._sources)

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
        self._source: Any = _part(source)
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

    def column(self, name: str) -> list[str]:
        """Each sample's cell in the `Table` that it comes from."""
        cells = self._source.column(name)
        return [cells[index] for index in self.indices.tolist()]


class With(_Combined):
    """A source with further fields, at its full speed: `With(source, weight=weights)`.

    A field is an array, a tensor or a list with an item for each sample, as in `Arrays`. One that
    the source has already is replaced, as `label` is by pseudo-labels or soft targets.
    """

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

    blocks, indexed_length = _passed_on("blocks"), _passed_on("indexed_length")
    classes, image_ids, column = map(_passed_on, ("classes", "image_ids", "column"))


class Concat(_Combined):
    """Several sources end to end, with their classes joined by name.

    The first source's labels stay, and classes that only later ones have are appended. The labels
    of a source without `classes` are passed on as they are.

    Args:
        sources: Any sources.
        classes: The names of all their classes, in the order of their labels.
    """

    def __init__(self, sources: Iterable[Any], classes: Sequence[str] | None = None) -> None:
        if isinstance(sources, Source):
            raise TypeError("Concat takes a list of sources")
        self._sources = list(map(_part, sources))
        if not self._sources:
            raise ValueError("Concat needs at least one source")
        self._starts = offsets_of([len(source) for source in self._sources])
        for name in ("keypoint_names", "predicates"):
            if len({tuple(getattr(s, name, None) or ()) for s in self._sources} - {()}) > 1:
                raise ValueError(f"sources with different {name} cannot be joined")
        found = (getattr(source, "classes", None) for source in self._sources)
        lists = {part: list(names) for part, names in enumerate(found) if names}
        if classes is not None or len(set(map(tuple, lists.values()))) > 1:
            self._join({part: list(map(str, names)) for part, names in lists.items()}, classes)
        elif lists:
            self.classes: list[str] = next(iter(lists.values()))

    def _join(self, lists: dict[int, list[str]], classes: Sequence[str] | None) -> None:
        self.classes = joined(lists.values()) if classes is None else checked_classes(classes)
        self._new_labels = {}
        for part, names in lists.items():
            labels = labels_of(names, self.classes)
            if labels.min() < 0:
                raise ValueError(f"classes lacks {names[labels.argmin()]!r}, of source {part}")
            is_unnamed = names == list(map(str, range(len(names))))
            if classes is None and is_unnamed and not all(map(str.isdigit, self.classes)):
                raise ValueError(
                    f"the classes of source {part} are only numbered ({some(names)}), so they "
                    "cannot be joined by name; give that source `classes`, or give Concat "
                    "`classes` that include the numbers as classes of their own"
                )
            if names != self.classes:
                self._new_labels[part] = labels

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __repr__(self) -> str:
        return f"Concat({len(self)} samples of {len(self._sources)} sources)"

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        owners = np.searchsorted(self._starts, indices, "right") - 1
        parts: list[tuple[Integers, Columns]] = []
        for owner in np.unique(owners):
            rows = np.flatnonzero(owners == owner)
            local = indices[rows] - self._starts[owner]
            with as_rows(rows):
                columns = self._sources[owner].read(local, fields, executor.for_rows(rows))
                # Either all masks are drawn late or none, whichever parts this step reads.
                if isinstance(masks := columns.get("masks"), PolygonMasks) and not self.outlined:
                    columns["masks"] = rows_of(masks)
                parts.append((rows, self._relabelled(int(owner), columns)))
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

    @property
    def blocks(self) -> Integers:
        parts = zip(self._starts, self._sources, strict=False)
        return np.unique(np.concatenate([start + blocks_of(source) for start, source in parts]))

    def expect(self, runs: Integers, executor: Executor) -> None:
        owners = np.searchsorted(self._starts, runs[:, 0], "right") - 1
        for owner, source in enumerate(self._sources):
            if len(own := runs[owners == owner]):
                source.expect(own - self._starts[owner], executor)

    @property
    def indexed_length(self) -> int:
        pairs = zip(self._starts.tolist(), self._sources, strict=False)
        ends = (
            start + part.indexed_length for start, part in pairs if part.indexed_length < len(part)
        )
        return next(ends, len(self))

    def _relabelled(self, part: int, columns: Columns) -> Columns:
        if (new := self._new_labels.get(part)) is None:
            return columns
        source = self._sources[part]
        kinds = Kinds.of(source)
        for name in filter(None, (kinds.main(LABEL, columns), kinds.main(LABELS, columns))):
            columns[name] = _relabel(columns[name], new, len(self.classes), kinds[name] == LABEL)
        # Where each sample has a label, the classes are those of the labels and not of the mask.
        mask = kinds.main(MASK, columns)
        if mask and (mask == "label" or not hasattr(source, "labels")):
            columns[mask] = _relabel_masks(columns[mask], new)
        return columns

    @property
    def labels(self) -> Integers:
        parts = [np.asarray(source.labels) for source in self._sources]
        for part, new in self._new_labels.items():
            parts[part] = np.asarray(_relabel(parts[part], new, len(self.classes), True))
        return np.concatenate(parts)

    @property
    def sizes(self) -> Integers:
        return np.concatenate([source.sizes for source in self._sources])

    @property
    def image_ids(self) -> Any:
        return concat([source.image_ids for source in self._sources])


def _relabel(column: Column, new: Integers, count: int, may_be_scores: bool) -> Column:
    """Labels as numbers, or as a score for each class. Negative ones, which mark none, stay."""
    if isinstance(column, Ragged):
        return Ragged(np.asarray(_relabel(column.values, new, count, False)), column.offsets)
    if not isinstance(column, np.ndarray):
        rows = (np.asarray(row)[None] for row in rows_of(column))
        return [_relabel(row, new, count, may_be_scores)[0] for row in rows]
    if may_be_scores and column.shape[1:] == (len(new),):
        scores = np.zeros((len(column), count), column.dtype)
        scores[:, new] = column
        return scores
    labels = column.astype(np.int64)
    if labels.max(initial=0) >= len(new):
        raise FormatError(f"a source with {len(new)} classes has the label {labels.max()}")
    return np.where(labels < 0, labels, new[labels.clip(0)])


def _relabel_masks(column: Column, new: Integers) -> Column:
    """Files stay encoded, and get their new classes as they are decoded."""
    if not (changes := tuple(pair for pair in enumerate(new.tolist()) if pair[0] != pair[1])):
        return column
    if new.max() >= IGNORE:
        raise ValueError(f"masks cannot be renumbered to more than {IGNORE} classes")
    if isinstance(column, EncodedColumn) and column.decoding.mode in MAP_MODES:
        return column.with_decoding(renumbered(column.decoding, changes))

    def relabel(mask: Array) -> Array:
        is_class = (mask >= 0) & (mask < len(new))
        return np.where(is_class, new.take(mask, mode="clip").astype(np.uint8), mask)

    return [relabel(np.asarray(mask)) for mask in rows_of(column)]


def split(
    source: Any,
    fractions: Sequence[float],
    seed: int = 0,
    stratify: Any = None,
    groups: Any = None,
) -> list[Subset]:
    """Deal the samples at random into disjoint parts, each in the source's order.

    Args:
        source: Any source.
        fractions: The parts' shares, which add up to 1; or their lengths, which add up to the
            source's. Samples left over by rounding go to the parts that were rounded down most.
        seed: Decides the deal.
        stratify: What each part is to have its share of: True for the source's labels, or a
            class, a fraction or a multi-hot row for each sample, or a `Table`'s column by name.
        groups: A value for each sample, such as its patient, or a column by name. Samples with
            equal values stay in one part, so the lengths are met only as well as that allows.
    """
    source = as_source(source)
    length = len(source)
    shares = np.array(
        [checks.number("fractions", f, 0) for f in checks.several("fractions", fractions)]
    )
    if not math.isclose(shares.sum(), 1, abs_tol=1e-6) and (
        shares.sum() != length or (shares % 1).any()
    ):
        raise ValueError(f"fractions must add up to 1, or lengths to {length}; got {fractions}")
    parts = _dealt(source, shares, seed, stratify, groups)
    return [Subset(source, parts == part) for part in range(len(shares))]


def folds(
    source: Any, k: int, seed: int = 0, stratify: Any = None, groups: Any = None
) -> list[tuple[Subset, Subset]]:
    """The `k` pairs (train, held out) of a cross-validation. Each sample is held out once.

    The other arguments are those of `split`.
    """
    source = as_source(source)
    k = checks.integer("k", k, 2, max(len(source), 2))
    parts = _dealt(source, np.ones(k), seed, stratify, groups)
    return [(Subset(source, parts != part), Subset(source, parts == part)) for part in range(k)]


def _dealt(source: Source, shares: Floats, seed: int, stratify: Any, groups: Any) -> Integers:
    def for_each_sample(name: str, values: Any) -> Any:
        try:
            if isinstance(values, str):
                values = getattr(source, "column")(values)  # noqa: B009
                if name == "stratify":
                    with suppress(ValueError):  # fractions are stratified by their ranges
                        numbers = np.array(values, np.float64)
                        values = numbers if np.isfinite(numbers).all() else values
            elif values is True and name == "stratify":
                values = getattr(source, "labels")  # noqa: B009
        except AttributeError:
            lacks = "labels" if values is True else "columns"
            raise ValueError(
                f"{name}={values!r} needs {lacks}, which {source!r} does not list; pass a value "
                "for each sample"
            ) from None
        if not isinstance(values, Sized) or len(values) != len(source):
            found = f"{len(values)} values" if isinstance(values, Sized) else repr(values)
            raise ValueError(f"{name} needs a value for each of {len(source)} samples, not {found}")
        return values

    classes = None
    if stratify is not None and stratify is not False:
        classes = strata("stratify", for_each_sample("stratify", stratify), equally_full=True)
    if groups is not None:
        groups = numbered("groups", for_each_sample("groups", groups))
    return deal(apportion(shares, len(source)), checks.seed(seed), classes, groups)
