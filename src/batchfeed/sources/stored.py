"""`storage_options`, for every source that reads files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from batchfeed.sources.base import Source
from batchfeed.storage import stores
from batchfeed.storage.remote.store import RemoteStore
from batchfeed.storage.stores import StorageOptions as StorageOptions


class StoredSource(Source):
    """A source whose paths may be addresses in an object store.

    Its constructor takes `storage_options`, and does its work in `with self.opening(...)`.
    Whatever touches files later does so in `with self.reading()`.

    Attributes:
        store: Holds the options, the secrets of the addresses, and what has been seen of them.
    """

    store: RemoteStore

    @contextmanager
    def opening(self, storage_options: StorageOptions = None) -> Iterator[None]:
        """Without options, a source made by `bf.open` or by another source shares its store."""
        with stores.opening(storage_options) as self.store:
            yield

    def reading(self) -> AbstractContextManager[object]:
        return stores.using(self.store)
