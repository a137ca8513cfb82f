"""A source's cache of remote listings and statuses, so that nothing is asked for twice."""

from __future__ import annotations

import copy
import errno
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from batchfeed.core.types import Array
from batchfeed.storage import urls
from batchfeed.storage.base import os_error
from batchfeed.storage.remote.status import FOLDER, UNSEEN, Status

# Makes one request of some kind ("status" or "entries") for each address; gives results or errors.
Ask = Callable[[str, list[str]], list[Any]]

_LOOKS = 8  # at single names in one folder, beyond which listing it is the shorter way
_MISSING = (FileNotFoundError, NotADirectoryError)


class ListedFolder:
    """A folder's entries in sorted arrays, as a data set may have millions."""

    def __init__(self, entries: list[tuple[str, Status]]) -> None:
        names = np.array([os.fsencode(name) for name, _ in entries], bytes)
        order = np.argsort(names, kind="stable")
        columns = [[status.size for _, status in entries], [status.stamp for _, status in entries]]
        self.names, self._statuses = names[order], np.array(columns, np.int64).T[order]

    def folders_and_files(self, are_escaped: bool) -> tuple[list[str], list[str]]:
        def texts(names: Array) -> list[str]:
            joined = os.fsdecode(b"/".join(names.tolist()))
            return (unquote(joined) if are_escaped else joined).split("/") if len(names) else []

        is_folder = self._statuses[:, 0] == FOLDER.size
        return texts(self.names[is_folder]), texts(self.names[~is_folder])

    def find(self, name: str) -> Status | None:
        place = int(self.names.searchsorted(encoded := os.fsencode(name), "right")) - 1
        is_there = place >= 0 and self.names[place] == encoded
        return Status(*self._statuses[place].tolist()) if is_there else None

    def entries(self, after: str, count: int) -> Iterable[tuple[str, Status]]:
        first = int(self.names.searchsorted(os.fsencode(after), "right"))
        names, statuses = self.names[first:][:count], self._statuses[first:][:count]
        pairs = zip(names.tolist(), statuses.tolist(), strict=True)
        return ((os.fsdecode(name), Status(*status)) for name, status in pairs)


class Inventory:
    """The listings and statuses seen so far, by the addresses that `address` gives."""

    def __init__(self) -> None:
        self.folders: dict[str, ListedFolder | OSError] = {}
        self._statuses: dict[str, Status | OSError] = {}
        self._looks: Counter[str] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        """Copies, as other threads may be adding to the dicts while they are pickled."""
        return {name: copy.copy(value) for name, value in vars(self).items()}

    def address(self, path: str) -> str:
        """A path as a normal address. In a name that an index page gave, % and ? are no syntax."""
        if ("%" in path or "?" in path) and urls.is_web(path):
            path, *names = path.split("/")
            for name in names:
                path += "/" + (urls.escaped(name) if self._is_plain(path, name) else name)
        return urls.normal(path)

    def _is_plain(self, folder: str, name: str) -> bool:
        """Whether a folder lists a name, which has not already been taken as the user typed it."""
        listed, typed = self.folders.get(folder := urls.normal(folder)), f"{folder}/{name}"
        is_listed = isinstance(listed, ListedFolder) and listed.find(urls.escaped(name)) is not None
        return is_listed and typed not in self._statuses and typed not in self.folders

    def list_folders(self, folders: Iterable[str], ask: Ask) -> None:
        new = [url for url in dict.fromkeys(folders) if url not in self.folders]
        for url, answer in zip(new, ask("entries", new), strict=True):
            self.folders[url] = (
                _kept(answer) if isinstance(answer, Exception) else ListedFolder(answer)
            )

    def statuses(self, addresses: Sequence[str], ask: Ask) -> list[Status | OSError]:
        """Each address's status, or its lasting error. A ConnectionError is raised, not kept."""
        found = {url: self.known(url) for url in addresses}
        if unknown := [url for url, status in found.items() if status is None]:
            folders = [urls.parent(url)[0] for url in unknown if not urls.is_web(url)]
            self._looks.update(folders)
            self.list_folders((url for url in folders if self._looks[url] > _LOOKS), ask)
            missing = [url for url in unknown if self.known(url) is None]
            for url, answer in zip(missing, ask("status", missing), strict=True):
                status = _kept(answer) if isinstance(answer, Exception) else answer
                self._statuses.setdefault(url, status)
            found |= {url: self.known(url) for url in unknown}
        return [found[url] or UNSEEN for url in addresses]

    def known(self, url: str) -> Status | OSError | None:
        """An address's status or error, if the answers so far tell it; otherwise None."""
        if (status := self._statuses.get(url)) is not None:
            return copy.copy(status) if isinstance(status, OSError) else status
        folder, name = urls.parent(url)
        if not name:
            return None
        is_web, listed = urls.is_web(url), self.folders.get(folder)
        if isinstance(listed, ListedFolder):
            if (status := listed.find(_as_listed(name) if is_web else name)) is not None:
                return None if status == UNSEEN else status
            is_missing = not (is_web and (name.startswith(".") or "?" in name))  # not in an index
        else:
            above = listed or self.known(folder)
            # A web server may have files in a folder that it does not show.
            is_missing = self._is_unlinked(folder) if is_web else isinstance(above, _MISSING)
            is_missing |= isinstance(above, Status) and above != FOLDER
        return os_error(errno.ENOENT, url) if is_missing else None

    def _is_unlinked(self, url: str) -> bool:
        """Whether the nearest index page above an address does not lead to it."""
        folder, name = urls.parent(url)
        if isinstance(listed := self.folders.get(folder), ListedFolder):
            return bool(name) and name[0] != "." and listed.find(_as_listed(name)) != FOLDER
        return bool(name) and self._is_unlinked(folder)

    def is_circle(self, url: str, ask: Ask) -> bool:
        """Whether a folder links to one above it: it lists the same names, round after round."""
        above, name = urls.parent(url)
        while name:
            if self._are_alike(url, above):
                rounds = [url + url.removeprefix(above) * count for count in (1, 2, 3)]
                self.list_folders(rounds, ask)
                if all(self._are_alike(url, other) for other in rounds):
                    return True
            above, name = urls.parent(above)
        return False

    def _are_alike(self, *addresses: str) -> bool:
        one, other = map(self.folders.get, addresses)
        are_listed = isinstance(one, ListedFolder) and isinstance(other, ListedFolder)
        return are_listed and np.array_equal(one.names, other.names)  # type: ignore[union-attr]


def _as_listed(name: str) -> str:
    """The one spelling that is kept of a name on the web, however an address escapes it."""
    return urls.escaped(unquote(name, errors="surrogateescape"))


def _kept(error: Exception) -> OSError:
    """A copy of a lasting error without its traceback, fit to cache. Other errors are raised."""
    if not isinstance(error, OSError) or isinstance(error, ConnectionError):
        raise error
    return OSError(error.errno, error.strerror, error.filename)
