"""From the option `workers` to running workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from batchfeed.engine.buffers import Allocate
from batchfeed.engine.pipeline import Pipeline
from batchfeed.workers.base import Workers
from batchfeed.workers.cpus import default_workers
from batchfeed.workers.options import Processes, Ray, WorkerChoice
from batchfeed.workers.threads import Threads


def count_of(choice: WorkerChoice) -> int:
    count = choice.n if isinstance(choice, Processes | Ray) else choice
    return default_workers() if count is None else int(count)


def start_workers(
    choice: WorkerChoice, pipeline: Pipeline, prefetch: int, allocate: Allocate | None
) -> Workers:
    """Start the workers that `choice` names. This process's batches use memory from `allocate`."""
    count = count_of(choice)
    if not count:
        return Workers(pipeline, 1, allocate)
    if not isinstance(choice, Processes | Ray):
        return Threads(pipeline, prefetch + 1, count, allocate)
    from batchfeed.workers import fleet, processes  # they import cloudpickle

    prepare: Callable[..., fleet.NewWorker] = processes.prepare
    if isinstance(choice, Ray):
        from batchfeed.workers import actors

        prepare = partial(actors.prepare, choice)
    if pipeline.cache is not None:
        pipeline = replace(pipeline, cache=pipeline.cache.divided(count))
    return fleet.Fleet(pipeline, count + prefetch, count, allocate, prepare)
