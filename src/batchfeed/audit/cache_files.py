"""Telling batchfeed's files in the cache folder from anything else that lies there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_KIND = re.compile(r"[a-z]+(-[a-z]+)*-[0-9]+")
_ENTRY = re.compile(r"[0-9a-f]{32}")
_LOCK = re.compile(r"[0-9a-f]{32}\.lock")
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.[0-9a-f]{32}\.partial")
_MAGIC = b"batchfeed "


class CacheFile(NamedTuple):
    kind: str
    path: str
    size: int
    is_entry: bool  # and not a lock, or what an interrupted write left


def own_files(folder: str) -> Iterator[CacheFile]:
    """Those with batchfeed's names and content. Links inside the folder are never followed."""
    for kind in _entries(folder):
        if not (_KIND.fullmatch(kind.name) and kind.is_dir(follow_symlinks=False)):
            continue
        for file in _entries(kind.path):
            with suppress(OSError):  # another process may remove or replace it
                if file.is_file(follow_symlinks=False) and _is_own(file):
                    is_entry = bool(_ENTRY.fullmatch(file.name))
                    yield CacheFile(kind.name, file.path, file.stat().st_size, is_entry)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except FileNotFoundError:
        return []


def _is_own(file: os.DirEntry[str]) -> bool:
    if _ENTRY.fullmatch(file.name):
        with open(file.path, "rb") as opened:
            return opened.read(len(_MAGIC)) == _MAGIC
    if _LOCK.fullmatch(file.name):
        return file.stat().st_size == 0
    return bool(_PARTIAL.fullmatch(file.name))


def remove(files: list[CacheFile]) -> None:
    """Also removes the folders that this leaves empty."""
    for file in files:
        with suppress(FileNotFoundError):
            os.unlink(file.path)
    for folder in {os.path.dirname(file.path) for file in files}:
        with suppress(OSError):
            os.rmdir(folder)
