"""Errors from users' data sets, with the name of the file that was being read."""

from __future__ import annotations

import functools
import io
import os
import traceback
from dataclasses import dataclass
from typing import Any

from batchfeed.core.errors import SampleError


@dataclass(eq=False)
class Failure(Exception):
    """A sample's error, passed on in place of its batch. It can be sent from a worker process."""

    message: str
    key: str | None
    index: Any
    kind: type[Exception]
    cause: Exception

    @classmethod
    def of(cls, cause: Exception, index: Any) -> Failure:
        key = _file_in(cause)
        name = "a sample" if index is None else f"sample {index}"
        name = name if key is None else f"{key} ({name})"
        kind = type(cause)
        return cls(f"cannot load {name}: {kind.__name__}: {cause}", key, index, kind, cause)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the cause as text: not every exception can be pickled, and no traceback can."""
        kind = next(k for k in self.kind.__mro__ if "<locals>" not in k.__qualname__)
        cause = RuntimeError("in a worker:\n" + "".join(traceback.format_exception(self.cause)))
        return Failure, (self.message, self.key, self.index, kind, cause)

    def error(self) -> SampleError:
        return _error(self.kind, self.message, self.key, self.index)


def _error(kind: Any, message: str, key: str | None, index: Any) -> SampleError:
    """A SampleError that is also a `kind`, so that a script's `except` clauses keep working."""
    try:
        error: SampleError = _also(kind)(message, key, index)
    except TypeError:  # that class cannot be mixed in, or needs other arguments
        error = SampleError(message, key, index)
    return error


@functools.cache
def _also(kind: type[Exception]) -> type:
    if issubclass(kind, (StopIteration, SampleError)) or issubclass(SampleError, kind):
        return SampleError

    def init(error: Any, message: str, key: str | None, index: Any) -> None:
        error.args, error.key, error.index = (message,), key, index

    members = {
        "__module__": SampleError.__module__,
        "__init__": init,
        "__str__": lambda error: error.args[0],
        "__reduce__": lambda error: (_error, (kind, error.args[0], error.key, error.index)),
    }
    return type("SampleError", (SampleError, kind), members)


def _file_in(error: Exception) -> str | None:
    """Guess the file that an error is about, from the variables of its traceback's frames."""
    if isinstance(error, OSError) and isinstance(error.filename, (str, os.PathLike)):
        return os.fsdecode(error.filename)
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        names = [name for value in frame.f_locals.values() if (name := _file_of(value))]
        if names:
            return " or ".join(dict.fromkeys(names))
    return None


def _file_of(value: Any) -> str | None:
    """The file that a path, an open file or a Pillow image stands for."""
    kind = type(value)  # `isinstance` would make a deferred value real
    if kind is dict and value.keys() == {"bytes", "path"}:  # as Hugging Face stores an image
        return str(value["path"]) if value["path"] else None
    if kind.__module__.startswith("PIL."):
        value = getattr(value, "filename", None) or getattr(
            getattr(value, "fp", None), "name", None
        )
    elif issubclass(kind, io.IOBase):
        value = getattr(value, "name", None)
    if not issubclass(type(value), (str, os.PathLike)):
        return None
    path = os.fsdecode(value)
    folder, (_, extension) = os.path.dirname(path), os.path.splitext(path)
    is_missing = extension and os.path.isdir(folder) and not os.path.exists(path)
    return path if extension != ".py" and (os.path.isfile(path) or is_missing) else None
