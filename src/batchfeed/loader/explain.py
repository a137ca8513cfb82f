"""`Loader.explain`: what a loader does, in words."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import entry_points
from batchfeed.collate import FieldFunction
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import IMAGE
from batchfeed.engine.pipeline import DeviceWork, Pipeline
from batchfeed.engine.read import encoded_images
from batchfeed.engine.stages import Entry, Stages, Work
from batchfeed.loader.feed import Feed
from batchfeed.workers.options import Processes, Ray
from batchfeed.workers.starting import count_of


def explain(feed: Feed, steps: int | None) -> Iterator[str]:
    """The lines of `Loader.explain()`. `steps` is the length of an epoch, if it is known."""
    schedule = feed.position.schedule()
    yield (
        f"order    {schedule.order.name}, seed {schedule.seed}; rank {schedule.rank} of "
        f"{schedule.world}; {'uncounted' if steps is None else steps} steps of "
        f"{schedule.batch_size}; last_batch={schedule.last_batch!r}"
    )
    yield from _pipeline(feed.pipeline)
    yield from _workers(feed)
    if feed.devices is not None:
        yield f"device   {', '.join(map(str, feed.devices))}"
    if feed.pipeline.device_work:
        yield f"         {_finishing(feed.pipeline)}"


def _pipeline(pipeline: Pipeline) -> Iterator[str]:
    source, stages = pipeline.source, pipeline.stages
    how = "Python runs for each sample" if source.runs_python else "a batch at a time"
    yield f"read     {source!r}: {how}"
    if source.serial:
        yield (
            "         __getitem__ runs for one sample at a time, as it may share a file; to run it "
            "in parallel,\n         give the data set `thread_safe = True`, or pass "
            "workers=bf.Processes(n)"
        )
    yield f"decode   {source.clip_decoder or _decoders(pipeline)}"
    if source.clip_decoder is None:
        yield from _entry_points(pipeline)
    if (cache := pipeline.cache) is not None:
        yield f"cache    {cache.memory / 1e6:,.0f} MB of pixels, {cache.disk / 1e6:,.0f} MB on disk"
    yield from _stages(stages)
    for op in stages.skipped:
        yield f"skipped  {op!r}: it changes no field that keys names"
    if pipeline.layout:
        yield f"collate  {pipeline.layout!r}, in NumPy"
    elif callable(pipeline.collate):
        yield "Python   the collate function, for one batch at a time"
    for name, rule in pipeline.rules.items():
        if isinstance(rule, FieldFunction):
            yield f"Python   the collate function of {name!r}, for one batch at a time"


def _decoders(pipeline: Pipeline) -> str:
    jpeg = "JPEG by the core, only the window that the ops keep"
    if pipeline.reduced_decode:
        jpeg += ", at reduced scale if that leaves twice the output's size"
    return f"{jpeg}\n         PNG and lossy WebP by the core; other formats by Pillow"


def _entry_points(pipeline: Pipeline) -> Iterator[str]:
    """The line on JPEG entry points, judged by a few samples."""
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


def _stages(stages: Stages) -> Iterator[str]:
    for entry in stages.selections:
        yield f"select   {entry.op!r}: only the chosen frames are decoded, each whole"
    for in_python, run in groupby(stages.stages, lambda stage: stage.work is Work.FUNCTIONS):
        entries = [entry for stage in run for entry in stage.entries]
        yield from _functions(entries) if in_python else _ops(entries)


def _functions(entries: list[Entry]) -> Iterator[str]:
    for entry in entries:
        yield f"Python   {entry.op.describe()}, for each sample{_where(entry)}"
        yield from (f"           {note}" for note in getattr(entry.op, "notes", ()))
    yield "         a function needs finished pixels and the GIL, so it ends a fused run"


def _ops(entries: list[Entry]) -> Iterator[str]:
    if any(entry.views or IMAGE in entry.op.changes for entry in entries):
        yield f"fused    native, without the GIL ({_native.SIMD} kernels):"
    else:
        yield "batched  in NumPy:"
    for entry in entries:
        for name, view in entry.views.items():
            yield f"           view {name}:"
            yield from (f"             {line}" for line in _stages(view))
        if not entry.views:
            how = ": in NumPy, on the finished batch" if entry.op.in_numpy else ""
            yield f"           {entry.op!r}{_where(entry)}{how}"


def _where(entry: Entry) -> str:
    return "".join(
        f", in {type(condition.choice).__name__}" for condition in entry.conditions[::-1]
    )


def _workers(feed: Feed) -> Iterator[str]:
    count, ahead = count_of(feed.workers), feed.prefetch
    if isinstance(feed.workers, Processes | Ray):
        name = "Ray actors" if isinstance(feed.workers, Ray) else "processes"
        yield f"workers  {count} {name}, each making a whole batch, and {ahead} more batches ahead"
        return
    threads = f"{count} threads, {ahead} batches ahead"
    yield f"workers  {threads if count else 'none: each batch is made when it is asked for'}"
    if feed.pipeline.runs_python:
        fix = "threads take turns at Python code, so try workers=bf.Processes(n)"
        seconds = feed.stats.summary()["stage_seconds"]
        if not (total := sum(seconds.values())):
            yield f"advice   if the Python steps turn out to dominate: {fix}"
        elif (share := seconds["python"] / total) > 0.5:
            yield f"advice   Python has done {share:.0%} of the work; {fix}"


def _finishing(pipeline: Pipeline) -> str:
    """Where images are finished, under a device that could do it."""
    stages = pipeline.stages
    if callable(pipeline.collate) or any(s.work is Work.FUNCTIONS for s in stages.stages[-1:]):
        return "images are finished on the host, as a function takes them"
    if pipeline.device_work is DeviceWork.SCALING:
        return "8-bit images are normalised there, unless then padded, erased or mixed"
    if stages.mixes and not pipeline.mixes_on_device:
        return "images that are mixed after Normalize are finished on the host"
    return "8-bit images are sent as bytes, and Normalize and what follows run there"
