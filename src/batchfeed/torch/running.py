"""Where batches are made: on threads, in PyTorch's worker processes, or in the loop itself.

Threads are quickest, but users' code may be unsafe on them, and holds the GIL. So they are used
only where no such code runs.
"""

from __future__ import annotations

import itertools
import os
import signal
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent import futures
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import batchfeed._native as _native
from batchfeed.codecs import entry_points
from batchfeed.core.executor import Executor
from batchfeed.core.threads import ThreadPool, interrupt_postponed
from batchfeed.core.types import Array
from batchfeed.engine.buffers import Buffers
from batchfeed.engine.render import Renderer
from batchfeed.torch.calls import NeedsPython, Rendering
from batchfeed.torch.epoch import Epoch, Job, seed_of
from batchfeed.torch.making import Maker
from batchfeed.torch.randomness import SeededGlobals, seed_globals
from batchfeed.torch.sharing import OutgoingBatch, SharedBlocks
from batchfeed.workers.base import JOIN_SECONDS
from batchfeed.workers.cpus import default_workers

_PLANNERS = 3
_KEPT_BLOCKS = 8  # by a worker: for four batches of images and masks


def is_iterable(loader: DataLoader[Any]) -> bool:
    return isinstance(loader.dataset, IterableDataset)


def _why_not_threads(loader: DataLoader[Any], maker: Maker) -> str | None:
    if loader.num_workers and loader.worker_init_fn is not None:
        return "worker_init_fn expects a process"
    if not loader.num_workers and not _is_torchs(loader.sampler, loader.batch_sampler):
        return "the sampler may depend on the loop, so it is not read ahead"
    return maker.python_code


def _is_torchs(*samplers: Any) -> bool:
    libraries = ("torch.", "accelerate.", "lightning.", "pytorch_lightning.", "builtins")
    return all(type(sampler).__module__.startswith(libraries) for sampler in samplers)


def explain(loader: DataLoader[Any]) -> Iterator[str]:
    maker = Maker(loader)
    yield from maker.copy.notes
    if not (reason := _why_not_threads(loader, maker)):
        yield f"workers  {loader.num_workers or default_workers()} threads, and no processes"
    elif loader.num_workers:
        yield f"workers  {loader.num_workers} of PyTorch's processes: {reason}"
    else:
        yield f"workers  none, so each batch is made when it is asked for: {reason}"


def batches(
    loader: DataLoader[Any], epoch: Epoch, processes: WorkerProcesses
) -> Generator[Any, None, None]:
    """Yields None to say that the work has begun, and then each batch or its `Failure`."""
    if is_iterable(loader):  # the epoch draws from `stream`, and so its jobs are done already
        with closing(epoch):
            yield None
            yield from (job.indices for job in epoch.jobs())
        return
    maker = Maker(loader)
    reason = _why_not_threads(loader, maker)
    if reason and loader.num_workers:
        yield from processes.run(loader, epoch.seed, epoch.jobs())
        return
    with closing(_Local(loader)) as local:
        run = _when_asked if reason else _on_threads
        yield from _pinned(loader, run(loader, maker, epoch.jobs(), local))


def stream(loader: DataLoader[Any], seed: int, processes: WorkerProcesses) -> Iterator[Any]:
    """The batches of an IterableDataset."""
    if loader.num_workers:
        yield from itertools.islice(processes.run(loader, seed, None), 1, None)
        return
    with closing(_Local(loader)) as local:
        yield from _pinned(loader, Maker(loader).stream(seed, local.rendering(0)))


class _Feed(IterableDataset[Any]):  # type: ignore[misc]
    """An iterator, as a data set or a sampler for one of PyTorch's loaders."""

    def __init__(self, items: Iterator[Any]) -> None:
        self.items = items

    def __iter__(self) -> Iterator[Any]:
        return self.items


def _pinned(loader: DataLoader[Any], made: Iterator[Any]) -> Iterable[Any]:
    """Pin the batches if the loader asks for it, by passing them through a PyTorch DataLoader."""
    if not loader.pin_memory:
        return made
    options = {"pin_memory": True, "generator": torch.Generator()}
    passing: Iterable[Any] = DataLoader(_Feed(made), None, collate_fn=lambda b: b, **options)
    return passing


def _when_asked(
    loader: DataLoader[Any], maker: Maker, jobs: Iterator[Job], local: _Local
) -> Iterator[Any]:
    rendering = local.rendering(0)
    yield None
    for job in jobs:
        yield _in_the_loop(maker, job, rendering)


def _in_the_loop(maker: Maker, job: Job, rendering: Rendering) -> Any:
    if not maker.may_draw:
        return maker.make(job, rendering)
    with SeededGlobals(job.seed):
        return maker.make(job, rendering)


def _renderer(executor: Executor, buffers: Buffers) -> Renderer:
    """A JPEG decoded at a reduced scale could be more than one level off the data set's own."""
    return Renderer(executor, buffers, reduced_decode=False, index=entry_points.stored())


