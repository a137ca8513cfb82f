"""Taking fields through all stages. Pixels are made early only for a stage that needs them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from batchfeed.core.draws import Draws
from batchfeed.core.errors import RowFaults
from batchfeed.core.kinds import COLOURED, SPATIAL
from batchfeed.core.program import Program
from batchfeed.core.threads import call_in_turn
from batchfeed.core.types import Sample
from batchfeed.engine import plan, render
from batchfeed.engine.read import Fields, load_clips
from batchfeed.engine.recognise import check_all_follow, check_channels_last
from batchfeed.engine.stages import Entry, Stage, Stages, Work, moves
from batchfeed.order.schedule import Rows
from batchfeed.sources.samples import as_columns, as_sample

# From this many views on, one whole decode is cheaper than a window for each.
_VIEWS_THAT_SHARE = 3


class StepInputs(NamedTuple):
    """What stays the same from stage to stage.

    Attributes:
        rows: The samples' places in the stream.
        draws: Their random numbers.
        renderer: For the stages that need pixels.
        keys: The fields that will be delivered, or None for all.
        measures: The sizes and transforms to record, by their fields' names.
        in_turns: Whether functions that may keep state wait for other threads' calls.
    """

    rows: Rows
    draws: Draws
    renderer: render.Renderer
    keys: Collection[str] | None = None
    measures: frozenset[str] = frozenset()
    in_turns: bool = True


def run_stages(stages: Stages, fields: Fields, inputs: StepInputs) -> Program:
    """Take the fields that were read through all stages. Returns the program to render."""
    executor = inputs.renderer.executor
    fields = load_clips(fields, stages, inputs.keys or (), inputs.draws, executor)
    program = plan.with_origin(plan.open_pictures(fields, executor), inputs.measures)
    if skipped := next(filter(moves, stages.skipped), None):
        check_all_follow(program, skipped, inputs.keys)
    return _through(stages, program, inputs)


def _through(stages: Stages, program: Program, inputs: StepInputs) -> Program:
    for stage in stages.stages:
        first = stage.entries[0]
        if stage.work is Work.VIEWS or (stage.changes & COLOURED and not first.op.in_numpy):
            check_channels_last(program, first.op)
        if stage.mover is not None:
            check_all_follow(program, stage.mover, inputs.keys)
        if stage.work is Work.OPS:
            program = _ready_for(stage, program, inputs.renderer)
            program = plan.plan(program, stage, inputs.rows, inputs.draws)
        elif stage.work is Work.FUNCTIONS:
            program = _after_functions(stage, program.with_deferred(), inputs)
        else:
            program = _after_views(first, program.with_deferred(), inputs)
    return plan.with_measures(program, inputs.measures)


def _ready_for(stage: Stage, program: Program, renderer: render.Renderer) -> Program:
    """The program with the pixels made that the stage's first op needs."""
    op = stage.entries[0].op
    if program.normalized and stage.changes & COLOURED:
        program = plan.reopen_normalized(program, renderer.executor)
    if op.partners:
        return render.restarted(program, renderer)
    return render.as_columns(program, op.changes, renderer) if op.in_numpy else program


def _after_functions(stage: Stage, before: Program, inputs: StepInputs) -> Program:
    """Call a stage's functions, and make a new program from the samples that they return."""
    samples = _called(stage, before, inputs)
    fields = Fields(before.rows, as_columns(samples), before.kinds)
    program = plan.open_pictures(fields, inputs.renderer.executor, before)
    if before.lead is None and before.transform is None:  # a function may load the images
        return plan.with_origin(program, inputs.measures)
    old, new = before.sizes_if_known(), program.sizes_if_known()
    changed = np.zeros(before.rows, bool) if old is None or new is None else (old != new).any(1)
    transform = before.transform
    if transform is not None:  # only the function knows what it did
        unknown = changed | (stage.mover is not None)
        transform = np.where(unknown[:, None, None], np.nan, transform)
    return replace(program, resized=before.resized or bool(changed.any()), transform=transform)


def _called(stage: Stage, program: Program, inputs: StepInputs) -> list[Sample]:
    rows, draws, renderer = inputs.rows, inputs.draws, inputs.renderer
    samples = render.samples(program, renderer)
    calls = [(e.op, draws.of(e.tag), plan.chosen_rows(e, rows, draws)) for e in stage.entries]
    running = [stage.entries[0].op] * len(samples)

    def run(row: int) -> Sample:
        sample = samples[row]
        for function, own, chosen in calls:
            if chosen is None or chosen[row]:
                running[row] = function
                call = partial(function.run, sample, partial(own.generator, row), program.kinds)
                result = call_in_turn(call) if inputs.in_turns and function.takes_turns else call()
                sample = as_sample(result, program.kinds)
        return sample

    try:
        return renderer.executor.map(run, len(samples))
    except RowFaults as faults:
        faults.op = running[next(iter(faults.causes))].describe()
        raise


def _after_views(entry: Entry, program: Program, inputs: StepInputs) -> Program:
    if entry.decodes_once or len(entry.views) >= _VIEWS_THAT_SHARE:
        program = render.restarted(program, inputs.renderer)
    start, views = replace(program, measured={}), {}
    for view, stages in entry.views.items():
        suffix = f".{view}"
        measures = frozenset(n.removesuffix(suffix) for n in inputs.measures if n.endswith(suffix))
        own = inputs._replace(draws=inputs.draws.of(entry.tag).of(view), measures=measures)
        views[view] = _through(stages, start, own).with_deferred()
    changed = [stage.changes for stages in entry.views.values() for stage in stages.stages]
    return plan.joined_views(program, views, SPATIAL.union(*changed))
