"""`bf.sources.RecordIO`, with what MXNet puts into its records and its `.idx` files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.depth import spread
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks, limits
from batchfeed.core.columns import Columns, Ragged, offsets_of
from batchfeed.core.errors import Fault, FormatError, RowFaults, raise_faults, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.alignment import align, are_fractions
from batchfeed.sources.classes import checked_classes
from batchfeed.sources.packed import Decodings
from batchfeed.sources.records import tensors
from batchfeed.sources.records.base import RecordSource
from batchfeed.sources.records.index import Facts, RecordIndex
from batchfeed.sources.records.shards import Pattern, find_shards
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.text import read_text
from batchfeed.storage import listing
from batchfeed.storage.extents import Extents, Restarts, ShardFiles
from batchfeed.storage.scanning import Entries, scan_files
from batchfeed.storage.stores import LOCAL, store_of
from batchfeed.storage.urls import is_url

_TASKS = ("auto", "classification", "detection", "raw")
_HEADER = np.dtype([("count", "<u4"), ("label", "<f4"), ("id", "<u8"), ("id2", "<u8")])
_RANGE_BYTES = 8 + _HEADER.itemsize + 8  # of a framed record with two labels and no image


class RecordIO(RecordSource):
    """MXNet's `.rec` files. An `.idx` beside one chooses and orders its records.

    Args:
        path: A `.rec` file, or a pattern as for `TFRecord`.
        task: "classification" gives `image` and `label`; "detection" gives `image`, `boxes` and
            `labels`, and `difficult` if objects have a sixth value; "auto" tells them apart by
            the labels. Both add `id` and `key`. "raw" gives each record's bytes as `record`.
        normalized: Whether boxes are stored as fractions of the image, not as pixels. By default
            their values tell.
        classes: The names of the labels.
        mode, exif, max_pixels: As for `ImageFolder`.
    """

    def __init__(
        self,
        path: Pattern,
        *,
        task: str = "auto",
        normalized: bool | None = None,
        classes: Sequence[str] | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        with self.opening(storage_options):
            checks.choice("task", task, _TASKS)
            paths = find_shards(path).paths
            named = {rec: os.path.splitext(rec)[0] + ".idx" for rec in paths}
            lists = {rec: idx for rec, idx in named.items() if listing.exists(idx)}
            arrange, scan = partial(_as_listed, lists), partial(_scanned, lists)
            companions = list(lists.values())
            index = RecordIndex(paths, "recordio", arrange, _probe, None, companions, scan)
            facts = index.facts
            normalized = facts["fractions"] if normalized is None else normalized
            self._fractions = ["boxes"] * checks.flag("normalized", normalized)
            self.task: str = facts["task"] if task == "auto" else task
            fields = ["record"] if task == "raw" else ["image", "label", "id", "key"]
            if self.task == "detection":
                fields[1:2] = ["boxes", "labels", *["difficult"] * facts["difficult"]]
            is_sifted = facts["faces"] and task != "raw"
            rows = np.flatnonzero(index.lengths != _RANGE_BYTES) if is_sifted else None
            decodings = Decodings(Decoding(mode, exif, max_pixels))
            super().__init__(index, fields, ["image"], decodings, self.task, rows)
            self._classes = None if classes is None else checked_classes(classes)

    @property
    def blocks(self) -> None:
        """A set is mostly one large file, so it is read in the usual runs."""

    def _read(self, rows: Integers, names: list[str], executor: Executor) -> Columns:
        frames = self._index.read(rows, executor)
        payloads, faults = _native.unframe(executor.lane, "recordio", frames)
        raise_faults(faults)
        if self.task == "raw":
            return {"record": payloads.tolist()}
        labels, ids, files = _unpack(payloads, executor)
        columns: Columns = {"id": ids.view(np.int64)}
        if "image" in names:
            columns["image"] = EncodedColumn(files, self._decodings["image"])
        if "label" in names:
            columns["label"] = self._label(labels)
        if {"boxes", "labels", "difficult"}.intersection(names):
            objects = _objects(labels)
            values, offsets = objects.values, objects.offsets
            classes = tensors.converted(values[:, 0], objects.lengths, "int64")
            columns["labels"] = Ragged(classes, offsets)
            columns["difficult"] = Ragged(values[:, 5] != 0, offsets)
            if "boxes" in names:
                columns["boxes"] = tensors.as_boxes(Ragged(values[:, 1:5], offsets), "xyxy")
        if self.task == "detection":
            align(columns, executor, _stated_sizes(labels), self._fractions)
        return columns

    def _label(self, labels: Ragged) -> Array | list[Array]:
        """A lone label is a scalar. Labels are int64 if those that were sampled are whole."""
        if self._index.facts["faces"]:  # the person comes first, and may be followed by a flag
            labels = Ragged.of(labels.values[labels.offsets[:-1], None])
        counts, values = labels.lengths, labels.values
        if self._index.facts["whole"]:
            odd = labels.select(~_is_whole(values))
            refuse(odd.lengths > 0, lambda row: FormatError(f"its label is {odd[row][0]}"))
            values = values.astype(np.int64)
        if (counts == 1).all():
            return values
        rows = Ragged(values, labels.offsets)
        return [rows[row] if count > 1 else rows[row][0] for row, count in enumerate(counts)]


def _unpack(payloads: _native.Blobs, executor: Executor) -> tuple[Ragged, Array, _native.Blobs]:
    """The labels, the id and the image file of each record. Raises RowFaults."""
    sizes, start = payloads.lengths(), _HEADER.itemsize
    refuse(sizes < start, lambda row: FormatError(f"its {sizes[row]} bytes hold no image header"))
    zeros = np.zeros_like(sizes)
    headers = payloads.slices(zeros, zeros + start).joined(executor.lane).view(_HEADER)
    counts = headers["count"].astype(np.int64)
    ends = start + 4 * counts
    refuse(
        ends > sizes,
        lambda row: FormatError(f"it claims {counts[row]} labels, but has {sizes[row]} bytes"),
    )
    starts = np.where(counts == 0, 4, start)
    labels = payloads.slices(starts, np.where(counts == 0, 8, ends)).joined(executor.lane)
    ragged = Ragged(labels.view("<f4"), offsets_of(np.maximum(counts, 1)))
    return ragged, headers["id"].copy(), payloads.slices(ends, sizes)


def _is_whole(values: Array) -> Flags:
    """Whether each float is an integer that float32 holds exactly."""
    return np.asarray((np.abs(values) <= 2**24) & (values == np.floor(values)))


def _layout(labels: Ragged) -> tuple[Flags, Integers, Integers]:
    """Whether each row is [A, B, A - 2 more values, B values for each object]; and A and B."""
    padded = np.append(labels.values, np.float32(0))
    numbers = np.stack([padded[labels.offsets[:-1]], padded[labels.offsets[:-1] + 1]])
    head, width = np.where(_is_whole(numbers), numbers, 0).astype(np.int64)
    rest = labels.lengths - head
    fits = (head >= 2) & (width >= 5) & (rest >= 0) & (rest % np.maximum(width, 1) == 0)
    return fits, head, width


def _stated_sizes(labels: Ragged) -> Integers:
    """Height and width from headers [A, B, width, height], as GluonCV writes them; else zeros."""
    fits, head, _ = _layout(labels)
    sides = np.append(labels.values, [0] * 3)[np.add.outer(labels.offsets[:-1], [3, 2])]
    return np.where((fits & (head >= 4))[:, None] & _is_whole(sides), sides, 0).astype(np.int64)


def _objects(labels: Ragged) -> Ragged:
    """Six values for each object: class, x1, y1, x2, y2, and the first extra value or 0.

    Objects of class -1 only pad, and are left out.
    """
    fits, head, width = _layout(labels)
    refuse(
        ~fits,
        lambda row: FormatError(
            f"its {labels.lengths[row]} labels, starting {labels[row][:2].tolist()}, are not a "
            "header's length, an object's length, and whole objects"
        ),
    )
    counts = (labels.lengths - head) // width
    offsets, owners = offsets_of(counts), np.repeat(np.arange(len(labels)), counts)
    places = np.arange(len(owners)) - offsets[owners]
    firsts = (labels.offsets[:-1] + head)[owners] + places * width[owners]
    values = np.append(labels.values, np.float32(0))[firsts[:, None] + np.arange(6)]
    values[width[owners] == 5, 5] = 0
    return Ragged(values, offsets).select(values[:, 0] != -1)


def _scanned(
    lists: dict[str, str], paths: list[str], sizes: list[int], framing: str
) -> list[Entries]:
    """Each file's entries. A remote file is not downloaded if its `.idx` lists all records."""
    size_of = dict(zip(paths, sizes, strict=True))
    found = {
        path: entries
        for path, idx in lists.items()
        if is_url(path) and (entries := _from_list(path, size_of[path], idx))
    }
    if others := [path for path in size_of if path not in found]:
        found |= zip(others, scan_files(others, [size_of[p] for p in others], framing), strict=True)
    return [replace(found[path]) for path in paths]


