"""One source's view of the object stores: its `storage_options`, and what it has seen there.

Code that reads files passes only addresses around, and finds the view with `current`.
"""

from __future__ import annotations

import copy
import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from batchfeed import _native
from batchfeed.storage import urls

T = TypeVar("T")

UNKNOWN = -1
_NO_SUCH_FILE = os.strerror(errno.ENOENT)
_LOOKS = 8  # at single names in one folder, beyond which listing it is the shorter way
_AHEAD, _SMALL = 128, 256 << 10  # how many files are read ahead, and of how many bytes at most


class Status(NamedTuple):
    size: int
    stamp: int  # changes when the object does


FOLDER = Status(-2, -2)
_UNSEEN = Status(UNKNOWN, UNKNOWN)


class Part(NamedTuple):
    """Bytes of an object. They are cut at its end."""

    url: str
    start: int = 0
    stop: int | None = None
    status: Status = _UNSEEN  # what the object must still be
    limit: int | None = None  # a larger object is refused


class _Listing:
    """A folder's entries, kept flat: a data set may have millions."""

    def __init__(self, entries: list[tuple[str, Status]]) -> None:
        ordered = sorted((os.fsencode(name), status) for name, status in entries)
        self.names = np.array([name for name, _ in ordered], bytes)
        self.statuses = np.array([status for _, status in ordered], np.int64).reshape(-1, 2)

    def find(self, name: str) -> Status | None:
        place = int(self.names.searchsorted(encoded := os.fsencode(name), "right")) - 1
        is_there = place >= 0 and self.names[place] == encoded
        return Status(*self.statuses[place].tolist()) if is_there else None


def checked(results: Sequence[T | Exception]) -> list[T]:
    for result in results:
        if isinstance(result, Exception):
            raise result
    return [result for result in results if not isinstance(result, Exception)]


