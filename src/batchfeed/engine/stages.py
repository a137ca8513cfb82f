"""Taking a step's columns through the stages of a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed.codecs.pictures import open_track
from batchfeed.core import geometry
from batchfeed.core.columns import Columns, rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.fields import COLOURED, PICTURES, kind_of
from batchfeed.core.scene import Scene
from batchfeed.core.tracks import spatial_axes
from batchfeed.core.types import Floats, Integers, Sample
from batchfeed.engine.plan import Plan, Stage
from batchfeed.engine.render import Renderer
from batchfeed.ops.base import Op
from batchfeed.ops.functions import Function
from batchfeed.order.schedule import Rows
from batchfeed.sources.samples import as_columns, as_sample


class Passage:
    """One pass of some rows through a plan. It ends with the last stage planned, not rendered.

    Attributes:
        scene: The last stage's scene.
        names: The fields, in the order that the source and the ops gave them.
        resized: Whether the ops chose the pictures' sizes.
    """

    def __init__(
        self, plan: Plan, rows: Rows, columns: Columns, renderer: Renderer, measures: Iterable[str]
    ) -> None:
        self._rows = rows
        self._renderer = renderer
        self._measures = frozenset(measures)
        self._planar: dict[str, bool] = {}  # for the images that have been normalised
        self.resized = False

        transform = geometry.identity(len(rows)) if "transform" in self._measures else None
        self._open(columns, transform)
        self._original_size = self._sizes() if "original_size" in self._measures else None
        for stage in plan.stages:
            self._plan(stage.ops)
            if stage.functions:
                self._run_functions(stage)

    @cached_property
    def _draws(self) -> Draws:
        return self._rows.draws()

    def _open(self, columns: Columns, transform: Floats | None) -> None:
        self.names = list(columns)
        tracks = {}
        for name, column in columns.items():
            is_picture = kind_of(name) in PICTURES and name not in self._planar
            if is_picture and (track := open_track(name, column, self._renderer.executor)):
                tracks[name] = track
        others = {name: column for name, column in columns.items() if name not in tracks}
        self.scene = Scene(others, tracks, self._rows.epoch, transform, self._renderer.column)
        self.scene.planar = self._planar

    def _plan(self, ops: Iterable[tuple[str, Op]]) -> None:
        scene = self.scene
        for tag, op in ops:
            try:
                op.plan(scene, self._draws.of(tag))
            except RowFaults as faults:
                # A FormatError blames the sample; anything else, the op.
                if not all(isinstance(cause, FormatError) for cause in faults.causes.values()):
                    faults.op = faults.op or type(op).__name__
                raise
            except ValueError as cause:
                raise ValueError(f"{type(op).__name__}: {cause}") from cause
        scene.settle()
        self.resized |= scene.resized
        present = dict.fromkeys([*scene.tracks, *scene.columns])
        self.names = [name for name in dict.fromkeys([*self.names, *present]) if name in present]

    def samples(self, names: Iterable[str]) -> list[Sample]:
        """The rows as dicts, rendered, with arrays that belong to nobody else."""
        tracks, columns = self.scene.tracks, self.scene.columns
        values = {
            name: self._renderer.rows(tracks[name]) if name in tracks else rows_of(columns[name])
            for name in names
        }
        for name in values.keys() - tracks.keys():
            values[name] = [_unshared(value) for value in values[name]]
        return [
            {name: rows[row] for name, rows in values.items()} for row in range(len(self._rows))
        ]

    def _run_functions(self, stage: Stage) -> None:
        sizes, transform = self._sizes_if_known(), self.scene.transform
        samples = self.samples(self.names)
        draws = [self._draws.of(tag) for tag, _ in stage.functions]
        running: list[Function] = [stage.functions[0][1]] * len(samples)

        def run(row: int) -> Sample:
            sample = samples[row]
            for (_, function), own in zip(stage.functions, draws, strict=True):
                running[row] = function
                sample = as_sample(function.run(sample, _generators(own, row)))
            return sample

        try:
            results = self._renderer.executor.map(run, len(samples))
        except RowFaults as faults:
            faults.op = running[next(iter(faults.causes))].describe()
            raise
        self._open(as_columns(results), transform)
        if sizes is not None and (after := self._sizes_if_known()) is not None:
            changed = (sizes != after).any(axis=1)
            self.resized |= bool(changed.any())
            if transform is not None:
                transform[changed] = np.nan  # only the function knows what it did

    def axes_of(self, name: str) -> tuple[int, int]:
        """The axes of a picture's height and width."""
        return spatial_axes(name, self._planar.get(name, False))

    def _sizes_if_known(self) -> Integers | None:
        scene = self.scene
        for name in sorted(self.names, key=lambda n: (n != "image", kind_of(n) not in COLOURED)):
            if name in scene.tracks:
                return scene.tracks[name].size
            if kind_of(name) in PICTURES:
                first = self.axes_of(name)[0]
                sizes = [
                    np.shape(value)[first : first + 2] for value in rows_of(scene.columns[name])
                ]
                return np.array(sizes) if all(len(size) == 2 for size in sizes) else None
        return None

    def _sizes(self) -> Integers:
        if (sizes := self._sizes_if_known()) is None:
            raise ValueError(f"keys asks for a size, but there is no image among {self.names}")
        return sizes.copy()

    def measured(self) -> Columns:
        """The sizes and the transform, as far as they were asked for."""
        columns: Columns = {}
        if self._original_size is not None:
            columns["original_size"] = self._original_size
        if "image_size" in self._measures:
            columns["image_size"] = self._sizes()
        if self.scene.transform is not None:
            columns["transform"] = self.scene.transform.astype(np.float32)
        return columns


def _generators(draws: Draws, row: int) -> Callable[[], np.random.Generator]:
    return lambda: draws.generator(row)


def _unshared(value: Any) -> Any:
    """A copy of anything that a function could change in place, and with it the source."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is list:
        return [_unshared(item) for item in value]
    if type(value) is dict:
        return {key: _unshared(item) for key, item in value.items()}
    return value
