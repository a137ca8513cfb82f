"""`bf.sources.TFRecord`."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, raise_faults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.classes import checked_classes
from batchfeed.sources.packed import Decodings, checked_names
from batchfeed.sources.records import note
from batchfeed.sources.records.base import RecordSource
from batchfeed.sources.records.counted import counted
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.index import RecordIndex
from batchfeed.sources.records.layouts import Survey, known_layout, probe
from batchfeed.sources.records.schema import Schema
from batchfeed.sources.records.shards import Pattern, find_shards
from batchfeed.sources.stored import StorageOptions

SchemaOption = str | Mapping[str, Feature | str]


def checksum(data: bytes) -> bytes:
    """What follows a record's length, and its data. Reading is native: see tfrecord.cpp."""
    return struct.pack("<I", _native.masked_crc(data))


def starts_with_record(head: bytes) -> bool:
    """Whether a file that begins with `head` is a TFRecord file, plain or compressed."""
    if checksum(head[:8]) == head[8:12]:
        return True
    try:
        head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, 12)
    except zlib.error:
        return False
    return checksum(head[:8]) == head[8:12]


def _checked_schema(schema: Any) -> str | dict[str, Feature]:
    if isinstance(schema, str):
        return checks.choice("schema", schema, ("auto", "example", "raw"))
    if not isinstance(schema, Mapping) or not schema:
        raise TypeError(f"schema must be 'auto', 'example', 'raw' or a dict, not {schema!r}")
    for name, entry in schema.items():
        if not (isinstance(name, str) and isinstance(entry, (str, Feature))):
            raise TypeError(f"a schema maps field names to Features or names, not {entry!r}")
    return {name: Feature(e) if isinstance(e, str) else e for name, e in schema.items()}


class Examples(RecordSource):
    """TFRecord files that have been indexed, read by a schema."""

    def __init__(
        self,
        index: RecordIndex,
        schema: SchemaOption,
        columns: Sequence[str] | None,
        label_offset: int,
        decodings: Decodings,
        rows: Integers | None = None,
    ) -> None:
        schema = _checked_schema(schema)
        columns = None if columns is None else checked_names("columns", columns)
        label_offset = checks.integer("label_offset", label_offset)
        self._survey = survey = Survey(index.facts)
        path = index.shards.paths[0]
        features = {} if isinstance(schema, str) else schema
        if schema == "auto" and len(index):
            features = known_layout(survey) or {}
            if not features and columns is None:
                raise FormatError(
                    f"{path} is in no layout that schema='auto' knows. It has {survey}. "
                    "Map the features with schema={...}, or pass schema='example' or 'raw'"
                )
        for name, feature in features.items() if len(index) else ():
            wanted = [*feature.names, *(side for side in feature.sides if isinstance(side, str))]
            if feature.default is None and not survey.trouble and feature.sides[:1] != (-1,):
                _check_known(wanted, survey, f"the schema's {name!r}", path)

        if schema == "raw":
            names, verbatim = ["record"], []
            if columns not in (None, ["record"]):
                raise ValueError("schema='raw' has no columns to choose from")
        elif columns is None:
            verbatim = list(survey) if schema == "example" else []
            names = verbatim or list(dict.fromkeys([*features, "key"]))
        else:
            names = list(columns)
            verbatim = [n for n in names if n not in features and (n != "key" or n in survey)]
            if len(index) and not survey.trouble:
                _check_known(verbatim, survey, "columns", path, features)
        self._is_raw = schema == "raw"
        self._is_whole = schema == "example" and columns is None
        self._schema = Schema(features, verbatim, survey, decodings, label_offset)
        self._fractions = self._schema.fractions
        meaning = repr((features, verbatim, label_offset))
        super().__init__(index, names, self._schema.files, decodings, meaning, rows)
        if "image/height" in survey:  # then nobody need decode the objects' masks for their size
            self._orienting = [name for name in self._orienting if name != "masks"]

    @property
    def features(self) -> dict[str, str]:
        """The type of each feature, as found in a sample of up to 4096 records."""
        return {name: seen.type for name, seen in self._survey.items()}

    @property
    def runs_python(self) -> bool:
        return self._schema.runs_python(self._fields)

    def _read(self, rows: Integers, names: list[str], executor: Executor) -> Columns:
        frames = self._index.read(rows, executor)
        if not self._is_raw:
            strict = self._is_whole and tuple(names) == self._fields
            return self._schema.columns(frames, names, executor, strict)
        payloads, faults = _native.unframe(executor.lane, "tfrecord", frames)
        raise_faults(faults)
        return {"record": payloads.tolist()}


def _check_known(
    names: list[str], survey: Survey, what: str, path: str, fields: Iterable[str] = ()
) -> None:
    if unknown := [name for name in names if name not in survey]:
        also = f", which give the fields {', '.join(fields)}" if fields else ""
        raise ValueError(f"{what} names {unknown}, but the records of {path} have {survey}{also}")


class TFRecord(Examples):
    """TFRecord files, plain or compressed, read in place and in any order.

    Args:
        pattern: A path, a glob, `name@N`, braces such as `{000..127}`, or several of these in a
            list or between commas.
        schema: "auto" maps a known layout to fields, "example" gives each feature under its own
            name, and "raw" gives each record's bytes as `record`. A dict maps each field to a
            `Feature`, or to a feature's name.
        columns: The fields to give. Any name that the schema lacks is a feature, as in "example".
        label_offset: Is added to `label` and `labels`; -1 suits records that count from 1.
        classes: The names of the labels.
        binary: As for `Pairs`: by default, masks of only 0 and 255 have the classes 0 and 1.
        mode, exif, max_pixels: As for `ImageFolder`. Shards from `bf.writers` remember theirs.
    """

    def __init__(
        self,
        pattern: Pattern,
        schema: SchemaOption = "auto",
        columns: Sequence[str] | None = None,
        label_offset: int = 0,
        *,
        classes: Sequence[str] | None = None,
        binary: bool | None = None,
        mode: str | None = None,
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        with self.opening(storage_options):
            shards = find_shards(pattern)
            index_of = partial(RecordIndex, framing="tfrecord", probe=probe)
            index = counted(shards.paths, "tfrecord", index_of)
            noted = note.checked(index.facts["note"], shards) if schema == "auto" else {}
            if noted:
                schema = {name: Feature(**arguments) for name, arguments in noted["fields"].items()}
            noted = noted | {"classes": shifted_classes(noted.get("classes"), label_offset)}
            self._adopt(noted, None if classes is None else checked_classes(classes), columns)
            decodings = note.decodings(noted, mode, exif, max_pixels, binary)
            super().__init__(index, schema, columns, label_offset, decodings)


def shifted_classes(classes: list[str] | None, label_offset: int) -> list[str] | None:
    """The names of the labels once the offset is added. New labels below them have none."""
    return None if classes is None or label_offset > 0 else classes[-label_offset:]
