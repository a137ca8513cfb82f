"""How `bf.open` recognises TFRecord, RecordIO and tar files: by name, else by content."""

from __future__ import annotations

import os
import re
from weakref import WeakKeyDictionary

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.sources.base import Source
from batchfeed.sources.format import Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.records.recordio import RecordIO
from batchfeed.sources.records.shards import COUNTED, ShardList, globs_in
from batchfeed.sources.records.tar import Tar, split_roots
from batchfeed.sources.records.tfrecord import TFRecord, starts_with_record
from batchfeed.sources.splits import find_split, in_order, word_in
from batchfeed.storage.files import read_heads

_ENDINGS: dict[type[Source], re.Pattern[str]] = {
    TFRecord: re.compile(r"(\.(tfrecords?|tfrec|records?)|-of-[0-9]{5,})(\.(gz|zlib|zz?))?$", re.I),
    RecordIO: re.compile(r"\.rec$", re.I),
    Tar: re.compile(r"\.(tar|tar\.gz|tgz)$", re.I),
}
_COMPANIONS = (".json", ".txt", ".idx", ".lst", ".csv", ".parquet", ".pbtxt", ".md", ".xml")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_SNIFFED = 64  # files; if none of the first holds records, the others are not opened
_found: WeakKeyDictionary[Listing, dict[type[Source], ShardList]] = WeakKeyDictionary()


class ShardFormat(Format):
    """Record files of one kind. Their names tell their splits, or else the folders in a tar."""

    default_splits = ()

    def claim(self, listing: Listing, options: Options) -> float:
        return bool(_shards_in(listing))

    def splits(self, listing: Listing, options: Options) -> list[str]:
        kind, shards = _only_kind(listing)
        if listing.is_folder and any(map(word_in, patterns := _patterns(shards.paths))):
            return in_order(set(map(_split_of, patterns)))
        return list(split_roots(shards, options)) if kind is Tar else []

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        if split is not None and _named(_only_kind(listing)[1].paths, split):
            return split
        return super().choose_split(listing, split, options)

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        kind, shards = _only_kind(listing)
        if split is not None and (named := _named(shards.paths, split)):
            shards = ShardList(named, shards.globs)
        elif split is not None:
            options = {**options, "root": split_roots(shards, options)[split]}
        return build(kind, shards, **options)


def _patterns(paths: list[str]) -> set[str]:
    """The distinct names once all digits are zeros: a few, even for a hundred thousand shards."""
    return set(map(os.path.basename, set("\0".join(paths).translate(_AS_ZEROS).split("\0"))))


def _split_of(path: str) -> str:
    name = os.path.basename(path)
    return (word_in(name) or re.sub(r"[-_]?[0-9.].*", "", name) or "other").lower()


def _named(paths: list[str], split: str) -> list[str]:
    """The shards of a split, or else those with that word in their names."""
    if found := find_split(split, list(set(map(_split_of, _patterns(paths))))):
        return [path for path in paths if _split_of(path) == found]
    word = re.compile(rf"(?<![a-z]){re.escape(split)}(?![a-z])", re.I)
    return [path for path in paths if word.search(os.path.basename(path))]


def _only_kind(listing: Listing) -> tuple[type[Source], ShardList]:
    found = _shards_in(listing)
    kinds = [kind for kind in found if kind is not Tar or not listing.is_folder] or [Tar]
    if len(kinds) > 1:
        names = " and ".join(kind.__name__ for kind in kinds)
        raise FormatError(f"{listing.path} has {names} files; choose some with a glob")
    return kinds[0], found[kinds[0]]


def _shards_in(listing: Listing) -> dict[type[Source], ShardList]:
    """The record files of each kind, in the listing's order."""
    if listing in _found:
        return _found[listing]
    names = listing.files
    # Beside folders or images, an archive is probably what those were unpacked from.
    is_mixed = any(name[0] != "_" for name in listing.folders) or listing.having(*EXTENSIONS)
    if is_mixed:
        names = listing.lacking(*EXTENSIONS) if listing.is_folder else []
        names = [name for name in names if "-of-" in name and COUNTED.fullmatch(name)]
    folder = listing.join("")
    paths = [folder + name for name in names]
    patterns = _patterns(names)
    endings = {kind: end for kind, end in _ENDINGS.items() if any(map(end.search, patterns))}
    kinds = {path: kind for kind, end in endings.items() for path in filter(end.search, paths)}
    # Shards may have any name. Those with a telling one must not make the others vanish.
    unknown = [p for p in paths if not (is_mixed or p in kinds or p.lower().endswith(_COMPANIONS))]
    for start in range(0, len(unknown), _SNIFFED):
        some, known = unknown[start : start + _SNIFFED], len(kinds)
        heads = read_heads(some, Executor(), 1024).tolist()
        kinds |= {p: kind for p, head in zip(some, heads, strict=True) if (kind := _sniff(head))}
        if start == 0 and len(kinds) == known:
            break
    found = {kind: [path for path in paths if kinds.get(path) is kind] for kind in _ENDINGS}
    globs = ["*"] if listing.is_folder else globs_in(listing.path)
    _found[listing] = {kind: ShardList(own, globs) for kind, own in found.items() if own}
    return _found[listing]


def _sniff(head: bytes) -> type[Source] | None:
    if starts_with_record(head):
        return TFRecord
    if head.startswith(b"\x0a\x23\xd7\xce"):
        return RecordIO
    return Tar if head[257:262] == b"ustar" else None
