"""How many CPUs this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from batchfeed.order.ranks import local_ranks


def default_workers() -> int:
    """The usable CPUs, divided among the ranks that share them."""
    own = _affinity(0)
    # Ranks that were each pinned to their own CPUs have a launcher that still sees them all.
    shared = min(max(own, _affinity(os.getppid())), cpu_quota())
    return max(1, min(own, math.ceil(shared) // local_ranks()))


def _affinity(pid: int) -> int:
    try:
        return len(os.sched_getaffinity(pid))
    except (AttributeError, OSError):  # macOS, or a process that is out of sight
        return (os.cpu_count() or 1) if pid == 0 else 0


def cpu_quota(root: Path = Path("/")) -> float:
    """The least cgroup quota, v1 or v2, of this process's group and those above it, in CPUs."""
    return min(map(_quota_of, _cgroups(root)), default=math.inf)


def _cgroups(root: Path) -> Iterator[Path]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # Inside a container the group's path may not exist; the mount's top is then its own.
            inner = Path(group.lstrip("/"))
            for mount in {controllers, controllers and "cpu"}:
                yield from (root / "sys/fs/cgroup" / mount / p for p in (inner, *inner.parents))


def _quota_of(group: Path) -> float:
    for names in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
        try:
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
        except (OSError, ValueError):  # absent, or "max"
            continue
        if quota > 0:
            return quota / period
    return math.inf
