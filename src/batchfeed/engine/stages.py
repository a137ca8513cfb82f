"""Taking a step's columns through the stages of a plan."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from batchfeed.codecs.clips import Clips
from batchfeed.core import geometry
from batchfeed.core.columns import Columns, rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.fields import COLOURED, MEASURES, PICTURES, SPATIAL, kind_of
from batchfeed.core.scene import Scene
from batchfeed.core.tracks import Track, spatial_axes
from batchfeed.core.types import Flags, Floats, Integers, Sample
from batchfeed.engine.plan import Entry, Plan, Stage
from batchfeed.engine.render import Renderer
from batchfeed.ops.base import Selection
from batchfeed.order.schedule import Rows
from batchfeed.sources.samples import as_columns, as_sample

# From this many views on, one whole decode is cheaper than a window for each.
_VIEWS_THAT_SHARE = 3


class Passage:
    """One pass of some rows through a plan. It ends with the last stage planned, not rendered.

    Attributes:
        scene: The current stage's scene.
        names: The fields, in the order that the source and the ops gave them.
    """

    scene: Scene
    names: list[str]

    def __init__(self, rows: Rows, renderer: Renderer, wanted: Iterable[str], draws: Draws) -> None:
        self._rows = rows
        self._renderer = renderer
        self._wanted = frozenset(name for name in wanted if kind_of(name) in MEASURES)
        self._draws = draws
        self._measured: Columns = {}
        self.unpadded: list[str] = []  # deferred fields that were made for each row's own size
        self._selected: set[str] = set()  # the tags of ops that have run already

    @classmethod
    def of(
        cls, plan: Plan, rows: Rows, columns: Columns, renderer: Renderer, keys: Collection[str]
    ) -> Passage:
        self = cls(rows, renderer, keys, rows.draws())
        tracked = "transform" in map(kind_of, self._wanted)
        columns = self._loaded(plan, self._select(plan, columns), keys)
        self._open(columns, geometry.identity(len(rows)) if tracked else None)
        if "original_size" in self._wanted:
            self._measured["original_size"] = self.sizes()
        self._run(plan)
        return self

    def _select(self, plan: Plan, columns: Columns) -> Columns:
        for entry in plan.stages[0].ops:
            if isinstance(entry.op, Selection):
                try:
                    columns = entry.op.select(columns, self._draws.of(entry.tag))
                except ValueError as cause:
                    raise ValueError(f"{type(entry.op).__name__}: {cause}") from cause
                self._selected.add(entry.tag)
        return columns

    def _loaded(self, plan: Plan, columns: Columns, keys: Collection[str]) -> Columns:
        """Decode the clips, except those that nobody will see and that set no size."""
        named = set(map(kind_of, keys)) & set(map(kind_of, columns)) & PICTURES
        needed = named if named and plan.fields is not None else PICTURES
        return {
            name: column.load(self._renderer.executor) if isinstance(column, Clips) else column
            for name, column in columns.items()
            if kind_of(name) in needed or not isinstance(column, Clips)
        }

    def _open(self, columns: Columns, transform: Floats | None, after: Scene | None = None) -> None:
        self.names = list(columns)
        normalized = after.normalized if after else {}
        tracks = {}
        for name, column in columns.items():
            is_picture = kind_of(name) in PICTURES and name not in normalized
            if is_picture and (track := self._renderer.open(name, column)):
                tracks[name] = track
        self._begin({n: c for n, c in columns.items() if n not in tracks}, tracks, transform, after)

    def _begin(
        self,
        columns: Columns,
        tracks: dict[str, Track],
        transform: Floats | None,
        after: Scene | None,
    ) -> None:
        rows = self._rows
        self.scene = Scene(columns, tracks, transform, rows.partners, self._renderer, len(rows))
        if after is not None:
            self.scene.normalized, self.scene.resized = dict(after.normalized), after.resized

    def _run(self, plan: Plan) -> None:
        for stage in plan.stages:
            for entry in stage.ops:
                if entry.tag not in self._selected:
                    (self._branch if entry.views else self._plan)(entry)
            self.scene.finish()
            late = [name for deferred in self.scene.deferred for name in deferred.names]
            present = dict.fromkeys([*self.scene.tracks, *self.scene.columns, *late])
            self.names = [n for n in dict.fromkeys([*self.names, *present]) if n in present]
            if stage.functions:
                self._run_functions(stage)

    def _chosen(self, entry: Entry) -> Flags | None:
        """The rows that meet all of an entry's conditions."""
        chosen = None
        for tag, choice, branch in entry.conditions:
            meets = choice.choose(self._draws.of(tag), self._rows.epoch) == branch
            chosen = meets if chosen is None else chosen & meets
        return chosen

    def _plan(self, entry: Entry) -> None:
        name, chosen = type(entry.op).__name__, self._chosen(entry)
        if entry.op.changes & COLOURED:
            self._reopen_normalized()
        try:
            with nullcontext() if chosen is None else self.scene.only(chosen):
                entry.op.plan(self.scene, self._draws.of(entry.tag))
        except RowFaults as faults:
            # A FormatError blames the sample; anything else, the op.
            if not all(isinstance(cause, FormatError) for cause in faults.causes.values()):
                faults.op = faults.op or name
            raise
        except ValueError as cause:
            raise ValueError(f"{name}: {cause}") from cause

    def _reopen_normalized(self) -> None:
        """Normalised images stay plain columns after a function, until an op needs them."""
        scene = self.scene
        for name in [name for name in scene.normalized if name in scene.columns]:
            column, planar = scene.columns[name], scene.normalized[name]
            if planar and all(np.ndim(pixels) >= 3 for pixels in rows_of(column)):
                column = [np.moveaxis(pixels, -3, -1) for pixels in rows_of(column)]
            if track := self._renderer.open(name, column):
                track.planar = planar
                scene.tracks[name] = track
                del scene.columns[name]

    def _branch(self, entry: Entry) -> None:
        """Run each view on a copy of the scene, and take its spatial fields under its name."""
        scene = self.scene
        scene.finish()
        if len(entry.views) >= _VIEWS_THAT_SHARE:
            for name in list(scene.tracks):
                scene.share(name)
        common = {name: c for name, c in scene.columns.items() if kind_of(name) not in SPATIAL}
        self._begin(common, {}, None, scene)
        self.scene.normalized.clear()
        added: list[str] = []
        for view, plan in entry.views.items():
            suffix = f".{view}"
            wanted = [name.removesuffix(suffix) for name in self._wanted if name.endswith(suffix)]
            draws = self._draws.of(entry.tag).of(view)
            child = Passage(self._rows, self._renderer, wanted, draws)
            tracks = {name: track.copy() for name, track in scene.tracks.items()}
            child._begin(dict(scene.columns), tracks, scene.transform, scene)
            child.names = self.names
            child._run(plan)
            added += self._adopt(child, suffix)
        self.names = [*added, *self.names]

    def _adopt(self, child: Passage, suffix: str) -> list[str]:
        scene, theirs = self.scene, child.scene
        self._measured |= {name + suffix: column for name, column in child.measured().items()}
        child.resolve()
        scene.resized |= theirs.resized
        scene.normalized |= {name + suffix: planar for name, planar in theirs.normalized.items()}
        names = [n for n in child.names if kind_of(n) in SPATIAL or n not in scene.columns]
        for name in names:
            if name in theirs.tracks:
                scene.tracks[name + suffix] = theirs.tracks[name]
                theirs.tracks[name].name += suffix
            else:
                scene.columns[name + suffix] = theirs.columns[name]
        return [name + suffix for name in names]

    def resolve(self) -> None:
        """Make the deferred fields, for each row at its own size."""
        for names, make in self.scene.deferred:
            self.unpadded += names
            sizes = self.sizes().tolist()
            made = [make(slice(row, row + 1), tuple(size)) for row, size in enumerate(sizes)]
            self.scene.columns |= {name: [fields[name][0] for fields in made] for name in names}
        self.scene.deferred = []

    def samples(self, names: Iterable[str]) -> list[Sample]:
        """The rows as dicts, rendered, with arrays that belong to nobody else."""
        self.resolve()
        tracks, columns = self.scene.tracks, self.scene.columns
        values = {
            name: self._renderer.rows(tracks[name])
            if name in tracks
            else [_unshared(value) for value in rows_of(columns[name])]
            for name in names
        }
        return [
            {name: rows[row] for name, rows in values.items()} for row in range(len(self._rows))
        ]

    def _run_functions(self, stage: Stage) -> None:
        sizes, before = self._sizes_if_known(), self.scene
        samples = self.samples(self.names)
        steps = [(e.op, self._draws.of(e.tag), self._chosen(e)) for e in stage.functions]
        running = [stage.functions[0].op] * len(samples)

        def run(row: int) -> Sample:
            sample = samples[row]
            for function, draws, chosen in steps:
                if chosen is None or chosen[row]:
                    running[row] = function
                    sample = as_sample(function.run(sample, partial(draws.generator, row)))
            return sample

        try:
            results = self._renderer.executor.map(run, len(samples))
        except RowFaults as faults:
            faults.op = running[next(iter(faults.causes))].describe()
            raise
        self._open(as_columns(results), before.transform, before)
        if sizes is not None and (after := self._sizes_if_known()) is not None:
            changed = (sizes != after).any(axis=1)
            self.scene.resized |= bool(changed.any())
            if before.transform is not None:  # only the function knows what it did
                self.scene.transform = np.where(changed[:, None, None], np.nan, before.transform)

    def axes_of(self, name: str) -> tuple[int, int]:
        """The axes of a picture's height and width."""
        return spatial_axes(name, self.scene.normalized.get(name, False))

    @property
    def lead(self) -> str | None:
        """The picture field that sets the size."""
        pictures = [name for name in self.names if kind_of(name) in PICTURES]
        return min(pictures, key=lambda n: (n != "image", kind_of(n) not in COLOURED), default=None)

    def _sizes_if_known(self) -> Integers | None:
        if (name := self.lead) is None:
            return None
        if name in self.scene.tracks:
            return self.scene.tracks[name].size
        first = self.axes_of(name)[0]
        sizes = [np.shape(value)[first : first + 2] for value in rows_of(self.scene.columns[name])]
        return np.array(sizes) if all(len(size) == 2 for size in sizes) else None

    def sizes(self) -> Integers:
        """Each row's height and width."""
        if (sizes := self._sizes_if_known()) is None:
            raise ValueError(f"a size is asked for, but there is no image among {self.names}")
        return sizes.copy()

    def measured(self) -> Columns:
        """The sizes and the transform, as far as they were asked for."""
        columns = dict(self._measured)
        if "image_size" in self._wanted:
            columns["image_size"] = self.sizes()
        if "transform" in self._wanted and self.scene.transform is not None:
            columns["transform"] = self.scene.transform.astype(np.float32)
        return columns


def _unshared(value: Any) -> Any:
    """A copy of anything that a function could change in place, and with it the source."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is list:
        return [_unshared(item) for item in value]
    if type(value) is dict:
        return {key: _unshared(item) for key, item in value.items()}
    return value
