"""Expanding patterns such as `train-{000..127}.tar` and `train@128` to the paths of shards."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from batchfeed.storage import listing, urls
from batchfeed.storage.listing import Path

_BRACES = re.compile(r"\{([^{}]*(?:,|\.\.)[^{}]*)\}")
_RANGE = re.compile(r"([0-9]+)\.\.([0-9]+)")
_OUTER_COMMA = re.compile(r",(?![^{}]*\})")
_COUNTED = re.compile(r"(.+)@([0-9]+|\*)(\.[^/]*)?")


def shard_paths(pattern: Path | Iterable[Path]) -> list[str]:
    """The files that a pattern names. Each of its parts must name at least one.

    A part is a path, a glob (sorted), `name@N` for `name-00000-of-0000N` and on, or holds braces
    such as `{000..127}` or `{a,b}`. Parts come in a list or between commas, and keep their order.
    """
    if isinstance(pattern, (str, os.PathLike)):
        return list(_paths(listing.expanded(pattern)))
    if isinstance(pattern, bytes) or not isinstance(pattern, Iterable):
        raise TypeError(f"expected a path, a pattern or a list of them, not {type(pattern)}")
    parts = list(pattern)
    listing.look_at(listing.expanded(part) for part in parts if isinstance(part, str))
    if not (paths := [path for part in parts for path in shard_paths(part)]):
        raise ValueError("the list of shards is empty")
    return paths


def _paths(text: str) -> Iterator[str]:
    text = os.path.expanduser(text.removeprefix("file://"))
    # Asked for an address with braces, or for several, a web server may well answer with a refusal.
    is_literal = not (urls.is_web(text) and _BRACES.search(text)) and text.count("://") < 2
    if is_literal and listing.isdir(text):
        raise IsADirectoryError(f"{text} is a folder; name its shards with a glob, or use bf.open")
    if is_literal and listing.exists(text):  # a name may hold any of the special signs
        yield listing.absolute(text)
    elif len(parts := _OUTER_COMMA.split(text)) > 1 and not _in_folder_with_comma(text):
        if not (parts := [part.strip() for part in parts if part.strip()]):
            raise listing.not_found("No such file", text)
        yield from _all_paths(parts)
    elif braces := _BRACES.search(text):
        before, after = text[: braces.start()], text[braces.end() :]
        yield from _all_paths(before + option + after for option in _options(braces[1]))
    elif (counted := _COUNTED.fullmatch(text)) and counted[2] == "*":
        yield from _paths(f"{counted[1]}-[0-9]*-of-[0-9]*{counted[3] or ''}")
    elif counted and (count := int(counted[2])):
        ending = f"-of-{count:05}{counted[3] or ''}"
        yield from _all_paths(f"{counted[1]}-{number:05}{ending}" for number in range(count))
    elif found := listing.match(text):
        yield from found
    else:
        raise listing.not_found("No such file", text)


def _all_paths(texts: Iterable[str]) -> Iterator[str]:
    remaining = iter(texts)
    while some := list(islice(remaining, 256)):  # a mistyped range may be endless
        listing.look_at(some)
        for text in some:
            yield from _paths(text)


def _in_folder_with_comma(text: str) -> bool:
    folder, name = os.path.split(text)
    return listing.isdir(folder) and not _OUTER_COMMA.search(name)


def _options(inside: str) -> Iterator[str]:
    if not (ends := _RANGE.fullmatch(inside)):
        yield from inside.split(",")
        return
    first, last = int(ends[1]), int(ends[2])
    width = max(len(end) if end.startswith("0") else 0 for end in ends.groups())
    step = 1 if first <= last else -1
    yield from (f"{number:0{width}}" for number in range(first, last + step, step))
