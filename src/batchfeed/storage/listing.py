"""Finding files, here or in a store. Names that start with a dot are skipped at every depth."""

from __future__ import annotations

import errno
import fnmatch
import glob
import os
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from batchfeed.storage import access, urls
from batchfeed.storage.access import FOLDER, Status
from batchfeed.storage.urls import is_url

Path: TypeAlias = "str | os.PathLike[str]"

# What archivers and file servers leave beside real data, under names without a dot.
_LITTER = frozenset({"__MACOSX", "__pycache__", "@eaDir"})


def absolute(path: Path) -> str:
    """A path that stays right when the working directory changes."""
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"expected a path, not {path!r}")
    text = expanded(path)
    return urls.normal(text) if is_url(text) else os.path.abspath(text)


def expanded(path: Path) -> str:
    return os.path.expanduser(os.fspath(path).removeprefix("file://"))


# The functions of `os.path` that an address would mislead.


def _status(url: str) -> Status | None:
    view = access.current()
    try:
        return view.status(url)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        if view.has_found:  # to whoever may not list it, a bucket denies what it lacks
            return None
        raise


def exists(path: str) -> bool:
    return _status(path) is not None if is_url(path) else os.path.exists(path)


def isdir(path: str) -> bool:
    return _status(path) == FOLDER if is_url(path) else os.path.isdir(path)


def isfile(path: str) -> bool:
    return _status(path) not in (None, FOLDER) if is_url(path) else os.path.isfile(path)


def normpath(path: str) -> str:
    return urls.normal(path) if is_url(path) else os.path.normpath(path)


def relpath(path: str, start: str) -> str:
    if is_url(path) and is_url(start) and urls.split(path)[0] == urls.split(start)[0]:
        return os.path.relpath(urls.split(path)[1], urls.split(start)[1]) + urls.split(path)[2]
    return path if is_url(path) or is_url(start) else os.path.relpath(path, start)


def commonpath(paths: Iterable[str]) -> str:
    """Empty if they lie in different stores."""
    paths = list(paths)
    if not any(map(is_url, paths)):
        return os.path.commonpath(paths)
    origins = {urls.split(path)[0] if is_url(path) else "" for path in paths}
    if len(origins) > 1:
        return ""
    return origins.pop() + os.path.commonpath([urls.split(url)[1] for url in paths]).rstrip("/")


def look_at(paths: Iterable[str]) -> None:
    """Ask a store about many files at once, ahead of the questions about each."""
    access.current().statuses(list(filter(is_url, paths)))


def look_into(folders: Iterable[str]) -> None:
    """List many of a store's folders at once, ahead of the scans of each."""
    access.current().list_folders(filter(is_url, folders))


def not_found(reason: str, path: Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, reason, os.fspath(path))


def scan(folder: str) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in `folder`, each sorted."""
    folders: list[str] = []
    files: list[str] = []
    if is_url(folder):
        for name, status in access.current().entries(folder):
            if not name.startswith(".") and name not in _LITTER:
                (folders if status == FOLDER else files).append(name)
    else:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.name not in _LITTER:
                    (folders if entry.is_dir() else files).append(entry.name)
    folders.sort()
    files.sort()
    return folders, files


def has_extension(name: str, extensions: tuple[str, ...]) -> bool:
    return name.lower().endswith(extensions)


def walk(root: str, extensions: tuple[str, ...]) -> Iterator[str]:
    """Files under `root`, relative to it: folders sorted by path, then files by name.

    This is torchvision's order. Links are followed, except those that lead in a circle.
    """
    found = _remote_tree(root) if is_url(root) else _local_tree(root)
    for folder in sorted(found):
        prefix = os.path.join(folder, "")
        yield from (prefix + name for name in found.pop(folder) if has_extension(name, extensions))


def _remote_tree(root: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    level = [""]
    while level:
        look_into(os.path.join(root, folder) for folder in level)
        below = []
        for folder in level:
            folders, found[folder] = scan(os.path.join(root, folder))
            below += [os.path.join(folder, name) for name in folders]
        level = below
    return found


def _local_tree(root: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    pending: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
    while pending:
        folder, ancestors = pending.pop()
        status = os.stat(os.path.join(root, folder))
        identity = (status.st_dev, status.st_ino)
        if identity not in ancestors:
            folders, found[folder] = scan(os.path.join(root, folder))
            pending += [(os.path.join(folder, name), ancestors | {identity}) for name in folders]
    return found


def is_pattern(path: str) -> bool:
    name = urls.split(path)[1] if is_url(path) else path
    return glob.escape(name) != name and not exists(path)


def match(pattern: Path) -> list[str]:
    """The files that a glob matches, sorted. `**` stands for any depth."""
    if is_url(text := expanded(pattern)):
        url = urls.normal(text)
        return _remote_matches(url) if is_pattern(url) else list(filter(isfile, [url]))
    paths = (
        glob.iglob(text, recursive=True) if is_pattern(text) else filter(os.path.lexists, [text])
    )
    return sorted(os.path.abspath(path) for path in paths if not os.path.isdir(path))


def _remote_matches(pattern: str) -> list[str]:
    origin, path, _ = urls.split(pattern)
    *steps, last = (path + "/*" if path.endswith("/**") else path).split("/")[1:]
    folders = [origin]

    def matching(step: str, kind: int) -> list[str]:
        look_into(folders)
        return [
            f"{folder}/{name}"
            for folder in filter(_is_listed, folders)
            for name in scan(folder)[kind]
            if fnmatch.fnmatchcase(name, step)
        ]

    for step in steps:
        if step == "**":
            trees = ((top, _remote_tree(top)) for top in filter(_is_listed, folders))
            folders = [urls.normal(f"{top}/{inner}") for top, tree in trees for inner in tree]
        elif glob.escape(step) != step:
            folders = matching(step, 0)
        else:
            folders = [f"{folder}/{step}" for folder in folders]
    return sorted(set(matching(last, 1)))


def _is_listed(folder: str) -> bool:
    try:
        access.current().entries(folder)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
