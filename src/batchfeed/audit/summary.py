"""What a source holds: fields, classes and sizes."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from batchfeed.audit.reading import in_parallel, visit_samples
from batchfeed.audit.samples import size_of
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.core.columns import Column, concat, rows_of
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import IGNORE, LABEL, LABELS, MASK, POLYGONS, Kind, Kinds
from batchfeed.core.types import Array, Integers, Sample
from batchfeed.sources.base import Source
from batchfeed.sources.columnar.base import ColumnSource
from batchfeed.sources.partitions import split
from batchfeed.sources.records.base import RecordSource

_UNITS = {LABEL: "samples", LABELS: "boxes", MASK: "pixels"}  # in which classes are counted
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

    def decode(index: int, sample: Sample) -> None:
        found.append({n: np.asarray(v) if isinstance(v, Encoded) else v for n, v in sample.items()})

    for index in range(min(len(source), _TRIES)):
        visit_samples(source, np.array([index]), None, decode)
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
    kinds = Kinds.of(source)
    indices, sizes = some_indices(source, limit), Counter[tuple[int, ...]]()
    unreadable = 0 if sample else min(len(source), _TRIES)
    if lead := kinds.lead(name for name in sample if kinds[name].picture):
        for found in in_parallel(partial(_sizes, source, lead), indices, workers, "sizes"):
            sizes.update(found)
        unreadable = len(indices) - sizes.total()
    report = {
        "fields": {
            name: _form(value, kinds[name], len(sizes) > 1) for name, value in sample.items()
        },
        "classes": None,
        "values": None,
        "sizes": _size_summary(sizes) if sizes else None,
        "looked_at": len(indices),
        "unreadable": unreadable,
    }
    if field := next(filter(None, (kinds.main(kind, sample) for kind in _UNITS)), None):
        kind = MASK if np.ndim(sample[field]) > 1 else kinds[field]  # a `label` may be a picture
        return report | _label_summary(source, field, kind, indices, workers)
    return report


def _form(value: Any, kind: Kind, sizes_differ: bool) -> dict[str, Any]:
    """With None for the axes that differ from sample to sample."""
    varying = [0, 1] if kind == POLYGONS else [0] if kind.ragged else []
    if kind.picture and sizes_differ:
        varying += [kind.framed, kind.framed + 1]
    form = form_of(value)
    return form | {"shape": [None if i in varying else n for i, n in enumerate(form["shape"])]}


def _sizes(source: Source, field: str, indices: Integers) -> list[tuple[int, ...]]:
    """Those of the samples that can be read. Files are measured by their headers."""
    sizes, kind = [], Kinds.of(source)[field]

    def measure(index: int, sample: Sample) -> None:
        if not isinstance(picture := sample[field], Encoded):
            sizes.append(size_of(picture, kind))
        elif (size := EncodedColumn.of(picture).sizes(Executor(), strict=False)[0]).all():
            sizes.append(tuple(size.tolist()))

    visit_samples(source, indices, frozenset({field}), measure)
    return sizes


def _size_summary(sizes: Counter[tuple[int, ...]]) -> dict[str, Any]:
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


def _label_summary(
    source: Source, field: str, kind: Kind, indices: Integers, workers: int
) -> dict[str, Any]:
    """Either `classes`, with the count of each, or `values`, for labels that are measurements."""
    names = dict(enumerate(getattr(source, "classes", ())))
    unit, counts, step = _UNITS[kind], Counter[int](), 16
    if kind == MASK:
        for part in in_parallel(partial(_pixels, source, field), indices, workers, "classes"):
            counts += part
        names = ({IGNORE: "(ignored)"} if IGNORE in counts else {}) | names
    else:
        if not isinstance(source, (RecordSource, ColumnSource)):  # these read whole samples
            indices, step = np.arange(len(source)), 4096
        labels = _labels(source, field, indices, workers, step)
        if kind == LABEL and labels.shape[1:] != (1,):
            unit = "tags"
        if kind == LABEL and labels.ndim == 2:
            if labels.shape[1] > 1 and np.isin(labels, (0, 1)).all():
                labels = labels.nonzero()[1]  # a mark for each class
            elif labels.dtype.kind == "f" and (
                labels.shape[1] > 1 or len(names) == 1 or (labels % 1).any()
            ):
                return {"values": _value_summary(field, labels, list(names.values()))}
        counts = _counts(labels)
    rows = [
        {"label": n, "name": names.get(n), "count": counts[n]} for n in sorted({*counts, *names})
    ]
    classes = {"field": field, "unit": unit, "looked_at": len(indices), "counts": rows}
    return {"classes": classes if rows else None}


def _labels(source: Source, field: str, indices: Integers, workers: int, step: int) -> Array:
    """A row for each sample if all have equally many, and else all of them end to end."""

    def read(part: Integers) -> Column:
        return source.read_readable(part, frozenset({field}), Executor()).columns.get(field, [])

    column = concat(list(in_parallel(read, indices, workers, "labels", step)))
    if isinstance(column, np.ndarray):
        return column.reshape(len(column), -1)
    rows = [np.ravel(row) for row in rows_of(column)] or [np.zeros(0)]
    return np.array(rows) if len(set(map(len, rows))) == 1 else np.concatenate(rows)


def _pixels(source: Source, field: str, indices: Integers) -> Counter[int]:
    counts = Counter[int]()

    def count(index: int, sample: Sample) -> None:
        counts.update(_counts(np.asarray(sample[field])))

    visit_samples(source, indices, frozenset({field}), count)
    return counts


def _counts(values: Array) -> Counter[int]:
    """Empty unless they are all whole numbers."""
    if values.dtype.kind not in "biuf" or (values.dtype.kind == "f" and (values % 1).any()):
        return Counter()
    found, times = np.unique(values.astype(np.int64), return_counts=True)
    return Counter(dict(zip(found.tolist(), times.tolist(), strict=True)))


def _value_summary(field: str, table: Array, names: list[str]) -> dict[str, Any]:
    """The range of each column."""
    if len(names) != (width := table.shape[1]):
        names = [f"{field}[{place}]" for place in range(width)] if width > 1 else [field]
    columns = []
    for name, column in zip(names, table.T, strict=True):
        known = column[np.isfinite(column)].astype(np.float64)
        figures = {n: float(getattr(known, n)()) for n in ("min", "mean", "max") if len(known)}
        columns.append({"name": name, "unknown": len(column) - len(known), **figures})
    return {"field": field, "looked_at": len(table), "columns": columns}
