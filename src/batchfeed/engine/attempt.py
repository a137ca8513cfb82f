"""From rows to batches, if no sample fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from batchfeed.collate import Pad, Rule, Stack
from batchfeed.core.columns import Columns
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.fields import EXTRAS, MEASURES, PICTURES, RAGGED, kind_of
from batchfeed.core.types import Sample
from batchfeed.engine.layout import Layout
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.render import Renderer
from batchfeed.engine.stages import Passage
from batchfeed.order.schedule import Rows


class Attempt:
    """One try at some rows: read, draw, lay out, render."""

    def __init__(self, pipeline: Pipeline, rows: Rows, renderer: Renderer) -> None:
        self._pipeline = pipeline
        self._rows = rows
        self._renderer = renderer
        self._keys: Any = None

    def key(self, row: int) -> str | None:
        if self._keys is not None:
            return str(self._keys[row])
        return self._pipeline.source.key(int(self._rows.index[row]))

    def describe(self, row: int) -> str:
        return self.key(row) or f"sample {self._rows.index[row]}"

    def batches(self) -> list[Any]:
        pipeline, rows, keys = self._pipeline, self._rows, self._pipeline.keys
        columns = pipeline.source.read(rows.index, pipeline.plan.fields, self._renderer.executor)
        self._keys = columns.get("key")
        measures = MEASURES.intersection(keys or ())
        passage = Passage(pipeline.plan, rows, columns, self._renderer, measures)
        extras = self._extras(passage)
        passage.scene.columns |= extras
        names = [*passage.names, *(name for name in extras if name not in passage.names)]
        if callable(pipeline.collate):
            return self._call(pipeline.collate, passage, names)
        if keys is None:
            self._check_names("collate", pipeline.collate, names)
        else:
            self._check_names("keys", keys, names)
            names = list(dict.fromkeys(keys))
        fields = {name: self._collated(passage, name, pipeline.collate.get(name)) for name in names}
        if keys is not None:
            return list(zip(*(fields[name] for name in keys), strict=True))
        return [
            {name: parts[i] for name, parts in fields.items()} for i in range(len(rows.batches))
        ]

    def _extras(self, passage: Passage) -> Columns:
        pipeline, keys = self._pipeline, self._pipeline.keys
        extras = passage.measured()
        if keys is not None and "index" in keys:
            extras["index"] = self._rows.index
        can_be_invalid = pipeline.replaces or pipeline.schedule.pads
        if can_be_invalid if keys is None else "valid" in keys:
            if "valid" in passage.names:
                raise ValueError("the loader marks padded rows in 'valid'; rename the samples' own")
            extras["valid"] = self._rows.valid
        return extras

    def _check_names(self, option: str, wanted: Iterable[str], names: list[str]) -> None:
        if missing := [name for name in wanted if name not in names]:
            if self._pipeline.plan.fields is not None:  # the others were not read
                names = list(self._pipeline.source.read(self._rows.index[:1], None, Executor()))
            raise ValueError(
                f"{option} names {missing}, but the samples have {names}, and the loader can add "
                f"{sorted(EXTRAS)} through `keys`"
            )

    def _collated(self, passage: Passage, name: str, rule: Rule | None) -> list[Any]:
        kind, scene, batches = kind_of(name), passage.scene, self._rows.batches
        is_picture = kind in PICTURES
        if rule is None:
            rule = Pad() if kind in RAGGED or (is_picture and passage.resized) else Stack()
        layout = Layout(name, rule, passage.axes_of(name) if is_picture else (0,))
        if (track := scene.tracks.get(name)) is None:
            return layout.collate(scene.columns[name], batches, self._renderer.buffers)
        if track.untouched and isinstance(track.decoded, np.ndarray):
            return layout.collate(track.decoded, batches, self._renderer.buffers)
        return self._renderer.batches(track, layout, batches)

    def _call(
        self, collate: Callable[[list[Sample]], Any], passage: Passage, names: list[str]
    ) -> list[Any]:
        keys, batches = self._pipeline.keys, self._rows.batches
        samples = passage.samples(names)
        try:
            results = self._renderer.executor.map(
                lambda i: collate(samples[batches[i]]), len(batches)
            )
        except RowFaults as faults:
            cause = next(iter(faults.causes.values()))
            raise cause from cause.__cause__
        if keys is None or not isinstance(results[0], Mapping):
            return results
        self._check_names("keys", keys, list(results[0]))
        return [tuple(result[name] for name in keys) for result in results]
