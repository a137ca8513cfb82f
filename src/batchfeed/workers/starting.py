"""From the option `workers` to running workers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from batchfeed.engine.buffers import Allocate
from batchfeed.engine.pipeline import Pipeline
from batchfeed.workers.base import Workers
from batchfeed.workers.cpus import default_workers
from batchfeed.workers.options import Processes, Ray, WorkerChoice
from batchfeed.workers.threads import Threads


def _count_of(choice: WorkerChoice) -> int:
    count = choice.n if isinstance(choice, Processes | Ray) else choice
    return default_workers() if count is None else int(count)


def describe_workers(choice: WorkerChoice, prefetch: int) -> str:
    count = _count_of(choice)
    if isinstance(choice, Processes | Ray):
        name = "Ray actors" if isinstance(choice, Ray) else "processes"
        return f"{count} {name}, each making a whole batch, and {prefetch} more batches ahead"
    if count:
        return f"{count} threads, {prefetch} batches ahead"
    return "none: each batch is made when it is asked for"


def advice_on_threads(stage_seconds: Mapping[str, float]) -> list[str]:
    """For threads that run users' Python code, given the work so far."""
    fix = "threads take turns at Python code, so try workers=bf.Processes(n)"
    if not (total := sum(stage_seconds.values())):
        return [f"advice   if the Python steps turn out to dominate: {fix}"]
    share = stage_seconds["python"] / total
    return [f"advice   Python has done {share:.0%} of the work; {fix}"] if share > 0.5 else []


def start_workers(
    choice: WorkerChoice, pipeline: Pipeline, prefetch: int, allocate: Allocate | None
) -> Workers:
    """Batches that are made or received in this process lie in memory from `allocate`."""
    count = _count_of(choice)
    if isinstance(choice, Processes | Ray) and pipeline.cache is not None:
        pipeline = replace(pipeline, cache=pipeline.cache.divided(count))
    if isinstance(choice, Processes):
        from batchfeed.workers.processes import ProcessFleet

        return ProcessFleet(pipeline, count + prefetch, count)
    if isinstance(choice, Ray):
        from batchfeed.workers.actors import RayFleet

        return RayFleet(pipeline, count + prefetch, choice, allocate)
    if count:
        return Threads(pipeline, prefetch + 1, count, allocate)
    return Workers(pipeline, 1, allocate)
