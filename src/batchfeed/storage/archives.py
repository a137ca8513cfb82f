"""Fetching an archive and unpacking it into a folder, once."""

from __future__ import annotations

import errno
import hashlib
import json
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from batchfeed.core import limits
from batchfeed.core.errors import DownloadError, FormatError
from batchfeed.core.progress import progress
from batchfeed.storage import access, listing, remote, urls
from batchfeed.storage.derived import atomic, exclusively
from batchfeed.storage.download import download

_RECORDS = ".batchfeed-fetch"
_VERSION = 1  # of the records
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_EXTENDING = (b"x", b"X", b"g", b"L", b"K")  # the types of tar headers that extend another
_LARGEST_EXTENSION = 16 << 20
_LONGEST_PATH = 4096
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


class Fetched(NamedTuple):
    files: int
    names: list[str]  # at the top of the folder
    was_there: bool


class _Member(NamedTuple):
    name: str
    kind: str  # "folder", "file", "link", "hard link" or "special file"
    target: str
    size: int  # as stated; no more than this is ever read
    open: Callable[[], IO[bytes] | None]


class _TarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """The hook that tarfile has for subclasses. It reads an extended header whole."""
        if self.type in _EXTENDING and self.size > _LARGEST_EXTENSION:
            raise tarfile.ReadError(f"an extended header claims {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


class _Room:
    """What an archive may still write: within the limit, and within the disk's free space."""

    def __init__(self, folder: str, archive: str) -> None:
        self._folder, self._archive = folder, archive
        self._limit, self._taken, self._free = limits.extracted(), 0, 0

    def take(self, size: int) -> None:
        self._taken += size
        self._limit.check(self._taken, f"{self._archive} unpacks to")
        if size > self._free:  # the disk is asked again only when its last answer is used up
            disk = shutil.disk_usage(self._folder)
            self._free = disk.free if disk.total else self._limit.most  # some mounts do not tell
        if size > self._free:
            reason = f"{self._archive} needs {size} more bytes, and the disk has {self._free} free"
            raise OSError(errno.ENOSPC, reason)
        self._free -= size


def fetch(
    url: str,
    folder: str,
    md5: str | None = None,
    unpack: bool = True,
    options: Mapping[str, Any] | None = None,
) -> Fetched:
    """Of several processes that ask at once, one does the work and the others wait for it.

    Nothing enters `folder` before the whole archive has been unpacked beside it and checked.
    """
    url, folder = listing.absolute(url), listing.absolute(folder)
    if urls.is_url(folder):
        raise ValueError(f"the folder must be a local one, not {folder}")
    address = "".join(urls.split(url)[:2]) if urls.is_url(url) else url
    name = os.path.basename(unquote(address) if urls.is_web(url) else address)
    if name in ("", os.curdir, os.pardir):
        raise ValueError(f"{url} does not name a file")
    # A signed address is another one each time, so a query counts only where it names the file.
    identity = address if "." in name else url
    digest = hashlib.blake2b(os.fsencode(f"{unpack} {identity}"), digest_size=8).hexdigest()
    work = os.path.join(folder, _RECORDS, digest)
    os.makedirs(os.path.dirname(work), exist_ok=True)
    with exclusively(os.path.join(folder, _RECORDS, "lock")):
        if (done := _earlier(work + ".json", folder, md5)) is not None:
            return done
        shutil.rmtree(work, ignore_errors=True)  # what a process that was killed left
        os.makedirs(staged := os.path.join(work, "content"))
        try:
            path = os.path.join(work, "copy", name) if urls.is_url(url) else url
            found = _obtain(url, path, options)
            if md5 is not None and found != md5:
                raise DownloadError(f"the MD5 checksum of {url} is {found}, not {md5}")
            if unpack and (members := _members_of(path)) is not None:
                _unpack(members, staged, name)
            else:
                (shutil.copyfile if path == url else os.rename)(path, os.path.join(staged, name))
            names, files = sorted(os.listdir(staged)), sum(len(f) for _, _, f in os.walk(staged))
            for source, target in list(_moves(staged, folder, name)):
                os.replace(source, target)
        finally:
            shutil.rmtree(work, ignore_errors=True)
        record = {"version": _VERSION, "url": address, "md5": found, "files": files, "names": names}
        with atomic(work + ".json") as file:
            file.write(json.dumps(record).encode())
    return Fetched(files, names, False)


def _earlier(path: str, folder: str, md5: str | None) -> Fetched | None:
    with suppress(OSError, ValueError, KeyError, TypeError), open(path, "rb") as file:
        record = json.load(file)
        is_there = all(os.path.lexists(os.path.join(folder, name)) for name in record["names"])
        if record["version"] == _VERSION and md5 in (None, record["md5"]) and is_there:
            return Fetched(record["files"], record["names"], True)
    return None


def _obtain(url: str, path: str, options: Mapping[str, Any] | None) -> str:
    """Gives the MD5 sum of what is then at `path`."""
    if urls.is_web(url) and not options:  # which needs no extra
        download([url], path)
    elif urls.is_url(url):
        os.makedirs(os.path.dirname(path))
        with open(path, "wb") as copy:
            remote.copy(access.given(options), url, copy)
    digest = hashlib.md5(usedforsecurity=False)
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _members_of(path: str) -> Iterator[_Member] | None:
    """A name decides where it can: `.npz` and `.xlsx` files are zip files too."""
    is_nameless = "." not in os.path.basename(path)
    if listing.has_extension(path, _TARS) or (is_nameless and _is_tar(path)):
        return _tar_members(path)
    if listing.has_extension(path, (".zip",)) or (is_nameless and zipfile.is_zipfile(path)):
        return _zip_members(path)
    return None


def _is_tar(path: str) -> bool:
    with suppress(tarfile.TarError), tarfile.open(path, tarinfo=_TarInfo):
        return True
    return False


def _tar_members(path: str) -> Iterator[_Member]:
    kinds = {tarfile.DIRTYPE: "folder", tarfile.SYMTYPE: "link", tarfile.LNKTYPE: "hard link"}
    with tarfile.open(path, tarinfo=_TarInfo) as archive:
        for info in archive:
            kind = "file" if info.isfile() else kinds.get(info.type, "special file")
            yield _Member(
                info.name, kind, info.linkname, info.size, partial(archive.extractfile, info)
            )
        # tarfile takes a cut or a damaged header for the end, and skips gzip's checksum.
        content: Any = archive.fileobj
        content.seek(archive.offset)
        if content.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no member and no end mark at byte {archive.offset}")
        while content.read(1 << 20):
            pass


def _zip_members(path: str) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            name = info.filename.replace("\\", "/")
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            kind = "folder" if name.endswith("/") else "link" if is_link else "file"
            target = ""
            if is_link:
                with archive.open(info) as link:
                    target = os.fsdecode(link.read(_LONGEST_PATH))
            yield _Member(name, kind, target, info.file_size, partial(archive.open, info))


def _unpack(members: Iterator[_Member], root: str, archive: str) -> None:
    """Links are made last, so that nothing is ever written through one."""
    root = os.path.realpath(root)

    def inside(path: str, name: str) -> str:
        if os.path.commonpath([root, path := os.path.realpath(path)]) != root:
            raise FormatError(f"{archive} is refused: its member {name!r} leads out of the folder")
        if os.path.relpath(path, root).split(os.sep)[0] == _RECORDS:
            raise FormatError(f"{archive} is refused: its member {name!r} has a reserved name")
        return path

    links: dict[str, _Member] = {}
    room = _Room(root, archive)
    try:
        with progress(None, f"files of {archive}") as advance:
            for member in members:
                path = inside(os.path.join(root, member.name), member.name)
                if member.kind == "special file":
                    raise FormatError(f"{archive} is refused: {member.name!r} is a special file")
                os.makedirs(
                    path if member.kind == "folder" else os.path.dirname(path), exist_ok=True
                )
                if member.kind == "link":
                    links[path] = member
                elif member.kind == "hard link":
                    original = inside(os.path.join(root, member.target), member.name)
                    room.take(os.path.getsize(original))
                    shutil.copyfile(original, path)
                elif member.kind == "file" and (content := member.open()):
                    with content, open(path, "wb") as file:
                        room.take(member.size)
                        shutil.copyfileobj(content, file, 1 << 20)
                advance(1)
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise FormatError(f"{archive} is cut short, damaged or no archive: {error}") from error
    for path, member in links.items():
        os.symlink(member.target, path)
    for path, member in links.items():
        inside(path, member.name)


def _moves(source: str, target: str, archive: str) -> Iterator[tuple[str, str]]:
    """The renamings that merge one folder into another, as the VOC archives need."""
    for entry in list(os.scandir(source)):
        path, is_folder = os.path.join(target, entry.name), entry.is_dir(follow_symlinks=False)
        if not os.path.lexists(path):
            yield entry.path, path
        elif is_folder != stat.S_ISDIR(os.lstat(path).st_mode):
            what = "link" if os.path.islink(path) else "file" if is_folder else "folder"
            raise FormatError(f"{archive} is refused: the {what} {path} is in its way")
        elif is_folder:
            yield from _moves(entry.path, path, archive)
        else:
            yield entry.path, path
