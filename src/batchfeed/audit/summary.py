"""What a source holds: fields, classes and sizes."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from batchfeed.audit.reading import in_parallel, visit_samples
from batchfeed.audit.samples import size_of
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.core.columns import Ragged, rows_of
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import IGNORE, LABEL, LABELS, MASK, POLYGONS, Kind, Kinds
from batchfeed.core.types import Integers, Sample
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
    fields = {name: form_of(value) for name, value in sample.items()}
    for name, form in fields.items():
        if kinds[name].ragged and form["shape"]:
            varying = 2 if kinds[name] == POLYGONS else 1
            form["shape"][:varying] = [None] * varying
    indices = some_indices(source, limit)
    lead = kinds.lead(name for name in sample if kinds[name].picture)
    counted = next(filter(None, (kinds.main(kind, sample) for kind in _UNITS)), None)
    sizes, unreadable = Counter[tuple[int, ...]](), 0
    if lead is not None:
        for found in in_parallel(partial(_sizes, source, lead), indices, workers, "sizes"):
            sizes.update(found)
        unreadable = len(indices) - sizes.total()
    for name, form in fields.items():
        if kinds[name].picture and len(sizes) > 1:
            first = int(kinds[name].framed)
            form["shape"][first : first + 2] = [None] * len(form["shape"][first : first + 2])
    report: dict[str, Any] = {
        "fields": fields,
        "classes": None,
        "values": None,
        "sizes": _size_summary(sizes) if sizes else None,
        "looked_at": len(indices),
        "unreadable": unreadable if sample else min(len(source), _TRIES),
    }
    if counted is not None:
        is_costly = kinds[counted].picture or isinstance(source, (RecordSource, ColumnSource))
        indices = indices if is_costly else np.arange(len(source))
        is_float = kinds[counted] == LABEL and np.asarray(sample[counted]).dtype.kind == "f"
        if is_float and (values := _value_summary(source, counted, indices, workers)):
            return report | {"values": values}
        work, counts = partial(_count, source, counted, kinds[counted]), Counter[int]()
        for part in in_parallel(work, indices, workers, "classes", 16 if is_costly else 4096):
            counts += part
        report["classes"] = _class_summary(source, counted, kinds[counted], counts, len(indices))
        if report["classes"] and kinds[counted] == LABEL and np.size(sample[counted]) > 1:
            report["classes"]["unit"] = "tags"
    return report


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


def _value_summary(
    source: Source, field: str, indices: Integers, workers: int
) -> dict[str, Any] | None:
    """The range of each number in float labels; None if they stand for classes after all."""

    def read(part: Integers) -> list[Any]:
        columns = source.read_readable(part, frozenset({field}), Executor()).columns
        return [np.ravel(row) for row in rows_of(columns.get(field, []))]

    rows = [row for part in in_parallel(read, indices, workers, "labels", 256) for row in part]
    if len({len(row) for row in rows}) != 1:
        return None
    table, names = np.array(rows, np.float64), list(getattr(source, "classes", ()))
    has_names = len(names) == table.shape[1]
    is_numbered = table.shape[1] == 1 and not has_names and not (table % 1).any()
    if is_numbered or (table.shape[1] > 1 and np.isin(table, (0, 1)).all()):
        return None
    columns = []
    for place, column in enumerate(table.T):
        known = column[np.isfinite(column)]
        name = names[place] if has_names else f"{field}[{place}]" if table.shape[1] > 1 else field
        figures = {n: float(getattr(known, n)()) for n in ("min", "mean", "max") if len(known)}
        columns.append({"name": name, "unknown": len(column) - len(known), **figures})
    return {"field": field, "looked_at": len(table), "columns": columns}


def _count(source: Source, field: str, kind: Kind, indices: Integers) -> Counter[int]:
    counts = Counter[int]()

    def add(values: Any) -> None:
        values = np.asarray(values)
        if kind == LABEL and values.ndim == 2 and np.isin(values, (0, 1)).all():
            values = np.nonzero(values)[1]  # a mark for each class
        if values.dtype.kind in "biu" or (values.dtype.kind == "f" and (values % 1 == 0).all()):
            found, times = np.unique(values.astype(np.int64), return_counts=True)
            counts.update(dict(zip(found.tolist(), times.tolist(), strict=True)))

    wanted = frozenset({field})
    if kind.picture:
        visit_samples(source, indices, wanted, lambda index, sample: add(sample[field]))
        return counts
    column = source.read_readable(indices, wanted, Executor()).columns.get(field, [])
    if isinstance(column, np.ndarray) or (isinstance(column, Ragged) and kind != LABEL):
        add(column.values if isinstance(column, Ragged) else column)
    else:
        for values in rows_of(column):
            add([values] if kind == LABEL else values)
    return counts


def _class_summary(
    source: Source, field: str, kind: Kind, counts: Counter[int], samples: int
) -> dict[str, Any] | None:
    names = dict(enumerate(getattr(source, "classes", ())))
    if kind == MASK and IGNORE in counts:
        names.setdefault(IGNORE, "(ignored)")
    if not (labels := sorted({*counts, *names})):
        return None
    return {
        "field": field,
        "unit": _UNITS[kind],
        "looked_at": samples,
        "counts": [{"label": n, "name": names.get(n), "count": counts[n]} for n in labels],
    }
