"""A zip archive as a store. Its members have paths like /data/set.zip/train/cat/1.jpg."""

from __future__ import annotations

import errno
import io
import os
import re
import struct
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import IO, Any, BinaryIO, Literal, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core import limits
from batchfeed.core.errors import Fault, FormatError, native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.storage.base import (
    Check,
    Contents,
    FileRange,
    Rows,
    Store,
    all_read,
    os_error,
    too_large,
)
from batchfeed.storage.derived import derived
from batchfeed.storage.local import LocalStore
from batchfeed.storage.ranged_file import open_in_blocks

ARCHIVE_END = re.compile(r"\.zip(\?[^/]*)?(?=/|$)", re.IGNORECASE)  # in a path
_LEAVING = re.compile(r"^/|^[a-zA-Z]:/|(^|/)\.\.(/|$)")
_HEADER = 30  # bytes of a local header, before its name and extra field
_STORED, _DEFLATED, _ENCRYPTED = 0, 8, -1
_OTHER_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "zstd", 95: "xz", 98: "PPMd"}
_END = struct.Struct("<4sH4xH10x")  # of an archive: a mark, the number of this part, the members
_LARGE = 16 << 20  # a stored member of more bytes is opened without reading it whole
_AHEAD, _SMALL = 64, 256 << 10  # how many members are read ahead, and of how many bytes at most

# The columns of a directory's table. A member's room reaches to the next one.
_OFFSET, _ROOM, _METHOD, _PACKED, _SIZE, _CRC, _NAME_CRC = range(7)


class _Directory(NamedTuple):
    names: list[str]  # sorted; that of a folder ends in "/"
    table: Integers
    version: tuple[int, int]  # of the archive


