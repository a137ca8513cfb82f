"""Workers that are actors on a Ray cluster."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import ray

from batchfeed.core.errors import Error
from batchfeed.engine.buffers import Buffers
from batchfeed.workers import cluster
from batchfeed.workers.fleet import LOG, Assignment, NewWorker, Service, Worker, WorkerLost
from batchfeed.workers.options import Ray
from batchfeed.workers.parcels import Parcel

_POLL_SECONDS = 0.1  # how soon a wait notices that the loader was closed
_PATIENCE_SECONDS = 20.0  # for the first actor to be given a CPU


class BatchfeedWorker:
    """The class that runs in each actor. Ray's logs show its name."""

    def version(self) -> str:
        return version("batchfeed")

    def load(self, parcel: Parcel, folder: str, path: list[str]) -> Parcel:
        with suppress(OSError):  # on a shared file system, relative paths then mean the same
            os.chdir(folder)
        sys.path += [entry for entry in path if entry not in sys.path]
        self._service, self._buffers = Service(), Buffers(spare=4)
        writable = [part.copy() for part in parcel.parts]  # Ray's own copy is read-only
        return self._service.load(Parcel(parcel.pickled, writable))

    def run(self, request: Assignment) -> Parcel:
        return self._service.run(request, self._buffers)


def prepare(choice: Ray, parcel: Parcel) -> NewWorker:
    """Join the cluster, and put the pipeline into its object store."""
    # On a cluster of our own, one loader's idle actors must not keep another's waiting.
    options = {"num_cpus": 0 if cluster.connect(choice.address) else 1, **choice.options}
    return partial(_Actor, options, (ray.put(parcel), os.getcwd(), list(map(str, sys.path))))


class _Actor(Worker):
    """The loader's handle on one actor. `startup` has the arguments of its `load`."""

    def __init__(
        self, options: dict[str, Any], startup: tuple[Any, ...], slot: int, buffers: Buffers
    ) -> None:
        self._options = options
        self._startup = startup
        self._buffers = buffers
        # The first one runs even if the cluster has no CPU free.
        self._patience = _PATIENCE_SECONDS if slot == 0 and options["num_cpus"] else math.inf
        self._lock = threading.RLock()
        self._stopped = False
        self._handle: Any = None

    def start(self) -> Parcel:
        self._create(self._options)
        theirs = self._ask("version", patience=self._patience)
        if theirs is None:
            LOG.warning(
                "Ray has found no place for an actor in %d s (free: %s); "
                "one will now run without a CPU of its own",
                _PATIENCE_SECONDS,
                self._ray(ray.available_resources),
            )
            self._create(self._options | {"num_cpus": 0})
            theirs = self._ask("version")
        if theirs != (ours := version("batchfeed")):
            raise Error(f"a Ray node has batchfeed {theirs}, but this machine has {ours}")
        return Parcel(*self._ask("load", *self._startup))

    def _create(self, options: dict[str, Any]) -> None:
        with self._lock:
            self._kill()
            self._handle = self._ray(ray.remote(BatchfeedWorker).options(**options).remote)

    def call(self, request: Assignment) -> Parcel:
        pickled, parts = self._ask("run", request)
        # Copies can be written to, and do not fill Ray's object store when users keep them.
        copies = [self._buffers.empty(part.shape, part.dtype) for part in parts]
        for copy, part in zip(copies, parts, strict=True):
            copy[:] = part
        return Parcel(pickled, copies)

    def _ask(self, method: str, *arguments: Any, patience: float = math.inf) -> Any:
        """What the actor's method returns, or None if patience runs out."""
        deadline, errors = time.monotonic() + patience, ray.exceptions
        result = self._ray(getattr(self._handle, method).remote, *arguments)
        while time.monotonic() < deadline:
            try:
                return self._ray(ray.get, result, timeout=_POLL_SECONDS)
            except errors.GetTimeoutError:
                continue
            except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as cause:
                raise WorkerLost(" ".join(str(cause).split())[-600:]) from None
        return None

    def _ray(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if self._stopped:
            raise WorkerLost("it was stopped")
        if not ray.is_initialized():  # any call would start a new cluster
            raise Error("Ray was shut down while a loader was using it")
        return function(*arguments, **options)

    def _kill(self) -> None:
        if self._handle is not None and ray.is_initialized():
            with suppress(ray.exceptions.RayError, ValueError):  # it is of an earlier session
                ray.kill(self._handle)

    def stop(self) -> None:
        with self._lock:
            if not self._stopped:
                self._stopped = True
                self._kill()
