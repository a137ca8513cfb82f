"""Reading from object stores, through the loader's disk cache if it has one."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

import numpy as np

from batchfeed import _native
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Flags, Integers
from batchfeed.storage import access, urls
from batchfeed.storage.access import FOLDER, UNKNOWN, Access, Part, Status, checked
from batchfeed.storage.disk_cache import DiskCache

Causes = dict[int, BaseException]
Check = Callable[[_native.Blobs], Iterable[int]]  # gives the rows that are damaged
Reader = Callable[[Integers], tuple[_native.Blobs, Causes]]

# Parts of one object share a request if they lie this close, up to this size.
_GAP, _REQUEST = 32 << 10, 4 << 20


_step: ContextVar[Executor | None] = ContextVar("batchfeed_step", default=None)


@contextmanager
def on_behalf(view: Access, step: Executor | None) -> Iterator[None]:
    """For a row's own reads, on any thread: its source's view, and its step's cache and lane."""
    token = _step.set(step)
    try:
        with view.applied():
            yield
    finally:
        _step.reset(token)


def by_kind(marked: Flags, these: Reader, others: Reader) -> tuple[_native.Blobs, Causes]:
    """All rows, of which one reader takes the marked ones and another the rest."""
    groups = np.flatnonzero(marked), np.flatnonzero(~marked)
    parts, causes = [_native.Blobs([])], Causes()
    for rows, reader in zip(groups, (these, others), strict=True):
        if len(rows):
            blobs, own = reader(rows)
            parts.append(blobs)
            causes |= {int(rows[row]): cause for row, cause in own.items()}
    return _native.Blobs.concat(parts).take(np.argsort(np.concatenate(groups))), causes


def read_parts(
    view: Access, parts: Sequence[Part], executor: Executor, check: Check | None = None
) -> tuple[_native.Blobs, Causes]:
    """The bytes of each part, and the cause for each row that could not be read.

    What fails `check` is fetched once more. If it fails again, it is given but not cached.
    """
    step = _step.get() or executor
    cache: DiskCache | None = step.disk_cache
    lane, addresses = step.lane, [urls.normal(part.url) for part in parts]
    # Versions are looked up only for the cache's keys.
    seen = [view.known(u) for u in addresses] if cache is None else view.statuses(addresses, lane)
    causes: Causes = {}
    wanted: dict[int, Part] = {}
    for row, (part, url, status) in enumerate(zip(parts, addresses, seen, strict=True)):
        if isinstance(status, Exception):
            causes[row] = status
        elif status == FOLDER:
            causes[row] = FormatError("not a regular file")
        else:
            wanted[row] = _within(part._replace(url=url), status)
    places, cached = np.zeros(len(parts), np.int64), _native.Blobs([])
    if cache is not None and wanted:
        rows = np.array(list(wanted))
        cached, found = cache.get(list(map(_key, wanted.values())), executor.lane)
        places[rows[found]] = 1 + np.flatnonzero(found)
        wanted = {row: wanted[row] for row in rows[~found].tolist()}
    data = _fetch(view, wanted, lane, causes)
    fetched, damaged = _native.Blobs(list(data.values())), set[int]()
    if check is not None and (damaged := set(map(list(data).__getitem__, check(fetched)))):
        data |= _fetch(view, {row: wanted[row] for row in damaged}, lane, causes)
        fetched = _native.Blobs(list(data.values()))
        damaged = set(map(list(data).__getitem__, check(fetched)))
    if cache is not None:
        cache.put([(_key(wanted[row]), data[row]) for row in data if row not in damaged])
    places[list(data)] = 1 + len(cached) + np.arange(len(data))
    return _native.Blobs.concat([_native.Blobs([b""]), cached, fetched]).take(places), causes


def _within(part: Part, status: Status | None) -> Part:
    if status is None:
        return part
    if part.stop is not None and status.size != UNKNOWN:
        part = part._replace(stop=min(part.stop, status.size))
    return part._replace(status=status)


def _key(part: Part) -> str:
    size, stamp = part.status
    return f"{size} {stamp} {part.start} {part.stop} {part.limit} {part.url}"


def _fetch(
    view: Access, parts: dict[int, Part], lane: _native.Lane, causes: Causes
) -> dict[int, bytes]:
    requests: list[Part] = []
    members: list[list[int]] = []
    for row, part in sorted(parts.items(), key=lambda item: item[1][:2]):
        if requests and (joined := _joined(requests[-1], part)):
            requests[-1] = joined
            members[-1].append(row)
        else:
            requests.append(part)
            members.append([row])
    answers = view.request("read", [(part.url, part) for part in requests], lane)
    data = {}
    for request, rows, answer in zip(requests, members, answers, strict=True):
        for row in rows:
            if isinstance(answer, Exception):
                causes[row] = _own(answer) if len(rows) > 1 else answer
            else:
                _, start, stop, *_ = parts[row]
                data[row] = answer[start - request.start : stop and stop - request.start]
    return data


def _own(error: Exception) -> Exception:
    """A copy for one row, as callers add the row's place to its message."""
    twin: Exception = type(error)(*error.__reduce__()[1])
    twin.__cause__ = error.__cause__
    return twin


def _joined(first: Part, second: Part) -> Part | None:
    if first.url != second.url or first.stop is None or second.stop is None:
        return first if first == second else None
    if second.start - first.stop > _GAP or second.stop - first.start > _REQUEST:
        return None
    return first._replace(stop=max(first.stop, second.stop))


def _whole(view: Access, url: str) -> Part:
    url = urls.normal(url)
    if isinstance(status := view.known(url), Exception):
        raise status
    if status == FOLDER:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
    return _within(Part(url), status)


def read_whole(url: str) -> bytes:
    """Whoever reads several small files of a listed folder will want the next ones too."""
    part = _whole(view := access.current(), url)
    if (data := view.ahead.pop(part.url, None)) is not None:
        view.foreseen += 1
    else:
        parts = [part, *view.following(part.url)]
        data, *others = view.request("read", [(one.url, one) for one in parts])
        if others:
            pairs = zip(parts[1:], others, strict=True)
            view.ahead = {one.url: other for one, other in pairs if isinstance(other, bytes)}
    return checked([data])[0]


def copy(view: Access, url: str, file: IO[bytes], lane: _native.Lane | None = None) -> None:
    """Write a whole object into an empty file."""
    part = _whole(view, url)
    checked(view.request("copy", [(part.url, (part, file))], lane))
    file.flush()


class RemoteFile(io.RawIOBase):
    """An object to seek and read in. It is fetched in aligned blocks, which can be cached."""

    _BLOCK, _KEPT = 1 << 20, 4

    def __init__(self, view: Access, url: str) -> None:
        self.name, self._view = url, view
        self._size, self._position = view.status(url).size, 0
        self._blocks: dict[int, bytes] = {}
        if _whole(view, url).status.size == UNKNOWN:
            raise OSError(errno.ESPIPE, "The server does not tell its size", url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        start = self._position - self._position % self._BLOCK
        if (block := self._blocks.pop(start, None)) is None:
            part = Part(self.name, start, start + self._BLOCK)
            blobs, causes = read_parts(self._view, [part], Executor())
            if causes:
                raise causes[0]
            block = blobs[0]
        self._blocks = dict([*self._blocks.items(), (start, block)][-self._KEPT :])
        piece = memoryview(block)[self._position - start :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
