"""Finding files, on any store. Names that start with a dot are skipped at every depth."""

from __future__ import annotations

import errno
import fnmatch
import glob
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from batchfeed.storage import urls
from batchfeed.storage.stores import is_remote, remote_store, store_of
from batchfeed.storage.urls import is_url
from batchfeed.storage.zips import ZipStore

Path: TypeAlias = "str | os.PathLike[str]"

# What archivers and file servers leave beside real data, under names without a dot.
_LITTER = frozenset({"__MACOSX", "__pycache__", "@eaDir"})
_ONE_SLASH = re.compile(r"^(https?:/)(?!/)")  # as pathlib leaves an address


def absolute(path: Path) -> str:
    """A path or address as `expanded` gives it, made absolute and normal."""
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(urls.redacted(f"expected a path, not {path!r}"))
    text = expanded(path)
    return urls.normal(text) if is_url(text) else os.path.abspath(text)


def expanded(path: Path) -> str:
    """A user's path with `~` expanded, or an address less its secrets, which its store keeps."""
    text = os.path.expanduser(os.fspath(path).removeprefix("file://"))
    if ":/" not in text:
        return text
    store, text = remote_store(), _ONE_SLASH.sub(r"\1/", text)
    if "?" in text and is_url(text) and "?" not in (address := store.address(text)):
        return address  # the mark is in a listed name, and starts no query
    return store.secrets.take(text)


def not_found(reason: str, path: Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, reason, urls.redacted(os.fspath(path)))


def has_extension(name: str, extensions: tuple[str, ...]) -> bool:
    return name.lower().endswith(extensions)


