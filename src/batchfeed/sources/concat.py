"""Several sources end to end, with one list of classes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAP_MODES
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, Ragged, concat, offsets_of, rows_of, take
from batchfeed.core.errors import FormatError, RowFaults, as_rows
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import IGNORE, LABEL, LABELS, MASK, Kinds
from batchfeed.core.polygons import PolygonMasks
from batchfeed.core.types import Array, Integers
from batchfeed.order.blocks import blocks_of
from batchfeed.sources.base import FieldNames, Source
from batchfeed.sources.classes import checked_classes, joined, labels_of
from batchfeed.sources.combinators import Combined, as_part
from batchfeed.sources.mask_values import renumbered
from batchfeed.sources.names import some


class Concat(Combined):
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
        self._sources = list(map(as_part, sources))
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
