"""Planning: the pictures' headers are read, and the ops turn `Fields` into a `Program`."""

from __future__ import annotations

from collections.abc import Mapping, Set
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from batchfeed.codecs.pictures import open_track
from batchfeed.core import geometry
from batchfeed.core.columns import rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import TRANSFORM, Kind
from batchfeed.core.program import Program
from batchfeed.core.scene import Scene
from batchfeed.core.tracks import Track
from batchfeed.core.types import Flags
from batchfeed.engine.read import Fields
from batchfeed.engine.recognise import kind_by_shape
from batchfeed.engine.stages import Entry, Stage
from batchfeed.order.schedule import Rows


def open_pictures(fields: Fields, executor: Executor, before: Program | None = None) -> Program:
    """Read the pictures' headers, and return a program that has no instructions yet.

    Args:
        fields: What a source or a function gave.
        executor: Reads the headers.
        before: The program that made the function's input.
    """
    kinds, columns = fields.kinds, dict(fields.columns)
    normalized = before.normalized if before else {}
    tracks: dict[str, Track] = {}

    def open_one(name: str) -> None:
        if track := open_track(name, columns[name], executor, kinds[name]):
            tracks[name] = track
            del columns[name]

    # Images come first, as their sizes show what the other fields are.
    for name in fields.columns:
        if kinds[name].coloured and name not in normalized:
            open_one(name)
    sizes = [track.size for track in tracks.values()]
    for name in [name for name in columns if not kinds[name].coloured]:
        kinds = kinds.inferring(name, kind_by_shape(name, columns[name], kinds, sizes))
        if kinds[name].picture:
            open_one(name)

    names = tuple(fields.columns)
    if len(tracks) > 1:
        tracks = {name: tracks[name] for name in names if name in tracks}
    if before is None:
        return Program(fields.rows, names, kinds, tracks, columns)
    return replace(before, names=names, kinds=kinds, tracks=tracks, columns=columns)


def reopen_normalized(program: Program, executor: Executor) -> Program:
    """Turn normalised images, which a function leaves as plain columns, back into tracks."""
    tracks, columns = dict(program.tracks), dict(program.columns)
    for name in [name for name in program.normalized if name in columns]:
        column = columns[name]
        if program.planar(name) and all(np.ndim(pixels) >= 3 for pixels in rows_of(column)):
            column = [np.moveaxis(pixels, -3, -1) for pixels in rows_of(column)]
        if track := open_track(name, column, executor, program.kinds[name]):
            tracks[name] = track
            del columns[name]
    return replace(program, tracks=tracks, columns=columns)


def plan(program: Program, stage: Stage, rows: Rows, draws: Draws) -> Program:
    """Run a stage's ops on the program. Annotations are moved; no pixel is touched."""
    scene = Scene(program, rows.partners)
    for entry in stage.entries:
        name, chosen = entry.op.title, chosen_rows(entry, rows, draws)
        try:
            with nullcontext() if chosen is None else scene.only(chosen):
                entry.op.plan(scene, draws.of(entry.tag))
        except RowFaults as faults:
            # A FormatError blames the sample; anything else, the op.
            if not all(isinstance(cause, FormatError) for cause in faults.causes.values()):
                faults.op = faults.op or name
            raise
        except ValueError as cause:
            raise ValueError(f"{name}: {cause}") from cause
    return scene.program()


def chosen_rows(entry: Entry, rows: Rows, draws: Draws) -> Flags | None:
    """The rows that meet all of an entry's conditions; None if it has none."""
    chosen = None
    for tag, choice, branch in entry.conditions:
        meets = choice.choose(draws.of(tag), rows.epoch) == branch
        chosen = meets if chosen is None else chosen & meets
    return chosen


def with_origin(program: Program, wanted: frozenset[str]) -> Program:
    """Note the present sizes as the original ones, if `wanted` has a size or `transform`."""
    if not wanted or (sizes := program.sizes_if_known()) is None:
        return program
    moves = any(program.kinds[name] == TRANSFORM for name in wanted)
    return replace(
        program,
        transform=geometry.identity(program.rows) if moves else None,
        measured={"original_size": sizes.copy()} if "original_size" in wanted else {},
    )


def with_measures(program: Program, wanted: frozenset[str]) -> Program:
    """Record the present size and transform, if they are wanted."""
    if not wanted:
        return program
    measured = dict(program.measured)
    if "image_size" in wanted and (sizes := program.sizes_if_known()) is not None:
        measured["image_size"] = sizes.copy()
    if "transform" in wanted and program.transform is not None:
        measured["transform"] = program.transform.astype(np.float32)
    return replace(program, measured=measured)


def joined_views(program: Program, views: Mapping[str, Program], own_kinds: Set[Kind]) -> Program:
    """Join the views' programs. Fields of `own_kinds`, and new ones, become `<field>.<view>`."""
    kinds = program.kinds
    common = {name: c for name, c in program.columns.items() if kinds[name] not in own_kinds}
    columns, measured = dict(common), dict(program.measured)
    tracks: dict[str, Track] = {}
    normalized: dict[str, bool] = {}
    added = []
    for view, own in views.items():
        measured |= {f"{name}.{view}": column for name, column in own.measured.items()}
        normalized |= {f"{name}.{view}": planar for name, planar in own.normalized.items()}
        for name in own.names:
            if name in common:
                continue
            added.append(full := f"{name}.{view}")
            kinds = kinds.inferring(full, own.kinds[name])
            if name in own.tracks:
                tracks[full] = own.tracks[name].copy(full)
            else:
                columns[full] = own.columns[name]
    names = (*added, *(name for name in program.names if name in common))
    resized = program.resized or any(own.resized for own in views.values())
    return Program(
        program.rows, names, kinds, tracks, columns, normalized, resized, measured=measured
    )
