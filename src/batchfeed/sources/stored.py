"""`storage_options`, for every source that reads files."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from batchfeed.sources.base import Source
from batchfeed.storage import access, stores  # noqa: F401
from batchfeed.storage.remote.store import RemoteStore
from batchfeed.storage.stores import StorageOptions as StorageOptions

_OPTION = inspect.Parameter("storage_options", inspect.Parameter.KEYWORD_ONLY, default=None)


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

    @property
    def _access(self) -> Any:
        return self.store

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()):
            if name == "__init__":
                setattr(cls, name, _taking_options(member))
            elif name == "read":
                setattr(cls, name, _with_access(member))
            elif isinstance(member, functools.cached_property):
                member.func = _with_access(member.func)


def _taking_options(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def wrapper(
        self: StoredSource, *args: Any, storage_options: Mapping[str, Any] | None = None, **kw: Any
    ) -> None:
        with self.opening(storage_options):
            init(self, *args, **kw)

    signature = inspect.signature(init)
    if _OPTION.name in signature.parameters:  # a user's subclass, which passes them on itself
        return init
    parameters = sorted([*signature.parameters.values(), _OPTION], key=lambda one: one.kind)
    wrapper.__dict__["__signature__"] = signature.replace(parameters=parameters)
    return wrapper


def _with_access(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: StoredSource, *args: Any, **kw: Any) -> Any:
        with self.reading():
            return method(self, *args, **kw)

    return wrapper