class ZipStore(Store):
    """The archive itself is a folder, and can still be read as a file. It can be pickled.

    Args:
        path: The archive.
        outer: The store that holds it.
    """

    _checksum: int | None = None  # of the table, which a copy in another process must find again

    def __init__(self, path: str, outer: Store) -> None:
        self.path, self._outer, self._prefix = path, outer, len(path) + 1
        self._kept: dict[int, bytes] = {}  # members that were read ahead, or last

    def __getstate__(self) -> dict[str, Any]:
        own = {name: vars(self)[name] for name in ("path", "_outer", "_prefix")}
        return own | {"_kept": {}, "_checksum": self._checksum}

    @cached_property
    def _directory(self) -> _Directory:
        version = self._outer.version(self.path)
        arrays = derived("zip-2", self.path, version, lambda: _listed(self.path, self._outer))
        if self._checksum not in (None, checksum := zlib.crc32(arrays["table"].tobytes())):
            raise OSError(errno.ESTALE, "It has changed since the source was opened", self.path)
        self._checksum = checksum
        names = arrays["names"].tobytes().decode().split("\0")[:-1]
        return _Directory(names, arrays["table"], version)

    def _name(self, path: str) -> str:
        name = path[self._prefix :]
        if "./" in name or "//" in name or name.endswith((".", "/")):
            return os.path.normpath("/" + name).lstrip("/")
        return name

    def _find(self, path: str) -> int:
        """A file's row in the directory, or -1."""
        names, name = self._directory.names, self._name(path)
        row = bisect_left(names, name)
        return row if row < len(names) and names[row] == name else -1

    def _row(self, path: str) -> int:
        if (row := self._find(path)) < 0:
            raise os_error(errno.ENOENT, path)
        return row

    def _below(self, folder: str) -> range:
        """The rows of all that a folder holds. "0" is the character after "/"."""
        names, name = self._directory.names, self._name(folder)
        if not name:
            return range(len(names))
        return range(bisect_left(names, name + "/"), bisect_left(names, name + "0"))

    def kind(self, path: str) -> Literal["folder", "file"] | None:
        if not self._name(path) or self._below(path):
            return "folder"
        return "file" if self._find(path) >= 0 else None

    def contents(self, folder: str) -> Contents:
        if self.kind(folder) != "folder":
            raise os_error(errno.ENOENT, folder)
        names, rows, found = self._directory.names, self._below(folder), Contents([], [], set())
        row, start = rows.start, len(own := self._name(folder)) + bool(own)
        while row < rows.stop:
            name, slash, _ = names[row][start:].partition("/")
            if name:
                (found.folders if slash else found.files).append(name)
            row = bisect_left(names, names[row][:start] + name + "0") if slash else row + 1
        return found

    def version(self, path: str) -> tuple[int, int]:
        if path == self.path:
            return self._outer.version(path)
        if self._find(path) < 0 and self.kind(path):
            return 0, self._directory.version[1]
        return int(self._directory.table[self._row(path), _SIZE]), self._directory.version[1]

    def open(self, path: str) -> BinaryIO:
        if path == self.path:
            return self._outer.open(path)
        member = self._directory.table[self._row(path)]
        if member[_METHOD] == _STORED and member[_SIZE] > _LARGE:
            return open_in_blocks(self, path, int(member[_SIZE]))
        return io.BytesIO(self.read_bytes(path))

    def copy(self, path: str, file: IO[bytes], lane: _native.Lane | None = None) -> None:
        if path == self.path:
            return self._outer.copy(path, file, lane)
        return super().copy(path, file, lane)

    def read_bytes(self, path: str) -> bytes:
        """The next small members of the same type are read too, as annotations come in a row."""
        if path == self.path:
            return self._outer.read_bytes(path)
        if (data := self._kept.get(row := self._row(path))) is not None:
            return data
        names, table, _ = self._directory
        following = range(row + 1, min(row + 2 * _AHEAD, len(names)))
        ending = os.path.splitext(path)[1]
        rows = [row, *(n for n in following if names[n].endswith(ending))][:_AHEAD]
        rows = [n for n in rows if n == row or table[n, _SIZE] <= _SMALL]
        blobs, causes = self._members(np.array(rows), Executor())
        if 0 in causes:
            raise causes[0]
        small = (pair for pair in enumerate(rows) if table[pair[1], _SIZE] <= _SMALL)
        self._kept = {n: blobs[place] for place, n in small if place not in causes}
        return blobs[0]

    def read(
        self, parts: Sequence[FileRange], executor: Executor, check: Check | None = None
    ) -> Rows:
        """Ranges of a stored member are read in place, without its checksum."""
        data, causes = [b""] * len(parts), dict[int, BaseException]()
        for path in dict.fromkeys(part.path for part in parts):
            rows = [row for row, part in enumerate(parts) if part.path == path]
            try:
                pieces = self._ranges(path, [parts[row] for row in rows], executor)
            except (OSError, FormatError) as error:
                causes |= dict.fromkeys(rows, error)
                continue
            for row, piece in zip(rows, pieces, strict=True):
                data[row] = piece
        return _native.Blobs(data), causes

    def _ranges(self, path: str, parts: list[FileRange], executor: Executor) -> list[bytes]:
        if path == self.path:
            return all_read(self._outer.read(parts, executor)).tolist()
        member = self._directory.table[self._row(path)]
        size = int(member[_SIZE])
        if exceeded := [p.limit for p in parts if p.limit is not None and size > p.limit]:
            raise too_large(exceeded[0])
        if member[_METHOD] != _STORED or any(part.stop is None for part in parts):
            content = self.read_bytes(path)
            self._kept[self._row(path)] = content  # its other ranges are likely to follow
            return [content[part.start : part.stop] for part in parts]
        (header,) = all_read(
            self._extents(member[[_OFFSET]], np.array([_HEADER]), executor)
        ).tolist()
        start = member[_OFFSET] + _HEADER + sum(struct.unpack("<2H", header[26:]))
        starts, stops = np.minimum(np.array([part[1:3] for part in parts]), size).T
        return all_read(self._extents(start + starts, stops - starts, executor)).tolist()

    def read_files(self, paths: list[str], executor: Executor, size: int, cut: bool) -> Rows:
        if self.path in paths:
            return super().read_files(paths, executor, size, cut)
        rows = np.array(list(map(self._find, paths)), np.int64)
        refused: dict[int, BaseException] = {
            place: os_error(errno.ENOENT, paths[place])
            for place in np.flatnonzero(rows < 0).tolist()
        }
        if not cut:
            for place in np.flatnonzero(self._directory.table[rows, _SIZE] > size).tolist():
                refused.setdefault(place, too_large(size))
        blobs, causes = self._members(rows, executor, refused)
        return blobs.slices(np.zeros_like(rows), np.minimum(blobs.lengths(), size)), causes

    def _members(
        self, rows: Integers, executor: Executor, refused: dict[int, BaseException] | None = None
    ) -> Rows:
        """Whole members, with their checksums compared. The `refused` places are not read."""
        table, limit, refused = self._directory.table[rows], limits.unpacked(), refused or {}
        causes: dict[int, BaseException] = {}
        is_sound = (table[:, _METHOD] == _DEFLATED) & (table[:, _SIZE] <= limit.most)
        for place in np.flatnonzero(~is_sound & (table[:, _METHOD] != _STORED)).tolist():
            if (method := table[place, _METHOD]) == _DEFLATED:
                causes[place] = limit.excess(f"it inflates to {table[place, _SIZE]} bytes,")
            else:
                packing = _OTHER_METHODS.get(method, f"method {method}")
                how = "encrypted" if method == _ENCRYPTED else f"packed by {packing}"
                causes[place] = FormatError(f"it is {how}; unpack the archive, and open the folder")
        lengths = table[:, _ROOM].copy()
        lengths[[*causes, *refused]] = 0
        offsets, facts = table[:, _OFFSET].copy(), table[:, _METHOD:].flatten()
        blobs, unread = self._extents(offsets, lengths, executor, facts)
        causes = unread | causes
        for place, cause in causes.items():
            name, offset = self._directory.names[rows[place]], table[place, _OFFSET]
            if isinstance(cause, FormatError):
                causes[place] = FormatError.of(
                    Fault(self.path, str(cause), f"{name} at byte {offset}")
                )
            elif isinstance(cause, OSError) and cause.strerror:
                causes[place] = OSError(cause.errno, cause.strerror, self.path)
        return blobs, causes | refused

    def _extents(
        self,
        offsets: Integers,
        lengths: Integers,
        executor: Executor,
        facts: Integers | None = None,
    ) -> Rows:
        """Bytes of the archive itself, or with their `facts`, the content of the members there."""
        if isinstance(self._outer, LocalStore):
            files = np.zeros_like(offsets)
            blobs, faults = self._file.read(executor.lane, files, offsets, lengths, facts)
            return blobs, native_causes(faults)
        ends = zip(offsets.tolist(), (offsets + lengths).tolist(), strict=True)
        blobs, causes = self._outer.read([FileRange(self.path, *pair) for pair in ends], executor)
        if facts is None:
            return blobs, causes
        blobs, faults = _native.unzip(executor.lane, blobs, facts)
        return blobs, native_causes(faults) | causes

    @cached_property
    def _file(self) -> _native.Shards:
        plain = np.zeros(2, np.int64), np.zeros(0, np.int64), np.zeros(0, np.uint8)
        return _native.Shards([self.path], *plain, versions=np.array(self._directory.version))


