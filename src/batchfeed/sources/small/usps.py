"""The USPS digits, in the four forms in which they circulate."""

from __future__ import annotations

import io
import math
import re
from typing import Any

import numpy as np

from batchfeed.core import checks, limits
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array
from batchfeed.sources.small.base import DIGITS, Content, SmallSet, read_unpacked
from batchfeed.sources.small.catalogue import SPLITS, Catalogue, FileForm, PublishedFile
from batchfeed.sources.small.pickles import load_arrays
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.text import decode_text
from batchfeed.storage.listing import Path

_PIXELS = 256
_PAIRS = re.compile(r"(?:\d+:[^ :]+(?: |$))*")
_SEPARATORS = str.maketrans(",;", "  ")
_FORMS = {
    "hdf5": FileForm(dict.fromkeys(SPLITS, (PublishedFile("usps.h5"),))),
    "text": FileForm(
        {split: (PublishedFile(f"zip.{split}.gz", (f"zip.{split}",)),) for split in SPLITS},
        ("https://hastie.su.domains/ElemStatLearn/datasets",),
    ),
    "libsvm": FileForm(
        {
            "train": (PublishedFile("usps.bz2", ("usps",), "ec16c51db3855ca6c91edd34d0e9b197"),),
            "test": (PublishedFile("usps.t.bz2", ("usps.t",), "8ea070ee2aca1ac39742fdd1ef5ed118"),),
        },
        ("https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass",),
    ),
    "pickle": FileForm(
        dict.fromkeys(SPLITS, (PublishedFile("usps_28x28.pkl", ("usps_28x28.pkl.gz",)),)),
        (
            "https://raw.githubusercontent.com/mingyuliutw/CoGAN/master/cogan_pytorch/data/uspssample",
        ),
    ),
}


class USPS(SmallSet):
    """Digits from envelopes: `image`, float32 (16, 16, 1) in 0..1, and `label`, the digit.

    Args:
        root: A folder with the files, or one file.
        split: "train" or "test".
        download: Whether to fetch the split if it is not there; by default in the LIBSVM form.
        form: "hdf5" (`usps.h5`), "text" (`zip.train.gz`), "libsvm" (`usps.bz2`) or "pickle"
            (`usps_28x28.pkl`, whose images are 28x28). By default the first of these that is
            there with both splits, or else with this one.
        mirror: The address of a folder to fetch the files from, in place of the usual one.
    """

    catalogue = Catalogue(_FORMS, ("", "USPS", "usps"))

    def __init__(
        self,
        root: Path,
        split: str = "train",
        download: bool = False,
        *,
        form: str | None = None,
        mirror: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._form = form
        super().__init__(root, split, download, mirror=mirror, storage_options=storage_options)

    def _parse(self, paths: list[str]) -> Content:
        (path,), data = paths, read_unpacked(paths[0])
        if data.startswith(b"\x89HDF"):
            images, labels = _from_hdf5(data, path, self.split)
        elif data[0] in b"\x80(]":
            images, labels = _from_pickle(data, path, self.split)
        else:
            images, labels = _from_text(decode_text(data, path), path)
        side = math.isqrt(math.prod(images.shape[1:]))
        if [n for n in images.shape[1:] if n != 1] not in ([side * side], [side, side]):
            raise FormatError(f"{path} does not hold square images, but the shape {images.shape}")
        return Content(images.reshape(len(images), side, side), labels.reshape(-1), DIGITS)


def _from_hdf5(data: bytes, path: str, split: str) -> tuple[Array, Array]:
    h5py = checks.optional_module("h5py", "hdf5", f"reading {path}")
    limit = limits.unpacked()
    try:
        with h5py.File(io.BytesIO(data)) as file:
            images, labels = file[f"{split}/data"], file[f"{split}/target"]
            limit.check(_claimed_bytes(images) + _claimed_bytes(labels), f"{path} unpacks to")
            return np.asarray(images), np.asarray(labels)
    except (AttributeError, KeyError) as error:
        raise FormatError(f"{path} lacks {split}/data or {split}/target") from error
    except (OSError, RuntimeError, ValueError) as error:
        raise FormatError(f"{path} is cut short or damaged: {error}") from error


def _claimed_bytes(dataset: Any) -> int:
    """The bytes of an array, or of one chunk if that is larger, as a chunk is unpacked whole."""
    items = max(math.prod(dataset.shape or ()), math.prod(dataset.chunks or ()))
    return int(items * dataset.dtype.itemsize)


def _from_pickle(data: bytes, path: str, split: str) -> tuple[Array, Array]:
    content = load_arrays(data, path)
    try:
        train, test = content
        images, labels = train if split == "train" else test
        return np.asarray(images), np.asarray(labels)
    except (TypeError, ValueError) as error:
        raise FormatError(f"{path} does not hold two pairs of images and labels") from error


def _from_text(text: str, path: str) -> tuple[Array, Array]:
    text = text.replace("\x1a", "")
    lines = {
        number: fields
        for number, line in enumerate(text.splitlines(), 1)
        if (fields := line.partition("#")[0].translate(_SEPARATORS).split())
    }
    if not lines:
        raise FormatError(f"{path} is empty")
    is_libsvm = ":" in next(iter(lines.values()))[-1]
    parse = _sparse_row if is_libsvm else _dense_row
    rows = np.empty((len(lines), 1 + _PIXELS))
    for row, (number, fields) in zip(rows, lines.items(), strict=True):
        try:
            row[:] = parse(fields)
            _check_row(row, first_label=int(is_libsvm))
        except ValueError as error:
            raise FormatError.of(Fault(path, str(error)[:200], f"line {number}")) from error
    # LIBSVM leaves zeros out, so only the missing line end shows that a row has lost its tail.
    if is_libsvm and not text[-1].isspace() and not fields[-1].startswith(f"{_PIXELS}:"):
        raise FormatError(f"{path} is cut short in line {number}")
    pixels = rows[:, 1:]
    # Blank paper is -1 in the published files. A file without negative values is on 0..1 already.
    return (pixels + 1) / 2 if pixels.min() < 0 else pixels, rows[:, 0] - is_libsvm


def _dense_row(fields: list[str]) -> Array:
    if len(fields) != 1 + _PIXELS:
        raise ValueError(f"expected a label and {_PIXELS} values, but found {len(fields)} fields")
    return np.array(fields, np.float64)


def _sparse_row(fields: list[str]) -> Array:
    pairs = " ".join(fields[1:])
    if not _PAIRS.fullmatch(pairs):
        raise ValueError("expected a label and then index:value pairs")
    numbers = np.array(pairs.replace(":", " ").split(), np.float64)
    indices = numbers[::2]
    if (indices[1:] <= indices[:-1]).any() or ((indices < 1) | (indices > _PIXELS)).any():
        raise ValueError(f"the indices must rise within 1 to {_PIXELS}")
    row = np.zeros(1 + _PIXELS)
    row[0], row[indices.astype(np.int64)] = float(fields[0]), numbers[1::2]
    return row


def _check_row(row: Array, first_label: int) -> None:
    if float(row[0]) not in range(first_label, first_label + 10):
        raise ValueError(f"the label {row[0]:g} is not one of {first_label} to {first_label + 9}")
    if not (within := np.abs(row[1:]) <= 1).all():
        raise ValueError(f"the value {row[1:][~within][0]:g} is outside -1..1")
