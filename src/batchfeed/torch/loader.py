"""`batchfeed.torch.DataLoader`."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator, Mapping, Sized
from typing import Any, TypeVar

import torch
import torch.utils.data

from batchfeed.core.errors import StateError
from batchfeed.order.ranks import job_shard
from batchfeed.torch import running
from batchfeed.torch.accelerating import keep_under_accelerate
from batchfeed.torch.epoch import Epoch, seed_of
from batchfeed.torch.failures import Failure
from batchfeed.torch.randomness import OrderState, index_sampler, split_globals

T_co = TypeVar("T_co", covariant=True)

_VERSION = 1


class DataLoader(torch.utils.data.DataLoader[T_co]):  # type: ignore[misc]
    """PyTorch's DataLoader, with its arguments, order and batches, but native transforms.

    The batches follow from `torch.manual_seed` or `generator`, whatever `num_workers` is. The data
    set and its transforms are looked at anew for each epoch, and are never changed.
    """

    # Lightning reads the signature.
    @functools.wraps(torch.utils.data.DataLoader.__init__)  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._progress = _Progress()
        keep_under_accelerate(self, DataLoader)

    def __iter__(self) -> Any:
        return _Batches(self)

    def explain(self) -> str:
        """What is read and transformed natively, what stays in Python, and why."""
        return "\n".join(running.explain(self))

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest loop over this loader, as JSON values."""
        progress = self._progress
        if progress.loaded is not None:
            return dict(progress.loaded)
        epoch = progress.epoch and progress.epoch.saved(look_ahead=not running.is_iterable(self))
        return {
            "version": _VERSION,
            "samples": _length(self.dataset),
            "shard": list(job_shard()),
            "seed": progress.seed,
            "reuses": progress.reuses,
            "epoch": epoch,
            "generators": OrderState(self).get(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop over this loader resume from a saved position.

        Later epochs are shuffled by the global generators, so those of the CPU are set to what
        they were when the state was saved, if this rank saved it.

        Raises:
            StateError: The state is of another data set, or another number of ranks.
        """
        keys = {"samples", "shard", "seed", "reuses", "epoch", "generators"}
        if not isinstance(state_dict, Mapping) or not keys <= state_dict.keys():
            raise StateError("this is not the state of a batchfeed.torch.DataLoader")
        if (version := state_dict.get("version")) != _VERSION:
            raise StateError(f"the state has version {version}, but this reads version {_VERSION}")
        if (saved := state_dict["samples"]) != (found := _length(self.dataset)):
            raise StateError(f"the state is of {saved} samples, but the data set has {found}")
        epoch, (rank, world) = state_dict["epoch"], job_shard()
        if epoch and (saved := state_dict["shard"][1]) != world:
            raise StateError(f"the epoch began on {saved} ranks, and cannot go on with {world}")
        shared, own = split_globals(state_dict["generators"])
        if epoch:
            own = split_globals(epoch["opened"])[1]
        OrderState(self).set(own | shared if state_dict["shard"][0] == rank else own)
        self._progress = progress = _Progress()
        progress.seed, progress.reuses = state_dict["seed"], state_dict["reuses"]
        progress.loaded = dict(state_dict) if epoch else None


def _length(dataset: Any) -> int | None:
    is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
    return len(dataset) if isinstance(dataset, Sized) and not is_stream else None


class _Progress:
    """A loader's epoch, seed and workers. A copy of the loader starts afresh."""

    def __init__(self) -> None:
        self.epoch: Epoch | None = None
        self.seed: int | None = None
        self.reuses = 0  # of that seed: PyTorch draws only one for persistent workers
        self.loaded: dict[str, Any] | None = None  # a state, until its next batch is delivered
        self.processes = running.WorkerProcesses()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Progress, ()

    def next_epoch(self, loader: DataLoader[Any]) -> Epoch:
        state, loaded = OrderState(loader), self.loaded
        if loaded is not None:
            saved = loaded["epoch"]
            if all(n <= saved["opened"].get(path, n) for path, n in state.epochs().items()):
                start = functools.partial(self._start, loader, resumes=True)
                return Epoch.resumed(state, start, saved, loaded["shard"][0] == job_shard()[0])
            self.loaded = None  # `set_epoch` has asked for a later one
        return Epoch(state, functools.partial(self._start, loader, resumes=False))

    def _start(self, loader: DataLoader[Any], resumes: bool) -> tuple[int, Iterator[Any]]:
        """Open the sampler and draw a seed, in PyTorch's order."""
        items = iter(index_sampler(loader))
        if self.seed is not None and loader.persistent_workers:
            self.reuses += not resumes
        elif not resumes:
            self.seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))
        assert self.seed is not None
        seed = seed_of(self.seed, self.reuses)
        if running.is_iterable(loader):
            items = running.stream(loader, seed, self.processes)
        return seed, items


class _Batches:
    """One loop over a loader. Like PyTorch's, it can go on after a batch that failed."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader, self._progress = loader, loader._progress
        self._epoch = self._progress.epoch = self._progress.next_epoch(loader)
        self._batches: Generator[Any, None, None] | None = self._started()

    def _started(self) -> Generator[Any, None, None]:
        batches = running.batches(self._loader, self._epoch, self._progress.processes)
        next(batches)
        return batches

    def __iter__(self) -> _Batches:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = self._started()
        try:
            batch = next(self._batches)
        except StopIteration:
            self._progress.loaded = None
            raise
        except BaseException:  # after Ctrl-C or a timeout, the same batch is still due
            self._batches = None
            raise
        self._epoch.deliver()
        self._progress.epoch, self._progress.loaded = self._epoch, None
        if type(batch) is Failure:
            raise batch.error() from batch.cause
        return batch
