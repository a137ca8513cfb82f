"""Calling users' data sets one sample at a time, as PyTorch's DataLoader does in each process.

A data set that seeks in a file and then reads gives wrong samples if two threads do so at once.
Several data sets may share that file, so all of them take turns under one lock.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import MethodType
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.sources.samples import SIMPLE_TYPES, is_pillow, named

_POLL_SECONDS = 0.1  # between looks at whether a waiting step has been cancelled
_FORK_SECONDS = 5  # that a fork waits for the sample at hand
_SAFE_PACKAGES = ("torchvision.", "timm.")

_lock = threading.RLock()
_in_use: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def in_turn(dataset: Any, lane: _native.Lane) -> Callable[[int], Mapping[str, Any]]:
    """A function that gives a sample's fields while no other thread is in any data set."""
    for leaf in leaves(dataset):
        if id(leaf) not in _in_use and not _is_safe(leaf):
            _watch(leaf)
    own = vars(type(dataset)).get("__getitem__")  # it need not take the lock a second time
    get = MethodType(own.method, dataset) if isinstance(own, _InTurn) else dataset.__getitem__

    def fields(index: int) -> Mapping[str, Any]:
        lock = _lock
        while not (lock.acquire(False) or lock.acquire(timeout=_POLL_SECONDS)):
            if lane.cancelled:
                raise _native.Cancelled
        try:
            values = dict(named(get(index)))
            for name, value in values.items():
                if type(value) not in SIMPLE_TYPES:
                    values[name] = _detached(value)
            return values
        finally:
            lock.release()

    return fields


def _watch(dataset: Any) -> None:
    """From here on, the data set takes turns with the program's own calls, and with forks."""
    with contextlib.suppress(TypeError):  # it takes no weak references, or its class is built in
        _in_use[id(dataset)] = dataset
        if inspect.isfunction(method := inspect.getattr_static(type(dataset), "__getitem__")):
            type(dataset).__getitem__ = _InTurn(method)


class _InTurn:
    """A `__getitem__` that makes the program's own `dataset[i]` wait for a prefetching loader."""

    def __init__(self, method: Any) -> None:
        self.method = method
        functools.update_wrapper(self, method)

    def __call__(self, dataset: Any, *arguments: Any, **options: Any) -> Any:
        with _lock if id(dataset) in _in_use else contextlib.nullcontext():
            return self.method(dataset, *arguments, **options)

    def __get__(self, dataset: Any, owner: type | None = None) -> Any:
        return self if dataset is None else MethodType(self, dataset)


def _detached(value: Any) -> Any:
    """Pillow reads lazily. An image that may still need a shared file is read in its turn."""
    if not is_pillow(value):
        return value
    if getattr(value, "n_frames", 1) > 1:  # the next call may seek in this very image
        return value.copy()
    if not getattr(value, "filename", "") and not isinstance(
        getattr(value, "fp", None), io.BytesIO
    ):
        value.load()
    return value


def leaves(dataset: Any) -> Iterator[Any]:
    """The data sets inside PyTorch's Subset and ConcatDataset, or else the data set itself."""
    data = sys.modules.get("torch.utils.data")
    if data is not None and type(dataset) in (data.Subset, data.ConcatDataset):
        for part in dataset.datasets if type(dataset) is data.ConcatDataset else [dataset.dataset]:
            yield from leaves(part)
    else:
        yield dataset


def is_thread_safe(dataset: Any) -> bool:
    """Whether the data set says so, or runs no code but that of libraries known to be safe."""
    return all(map(_is_safe, [dataset] if hasattr(dataset, "thread_safe") else leaves(dataset)))


def _is_safe(dataset: Any) -> bool:
    if hasattr(dataset, "thread_safe"):
        return bool(dataset.thread_safe)
    tensors = getattr(sys.modules.get("torch.utils.data"), "TensorDataset", None)
    if type(dataset) in (list, tuple, dict, np.ndarray, np.memmap, tensors):
        return True
    if type(dataset) is getattr(sys.modules.get("datasets"), "Dataset", None):
        return bool(dataset.format["type"] != "custom")
    packages = {base.__module__.partition(".")[0] for base in type(dataset).__mro__}
    is_torchvisions = packages - {"torch", "typing", "abc", "builtins"} == {"torchvision"}
    return is_torchvisions and _calls_only_libraries(dataset)


def _calls_only_libraries(holder: Any, depth: int = 8) -> bool:
    """Whether every transform and image loader that `holder` refers to is a library's."""
    for value in getattr(holder, "__dict__", {}).values():
        items = value.values() if isinstance(value, dict) else value
        items = items if isinstance(value, (dict, list, tuple)) else [value]
        for part in items if callable(next(iter(items), None)) else ():
            is_known = str(getattr(part, "__module__", "")).startswith(_SAFE_PACKAGES)
            if not (is_known and depth and _calls_only_libraries(part, depth - 1)):
                return False
    return True


# A forked process shares each open file's position with its parent, whose threads go on reading.
# So the fork happens between two samples, and the child opens those files anew.
_forking = threading.local()


def _open_files(holder: Any, depth: int = 3) -> Iterator[int]:
    """The descriptors of the read-only files that an object refers to."""
    if isinstance(holder, io.IOBase):
        with contextlib.suppress(OSError, ValueError):  # it is closed, or in memory
            if holder.seekable() and not holder.writable():
                yield holder.fileno()
    elif depth:
        parts = (
            holder if isinstance(holder, (dict, list, tuple)) else getattr(holder, "__dict__", ())
        )
        for part in list(parts.values() if isinstance(parts, dict) else parts[:1024])[:1024]:
            yield from _open_files(part, depth - 1)


def _before_fork() -> None:
    _forking.locked = bool(_in_use) and _lock.acquire(timeout=_FORK_SECONDS)
    descriptors = {d for dataset in list(_in_use.values()) for d in _open_files(dataset)}
    _forking.positions = {d: os.lseek(d, 0, os.SEEK_CUR) for d in descriptors}


def _in_parent() -> None:
    if _forking.locked:
        _lock.release()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for descriptor, position in _forking.positions.items():
        with contextlib.suppress(OSError):  # only Linux has these paths
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, descriptor, inheritable=False)
            os.close(own)


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
