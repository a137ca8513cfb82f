"""Remote bytes on a local disk, within one budget for all the processes that share the folder.

An entry is a file that holds one TFRecord record, whose checksums expose one that is unfinished
or damaged. Readers thus need no lock. Writers take turns at a ledger of the space in use.

Training reads everything once an epoch, so evicting what this run stored would only trade one
hit for another. A full cache therefore gives up what earlier runs left, and then stays as it is.
"""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import re
import struct
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.types import Flags
from batchfeed.storage.derived import cache_folder

_LOG = logging.getLogger("batchfeed")
_FORMAT = "remote-1"
_SHELVES = 256  # folders, named by the first two digits of their entries
_LEDGER = struct.Struct(f"<{_SHELVES}q")
_NAME = re.compile(r"[0-9a-f]{32}")
_BLOCK, _FRAMING = 4096, 16


def _space(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


class DiskCache:
    """Byte strings by key. A disk that is full, damaged or read-only only costs time.

    Args:
        directory: Where the cache's own folder goes; by default in the user's cache folder.
        budget: The most bytes that its entries take, each counted in blocks of 4 KiB.
    """

    def __init__(self, directory: str | None, budget: int) -> None:
        self.directory = directory and os.path.abspath(os.path.expanduser(directory))
        self.budget = checks.integer("budget", budget, 0)
        self._began = time.time_ns()
        self._swept = 0  # shelves that this process has cleared of earlier runs' entries
        self._has_warned = False

    @property
    def folder(self) -> str:
        """The cache's own folder, looked up anew on each host that the cache is sent to."""
        return os.path.join(self.directory or cache_folder(), _FORMAT)

    def _paths(self, keys: Iterable[str]) -> list[str]:
        folder = self.folder
        names = (hashlib.blake2b(os.fsencode(key), digest_size=16).hexdigest() for key in keys)
        return [f"{folder}/{name[:2]}/{name}" for name in names]

    def get(self, keys: Sequence[str], lane: _native.Lane) -> tuple[_native.Blobs, Flags]:
        """The bytes for each key, and which of them were there."""
        paths = self._paths(keys)
        frames, unread = _native.read_files(lane, paths, 1 << 62, False)
        blobs, damaged = _native.unframe(lane, "tfrecord", frames)
        found = np.ones(len(keys), bool)
        found[[row for row, _, _ in (*unread, *damaged)]] = False
        if not found.all() and self._swept < _SHELVES:  # room may be made: these are in use
            now = time.time_ns()
            for row in np.flatnonzero(found).tolist():
                with suppress(OSError):
                    os.utime(paths[row], ns=(now, now))
        return blobs, found

    def put(self, entries: Sequence[tuple[str, bytes]]) -> None:
        """Store (key, bytes) entries, as far as there is room for them."""
        if not entries:
            return
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            ledger = os.open(os.path.join(self.folder, "ledger"), os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(ledger, fcntl.LOCK_EX)
                paths = self._paths(key for key, _ in entries)
                self._store(dict(zip(paths, (data for _, data in entries), strict=True)), ledger)
            finally:
                fcntl.flock(ledger, fcntl.LOCK_UN)  # a fork may hold a copy of the descriptor
                os.close(ledger)
        except OSError as error:
            if not self._has_warned:
                _LOG.warning("cannot write to the disk cache in %s: %s", self.folder, error)
            self._has_warned = True

    def _store(self, entries: dict[str, bytes], ledger: int) -> None:
        stored = os.pread(ledger, _LEDGER.size + 1, 0)
        if len(stored) == _LEDGER.size and min(_LEDGER.unpack(stored)) >= 0:
            used = list(_LEDGER.unpack(stored))
        else:
            used = [self._sweep(shelf, 0) for shelf in range(_SHELVES)]
            os.ftruncate(ledger, 0)
        spaces = {path: _space(len(data) + _FRAMING) for path, data in entries.items()}
        wanted = sum(space for space in spaces.values() if space <= self.budget)
        while sum(used) + wanted > self.budget and self._swept < _SHELVES:
            used[self._swept] = self._sweep(self._swept, self._began)
            self._swept += 1
        admitted = []
        for path, space in spaces.items():
            if sum(used) + space <= self.budget:
                shelf = int(os.path.basename(path)[:2], 16)
                with suppress(FileNotFoundError):  # damaged, or another rank's from just now
                    space -= _space(os.stat(path).st_size)
                used[shelf] += space
                admitted.append(path)
        # The ledger goes first, so a process that is killed leaves it too high, never too low.
        os.pwrite(ledger, _LEDGER.pack(*used), 0)
        for path in admitted:
            _write(path, entries[path])

    def _sweep(self, shelf: int, before: int) -> int:
        """Delete the entries last used before a time. Gives the space that the others take."""
        space = 0
        with suppress(FileNotFoundError), os.scandir(f"{self.folder}/{shelf:02x}") as entries:
            for entry in entries:
                if _NAME.fullmatch(entry.name):
                    if (status := entry.stat()).st_mtime_ns < before:
                        os.unlink(entry.path)
                    else:
                        space += _space(status.st_size)
        return space


def _write(path: str, data: bytes) -> None:
    length = struct.pack("<Q", len(data))
    sums = [struct.pack("<I", _native.masked_crc(part)) for part in (length, data)]
    flags = os.O_WRONLY | os.O_CREAT
    try:
        file = os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.mkdir(os.path.dirname(path))
        file = os.open(path, flags, 0o666)
    try:
        # Writing over a good copy of itself never shows a reader a bad one.
        os.ftruncate(file, os.writev(file, [length, sums[0], data, sums[1]]))
        now = time.time_ns()  # the file system's own clock is coarser
        os.utime(file, ns=(now, now))
    finally:
        os.close(file)
