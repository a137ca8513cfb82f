"""What MXNet puts inside RecordIO records, and its `.idx` files. The framing is native."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchfeed import _native
from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.errors import FormatError, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Flags, Integers

_HEADER = np.dtype([("count", "<u4"), ("label", "<f4"), ("id", "<u8"), ("id2", "<u8")])


class Unpacked(NamedTuple):
    labels: Ragged  # float32; one value unless the header announces a list
    ids: Array
    images: _native.Blobs


def unpack(payloads: _native.Blobs, executor: Executor) -> Unpacked:
    """Split image records into header, labels and image. Raises RowFaults."""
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
    return Unpacked(ragged, headers["id"].copy(), payloads.slices(ends, sizes))


def is_whole(values: Array) -> Flags:
    """Whether each float is an integer that float32 holds exactly."""
    return np.asarray((np.abs(values) <= 2**24) & (values == np.floor(values)))


def _layout(labels: Ragged) -> tuple[Flags, Integers, Integers]:
    """Whether each row is [A, B, A - 2 more values, B values for each object]; and A and B."""
    padded = np.append(labels.values, np.float32(0))
    numbers = np.stack([padded[labels.offsets[:-1]], padded[labels.offsets[:-1] + 1]])
    head, width = np.where(is_whole(numbers), numbers, 0).astype(np.int64)
    rest = labels.lengths - head
    fits = (head >= 2) & (width >= 5) & (rest >= 0) & (rest % np.maximum(width, 1) == 0)
    return fits, head, width


def is_detection(labels: Ragged) -> Flags:
    return _layout(labels)[0]


def objects(labels: Ragged) -> tuple[Ragged, Integers]:
    """Six values for each object: class, x1, y1, x2, y2, and the first extra value or 0.

    Also gives each row's values per object. Objects of class -1 only pad, and are left out.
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
    return Ragged(values, offsets).select(values[:, 0] != -1), width


def index_offsets(text: str, path: str) -> Integers:
    """The offsets in an `.idx` file, in the order of its lines, which read "key<TAB>offset"."""
    offsets = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            words = [word.strip() for word in line.strip().split("\t" if "\t" in line else None)]
            if len(words) != 2 or not (words[-1].isdecimal() and len(words[-1]) < 19):
                raise FormatError(f"line {number} of {path} is not a key and an offset: {line!r}")
            offsets.append(int(words[-1]))
    return np.array(offsets, np.int64)
