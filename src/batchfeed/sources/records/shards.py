"""Finding the shards of a set, and noticing from their names that some are missing or left over."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from batchfeed.core.errors import Fault, FormatError
from batchfeed.storage.listing import Path, expanded
from batchfeed.storage.shard_names import shard_paths

COUNTED = re.compile(r"(.*?)([0-9]{1,6})([-_]of[-_]([0-9]{1,6}))(?![0-9])(.*)")
_NUMBERED = re.compile(r"(.*?)([0-9]+)([^0-9]*)")
_WILDCARD = re.compile(r"[*?[]")
FOR_A_PART = "to read only the shards that are there, give their paths to the source as a list"


@dataclass(eq=False)
class ShardList:
    """The paths of shards, and the globs by which they were found, without their folders.

    It keeps what has been found out about them, as they may be a hundred thousand.
    """

    paths: list[str]
    globs: list[str]
    is_complete: bool = False
    indexes: dict[Any, Any] = field(default_factory=dict)  # by the options that shape them


Pattern: TypeAlias = "Path | Iterable[Path] | ShardList"


def find_shards(pattern: Pattern) -> ShardList:
    """Raises if a glob would have matched a shard that the names of the others call for.

    Shards that are named one by one, or with braces, are taken to be meant.
    """
    if not isinstance(pattern, ShardList):
        parts = list(pattern) if isinstance(pattern, Iterator) else pattern
        pattern = ShardList(shard_paths(parts), globs_in(parts))

    if pattern.is_complete:
        return pattern
    globs = pattern.globs

    def is_wanted(path: str) -> bool:
        return "*" in globs or any(fnmatchcase(path.rpartition("/")[2], glob) for glob in globs)

    paths = list(dict.fromkeys(filter(is_wanted, pattern.paths)))
    if missing := list(filter(is_wanted, [*_short_of_count(paths), *_gaps(paths)])):
        cause = "this shard is missing, going by the names of the others"
        faults = [Fault(path, cause, kind="missing") for path in missing]
        raise FormatError.of(*faults, remedy=FOR_A_PART)
    pattern.is_complete = True
    return pattern


def globs_in(pattern: Path | Iterable[Path]) -> list[str]:
    parts = [pattern] if isinstance(pattern, (str, os.PathLike)) else pattern
    texts = map(expanded, filter(_WILDCARD.search, map(str, parts)))  # without a URL's query
    names = (os.path.basename(one.strip()) for text in texts for one in text.split(","))
    return [name.replace("@*", "-*") for name in filter(_WILDCARD.search, names)]


def _short_of_count(paths: list[str]) -> Iterator[str]:
    """The shards that names like train-00003-of-00128 call for. They may lie in several folders."""
    seen: dict[tuple[str, str, int], str] = {}
    sets: dict[tuple[str, int], list[tuple[str, re.Match[str]]]] = {}
    for folder, name in (os.path.split(path) for path in paths if "of" in path):
        if parts := COUNTED.fullmatch(name):
            if (twin := seen.setdefault((folder, parts[1], int(parts[2])), name)) != name:
                fault = Fault(os.path.join(folder, name), f"{twin} has the same number")
                raise FormatError.of(fault, remedy="delete the stale shards, or narrow the glob")
            sets.setdefault((parts[1], int(parts[4])), []).append((folder, parts))
    for (_, count), shards in sets.items():
        found = Counter(int(parts[2]) for _, parts in shards)
        first, copies = int(count in found and 0 not in found), max(found.values())
        folder, parts = shards[-1]
        for number in (n for n in range(first, first + count) if found[n] < copies):
            yield os.path.join(folder, f"{parts[1]}{number:0{len(parts[2])}}{parts[3]}{parts[5]}")


def _gaps(paths: list[str]) -> Iterator[str]:
    """The holes in runs like 000.tar, 001.tar, 003.tar. Years and sizes make no run."""
    runs: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        folder, slash, name = path.rpartition("/")
        if not ("of" in name and COUNTED.fullmatch(name)) and (parts := _NUMBERED.fullmatch(name)):
            runs.setdefault((folder + slash + parts[1], parts[3]), []).append(parts[2])
    for (start, end), digits in runs.items():
        numbers = set(map(int, digits))
        low, high = min(numbers), max(numbers)
        width = max(len(one) if one.startswith("0") else 0 for one in digits)
        signs = (low <= 1, width > 1 and high < 100_000, high - low < 2 * len(numbers))
        if sum(signs) > 1:
            yield from (f"{start}{n:0{width}}{end}" for n in range(low, high) if n not in numbers)
