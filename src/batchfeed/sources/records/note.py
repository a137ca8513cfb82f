"""The note in which `bf.writers` says what a shard holds, so that it reads back as it was.

It is a JSON object, in the first record of a TFRecord file or in a tar's comment. Other readers
pass over it. After the version, under "batchfeed", it has any of these:

    fields                  how each is stored
    mode, exif, modes       how `image` is decoded, and the mode of each other picture
    classes, kinds, keypoint_pairs, on_request      as the source had them
    shard                   a name for the write, this shard's number, their count, its samples
"""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeAlias

from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.kinds import default_kind
from batchfeed.sources.documents import parse_json
from batchfeed.sources.packed import Decodings
from batchfeed.sources.records.shards import COUNTED, FOR_A_PART, ShardList

Note: TypeAlias = dict[str, Any]

FEATURE = "batchfeed/description"  # holds it in a TFRecord
UNTURNED = "unturned"  # the extension of a tar's member that says its image stays as stored
_VERSION = 1
_START = '{"batchfeed":'


def dumps(note: Note) -> str:
    return json.dumps({"batchfeed": _VERSION, **note}, separators=(",", ":"))


def _loads(text: str, path: str) -> Note:
    try:
        note: Note = parse_json(text)
    except ValueError as error:
        raise FormatError.of(Fault(path, f"its description is damaged: {error}")) from None
    if (version := note["batchfeed"]) != _VERSION:
        cause = f"it is in version {version} of the format, and this batchfeed reads {_VERSION}"
        raise FormatError.of(Fault(path, cause))
    return note


def summary(shards: Iterable[tuple[str, str, int | None]]) -> Note:
    """The first note among shards, given as path, text, and number of samples if it is undamaged.

    It gains "missing", the number of shards that the notes call for in vain, and "conflict", a
    shard whose labels or pixels mean something else. Raises if a shard is cut or stale.
    """
    first: Note = {}
    writes: dict[tuple[str, str], str] = {}
    found: Counter[tuple[str, int]] = Counter()
    for path, text, samples in (shard for shard in shards if shard[1].startswith(_START)):
        note = _loads(text, path)
        write, _, count, written = note.get("shard") or ("", 0, 0, samples)
        if samples not in (None, written):
            raise FormatError.of(Fault(path, f"it has {samples} of its {written} samples"))
        folder, name = os.path.split(path)
        if not (parts := COUNTED.fullmatch(name)):
            found[write, count] += 1
        elif writes.setdefault((folder, parts[1]), write) != write:
            cause = "it comes from another write than the shards before it"
            raise FormatError.of(Fault(path, cause), remedy="write or copy the set again")
        first = first or note
        if any(note.get(key) != first.get(key) for key in ("classes", "mode", "exif")):
            first["conflict"] = path
    missing = sum(max(count - seen, 0) for (_, count), seen in found.items())
    return first and first | {"missing": missing}


def checked(note: Note, shards: ShardList) -> Note:
    """The `summary`, unless those shards cannot be read as one whole set."""
    if note.get("missing") and shards.globs:
        cause = f"{note['missing']} of the shards that were written with it are missing"
        raise FormatError.of(Fault(shards.paths[0], cause, kind="missing"), remedy=FOR_A_PART)
    if "conflict" in note:
        cause = f"it was written with other classes or decoding options than {shards.paths[0]}"
        remedy = "open each set by itself, and join them with bf.sources.Concat"
        raise FormatError.of(Fault(note["conflict"], cause), remedy=remedy)
    return note


def decodings(
    note: Note,
    mode: str | None = None,
    exif: bool | None = None,
    max_pixels: int = MAX_PIXELS,
    binary: bool | None = None,
) -> Decodings:
    """As a source's options say, and as the note does where those are None."""
    exif = note.get("exif", True) if exif is None else exif
    usual = Decoding(note.get("mode", "rgb") if mode is None else mode, exif, max_pixels)
    result = Decodings(usual, binary)
    for field, noted in note.get("modes", {}).items():
        kind = default_kind(field)
        if not (mode and kind.coloured) and not (binary and kind.class_map):
            result[field] = result.in_mode(noted)
    return result
