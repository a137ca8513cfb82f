"""Batches for `collate.Torchvision()`, `Ultralytics()` and `DETR()`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.collate import Append, Pad, Rule
from batchfeed.core import objects
from batchfeed.core.columns import take
from batchfeed.core.kinds import KEY, LABEL, MASKS, OBJECT, PLAIN, RELATIONS
from batchfeed.core.program import Program
from batchfeed.detection.layouts import ModelLayout
from batchfeed.engine import render
from batchfeed.engine.layout import lay_out


def model_inputs(
    layout: ModelLayout,
    program: Program,
    batches: Sequence[slice],
    splits: int,
    renderer: render.Renderer,
) -> list[Any]:
    """Make batches in a model's layout. Images are rendered in place; objects are not padded."""
    kinds, lead, multiple = program.kinds, program.lead, layout.needs.multiple
    if lead is None or not kinds[lead].coloured:
        raise ValueError(f"collate.{layout!r} needs an image, but the samples have {program.names}")
    program = render.as_columns(program, {MASKS}, renderer)
    # Layouts know annotations by the names of their kinds.
    known = {kinds[n] for n in kinds.declared if kinds[n].per_box or kinds[n] in (LABEL, KEY)}
    titles = {kinds.main(kind, program.names): kind.name for kind in known - {OBJECT}}
    per_box = {name: column for name, column in program.columns.items() if kinds[name].per_box}
    if objects.boxes_of(per_box, kinds) is not None:
        objects.check_counts(per_box, kinds)
    others = [n for n in program.names if n not in (*per_box, lead) and kinds[n] != RELATIONS]
    # Nothing says that the images' own notes, such as captions, are alike.
    notes = [n for n in others if kinds[n] == PLAIN and isinstance(program.columns.get(n), list)]
    rules: dict[str, Rule] = dict.fromkeys(notes if multiple else others, Append())
    rules[lead] = Pad(multiple=multiple) if multiple else Append()
    shapes = lay_out(program, [lead, *others], rules, batches, splits)
    values, sizes = render.render(program, shapes, renderer), program.sizes()
    results = []
    for number, batch in enumerate(batches):
        rows = np.arange(batch.start, batch.stop)
        whole = {titles.get(name, name): values[name][number] for name in others}
        boxed = {titles.get(name, name): take(column, rows) for name, column in per_box.items()}
        results.append(layout.assemble(values[lead][number], sizes[batch], whole, boxed))
    return results