class Access:
    """Nothing is asked twice, so a source sees each object in one version. It can be pickled."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
        self.options = {
            name: copy.copy(value) if isinstance(value, dict) else value
            for name, value in (options or {}).items()
        }
        self.has_found = False
        self._listings: dict[str, _Listing | Exception] = {}
        self._statuses: dict[str, Status | Exception] = {}
        self._looks: Counter[str] = Counter()
        self.ahead: dict[str, bytes] = {}  # files that were read before they were asked for
        self.foreseen = 0  # how many of them have been asked for since

    def __getstate__(self) -> dict[str, Any]:
        return {name: copy.copy(value) for name, value in vars(self).items()} | {"ahead": {}}

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def request(
        self, verb: str, items: Sequence[tuple[str, Any]], lane: _native.Lane | None = None
    ) -> list[Any]:
        """For each address and argument, the result or the error of that method of `Request`."""
        if not items:
            return []
        from batchfeed.storage import transfers

        results = transfers.each(getattr(transfers.Request, verb), items, self.options, lane)
        self.has_found |= not all(isinstance(result, Exception) for result in results)
        return results

    def list_folders(self, folders: Iterable[str], lane: _native.Lane | None = None) -> None:
        new = [url for url in dict.fromkeys(map(urls.normal, folders)) if url not in self._listings]
        answers = self.request("entries", [(url, None) for url in new], lane)
        for url, answer in zip(new, answers, strict=True):
            if isinstance(answer, Exception) and not _is_lasting(answer):
                raise answer
            self._listings[url] = _kept(answer) if isinstance(answer, OSError) else _Listing(answer)

    def entries(self, folder: str) -> list[tuple[str, Status]]:
        """A web server's index page does not tell sizes and stamps."""
        self.list_folders([folder])
        if isinstance(listing := self._listings[urls.normal(folder)], Exception):
            raise copy.copy(listing)
        statuses = (Status(*pair) for pair in listing.statuses.tolist())
        return list(zip(map(os.fsdecode, listing.names.tolist()), statuses, strict=True))

    def known(self, url: str) -> Status | Exception | None:
        """What has been seen of a normal address."""
        if (status := self._statuses.get(url)) is not None:
            return copy.copy(status) if isinstance(status, Exception) else status
        folder, name = urls.parent(url)
        if not name:
            return None
        is_web, listing = urls.is_web(url), self._listings.get(folder)
        if isinstance(listing, _Listing):
            if (status := listing.find(name)) is not None:
                return None if status == _UNSEEN else status
            is_missing = not (is_web and (name.startswith(".") or "?" in name))  # not in an index
        else:
            # A web server may have files in a folder that it does not show.
            above = listing or self.known(folder)
            is_absent = not is_web and isinstance(above, (FileNotFoundError, NotADirectoryError))
            is_missing = is_absent or (isinstance(above, Status) and above != FOLDER)
            is_missing |= is_web and self._is_unlinked(folder)
        return FileNotFoundError(errno.ENOENT, _NO_SUCH_FILE, url) if is_missing else None

    def _is_unlinked(self, url: str) -> bool:
        """Whether the nearest index page above an address does not lead to it."""
        folder, name = urls.parent(url)
        if isinstance(listing := self._listings.get(folder), _Listing):
            return bool(name) and not name.startswith(".") and listing.find(name) != FOLDER
        return bool(name) and self._is_unlinked(folder)

    def following(self, url: str) -> list[Part]:
        """The files worth reading along with one: those of its kind that come next.

        There are few of them unless the last ones were asked for, as the order may be any.
        """
        count, self.foreseen = min(1 + 4 * self.foreseen, _AHEAD), 0
        folder, name = urls.parent(url)
        if not isinstance(listing := self._listings.get(folder), _Listing):
            return []
        first = int(listing.names.searchsorted(os.fsencode(name), "right"))
        near = slice(first, first + count + 1)  # an image may lie between two annotations
        names, ending = map(os.fsdecode, listing.names[near].tolist()), os.path.splitext(name)[1]
        return [
            Part(f"{folder}/{other}", status=Status(size, stamp), limit=_SMALL)
            for other, (size, stamp) in zip(names, listing.statuses[near].tolist(), strict=True)
            if other.endswith(ending) and UNKNOWN <= size <= _SMALL
        ]

    def statuses(
        self, addresses: Sequence[str], lane: _native.Lane | None = None
    ) -> list[Status | Exception]:
        addresses = list(map(urls.normal, addresses))
        found = {url: self.known(url) for url in addresses}
        if unknown := [url for url, status in found.items() if status is None]:
            folders = [urls.parent(url)[0] for url in unknown if not urls.is_web(url)]
            self._looks.update(folders)
            self.list_folders((url for url in folders if self._looks[url] > _LOOKS), lane)
            found |= {url: self.known(url) for url in unknown}
            unknown = [url for url in unknown if found[url] is None]
            answers = self.request("status", [(url, None) for url in unknown], lane)
            for url, answer in zip(unknown, answers, strict=True):
                found[url] = answer
                if not isinstance(answer, Exception) or _is_lasting(answer):
                    self._statuses[url] = _kept(answer) if isinstance(answer, OSError) else answer
        return [found[url] or _UNSEEN for url in addresses]

    def status(self, url: str) -> Status:
        return checked(self.statuses([url]))[0]


def _is_lasting(error: Exception) -> bool:
    return isinstance(error, (FileNotFoundError, NotADirectoryError, PermissionError))


def _kept(error: OSError) -> OSError:
    """Without its traceback, and all that this holds on to."""
    return OSError(error.errno, error.strerror, error.filename)


_current: ContextVar[Access | None] = ContextVar("batchfeed_access", default=None)


def current() -> Access:
    """That of the source at work on this thread, or else a new one without options."""
    return _current.get() or Access()


def given(options: Mapping[str, Any] | None) -> Access:
    """A source that is made by another, or by `bf.open`, shares its maker's view."""
    return current() if options is None else Access(options)
