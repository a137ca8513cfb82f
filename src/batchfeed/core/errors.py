"""The exceptions and the warning that users see, and `RowFaults`, which is internal."""

from __future__ import annotations

import errno
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core.types import Flags, Integers


class Error(Exception):
    """The base of batchfeed's own exceptions."""


class SampleError(Error):
    """One sample could not be read or processed. The cause is chained."""

    def __init__(self, message: str, key: str | None = None, index: int | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.index = index


class Fault(NamedTuple):
    """Something that is wrong in a data set.

    Attributes:
        file: The file or folder.
        cause: What is wrong with it, as in "it has no mask".
        place: Where in the file, as in "line 7".
        kind: The heading under which `batchfeed check` lists it.
        sample: The index of the sample that it concerns, if there is one.
    """

    file: str
    cause: str
    place: str = ""
    kind: str = "unreadable"
    sample: int | None = None

    def __str__(self) -> str:
        return f"{self.file}{', ' * bool(self.place)}{self.place}: {self.cause}"


class FormatError(Error):
    """Data is not in the format it should have.

    Attributes:
        faults: Each fault with its file, if the files are known.
        kind: The heading under which `batchfeed check` lists the error.
    """

    def __init__(
        self, message: str = "", *, faults: Sequence[Fault] = (), kind: str = "unreadable"
    ) -> None:
        super().__init__(message)
        self.faults = list(faults)
        self.kind = kind

    @classmethod
    def of(cls, *faults: Fault, remedy: str = "") -> FormatError:
        """An error that spells out the first fault, counts the others and says what to do."""
        more = f" (and {len(faults) - 1} more like it)" * (len(faults) > 1)
        message = f"{faults[0]}{more}{'; ' * bool(remedy)}{remedy}"
        return cls(message, faults=faults, kind=faults[0].kind)


class StateError(Error):
    """A saved state does not fit the loader."""


class CollateError(Error, ValueError):
    """Samples cannot be joined into a batch."""


class DownloadError(Error, OSError):
    """No address gave a good copy of a file."""


class LoaderWarning(UserWarning):
    """Warns of something that is allowed, but probably not meant."""


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(message: str) -> None:
    """Issue a LoaderWarning that points at the caller's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LoaderWarning, stacklevel=level)


# The errnos that blame the file itself. Any other blames the machine or the network, and
# replacing the sample for that would make the stream depend on luck.
_PERMANENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EACCES, errno.EPERM}


def _is_passing(cause: BaseException) -> bool:
    """Whether an error is the fault of the machine or the network, and so may not come again."""
    if isinstance(cause, SampleError) and cause.__cause__ is not None:
        return _is_passing(cause.__cause__)
    if isinstance(cause, (MemoryError, ConnectionError, TimeoutError, ImportError)):
        return True
    return isinstance(cause, OSError) and cause.errno is not None and cause.errno not in _PERMANENT


class RowFaults(Exception):
    """Raised when some rows of a batch fail. `causes` has the exception for each row number.

    Code that works on columns does not know the samples' names; `retry` adds them, and raises
    SampleErrors. `op` names the op at fault, or is None if the data is.
    """

    def __init__(self, causes: Mapping[int, BaseException], op: str | None = None) -> None:
        super().__init__(causes, op)
        self.causes = dict(sorted(causes.items()))
        self.op = op

    @property
    def replaceable(self) -> bool:
        """Whether the samples themselves are bad, so that others may take their place."""
        return self.op is None and not any(map(_is_passing, self.causes.values()))

    def error(self, row: int, key: str | None, index: int | None) -> SampleError:
        """The SampleError for one failed row, given that sample's name and index."""
        cause = self.causes[row]
        if isinstance(cause, SampleError):  # a user's source passed on a built-in one's
            key, cause = cause.key or key, cause.__cause__ or cause
        name = "the sample" if index is None else f"sample {index}"
        if key is not None:
            name = f"{key} ({name})"
        if isinstance(cause, Error):
            reason = str(cause)
        elif isinstance(cause, OSError) and cause.strerror and cause.filename in (None, key):
            reason = cause.strerror
        else:
            reason = f"{type(cause).__name__}: {cause}"
        action = f"{self.op} failed on {name}" if self.op else f"cannot load {name}"
        error = SampleError(f"{action}: {reason}", key, index)
        error.__cause__ = cause
        return error


def native_causes(faults: Iterable[tuple[int, str, int]]) -> dict[int, BaseException]:
    """Turn a native call's (row, message, errno) triples into an exception for each row."""
    return {
        row: OSError(number, text) if number else FormatError(text) for row, text, number in faults
    }


def raise_faults(faults: list[tuple[int, str, int]]) -> None:
    if faults:
        raise RowFaults(native_causes(faults))


def refuse(bad: Flags, cause: Callable[[int], BaseException]) -> None:
    """Fail the rows marked `bad`, each with `cause(row)`."""
    if bad.any():
        raise RowFaults({row: cause(row) for row in np.flatnonzero(bad).tolist()})


@contextmanager
def as_rows(rows: Integers | list[int]) -> Iterator[Any]:
    """Renumber the RowFaults from work on a subset of the rows: row i becomes `rows[i]`."""
    try:
        yield
    except RowFaults as faults:
        causes = {int(rows[row]): cause for row, cause in faults.causes.items()}
        raise RowFaults(causes, faults.op) from None


@contextmanager
def first_cause(names: Sequence[str] = ()) -> Iterator[None]:
    """Turn RowFaults into the first row's own error, for rows such as a clip's frames."""
    try:
        yield
    except RowFaults as faults:
        row, cause = next(iter(faults.causes.items()))
        if names and isinstance(cause, FormatError):
            cause.args = (f"{names[row]}: {cause}",)
        raise cause from cause.__cause__


@contextmanager
def naming_field(name: str, files: Sequence[str] = ()) -> Iterator[None]:
    """Make the faults in a block name their field and each row's file. `image` needs neither."""
    try:
        yield
    except RowFaults as faults:
        for row, cause in faults.causes.items() if name != "image" else ():
            if isinstance(cause, FormatError):
                cause.args = (
                    f"its {name} {files[row]}: {cause}" if files else f"its {name!r}: {cause}",
                )
            elif files and isinstance(cause, OSError) and cause.strerror:
                faults.causes[row] = OSError(cause.errno, cause.strerror, files[row])
        raise
