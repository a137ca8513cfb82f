"""Telling batchfeed's files in the cache folder from anything else that lies there."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from batchfeed.sources.records.tfrecord import starts_with_record

_FOLDER = re.compile(r"[a-z]+(-[a-z]+)*-[0-9]+|remote-[0-9]+/[0-9a-f]{2}")
_ENTRY = re.compile(r"[0-9a-f]{32}")
_MAGIC = re.compile(rb"batchfeed |PK.{28}batchfeed", re.DOTALL)  # the second starts an .npz file
_LEDGER_BYTES = 2048


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(40)


# The form of each path inside the cache folder, and a test of the content that goes with it.
_FORMS: dict[str, Callable[[str], bool]] = {
    r"[^/]+/[0-9a-f]{32}": lambda path: bool(_MAGIC.match(_head(path))),
    r"[^/]+/[0-9a-f]{32}\.lock": lambda path: not _head(path),
    r"[^/]+/\.[0-9a-f]{32}\.[0-9a-f]{32}\.partial": lambda path: True,
    r"remote-\d+/([0-9a-f]{2})/\1[0-9a-f]{30}": lambda path: starts_with_record(_head(path)),
    r"remote-\d+/ledger": lambda path: os.path.getsize(path) == _LEDGER_BYTES,
}


class CacheFile(NamedTuple):
    kind: str
    path: str
    size: int
    is_entry: bool  # and not a lock, a ledger, or what an interrupted write left


def own_files(folder: str, inside: str = "") -> Iterator[CacheFile]:
    """Those with batchfeed's names and content. Links inside the folder are never followed."""
    with suppress(FileNotFoundError):
        for entry in sorted(os.scandir(os.path.join(folder, inside)), key=lambda one: one.name):
            name = inside + entry.name
            if entry.is_dir(follow_symlinks=False) and _FOLDER.fullmatch(name):
                yield from own_files(folder, f"{name}/")
            elif entry.is_file(follow_symlinks=False):
                tests = (test for form, test in _FORMS.items() if re.fullmatch(form, name))
                kind, is_entry = name.partition("/")[0], bool(_ENTRY.fullmatch(entry.name))
                with suppress(OSError):  # another process may remove or replace it
                    if any(test(entry.path) for test in tests):
                        yield CacheFile(kind, entry.path, entry.stat().st_size, is_entry)


def remove(files: list[CacheFile]) -> None:
    """Also removes the folders that this leaves empty."""
    for file in files:
        with suppress(FileNotFoundError):
            os.unlink(file.path)
    for folder in sorted({os.path.dirname(file.path) for file in files}, reverse=True):
        with suppress(OSError):
            os.rmdir(folder)