def _listed(path: str, outer: Store) -> dict[str, Array]:
    """The names and the table of an archive. Of members with one name the last counts."""
    size = outer.version(path)[0]
    try:
        with outer.open(path) as file, zipfile.ZipFile(file) as archive:
            infos = archive.infolist()
            file.seek(size - _END.size - len(archive.comment))
            _check_end(path, file.read(_END.size), len(infos))
        facts = [
            (
                info.header_offset,
                0,
                _ENCRYPTED if info.flag_bits & 1 else info.compress_type,
                info.compress_size,
                info.file_size,
                info.CRC,
                zlib.crc32(info.orig_filename.replace("\\", "/").encode()),
            )
            for info in infos
        ]
        table = np.array(facts, np.int64).reshape(-1, _NAME_CRC + 1)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        cause = f"no sound directory ends at byte {size} ({error})"
        message = f"{path} is cut short, damaged or no zip archive: {cause}"
        raise FormatError(message, faults=[Fault(path, cause)]) from None
    offsets = table[:, _OFFSET]
    is_false = (offsets < 0) | (offsets > size - table[:, _PACKED])
    is_false[np.argsort(offsets)[1:][np.diff(np.sort(offsets)) == 0]] = True
    if is_false.any():
        cause = "it lies outside the archive, or in the place of another member"
        raise FormatError.of(Fault(path, cause, infos[is_false.argmax()].filename))
    starts = np.sort(np.append(offsets, size))
    room = starts[np.searchsorted(starts[:-1], offsets, "right")] - offsets
    table[:, _ROOM] = np.minimum(room, _HEADER + 2 * 0xFFFF + table[:, _PACKED])
    rows = {_name_of(info, path): row for row, info in enumerate(infos)}
    names = sorted(filter(None, rows))
    text = "".join(name + "\0" for name in names).encode()
    return {"names": np.frombuffer(text, np.uint8), "table": table[[rows[n] for n in names]]}


def _check_end(path: str, end: bytes, found: int) -> None:
    """`zipfile` notices neither a split archive nor entries that damage has swallowed."""
    mark, part, count = _END.unpack(end)
    if mark != b"PK\5\6":  # something was appended
        return
    if 0 < part < 0xFFFF:
        remedy = "join them with `zip -s 0 set.zip --out whole.zip`"
        raise FormatError.of(Fault(path, f"it is the last of {part + 1} parts"), remedy=remedy)
    if count not in (found % 0x10000, 0xFFFF):
        raise zipfile.BadZipFile(f"it lists {found} of {count} members")


def _name_of(info: zipfile.ZipInfo, path: str) -> str:
    name = info.filename.replace("\\", "/")
    if not (info.flag_bits & 0x800 or name.isascii()):  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    if name != "/" and _LEAVING.search(name):
        raise FormatError.of(Fault(path, "its name leaves the archive", f"member {name!r}"))
    parts = [part for part in name.split("/") if part not in ("", ".")]
    return "/".join(parts) + "/" * (name.endswith("/") and bool(parts))
