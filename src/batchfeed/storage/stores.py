"""Which store serves a path.

Paths are plain strings. Addresses go to the remote store of the enclosing `opening` or `using`
block, which holds one source's `storage_options`, its secrets, and what it has seen so far.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from operator import methodcaller
from typing import Any, TypeAlias

import numpy as np

import batchfeed._native as _native
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.storage.base import Rows, Store
from batchfeed.storage.local import LocalStore
from batchfeed.storage.remembered import remembering
from batchfeed.storage.remote.store import STEP, RemoteStore
from batchfeed.storage.urls import is_url
from batchfeed.storage.zips import ARCHIVE_END, ZipStore

StorageOptions: TypeAlias = "Mapping[str, Any] | None"

LOCAL = LocalStore()
_current: ContextVar[RemoteStore | None] = ContextVar("batchfeed_store", default=None)


def store_of(path: str) -> Store:
    """The store that serves a path: local, remote, or a zip, opened once per `opening` block."""
    store: Store = remote_store() if is_url(path) else LOCAL
    for found in ARCHIVE_END.finditer(path):
        archives, archive = remote_store().archives, path[: found.end()]
        if archive not in archives:
            if (kind := store.kind(archive)) is None:
                break
            archives[archive] = ZipStore(archive, store) if kind == "file" else None
        store = archives[archive] or store
    return store


def is_remote(path: str) -> bool:
    """Whether a path is an address that does not lead into an archive."""
    return is_url(path) and (".zip/" not in path.lower() or store_of(path) is remote_store())


def remote_store() -> RemoteStore:
    """The remote store of the enclosing block, or else a new one without options."""
    return _current.get() or RemoteStore()


@contextmanager
def opening(options: StorageOptions = None) -> Iterator[RemoteStore]:
    """A block in which a data set is opened. Without options, it shares the outer store."""
    outer = remote_store()
    store = outer if options is None else RemoteStore(options, outer.secrets)
    with using(store), remembering():
        yield store


@contextmanager
def using(store: RemoteStore, step: Executor | None = None) -> Iterator[RemoteStore]:
    """A block in which addresses go to `store`, and through the disk cache of `step`."""
    tokens = _current.set(store), STEP.set(step or STEP.get())
    try:
        yield store
    finally:
        _current.reset(tokens[0])
        STEP.reset(tokens[1])


def read_in_groups(groups: Array, read: Callable[[Any, Integers], Rows]) -> Rows:
    """All rows, in order, from `read(group, rows)` for each value among `groups`."""
    parts, causes = [_native.Blobs([])], dict[int, BaseException]()
    for group in np.unique(groups).tolist():
        blobs, own = read(group, rows := np.flatnonzero(groups == group))
        parts.append(blobs)
        causes |= {int(rows[row]): cause for row, cause in own.items()}
    return _native.Blobs.concat(parts).take(np.argsort(np.argsort(groups, kind="stable"))), causes


def stores_of(paths: list[str]) -> tuple[list[Store], Integers]:
    """The distinct stores of some paths, and for each path the place of its own among them."""
    if ".zip" not in (text := "\0".join(paths).lower()):
        if "://" not in text:
            return [LOCAL], np.zeros(len(paths), np.int64)
        if all(map(is_url, paths)):
            return [remote_store()], np.zeros(len(paths), np.int64)
    elif isinstance(store := store_of(paths[0]), ZipStore):
        has_others = text.count(".zip") > len(paths) * store.path.lower().count(".zip")
        if not has_others and all(map(methodcaller("startswith", store.path + "/"), paths)):
            return [store], np.zeros(len(paths), np.int64)
    places: dict[Store, int] = {}
    with opening():
        numbers = [places.setdefault(store_of(path), len(places)) for path in paths]
    return list(places), np.array(numbers)
