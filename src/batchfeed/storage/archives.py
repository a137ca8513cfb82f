"""Fetching an archive and unpacking it into a folder, once."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from batchfeed.core.errors import FormatError
from batchfeed.storage import listing, stores, unpacking, urls
from batchfeed.storage.derived import atomic, exclusively
from batchfeed.storage.download import PUBLIC, checked_md5, copy_checked

_RECORDS = ".batchfeed-fetch"
_VERSION = 1  # of the records


class Fetched(NamedTuple):
    files: int
    names: list[str]  # at the top of the folder
    was_there: bool


def fetch(
    url: str,
    folder: str,
    md5: str | None = None,
    unpack: bool = True,
    options: stores.StorageOptions = None,
) -> Fetched:
    """Download a file or an archive into `folder`, unless an earlier call has done so.

    Nothing enters `folder` before the whole archive has been unpacked beside it and checked. Of
    several processes that ask at once, one does the work and the others wait for it.
    """
    with stores.opening(options or (PUBLIC if urls.is_web(url) else None)) as store:
        url, folder = listing.absolute(url), listing.absolute(folder)
        if urls.is_url(folder):
            raise ValueError(f"the folder must be a local one, not {folder}")
        name = os.path.basename(unquote(urls.split(url)[1]) if urls.is_web(url) else url)
        if name in ("", os.curdir, os.pardir):
            raise ValueError(f"{url} does not name a file")
        identity = os.fsencode(f"{unpack} {url}{store.secrets.selector(url)}")
        work = os.path.join(folder, _RECORDS, hashlib.blake2b(identity, digest_size=8).hexdigest())
        os.makedirs(os.path.dirname(work), exist_ok=True)
        with exclusively(os.path.join(folder, _RECORDS, "lock")):
            if (done := _earlier(work + ".json", folder, md5)) is not None:
                return done
            shutil.rmtree(work, ignore_errors=True)  # what a process that was killed left
            try:
                staged, md5 = _stage(url, name, work, md5, unpack)
                names = sorted(os.listdir(staged))
                if _RECORDS in names:
                    raise FormatError(f"{name} is refused: it holds the reserved name {_RECORDS}")
                files = sum(len(own) for _, _, own in os.walk(staged))
                for source, target in list(_moves(staged, folder, name)):
                    os.replace(source, target)
            finally:
                shutil.rmtree(work, ignore_errors=True)
            record = {"version": _VERSION, "url": url, "md5": md5, "files": files, "names": names}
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


def _stage(url: str, name: str, work: str, md5: str | None, unpack: bool) -> tuple[str, str]:
    """Download and unpack a file under `work`. Returns the content's folder and the MD5 sum."""
    os.makedirs(staged := os.path.join(work, "content"))
    if urls.is_url(path := url):
        os.mkdir(os.path.join(work, "copy"))
        with open(path := os.path.join(work, "copy", name), "wb") as file:
            md5 = copy_checked(url, file, md5)
    else:
        md5 = checked_md5(path, md5)
    if unpack and (members := unpacking.members_of(path)) is not None:
        unpacking.unpack(members, staged, name)
    else:
        (shutil.copyfile if path == url else os.rename)(path, os.path.join(staged, name))
    return staged, md5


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
