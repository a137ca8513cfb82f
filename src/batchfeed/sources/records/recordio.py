"""`bf.sources.RecordIO`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from batchfeed import _native
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Ragged
from batchfeed.core.errors import FormatError, RowFaults, raise_faults, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.formats import recordio
from batchfeed.sources.records import tensors
from batchfeed.sources.records.base import RecordSource, checked_names, in_pixels, picture_sizes
from batchfeed.sources.records.index import Facts, RecordIndex
from batchfeed.storage import listing
from batchfeed.storage.files import read_text
from batchfeed.storage.listing import Path
from batchfeed.storage.scanning import Entries
from batchfeed.storage.shard_names import shard_paths

_TASKS = ("auto", "classification", "detection", "raw")


class RecordIO(RecordSource):
    """MXNet's `.rec` files. An `.idx` beside one chooses and orders its records.

    Args:
        path: A `.rec` file, or a pattern as for `TFRecord`.
        task: "classification" gives `image` and `label`; "detection" gives `image`, `boxes` and
            `labels`, and `difficult` if objects have a sixth value; "auto" tells them apart by
            the labels. Both add `id` and `key`. "raw" gives each record's bytes as `record`.
        normalized: Whether boxes are stored as fractions of the image, not as pixels.
        classes: The names of the labels.
        mode, exif, max_pixels: As for `ImageFolder`.
    """

    def __init__(
        self,
        path: Path | Iterable[Path],
        *,
        task: str = "auto",
        normalized: bool = True,
        classes: Sequence[str] | None = None,
        mode: str = "rgb",
        exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        checks.choice("task", task, _TASKS)
        self._normalized = checks.flag("normalized", normalized)
        self._decoding = Decoding(mode, exif, max_pixels)
        paths = shard_paths(path)
        lists = {rec: idx for rec in paths if listing.exists(idx := index_path(rec))}
        index = RecordIndex.open(
            paths,
            "recordio",
            arrange=partial(_as_listed, lists),
            probe=_probe,
            companions=list(lists.values()),
        )
        self.task: str = index.facts["task"] if task == "auto" else task
        fields = ["image", "label", "id", "key"]
        if self.task == "detection":
            fields[1:2] = ["boxes", "labels", *["difficult"] * index.facts["difficult"]]
        fields = ["record"] if self.task == "raw" else fields
        super().__init__(index, fields, repr((self.task, self._decoding)))
        self._classes = None if classes is None else checked_names("classes", classes)

    def _columns(
        self, records: _native.Blobs, indices: Integers, names: list[str], executor: Executor
    ) -> Columns:
        payloads, faults = _native.unframe(executor.lane, "recordio", records)
        raise_faults(faults)
        if self.task == "raw":
            return {"record": payloads.tolist()}
        labels, ids, files = recordio.unpack(payloads, executor)
        images = EncodedColumn(files, self._decoding)
        columns: Columns = {"image": images, "id": ids.view(np.int64)}
        if "label" in names:
            columns["label"] = self._label(labels)
        if {"boxes", "labels", "difficult"}.intersection(names):
            objects, _ = recordio.objects(labels)
            values, offsets = objects.values, objects.offsets
            boxes = tensors.as_boxes(Ragged(values[:, 1:5], offsets), "xyxy")
            if self._normalized and "boxes" in names:
                boxes = in_pixels(boxes, lambda rows: picture_sizes(images.take(rows), executor))
            classes = tensors.converted(values[:, 0], objects.lengths, "int64")
            columns["boxes"], columns["labels"] = boxes, Ragged(classes, offsets)
            columns["difficult"] = Ragged(values[:, 5] != 0, offsets)
        return columns

    def _label(self, labels: Ragged) -> Array | list[Array]:
        """A lone label is a scalar. Labels are int64 if all that were sampled are whole."""
        counts, values = labels.lengths, labels.values
        if self._index.facts["whole"]:
            odd = labels.select(~recordio.is_whole(values))
            refuse(odd.lengths > 0, lambda row: FormatError(f"its label is {odd[row][0]}"))
            values = values.astype(np.int64)
        if (counts == 1).all():
            return values
        rows = Ragged(values, labels.offsets)
        return [rows[row] if count > 1 else rows[row][0] for row, count in enumerate(counts)]


def index_path(path: str) -> str:
    return os.path.splitext(path)[0] + ".idx"


def _as_listed(lists: dict[str, str], files: list[Entries]) -> Facts:
    for file in files:
        if (idx := lists.get(file.path)) is None:
            continue
        offsets = recordio.index_offsets(read_text(idx), idx)
        entries = np.maximum(np.searchsorted(file.offsets, offsets, "right") - 1, 0)
        starts, lengths = np.append(file.offsets, -1), np.append(file.lengths, np.uint32(0))
        lengths = np.where(starts[entries] == offsets, lengths[entries], np.uint32(0))
        if len(file.offsets) and np.count_nonzero(lengths) <= 1 < len(offsets) and not file.damage:
            raise FormatError(f"the offsets in {idx} do not belong to {file.path}")
        if len(file.offsets) and not len(offsets):
            raise FormatError(f"{idx} lists no record of {file.path}; without it, all are read")
        stray = f"{os.path.basename(idx)} lists a record, but none starts here"
        bad = np.flatnonzero(lengths == 0).tolist()
        file.damage = {row: file.damage.get(int(entries[row]), stray) for row in bad}
        file.offsets, file.lengths = offsets, lengths
    return {}


def _probe(index: RecordIndex) -> Facts:
    """Decides by the majority, so that a damaged record stays one bad sample."""
    executor = Executor()
    payloads, _ = _native.unframe(executor.lane, "recordio", index.sample(1024, 16 << 20))
    while True:
        try:
            labels = recordio.unpack(payloads, executor).labels
            break
        except RowFaults as faults:
            payloads = payloads.take(np.setdiff1d(np.arange(len(payloads)), list(faults.causes)))
    fits = recordio.is_detection(labels)
    objects, widths = recordio.objects(labels.take(np.flatnonzero(fits)))
    sixth = objects.values[:, 5]
    fractional = labels.select(~recordio.is_whole(labels.values)).lengths > 0
    return {
        "task": "detection" if 2 * fits.sum() > len(fits) else "classification",
        "difficult": bool((widths > 5).any() and ((sixth == 0) | (sixth == 1)).all()),
        "whole": bool(10 * fractional.sum() <= len(labels)),
    }
