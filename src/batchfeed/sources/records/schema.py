"""From the features of parsed Examples to the columns of fields."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchfeed import _native
from batchfeed.codecs import clips
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, Ragged, offsets_of, rows_of, take
from batchfeed.core.errors import FormatError, RowFaults, as_rows, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.fields import FRAMED, PER_BOX, PICTURES, RAGGED, kind_of
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.formats import example
from batchfeed.formats.example import BYTES, FLOAT, INT64, KINDS, NONE, Name, Values
from batchfeed.sources.records import tensors
from batchfeed.sources.records.base import in_pixels, picture_sizes
from batchfeed.sources.records.feature import STRINGS, Feature
from batchfeed.sources.records.survey import DESCRIPTION, Survey

_MODES = {"mask": "index", "masks": "index", "target": "unchanged"}
_USUAL_SHAPES = {"boxes": (-1, 4), "relations": (-1, 3)}
_STATED_SIZE = (Name("image/height"), Name("image/width"))


@dataclass(frozen=True)
class _Field:
    """A Feature with nothing left open."""

    name: str
    feature: Feature
    stored: tuple[Name, ...]
    kind: int  # of the stored values
    form: str  # "numbers", "tensor" (raw bytes), "strings", "picture" (a file) or "frames"

    @property
    def may_be_empty(self) -> bool:
        return self.feature.sides[:1] == (-1,)


def _fitted(name: str, feature: Feature, survey: Survey) -> _Field:
    kind, seen = kind_of(name), survey.get(feature.names[0])
    dtype, is_boxes = feature.dtype, kind == "boxes"
    if not is_boxes and (feature.format or feature.normalized or len(feature.names) > 1):
        raise ValueError(f"only boxes take a format or several features, not {name!r}")
    if seen and seen.kind:
        stored = seen.kind
    elif dtype in STRINGS or kind in PICTURES or isinstance(feature.default, (str, bytes)):
        stored = BYTES
    else:
        is_float = is_boxes or np.asarray(feature.default or 0, dtype).dtype.kind == "f"
        stored = FLOAT if is_float else INT64

    if stored != BYTES:
        form = "numbers"
        if dtype in STRINGS:
            raise ValueError(f"{feature.name!r} holds {KINDS[stored]}, so it cannot be {dtype}")
    elif dtype is not None or kind not in PICTURES:
        form = "strings" if dtype is None or dtype in STRINGS else "tensor"
    else:
        form = "frames" if kind in FRAMED else "picture"
    if is_boxes and form == "strings":
        raise ValueError(f"{feature.name!r} holds bytes, so {name!r} needs their dtype")

    shape = feature.shape
    if len(feature.names) > 1 or form == "frames":
        shape = (-1,)
    elif shape is None:
        if kind in PICTURES and form != "picture":
            raise ValueError(f"{name!r} is stored as bare values, so its Feature needs a shape")
        if seen:
            single = (seen.single or not seen.kind) and not seen.is_list
        else:
            single = np.ndim(feature.default) == 0
        if form == "tensor":
            single = bool(seen and single and seen.first == np.dtype(dtype).itemsize)
        scalar = form == "picture" or (single and kind not in RAGGED)
        shape = () if scalar else _USUAL_SHAPES.get(kind, (-1,))
    if form == "strings" and (name == "key" or isinstance(feature.default, str)):
        dtype = dtype or "str"
    feature = replace(feature, dtype=dtype, shape=shape)
    return _Field(name, feature, tuple(map(survey.stored_name, feature.names)), stored, form)


class Schema:
    """Fields that are mapped by Features, and `verbatim` ones that are features as stored."""

    def __init__(
        self,
        features: Mapping[str, Feature],
        verbatim: list[str],
        survey: Survey,
        decoding: Decoding,
        label_offset: int,
    ) -> None:
        self._fields = {name: _fitted(name, feature, survey) for name, feature in features.items()}
        self._verbatim = {
            name: (survey.stored_name(name), survey[name].kind if name in survey else NONE)
            for name in verbatim
        }
        self._decoding = decoding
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
        wanted += [Name(DESCRIPTION)] * strict
        needed = list(fields)
        if any(field.feature.normalized for field in fields):
            wanted += _STATED_SIZE
            needed += [self._fields["image"]] if "image" in self._fields else []
        for field in needed:
            wanted += field.stored
            wanted += [Name(side) for side in field.feature.sides if isinstance(side, str)]
        raw = {name for field in needed if field.form == "tensor" for name in field.stored}
        values, causes = example.parse(frames, list(dict.fromkeys(wanted)), executor, strict, raw)
        if causes:
            raise RowFaults(causes)

        reading = _Reading(values, self._decoding, executor)
        columns = {field.name: reading.column(field) for field in fields}
        for field in fields:
            column = columns[field.name]
            if field.feature.normalized and isinstance(column, Ragged):
                columns[field.name] = in_pixels(column, lambda r: self._sizes(reading, columns, r))
            if self._label_offset and kind_of(field.name) in ("label", "labels"):
                columns[field.name] = self._shifted(column, reading.absent(field))
        _check_objects(columns)
        for name, (stored, kind) in verbatim.items():
            columns[name] = values[stored].as_stored(stored.is_list, kind)
        return columns

    def _sizes(self, reading: _Reading, columns: Columns, rows: Integers) -> Integers:
        """Of the images themselves; the stated size serves only where there is no image."""
        sizes, lacking = np.zeros((len(rows), 2), np.int64), np.ones(len(rows), bool)
        if "image" in self._fields:
            image = columns.get("image")
            image = take(reading.column(self._fields["image"]) if image is None else image, rows)
            lacking &= image.blobs.lengths() == 0 if isinstance(image, EncodedColumn) else False
            with as_rows(present := np.flatnonzero(~lacking)):
                sizes[present] = picture_sizes(take(image, present), reading.executor)
        for axis, name in enumerate(_STATED_SIZE if lacking.any() else ()):
            sizes[lacking, axis] = reading.side(name)[rows[lacking]]
        refuse(
            sizes.min(axis=1) < 1,
            lambda _: FormatError("its boxes are fractions, but it has no image or image size"),
        )
        return sizes

    def _shifted(self, column: Column, absent: Flags) -> Column:
        """Defaults stay as they were given."""
        shifts = self._label_offset * ~absent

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
        if kind_of(name) in PER_BOX - {"boxes"} and isinstance(column, (Ragged, list)):
            found = column.lengths if isinstance(column, Ragged) else np.array([*map(len, column)])
            _check_counts(name, found, boxes.lengths)


def _check_counts(name: str, found: Integers, boxes: Integers) -> None:
    refuse(
        found != boxes,
        lambda row: FormatError(f"it has {boxes[row]} boxes, but {found[row]} of {name!r}"),
    )


class _Reading:
    """Some parsed records."""

    def __init__(self, values: dict[Name, Values], decoding: Decoding, executor: Executor) -> None:
        self._values = values
        self._decoding = decoding
        self._given: set[int] = set()
        self.executor = executor

    def _own(self, flat: Any) -> Array:
        """Two fields of one feature must not share memory: users change batches in place."""
        is_shared = id(flat) in self._given
        self._given.add(id(flat))
        return np.array(flat) if is_shared else np.asarray(flat)

    def absent(self, field: _Field) -> Flags:
        values = self._values[field.stored[0]]
        return values.per_record(values.kinds != NONE) < 1

    def side(self, name: Name) -> Integers:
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
        if kind_of(field.name) == "boxes":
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

    def _present(self, field: _Field, values: Values, rows: Integers) -> Column:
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
        mode = feature.mode or _MODES.get(kind_of(field.name), self._decoding.mode)
        files = EncodedColumn(values.blobs, replace(self._decoding, mode=mode))
        if (kind := kind_of(field.name)) in clips.KINDS:
            return clips.Clips.of_files(files, counts, kind)
        return files if field.form == "picture" else tensors.decoded(files, counts, self.executor)

    def _shapes(self, field: _Field, rows: Integers) -> tuple[int, ...] | Array:
        """One shape, or one for each row if the records hold sides."""
        shape, sides = field.feature.shape, field.feature.sides
        if isinstance(shape, str):
            stated = self._values[Name(shape)]
            ranks = stated.per_record(stated.counts * (stated.kinds == INT64))
            own = Ragged(stated.integers, offsets_of(ranks)).take(rows)
            rank = int(np.bincount(own.lengths).argmax()) if len(rows) else 0
            refuse(own.lengths != rank, lambda _: FormatError(f"its {shape!r} is not {rank} sides"))
            return own.values.reshape(len(rows), rank)
        if all(isinstance(side, int) for side in sides):
            return tuple(map(int, sides))
        table = [
            self.side(Name(side))[rows] if isinstance(side, str) else np.full(len(rows), side)
            for side in sides
        ]
        if len(rows) and all(0 < side.min() == side.max() < 2**15 for side in table):
            return tuple(int(side[0]) for side in table)
        return np.column_stack(table)
