"""`bf.sources.TFRecord`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchfeed import _native
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, raise_faults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.formats import description
from batchfeed.sources.records.base import RecordSource, checked_names, decoding_of
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.index import RecordIndex
from batchfeed.sources.records.layouts import known_layout
from batchfeed.sources.records.schema import Schema
from batchfeed.sources.records.survey import Survey, probe
from batchfeed.storage.listing import Path
from batchfeed.storage.shard_names import shard_paths

SchemaOption = str | Mapping[str, Feature | str]


def checked_schema(schema: Any) -> str | dict[str, Feature]:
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
        schema: str | dict[str, Feature],
        columns: Sequence[str] | None,
        label_offset: int,
        decoding: Decoding,
    ) -> None:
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
        super().__init__(index, names, repr((features, verbatim, label_offset, decoding)))
        self._is_raw = schema == "raw"
        self._is_whole = schema == "example" and columns is None
        self._schema = Schema(features, verbatim, survey, decoding, label_offset)

    @property
    def features(self) -> dict[str, str]:
        """The type of each feature, as found in a sample of up to 4096 records."""
        return {name: seen.type for name, seen in self._survey.items()}

    @property
    def runs_python(self) -> bool:
        return self._schema.runs_python(self._fields)

    def _columns(
        self, records: _native.Blobs, indices: Integers, names: list[str], executor: Executor
    ) -> Columns:
        if not self._is_raw:
            strict = self._is_whole and tuple(names) == self._fields
            return self._schema.columns(records, names, executor, strict)
        payloads, faults = _native.unframe(executor.lane, "tfrecord", records)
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
        mode, exif, max_pixels: As for `ImageFolder`. Shards from `bf.writers` remember theirs.
    """

    def __init__(
        self,
        pattern: Path | Iterable[Path],
        schema: SchemaOption = "auto",
        columns: Sequence[str] | None = None,
        label_offset: int = 0,
        *,
        classes: Sequence[str] | None = None,
        mode: str | None = None,
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        chosen = checked_schema(schema)
        columns = None if columns is None else checked_names("columns", columns)
        label_offset = checks.integer("label_offset", label_offset)
        paths = shard_paths(pattern)
        index = RecordIndex.open(paths, "tfrecord", probe=probe)
        stored = description.loads(index.facts["description"], paths[0]) if chosen == "auto" else {}
        if stored:
            chosen = {name: Feature(**arguments) for name, arguments in stored["fields"].items()}
        decoding = decoding_of(mode, exif, max_pixels, stored)
        super().__init__(index, chosen, columns, label_offset, decoding)
        if classes is not None:
            self._classes = checked_names("classes", classes)
        elif not label_offset:
            self._classes = stored.get("classes")
