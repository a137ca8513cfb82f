"""The values of `Loader(workers=...)`, besides a number of threads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from batchfeed.core import checks


@dataclass(frozen=True)
class Processes:
    """Worker processes on this machine, for pipelines that spend their time in Python.

    Each makes whole batches, in memory that it shares with the loader. The source and the ops
    are sent with cloudpickle, so lambdas work, and the main script is not run again.

    Args:
        n: The number of processes. By default this rank's share of the CPUs.
    """

    n: int | None = None

    def __post_init__(self) -> None:
        if self.n is not None:
            checks.integer("the number of processes", self.n, 1)


@dataclass(frozen=True)
class Ray:
    """Actors on a Ray cluster, for when one machine's CPUs cannot feed its accelerators.

    Every node must have batchfeed, and see the data under the same path or URL.

    Args:
        n: How many actors. Each makes one batch at a time, on one CPU.
        address: The cluster to join, unless `ray.init` has been called. By default the running
            one or, if there is none, a new one on this machine.
        options: For each actor's `options()`, such as `resources` or `runtime_env`.
    """

    n: int
    address: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        checks.integer("the number of actors", self.n, 1)
        if not isinstance(self.address, str | None):
            raise TypeError(f"address must be a string like 'host:6379', not {self.address!r}")
        if not isinstance(self.options, Mapping):
            raise TypeError(f"options must be a dict of actor options, not {self.options!r}")


WorkerChoice: TypeAlias = int | Processes | Ray | None


def checked_workers(workers: Any) -> WorkerChoice:
    if isinstance(workers, Ray):
        checks.optional_module("ray", "ray", "bf.Ray")
    if workers is None or isinstance(workers, Processes | Ray):
        return workers
    if isinstance(workers, bool) or not hasattr(workers, "__index__"):
        raise TypeError(
            f"workers must be an integer (threads), bf.Processes(n) or bf.Ray(n), not {workers!r}"
        )
    return checks.integer("workers", workers, 0)
