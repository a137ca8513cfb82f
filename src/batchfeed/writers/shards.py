"""Writing a whole source as a set of shards."""

from __future__ import annotations

import errno
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from batchfeed import _native
from batchfeed.core import checks
from batchfeed.core.columns import rows_of
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Integers, Sample
from batchfeed.formats import description, example
from batchfeed.order.samplers import Shuffled
from batchfeed.sources.adapter import as_source
from batchfeed.sources.base import Source
from batchfeed.sources.records.base import checked_names
from batchfeed.sources.records.survey import DESCRIPTION
from batchfeed.storage import listing
from batchfeed.storage.listing import Path
from batchfeed.storage.urls import is_url
from batchfeed.writers import encoding
from batchfeed.writers.files import TarWriter, TFRecordWriter, checked_compression

FORMATS = ("tfrecord", "tar")
_SHARD_BYTES = 128 << 20
_PROBES = 16  # samples from which the forms of the fields and the number of shards follow
_BATCH = 32
_READERS = 4


def write_shards(
    source: Any,
    folder: Path,
    format: str = "tfrecord",
    *,
    shards: int | None = None,
    prefix: str = "data",
    compression: str | None = None,
    fields: Sequence[str] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> list[str]:
    """Write a source as `folder/data-00000-of-0000N.tfrecord` or `.tar`, and return the paths.

    Image files are stored as they are. `bf.open(folder)` gives the fields and classes back.

    Args:
        source: One of `bf.sources`, or anything with `__len__` and `__getitem__`.
        folder: Is made if need be.
        format: "tfrecord" or "tar".
        shards: How many, of equal counts; by default one for about each 128 MB.
        prefix: The start of the file names, such as "train".
        compression: None or "gzip"; for TFRecord also "zlib".
        fields: Those to write; by default all.
        shuffle: Whether to store the samples in a random order, for readers with a shuffle buffer.
        seed: Decides that order.
        overwrite: Whether to delete shards with this prefix that are already there. What an
            interrupted write of the same shards has left is always replaced.
    """
    format = checks.choice("format", format, FORMATS)
    compression = checked_compression(compression, ("gzip", "zlib")[: 1 + (format == "tfrecord")])
    if not re.fullmatch(r"[^./][^/]*", prefix):
        raise ValueError(f"prefix must be the start of a file name, not {prefix!r}")
    source = as_source(source)
    if not (length := len(source)):
        raise ValueError(f"the source is empty: {source!r}")
    if shards is not None:
        checks.integer("shards", shards, 1, length)
    shuffled = Shuffled(length, checks.seed(seed), "shards")
    order = shuffled.whole() if checks.flag("shuffle", shuffle) else np.arange(length)
    job = _Job(source, format, None if fields is None else checked_names("fields", fields))
    count = shards or min(max(math.ceil(job.sample_bytes * length / _SHARD_BYTES), 1), length)

    ending = format + {None: "", "gzip": ".gz", "zlib": ".zlib"}[compression]
    names = [f"{prefix}-{number:05}-of-{count:05}.{ending}" for number in range(count)]
    folder = listing.absolute(folder)
    _make_room(folder, prefix, names, checks.flag("overwrite", overwrite), source)
    paths = [os.path.join(folder, name) for name in names]
    with progress(length, "writing") as advance:
        for path, indices in zip(paths, np.array_split(order, count), strict=True):
            job.write(path, compression, indices, advance)
    return paths


def _make_room(folder: str, prefix: str, names: list[str], overwrite: bool, source: Source) -> None:
    """Old shards go first, so that an interrupted write cannot leave a mix that looks whole."""
    os.makedirs(folder, exist_ok=True)
    shard = re.escape(prefix) + r"-[0-9]+-of-[0-9]+\.(tfrecord|tar)(\.gz|\.zlib)?"
    entries = os.listdir(folder)
    old = {name for name in entries if re.fullmatch(shard, name)}
    for index in (0, len(source) - 1):
        path = (source.key(index) or "").rpartition("#")[0]
        if os.path.basename(path) in old and os.path.samefile(os.path.dirname(path), folder):
            raise ValueError(f"the source is read from {path}; choose another folder or prefix")
    if old and not (overwrite or old < set(names)):
        reason = "Shards with this prefix exist; choose another folder or prefix, or overwrite them"
        raise FileExistsError(errno.EEXIST, reason, os.path.join(folder, min(old)))
    for name in entries:
        if name in old or re.fullmatch(rf"\.{shard}\.[0-9a-f]+\.partial", name):
            os.unlink(os.path.join(folder, name))


class _Job:
    """Reads samples, encodes them, and holds them all to one description."""

    def __init__(self, source: Source, format: str, fields: list[str] | None) -> None:
        self._source = source
        self._is_tar = format == "tar"
        self._fields = fields
        self._executor = Executor(_native.Lane(_native.Pool(_READERS), 0))
        self._root = _root_of_keys(source)
        self._forms: dict[str, Any] = {}

        indices = np.unique(np.linspace(0, len(source) - 1, _PROBES).astype(np.int64))
        probes = list(self._encoded(indices))
        for _, _, (_, forms) in probes:
            self._forms |= {name: form for name, form in forms.items() if not self._forms.get(name)}
        for name, form in self._forms.items():
            self._forms[name] = form or encoding.as_features({name: [""]})[1][name]
        sizes = [len(example.serialize(content)) for _, _, (content, _) in probes]
        self.sample_bytes = sum(sizes) / len(sizes) + 768 * len(self._forms) * self._is_tar
        about = {"fields": self._forms, **encoding.decoding_of(probes[0][1])}
        if (classes := getattr(source, "classes", None)) is not None:
            about["classes"] = list(map(str, classes))
        self._description = description.dumps(about)

    def _encoded(self, indices: Integers) -> Iterator[tuple[str, Sample, encoding.Stored]]:
        """Each sample's key, its fields, and what is stored of it."""
        wanted = None if self._fields is None else frozenset({*self._fields, "key"})
        for start in range(0, len(indices), _BATCH):
            batch = indices[start : start + _BATCH]
            with self._source.naming_faults(batch):
                columns = self._source.read(batch, wanted, self._executor)
                if missing := set(self._fields or ()) - columns.keys():
                    raise ValueError(f"fields names {sorted(missing)}, which the samples lack")
                rows = {name: rows_of(column) for name, column in columns.items()}
                for row in range(len(batch)):
                    sample = {name: values[row] for name, values in rows.items()}
                    key = str(sample.pop("key", "")).removeprefix(self._root)
                    if "key" in rows and not self._is_tar and self._fields is None:
                        sample.setdefault("filename", key)
                    yield key, sample, self._stored(sample, row)

    def _stored(self, sample: Sample, row: int) -> encoding.Stored:
        try:
            content, forms = (encoding.as_members if self._is_tar else encoding.as_features)(sample)
            for name in self._forms and dict.fromkeys([*self._forms, *forms]):
                if name not in forms or name not in self._forms:
                    raise FormatError(f"only some samples have {name!r}; leave it out of `fields`")
                if forms[name] not in (None, self._forms[name]):
                    raise FormatError(
                        f"its {name!r} would be stored as {forms[name]}, but that of others as "
                        f"{self._forms[name]}"
                    )
        except FormatError as cause:
            raise RowFaults({row: cause}, op="writing") from None
        return content, forms

    def write(
        self, path: str, compression: str | None, indices: Integers, advance: Callable[[int], None]
    ) -> None:
        samples = zip(indices.tolist(), self._encoded(indices), strict=True)
        if self._is_tar:
            with TarWriter(path, compression, comment=self._description) as tar:
                for index, (key, _, (members, _)) in samples:
                    stem = re.sub(r"[^\w-]", "_", os.path.splitext(os.path.basename(key))[0])[:64]
                    tar.write(f"{index:08}{'-' * bool(stem)}{stem}", members)
                    advance(1)
            return
        with TFRecordWriter(path, compression) as records:
            first = {DESCRIPTION: self._description}
            for _, (_, _, (features, _)) in samples:
                records.write(features | first)
                first = {}
                advance(1)


def _root_of_keys(source: Source) -> str:
    """The folder that keys start with, which does not belong in shards that may be shared."""
    keys = [source.key(index) or "" for index in (0, len(source) // 2, len(source) - 1)]
    if not all(os.path.isabs(key) or is_url(key) for key in keys):
        return ""
    return os.path.join(listing.commonpath(map(os.path.dirname, keys)), "")
