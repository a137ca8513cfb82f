"""From the option `workers` to running workers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from batchfeed.core import checks
from batchfeed.engine.buffers import Allocate
from batchfeed.engine.pipeline import Pipeline
from batchfeed.workers.base import Workers
from batchfeed.workers.cpus import default_workers
from batchfeed.workers.options import Kind, Processes, Ray
from batchfeed.workers.threads import Threads


def checked_kind(workers: Any) -> Kind | None:
    if isinstance(workers, Ray):
        checks.optional_module("ray", "ray", "bf.Ray")
    if workers is None or isinstance(workers, Processes | Ray):
        return workers
    if isinstance(workers, bool) or not hasattr(workers, "__index__"):
        raise TypeError(
            f"workers must be an integer (threads), bf.Processes(n) or bf.Ray(n), not {workers!r}"
        )
    return checks.integer("workers", workers, 0)


def count_of(kind: Kind | None) -> int:
    count = kind.n if isinstance(kind, Processes | Ray) else kind
    return default_workers() if count is None else int(count)


def describe(kind: Kind | None, prefetch: int) -> str:
    count = count_of(kind)
    if isinstance(kind, Processes | Ray):
        name = "Ray actors" if isinstance(kind, Ray) else "processes"
        return f"{count} {name}, each making a whole batch, and {prefetch} more batches ahead"
    if count:
        return f"{count} threads, {prefetch} batches ahead"
    return "none: each batch is made when it is asked for"


def advice(stage_seconds: Mapping[str, float]) -> list[str]:
    """For threads that run users' Python code, given the work so far."""
    fix = "threads take turns at Python code, so try workers=bf.Processes(n)"
    if not (total := sum(stage_seconds.values())):
        return [f"advice   if the Python steps turn out to dominate: {fix}"]
    share = stage_seconds["python"] / total
    return [f"advice   Python has done {share:.0%} of the work; {fix}"] if share > 0.5 else []


def start(
    kind: Kind | None, pipeline: Pipeline, prefetch: int, allocate: Allocate | None
) -> Workers:
    """Batches that are made or received in this process lie in memory from `allocate`."""
    count = count_of(kind)
    if isinstance(kind, Processes | Ray) and pipeline.cache is not None:
        pipeline = replace(pipeline, cache=pipeline.cache.divided(count))
    if isinstance(kind, Processes):
        from batchfeed.workers.processes import ProcessFleet

        return ProcessFleet(pipeline, count + prefetch, count)
    if isinstance(kind, Ray):
        from batchfeed.workers.actors import RayFleet

        return RayFleet(pipeline, count + prefetch, kind, allocate)
    if count:
        return Threads(pipeline, prefetch + 1, count, allocate)
    return Workers(pipeline, 1, allocate)
