"""What a source holds: fields, classes and sizes."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from batchfeed.audit import reading
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.core.columns import Ragged, rows_of
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.fields import FRAMED, IGNORE, PICTURES, RAGGED, kind_of
from batchfeed.core.types import Integers, Sample
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import split
from batchfeed.sources.mask_files import header_sizes
from batchfeed.sources.records.base import RecordSource

_COMMON_SIZES = 3
_TRIES = 64  # samples, to find one that can be read


def some_indices(source: Source, limit: int | None) -> Integers:
    """Always the same random choice, in stored order."""
    if limit is None or limit >= len(source):
        return np.arange(len(source))
    return np.sort(split(source, [limit, len(source) - limit])[0].indices)


def example(source: Source) -> Sample:
    """The first sample that can be read, decoded; empty if none of those tried can."""
    found: list[Sample] = []

    def decode(piece: reading.Piece, row: int) -> None:
        values = {name: column[row] for name, column in piece.columns.items()}
        found.append({n: np.asarray(v) if isinstance(v, Encoded) else v for n, v in values.items()})

    for index in range(min(len(source), _TRIES)):
        piece = reading.read(source, np.array([index]))
        reading.each_sample(source, piece, partial(decode, piece))
        if found:
            return found[0]
    return {}


def form_of(value: Any) -> dict[str, Any]:
    if hasattr(value, "dtype"):
        return {"shape": list(value.shape), "dtype": str(value.dtype)}
    if isinstance(value, list):
        return {"shape": [len(value)], "dtype": type(value[0]).__name__ if value else "list"}
    return {"shape": [], "dtype": type(value).__name__}


def summarize(source: Source, sample: Sample, limit: int | None, workers: int) -> dict[str, Any]:
    """Pictures and records are looked at in `limit` samples, and other annotations in all."""
    fields = {name: form_of(value) for name, value in sample.items()}
    for name, form in fields.items():
        if kind_of(name) in RAGGED and form["shape"]:
            form["shape"][0] = None
    indices = some_indices(source, limit)
    lead = next((name for name in ("image", "video", "flow") if name in sample), None)
    counted = next((name for name in ("label", "labels", "mask") if name in sample), None)
    sizes, unreadable = Counter[tuple[int, int]](), 0
    if lead is not None:
        for found in reading.in_parallel(partial(_sizes, source, lead), indices, workers, "sizes"):
            sizes.update(found)
        unreadable = len(indices) - sizes.total()
    for name, form in fields.items():
        if kind_of(name) in PICTURES and len(sizes) > 1:
            first = int(kind_of(name) in FRAMED)
            form["shape"][first : first + 2] = [None] * len(form["shape"][first : first + 2])
    report: dict[str, Any] = {
        "fields": fields,
        "classes": None,
        "sizes": _size_summary(sizes) if sizes else None,
        "looked_at": len(indices),
        "unreadable": unreadable if sample else min(len(source), _TRIES),
    }
    if counted is not None:
        is_costly = counted == "mask" or isinstance(source, RecordSource)
        indices = indices if is_costly else np.arange(len(source))
        work, counts = partial(_count, source, counted), Counter[int]()
        for part in reading.in_parallel(
            work, indices, workers, "classes", 16 if is_costly else 4096
        ):
            counts += part
        report["classes"] = _class_summary(source, counted, counts, len(indices))
    return report


def _sizes(source: Source, field: str, indices: Integers) -> list[tuple[int, int]]:
    piece = reading.read(source, indices, frozenset({field}))
    sizes = []

    def measure(row: int) -> None:
        column = piece.columns[field]
        if not isinstance(column, EncodedColumn):
            height, width = np.shape(column[row])[field in FRAMED :][:2]
        else:
            try:
                height, width = header_sizes(column.take(np.array([row])), Executor())[0].tolist()
            except RowFaults as faults:
                raise FormatError from faults.causes[0]
        sizes.append((height, width))

    reading.each_sample(source, piece, measure)
    return sizes


def _size_summary(sizes: Counter[tuple[int, int]]) -> dict[str, Any]:
    sides = np.repeat(list(sizes), list(sizes.values()), axis=0)
    summary: dict[str, Any] = {
        name: {"min": int(side.min()), "median": int(np.median(side)), "max": int(side.max())}
        for name, side in zip(("height", "width"), sides.T, strict=True)
    }
    common = [
        {"height": height, "width": width, "count": count}
        for (height, width), count in sizes.most_common(_COMMON_SIZES)
    ]
    return summary | {"distinct": len(sizes), "common": common}


def _count(source: Source, field: str, indices: Integers) -> Counter[int]:
    piece, counts = reading.read(source, indices, frozenset({field})), Counter[int]()

    def add(values: Any) -> None:
        values = np.asarray(values)
        if field == "label" and values.ndim == 2 and np.isin(values, (0, 1)).all():
            values = np.nonzero(values)[1]  # a mark for each class
        if values.dtype.kind in "biu" or (values.dtype.kind == "f" and (values % 1 == 0).all()):
            found, times = np.unique(values.astype(np.int64), return_counts=True)
            counts.update(dict(zip(found.tolist(), times.tolist(), strict=True)))

    if (column := piece.columns.get(field)) is None:
        return counts
    if field == "mask":
        reading.each_sample(source, piece, lambda row: add(column[row]))
    elif isinstance(column, (Ragged, np.ndarray)):
        add(column.values if isinstance(column, Ragged) else column)
    else:
        for values in rows_of(column):
            add(values)
    return counts


def _class_summary(
    source: Source, field: str, counts: Counter[int], samples: int
) -> dict[str, Any] | None:
    names = dict(enumerate(getattr(source, "classes", ())))
    if field == "mask" and IGNORE in counts:
        names.setdefault(IGNORE, "(ignored)")
    if not (labels := sorted({*counts, *names})):
        return None
    return {
        "field": field,
        "unit": {"label": "samples", "labels": "boxes", "mask": "pixels"}[field],
        "looked_at": samples,
        "counts": [{"label": n, "name": names.get(n), "count": counts[n]} for n in labels],
    }
