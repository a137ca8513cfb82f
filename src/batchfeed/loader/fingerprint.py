"""Fingerprints, by which a saved state recognises its data set wherever that lies.

A fingerprint is a text such as "image=1f0c93aa label=77b2e401": a checksum for each field, over
evenly spaced samples. Only fields that both of two fingerprints have are compared.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.clips import Clips
from batchfeed.codecs.encoded import Encoded
from batchfeed.core.columns import Column, Columns, Ragged, numeric
from batchfeed.core.errors import StateError
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import KEY, PLAIN, Kinds
from batchfeed.core.types import Integers
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import Subset

_LISTED = 4096  # samples whose names and annotations count, if the source has them in memory
_READ = 64  # samples that are read whole
_COSTLY = 8  # the same, for users' code and for videos
_LISTED_FIELDS = frozenset({"key", "label", "labels", "boxes"})

_Checksums = dict[str, int]


def fingerprint_of(source: Source, is_sent: bool) -> str:
    """A source's fingerprint. It holds no path, and leaves out what cannot be read.

    `is_sent` says that the source will be pickled for workers. A user's data set is then read
    through a copy, as a file that it opened on first use could not be pickled.
    """
    checksums: _Checksums = {}
    prefix = "first." * (
        source.indexed_length < len(source)
    )  # other samples would cost a shard each
    source = Subset(source, range(source.indexed_length)) if prefix else source
    is_users = source.runs_python and not source.clip_decoder
    for part in (_of_users_samples,) if is_users else (_of_samples, _of_listing):
        # A checkpoint must never fail for this. If the data is at fault, a batch will say so.
        with suppress(Exception, _native.Cancelled):
            checksums |= part(_copy(source) if is_sent and is_users else source)
    return " ".join(f"{prefix}{quote(name)}={n:08x}" for name, n in sorted(checksums.items()))


def check_same_data(saved: str, own: str) -> None:
    theirs, ours = _parsed(saved), _parsed(own)
    differing = (name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
    if names := {unquote(name).removeprefix("first.").removeprefix("many.") for name in differing}:
        raise StateError(
            f"the state was saved over other data, or the same in another order: the samples "
            f"differ in {sorted(names)}. To go on from its place all the same, load "
            "state | {'data': ''}"
        )


def _parsed(fingerprint: str) -> dict[str, str]:
    return dict(part.partition("=")[::2] for part in fingerprint.split())


def _copy(source: Source) -> Any:
    from batchfeed.workers import parcels  # imports cloudpickle

    return parcels.unpack(*parcels.pack(source))


def _spaced(source: Source, count: int) -> Integers:
    count = min(count, len(source))
    return np.array([n * (len(source) - 1) // max(count - 1, 1) for n in range(count)])


def _of_samples(source: Source) -> _Checksums:
    checksums: _Checksums = {}
    indices = _spaced(source, _COSTLY if source.clip_decoder else _READ)
    for start in range(0, len(indices), 16):  # a few at a time, as they may be large
        columns = source.read_readable(indices[start : start + 16], None, Executor()).columns
        columns.pop("key", None)  # that of a record holds the name of its file, which may change
        checksums = _checksums(columns, checksums)
    return checksums


def _of_listing(source: Source) -> _Checksums:
    """Checksums of the fields held in memory. A cancelled executor raises on any real read."""
    executor = Executor()
    executor.lane.cancel()
    if not source.read(_spaced(source, 1), _LISTED_FIELDS, executor):
        return {}
    columns = source.read(_spaced(source, _LISTED), _LISTED_FIELDS, executor)
    return _checksums({f"many.{name}": column for name, column in columns.items()}, {})


def _of_users_samples(source: Source) -> _Checksums:
    """Checksums of a user's data set, as far as two differently seeded reads agree.

    Fields of no known kind are left out too, and so are arrays that a transform has made.
    """
    dataset, kinds = getattr(source, "dataset", None), Kinds.of(source)
    is_list = isinstance(dataset, (list, tuple))
    indices, reads = _spaced(source, _READ if is_list else _COSTLY), []
    for seed in (0, len(indices)):
        executor = Executor()
        executor.seeds = np.arange(seed, seed + len(indices), dtype=np.uint64).copy
        columns = source.read_readable(indices, None, executor).columns
        if any(getattr(dataset, name, None) for name in ("transform", "transforms")):
            columns = {n: c for n, c in columns.items() if getattr(c, "ndim", None) == 1}
        known = {
            name: c for name, c in columns.items() if is_list or kinds[name] not in (PLAIN, KEY)
        }
        reads.append(_checksums(known, {}))
    checksums = dict(reads[0].items() & reads[1].items())
    if hasattr(dataset, "imgs"):  # torchvision's list of files
        files = list(map(source.key, _spaced(source, _READ).tolist()))
        checksums |= _checksums({"many.file": files}, {})
    with suppress(AttributeError):
        labels = getattr(source, "labels")  # noqa: B009
        checksums |= _checksums({"many.label": labels[_spaced(source, _LISTED)]}, {})
    return checksums


def _checksums(columns: Columns, earlier: _Checksums) -> _Checksums:
    """Each column's checksum, carried on from that of its `earlier` rows."""
    checksums = dict(earlier)
    for name, column in columns.items():
        for data in _contents(column):
            checksums[name] = zlib.crc32(data, checksums.get(name, 0))
    return checksums


def _contents(column: Column) -> Iterator[bytes]:
    """The bytes that stand for a column, without decoding its images."""
    rows: Iterable[Any]
    if isinstance(column, Clips):
        rows = (clip.footage.decode(np.zeros(1, np.int64)) for clip in column.rows)
    elif isinstance(column, Ragged):
        rows = (column.lengths, column.values)
    else:
        rows = (
            [column]
            if isinstance(column, np.ndarray)
            else map(column.__getitem__, range(len(column)))
        )
    for value in rows:
        value = value.data if isinstance(value, Encoded) else value
        if isinstance(value, str):  # it may be a path, of which only the file's name counts
            yield unquote(value).rpartition("/")[2].encode(errors="replace")
        elif isinstance(value, bytes):
            yield value
        elif (array := numeric(value)) is not None:
            yield array.tobytes()
