"""A step: a pure function from a cursor to batches."""

from __future__ import annotations

import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from batchfeed import _native
from batchfeed.codecs import entry_points
from batchfeed.core.draws import derive
from batchfeed.core.errors import RowFaults, SampleError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Flags
from batchfeed.engine.attempt import Attempt
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.layout import Mismatch
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.render import Renderer
from batchfeed.order.schedule import Cursor, Rows

_SUBSTITUTES = 20  # for one row; with half of the samples bad, all fail once in a million rows


@dataclass
class Result:
    """What one step gave on this rank."""

    batches: list[Any]  # one for each split
    rows: int
    padded: int = 0
    errors: list[SampleError] = field(default_factory=list)  # of samples that were replaced
    replaced: int = 0  # rows


@dataclass
class Outcome:
    """The results of consecutive steps, up to the first that failed."""

    results: list[Result]
    failure: Exception | None
    seconds: dict[str, float]  # of work in each stage


def run_steps(
    pipeline: Pipeline, steps: Sequence[Cursor], executor: Executor, buffers: Buffers
) -> Outcome:
    """Run the steps together, which gives the same bytes as one by one with less overhead."""
    if pipeline.cache is not None:
        pipeline.cache.attach(executor)
    renderer = Renderer(executor, buffers, pipeline.reduced_decode, entry_points.stored())
    start = time.thread_time()
    results: list[Result] = []
    failure, mixes = None, pipeline.plan.mixes
    try:
        try:
            results = _replacing(pipeline, pipeline.schedule.rows(steps, mixes), renderer)
        except Exception:
            if len(steps) == 1:
                raise
        # An error belongs to its own step, and the steps before it are still due.
        for step in steps[len(results) :]:
            results += _replacing(pipeline, pipeline.schedule.rows([step], mixes), renderer)
    except Exception as error:
        failure = error
    return Outcome(results, failure, executor.seconds(time.thread_time() - start))


def _replacing(pipeline: Pipeline, rows: Rows, renderer: Renderer) -> list[Result]:
    """Run the rows, and again with substitutes as long as some are unreadable."""
    padding = ~rows.valid
    errors: dict[int, list[SampleError]] = {}
    while True:
        attempt = Attempt(pipeline, rows, renderer)
        try:
            return _results(pipeline, rows, attempt.batches(), padding, errors)
        except Mismatch as mismatch:
            raise mismatch.error([attempt.describe(row) for row in mismatch.rows]) from None
        except RowFaults as faults:
            rows = replace(rows, index=rows.index.copy(), valid=rows.valid.copy())
            for row in faults.causes:
                error = faults.error(row, attempt.key(row), int(rows.index[row]))
                if not (pipeline.replaces and faults.replaceable):
                    raise error from error.__cause__
                _forget_frames(error)
                errors.setdefault(row, []).append(error)
                rows.index[row] = _substitute(pipeline, rows, row, errors[row])
                rows.valid[row] = False


def _substitute(pipeline: Pipeline, rows: Rows, row: int, errors: list[SampleError]) -> int:
    if len(errors) > _SUBSTITUTES:
        first = errors[0]
        message = f"most samples are unreadable: {_SUBSTITUTES} substitutes failed after {first}"
        raise SampleError(message, first.key, first.index) from first.__cause__
    key = derive(rows.seed, "substitute", rows.epoch[[row]], rows.offset[[row]])
    return int(_native.uniform(key, len(errors), 1)[0, 0] * len(pipeline.source))


def _results(
    pipeline: Pipeline,
    rows: Rows,
    batches: list[Any],
    padding: Flags,
    errors: dict[int, list[SampleError]],
) -> list[Result]:
    splits, results = pipeline.schedule.splits, []
    pads, failed = padding.any(), sorted(errors)
    for first in range(0, len(batches), splits):
        start, stop = rows.batches[first].start, rows.batches[first + splits - 1].stop
        result = Result(batches[first : first + splits], stop - start)
        if pads:
            result.padded = int(padding[start:stop].sum())
        for row in failed:
            if start <= row < stop:
                result.errors += errors[row]
                result.replaced += 1
        results.append(result)
    return results


def _forget_frames(error: BaseException | None) -> None:
    """An error that is kept must not keep its step's files and pixels alive."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
