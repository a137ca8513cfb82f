"""From rows to batches, if no sample fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from batchfeed.collate import Append, Pad, Rule, Stack, Torchvision
from batchfeed.core.columns import Columns
from batchfeed.core.errors import CollateError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.fields import EXTRAS, PICTURES, RAGGED, kind_of
from batchfeed.core.types import Integers, Sample
from batchfeed.engine.layout import Layout, shapes_of
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.render import Renderer
from batchfeed.engine.stages import Passage
from batchfeed.ops.values import Normalize
from batchfeed.order.schedule import Rows


class Attempt:
    """One try at some rows: read, draw, lay out, render."""

    def __init__(self, pipeline: Pipeline, rows: Rows, renderer: Renderer) -> None:
        self._pipeline = pipeline
        self._rows = rows
        self._renderer = renderer
        self._rules = {} if callable(pipeline.collate) else pipeline.collate
        self._keys: Any = None

    def key(self, row: int) -> str | None:
        if self._keys is not None:
            return str(self._keys[row])
        return self._pipeline.source.key(int(self._rows.index[row]))

    def describe(self, row: int) -> str:
        return self.key(row) or f"sample {self._rows.index[row]}"

    def batches(self) -> list[Any]:
        pipeline, rows, keys = self._pipeline, self._rows, self._pipeline.keys
        passage = Passage.of(pipeline.plan, rows, self._read(), self._renderer, keys or ())
        extras = self._extras(passage)
        passage.scene.columns |= extras
        names = list(dict.fromkeys([*passage.names, *extras]))
        if callable(pipeline.collate):
            return self._call(pipeline.collate, passage, names)
        if keys is None:
            self._check_names("collate", self._rules, names)

        fields = self._lengths(passage, names) | self._deferred(passage)
        names += [name for name in fields if name not in names]
        self._check_names("keys", keys or (), names)
        for name in keys or names:
            if name not in fields:
                fields[name] = self._collated(passage, name)
        if keys is not None:
            return list(zip(*(fields[name] for name in keys), strict=True))
        return [{name: fields[name][i] for name in names} for i in range(len(rows.batches))]

    def _read(self) -> Columns:
        source, fields = self._pipeline.source, self._pipeline.plan.fields
        columns = source.read(self._rows.index, fields, self._renderer.executor)
        if fields is None and (
            named := source.on_request & {*(self._pipeline.keys or self._rules)}
        ):
            columns |= source.read(self._rows.index, named, self._renderer.executor)
        self._keys = columns.get("key")
        return columns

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
                stored = self._pipeline.source.read(self._rows.index[:1], None, Executor())
                names = list(dict.fromkeys([*names, *stored]))
            raise ValueError(
                f"{option} names {missing}, but the samples have {names}, and the loader can add "
                f"{sorted(EXTRAS)} through `keys`"
            )

    def _layout(self, passage: Passage, name: str) -> Layout:
        kind = kind_of(name)
        rule: Rule | None = self._rules.get(name)
        if rule is None:
            rule = (
                Pad() if kind in RAGGED or (kind in PICTURES and passage.scene.resized) else Stack()
            )
        return Layout(name, rule, passage.axes_of(name) if kind in PICTURES else (0,))

    def _shapes(self, passage: Passage, name: str) -> Integers:
        scene = passage.scene
        return (
            scene.tracks[name].shapes() if name in scene.tracks else shapes_of(scene.columns[name])
        )

    def _collated(self, passage: Passage, name: str) -> list[Any]:
        layout, batches = self._layout(passage, name), self._rows.batches
        if (track := passage.scene.tracks.get(name)) is None:
            return layout.collate(passage.scene.columns[name], batches, self._renderer.buffers)
        if track.untouched and isinstance(track.decoded, np.ndarray):
            return layout.collate(track.decoded, batches, self._renderer.buffers)
        return self._renderer.batches(track, layout, batches)

    def _lengths(self, passage: Passage, names: list[str]) -> dict[str, list[Any]]:
        """The fields that `Pad(lengths=...)` asks for."""
        fields = {}
        for name, rule in self._rules.items():
            if isinstance(rule, Pad) and rule.lengths and name in names:
                lengths = self._layout(passage, name).lengths(rule, self._shapes(passage, name))
                title = rule.lengths if isinstance(rule.lengths, str) else f"{name}_lengths"
                fields[title] = [lengths[batch] for batch in self._rows.batches]
        return fields

    def _deferred(self, passage: Passage) -> dict[str, list[Any]]:
        """The fields that ops make for a batch's padded size."""
        if not (passage.scene.deferred or passage.unpadded) or passage.lead is None:
            return {}
        layout, batches = self._layout(passage, passage.lead), self._rows.batches
        if isinstance(layout.rule, Append):
            passage.resolve()
            columns: Any = passage.scene.columns
            names = [name for name in passage.unpadded if name in columns]
            return {name: [list(columns[name][batch]) for batch in batches] for name in names}
        shapes, axes = self._shapes(passage, passage.lead), list(layout.main_axes)
        fields: dict[str, list[Any]] = {}
        for batch in batches:
            height, width = (layout.shape(shapes, batch)[axis] for axis in axes)
            if passage.unpadded and (shapes[batch, axes] != (height, width)).any():
                raise CollateError(
                    f"{passage.unpadded} were made for each image's own size, because a function "
                    "follows their op, and do not fit the padded batch; put the function first"
                )
            for own, make in passage.scene.deferred:
                made = make(batch, (height, width))
                for name in own:
                    as_list = isinstance(self._rules.get(name), Append)
                    fields.setdefault(name, []).append(list(made[name]) if as_list else made[name])
        return fields

    def _call(
        self, collate: Callable[[list[Sample]], Any], passage: Passage, names: list[str]
    ) -> list[Any]:
        keys, batches = self._pipeline.keys, self._rows.batches
        if isinstance(collate, Torchvision):
            self._prepare_for_torchvision(passage)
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

    def _prepare_for_torchvision(self, passage: Passage) -> None:
        for entry in self._pipeline.plan.entries():
            if getattr(entry.op, "ends_boxes", False):
                name = type(entry.op).__name__
                raise ValueError(f"torchvision's detectors take plain boxes; remove {name}")
        planar = passage.scene.normalized.get("image")
        if planar is None:
            Normalize().plan(passage.scene, self._rows.draws())
        elif not planar:
            raise ValueError("torchvision's detectors take (C, H, W); give Normalize that layout")
