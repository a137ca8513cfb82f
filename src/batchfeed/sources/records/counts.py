"""How many samples each shard has, by the files and notes that came with the set."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.sources.documents import parse_json
from batchfeed.sources.records import note
from batchfeed.sources.records.index import as_array, from_array
from batchfeed.sources.records.layouts import note_texts
from batchfeed.storage import listing
from batchfeed.storage.base import FileRange, all_read
from batchfeed.storage.derived import derived
from batchfeed.storage.files import read_bytes, read_heads, version_of
from batchfeed.storage.stores import remote_store

_AT_ONCE = 512  # files
_LARGEST = 64 << 20  # bytes of a note's record, or of one shard's companion
_LISTS = 8  # JSON files of a folder that are looked into
_UNUSABLE = (FormatError, ValueError, LookupError, TypeError, AttributeError, struct.error)


class Counts(NamedTuple):
    """The samples of each shard, the file that states them, and the summary of the notes."""

    samples: list[int]
    witness: str
    note: note.Note = {}  # noqa: RUF012


def counts_of(paths: list[str], framing: str) -> Counts | None:
    """The counts of these remote shards, if one kind of note or file gives them all."""
    for find in (_noted, _listed, _beside):
        with suppress(*_UNUSABLE):
            counts = find(paths, framing)
            if counts and all(type(n) is int and 0 <= n < 1 << 31 for n in counts.samples):
                return counts
    return None


def _cached(paths: list[str], find: Callable[[], Counts]) -> Counts:
    """The result of `find`, which makes a request for each of `paths`, through the cache."""
    listing.look_at(paths)
    versions = list(map(version_of, paths))
    arrays = derived("counts-1", paths, versions, lambda: {"counts": as_array(find())})
    return Counts(*from_array(arrays["counts"]))


def _in_groups(paths: list[str]) -> Iterator[list[str]]:
    return (paths[start : start + _AT_ONCE] for start in range(0, len(paths), _AT_ONCE))


def _noted(paths: list[str], framing: str) -> Counts | None:
    """Shards from `bf.writers` begin with their count."""

    def find() -> Counts:
        texts = [text for some in _in_groups(paths) for text in _notes(some, framing)]
        samples = [parse_json(text)["shard"][3] for text in texts]
        shards = zip(paths, texts, samples, strict=True)
        return Counts(samples, "its own note", note.summary(shards))

    return _cached(paths, find) if _notes(paths[:1], framing)[0] else None


def _notes(paths: list[str], framing: str) -> list[str]:
    """The text of each shard's first record or comment. Raises ValueError if one has neither."""
    heads = read_heads(paths, Executor(), 512 if framing == "tar" else 8).tolist()
    if framing == "tar":
        starts = [512] * len(paths)
        sizes = [int(head[124:135], 8) if head[156:157] == b"g" else 0 for head in heads]
    else:
        starts, sizes = [0] * len(paths), [16 + struct.unpack("<Q", head)[0] for head in heads]
    if not 0 < min(sizes) <= max(sizes) <= _LARGEST:
        raise ValueError("no note")
    parts = [FileRange(p, at, at + size) for p, at, size in zip(paths, starts, sizes, strict=True)]
    blobs = all_read(remote_store().read(parts, Executor()))
    if framing == "tar":
        return [text.partition(" comment=")[2].strip() for text in blobs.texts()]
    return note_texts(blobs)


def _listed(paths: list[str], framing: str) -> Counts | None:
    """One file for the whole folder: the index of wids, timm's `_info.json`, or `sizes.json`."""
    found: dict[str, int] = {}
    witness = ""
    for folder in dict.fromkeys(path.rpartition("/")[0] for path in paths):
        try:
            names = [name for name in listing.scan(folder)[1] if name.endswith(".json")]
        except (FileNotFoundError, PermissionError):  # it cannot be listed
            return None
        for name in [name for name in names if not re.match(r"[0-9]+[._]", name)][:_LISTS]:
            with suppress(*_UNUSABLE):
                document = parse_json(read_bytes(os.path.join(folder, name)))
                own = _in_document(document, name, folder)
                found, witness = found | own, name if own else witness
    return Counts([found[path] for path in paths], witness)


def _in_document(document: Any, name: str, folder: str) -> dict[str, int]:
    def path(shard: str) -> str:
        """A whole address is where the set was published, and this may be a copy."""
        is_whole = shard.startswith("/") or "://" in shard
        return f"{folder}/{shard.rpartition('/')[2] if is_whole else shard.removeprefix('./')}"

    if name == "sizes.json":
        return {path(shard): int(count) for shard, count in document.items()}
    if "shardlist" in document:
        shards = document["shardlist"]
        return {path(shard["url"]): shard["nsamples"] for shard in shards}
    return {
        path(shard): count
        for split in document["splits"].values()
        for shard, count in zip(split["filenames"], split["shard_lengths"], strict=True)
    }


def _idx_count(data: bytes) -> int:
    """DALI's indexes have a line for each sample. Those of tar files begin with a version."""
    lines = data.strip().splitlines()
    return len(lines) - data.startswith(b"v1.")


def _beside(paths: list[str], framing: str) -> Counts | None:
    """A file beside each shard: img2dataset's statistics, or an index."""
    stems = [os.path.splitext(path)[0] for path in paths]
    kinds: list[tuple[list[str], str, Callable[[bytes], int]]] = [
        (stems, "_stats.json", lambda data: parse_json(data)["successes"]),
        (paths, ".idx", _idx_count),
        (stems, ".idx", _idx_count),
    ]
    for starts, ending, count in kinds:
        if listing.isfile(starts[0] + ending):
            return _from_each([start + ending for start in starts], f"its {ending}", count)
    return None


def _from_each(files: list[str], witness: str, count: Callable[[bytes], int]) -> Counts | None:
    def find() -> Counts:
        parts = ([FileRange(path, limit=_LARGEST) for path in some] for some in _in_groups(files))
        groups = (all_read(remote_store().read(some, Executor())) for some in parts)
        return Counts([count(data) for group in groups for data in group.tolist()], witness)

    listing.look_at(files)
    is_complete = len(set(files)) == len(files) and all(map(listing.isfile, files))
    return _cached(files, find) if is_complete else None