def extensions_of(names: list[str]) -> set[str]:
    """The extensions that occur, in lower case. A name without one counts with its last letter."""
    usual = os.path.splitext(names[len(names) // 2])[1] if names else ""
    if usual and ("\0".join(names) + "\0").count(usual + "\0") == len(names):
        return {usual.lower()}
    return set(map(str.lower, {name[name.rfind(".") :] for name in names}))


def with_extension(
    names: list[str], extensions: tuple[str, ...], present: set[str] | None = None
) -> list[str]:
    """The names that have one of the extensions. `present` is `extensions_of(names)`, if known."""
    present = extensions_of(names) if present is None else present
    if all(one.endswith(extensions) for one in present):
        return names
    if not any(one.endswith(e) or e.endswith(one) for one in present for e in extensions):
        return []
    return [name for name in names if name.lower().endswith(extensions)]


# Versions of the functions of `os.path` that also work on addresses and inside archives.


def exists(path: str) -> bool:
    return store_of(path).kind(path) is not None


def isdir(path: str) -> bool:
    return store_of(path).kind(path) == "folder"


def isfile(path: str) -> bool:
    return store_of(path).kind(path) == "file" or is_archive(path)


def is_archive(path: str) -> bool:
    """Whether a path is a zip, which is a file and a folder at once."""
    return isinstance(store := store_of(path), ZipStore) and store.path == path


def looked_through(folder: str) -> str:
    """The folder itself, or the top folder of an archive that holds nothing else."""
    if is_archive(folder):
        folders, files = scan(folder)
        if len(folders) == 1 and not files:
            return os.path.join(folder, folders[0])
    return folder


def normpath(path: str) -> str:
    return urls.normal(path) if is_url(path) else os.path.normpath(path)


def relpath(path: str, start: str) -> str:
    if is_url(path) and is_url(start) and urls.split(path)[0] == urls.split(start)[0]:
        return os.path.relpath(urls.split(path)[1], urls.split(start)[1]) + urls.split(path)[2]
    return path if is_url(path) or is_url(start) else os.path.relpath(path, start)


def commonpath(paths: Iterable[str]) -> str:
    """The longest folder that holds all the paths; "" if they lie on different hosts."""
    paths = list(paths)
    if not any(map(is_url, paths)):
        return os.path.commonpath(paths)
    origins = {urls.split(path)[0] if is_url(path) else "" for path in paths}
    if len(origins) > 1:
        return ""
    return origins.pop() + os.path.commonpath([urls.split(url)[1] for url in paths]).rstrip("/")


def look_at(paths: Iterable[str]) -> None:
    """Fetch the status of many remote files at once, so that asking about each is quick."""
    if addresses := list(filter(is_remote, paths)):
        remote_store().look_at(addresses)


def look_into(folders: Iterable[str]) -> None:
    """List many remote folders at once, so that a later `scan` of each is quick."""
    if addresses := list(filter(is_remote, folders)):
        remote_store().look_into(addresses)


def scan(folder: str) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in `folder`, each sorted."""
    folders, files, _ = store_of(folder).contents(folder)
    return _visible(folders), _visible(files)


def _visible(names: list[str]) -> list[str]:
    names = sorted(names)
    for first, after in ((".", "/"), *((name, name + "\0") for name in _LITTER)):
        del names[bisect_left(names, first) : bisect_left(names, after)]
    return names


def walk(root: str, extensions: tuple[str, ...]) -> list[str]:
    """Files under `root`, relative to it: folders sorted by path, then files by name.

    This is torchvision's order. Links are followed, but no folder is visited twice.
    """
    found, names = _tree(root), list[str]()
    for folder in sorted(found):
        own, prefix = with_extension(found.pop(folder), extensions), os.path.join(folder, "")
        names += [prefix + name for name in own] if prefix else own
    return names


def _tree(root: str) -> dict[str, list[str]]:
    """The files in each folder. Links come last, so a folder has its real name if it has one."""
    store, found, seen, is_linked = store_of(root), {}, set(), False
    level, links = [""], list[str]()
    while level:
        store.look_into(paths := [os.path.join(root, folder) for folder in level])
        below: list[str] = []
        for folder, path in zip(level, paths, strict=True):
            if (identity := store.identity(path)) is None or (is_linked and identity in seen):
                continue
            seen.add(identity)
            contents = store.contents(path)
            found[folder] = _visible(contents.files)
            for name in _visible(contents.folders):
                (links if name in contents.links else below).append(os.path.join(folder, name))
        if not (level := below):
            level, links, is_linked = links, [], True
    return found


def match(pattern: Path) -> list[str]:
    """The files that a glob matches, sorted. `**` stands for any depth."""
    if is_url(text := expanded(pattern)):
        top, path, _ = urls.split(text := urls.normal(text))
    else:
        top, path = "/" if os.path.isabs(text) else os.getcwd(), text
    if glob.escape(path) == path or exists(text):
        return _files_among(
            [normpath(text) if is_url(text) else os.path.abspath(text)] * bool(text)
        )
    *steps, last = (path + "/*" if path.rpartition("/")[2] == "**" else path).split("/")
    folders = [top]
    for step in filter(None, steps):
        if step == "**":
            trees = {folder: _tree(folder) for folder in _listable(folders)}
            folders = [os.path.join(top, inner) for top, tree in trees.items() for inner in tree]
        elif glob.escape(step) != step:
            folders = _matching(folders, step, 0)
        else:
            folders = [os.path.join(folder, step) for folder in folders]
    folders = list(dict.fromkeys(map(normpath, folders)))
    if glob.escape(last) == last:
        return sorted(_files_among([os.path.join(folder, last) for folder in folders]))
    return sorted(_matching(folders, last, 1))


def _files_among(paths: list[str]) -> list[str]:
    """The paths that are files. A broken link counts, so that its sample fails and is not lost."""
    look_at(paths)
    return [path for path in paths if isfile(path) or (os.path.lexists(path) and not isdir(path))]


def _matching(folders: list[str], pattern: str, which: int) -> list[str]:
    """The paths of the folders (0) or files (1) in `folders` whose names match."""
    found = []
    for folder in _listable(folders):
        names, prefix = scan(folder)[which], os.path.join(folder, "")
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        found += [prefix + name for name in matches]
    return found


def _listable(folders: list[str]) -> Iterator[str]:
    look_into(folders)
    for folder in folders:
        try:
            if scan(folder) if is_url(folder) else isdir(folder):
                yield folder
        except (FileNotFoundError, NotADirectoryError):
            pass
