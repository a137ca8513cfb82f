"""`bf.sources.Parquet`: Parquet and Arrow files, with Hugging Face's features."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.core.errors import Fault, FormatError, as_rows, raise_faults, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.threads import ThreadPool
from batchfeed.core.types import Array, Integers
from batchfeed.sources.columnar import hub, pages
from batchfeed.sources.columnar.arrow_files import (
    ArrowFiles,
    IpcFiles,
    ParquetFiles,
    byte_strings,
    pyarrow,
)
from batchfeed.sources.columnar.base import ColumnSource, Values
from batchfeed.sources.columnar.fields import Choice, ColumnType
from batchfeed.sources.columnar.format import ColumnFormat
from batchfeed.sources.columnar.groups import DataFiles, RowArrays, Unpacked
from batchfeed.sources.documents import parse_json
from batchfeed.sources.format import Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.packed import READERS
from batchfeed.sources.records.shards import Pattern
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.files import read_files
from batchfeed.storage.urls import is_url

_DOWNLOADS = {"url", "key", "status", "error_message"}  # the columns that tell img2dataset's files
_WORTH_CACHING = 1 << 20  # a group's bytes, from which on its places are cached


class Parquet(ColumnSource):
    """Parquet or Arrow files, as Hugging Face `datasets`, pandas or Spark write them.

    Each column is a field. The column of images is `image`, that of masks `mask` and that of
    classes `label`, whatever they are called; objects become `boxes` and `labels`. `key` is the
    file's path, "#" and the row's number, unless a column has that name.

    Args:
        pattern: A file, a glob or a list, as for `TFRecord`; or the folder of one split.
        columns: The columns to give, or a dict from fields to columns: {"mask": "annotation"}.
        box_format: "xywh", "xyxy", "cxcywh" or "yxyx", in pixels or in fractions. It is needed
            unless the boxes show it.
        classes: The names, in the order of their labels. By default those that the files state;
            for labels stored as text, those of the training split, sorted, and then the others.
        binary: For masks, as for `Pairs`.
        mode, exif, max_pixels, storage_options: As for `ImageFolder`.
    """

    def __init__(
        self,
        pattern: Pattern | hub.Split,
        columns: Choice = None,
        *,
        box_format: str | None = None,
        classes: Sequence[str] | None = None,
        binary: bool | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        with self.opening(storage_options):
            self._split = pattern if isinstance(pattern, hub.Split) else hub.split_at(pattern)
            self._open(self._split.paths)
            self._adopt(self._stored, columns, decoding, classes, box_format, binary)
            if self._stored.keys() >= _DOWNLOADS:
                self._rows = self._cached("downloaded", None, self._downloaded)

    def _downloaded(self) -> Integers:
        """img2dataset also keeps a row for each download that failed. Those are not samples."""

        def succeeded(group: int) -> Array:
            batches = self._table.batches(group, ["status"])
            cells = (cell for batch in batches for cell in batch.column("status").to_pylist())
            return np.array([not str(cell).startswith("failed_to_") for cell in cells], bool)

        with ThreadPool("batchfeed-downloads", READERS) as pool:
            groups = pool.map(succeeded, range(len(self._groups.counts)))
            return np.flatnonzero(np.concatenate([np.zeros(0, bool), *groups]))

    def _open(self, paths: list[str]) -> None:
        self.files, files = paths, DataFiles(paths)
        is_arrow = listing.has_extension(paths[0], hub.ARROW)
        self._table: ArrowFiles = IpcFiles(files) if is_arrow else ParquetFiles(files)
        self._groups, self._identity = self._table.groups, files.versions
        self._schema = self._table.schemas[0]
        self._stored = self._described(0)
        for file, schema in enumerate(self._table.schemas):
            if not schema.equals(self._schema, check_metadata=True):
                self._check_alike(file)
        self._table.schemas = []
        self._partitions = {n: c for n, c in hub.partitions(paths).items() if n not in self._stored}
        self._stored = {**self._stored} | {
            n: ColumnType.like(c) for n, c in self._partitions.items()
        }
        types = pyarrow().types
        self._numeric = [
            one.name
            for one in self._schema
            if types.is_integer(one.type)
            or types.is_floating(one.type)
            or types.is_boolean(one.type)
        ]
        self._arrays = {name: RowArrays(self._groups) for name in self._stored}
        self._unpacked = Unpacked()

    def _described(self, file: int) -> dict[str, ColumnType]:
        schema = self._table.schemas[file]
        try:
            noted = parse_json((schema.metadata or {}).get(b"huggingface", "{}"))
            features = self._split.features | noted.get("info", {}).get("features", {})
            return {
                one.name: _stored(one.type, features.get(one.name))
                for one in schema
                if not one.name.startswith("__index_level_")  # pandas adds these
            }
        except (ValueError, AttributeError, TypeError) as error:
            cause = f"its description of the features is damaged: {error}"
            raise FormatError.of(Fault(self.files[file], cause)) from None

    def _check_alike(self, file: int) -> None:
        own, schema = self._described(file), self._table.schemas[file]
        for name in sorted({*own, *self._stored}):
            if name not in own or name not in self._stored:
                cause = f"only one of it and {self.files[0]} has the column {name!r}"
            elif own[name] != self._stored[name] or (
                schema.field(name).type != self._schema.field(name).type
                and schema.field(name).type.num_fields == 0
                and own[name].type in ("whole", "other")
            ):
                cause = (
                    f"its column {name!r} has another type or other classes than in {self.files[0]}"
                )
            else:
                continue
            remedy = "open each set by itself, and join them with bf.sources.Concat"
            raise FormatError.of(Fault(self.files[file], cause), remedy=remedy)

    def _split_places(self) -> list[list[str]]:
        return list(filter(None, self._split.all_splits()))

    def expect(self, runs: Integers, executor: Executor) -> None:
        if self._is_remote:
            groups = self._groups.of(self._stored_rows(runs[:, 0])).tolist()
            names = list(self._columns.values())
            stretches = (one for group in groups for one in self._table.stretches(group, names))
            self._table.files.expect(stretches, executor)

    def _values(self, indices: Integers, names: list[str], executor: Executor) -> Values:
        values: Values = {}
        for name in names:
            if name in self._partitions:
                files = self._groups.in_file(indices)[0].tolist()
                values[name] = [self._partitions[name][file] for file in files]
            elif self._stored[name].type in ("picture", "bytes"):
                values[name] = self._byte_strings(name, indices, executor)
            elif name in self._numeric:
                found = self._arrays[name].take(indices, partial(self._numbers, name), executor)
                numbers, nulls = found["numbers"], found["nulls"]
                values[name] = np.where(nulls, None, numbers).tolist() if nulls.any() else numbers  # type: ignore[call-overload]
            else:
                values[name] = self._python_values(name, indices, executor)
        return values

    def _numbers(self, name: str, group: int) -> dict[str, Array]:
        """A null among fractions is NaN."""
        pa = pyarrow()
        column = pa.chunked_array(b.column(name) for b in self._table.batches(group, [name]))
        nulls = np.asarray(column.is_null()) & (not pa.types.is_floating(column.type))
        filled = column.fill_null(pa.scalar(0).cast(column.type)) if nulls.any() else column
        return {"numbers": np.asarray(filled), "nulls": nulls}

    def _python_values(self, name: str, indices: Integers, executor: Executor) -> list[Any]:
        """The pickles are made here, and never leave the process."""

        def unpack(group: int) -> Iterator[bytes]:
            for batch in self._table.batches(group, [name]):
                yield from map(pickle.dumps, _rows(batch.column(name)))

        rows = self._unpacked.take(name, self._groups, indices, unpack, executor)
        return list(map(pickle.loads, rows))

    def _byte_strings(self, name: str, indices: Integers, executor: Executor) -> _native.Blobs:
        """Read in place where that can be done, else from the unpacked group or a file beside."""
        found = self._arrays[name].take(indices, partial(self._find_places, name), executor)
        offsets, lengths, unpacked, skips, sizes = np.ascontiguousarray(found["places"].T)
        files = self._groups.files[self._groups.of(indices)]
        blobs = self._table.files.rows(files, offsets, lengths, executor)
        if unpacked.any():
            blobs, faults = _native.unsnap(executor.lane, blobs, unpacked)
            raise_faults(faults)
            blobs = blobs.slices(skips, skips + sizes.clip(0))
        if len(rows := np.flatnonzero(sizes == pages.UNPLACED)):

            def unpack(group: int) -> Iterator[bytes]:
                for batch in self._table.batches(group, [name]):
                    yield from (one.as_py() or b"" for one in byte_strings(batch.column(name)))

            with as_rows(rows):
                held = self._unpacked.take(name, self._groups, indices[rows], unpack, executor)
            blobs = _replaced(blobs, rows, _native.Blobs(held))
        if self._stored[name].type == "picture" and len(
            rows := np.flatnonzero(blobs.lengths() == 0)
        ):
            with as_rows(rows):
                blobs = _replaced(blobs, rows, self._linked_files(name, indices[rows], executor))
        return blobs

    def _find_places(self, name: str, group: int) -> dict[str, Array]:
        files, file = self._table.files, self._groups.files[group]
        first = int(np.searchsorted(self._groups.files, file))
        last = int(np.searchsorted(self._groups.files, file, "right"))

        def find() -> dict[str, Array]:
            return {"places": self._table.places(group, name)}

        if files.sizes[file] < _WORTH_CACHING * (last - first):
            return find()
        subject = [files.paths[file], group - first, name]
        return derived("column-places-1", subject, files.versions[file], find)

    def _linked_files(self, name: str, indices: Integers, executor: Executor) -> _native.Blobs:
        """The files of images that are stored as a path alone."""

        def unpack(group: int) -> Iterator[bytes]:
            for batch in self._table.batches(group, [name]):
                cells = batch.column(name).to_pylist()
                paths = (cell.get("path") if isinstance(cell, dict) else None for cell in cells)
                yield from (os.fsencode(path or "") for path in paths)

        found = self._unpacked.take(f"{name}.path", self._groups, indices, unpack, executor)
        paths, tables = list(map(os.fsdecode, found)), [file for file, _ in self._places(indices)]
        refuse(
            np.array([not path for path in paths]), lambda _: FormatError(f"its {name!r} is empty")
        )
        # A table must not lead to requests elsewhere, nor a remote one to this machine's files.
        pairs = list(zip(paths, tables, strict=True))
        refuse(
            np.array([is_url(path) or (is_url(table) and path[0] == "/") for path, table in pairs]),
            lambda row: FormatError(
                f"its {name!r} is not in the set, but only a link to elsewhere"
            ),
        )
        paths = [os.path.join(os.path.dirname(table), path) for path, table in pairs]
        return read_files(paths, executor, self._decoding.max_bytes)


def _replaced(blobs: _native.Blobs, rows: Integers, others: _native.Blobs) -> _native.Blobs:
    order = np.arange(len(blobs))
    order[rows] = len(blobs) + np.arange(len(rows))
    return _native.Blobs.concat([blobs, others]).take(order)


def _is_list(kind: Any) -> bool:
    types = pyarrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _rows(column: Any) -> Iterator[Any]:
    """An Arrow array as Python values. Lists of numbers become arrays of their own dtype."""
    column = getattr(column, "storage", column)
    leaf, types = column.type, pyarrow().types
    while _is_list(leaf):
        leaf = leaf.value_type
    is_numeric = leaf != column.type and (types.is_integer(leaf) or types.is_floating(leaf))
    for value in column.to_pylist():
        try:
            yield (
                np.array(value, leaf.to_pandas_dtype())
                if is_numeric and value is not None
                else value
            )
        except (TypeError, ValueError):  # it has holes, or rows of several lengths
            yield value


def _stored(kind: Any, feature: Any) -> ColumnType:
    """From a column's Arrow type, and its feature as `datasets` writes it in JSON."""
    types = pyarrow().types
    feature = feature[0] if isinstance(feature, list) and feature else feature
    feature = feature if isinstance(feature, Mapping) else {}
    if isinstance(feature.get("_type"), str) and "feature" in feature:  # a list of that
        return _stored(kind, feature["feature"])
    if _is_list(kind):
        item = _stored(kind.value_type, feature)
        is_flat = item.type in ("whole", "text")
        return ColumnType("list" if is_flat else "other", item.names, item.members)
    if types.is_struct(kind):
        members = {one.name: _stored(one.type, feature.get(one.name)) for one in kind}
        if members.get("bytes") == ColumnType("bytes") and feature.get("_type", "Image") == "Image":
            return ColumnType("picture")
        return ColumnType("other", (), members)
    if types.is_integer(kind):
        return ColumnType("whole", tuple(map(str, feature.get("names") or ())))
    name = str(kind.value_type if types.is_dictionary(kind) else kind)
    is_bytes = name in ("binary", "large_binary", "binary_view") and not types.is_dictionary(kind)
    is_text = name in ("string", "large_string", "string_view")
    return ColumnType("bytes" if is_bytes else "text" if is_text else "other")


class ParquetFormat(ColumnFormat):
    """Parquet or Arrow files, in a repository of the hub or as `save_to_disk` leaves them."""

    def claim(self, listing: Listing, options: Options) -> float:
        # Shards of other formats, which are certain, may have a table of their samples beside them.
        return 0.9 * hub.holds_tables(listing)

    def stored_splits(self, listing: Listing, options: Options) -> list[str]:
        return [name for name in hub.splits_in(listing, options.get("config")) if name]

    def open_stored(self, listing: Listing, split: str | None, options: Options) -> Parquet:
        splits = hub.splits_in(listing, options.get("config"))
        own = {name: value for name, value in options.items() if name != "config"}
        return build(Parquet, splits[split or ""].checked(), **own)
