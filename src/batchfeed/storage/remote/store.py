"""`RemoteStore`: the store that serves every address, such as `s3://` and `https://`."""

from __future__ import annotations

import copy
import errno
import io
import os
import uuid
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import pairwise
from typing import IO, Any, BinaryIO, Literal, TypeVar

import numpy as np

import batchfeed._native as _native
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.storage import urls
from batchfeed.storage.base import Check, Contents, FileRange, Rows, Store, os_error
from batchfeed.storage.disk_cache import DiskCache
from batchfeed.storage.ranged_file import open_in_blocks
from batchfeed.storage.remote.inventory import Inventory, ListedFolder
from batchfeed.storage.remote.secrets import Secrets
from batchfeed.storage.remote.status import FOLDER, UNKNOWN, UNSEEN, Status, stamp_of

T = TypeVar("T")

# The executor of the step in progress, for reads that are not handed one, such as a clip's.
STEP: ContextVar[Executor | None] = ContextVar("batchfeed_step", default=None)

_GAP, _REQUEST = 32 << 10, 4 << 20  # parts this close share a request, up to this size
_PIECE = 32 << 20  # a long stretch is fetched in pieces of about this size, side by side
_AHEAD, _SMALL = 128, 256 << 10  # how many files are read ahead, and of how many bytes at most


