"""Rows to Fields: reading a step's samples. Images stay the bytes of their files."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import batchfeed._native as _native
from batchfeed.codecs.clips import Clips
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.core.columns import Column, Columns
from batchfeed.core.draws import Draws
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import Kinds
from batchfeed.core.types import Integers
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.stages import Stages
from batchfeed.order.schedule import Rows
from batchfeed.sources.base import Source
from batchfeed.sources.samples import plain


@dataclass(frozen=True)
class Fields:
    """Samples as columns, one for each field, as a source or a user's function gave them."""

    rows: int
    columns: Mapping[str, Column]
    kinds: Kinds


def read(pipeline: Pipeline, rows: Rows, executor: Executor) -> Fields:
    """The fields that the ops and `keys` need."""
    source, wanted, kinds = pipeline.source, pipeline.stages.fields, pipeline.stages.kinds
    executor.kinds, executor.seeds = kinds, rows.draws().of("source").keys
    order, world = pipeline.schedule.order, pipeline.schedule.world
    if (runs := order.upcoming(rows.epoch, rows.offset, world)) is not None:
        source.expect(runs, executor)
    if wanted is not None and (optional := {"masks", "polygons"} & wanted & source.on_request):
        # An op that looks at them must find what it would find without `keys`.
        wanted -= optional - {key.partition(".")[0] for key in pipeline.requested}
    columns = source.read(rows.index, wanted, executor)
    if wanted is None and (named := source.on_request & pipeline.requested):
        columns |= source.read(rows.index, named, executor)
    for name in kinds.declared.keys() & columns.keys():  # the source did not know their kinds
        if isinstance(column := columns[name], list):
            columns[name] = [plain(value, kinds[name]) for value in column]
    return Fields(len(rows), columns, kinds)


def load_clips(
    fields: Fields, stages: Stages, keys: Collection[str], draws: Draws, executor: Executor
) -> Fields:
    """The fields with the frames of their videos chosen and decoded.

    A clip is left out if `keys` names pictures, but none of its kind.
    """
    columns: Columns = dict(fields.columns)
    kinds = fields.kinds
    for entry in stages.selections:
        try:
            columns = entry.op.select(columns, draws.of(entry.tag), kinds)
        except ValueError as cause:
            raise ValueError(f"{type(entry.op).__name__}: {cause}") from cause
    for name, column in list(columns.items()):
        if isinstance(column, Clips):
            seen = {kinds[key] for key in keys if kinds[key].picture}
            seen &= {kinds[other] for other in fields.columns}
            if kinds[name] in seen or not seen or stages.fields is None:
                columns[name] = column.load(executor)
            else:
                del columns[name]
    return Fields(fields.rows, columns, kinds)


def encoded_images(
    source: Source, indices: Integers, executor: Executor
) -> Iterator[_native.Blobs | None]:
    """The image files among these samples' fields, and None for each sample that is unreadable."""
    _, columns, errors = source.read_readable(indices, None, executor)
    yield from [None] * len(errors)
    for column in columns.values():
        if isinstance(column, EncodedColumn):
            yield column.blobs
        elif isinstance(column, list):
            yield _native.Blobs([value.data for value in column if isinstance(value, Encoded)])
