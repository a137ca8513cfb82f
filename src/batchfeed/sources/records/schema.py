"""From the features of parsed Examples to the columns of fields."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import clips
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, Ragged, offsets_of, rows_of
from batchfeed.core.errors import FormatError, RowFaults, as_rows, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import BOXES, FLOW, LABEL, LABELS, VIDEO, default_kind
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.alignment import align
from batchfeed.sources.packed import Decodings
from batchfeed.sources.records import example, note, tensors
from batchfeed.sources.records.example import (
    BYTES,
    FLOAT,
    INT64,
    KINDS,
    NONE,
    FeatureName,
    FeatureValues,
)
from batchfeed.sources.records.feature import STRINGS, Feature
from batchfeed.sources.records.layouts import Survey

_USUAL_SHAPES = {"boxes": (-1, 4), "relations": (-1, 3)}
_STATED_SIZE = (FeatureName("image/height"), FeatureName("image/width"))


@dataclass(frozen=True)
class _Field:
    """A field's Feature, completed from what the records hold."""

    name: str
    feature: Feature
    stored: tuple[FeatureName, ...]
    kind: int  # of the stored values
    form: str  # "numbers", "tensor" (raw bytes), "strings", "picture" (a file) or "frames"

    @property
    def may_be_empty(self) -> bool:
        return self.feature.sides[:1] == (-1,)


def _fitted(name: str, feature: Feature, survey: Survey, is_noted_file: bool) -> _Field:
    kind, seen = default_kind(name), survey.get(feature.names[0])
    dtype, is_boxes = feature.dtype, kind == BOXES
    if not is_boxes and (feature.format or feature.normalized or len(feature.names) > 1):
        raise ValueError(f"only boxes take a format or several features, not {name!r}")
    if seen and seen.kind:
        stored = seen.kind
    elif dtype in STRINGS or kind.picture or isinstance(feature.default, (str, bytes)):
        stored = BYTES
    else:
        is_float = is_boxes or np.asarray(feature.default or 0, dtype).dtype.kind == "f"
        stored = FLOAT if is_float else INT64

    if stored != BYTES:
        form = "numbers"
        if dtype in STRINGS:
            raise ValueError(f"{feature.name!r} holds {KINDS[stored]}, so it cannot be {dtype}")
    elif dtype is not None or not (kind.picture or is_noted_file):
        form = "strings" if dtype is None or dtype in STRINGS else "tensor"
    else:
        form = "frames" if kind.framed else "picture"
    if is_boxes and form == "strings":
        raise ValueError(f"{feature.name!r} holds bytes, so {name!r} needs their dtype")

    shape = feature.shape
    if len(feature.names) > 1 or form == "frames":
        shape = (-1,)
    elif shape is None:
        if kind.picture and form != "picture":
            raise ValueError(f"{name!r} is stored as bare values, so its Feature needs a shape")
        if seen:
            single = (seen.single or not seen.kind) and not seen.is_list
        else:
            single = np.ndim(feature.default) == 0
        if form == "tensor":
            single = bool(seen and single and seen.first == np.dtype(dtype).itemsize)
        scalar = form == "picture" or (single and not kind.ragged)
        shape = () if scalar else _USUAL_SHAPES.get(kind.name, (-1,))
    if form == "strings" and (name == "key" or isinstance(feature.default, str)):
        dtype = dtype or "str"
    feature = replace(feature, dtype=dtype, shape=shape)
    return _Field(name, feature, tuple(map(survey.stored_name, feature.names)), stored, form)


