"""A step: a pure function from a cursor to batches."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import entry_points
from batchfeed.core.draws import derive
from batchfeed.core.errors import SampleError
from batchfeed.core.executor import Executor
from batchfeed.core.retry import retry
from batchfeed.core.types import Integers
from batchfeed.engine.batches import make_batches
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.layout import Mismatch
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.read import read
from batchfeed.engine.render import Renderer
from batchfeed.order.schedule import Cursor, Rows

_SUBSTITUTES = 20  # for one row; with half of the samples bad, all fail once in a million rows


@dataclass
class Result:
    """One step's batches on this rank, with its counts of padded and replaced rows."""

    batches: list[Any]  # one for each split
    rows: int
    padded: int = 0
    errors: list[SampleError] = field(default_factory=list)  # of samples that were replaced
    replaced: int = 0  # rows


@dataclass
class Outcome:
    """The results of a group of consecutive steps, and the time that they took."""

    results: list[Result]
    seconds: dict[str, float]  # of work in each stage


def run_steps(
    pipeline: Pipeline, steps: Sequence[Cursor], executor: Executor, buffers: Buffers
) -> Outcome:
    """Run the steps together, which gives the same bytes as one by one with less overhead."""
    if pipeline.cache is not None:
        pipeline.cache.attach(executor)
    renderer = Renderer(executor, buffers, pipeline.reduced_decode, entry_points.stored())
    start = time.thread_time()
    results = _run(pipeline, steps, renderer)
    return Outcome(results, executor.seconds(time.thread_time() - start))


def run_row(
    pipeline: Pipeline, steps: Sequence[Cursor], row: int, executor: Executor, buffers: Buffers
) -> None:
    """Run one row of the steps alone, with the draws that it has there, to see if it fails."""
    mixes = pipeline.stages.mixes
    rows = pipeline.schedule.rows(steps, mixes)
    columns = {n: getattr(rows, n)[[row]] for n in ("index", "epoch", "offset", "valid", "step")}
    itself = {count: np.zeros((1, count), np.int64) for count in mixes}
    rows = replace(rows, **columns, batches=[slice(0, 1)], partners=itself)
    renderer = Renderer(executor, buffers, pipeline.reduced_decode)
    make_batches(pipeline, read(pipeline, rows, executor), rows, renderer)


def _run(pipeline: Pipeline, steps: Sequence[Cursor], renderer: Renderer) -> list[Result]:
    """Run the steps, and again with substitutes as long as some samples are unreadable."""
    rows = pipeline.schedule.rows(steps, pipeline.stages.mixes)
    errors: dict[int, list[SampleError]] = {}
    names: Any = None  # the samples' `key` column, once it has been read

    def key(row: int, index: int) -> str | None:
        return pipeline.source.key(index) or (None if names is None else str(names[row]))

    def work(indices: Integers) -> list[Any]:
        nonlocal names
        names, current = None, rows
        if errors:
            valid = rows.valid & ~np.isin(np.arange(len(rows)), list(errors))
            current = replace(rows, index=indices, valid=valid)
        fields = read(pipeline, current, renderer.executor)
        names = fields.columns.get("key")
        try:
            return make_batches(pipeline, fields, current, renderer)
        except Mismatch as mismatch:
            both = [key(r, int(indices[r])) or f"sample {indices[r]}" for r in mismatch.rows]
            raise mismatch.error(both) from None

    def substitute(indices: Integers, failed: dict[int, SampleError]) -> Integers:
        indices = indices.copy()
        for row, error in failed.items():
            _forget_frames(error)
            errors.setdefault(row, []).append(error)
            indices[row] = _substitute(pipeline, rows, row, errors[row])
        return indices

    batches = retry(work, rows.index, key, substitute if pipeline.replaces else None)
    return list(_results(rows, batches, pipeline.schedule.splits, errors))


def _substitute(pipeline: Pipeline, rows: Rows, row: int, errors: list[SampleError]) -> int:
    if len(errors) > _SUBSTITUTES:
        first = errors[0]
        message = f"most samples are unreadable: {_SUBSTITUTES} substitutes failed after {first}"
        raise SampleError(message, first.key, first.index) from first.__cause__
    key = derive(rows.seed, "substitute", rows.epoch[[row]], rows.offset[[row]])
    unit = float(_native.uniform(key, len(errors), 1)[0, 0])
    place = int(rows.epoch[row]), int(rows.offset[row])
    return pipeline.schedule.order.substitute(*place, unit, len(errors), len(pipeline.source))


def _results(
    rows: Rows, batches: list[Any], splits: int, errors: dict[int, list[SampleError]]
) -> Iterator[Result]:
    pads, failed = not rows.valid.all(), sorted(errors)
    for first in range(0, len(batches), splits):
        start, stop = rows.batches[first].start, rows.batches[first + splits - 1].stop
        result = Result(batches[first : first + splits], stop - start)
        if pads:
            result.padded = int((~rows.valid[start:stop]).sum())
        for row in failed:
            if start <= row < stop:
                result.errors += errors[row]
                result.replaced += 1
        yield result


def _forget_frames(error: BaseException | None) -> None:
    """An error that is kept must not keep its step's files and pixels alive."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
