"""Sources whose samples are rows of named columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import chain, takewhile
from typing import Any, TypeAlias

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.depth import SetDepth, spread
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, Ragged, numeric
from batchfeed.core.errors import Fault, FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import MASK, Kinds, default_kind
from batchfeed.core.progress import progress
from batchfeed.core.retry import retry
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Array, Integers
from batchfeed.sources.base import FieldNames
from batchfeed.sources.classes import checked_classes, joined, labels_of
from batchfeed.sources.columnar.fields import (
    Choice,
    ColumnType,
    fields_of,
    is_picture,
    kind_by_name,
)
from batchfeed.sources.columnar.groups import Groups
from batchfeed.sources.columnar.objects import ObjectColumns
from batchfeed.sources.mask_values import mask_decoding
from batchfeed.sources.names import some
from batchfeed.sources.packed import READERS, PackedSource, in_pixels, orient, picture_sizes
from batchfeed.storage.derived import derived
from batchfeed.storage.urls import is_url

Values: TypeAlias = "dict[str, _native.Blobs | Column]"

_RUNS, _RUN = 4, 64  # of neighbouring rows, from which the format of boxes is told


class ColumnSource(PackedSource):
    """Turns stored columns into fields. A subclass reads them, and calls `_adopt` when it can."""

    _noun = "rows"
    _groups: Groups
    _identity: Any = None  # JSON values that change with the files; None keeps out of the cache

    @abstractmethod
    def _values(self, indices: Integers, names: list[str], executor: Executor) -> Values:
        """The columns `names`, with image files and other bytes as Blobs. Raises RowFaults."""

    def __len__(self) -> int:
        return int(self._groups.starts[-1])

    @property
    def blocks(self) -> Integers | None:
        return np.unique(self._groups.starts) if np.count_nonzero(self._groups.counts) > 1 else None

    @cached_property
    def _is_remote(self) -> bool:
        return any(map(is_url, self.files))

    @property
    def indexed_length(self) -> int:
        return int(self.blocks[1]) if self._is_remote and self.blocks is not None else len(self)

    def _places(self, indices: Integers) -> list[tuple[str, int]]:
        """The file of each sample, and its row there."""
        files, rows = self._groups.in_file(indices)
        return [(self.files[f], row) for f, row in zip(files.tolist(), rows.tolist(), strict=True)]

    def _splits(self) -> Sequence[ColumnSource]:
        """All splits of the set, the training split first. Only their `_values` are used."""
        return [self]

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
        self._stored, self._decoding, self._binary = stored, decoding, binary
        self._columns = fields_of(stored, columns, self.files[0])
        self._fields = tuple(self._columns)
        self._pictures = {n for n, c in self._columns.items() if is_picture(n, stored[c])}
        self.kinds = {
            name: kind
            for name in sorted(self._pictures)
            if not default_kind(name).picture and (kind := kind_by_name(name))
        }
        self._size_columns = [
            n for n in ("height", "width") if stored.get(n) == ColumnType("whole")
        ]
        self._decodings: dict[tuple[str, str], Decoding] = {}
        self._depths: dict[str, SetDepth] = {}
        members = {name: list(column.members) for name, column in stored.items()}
        self._objects = ObjectColumns.among(self._columns, members)
        if objects := self._objects:  # their columns would not move with the image
            taken = {name for name, column in self._columns.items() if column in objects.columns}
            is_single = "label" in taken and stored[self._columns["label"]].type != "list"
            self._on_request = frozenset(taken - {*objects.made, *["label"] * is_single})
        self._class_path = self._objects and self._objects.paths.get("labels")
        if not self._class_path and "label" in self._columns.keys() - self._pictures:
            self._class_path = (self._columns["label"],)
        self._classes = self._find_classes(classes)
        if self._objects:
            self._objects.choose_format(box_format, self._boxes_with_sizes, self.files[0])
        elif box_format is not None:
            raise ValueError(f"box_format is given, but {self.files[0]} has no column of boxes")
        if "mask" in self._pictures:
            self._decoding_of("mask", Kinds())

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
        found = joined(split._texts(path) for split in self._splits())
        return found or None

    def _texts(self, path: tuple[str, ...]) -> list[str]:
        """The distinct texts in a column, or in a member of it. Numbers end the search."""

        def read(indices: Integers) -> Any:
            return self._readable(indices, [path[0]])[1].get(path[0], ())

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

        return list(map(str, self._cached("classes", path, build)))

    def _cached(self, what: str, meaning: Any, build: Callable[[], Array]) -> Array:
        if self._identity is None:
            return build()
        kind, subject = f"column-{what}-1", [self.files, meaning]
        return derived(kind, subject, self._identity, lambda: {what: build()})[what]

    def _readable(self, indices: Integers, names: list[str]) -> tuple[Integers, dict[str, Any]]:
        """The rows that are not damaged, and their values. A fault of the machine raises."""
        return retry(
            lambda left: (left, self._values(left, names, Executor()) if len(left) else {}),
            indices,
            key=lambda _, index: "{}#{}".format(*self._places(np.array([index]))[0]),
            mend=lambda left, errors: np.delete(left, list(errors)),
        )

    def _runs(self, length: int) -> Iterator[Integers]:
        """A few runs of rows from all over the set. Neighbours share their row group."""
        rows = np.unique(spread(len(self), _RUNS)[:, None] + np.arange(length) - length // 2)
        rows = rows[(rows >= 0) & (rows < len(self))]
        return (rows[start : start + 16] for start in range(0, len(rows), 16))

    def _boxes_with_sizes(self) -> Iterator[tuple[dict[str, Any], Array]]:
        """Some samples' object columns, each with the size of its image."""
        assert self._objects
        is_stated = len(self._size_columns) == 2 or "image" not in self._pictures
        sizing = self._size_columns if is_stated else [self._columns["image"]]
        for run in self._runs(2 * _RUN):
            rows, values = self._readable(run, [*self._objects.columns, *sizing])
            if len(rows) and is_stated:
                sizes = self._stated_sizes(values, len(rows))
            elif len(rows):
                images = self._picture("image", values[sizing[0]], Executor())
                if isinstance(images, EncodedColumn):
                    sizes = images.sizes(Executor(), strict=False)
                else:
                    sizes = picture_sizes(images, Executor())
            for row in range(len(rows)):
                yield {name: values[name][row] for name in self._objects.columns}, sizes[row]

    def _stated_sizes(self, values: Mapping[str, Any], count: int) -> Integers:
        if len(self._size_columns) < 2:
            return np.zeros((count, 2), np.int64)
        sides = [[side or 0 for side in values[name]] for name in self._size_columns]
        return np.array(sides, np.int64).T

    def _files_in(self, column: str, indices: Integers) -> Iterator[_native.Blobs]:
        for start in range(0, len(indices), 16):
            files = self._readable(indices[start : start + 16], [column])[1].get(column)
            yield from [files] if isinstance(files, _native.Blobs) else []

    def _decoding_of(self, name: str, kinds: Kinds) -> Decoding:
        kind = kinds[name] if kinds.is_declared(name) else Kinds(self.kinds)[name]
        if (key := (name, kind.name)) in self._decodings:
            return self._decodings[key]
        usual = self._decoding
        decoding = Decoding(kind.mode or usual.full_mode, usual.exif, usual.max_pixels)
        if kind == MASK:
            rows = np.concatenate([np.zeros(0, np.int64), *self._runs(2 * _RUN)])

            def read(picks: Integers) -> Iterator[bytes]:
                parts = self._files_in(self._columns[name], rows[picks])
                return (file for files in parts for file in files.tolist())

            try:
                decoding = mask_decoding(read, len(rows), usual, self._binary)
            except FormatError as error:
                raise FormatError.of(Fault(self.files[0], str(error))) from None
        return self._decodings.setdefault(key, decoding)

    def _picture(self, name: str, files: _native.Blobs | Column, executor: Executor) -> Column:
        if not isinstance(files, _native.Blobs):
            return files
        column = EncodedColumn(files, self._decoding_of(name, executor.kinds))
        if name not in self._depths:
            self._depths[name] = SetDepth(partial(self._depth_sample, self._columns[name]))
        return self._depths[name].applied(column, executor)

    def _depth_sample(self, column: str, executor: Executor) -> Iterator[_native.Blobs]:
        return (files for run in self._runs(32) for files in self._files_in(column, run))

    def _numbered(self, values: Any) -> Array:
        """Stored classes as labels. -1, which stands for none, is kept. Raises FormatError."""
        classes = self._classes or []
        if (labels := numeric(values)) is None:
            if any(value is None for value in values):
                raise FormatError("it has no label", kind="label")
            names = list(map(str, values))
        elif labels.dtype.kind not in "iu":
            return labels if len(labels) else labels.astype(np.int64)
        else:
            count = len(self._stated or classes)
            if count and (stray := labels[(labels < -1) | (labels >= count)]).size:
                raise FormatError(f"its label is {stray[0]}, of {count} classes", kind="label")
            if not self._stated or (labels < 0).all():
                return labels.astype(np.int64)
            names = [self._stated[label] if label >= 0 else "" for label in labels]
        if ((labels := np.array(list(map(self._label_of, names)), np.int64)) < 0).any():
            cause = f"its class {names[labels.argmin()]!r} is not one of {some(classes, 20)}"
            raise FormatError(cause, kind="label")
        return labels

    @cached_property
    def _known_labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self._classes or ())}

    def _label_of(self, name: str) -> int:
        if name not in self._known_labels:
            self._known_labels[name] = int(labels_of([name], self._classes or ())[0])
        return self._known_labels[name]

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

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        if executor.lane.cancelled:
            raise _native.Cancelled
        made = self._objects.made if self._objects else []
        offered = list(dict.fromkeys([*self._columns, *made, "key"]))
        wanted = set(offered) - self._on_request if fields is None else fields
        names = [name for name in offered if name in wanted]
        if not len(indices):
            return {name: [] for name in names}
        with self.reading(), self._locating(indices):
            columns = self._read(indices, names, executor)
        if "key" in names and "key" not in columns:
            columns["key"] = self._keys(indices)
        return {name: columns[name] for name in names}

    def _read(self, indices: Integers, names: list[str], executor: Executor) -> Columns:
        objects, made = self._objects, {*(self._objects.made if self._objects else ())}
        own = [name for name in names if name in self._columns and name not in made]
        has_objects = objects is not None and not made.isdisjoint(names)
        needs_size = "boxes" in names and objects is not None and objects.are_fractions
        if needs_size or "image" in own or "mask" in own:  # together they say which way is up
            own += [name for name in ("image", "mask") if name in self._pictures - {*own}]
        needed = [self._columns[name] for name in own]
        needed += objects.columns if objects and has_objects else []
        needed += self._size_columns if objects else []
        values = self._values(indices, list(dict.fromkeys(needed)), executor)
        columns: Columns = {}
        for name in own:
            value = values[self._columns[name]]
            if name in self._pictures:
                columns[name] = self._picture(name, value, executor)
            elif name == "label" and self._class_path == (self._columns[name],):
                columns[name] = self._label_column(value)
            else:
                columns[name] = _plain(value)
        stated = self._stated_sizes(values, len(indices)) if objects else None
        orient(columns, stated, executor)
        if objects and has_objects:
            columns |= objects.fields(values, len(indices), self._numbered)
        if needs_size and isinstance(boxes := columns["boxes"], Ragged) and stated is not None:
            sizes = picture_sizes(columns["image"], executor) if "image" in columns else stated
            columns["boxes"] = in_pixels(boxes, sizes.__getitem__)
        return columns

    @contextmanager
    def _locating(self, indices: Integers) -> Iterator[None]:
        """Give each fault its file and row. Rows of one group may share a cause."""
        try:
            yield
        except RowFaults as faults:
            places = self._places(indices)
            for row, cause in faults.causes.items():
                if isinstance(cause, FormatError):
                    file, number = places[row]
                    text = cause.faults[0].cause if cause.faults else str(cause)
                    fault = Fault(file, text, f"row {number}", cause.kind)
                    faults.causes[row] = FormatError(text, faults=[fault], kind=cause.kind)
            raise

    def _keys(self, indices: Integers) -> list[str]:
        return [f"{file}#{row}" for file, row in self._places(indices)]

    def key(self, index: int) -> str:
        return self._keys(np.array([index]))[0]

    def _step(self, field: str) -> int:
        return 128 if field == "image" else 1024

    def _remembered(self, what: str, build: Callable[[], Array]) -> Array:
        return self._cached(what, [self._columns, self._classes, repr(self._decoding)], build)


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
