"""A first look at a path, from which openers recognise their formats."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from batchfeed.sources.base import Source
from batchfeed.storage import listing
from batchfeed.storage.listing import Path
from batchfeed.storage.shard_names import shard_paths


@dataclass
class Look:
    """What a path holds: a folder's entries by name, or the files that it or its glob names."""

    path: str
    is_folder: bool
    files: list[str]
    folders: list[str] = field(default_factory=list)

    @classmethod
    def at(cls, path: Path) -> Look:
        if path == "":  # as from a variable that is not set; it must not mean the working folder
            raise listing.not_found("The path is empty", path)
        absolute = listing.absolute(path)
        if listing.isdir(absolute):
            folders, files = listing.scan(absolute)
            if not folders and not files:
                raise listing.not_found("The folder is empty", path)
            return cls(absolute, True, files, folders)
        return cls(os.fspath(path), False, listing.match(path) or shard_paths(path))

    def __str__(self) -> str:
        parts = []
        for noun, names in (("folder", self.folders), ("file", self.files)):
            if names:
                shown = ", ".join(map(os.path.basename, names[:4])) + ", ..." * (len(names) > 4)
                parts.append(f"{len(names)} {noun}{'s' * (len(names) > 1)} ({shown})")
        return " and ".join(parts)


# Takes a look and the options of `bf.open`, and gives None unless it recognises the format.
Opener = Callable[[Look, dict[str, Any]], Source | None]


SPLIT_FOLDER = re.compile(r"train(?:ing)?|val(?:id|idation)?|test(?:ing)?", re.IGNORECASE)


def are_splits(folders: Collection[str]) -> bool:
    """Whether these are the names of splits, which must not be taken for classes."""
    return bool(folders) and all(map(SPLIT_FOLDER.fullmatch, folders))
