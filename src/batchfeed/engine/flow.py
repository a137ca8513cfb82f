"""Taking fields through all stages. Pixels are made early only for a stage that needs them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.draws import Draws
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import COLOURED, SPATIAL, TRANSFORM
from batchfeed.core.program import Program
from batchfeed.core.types import Sample
from batchfeed.engine import plan, render
from batchfeed.engine.read import Fields, load_clips
from batchfeed.engine.recognise import check_all_follow, check_channels_last
from batchfeed.engine.render import Renderer
from batchfeed.engine.stages import Entry, Stage, Stages, Work, moves
from batchfeed.order.schedule import Rows
from batchfeed.sources.samples import as_columns, as_sample

# From this many views on, one whole decode is cheaper than a window for each.
_VIEWS_THAT_SHARE = 3


def run_stages(
    stages: Stages,
    fields: Fields,
    rows: Rows,
    renderer: Renderer,
    keys: Collection[str] | None = None,
    measures: frozenset[str] = frozenset(),
) -> Program:
    """The program that makes the final pixels.

    Args:
        stages: The ops.
        fields: What was read.
        rows: The samples' places in the stream, which decide their draws.
        renderer: For the stages that need pixels.
        keys: The fields that will be delivered, or None for all.
        measures: The sizes and transforms to take down.
    """
    draws = rows.draws()
    fields = load_clips(fields, stages, keys or (), draws, renderer.executor)
    program = plan.open_pictures(fields, renderer.executor)
    if any(program.kinds[name] == TRANSFORM for name in measures):
        program = replace(program, transform=geometry.identity(len(rows)))
    if "original_size" in measures:
        program = replace(program, measured={"original_size": program.sizes()})
    if skipped := next(filter(moves, stages.skipped), None):
        check_all_follow(program, skipped, keys)
    return _through(stages, program, rows, draws, renderer, keys, measures)


def _through(
    stages: Stages,
    program: Program,
    rows: Rows,
    draws: Draws,
    renderer: Renderer,
    keys: Collection[str] | None,
    measures: frozenset[str],
) -> Program:
    for stage in stages.stages:
        first = stage.entries[0]
        if stage.work is Work.OPS and stage.changes & COLOURED and not first.op.in_numpy:
            check_channels_last(program, first.op)
        if stage.mover is not None:
            check_all_follow(program, stage.mover, keys)
        if stage.work is Work.OPS:
            program = plan.plan(_ready_for(stage, program, renderer), stage, rows, draws)
        elif stage.work is Work.FUNCTIONS:
            program = program.with_deferred()
            samples = render.samples(program, renderer)
            samples = _call(stage, samples, program, rows, draws, renderer.executor)
            program = _reopened(samples, program, stage, renderer.executor)
        else:
            program = _views(first, program, rows, draws, renderer, keys, measures)
    return plan.with_measures(program, measures)


def _ready_for(stage: Stage, program: Program, renderer: Renderer) -> Program:
    """The program with the pixels made that the stage's first op needs."""
    op = stage.entries[0].op
    if program.normalized and stage.changes & COLOURED:
        program = plan.reopen_normalized(program, renderer.executor)
    if op.partners:
        return render.restarted(program, renderer)
    return render.as_columns(program, op.changes, renderer) if op.in_numpy else program


def _call(
    stage: Stage,
    samples: list[Sample],
    program: Program,
    rows: Rows,
    draws: Draws,
    executor: Executor,
) -> list[Sample]:
    """The samples after a stage's functions."""
    calls = [(e.op, draws.of(e.tag), plan.chosen_rows(e, rows, draws)) for e in stage.entries]
    running = [stage.entries[0].op] * len(samples)

    def run(row: int) -> Sample:
        sample = samples[row]
        for function, own, chosen in calls:
            if chosen is None or chosen[row]:
                running[row] = function
                extra = (program.kinds,) * (function.run.__code__.co_argcount > 3)
                result = function.run(sample, partial(own.generator, row), *extra)
                sample = as_sample(result, program.kinds)
        return sample

    try:
        return executor.map(run, len(samples))
    except RowFaults as faults:
        faults.op = running[next(iter(faults.causes))].describe()
        raise


def _reopened(samples: list[Sample], before: Program, stage: Stage, executor: Executor) -> Program:
    """A program that goes on from what functions returned."""
    fields = Fields(before.rows, as_columns(samples), before.kinds)
    program = plan.open_pictures(fields, executor, before)
    old, new = before.sizes_if_known(), program.sizes_if_known()
    changed = (
        np.zeros(before.rows, bool) if old is None or new is None else (old != new).any(axis=1)
    )
    transform = before.transform
    if transform is not None:  # only the function knows what it did
        unknown = changed | (stage.mover is not None)
        transform = np.where(unknown[:, None, None], np.nan, transform)
    return replace(program, resized=before.resized or bool(changed.any()), transform=transform)


def _views(
    entry: Entry,
    program: Program,
    rows: Rows,
    draws: Draws,
    renderer: Renderer,
    keys: Collection[str] | None,
    measures: frozenset[str],
) -> Program:
    check_channels_last(program, entry.op)
    if len(entry.views) >= _VIEWS_THAT_SHARE:
        program = render.restarted(program, renderer)
    program = program.with_deferred()
    start, views = replace(program, measured={}), {}
    for view, stages in entry.views.items():
        own = frozenset(n.removesuffix(f".{view}") for n in measures if n.endswith(f".{view}"))
        own_draws = draws.of(entry.tag).of(view)
        views[view] = _through(stages, start, rows, own_draws, renderer, keys, own).with_deferred()
    changed = [stage.changes for stages in entry.views.values() for stage in stages.stages]
    return plan.joined_views(program, views, SPATIAL.union(*changed))
