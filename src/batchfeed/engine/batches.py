"""From the fields that were read to batches: running the stages, and collating."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from batchfeed.collate import FieldFunction
from batchfeed.core.columns import Column
from batchfeed.core.errors import SampleError
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import EXTRAS, LABEL, MASK, default_kind
from batchfeed.core.program import Program
from batchfeed.detection.layouts import ModelLayout
from batchfeed.engine import render
from batchfeed.engine.collate_functions import call_for_batches
from batchfeed.engine.finishing import postpones_mixing, render_for_delivery
from batchfeed.engine.flow import StepInputs, run_stages
from batchfeed.engine.layout import lay_out, length_fields
from batchfeed.engine.model_inputs import model_inputs
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.read import Fields
from batchfeed.engine.render import Renderer
from batchfeed.order.schedule import Rows


def make_batches(pipeline: Pipeline, fields: Fields, rows: Rows, renderer: Renderer) -> list[Any]:
    """One batch for each of `rows.batches`: a dict, a tuple, or what `collate` returns."""
    keys = pipeline.keys
    # A key that names a mask may be served by a label; see `mask_aliases`.
    delivered = keys and (*keys, *(n.replace("mask", "label", 1) for n in keys if "mask" in n))
    if pipeline.mixes_on_device:
        renderer = replace(renderer, postpones=postpones_mixing)
    inputs = StepInputs(rows, rows.draws(), renderer, delivered, pipeline.measures(fields.columns))
    program = _with_extras(pipeline, run_stages(pipeline.stages, fields, inputs), rows)
    for name in pipeline.requested.difference(program.names):
        if name in pipeline.source.withheld:
            raise SampleError(f"cannot give {name!r}: {pipeline.source.withheld[name]}")
        if default_kind(name).measure and program.lead is None:
            raise ValueError(f"{name!r} is asked for, but there is no image among {program.names}")
    # A subclass with its own __call__ expects that to be called.
    if (layout := pipeline.layout) is not None and type(layout).__call__ is ModelLayout.__call__:
        return model_inputs(layout, program, rows.batches, pipeline.schedule.splits, renderer)
    collated = _by_function if callable(pipeline.collate) else _by_rules
    return collated(pipeline, program, rows, renderer)


def _by_rules(pipeline: Pipeline, program: Program, rows: Rows, renderer: Renderer) -> list[Any]:
    keys, rules = pipeline.keys, pipeline.rules
    aliases = mask_aliases(program)
    if aliases:
        rules = {aliases.get(name, name): rule for name, rule in rules.items()}
    lengths = [title for name, title in length_fields(rules).items() if name in program.names]
    names = list(dict.fromkeys([*program.names, *aliases, *lengths]))
    _check_names("collate" if keys is None else "keys", keys or rules, names, pipeline, rows)
    if keys:
        names = [*keys, *(name for name in pipeline.extras if name in names)]
    wanted = [aliases.get(name, name) for name in names]
    shapes = lay_out(program, wanted, rules, rows.batches, pipeline.schedule.splits)
    values = render_for_delivery(pipeline, program, shapes, renderer)
    for name, rule in rules.items():
        if isinstance(rule, FieldFunction) and name in values:
            executor = renderer.executor
            values[name] = call_for_batches(rule.function, values[name], rows, executor, name)
    batches = zip(*(values[name] for name in wanted), strict=True)
    if keys and not pipeline.extras:
        return list(batches)
    return [dict(zip(names, batch, strict=True)) for batch in batches]


def _by_function(pipeline: Pipeline, program: Program, rows: Rows, renderer: Renderer) -> list[Any]:
    assert callable(pipeline.collate)
    samples = render.samples(program.with_deferred(), renderer)
    batches = [samples[batch] for batch in rows.batches]
    results = call_for_batches(pipeline.collate, batches, rows, renderer.executor)
    if pipeline.keys is None or not isinstance(results[0], Mapping):
        return results
    _check_names("keys", pipeline.keys, list(results[0]), pipeline, rows)
    return [tuple(result[name] for name in pipeline.keys) for result in results]


def mask_aliases(program: Program) -> dict[str, str]:
    """Maps "mask" to "label" if the label is a mask, so that `keys` may use either name."""
    return {
        alias: name
        for name in program.names
        if default_kind(name) == LABEL
        and program.kinds[name] == MASK
        and (alias := name.replace("label", "mask", 1)) not in program.names
    }


def _with_extras(pipeline: Pipeline, program: Program, rows: Rows) -> Program:
    extras: dict[str, Column] = dict(program.measured)
    if "im_scale" in program.names and "transform" not in pipeline.named:
        extras.pop("transform", None)  # that field already leads back to the original
    if "index" in pipeline.named:
        extras["index"] = rows.index
    if pipeline.marks_valid:
        if "valid" in program.names:
            raise ValueError("the loader marks padded rows in 'valid'; rename the samples' own")
        extras["valid"] = rows.valid
    if not extras:
        return program
    names = tuple(dict.fromkeys([*program.names, *extras]))
    return replace(program, names=names, columns={**program.columns, **extras})


def _check_names(
    option: str, wanted: Iterable[str], names: Collection[str], pipeline: Pipeline, rows: Rows
) -> None:
    if not (missing := [name for name in wanted if name not in names]):
        return
    views = {view for entry in pipeline.stages.entries() for view in entry.views}
    renamed = [name for name in names if name.rpartition(".")[0] in missing]
    if renamed := [name for name in renamed if name.rpartition(".")[2] in views]:
        raise ValueError(
            f"{option} names {missing}, but the ops make several views, each with fields of its "
            f"own; name some of {renamed} instead"
        )
    if pipeline.stages.fields is not None:  # the others were not read
        stored = pipeline.source.read(rows.index[:1], None, Executor())
        kinds = pipeline.stages.kinds
        names = dict.fromkeys([*names, *(n for n in stored if not (views and kinds[n].spatial))])
    raise ValueError(
        f"{option} names {missing}, but the samples have {list(names)}, and the loader can add "
        f"{sorted(EXTRAS)} through `keys`"
    )
