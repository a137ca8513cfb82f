"""`bf.sources.Tar`."""

from __future__ import annotations

import codecs
import io
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from glob import escape
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Column, Columns
from batchfeed.core.errors import Fault, FormatError, RowFaults, native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import default_kind
from batchfeed.core.types import Array, Integers
from batchfeed.sources.alignment import align
from batchfeed.sources.classes import UNKNOWN, across_splits, checked_classes, labels_of
from batchfeed.sources.documents import parse_json
from batchfeed.sources.format import Options, SplitNeeded
from batchfeed.sources.packed import checked_names, kind_by_name
from batchfeed.sources.records import note
from batchfeed.sources.records.base import RecordSource
from batchfeed.sources.records.counted import counted
from batchfeed.sources.records.index import Facts, RecordIndex
from batchfeed.sources.records.shards import Pattern, ShardList, find_shards
from batchfeed.sources.records.tar_layouts import DAMAGED, arrange, field_of, type_of
from batchfeed.sources.splits import sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing

_LOG = logging.getLogger("batchfeed")
_USUAL_PICTURES = ("jpg", "jpeg", "png", "webp")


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
        binary: As for `TFRecord`.
        mode, exif, max_pixels: As for `ImageFolder`. Shards from `bf.writers` remember theirs.
    """

    def __init__(
        self,
        pattern: Pattern,
        columns: Sequence[str] | Mapping[str, str] | None = None,
        *,
        layout: str = "auto",
        root: str = "",
        classes: Sequence[str] | None = None,
        binary: bool | None = None,
        mode: str | None = None,
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        with self.opening(storage_options):
            names = None if classes is None else checked_classes(classes)
            shards = find_shards(pattern)
            index = _checked_index(shards, layout, root, names)
            facts, noted = index.facts, note.checked(index.facts["note"], shards)
            self._is_webdataset = facts["layout"] == "webdataset"
            self._extensions, self._folder_labels, rows = {"image": ["*"]}, None, None
            if self._is_webdataset:
                stored = noted.get("fields", {})
                self._extensions = _chosen_members(facts, columns, stored, shards.paths[0])
            elif facts["classes"]:
                names = names or _classes_of_all_splits(facts, shards.paths, root)
                self._folder_labels = labels = _labels(index, names)
                rows = np.flatnonzero(labels != UNKNOWN) if (labels == UNKNOWN).any() else None
            labelled = ["label"] * (self._folder_labels is not None)
            fields = known = [*self._extensions, *labelled, "name", "key"]
            if columns is not None and not isinstance(columns, Mapping):
                fields = checked_names("columns", columns)
                if unknown := sorted(set(fields) - set(known)):
                    raise ValueError(f"columns names {unknown}, but the samples have {known}")
            files = [name for name, own in self._extensions.items() if type_of(own[0]) == "picture"]
            self._adopt(noted or {"kinds": _kinds_of(files)}, names, columns)
            decodings = note.decodings(noted, mode, exif, max_pixels, binary)
            super().__init__(index, fields, files, decodings, repr((self._extensions, names)), rows)

    @cached_property
    def labels(self) -> Integers:
        if self._folder_labels is None:
            return super().labels
        return self._folder_labels[self._stored_rows(np.arange(len(self)))].astype(np.int64)

    def key(self, index: int) -> str:
        """This reads the sample's header. One that is unreadable goes by its number."""
        try:
            return str(self.read(np.array([index]), frozenset({"key"}), Executor())["key"][0])
        except RowFaults:
            return super().key(index)

    def _read(self, rows: Integers, names: list[str], executor: Executor) -> Columns:
        frames = self._index.read(rows, executor)
        fields = [name for name in names if name in self._extensions]
        places = {e: place for place, name in enumerate(fields) for e in self._extensions[name]}
        if not self._is_webdataset:
            places.setdefault("*", 1)
        if is_marked := "image" in fields and "unturned" in self._index.facts:
            places[note.UNTURNED] = len(fields)
        count = len(fields) + is_marked
        members, stems, gaps, faults = _native.untar(executor.lane, frames, places, count)
        causes: dict[int, BaseException] = {
            row: FormatError(f"it has no member for {fields[place]!r}")
            for row, place in gaps
            if place < len(fields)
        }
        if causes := causes | native_causes(faults):
            raise RowFaults(causes)
        columns = {name: self._column(name, members[place]) for place, name in enumerate(fields)}
        if is_marked and isinstance(images := columns["image"], EncodedColumn):
            images.unturned = members[-1].lengths() > 0
        align(columns, executor)
        if self._folder_labels is not None:
            columns["label"] = self._folder_labels[rows].astype(np.int64)
        if "name" in names or "key" in names:
            pairs = zip(self._places(rows), texts := stems.texts(), strict=True)
            columns = {"name": texts, "key": [f"{at[0]}#{text}" for at, text in pairs], **columns}
        return columns

    def _column(self, field: str, members: _native.Blobs) -> Column:
        extension = self._extensions[field][0]
        if (kind := type_of(extension)) == "picture":
            return EncodedColumn(members, self._decodings[field])
        if kind in ("txt", "bytes"):
            return members.texts() if kind == "txt" else members.tolist()
        values, causes = [], dict[int, BaseException]()
        for row, data in enumerate(members.tolist()):
            try:
                values.append(_READERS[kind](data))
            except (ValueError, OverflowError, EOFError) as error:
                causes[row] = FormatError(f"its .{extension} cannot be read: {error}")
        if causes:
            raise RowFaults(causes)
        is_scalar = kind == "cls" or (values and all(isinstance(v, np.generic) for v in values))
        return np.array(values) if is_scalar else values


