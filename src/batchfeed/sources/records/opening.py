"""How `bf.open` recognises record files. Names decide where they can, so no shard is read."""

from __future__ import annotations

import logging
import os
import re
from typing import Any

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.formats import tfds
from batchfeed.formats.tfrecord import starts_with_record
from batchfeed.sources.base import Source
from batchfeed.sources.look import Look
from batchfeed.sources.records.recordio import RecordIO
from batchfeed.sources.records.tar import Tar
from batchfeed.sources.records.tfds import TFDS
from batchfeed.sources.records.tfrecord import TFRecord
from batchfeed.storage import listing
from batchfeed.storage.files import read_heads
from batchfeed.storage.shard_names import NUMBERED, missing_shards

_LOG = logging.getLogger("batchfeed")
_ENDINGS: dict[Any, re.Pattern[str]] = {
    TFRecord: re.compile(r"(\.(tfrecords?|tfrec|records?)|-of-[0-9]{5,})(\.(gz|zlib|zz?))?$", re.I),
    RecordIO: re.compile(r"\.rec$", re.I),
    Tar: re.compile(r"\.(tar|tar\.gz|tgz)$", re.I),
}
_SPLIT = re.compile(r"(?<![a-z])(train|training|val|valid|validation|eval|test|testing)(?![a-z])")
_SNIFFED = 64  # files; if none of the first holds records, the others are not opened


def open_tfds(look: Look, options: dict[str, Any]) -> Source | None:
    if not look.is_folder:
        return None
    has_shards = any(".tfrecord-" in name or ".array_record-" in name for name in look.files)
    if not ((tfds.INFO in look.files and has_shards) or _has_versions(look)):
        return None
    if "split" in options:
        return TFDS(look.path, **options)
    splits = tfds.Prepared.at(tfds.find(look.path, None)).splits
    present = [name for name, shards in splits.items() if shards and listing.exists(shards[0].path)]
    if "train" not in present and len(present) != 1:
        raise FormatError(f"{look.path} holds the splits {present}; choose one with split=")
    if "train" in splits and "train" not in present:
        _LOG.warning("%s lacks its train shards, so %r is opened", look.path, present[0])
    return TFDS(look.path, "train" if "train" in present else present[0], **options)


def _has_versions(look: Look) -> bool:
    if any(name[0].isdigit() and name.count(".") == 2 for name in look.folders):
        return bool(tfds.versions_in(look.path))
    return listing.exists(os.path.join(look.path, ".config", "metadata.json"))


def open_shards(look: Look, options: dict[str, Any]) -> Source | None:
    # Beside folders or images, an archive is probably what those were unpacked from.
    has_other_data = any(not name.startswith("_") for name in look.folders) or any(
        listing.has_extension(name, EXTENSIONS) for name in look.files
    )
    if has_other_data and not look.is_folder:
        return None
    names = [name for name in look.files if "-of-" in name] if has_other_data else look.files
    if has_other_data:
        names = list(filter(NUMBERED.fullmatch, names))
    paths = [os.path.join(look.path, name) for name in names] if look.is_folder else names
    found = {kind: list(filter(ending.search, paths)) for kind, ending in _ENDINGS.items()}
    if not has_other_data:
        # Shards may have any name. Those with a telling one must not make the others vanish.
        for kind, path in _sniffed(set(paths).difference(*found.values())):
            found[kind].append(path)
    kinds = [kind for kind in found if found[kind]]
    if not kinds:
        return None
    if len(kinds) > 1 and Tar in kinds and look.is_folder:
        kinds.remove(Tar)
    if len(kinds) > 1:
        formats = " and ".join(kind.__name__ for kind in kinds)
        raise FormatError(f"{look.path} has {formats} files; choose some with a glob")
    chosen = set(found[kinds[0]])
    shards, options = [path for path in paths if path in chosen], dict(options)
    shards = _of_split(shards, options.pop("split", None), look)
    if look.is_folder and (missing := missing_shards(shards)):
        _LOG.warning("%s lacks %d of the shards that its file names count", look.path, missing)
    source: Source = kinds[0](shards, **options)
    return source


def _sniffed(paths: set[str]) -> list[tuple[Any, str]]:
    companions = (".json", ".txt", ".idx", ".lst", ".csv", ".parquet", ".pbtxt", ".md", ".xml")
    unknown = sorted(path for path in paths if not listing.has_extension(path, companions))
    found: list[tuple[Any, str]] = []
    for start in range(0, len(unknown), _SNIFFED):
        some = unknown[start : start + _SNIFFED]
        for path, head in zip(some, read_heads(some, Executor(), 1024).tolist(), strict=True):
            if starts_with_record(head):
                found.append((TFRecord, path))
            elif head.startswith(b"\x0a\x23\xd7\xce"):
                found.append((RecordIO, path))
            elif head[257:262] == b"ustar":
                found.append((Tar, path))
        if not found:
            break
    return found


def _of_split(paths: list[str], split: str | None, look: Look) -> list[str]:
    """A folder must not mix its splits unasked."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        words = _SPLIT.findall(os.path.basename(path).lower())
        groups.setdefault(words[-1] if words else "", []).append(path)
    if split is None and (len(groups) == 1 or not look.is_folder):
        return paths
    if split is None:
        examples = ", ".join(os.path.basename(own[0]) for own in groups.values())
        raise FormatError(
            f"{look.path} holds several splits ({examples}); choose one with split= or a glob"
        )
    own = re.compile(rf"(?<![a-z]){re.escape(split.lower())}(?![a-z])")
    chosen = groups.get(split) or [p for p in paths if own.search(os.path.basename(p).lower())]
    if not chosen:
        raise listing.not_found(f"No shard has {split!r} in its name", look.path)
    return chosen
