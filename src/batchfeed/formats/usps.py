"""The forms in which the USPS digits circulate, told apart by their content."""

from __future__ import annotations

import codecs
import io
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from batchfeed.core import checks, limits
from batchfeed.core.errors import FormatError, warn
from batchfeed.core.types import Array
from batchfeed.formats.pickles import load_arrays
from batchfeed.formats.whole import read_unpacked

_PIXELS = 256
_PAIRS = re.compile(r"(?:\d+:[^ :]+(?: |$))*")
_SEPARATORS = str.maketrans(",;", "  ")


def read_usps(path: str, split: str) -> tuple[Array, Array]:
    """Images (N, H, W) on the scale 0..1, and digits. `split` counts if the file has both."""
    data = read_unpacked(path)
    if data.startswith(b"\x89HDF"):
        images, labels = _from_hdf5(data, path, split)
    elif data[0] in b"\x80(]":
        images, labels = _from_pickle(data, path, split)
    else:
        images, labels = _from_text(data, path)
    side = math.isqrt(math.prod(images.shape[1:]))
    if [n for n in images.shape[1:] if n != 1] not in ([side * side], [side, side]):
        raise FormatError(f"{path} does not hold square images, but the shape {images.shape}")
    return images.reshape(len(images), side, side), labels.reshape(-1)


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
    """A chunk is unpacked whole, and may be larger than its array."""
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


def _from_text(data: bytes, path: str) -> tuple[Array, Array]:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace").replace("\x1a", "")
    lines = {
        number: fields
        for number, line in enumerate(text.splitlines(), 1)
        if (fields := line.partition("#")[0].translate(_SEPARATORS).split())
    }
    if not lines:
        raise FormatError(f"{path} is empty")
    is_libsvm = ":" in next(iter(lines.values()))[-1]
    parse: Callable[[list[str]], Array] = _sparse_row if is_libsvm else _dense_row
    rows = np.empty((len(lines), 1 + _PIXELS))
    for row, (number, fields) in zip(rows, lines.items(), strict=True):
        try:
            row[:] = parse(fields)
            _check_row(row, first_label=int(is_libsvm))
        except ValueError as error:
            raise FormatError(f"{path}, line {number}: {str(error)[:200]}") from error
    # LIBSVM leaves zeros out, so only the missing line end shows that a row has lost its tail.
    if is_libsvm and not text[-1].isspace() and not fields[-1].startswith(f"{_PIXELS}:"):
        raise FormatError(f"{path} is cut short in line {number}")
    if rows[:, 1:].min() >= 0:
        warn(f"{path} has no negative value, though USPS text runs from -1 (blank) to 1 (ink)")
    return (rows[:, 1:] + 1) / 2, rows[:, 0] - is_libsvm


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
