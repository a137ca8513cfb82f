"""Which part of a run held it back, going by `Loader.stats()`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_FED = 0.1  # a consumer that waits for less than this share of the time is kept busy

_ADVICE = {
    "consumer": (
        "the training step",
        "nothing here: a faster loader would not shorten an epoch",
    ),
    "storage": (
        "reading",
        "more --workers, to keep more reads in flight; bf.Cache(disk=...) for remote data; or, for "
        "many small files, shards from `batchfeed convert`",
    ),
    "decoding": (
        "decoding",
        "`batchfeed index PATH` for JPEGs that are cropped, cache=bf.Cache(memory=...) from the "
        "second epoch on, more CPUs, or smaller stored images",
    ),
    "python decoding": (
        "reading or decoding in Python",
        "more CPUs or smaller files; for still images also cache=bf.Cache(memory=...), or JPEG or "
        "PNG, which are decoded natively",
    ),
    "python op": (
        "Python ops",
        "built-in ops in their place, cropping and resizing before them, or "
        "workers=bf.Processes(n) if they hold the GIL",
    ),
    "pixels": (
        "resampling and colour",
        "more CPUs, a smaller output, fewer colour ops, or leaving Normalize to the accelerator",
    ),
    "planning": (
        "drawing and collating",
        "a larger --batch-size, as much of this is paid once for each batch",
    ),
}


def since(stats: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """The times that have been added to a loader's statistics."""
    before = earlier["stage_seconds"]
    stages = {stage: s - before[stage] for stage, s in stats["stage_seconds"].items()}
    times = {name: stats[name] - earlier[name] for name in ("seconds", "wait_seconds")}
    return times | {"stage_seconds": stages}


def diagnose(
    stats: Mapping[str, Any], workers: int, python_ops: Sequence[str] = (), first_wait: float = 0
) -> dict[str, Any]:
    """The bottleneck's name, its share of the time, a reason and advice.

    Args:
        stats: As `Loader.stats()` gives them.
        workers: The loader's threads.
        python_ops: The names of the ops that are Python functions.
        first_wait: The seconds until the first batch, which no prefetching can hide.
    """
    stages, threads = stats["stage_seconds"], max(workers, 1)
    seconds = stats["seconds"] - first_wait
    waiting = (stats["wait_seconds"] - first_wait) / seconds if seconds > 0 else 1
    # Threads share all the work but planning, which holds the GIL.
    loads = {
        "storage": stages["read"] / threads,
        "decoding": stages["decode"] / threads,
        "pixels": stages["render"] / threads,
        "python op" if python_ops else "python decoding": stages["python"] / threads,
        "planning": stages["plan"],
    }
    name = "consumer" if waiting < _FED else max(loads, key=loads.__getitem__)
    what, advice = _ADVICE[name]
    if name == "consumer":
        share, reason = 1 - waiting, f"{what} waited for data {waiting:.0%} of the time"
    else:
        share = loads[name] / (sum(loads.values()) or 1)
        which = f" ({', '.join(python_ops)})" if name == "python op" else ""
        reason = f"{share:.0%} of the loader's time went to {what}{which}"
    name = "decoding" if name == "python decoding" else name
    return {"name": name, "share": share, "reason": reason, "advice": advice}
