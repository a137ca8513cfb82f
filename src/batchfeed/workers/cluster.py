"""Joining a Ray cluster, or starting one that talks to nobody else."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from batchfeed.core.errors import Error
from batchfeed.workers.cpus import default_workers

_OWN = "batchfeed-local"  # a resource that marks a cluster started here
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    "RAY_worker_niceness": "0",  # Ray's 15 would let any busy process starve the actors
}


def connect(address: str | None) -> bool:
    """Join or start a cluster. Returns whether batchfeed started it; it then lasts until exit."""
    if not ray.is_initialized():
        address = address or os.environ.get("RAY_ADDRESS") or None
        if address not in (None, "local"):
            ray.init(address)
        else:
            resources = {_OWN: 1, "TPU": 0}  # for TPUs, Ray would ask the cloud about them
            options = {"resources": resources, "include_dashboard": False}
            try:
                with keeping_to_this_machine():
                    ray.init(address, num_cpus=default_workers(), **options)
            except ValueError:  # Ray has found the cluster of `ray start`, whose CPUs are set
                if address is not None:
                    raise
                ray.init("auto")
    return _OWN in ray.cluster_resources()


@contextmanager
def keeping_to_this_machine() -> Iterator[None]:
    """Nodes started in here listen on loopback, report no usage and probe no cloud.

    Ray has no public way to do the first or the last, hence two private names. It reads the
    loopback setting once, on import, and replaces a node address of 127.0.0.1 by the machine's
    own. And with the dashboard and usage statistics off, it still starts the dashboard's process,
    which asks the clouds' metadata addresses before it looks at those settings.
    """
    try:
        from ray._private import node, ray_constants

        saved = ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server
    except (ImportError, AttributeError):
        raise Error(
            f"batchfeed cannot keep Ray {ray.__version__} to this machine; start a cluster with "
            "ray.init(), or give bf.Ray the address of one"
        ) from None
    earlier = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    os.environ.update(_SETTINGS)
    ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server = False, lambda *_, **__: None
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server = saved
        for name in _SETTINGS:
            del os.environ[name]
        os.environ.update(earlier)
