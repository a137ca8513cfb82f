"""A cache of the names in local folders, so that opening a data set again need not list it.

Adding, removing or renaming an entry changes its folder's times. So one `stat` of a folder tells
whether its cached names are still right.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from batchfeed.storage.derived import load_derived, save_derived

_KIND = "folders-1"
_WORTH_SAVING = 10_000  # names that an opening had to list
_LARGE = 50_000  # files in a folder whose names are shared by all who ask
# File systems that keep their folders' times, as FUSE, FAT and SMB need not. With each, the seconds
# after which a further change is sure to show: some clock ticks, or what a server's clock may lag.
_SETTLING = {
    **dict.fromkeys(["ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"], 0.03),
    **dict.fromkeys(["nfs", "nfs4", "lustre", "gpfs", "ceph", "beegfs"], 300.0),
}
_WHOLE_SECONDS = 2.0  # those seconds, on a file system whose times have no fraction


class FolderEntries(NamedTuple):
    """The names in a folder. Do not change the lists."""

    folders: list[str]
    files: list[str]  # with the links to files
    others: list[str]  # links to folders or to nothing, whose targets may come and go


def entries_of(folder: str) -> FolderEntries:
    memory = _current.get()
    return _listed(folder) if memory is None else memory.entries(folder)


@contextmanager
def remembering() -> Iterator[None]:
    """A block in which `entries_of` uses the cache. One inside another changes nothing."""
    if _current.get() is not None:
        yield
        return
    token = _current.set(memory := _Memory())
    try:
        yield
    finally:
        _current.reset(token)
    memory.save()


class _Memory:
    """The cached names in one data set's folders, saved under the first folder's path."""

    def __init__(self) -> None:
        self._subject: str | None = None
        self._folders: dict[str, list[str]] = {}  # a stamp, and `FolderEntries` joined by slashes
        self._large: dict[tuple[str, str], FolderEntries] = {}  # by folder and stamp
        self._settling: dict[int, float] = {}  # by device
        self._new_names = 0

    def entries(self, folder: str) -> FolderEntries:
        folder = folder.rstrip(os.sep) or folder
        status = _status(folder)
        if self._subject is None:
            self._load(folder)
        if (key := (folder, _stamp(status))) in self._large:
            return self._large[key]
        stamp, *texts = self._folders.get(folder, [""])
        if stamp == _stamp(status):
            found = FolderEntries(*(text.split("/") if text else [] for text in texts))
        elif self._is_settled(folder, status):
            found = _listed(folder)
            self._folders[folder] = [_stamp(status), *map("/".join, found)]
            self._new_names += sum(map(len, found))
        else:
            return _listed(folder)
        if len(found.files) > _LARGE:
            self._large[key] = found
        return found

    def _is_settled(self, folder: str, status: os.stat_result) -> bool:
        """Whether a change from now on would give the folder other times than it has."""
        if status.st_dev not in self._settling:
            self._settling[status.st_dev] = _SETTLING.get(_file_system(folder), float("inf"))
        least = 0 if status.st_ctime_ns % 10**9 else _WHOLE_SECONDS
        return time.time() - status.st_ctime > max(self._settling[status.st_dev], least)

    def _load(self, subject: str) -> None:
        self._subject = subject
        if arrays := load_derived(_KIND, subject, None):
            texts = os.fsdecode(arrays["text"].tobytes()).split("\0")
            self._folders = {texts[n]: texts[n + 1 : n + 5] for n in range(0, len(texts), 5)}

    def save(self) -> None:
        if self._new_names < _WORTH_SAVING:
            return
        texts = []
        for folder, kept in self._folders.items():
            with suppress(OSError):
                texts += [folder, *kept] * (kept[0] == _stamp(_status(folder)))
        if texts:
            text = np.frombuffer(os.fsencode("\0".join(texts)), np.uint8)
            save_derived(_KIND, self._subject, None, {"text": text})


_current: ContextVar[_Memory | None] = ContextVar("batchfeed_folders", default=None)


def _listed(folder: str) -> FolderEntries:
    folders, files, others = found = FolderEntries([], [], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                (files if entry.is_file() else others).append(entry.name)
    files.sort()  # once, so that sorting what is remembered takes no time
    return found


def _status(folder: str) -> os.stat_result:
    """`os.stat` of a folder. Opening it first checks the permissions, and refreshes NFS."""
    with os.scandir(folder):  # unlike a bare descriptor, this cannot be lost to Ctrl-C
        return os.stat(folder)


def _stamp(status: os.stat_result) -> str:
    """A text that changes with the folder. It holds the ctime, which no program can set back."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _file_system(folder: str) -> str:
    """The type of a folder's file system, such as "ext4". It is "" except on Linux."""
    path = os.fsencode(os.path.join(os.path.realpath(folder), ""))
    path = re.sub(rb"[ \t\n\\]", lambda sign: b"\\%03o" % sign[0][0], path)
    with suppress(OSError), open("/proc/self/mounts", "rb") as file:
        kinds = {os.path.join(point, b""): kind for _, point, kind, *_ in map(bytes.split, file)}
        return kinds.get(max(filter(path.startswith, kinds), key=len, default=b""), b"").decode()
    return ""
