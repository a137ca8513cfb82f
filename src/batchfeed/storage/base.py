"""The interface of a store, which turns a path into a listing and parts of files into bytes."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, BinaryIO, Literal, NamedTuple

import batchfeed._native as _native
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor

Rows = tuple[_native.Blobs, dict[int, BaseException]]  # bytes, and the cause for each failed row
Check = Callable[[_native.Blobs], Iterable[int]]  # gives the rows that are damaged


class FileRange(NamedTuple):
    """A range of a file's bytes. It is cut at the file's end."""

    path: str
    start: int = 0
    stop: int | None = None
    limit: int | None = None  # a larger file is refused


class Contents(NamedTuple):
    """The names in a folder, in any order."""

    folders: list[str]
    files: list[str]
    links: set[str]  # those of the folders that are symbolic links


class Store(ABC):
    """A place that holds files. `stores.store_of` gives the one for a path.

    A new store needs only the four abstract methods. It overrides the others to be faster.
    """

    @abstractmethod
    def kind(self, path: str) -> Literal["folder", "file", "other"] | None:
        """What is at a path; None if nothing is."""

    @abstractmethod
    def contents(self, folder: str) -> Contents: ...

    @abstractmethod
    def version(self, path: str) -> tuple[int, int]:
        """A file's size, and a number that changes whenever the file may have."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO: ...

    def read(
        self, parts: Sequence[FileRange], executor: Executor, check: Check | None = None
    ) -> Rows:
        """The bytes of each part. A store whose transfers can damage them uses `check`."""
        data, causes = [b""] * len(parts), dict[int, BaseException]()
        for row, (path, start, stop, limit) in enumerate(parts):
            try:
                size = self.version(path)[0]
                if limit is not None and size > limit:
                    raise too_large(limit)
                with self.open(path) as file:
                    file.seek(start)
                    data[row] = file.read(-1 if stop is None else stop - start)
            except (OSError, FormatError) as error:
                causes[row] = error
        return _native.Blobs(data), causes

    def read_files(self, paths: list[str], executor: Executor, size: int, cut: bool) -> Rows:
        """Read whole files. One over `size` bytes is cut there if `cut`, and else refused."""
        return self.read(
            [FileRange(p, 0, size) if cut else FileRange(p, limit=size) for p in paths], executor
        )

    def read_bytes(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def identity(self, folder: str) -> Hashable | None:
        """A value that is equal for all paths to one folder; None for a circle of links."""
        return folder

    def look_into(self, folders: list[str]) -> None:  # noqa: B027
        """Prepare to give the contents of these folders, if listing all at once is faster."""

    def copy(self, path: str, file: IO[bytes], lane: _native.Lane | None = None) -> None:
        """Write a whole file into an empty one. Cancelling `lane` may interrupt it."""
        with self.open(path) as source:
            shutil.copyfileobj(source, file)


def all_read(rows: Rows) -> _native.Blobs:
    """The bytes of a read in which no row failed. Otherwise the first row's error is raised."""
    for cause in rows[1].values():
        raise cause
    return rows[0]


def os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def too_large(limit: int) -> FormatError:
    return FormatError(f"it is larger than the limit of {limit} bytes")


@contextmanager
def temporary_file(write: Callable[[IO[bytes]], object]) -> Iterator[str]:
    """The path of a file that `write` has filled, for native code. The block's end deletes it.

    If the temporary folder is full or cannot be written, Linux keeps the file in memory instead.
    """
    file: IO[bytes] | None = None
    with ExitStack() as kept:
        try:
            with ExitStack() as attempt:
                file = attempt.enter_context(tempfile.NamedTemporaryFile(prefix="batchfeed-"))
                write(file)
                file.flush()
                kept.push(attempt.pop_all())
            path = file.name
        except OSError as error:
            blames_disk = file is None or error.errno in (errno.ENOSPC, errno.EDQUOT)
            if not (blames_disk and hasattr(os, "memfd_create")):
                raise
            file = kept.enter_context(open(os.memfd_create("batchfeed"), "w+b"))
            write(file)
            file.flush()
            path = f"/proc/self/fd/{file.fileno()}"
        yield path
