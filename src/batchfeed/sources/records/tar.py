"""`bf.sources.Tar`."""

from __future__ import annotations

import io
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from batchfeed import _native
from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks, limits
from batchfeed.core.columns import Column, Columns
from batchfeed.core.errors import FormatError, RowFaults, native_causes, warn
from batchfeed.core.executor import Executor
from batchfeed.core.fields import kind_of
from batchfeed.core.types import Array, Integers
from batchfeed.formats import description
from batchfeed.formats.json_text import parse_json
from batchfeed.sources.records.base import RecordSource, checked_names, decoding_of, each_row
from batchfeed.sources.records.index import RecordIndex
from batchfeed.sources.records.tar_layouts import arrange, field_of, type_of
from batchfeed.storage.listing import Path
from batchfeed.storage.shard_names import shard_paths

_LOG = logging.getLogger("batchfeed")
_MODES = {"mask": "index", "target": "unchanged"}


class Tar(RecordSource):
    """Tar files, plain or gzipped: WebDataset shards, or class folders of images.

    In a shard, neighbouring members with one stem are a sample. An image file gives `image`, a
    `.cls` gives `label`, and `x.mask.png` or `x.boxes.npy` give the fields that they name. `name`
    is the stem, or an image's path in class folders, and `key` is the tar's path, "#" and `name`.

    Args:
        pattern: As for `TFRecord`.
        columns: The fields to give, or a dict from fields to extensions: {"mask": "png"}. By
            default, those that more than half of the samples have.
        layout: "webdataset", "folders", or "auto" to tell by the members' names.
        root: A folder inside the archives; members outside it are left out.
        classes: The names of the labels. For class folders, as for `ImageFolder`.
        mode, exif, max_pixels: As for `ImageFolder`. Shards from `bf.writers` remember theirs.
    """

    def __init__(
        self,
        pattern: Path | Iterable[Path],
        columns: Sequence[str] | Mapping[str, str] | None = None,
        *,
        layout: str = "auto",
        root: str = "",
        classes: Sequence[str] | None = None,
        mode: str | None = None,
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        checks.choice("layout", layout, ("auto", "webdataset", "folders"))
        root = "".join(part + "/" for part in root.split("/") if part not in ("", "."))
        names = None if classes is None else checked_names("classes", classes)
        paths = shard_paths(pattern)
        index = RecordIndex.open(
            paths, "tar", arrange=partial(arrange, layout, root), options=[layout, root]
        )
        facts = index.facts
        if not len(index):
            raise FormatError(f"{paths[0]} holds no sample{f' under {root}' if root else ''}")
        stored = description.loads(facts["comment"], paths[0])
        self.layout: str = facts["layout"]
        self._decoding = decoding_of(mode, exif, max_pixels, stored)
        self._readers: dict[str, Callable[[bytes], Any]] = {
            "cls": _label,
            "json": partial(parse_json, nesting=limits.nesting()),
            "npy": _array,
        }
        self._folder_labels: Array | None = None
        if self.layout == "webdataset":
            self._extensions = _chosen_members(facts, columns, stored.get("fields", {}), paths[0])
        else:
            self._extensions = {"image": ["*"]}
            if facts["classes"]:
                names = names or facts["classes"]
                index, self._folder_labels = _labelled(index, names)
        fields = [*self._extensions, *["label"] * (self._folder_labels is not None), "name", "key"]
        fields = list(dict.fromkeys(fields))
        if columns is not None and not isinstance(columns, Mapping):
            if unknown := set(checked_names("columns", columns)) - set(fields):
                raise ValueError(f"columns names {sorted(unknown)}, but the samples have {fields}")
            fields = list(columns)
        super().__init__(index, fields, repr((self._extensions, self._decoding, names)))
        self._classes = names or stored.get("classes")

    @property
    def features(self) -> dict[str, str]:
        """The type of the members with each extension."""
        return {name: type_of(name) for name in self._index.facts.get("extensions", ())}

    @cached_property
    def labels(self) -> Integers:
        if self._folder_labels is None:
            return super().labels
        return self._folder_labels.astype(np.int64)

    def key(self, index: int) -> str:
        """This reads the sample's header. One that is unreadable goes by its number."""
        try:
            return str(self.read(np.array([index]), frozenset({"key"}), Executor())["key"][0])
        except RowFaults:
            return super().key(index)

    def _columns(
        self, records: _native.Blobs, indices: Integers, names: list[str], executor: Executor
    ) -> Columns:
        fields = [name for name in names if name in self._extensions]
        places = {e: place for place, name in enumerate(fields) for e in self._extensions[name]}
        if self.layout == "folders":
            places.setdefault("*", 1)
        members, stems, gaps, faults = _native.untar(executor.lane, records, places, len(fields))
        causes: dict[int, BaseException] = {
            row: FormatError(f"it has no member for {fields[place]!r}") for row, place in gaps
        }
        if causes := causes | native_causes(faults):
            raise RowFaults(causes)
        columns = {name: self._column(name, own) for name, own in zip(fields, members, strict=True)}
        if self._folder_labels is not None:
            columns["label"] = self._folder_labels[indices].astype(np.int64)
        if "name" in names or "key" in names:
            paths, texts = self._index.shards.paths, stems.texts()
            pairs = zip(self._index.files_of(indices).tolist(), texts, strict=True)
            columns = {"name": texts, "key": [f"{paths[f]}#{text}" for f, text in pairs], **columns}
        return columns

    def _column(self, field: str, members: _native.Blobs) -> Column:
        extension = self._extensions[field][0]
        kind = "picture" if extension == "*" else type_of(extension)
        if kind == "picture":
            mode = _MODES.get(kind_of(field), self._decoding.mode)
            return EncodedColumn(members, replace(self._decoding, mode=mode))
        if kind in ("txt", "bytes"):
            return members.texts() if kind == "txt" else members.tolist()
        values = each_row(self._readers[kind], members.tolist(), f"its .{extension}")
        is_scalar = kind == "cls" or (values and all(isinstance(v, np.generic) for v in values))
        return np.array(values) if is_scalar else values


def _label(data: bytes) -> np.int64:
    return np.int64(int(data.decode("utf-8-sig")))


def _array(data: bytes) -> Any:
    """Never a pickle, and never more memory than the member has bytes."""
    stream, npy = io.BytesIO(data), np.lib.format
    reader = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else None
    try:
        shape, is_fortran, dtype = (reader or npy.read_array_header_2_0)(stream)
    except Exception as error:  # NumPy lets those of Python's parser through
        raise ValueError(f"its header is malformed ({type(error).__name__})") from None
    values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if is_fortran else "C").copy()[()]


