"""`storage_options`, for every source that reads files."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from batchfeed.sources.base import Source
from batchfeed.storage import access
from batchfeed.storage.access import Access

_OPTION = inspect.Parameter("storage_options", inspect.Parameter.KEYWORD_ONLY, default=None)


class StoredSource(Source):
    """A source whose paths may be addresses in an object store.

    The constructor of each subclass takes the keyword `storage_options`. They hold for the files
    that it opens, and for those that `read` and the cached properties open later.
    """

    _access: Access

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
        self._access = access.given(storage_options)
        with self._access.applied():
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
        with self._access.applied():
            return method(self, *args, **kw)

    return wrapper