class Schema:
    """Makes columns of the fields in `features`, and of the `verbatim` features as stored."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        verbatim: list[str],
        survey: Survey,
        decodings: Decodings,
        label_offset: int,
    ) -> None:
        self._fields = {n: _fitted(n, one, survey, n in decodings) for n, one in features.items()}
        self.files = [n for n, field in self._fields.items() if field.form in ("picture", "frames")]
        self.fractions = [name for name, feature in features.items() if feature.normalized]
        for name, feature in features.items():
            if feature.mode:
                decodings[name] = decodings.in_mode(feature.mode)
        self._verbatim = {
            name: (survey.stored_name(name), survey[name].kind if name in survey else NONE)
            for name in verbatim
        }
        self._decodings = decodings
        is_stated = all(survey.first_of(name.text) for name in _STATED_SIZE)
        self._size_orients = is_stated and "image" in self.files and decodings["image"].exif
        self._label_offset = label_offset

    def runs_python(self, names: tuple[str, ...]) -> bool:
        return any(self._fields[name].form == "frames" for name in names if name in self._fields)

    def columns(
        self, frames: _native.Blobs, names: list[str], executor: Executor, strict: bool = False
    ) -> Columns:
        """Raises RowFaults. If `strict`, so does a feature that no field takes."""
        fields = [self._fields[name] for name in names if name in self._fields]
        verbatim = {name: self._verbatim[name] for name in names if name in self._verbatim}
        wanted = [stored for stored, _ in verbatim.values()]
        wanted += [FeatureName(note.FEATURE)] * strict
        is_scaled = any(field.feature.normalized for field in fields)
        is_sized = is_scaled or (self._size_orients and "image" in names)
        wanted += _STATED_SIZE * is_sized
        for field in fields:
            wanted += field.stored
            wanted += [FeatureName(side) for side in field.feature.sides if isinstance(side, str)]
        raw = {name for field in fields if field.form == "tensor" for name in field.stored}
        values, causes = example.parse(frames, list(dict.fromkeys(wanted)), executor, strict, raw)
        if causes:
            raise RowFaults(causes)

        parsed = _ParsedRecords(values, self._decodings, executor)
        columns = {field.name: parsed.column(field) for field in fields}
        stated = np.column_stack(list(map(parsed.side, _STATED_SIZE))) if is_sized else None
        align(columns, executor, stated, self.fractions)
        for field in fields if self._label_offset else ():
            if default_kind(field.name) in (LABEL, LABELS):
                shifts = self._label_offset * ~parsed.absent(field)
                columns[field.name] = _shifted(columns[field.name], shifts)
        _check_objects(columns)
        for name, (stored, kind) in verbatim.items():
            columns[name] = values[stored].as_stored(stored.is_list, kind)
        return columns


def _shifted(column: Column, shifts: Integers) -> Column:
    """Each row's labels plus its shift."""

    def shifted(values: Any, shift: Any) -> Any:
        if np.asarray(values).dtype.kind not in "iuf":
            raise ValueError("label_offset needs labels that are numbers")
        wide = values if values.dtype.kind == "f" else values.astype(np.int64)
        return (wide.T + shift).T.astype(wide.dtype)

    if isinstance(column, Ragged):
        return Ragged(shifted(column.values, shifts[column.owners]), column.offsets)
    if isinstance(column, np.ndarray):
        return np.asarray(shifted(column, shifts))
    return [shifted(*pair) for pair in zip(rows_of(column), shifts, strict=True)]


def _check_objects(columns: Columns) -> None:
    if not isinstance(boxes := columns.get("boxes"), Ragged):
        return
    for name, column in columns.items():
        kind = default_kind(name)
        if kind.per_box and kind != BOXES and isinstance(column, (Ragged, list)):
            found = column.lengths if isinstance(column, Ragged) else np.array([*map(len, column)])
            _check_counts(name, found, boxes.lengths)


def _check_counts(name: str, found: Integers, boxes: Integers) -> None:
    refuse(
        found != boxes,
        lambda row: FormatError(f"it has {boxes[row]} boxes, but {found[row]} of {name!r}"),
    )


