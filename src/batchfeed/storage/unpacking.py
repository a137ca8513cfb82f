"""Unpacking tar and zip files within the limits. Nothing may lead out of the folder."""

from __future__ import annotations

import bz2
import errno
import gzip
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.core.progress import progress
from batchfeed.storage.listing import has_extension

Members = Iterator[tuple[tarfile.TarInfo, Callable[[str], object]]]  # and how to extract each

_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_COMPRESSIONS: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_LARGEST_HEADER = (16 << 20) + 4096  # with its extensions
_LONGEST_PATH = 4096
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


def members_of(path: str) -> Members | None:
    """An archive's members, or None if it is none. The extension decides: `.npz` is not one."""
    is_nameless = "." not in os.path.basename(path)
    if has_extension(path, (".zip",)):
        return _zip_members(path)
    if has_extension(path, _TARS):
        return _tar_members(path)
    with suppress(*_DAMAGE, OSError):
        if is_nameless and next(_tar_members(path), None):
            return _tar_members(path)
    return _zip_members(path) if is_nameless and zipfile.is_zipfile(path) else None


class _TarStream:
    """A tar's content. It bounds what is read for a header, and notes the last bytes read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.allowance, self.last = _LARGEST_HEADER, b""

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if self.allowance < 0:
            raise tarfile.ReadError(f"an extended header claims {size} bytes")
        self.last = self._file.read(size)
        return self.last


def _tar_members(path: str) -> Members:
    with open(path, "rb") as file:
        opener = _COMPRESSIONS.get(file.read(3), open)
    with opener(path, "rb") as file:
        stream: Any = _TarStream(file)
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            # Debian 12's Python has no filters, which is why `unpack` judges each member too.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            for member in archive:
                stream.allowance = 1 << 62
                yield member, partial(archive.extract, member, set_attrs=False)
                stream.allowance = _LARGEST_HEADER
        # tarfile takes a cut or a damaged header for the end, and skips gzip's checksum.
        if stream.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no member and no end mark before byte {file.tell()}")
        while file.read(1 << 20):
            pass


def _zip_members(path: str) -> Members:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            info.filename = info.filename.replace("\\", "/")
            member = tarfile.TarInfo(info.filename)
            member.size = info.file_size
            if stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as link:
                    member.linkname = os.fsdecode(link.read(_LONGEST_PATH))
                member.type = tarfile.SYMTYPE
            yield member, partial(archive.extract, info)


def _check_member(member: tarfile.TarInfo, root: str, archive: str) -> None:
    refused = f"{archive} is refused: its member {member.name!r}"
    if member.isdev():
        raise FormatError(f"{refused} is a special file")
    paths = [member.name]
    if member.issym() or member.islnk():
        folder = os.path.dirname(os.path.normpath(member.name)) if member.issym() else ""
        paths.append(os.path.join(folder, member.linkname))
    for path in paths:
        real = os.path.realpath(os.path.join(root, path))
        if os.path.isabs(path) or os.path.commonpath([root, real]) != root:
            raise FormatError(f"{refused} leads out of the folder")


def unpack(members: Members, root: str, name: str) -> None:
    """Extract the archive called `name` into an empty folder. An error leaves a part there."""
    root, links = os.path.realpath(root), {}
    limit, total, free = limits.extracted(), 0, 0
    try:
        with progress(None, f"files of {name}") as advance:
            for member, extract in members:
                _check_member(member, root, name)
                if member.issym():  # made last, so that nothing is ever written through one
                    links[path := os.path.normpath(os.path.join(root, member.name))] = member
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    continue
                is_copy = member.islnk()
                size = (
                    os.path.getsize(os.path.join(root, member.linkname)) if is_copy else member.size
                )
                limit.check(total := total + size, f"{name} unpacks to")
                if size > free:  # the disk is asked again only when its last answer is used up
                    disk = shutil.disk_usage(root)
                    free = disk.free if disk.total else limit.most  # some mounts do not tell
                if size > free:
                    reason = f"{name} needs {size} more bytes, and the disk has {free} free"
                    raise OSError(errno.ENOSPC, reason)
                free -= size
                extract(root)
                advance(1)
        for path, member in links.items():
            os.symlink(member.linkname, path)
        for member in links.values():  # a link may lead out through another
            _check_member(member, root, name)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise FormatError(f"{name} is cut short, damaged or no archive: {error}") from error
