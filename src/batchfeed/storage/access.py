"""Other names for what `stores` has."""

from __future__ import annotations

from batchfeed.storage import stores
from batchfeed.storage.remote.store import RemoteStore as Access


def given(options: stores.StorageOptions) -> Access:
    with stores.opening(options) as store:
        return store


Access.applied = lambda self: stores.using(self)  # type: ignore[attr-defined]