class RemoteStore(Store):
    """One source's view of object stores and web servers. It can be pickled.

    It sees each object in one version, and reading one that has changed since raises ESTALE.

    Args:
        options: For fsspec's file systems; or a dict of those for each protocol.
        secrets: The passwords and signatures that are known already.
    """

    def __init__(
        self, options: Mapping[str, Any] | None = None, secrets: Secrets | None = None
    ) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
        self.options = {
            name: copy.copy(value) if isinstance(value, dict) else value
            for name, value in (options or {}).items()
        }
        self.secrets = secrets or Secrets()
        self.has_found = False  # whether any request has succeeded yet
        self.is_hasty = False  # whether to give up at the first fault without a Retry-After
        self.archives: dict[str, Store | None] = {}  # by path; None if that is no file
        self._inventory = Inventory()
        self._identity = uuid.uuid4().hex
        self._ahead: dict[str, bytes] = {}  # files that were read before they were asked for
        self._foreseen = 0  # how many of them have been asked for since

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ahead": {}}

    def ask(
        self,
        verb: str,
        addresses: list[str],
        *arguments: Sequence[Any],
        lane: _native.Lane | None = None,
    ) -> list[Any]:
        """For each address and its arguments, the result or the error of a method of `Transfer`."""
        if not addresses:
            return []
        from batchfeed.storage.remote import transfers  # asyncio and aiohttp are slow to import

        calls = list(zip(addresses, *arguments, strict=True))
        results = transfers.run(verb, calls, self, lane)
        self.has_found |= not all(isinstance(result, Exception) for result in results)
        return results

    def address(self, path: str) -> str:
        """The normal address of a path, which may hold names from `contents`."""
        return self._inventory.address(path)

    def look_at(self, paths: list[str]) -> None:
        self._inventory.statuses(list(map(self.address, paths)), self.ask)

    def look_into(self, folders: list[str]) -> None:
        self._inventory.list_folders(map(self.address, folders), self.ask)

    def _status(self, url: str) -> Status:
        """An address's status. The server is asked only if it is not known yet."""
        return _checked(self._inventory.statuses([self.address(url)], self.ask)[0])

    def kind(self, path: str) -> Literal["folder", "file"] | None:
        try:
            return "folder" if self._status(path) == FOLDER else "file"
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            if self.has_found:  # to whoever may not list it, a bucket denies what it lacks
                return None
            raise

    def contents(self, folder: str) -> Contents:
        self.look_into([folder])
        if isinstance(listed := self._inventory.folders[self.address(folder)], OSError):
            raise copy.copy(listed)
        return Contents(*listed.folders_and_files(urls.is_web(folder)), set())

    def identity(self, folder: str) -> str | None:
        is_circle = urls.is_web(folder) and self._inventory.is_circle(
            self.address(folder), self.ask
        )
        return None if is_circle else folder

    def version(self, path: str) -> tuple[int, int]:
        status = self._status(path)
        return status.size, self._stamp(self.address(path), status)

    def _stamp(self, url: str, status: Status) -> int:
        """A number for an object's version; unique to this store if the server gives none."""
        own = self._identity if status.stamp == UNKNOWN or status.is_recent else ""
        more = own + self.secrets.selector(url)
        return stamp_of(f"{status.stamp} {more}") if more else status.stamp

    def open(self, path: str) -> BinaryIO:
        if (status := self._status(path)) == FOLDER:
            raise os_error(errno.EISDIR, path)
        if status.size == UNKNOWN:
            return io.BytesIO(self.read_bytes(path))
        return open_in_blocks(self, path, status.size)

    def _expected(self, url: str) -> Status:
        """The status that a file had when it was first seen, and must still have when read."""
        if (status := _checked(self._inventory.known(url) or UNSEEN)) == FOLDER:
            raise os_error(errno.EISDIR, url)
        return status

    def copy(
        self, path: str, file: IO[bytes], lane: _native.Lane | None = None, meter: Any = None
    ) -> None:
        status = self._expected(url := self.address(path))
        _checked(self.ask("copy", [url], [FileRange(url)], [status], [file], [meter], lane=lane)[0])
        file.flush()

    def copy_range(self, part: FileRange, file: IO[bytes], lane: _native.Lane) -> None:
        """Replace a local file's content with a remote range, which must have a `stop`."""
        assert part.stop is not None
        status = self._expected(url := self.address(part.path))
        count = max((length := part.stop - part.start) // _PIECE, 1)
        ends = [part.start + length * number // count for number in range(count + 1)]
        parts = [FileRange(url, *pair) for pair in pairwise(ends)]
        pieces = [_Piece(file, start - part.start) for start in ends[:-1]]
        for result in self.ask("copy", [url] * count, parts, [status] * count, pieces, lane=lane):
            _checked(result)
        for piece, stop in zip(pieces, ends[1:], strict=True):
            if piece.position < stop - part.start:  # the old content must not pass for the rest
                raise FormatError(f"the file ends before byte {stop}")
        file.truncate(length)

    def read_bytes(self, path: str) -> bytes:
        """Read a whole file. The next small files in its folder are fetched along with it."""
        status = self._expected(url := self.address(path))
        if (data := self._ahead.pop(url, None)) is not None:
            self._foreseen += 1
            return data
        wanted = {FileRange(url): status} | self._following(url)
        addresses = [part.path for part in wanted]
        first, *others = self.ask("read", addresses, list(wanted), list(wanted.values()))
        if others:
            pairs = zip(addresses[1:], others, strict=True)
            self._ahead = {address: other for address, other in pairs if isinstance(other, bytes)}
        return bytes(_checked(first))

    def _following(self, url: str) -> dict[FileRange, Status]:
        """The next small files of the same type: few, unless the last ones proved useful."""
        count, self._foreseen = min(1 + 4 * self._foreseen, _AHEAD), 0
        folder, name = urls.parent(url)
        if not isinstance(listed := self._inventory.folders.get(folder), ListedFolder):
            return {}
        return {
            FileRange(f"{folder}/{other}", limit=_SMALL): self._expected(f"{folder}/{other}")
            for other, status in listed.entries(name, count + 1)  # an image may lie in between
            if other.endswith(os.path.splitext(name)[1]) and UNKNOWN <= status.size <= _SMALL
        }

    def read(
        self, parts: Sequence[FileRange], executor: Executor, check: Check | None = None
    ) -> Rows:
        """Read ranges through the disk cache. What fails `check` is fetched again, not cached."""
        step = STEP.get() or executor
        cache = step.cache(DiskCache)
        causes: dict[int, BaseException] = {}
        wanted = self._wanted(parts, cache is not None, step.lane, causes)
        places, cached, keys = np.zeros(len(parts), np.int64), _native.Blobs([]), {}
        if cache is not None and wanted:
            keys = {
                row: f"{status.size} {self._stamp(part.path, status)} {part[1:]} {part.path}"
                for row, (part, status) in wanted.items()
                if status.stamp != UNKNOWN
            }
            cached, found = cache.get(list(keys.values()), executor.lane)
            for place, row in zip(np.flatnonzero(found), np.array(list(keys))[found], strict=True):
                places[row] = 1 + place
                del wanted[row]
        data: dict[int, bytes] = {}
        for _ in range(2):
            data |= self._fetch(wanted, step.lane, causes)
            fetched, rows = _native.Blobs(list(data.values())), list(data)
            wanted = {rows[bad]: wanted[rows[bad]] for bad in check(fetched)} if check else {}
            if not wanted:
                break
        if cache is not None:
            cache.put([(keys[row], data[row]) for row in rows if row in keys and row not in wanted])
        places[rows] = 1 + len(cached) + np.arange(len(rows))
        return _native.Blobs.concat([_native.Blobs([b""]), cached, fetched]).take(places), causes

    def _wanted(
        self, parts: Sequence[FileRange], look: bool, lane: _native.Lane, causes: dict[int, Any]
    ) -> dict[int, tuple[FileRange, Status]]:
        """The rows that may exist, with what is known of their files. `look` finds out more."""
        addresses = [self.address(part.path) for part in parts]
        seen: Sequence[Status | OSError | None]
        try:
            ask = partial(self.ask, lane=lane)
            inventory = self._inventory
            seen = (
                inventory.statuses(addresses, ask) if look else [*map(inventory.known, addresses)]
            )
        except OSError as error:
            seen = [copy.copy(error) for _ in parts]
        wanted = {}
        for row, (part, url, status) in enumerate(zip(parts, addresses, seen, strict=True)):
            if isinstance(status, OSError) or status == FOLDER:
                causes[row] = FormatError("not a regular file") if status == FOLDER else status
                continue
            status, stop = status or UNSEEN, part.stop
            if stop is not None and status.size != UNKNOWN:
                stop = min(stop, status.size)
            wanted[row] = FileRange(url, part.start, stop, part.limit), status
        return wanted

    def _fetch(
        self,
        wanted: dict[int, tuple[FileRange, Status]],
        lane: _native.Lane,
        causes: dict[int, Any],
    ) -> dict[int, bytes]:
        """The bytes by row. Neighbouring parts share a request."""
        requests: list[FileRange] = []
        members: list[list[int]] = []
        for row, (part, _) in sorted(wanted.items(), key=lambda item: item[1][0][:2]):
            if requests and (joined := _joined(requests[-1], part)):
                requests[-1] = joined
                members[-1].append(row)
            else:
                requests.append(part)
                members.append([row])
        statuses = [wanted[rows[0]][1] for rows in members]
        answers = self.ask("read", [part.path for part in requests], requests, statuses, lane=lane)
        data = {}
        for request, rows, answer in zip(requests, members, answers, strict=True):
            for row in rows:
                if isinstance(answer, Exception):
                    causes[row] = copy.copy(answer)  # callers add each row's place to its message
                else:
                    _, start, stop, _ = wanted[row][0]
                    data[row] = answer[start - request.start : stop and stop - request.start]
        return data


def _checked(result: T | Exception) -> T:
    if isinstance(result, Exception):
        raise result
    return result


def _joined(first: FileRange, second: FileRange) -> FileRange | None:
    if first.path != second.path or first.stop is None or second.stop is None:
        return first if first == second else None
    if second.start - first.stop > _GAP or second.stop - first.start > _REQUEST:
        return None
    return first._replace(stop=max(first.stop, second.stop))


class _Piece:
    """A writer into a file from some offset on, which a transfer can use as an empty file."""

    def __init__(self, file: IO[bytes], start: int) -> None:
        self._descriptor, self._start, self.position = file.fileno(), start, start

    def write(self, data: bytes) -> None:
        while data:
            count = os.pwrite(self._descriptor, data, self.position)
            self.position, data = self.position + count, data[count:]

    def seek(self, offset: int) -> None:
        self.position = self._start + offset

    def truncate(self) -> None:
        """Nothing is to do, as the same range is written again."""