def _chosen_members(
    facts: dict[str, Any], columns: Any, stored: dict[str, str], path: str
) -> dict[str, list[str]]:
    """The extensions that give each field."""
    counts: dict[str, int] = facts["extensions"]
    if isinstance(columns, Mapping):
        chosen = {name: [str(e).lower().lstrip(".")] for name, e in columns.items()}
        given = [extension for (extension,) in chosen.values()]
        if not given or set(given) - counts.keys() or len(set(given)) < len(given):
            raise ValueError(f"columns must name different ones of {list(counts)}, not {given}")
        return chosen
    renamed = {field_of(extension): name for name, extension in stored.items()}
    fields: dict[str, list[str]] = {}
    totals: dict[str, int] = {}
    for extension in sorted(counts, key=lambda e: (-counts[e], e)):
        name = renamed.get(usual_name := field_of(extension), usual_name)
        # Samples may differ in their image's format, or each have one of both.
        is_second = totals.get(name, 0) + counts[extension] > facts["samples"]
        if name in fields and (is_second or type_of(extension) != type_of(fields[name][0])):
            name = f"{name}.{extension}" if type_of(extension) == "picture" else extension
        fields.setdefault(name, []).append(extension)
        totals[name] = totals.get(name, 0) + counts[extension]
    if columns is not None:
        return fields
    usual = {name: fields[name] for name in fields if 2 * totals[name] > facts["samples"]}
    if not usual:
        raise FormatError(
            f"the {facts['samples']} samples of {path} share no kind of member, having {counts}. "
            "A sample's members must be neighbours, as `tar --sort=name` leaves them"
        )
    if rare := sorted(fields.keys() - usual.keys()):
        _LOG.warning("%s: most samples lack %s, which only `columns` can ask for", path, rare)
    order = [*stored, "image", "label", *sorted(usual)]
    return {name: usual[name] for name in order if name in usual}


def _labelled(index: RecordIndex, classes: list[str]) -> tuple[RecordIndex, Array]:
    """The records in the folders `classes`, and their labels. Damaged ones stay, as -1."""
    firsts, own = np.array(index.facts["labels"], np.int64).reshape(-1, 2).T
    stored = np.repeat(own.astype(np.int32), np.diff(firsts, append=len(index)))
    if loose := np.count_nonzero(stored == -1):
        warn(f"{loose} images in {index.shards.paths[0]} lie in no class folder, and are left out")
    label_of = {name: label for label, name in enumerate(classes)}
    table = [label_of.get(name, -1) for name in index.facts["classes"]]
    labels = np.array([*table, -1, -1], np.int32)[stored]
    kept = (labels >= 0) | (stored == -2)
    return (index, labels) if kept.all() else (index.only(kept), labels[kept])