class _ParsedRecords:
    """The parsed features of some records, from which it makes the column of any field."""

    def __init__(
        self, values: dict[FeatureName, FeatureValues], decodings: Decodings, executor: Executor
    ) -> None:
        self._values = values
        self._decodings = decodings
        self._given: set[int] = set()
        self.executor = executor

    def _own(self, flat: Any) -> Array:
        """The values, copied if another field has them too, as users change batches in place."""
        is_shared = id(flat) in self._given
        self._given.add(id(flat))
        return np.array(flat) if is_shared else np.asarray(flat)

    def absent(self, field: _Field) -> Flags:
        values = self._values[field.stored[0]]
        return values.per_record(values.kinds != NONE) < 1

    def side(self, name: FeatureName) -> Integers:
        """The one integer of each record, or 0."""
        values = self._values[name]
        counts = values.per_record(values.counts * (values.kinds == INT64))
        if (counts == 1).all():
            return values.integers
        padded = np.append(values.integers, 0)
        return np.where(counts == 1, padded[offsets_of(counts)[:-1]], 0)

    def column(self, field: _Field) -> Column:
        if len(field.stored) > 1:
            parts = [self._ragged(replace(field, stored=(name,))) for name in field.stored]
            for name, part in zip(field.stored, parts, strict=True):
                _check_counts(name.text, part.lengths, parts[0].lengths)
            corners = np.column_stack([part.values for part in parts])
            return tensors.as_boxes(Ragged(corners, parts[0].offsets), field.feature.format)
        column = self._with_defaults(field)
        if default_kind(field.name) == BOXES:
            return tensors.as_boxes(column, field.feature.format)
        return column

    def _ragged(self, field: _Field) -> Ragged:
        column = self._with_defaults(field)
        return column if isinstance(column, Ragged) else Ragged.of(rows_of(column))

    def _with_defaults(self, field: _Field) -> Column:
        values, name = self._values[field.stored[0]], field.stored[0].text
        wrong = (values.kinds != NONE) & (values.kinds != field.kind)
        if wrong.any():
            refuse(
                values.per_record(wrong) > 0,
                lambda _: FormatError(f"its feature {name!r} does not hold {KINDS[field.kind]}"),
            )
        default, absent = field.feature.default, self.absent(field)
        rows = np.arange(len(absent))
        if not absent.any() or (default is None and field.may_be_empty):
            return self._present(field, values, rows)
        if default is None:
            refuse(absent, lambda _: FormatError(f"it lacks the feature {name!r}"))
        with as_rows(rows[~absent]):
            present = self._present(field, values, rows[~absent])
        return tensors.filled(present, absent, field.feature)

    def _present(self, field: _Field, values: FeatureValues, rows: Integers) -> Column:
        """The column of those `rows`, which hold all of the values."""
        feature, name = field.feature, field.stored[0].text
        counts = values.per_record(values.counts)[rows]
        if field.form == "numbers":
            flat = tensors.converted(self._own(values.of_kind(field.kind)), counts, feature.dtype)
            return tensors.shaped(flat, counts, self._shapes(field, rows), name)
        if field.form == "tensor":
            data = self._own(values.joined)
            flat, counts = tensors.from_bytes(data, values.blobs.lengths(), counts, feature)
            return tensors.shaped(flat, counts, self._shapes(field, rows), name)
        if not field.may_be_empty:
            expected = math.prod(side for side in feature.sides if isinstance(side, int))
            refuse(
                counts != expected,
                lambda row: FormatError(f"its {name!r} has {counts[row]} values, not {expected}"),
            )
        if field.form == "strings":
            strings = values.blobs.texts() if feature.dtype == "str" else values.blobs.tolist()
            return example.runs(strings, counts) if feature.sides else list[Any](strings)
        files = EncodedColumn(values.blobs, self._decodings[field.name])
        if (kind := default_kind(field.name)) in (VIDEO, FLOW):
            return clips.Clips.of_files(files, counts, kind.name)
        return files if field.form == "picture" else tensors.decoded(files, counts, self.executor)

    def _shapes(self, field: _Field, rows: Integers) -> tuple[int, ...] | Array:
        """One shape, or one for each row if the records hold sides."""
        shape, sides = field.feature.shape, field.feature.sides
        if isinstance(shape, str):
            stated = self._values[FeatureName(shape)]
            ranks = stated.per_record(stated.counts * (stated.kinds == INT64))
            own = Ragged(stated.integers, offsets_of(ranks)).take(rows)
            rank = int(np.bincount(own.lengths).argmax()) if len(rows) else 0
            refuse(own.lengths != rank, lambda _: FormatError(f"its {shape!r} is not {rank} sides"))
            return own.values.reshape(len(rows), rank)
        if all(isinstance(side, int) for side in sides):
            return tuple(map(int, sides))
        table = [
            self.side(FeatureName(side))[rows]
            if isinstance(side, str)
            else np.full(len(rows), side)
            for side in sides
        ]
        if len(rows) and all(0 < side.min() == side.max() < 2**15 for side in table):
            return tuple(int(side[0]) for side in table)
        return np.column_stack(table)