def _kinds_of(pictures: list[str]) -> dict[str, str]:
    """Members like `x.depth.png` are no photos. But in sets for restoration, `x.gt.png` is one."""
    further = (name for name in pictures if name.startswith("image.") and name != "image.gt")
    kinds = {name: kind_by_name(name) for name in further}
    return {name: kind for name, kind in kinds.items() if kind in ("mask", "target")}


def _label(data: bytes) -> np.int64:
    return np.int64(int(data.removeprefix(codecs.BOM_UTF8)))


def _array(data: bytes) -> Any:
    """A `.npy` member. Unlike `np.load`, this takes no more memory than the member has bytes."""
    stream, npy = io.BytesIO(data), np.lib.format
    reader = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else None
    try:
        shape, is_fortran, dtype = (reader or npy.read_array_header_2_0)(stream)
    except Exception as error:  # NumPy lets those of Python's parser through
        raise ValueError(f"its header is malformed ({type(error).__name__})") from None
    values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if is_fortran else "C").copy()[()]


_READERS: dict[str, Callable[[bytes], Any]] = {"cls": _label, "json": parse_json, "npy": _array}


def _index_of(shards: ShardList, layout: str, root: str) -> RecordIndex:
    """The index, kept with the shards, as `bf.open` needs it for the splits and then again."""
    if (key := repr((layout, root))) not in shards.indexes:
        shards.indexes[key] = _indexed(shards.paths, layout, root)
    index: RecordIndex = shards.indexes[key]
    return index


def _indexed(paths: list[str], layout: str, root: str) -> RecordIndex:
    checks.choice("layout", layout, ("auto", "webdataset", "folders"))
    root = "".join(part + "/" for part in root.split("/") if part not in ("", "."))
    arranging = partial(arrange, layout, root)
    index_of = partial(RecordIndex, framing="tar", arrange=arranging, options=[layout, root])
    if root:
        return index_of(paths)
    index = counted(paths, "tar", index_of, partial(arrange, "webdataset", ""))
    if index.is_lazy:
        facts = index.facts
        # Classes and splits that folders give are known only once all archives have been seen.
        if facts["layout"] != "webdataset" or facts["classes"] or facts["splits"]:
            return index_of(paths)
        facts["unturned"] = True  # a later shard may have such marks, and other image formats
        facts["unseen"] = [e for e in _USUAL_PICTURES if e not in facts["extensions"]]
    return index


