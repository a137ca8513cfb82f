"""A plan in words."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchfeed import _native
from batchfeed.codecs import entry_points
from batchfeed.core.executor import Executor
from batchfeed.engine.files import encoded_images
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.plan import Entry, Plan
from batchfeed.ops.base import Selection


def explain(pipeline: Pipeline) -> Iterator[str]:
    source, plan = pipeline.source, pipeline.plan
    how = "Python runs for each sample" if source.runs_python else "a batch at a time"
    yield f"read     {source!r}: {how}"
    if source.clip_decoder is None:
        yield f"decode   {_decoders(pipeline)}"
        yield from _entry_points(pipeline)
    else:
        yield f"decode   {source.clip_decoder}"
    if pipeline.cache is not None:
        cache = pipeline.cache
        yield f"cache    {cache.memory / 1e6:,.0f} MB of pixels, {cache.disk / 1e6:,.0f} MB on disk"
    yield from _stages(plan)
    for op in plan.skipped:
        yield f"skipped  {op!r}: it changes no field that keys names"
    if callable(pipeline.collate):
        yield "Python   the collate function, for each batch"


def _decoders(pipeline: Pipeline) -> str:
    if _native.JPEG is None:
        jpeg = "JPEG by Pillow, whole and SLOW: batchfeed was built without libjpeg-turbo"
    else:
        jpeg = f"JPEG by libjpeg-turbo {_native.JPEG}, only the window that the ops keep"
        if pipeline.reduced_decode:
            jpeg += ", at reduced scale if that leaves twice the output's size"
    png = f"PNG by libpng {_native.PNG}; " if _native.PNG else ""
    return f"{jpeg}\n         {png}other formats by Pillow"


def _entry_points(pipeline: Pipeline) -> Iterator[str]:
    """Judged by a few samples."""
    source, executor, known, missing = pipeline.source, Executor(), 0, 0
    if source.runs_python:  # explaining should not call a user's code
        yield f"index    entry points of {len(entry_points.stored()):,} JPEGs are at hand"
        return
    indices = np.unique(np.linspace(0, len(source) - 1, 8).astype(np.int64))
    for files in encoded_images(source, indices, executor):
        if files is not None:
            found = entry_points.survey(files, executor, entry_points.stored())
            known, missing = known + found.known, missing + len(found.new)
    if missing:
        yield (
            f"index    {missing} of {known + missing} JPEGs sampled have no entry points; "
            "bf.index(source) would save about a sixth of decoding under random crops"
        )
    elif known:
        yield f"index    entry points are in use, for all {known} JPEGs sampled"


def _stages(plan: Plan) -> Iterator[str]:
    for stage in plan.stages:
        ops = []
        for entry in stage.ops:
            if isinstance(entry.op, Selection):
                yield f"select   {entry.op!r}: only the chosen frames are decoded, each whole"
            else:
                ops.append(entry)
        if any(entry.views or "image" in entry.op.changes for entry in ops):
            yield f"fused    native, without the GIL ({_native.SIMD} kernels):"
        elif ops:
            yield "batched  in NumPy:"
        for entry in ops:
            for name, view in entry.views.items():
                yield f"           view {name}:"
                yield from (f"             {line}" for line in _stages(view))
            if not entry.views:
                yield f"           {entry.op!r}{_where(entry)}{_how(entry)}"
        for entry in stage.functions:
            yield f"Python   {entry.op.describe()}, for each sample{_where(entry)}"
        if stage.functions:
            yield "         a function needs finished pixels and the GIL, so it ends a fused run"


def _where(entry: Entry) -> str:
    return "".join(
        f", in {type(condition.choice).__name__}" for condition in entry.conditions[::-1]
    )


def _how(entry: Entry) -> str:
    return ": in NumPy, on the finished batch" if entry.op.in_numpy else ""