class _Local:
    """The threads and the memory for making batches in the training process."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._pool = _native.Pool(loader.num_workers or default_workers())
        self.planners = ThreadPool("batchfeed-planner", _PLANNERS)
        self._buffers = Buffers(2 * _PLANNERS + 2)
        # This also runs at exit, before a half-read loop could find its modules torn down.
        self._close = weakref.finalize(
            self, _close, os.getpid(), self._pool, self.planners, self._buffers
        )
        # The current device is a property of the thread, and this is the loop's.
        pins = loader.pin_memory and torch.cuda.is_available()
        self._device = torch.cuda.current_device() if pins else None

    def rendering(self, priority: int) -> Rendering:
        renderer = _renderer(Executor(_native.Lane(self._pool, priority)), self._buffers)
        return Rendering(renderer, None if self._device is None else self._pinned_tensor)

    def _pinned_tensor(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Any]:
        """PyTorch's allocator knows when a copy to the device has done with the memory."""
        kind = torch.from_numpy(np.empty(0, dtype)).dtype
        with torch.cuda.device(self._device):
            tensor = torch.empty(shape, dtype=kind, device="cpu", pin_memory=True)
        return tensor.numpy(), tensor

    def close(self) -> None:
        self._close()


def _close(pid: int, pool: _native.Pool, planners: ThreadPool, buffers: Buffers) -> None:
    if os.getpid() != pid:  # a fork copied the pool and its locks, but no threads
        pool.abandon()
        return
    with interrupt_postponed():
        planners.cancel()
        pool.close()
        planners.close(JOIN_SECONDS)
        buffers.release()


def _on_threads(
    loader: DataLoader[Any], maker: Maker, jobs: Iterator[Job], local: _Local
) -> Iterator[Any]:
    def submit() -> None:
        for job in itertools.islice(jobs, _PLANNERS - len(ahead)):
            number = next(numbers)
            work = partial(maker.make_from_copy, job, local.rendering(number), on_thread=True)
            ahead.append((job, local.planners.submit(work, priority=number)))

    ahead: deque[tuple[Job, Any]] = deque()
    numbers = itertools.count()
    if loader.num_workers:  # PyTorch's sampler then draws in `iter`, and else in the first `next`
        submit()
    yield None
    submit()
    while ahead:
        try:
            batch = ahead[0][1].result(loader.timeout or None)
        except NeedsPython:
            batch = _in_the_loop(maker, ahead[0][0], local.rendering(0))
        except futures.TimeoutError:
            raise RuntimeError(f"DataLoader timed out after {loader.timeout} seconds") from None
        ahead.popleft()
        submit()
        yield batch
        del batch


# A fork that let go of one of PyTorch's iterators would stop its parent's workers.
_iterators: weakref.WeakSet[Any] = weakref.WeakSet()
_inherited: list[Any] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_iterators))


class WorkerProcesses:
    """Makes batches in PyTorch's worker processes, through an inner PyTorch DataLoader."""

    def __init__(self) -> None:
        self._idle: DataLoader[Any] | None = None  # with persistent workers

    def run(self, loader: DataLoader[Any], seed: int, jobs: Iterator[Job] | None) -> Iterator[Any]:
        """Yields None to say that the workers have begun, and then their batches."""
        inner, self._idle = self._idle, None
        inner = _inner_loader(loader, seed) if inner is None else inner
        if jobs is not None:
            inner.sampler.items = jobs
        with interrupt_postponed():  # PyTorch would lose a worker that it has just started
            _iterators.add(made := iter(inner))
        try:
            yield None
            yield from made
        except GeneratorExit:
            pass
        if loader.persistent_workers:
            self._idle = inner


def _inner_loader(loader: DataLoader[Any], seed: int) -> DataLoader[Any]:
    return DataLoader(
        (_StreamWork if is_iterable(loader) else _Work)(Maker(loader)),
        batch_size=None,
        sampler=None if is_iterable(loader) else _Feed(iter(())),
        num_workers=loader.num_workers,
        collate_fn=OutgoingBatch,
        pin_memory=loader.pin_memory,
        timeout=loader.timeout,
        worker_init_fn=partial(_start_worker, loader.worker_init_fn, loader.persistent_workers),
        multiprocessing_context=loader.multiprocessing_context,
        generator=torch.Generator().manual_seed(seed),
        prefetch_factor=loader.prefetch_factor,
        persistent_workers=loader.persistent_workers,
    )


def _start_worker(worker_init_fn: Any, persists: bool, number: int) -> None:
    info: Any = get_worker_info()  # users' code expects its own data set in it
    object.__setattr__(info, "dataset", info.dataset.maker.dataset)
    # A terminal's Ctrl-C would end idle workers too, and so the next epoch.
    signal.signal(signal.SIGINT, (lambda *_: None) if persists else signal.default_int_handler)
    if worker_init_fn is not None:
        worker_init_fn(number)


@dataclass(eq=False)
class _Work:
    """The data set of a worker process. Its index is a `Job`, and its item that job's batch."""

    maker: Maker

    @cached_property
    def rendering(self) -> Rendering:
        return Rendering(_renderer(Executor(), Buffers(2)), SharedBlocks(_KEPT_BLOCKS).allocate)

    def __getitem__(self, job: Job) -> Any:
        if self.maker.may_draw:
            seed_globals(job.seed)
        return self.maker.make(job, self.rendering)


@dataclass(eq=False)
class _StreamWork(_Work, IterableDataset[Any]):  # type: ignore[misc]
    """A worker's batches of an IterableDataset. Not seeded: workers may have to shuffle alike."""

    passes: int = 0

    def __iter__(self) -> Iterator[Any]:
        info: Any = get_worker_info()
        self.passes += 1
        return self.maker.stream(seed_of(info.seed, self.passes), self.rendering)