def _from_list(path: str, size: int, idx: str) -> Entries | None:
    """The entries that an `.idx` lists, if its keys have no gap and 16 records prove it right."""
    keys, listed = _listed(idx)
    numbers, offsets = {int(key) for key in keys if key.isdecimal()}, np.unique(listed)
    if not numbers or not len(numbers) == len(offsets) == max(numbers) - min(numbers) + 1:
        return None
    lengths = np.diff(offsets, append=size)
    if offsets[0] or not 0 < lengths.min() <= lengths.max() <= limits.record().most:
        return None
    rows = spread(len(offsets), 16)
    extents = Extents(np.zeros_like(rows), offsets[rows], lengths[rows])
    frames, causes = ShardFiles([path]).read(extents, Executor())
    if causes or _native.unframe(Executor().lane, "recordio", frames)[1]:
        return None
    restarts = Restarts(np.zeros((0, 3), np.int64), np.zeros(0, np.uint8))
    return Entries(path, offsets, lengths.astype(np.uint32), {}, restarts)


def _listed(path: str) -> tuple[list[str], Integers]:
    """The keys and the offsets in an `.idx` file, whose lines read "key<TAB>offset"."""
    keys, offsets = [], []
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        words = [word.strip() for word in line.split("\t" if "\t" in line else None)]
        if len(words) == 2 and words[1].isdecimal() and len(words[1]) < 19:
            keys.append(words[0])
            offsets.append(int(words[1]))
        elif line:
            cause = f"expected a key and an offset, not {line[:80]!r}"
            raise FormatError.of(Fault(path, cause, f"line {number}"))
    return keys, np.array(offsets, np.int64)


