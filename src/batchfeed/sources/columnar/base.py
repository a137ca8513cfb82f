"""Sources whose samples are rows of named columns."""

from __future__ import annotations

import copy
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, takewhile
from typing import Any, TypeAlias

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.depth import spread
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, numeric
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import default_kind
from batchfeed.core.progress import progress
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Array, Integers
from batchfeed.sources.alignment import align, picture_sizes
from batchfeed.sources.classes import checked_classes, joined, labels_of, near_twin
from batchfeed.sources.columnar.fields import Choice, ColumnType, fields_of, is_picture
from batchfeed.sources.columnar.groups import Groups
from batchfeed.sources.columnar.objects import ObjectColumns
from batchfeed.sources.names import some
from batchfeed.sources.packed import READERS, Decodings, PackedSource, kind_by_name
from batchfeed.sources.splits import role_of
from batchfeed.sources.tables.sheet import SPLIT
from batchfeed.storage.urls import is_url

Values: TypeAlias = "dict[str, _native.Blobs | Column]"

_RUNS, _SHORTEST_RUN = 4, 32  # of the neighbouring rows that make a sample of the set
_BOX_SAMPLE = 512  # rows, from which the format of boxes is told
_SIDES = ["height", "width"]


class ColumnSource(PackedSource):
    """Turns stored columns into fields. A subclass reads them, and calls `_adopt` when it can."""

    _noun = "rows"
    _groups: Groups
    _stored: Mapping[str, ColumnType]

    @abstractmethod
    def _open(self, where: Any) -> None:
        """Turn to one split's files, and set `files`, `_groups` and `_stored`."""

    @abstractmethod
    def _values(self, indices: Integers, names: list[str], executor: Executor) -> Values:
        """The columns `names`, with image files and other bytes as Blobs. Raises RowFaults."""

    def _split_places(self) -> Sequence[Any]:
        """What `_open` takes for each of the set's splits, the training split first."""
        return [self.files]

    def __len__(self) -> int:
        return int(self._groups.starts[-1]) if self._rows is None else len(self._rows)

    @property
    def blocks(self) -> Integers | None:
        starts = self._groups.starts
        starts = np.unique(starts if self._rows is None else np.searchsorted(self._rows, starts))
        return starts if len(starts) > 2 else None

    @cached_property
    def _is_remote(self) -> bool:
        return any(map(is_url, self.files))

    @property
    def indexed_length(self) -> int:
        return int(self.blocks[1]) if self._is_remote and self.blocks is not None else len(self)

    def _places(self, rows: Integers) -> list[tuple[str, int]]:
        files, numbers = (part.tolist() for part in self._groups.in_file(rows))
        return list(zip(map(self.files.__getitem__, files), numbers, strict=True))

    def _sample(self, count: int) -> Integers:
        """A few runs of rows, as neighbours share their row group."""
        length = max(count // _RUNS, _SHORTEST_RUN)
        rows = np.unique(spread(len(self), _RUNS)[:, None] + np.arange(length) - length // 2)
        return self._stored_rows(rows[(rows >= 0) & (rows < len(self))])

    def _step(self, field: str) -> int:
        return 128 if field == "image" else 1024

    def _splits(self) -> Iterable[ColumnSource]:
        """Each split of the set, opened far enough for `_values`."""
        for where in self._split_places():
            (split := copy.copy(self))._open(where)
            yield split

    def _adopt(
        self,
        stored: Mapping[str, ColumnType],
        columns: Choice,
        decoding: Decoding,
        classes: Sequence[str] | None = None,
        box_format: str | None = None,
        binary: bool | None = None,
    ) -> None:
        """Settle the fields. Rows are read only for masks, boxes and classes stored as text."""
        self._decoding, self._columns = decoding, fields_of(stored, columns, self.files[0])
        self._pictures = {n for n, c in self._columns.items() if is_picture(n, stored[c])}
        self.kinds = {
            name: kind
            for name in sorted(self._pictures)
            if not default_kind(name).picture and (kind := kind_by_name(name))
        }
        has_size = all(stored.get(name) == ColumnType("whole") for name in _SIDES)
        self._size_columns = _SIDES if has_size else []
        members = {name: list(column.members) for name, column in stored.items()}
        lists = [name for name, column in stored.items() if column.type == "list"]
        self._objects = objects = ObjectColumns.among(self._columns, members, lists)
        self._made = objects.made if objects else []
        self._class_path = objects and objects.paths.get("labels")
        if not self._class_path and "label" in self._columns.keys() - self._pictures:
            self._class_path = (self._columns["label"],)
        self._classes = self._find_classes(classes)
        self._label_of = {name: label for label, name in enumerate(self._classes or ())}
        if objects:  # their columns would not move with the image
            taken = {name for name, column in self._columns.items() if column in objects.columns}
            is_single = "label" in taken and stored[self._columns["label"]].type != "list"
            self._on_request = frozenset(taken - {*self._made, *["label"] * is_single})
            objects.choose_format(box_format, self._boxes_with_sizes(objects), self.files[0])
            self._fractions = ["boxes"] * objects.are_fractions
        elif box_format is not None:
            raise ValueError(f"box_format is given, but {self.files[0]} has no column of boxes")
        fields, meaning = [*self._columns, *self._made, "key"], [self._columns, self._classes]
        self._set_fields(fields, self._pictures, Decodings(decoding, binary), meaning)

    def _find_classes(self, given: Sequence[str] | None) -> list[str] | None:
        """Labels that are text are numbered: sorted, and those of the training split first."""
        self._stated: list[str] = []  # the names of stored numbers, if `given` has others
        if not (path := self._class_path):
            if given is not None:
                raise ValueError(f"classes is given, but {self.files[0]} has no labels")
            return None
        column = self._stored[path[0]]
        column = column.members[path[1]] if path[1:] else column
        if given is not None:
            self._stated = list(column.names)
            return checked_classes(given)
        if column.names or column.type not in ("text", "list") or not len(self):
            return list(column.names) or None
        splits = (split for split in self._splits() if path[0] in split._stored)
        return joined(split._texts(path) for split in splits) or None

    def _texts(self, path: tuple[str, ...]) -> list[str]:
        """The distinct texts in a column, or in a member of it. Numbers end the search."""

        def read(indices: Integers) -> Any:
            return self._readable_values(indices, [path[0]])[1].get(path[0], ())

        def items() -> Iterator[Any]:
            parts = np.split(np.arange(len(self)), range(16, len(self), 256))
            pool = ThreadPool("batchfeed-classes", READERS)
            with pool, progress(len(self), "classes") as advance:
                for cells in chain(map(read, parts[:1]), pool.map(read, parts[1:])):
                    for cell in cells:
                        with suppress(FormatError):
                            cell = ObjectColumns.member(cell, path[1]) if path[1:] else cell
                            yield from cell if isinstance(cell, (list, np.ndarray)) else [cell]
                    advance(len(cells))

        def build() -> Array:
            texts = takewhile(lambda item: item is None or isinstance(item, str), items())
            return np.array(sorted({*texts} - {None}), str)

        texts = self._cached("classes", path, build).tolist()
        names = sorted({unicodedata.normalize("NFC", text) for text in texts})
        if doubt := near_twin(names):
            remedy = "a column that holds no classes can be renamed with `columns`"
            cause = f"its label {doubt[0]!r} {doubt[1]}"
            raise FormatError.of(Fault(self.files[0], cause, kind="label"), remedy=remedy)
        return names

    def row_splits(self) -> Array:
        """Each sample's split in lower case, if a column such as `split` tells it; else nothing."""

        def cells(name: str, indices: Integers) -> list[str]:
            with self.reading(), self.naming_faults(indices):
                values: Any = self._values(self._stored_rows(indices), [name], Executor())[name]
            words = dict(enumerate(self._stored[name].names))
            return [str(words.get(cell, cell) or "").strip().lower() for cell in values]

        def tells_splits(name: str) -> bool:
            column = self._stored[name]
            is_text = column.type == "text" or (column.type == "whole" and bool(column.names))
            return is_text and any(map(role_of, cells(name, spread(len(self), 16))))

        named = (name for name in self._stored if SPLIT.fullmatch(name.lower()))
        if (name := next(filter(tells_splits, named), None)) is None:
            return np.zeros(0, str)
        return self._cached("splits", name, lambda: np.array(cells(name, np.arange(len(self)))))

    def _readable_values(self, rows: Integers, names: list[str]) -> tuple[Integers, dict[str, Any]]:
        return self._readable(lambda left: self._values(left, names, Executor()), rows)

    def _boxes_with_sizes(self, objects: ObjectColumns) -> Iterator[tuple[dict[str, Any], Array]]:
        """Some samples' object columns, each with the size of its image, or zeros."""
        is_measured = not self._size_columns and "image" in self._pictures
        sizing = [self._columns["image"]] if is_measured else self._size_columns
        sample = self._sample(_BOX_SAMPLE)
        for part in np.split(sample, range(16, len(sample), 16)):
            rows, values = self._readable_values(part, [*objects.columns, *sizing])
            if not len(rows):
                continue
            if not is_measured:
                sizes = self._stated_sizes(values, len(rows))
            elif isinstance(images := values[sizing[0]], _native.Blobs):
                sizes = EncodedColumn(images, self._decoding).sizes(Executor(), strict=False)
            else:
                sizes = picture_sizes(images, Executor())
            for row, size in enumerate(sizes):
                yield {name: values[name][row] for name in objects.columns}, size

    def _stated_sizes(self, values: Mapping[str, Any], count: int) -> Integers:
        sides = [[side or 0 for side in values[name]] for name in self._size_columns]
        return np.array(sides, np.int64).T if sides else np.zeros((count, 2), np.int64)

    def _numbered(self, values: Any) -> Array:
        """Stored classes as labels. -1, which stands for none, is kept. Raises FormatError."""
        if (labels := numeric(values)) is None:
            if any(value is None for value in values):
                raise FormatError("it has no label", kind="label")
            return self._labels_named(list(map(str, values)))
        if labels.dtype.kind not in "iu" and len(labels):
            return labels
        labels, count = labels.astype(np.int64), len(self._stated or self._classes or ())
        if count and (stray := labels[(labels < -1) | (labels >= count)]).size:
            raise FormatError(f"its label is {stray[0]}, of {count} classes", kind="label")
        if self._stated:
            labels[labels >= 0] = self._labels_named([self._stated[n] for n in labels[labels >= 0]])
        return labels

    def _labels_named(self, names: list[str]) -> Integers:
        """Other spellings of a class are remembered, as looking for one takes long."""
        classes, known = self._classes or [], self._label_of
        for name in set(names).difference(known):
            if (label := int(labels_of([name], classes)[0])) < 0:
                cause = f"its class {name!r} is not one of {some(classes, 20)}"
                raise FormatError(cause, kind="label")
            known[name] = label
        return np.array([known[name] for name in names], np.int64)

    def _label_column(self, values: Any) -> Column:
        stored = self._stored[self._columns["label"]]
        if stored.names and isinstance(values, list):
            values = [-1 if value is None and stored.type == "whole" else value for value in values]
        if stored.type == "list" and self._classes:

            def marks(row: int) -> Array:
                labels = self._numbered([] if values[row] is None else values[row])
                return np.isin(np.arange(len(self.classes)), labels).astype(np.float32)

            return np.array(Executor().map(marks, len(values)))
        if stored.type not in ("whole", "text"):
            return _plain(values)
        try:
            return self._numbered(values)
        except FormatError:
            Executor().map(lambda row: self._numbered(values[row : row + 1]), len(values))
            raise

    def _read(self, rows: Integers, names: list[str], executor: Executor) -> Columns:
        if executor.lane.cancelled:
            raise _native.Cancelled
        if not len(rows):
            return {name: [] for name in names}
        own = [name for name in names if name in self._columns and name not in self._made]
        objects = self._objects if any(name in self._made for name in names) else None
        needed = [self._columns[name] for name in own] + (objects.columns if objects else [])
        needed += self._size_columns if self._objects else []
        with self.reading():
            values = self._values(rows, list(dict.fromkeys(needed)), executor)
        columns = {name: self._column(name, values[self._columns[name]]) for name in own}
        if objects:
            columns |= objects.fields(values, len(rows), self._numbered)
        stated = self._stated_sizes(values, len(rows)) if self._objects else None
        align(columns, executor, stated, self._fractions if "boxes" in names else ())
        return columns

    def _column(self, name: str, values: _native.Blobs | Column) -> Column:
        if name in self._pictures:
            decoding = self._decodings[name]
            return EncodedColumn(values, decoding) if isinstance(values, _native.Blobs) else values
        is_label = name == "label" and self._class_path == (self._columns[name],)
        return self._label_column(values) if is_label else _plain(values)


def _holds_numbers(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, (int, float)) or (first is not None and _holds_numbers(first))


def _plain(values: Any) -> Column:
    """Numbers become an array, and lists of numbers an array each."""
    if isinstance(values, _native.Blobs):
        return values.tolist()
    if not isinstance(values, list):
        return values  # type: ignore[no-any-return]
    if all(isinstance(value, (int, float, np.number)) for value in values):
        return values if (array := numeric(values)) is None else array
    arrays = (numeric(value) if _holds_numbers(value) else None for value in values)
    return [value if array is None else array for value, array in zip(values, arrays, strict=True)]