def split_roots(shards: ShardList, options: Options) -> dict[str, str]:
    """The `root` of each split, if the archives have a folder for each."""
    layout = options.get("layout", "auto")
    index = _index_of(find_shards(shards), layout, options.get("root", ""))
    return _split_roots(index.facts, layout, options.get("classes"))


def _split_roots(facts: Facts, layout: str, classes: list[str] | None) -> dict[str, str]:
    is_meant = layout == "webdataset" or set(facts["splits"]) <= set(classes or ())
    return {} if is_meant else dict(facts["splits"])


def _checked_index(
    shards: ShardList, layout: str, root: str, classes: list[str] | None
) -> RecordIndex:
    """Raises if reading the archives as guessed would mix splits or leave something out."""
    index = _index_of(shards, layout, root)
    facts, path = index.facts, shards.paths[0]
    if not len(index):
        raise FormatError(f"{path} holds no sample{f' under {root}' if root else ''}")
    if roots := _split_roots(facts, layout, classes):
        name, folder = next(iter(roots.items()))
        raise SplitNeeded(
            f"{path} holds the splits {', '.join(roots)}; choose one with root={folder!r}, or "
            f"with split={name!r} in bf.open"
        )
    if layout == "auto" and facts["unread"] and not classes:
        cause = "it seems to describe the images, in a layout that cannot be read from a tar"
        remedy = "unpack the archive and open the folder, or pass layout='folders' for the images"
        raise FormatError.of(*(Fault(path, cause, name) for name in facts["unread"]), remedy=remedy)
    if facts.get("loose") and not classes:
        fault = Fault(path, f"{facts['loose']} images lie in no class folder", kind="label")
        raise FormatError.of(fault, remedy="name the folders with classes=, to leave those out")
    is_one_folder = facts["layout"] == "webdataset" and facts["classes"]
    if is_one_folder and len(_classes_of_all_splits(facts, shards.paths, root)) > 1:
        return _index_of(shards, "folders", root)  # a split that has only one class
    return index


def _classes_of_all_splits(facts: Facts, paths: list[str], root: str) -> list[str]:
    """Other splits may be folders in the same archives, or archives that lie beside them."""
    lists = facts["split_classes"]
    if not lists and len(siblings := sibling_splits(paths[0])) > 1:
        for folder, name in map(os.path.split, siblings):
            shards = listing.match(os.path.join(escape(folder), re.sub(r"\d+", "*", escape(name))))
            own = shards or [os.path.join(folder, name)]
            theirs = facts if own == paths else _indexed(own, "auto", root).facts
            lists = [*lists, theirs["classes"]]
    return across_splits(facts["classes"], lists)


def _chosen_members(
    facts: Facts, columns: Any, stored: dict[str, str], path: str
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
    if "image" in fields and type_of(fields["image"][0]) == "picture":
        fields["image"] += facts.get("unseen", ())
    if columns is not None:
        return fields
    usual = {name: fields[name] for name in fields if 2 * totals[name] > facts["samples"]}
    if not usual:
        raise FormatError(
            f"the {facts['samples']} samples of {path} share no kind of member, having {counts}. "
            "A sample's members must be neighbours, as `tar --sort=name` leaves them"
        )
    if rare := sorted(fields.keys() - usual.keys()):
        if len(usual) == 1 or any(name == "label" or default_kind(name).spatial for name in rare):
            raise FormatError(
                f"most of the {facts['samples']} samples of {path} lack {rare}. Choose with "
                f"columns={list(usual)} to leave that out; a sample that lacks a column is an error"
            )
        _LOG.warning("%s: most samples lack %s, which only `columns` can ask for", path, rare)
    order = [*stored, "image", "label", *sorted(usual)]
    return {name: usual[name] for name in order if name in usual}


def _labels(index: RecordIndex, classes: list[str]) -> Array:
    """Each record's label: UNKNOWN outside the folders `classes`, and DAMAGED for damage."""
    firsts, own = np.array(index.facts["labels"], np.int64).reshape(-1, 2).T
    table = np.array([*labels_of(index.facts["classes"], classes), DAMAGED, UNKNOWN], np.int32)
    return np.repeat(table[own], np.diff(firsts, append=len(index)))