def _as_listed(lists: dict[str, str], files: list[Entries]) -> Facts:
    """Keep the records that each file's `.idx` lists, unless that is of another version."""
    for file in files:
        if (idx := lists.get(file.path)) is None:
            continue
        offsets = _listed(idx)[1]
        entries = np.maximum(np.searchsorted(file.offsets, offsets, "right") - 1, 0)
        starts, lengths = np.append(file.offsets, -1), np.append(file.lengths, np.uint32(0))
        lengths = np.where(starts[entries] == offsets, lengths[entries], np.uint32(0))
        if len(file.offsets) and not file.damage:
            _check_fresh(idx, file, offsets, int(np.count_nonzero(lengths)))
        stray = f"{os.path.basename(idx)} lists a record, but none starts here"
        bad = np.flatnonzero(lengths == 0).tolist()
        file.damage = {row: file.damage.get(int(entries[row]), stray) for row in bad}
        file.offsets, file.lengths = offsets, lengths
    return {}


def _check_fresh(idx: str, file: Entries, offsets: Integers, hits: int) -> None:
    """Raise if an `.idx` is of another version. Records start at `hits` of its `offsets`."""
    inside = np.count_nonzero(offsets < file.offsets[-1] + file.lengths[-1])
    remedy = "delete it to read all records"
    if not len(offsets):
        cause = f"it lists no record of {file.path}"
    elif hits <= 1 < len(offsets) or inside - hits > 1:
        cause = f"its offsets do not belong to {file.path}"
    elif hits < len(file.offsets) and _is_older(idx, file.path):
        cause = f"it is older than {file.path}, and lists {hits} of its {len(file.offsets)} records"
        remedy += ", or touch it if it is meant to choose those"
    else:
        return
    raise FormatError.of(Fault(idx, cause), remedy=remedy)


def _is_older(path: str, other: str) -> bool:
    return store_of(path) is LOCAL and os.stat(path).st_mtime_ns < os.stat(other).st_mtime_ns


def _readable(frames: _native.Blobs) -> tuple[Ragged, Array, _native.Blobs]:
    """As `_unpack`, for framed records, leaving out the damaged ones."""
    payloads, _ = _native.unframe(Executor().lane, "recordio", frames)
    while True:
        try:
            return _unpack(payloads, Executor())
        except RowFaults as faults:
            payloads = payloads.take(np.setdiff1d(np.arange(len(payloads)), list(faults.causes)))


def _probe(index: RecordIndex) -> Facts:
    """What the labels mean. The majority decides, so that a damaged record stays one bad sample."""
    labels, _, _ = _readable(index.sample(1024, 16 << 20))
    fits, _, widths = _layout(labels)
    objects = _objects(labels.take(np.flatnonzero(fits))).values
    fractional = labels.rows_with(~_is_whole(labels.values))
    # InsightFace adds records without images: number 0 gives the range of the others, and each of
    # those the range of one person's images.
    ranges, ids, _ = _readable(index.readable(np.flatnonzero(index.lengths == _RANGE_BYTES)[:1])[1])
    is_range = ranges.lengths.tolist() == [2] and 1 < ranges[0][0] <= ranges[0][1]
    return {
        "task": "detection" if 2 * fits.sum() > len(fits) else "classification",
        "difficult": bool((widths[fits] > 5).any() and np.isin(objects[:, 5], (0, 1)).all()),
        "fractions": are_fractions(objects[:, 3:5]),
        "whole": bool(10 * fractional.sum() <= len(labels)),
        "faces": bool(is_range and ids[0] == 0),
    }
