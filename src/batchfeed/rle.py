"""Run-length masks as Kaggle writes them: "start length start length ...", counted from 1.

Competitions number the pixels either along the rows or down the columns. A mask in the wrong
order is still a valid text, so `order` has no default.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.csv_files import write_csv
from batchfeed.core import checks
from batchfeed.core.errors import FormatError
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.storage import listing

__all__ = ["decode", "encode", "write_submission"]

ORDERS = ("rows", "columns")
_FOREIGN = re.compile(r"[^0-9 \t\r\n]")
_LARGEST = 1 << 40
_BLOCK = 100_000  # pixels; larger temporaries cost more in page faults than in work


class BadRuns(FormatError, ValueError):
    """A text is not a run-length mask, or not one of the given size."""


def encode(mask: Any, order: str) -> str:
    """Encode a mask's non-zero pixels as run lengths. An empty mask gives "".

    Args:
        mask: (H, W), (1, H, W) or (H, W, 1). Probabilities must be thresholded first.
        order: "rows" (as in Carvana) or "columns" (as in most other competitions).
    """
    checks.choice("order", order, ORDERS)
    values = _plane(mask) if order == "rows" else _plane(mask).T
    # The places where the value changes, with background imagined before and after the picture.
    if values.T.flags.c_contiguous and not values.flags.c_contiguous:
        # Comparing whole lines where they lie is several times as quick as a transposed copy.
        lines, length = values.shape
        place, line = np.divmod(_changes(values.T.ravel(), lines), lines)
        seams = np.flatnonzero(_flags(values[:-1, -1]) != _flags(values[1:, 0])) + 1
        changes = np.sort(np.concatenate([line * length + place, seams * length]))
    else:
        changes = _changes(values.ravel(), 1)
    corners = _flags(values[[0, -1], [0, -1]])
    ends = np.array([0, values.size])
    runs = np.concatenate([ends[:1][corners[:1]], changes, ends[1:][corners[1:]]])
    runs[1::2] -= runs[::2]
    runs[::2] += 1
    return " ".join(map(str, runs.tolist()))


def _plane(mask: Any) -> Array:
    values = to_numpy(mask)
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[..., 0] if values.shape[2] == 1 else values[0]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise ValueError(f"a mask is (H, W) numbers, not {values.shape} of {values.dtype}")
    return values


def _flags(values: Array) -> Flags:
    if values.dtype.kind == "f" and (values != np.trunc(values)).any():
        raise ValueError("the mask holds fractions or NaN; threshold it first, as in mask > 0.5")
    return values if values.dtype == np.bool_ else np.asarray(values != 0)


def _changes(flat: Array, distance: int) -> Integers:
    """The pixels that are of another class than the one `distance` before them."""
    found = [np.zeros(0, np.int64)]
    for start in range(0, len(flat) - distance, _BLOCK):
        flags = _flags(flat[start : start + _BLOCK + distance])
        found.append((flags[distance:] != flags[:-distance]).nonzero()[0] + (start + distance))
    return np.concatenate(found)


def decode(text: str | None, shape: Sequence[int], order: str) -> Array:
    """Decode run lengths to a uint8 mask of zeros and ones.

    Args:
        text: The runs. "", None and NaN (an empty cell in pandas) give an empty mask.
        shape: (height, width).
        order: As for `encode`.

    Raises:
        FormatError: The runs are malformed, overlap, or do not fit. It is also a ValueError.
    """
    checks.choice("order", order, ORDERS)
    height, width = (checks.integer("shape", n, 1) for n in checks.several("shape", shape, (2,)))
    value: object = text
    if value is None or (isinstance(value, (float, np.floating)) and math.isnan(value)):
        value = ""
    if not isinstance(value, str):
        raise TypeError(f"text must be a string, not {type(value).__name__}")
    return paint(parse(value), height, width, order)


def parse(text: str) -> Integers:
    """(N, 2) sorted runs: the first pixel, counted from 0, and the one past the last."""
    if foreign := _FOREIGN.search(text):
        near = text[max(foreign.start() - 12, 0) : foreign.end() + 12]
        raise BadRuns(f"runs are whole numbers between spaces, but these have {near!r}")
    numbers = np.fromstring(text, np.int64, sep=" ") if text.strip() else np.zeros(0, np.int64)
    if len(numbers) % 2:
        raise BadRuns(f"runs are pairs of start and length, but these are {len(numbers)} numbers")
    if numbers.max(initial=0) > _LARGEST:
        raise BadRuns("the runs hold a number that is too large for any picture")
    starts, lengths = numbers[::2] - 1, numbers[1::2]
    if (starts < 0).any():
        raise BadRuns("a run starts at 0, but pixels are counted from 1")
    runs = np.stack([starts, starts + lengths], axis=1)[np.argsort(starts, kind="stable")]
    runs = runs[runs[:, 1] > runs[:, 0]]
    if len(overlaps := np.flatnonzero(runs[1:, 0] < runs[:-1, 1])):
        first, second = runs[overlaps[0] : overlaps[0] + 2, 0] + 1
        raise BadRuns(f"the runs that start at {first} and at {second} overlap")
    return runs


def paint(runs: Array, height: int, width: int, order: str) -> Array:
    """The mask of runs as `parse` gives them."""
    if len(runs) and runs[-1, 1] > height * width:
        raise BadRuns(
            f"the runs reach pixel {runs[-1, 1]}, but {width}x{height} pixels are {height * width}"
        )
    lengths = np.diff(runs.ravel(), prepend=0, append=height * width)
    flat = np.repeat((np.arange(len(lengths)) % 2).astype(np.uint8), lengths)
    if order == "rows":
        return flat.reshape(height, width)
    return np.ascontiguousarray(flat.reshape(width, height).T)


def write_submission(
    path: listing.Path,
    masks: Iterable[tuple[Any, Any]],
    order: str,
    header: Sequence[str] = ("img", "rle_mask"),
    *,
    allow_formulas: bool = False,
) -> int:
    """Write a CSV file with a line for each (id, mask), and return how many there were.

    Masks are encoded as they come, so a generator needs memory for one. The file appears once it
    is complete: an error leaves an older file of that name as it was.

    Args:
        path: The file. A name that ends in ".gz" is compressed.
        masks: Pairs of an id, which is written as it is, and a mask as `encode` takes it.
        order: As for `encode`.
        header: The names of the two columns.
        allow_formulas: Whether to write text that a spreadsheet would run as a formula, such as
            "=1+1". By default that is an error, since escaping it would change the id.
    """
    checks.choice("order", order, ORDERS)
    names = checks.several("header", header, (2,))

    def row(name: Any, mask: Any) -> tuple[Any, str]:
        try:
            return name.item() if hasattr(name, "item") else name, encode(mask, order)
        except ValueError as cause:
            raise ValueError(f"cannot encode the mask of {name!r}: {cause}") from cause

    return write_csv(path, names, (row(name, mask) for name, mask in masks), allow_formulas)
