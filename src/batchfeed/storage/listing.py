"""Finding files. Names that start with a dot are skipped at every depth."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Iterator
from typing import TypeAlias

Path: TypeAlias = "str | os.PathLike[str]"

# What archivers and file servers leave beside real data, under names without a dot.
_LITTER = frozenset({"__MACOSX", "__pycache__", "@eaDir"})


def absolute(path: Path) -> str:
    """A path that stays right when the working directory changes."""
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"expected a path, not {path!r}")
    return os.path.abspath(os.path.expanduser(os.fspath(path)))


def not_found(reason: str, path: Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, reason, os.fspath(path))


def scan(folder: str) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in `folder`, each sorted."""
    folders: list[str] = []
    files: list[str] = []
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
    found: dict[str, list[str]] = {}
    pending: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
    while pending:
        folder, ancestors = pending.pop()
        status = os.stat(os.path.join(root, folder))
        identity = (status.st_dev, status.st_ino)
        if identity not in ancestors:
            folders, found[folder] = scan(os.path.join(root, folder))
            pending += [(os.path.join(folder, name), ancestors | {identity}) for name in folders]
    for folder in sorted(found):
        prefix = os.path.join(folder, "")
        yield from (prefix + name for name in found.pop(folder) if has_extension(name, extensions))


def is_pattern(path: str) -> bool:
    return glob.escape(path) != path and not os.path.exists(path)


def match(pattern: Path) -> list[str]:
    """The files that a glob matches, sorted. `**` stands for any depth."""
    text = os.path.expanduser(os.fspath(pattern))
    paths = (
        glob.iglob(text, recursive=True) if is_pattern(text) else filter(os.path.lexists, [text])
    )
    return sorted(os.path.abspath(path) for path in paths if not os.path.isdir(path))
