"""Joining a Ray cluster, or starting one that talks to nobody else."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import ray

from batchfeed.workers.cpus import default_workers

_OWN = "batchfeed-local"  # a resource that marks a cluster started here
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    "RAY_worker_niceness": "0",  # Ray's 15 would let any busy process starve the actors
}


def connect(address: str | None) -> bool:
    """Whether the cluster is one that batchfeed started. It then lasts until the program ends."""
    if not ray.is_initialized():
        from ray._private.services import get_ray_address_from_environment

        # Unlike "auto", this does not find the private cluster of another rank.
        address = address or get_ray_address_from_environment(None, None)
        if address not in (None, "local"):
            ray.init(address)
        else:
            with keeping_to_this_machine():
                ray.init(
                    "local",
                    num_cpus=default_workers(),
                    resources={_OWN: 1, "TPU": 0},  # for TPUs, Ray would ask the cloud about them
                    include_dashboard=False,
                )
    return _OWN in ray.cluster_resources()


@contextmanager
def keeping_to_this_machine() -> Iterator[None]:
    """Nodes started in here listen on loopback, report no usage and probe no cloud.

    Ray has no option for the last: even with the dashboard and usage statistics off, it starts
    the dashboard's process, which calls the clouds' metadata addresses.
    """
    from ray._private import node, ray_constants

    with (
        mock.patch.dict(os.environ, _SETTINGS),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield
