"""Program to batches, under a collate function that gives a model's own layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.collate import Append, Pad, Rule
from batchfeed.core import objects
from batchfeed.core.columns import take
from batchfeed.core.kinds import MASKS, RELATIONS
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
) -> list[dict[str, Any]]:
    """Images are rendered into their batch as ever, and objects are never padded."""
    kinds, lead = program.kinds, program.lead
    if lead is None or not kinds[lead].coloured:
        raise ValueError(f"collate.{layout!r} needs an image, but the samples have {program.names}")
    program = render.as_columns(program, {MASKS}, renderer)
    # Declared fields get the names of their kinds.
    titles = {n: kinds[n].name for n in kinds.declared if kinds.main(kinds[n], program.names) == n}
    titles = {n: title for n, title in titles.items() if title not in ("plain", "object")}
    per_box = {name: column for name, column in program.columns.items() if kinds[name].per_box}
    if objects.boxes_of(per_box, kinds) is not None:
        objects.check_counts(per_box, kinds)
    others = [n for n in program.names if n not in (*per_box, lead) and kinds[n] != RELATIONS]
    # Nothing says that the images' own notes, such as captions, are alike.
    rules: dict[str, Rule] = {
        name: Append()
        for name in others
        if isinstance(program.columns.get(name), list) and kinds[name].name == "plain"
    }
    rules[lead] = Pad(multiple=layout.multiple)
    shapes = lay_out(program, [lead, *others], rules, batches, splits)
    values, sizes = render.render(program, shapes, renderer), program.sizes()
    return [
        layout.assemble(
            values[lead][number],
            sizes[rows],
            {
                titles.get(n, n): take(c, np.arange(rows.start, rows.stop))
                for n, c in per_box.items()
            },
            {titles.get(name, name): values[name][number] for name in others},
        )
        for number, rows in enumerate(batches)
    ]
