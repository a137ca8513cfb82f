"""Writing a whole source as a set of shards."""

from __future__ import annotations

import errno
import hashlib
import math
import os
import pathlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.encoded import Encoded
from batchfeed.core import checks
from batchfeed.core.columns import rows_of
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Integers, Sample
from batchfeed.order.samplers import Shuffled
from batchfeed.sources.adapter import as_source
from batchfeed.sources.base import Source
from batchfeed.sources.packed import checked_names
from batchfeed.sources.records import note
from batchfeed.storage import listing
from batchfeed.storage.derived import exclusively
from batchfeed.storage.listing import Path
from batchfeed.storage.urls import is_url
from batchfeed.writers import encoding
from batchfeed.writers.examples import serialize
from batchfeed.writers.files import TarWriter, TFRecordWriter, checked_compression, local_path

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

    Image files are stored as they are. `bf.open(folder)` gives the fields and classes back. The
    shards appear together, once all are whole. Each call writes all samples, whatever its rank.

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
        overwrite: Whether to replace a whole set with this prefix that is already there.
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
    job = _ShardWriter(source, format, None if fields is None else checked_names("fields", fields))
    count = shards or min(max(math.ceil(job.sample_bytes * length / _SHARD_BYTES), 1), length)

    ending = format + {None: "", "gzip": ".gz", "zlib": ".zlib"}[compression]
    names = [f"{prefix}-{number:05}-of-{count:05}.{ending}" for number in range(count)]
    folder = local_path(folder)
    try:
        with (
            _publishing(
                folder, prefix, names, checks.flag("overwrite", overwrite), source
            ) as draft,
            progress(length, "writing") as advance,
        ):
            for number, indices in enumerate(np.array_split(order, count)):
                shard = [job.name_for(order), number, count, len(indices)]
                job.write(os.path.join(draft, names[number]), compression, indices, shard, advance)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        reason = (
            f"{error.strerror}: the shards need about {job.sample_bytes * length / 1e6:,.1f} MB, "
            "beside any that they replace. Free some space, or choose another folder than"
        )
        raise OSError(error.errno, reason, folder) from None
    return [os.path.join(folder, name) for name in names]


@contextmanager
def _publishing(
    folder: str, prefix: str, names: list[str], overwrite: bool, source: Source
) -> Iterator[str]:
    """A hidden folder to write `names` into. They replace the old shards if the block succeeds."""
    os.makedirs(folder, exist_ok=True)
    shard = re.escape(prefix) + r"-[0-9]+-of-[0-9]+\.(tfrecord|tar)(\.gz|\.zlib)?"
    with exclusively(lock := os.path.join(folder, f".{prefix}.lock")), ExitStack() as cleanup:
        cleanup.callback(pathlib.Path(lock).unlink, missing_ok=True)
        old = {name for name in os.listdir(folder) if re.fullmatch(shard, name)}
        for index in (0, len(source) - 1):
            path = (source.key(index) or "").rpartition("#")[0]
            if os.path.basename(path) in old and os.path.realpath(path).startswith(
                os.path.join(os.path.realpath(folder), prefix)
            ):
                raise ValueError(f"the source is read from {path}; choose another folder or prefix")
        if old and not (overwrite or old < set(names)):
            reason = "Shards with this prefix exist; choose another folder or prefix, or overwrite"
            raise FileExistsError(errno.EEXIST, reason, os.path.join(folder, min(old)))
        for name in os.listdir(folder):  # what a killed write has left
            if re.fullmatch(rf"\.{re.escape(prefix)}\.\w+\.partial", name):
                shutil.rmtree(os.path.join(folder, name), ignore_errors=True)
        with tempfile.TemporaryDirectory(".partial", f".{prefix}.", folder) as draft:
            yield draft
            for name in names:
                os.replace(os.path.join(draft, name), os.path.join(folder, name))
        for name in old.difference(names):
            os.unlink(os.path.join(folder, name))


class _ShardWriter:
    """Reads and encodes samples. All must have the form of the few that it looks at first."""

    def __init__(self, source: Source, format: str, fields: list[str] | None) -> None:
        self._source, self._fields, self._is_tar = source, fields, format == "tar"
        self._executor = Executor(_native.Lane(_native.Pool(_READERS), 0))
        self._root = _root_of_keys(source)
        self._forms: dict[str, Any] = {}

        indices = np.unique(np.linspace(0, len(source) - 1, _PROBES).astype(np.int64))
        probes = list(self._samples(indices))
        self._note = encoding.decoding_note([sample for _, _, sample in probes])
        self._decodings = note.decodings(self._note)
        stored = [self._stored(index, sample) for index, _, sample in probes]
        for _, forms in stored:
            self._forms |= {name: form for name, form in forms.items() if not self._forms.get(name)}
        for name, form in self._forms.items():
            self._forms[name] = form or encoding.as_features({name: [""]})[1][name]
        examples = b"".join(serialize(content) for content, _ in stored)
        self.sample_bytes = len(examples) / len(probes) + 768 * len(self._forms) * self._is_tar
        self._digest = hashlib.sha256(examples).digest()

        self._note |= {"fields": self._forms, "kinds": dict(source.kinds)}
        if fields is None:
            self._note["on_request"] = sorted(source.on_request)
        if (classes := getattr(source, "classes", None)) is not None:
            self._note["classes"] = list(map(str, classes))
        if (pairs := getattr(source, "keypoint_pairs", None)) is not None:
            self._note["keypoint_pairs"] = np.asarray(pairs).tolist()

    def name_for(self, order: Integers) -> str:
        """What tells this write from one of other samples. Writing again gives the same bytes."""
        return hashlib.sha256(self._digest + order[-_PROBES:].tobytes()).hexdigest()[:16]

    def _samples(self, indices: Integers) -> Iterator[tuple[int, str, Sample]]:
        """Each sample's index, key and fields."""
        wanted = None if self._fields is None else frozenset({*self._fields, "key"})
        for start in range(0, len(indices), _BATCH):
            batch = indices[start : start + _BATCH]
            with self._source.naming_faults(batch):
                columns = self._source.read(batch, wanted, self._executor)
                if wanted is None and self._source.on_request:
                    columns |= self._source.read(batch, self._source.on_request, self._executor)
            if missing := set(self._fields or ()) - columns.keys():
                raise ValueError(f"fields names {sorted(missing)}, which the samples lack")
            rows = {name: rows_of(column) for name, column in columns.items()}
            for row, index in enumerate(batch.tolist()):
                sample = {name: values[row] for name, values in rows.items()}
                key = str(sample.pop("key", "")).removeprefix(self._root)
                if "key" in rows and not self._is_tar and self._fields is None:
                    sample.setdefault("filename", key)
                yield index, key, sample

    def _stored(self, index: int, sample: Sample) -> encoding.Stored:
        try:
            for name, file in sample.items():
                if isinstance(file, Encoded):
                    sample[name] = encoding.as_shown(file, self._decodings[name], name == "image")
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
            raise RowFaults({0: cause}, "writing").error(
                0, self._source.key(index), index
            ) from cause
        image = sample.get("image")
        if self._is_tar and isinstance(image, Encoded) and image.decoding.exif < self._note["exif"]:
            content[note.UNTURNED] = 1  # in a TFRecord, the stated size says so
        return content, forms

    def write(
        self,
        path: str,
        compression: str | None,
        indices: Integers,
        shard: list[Any],
        advance: Callable[[int], None],
    ) -> None:
        text = note.dumps(self._note | {"shard": shard})
        if self._is_tar:
            with TarWriter(path, compression, comment=text) as tar:
                for index, key, sample in self._samples(indices):
                    stem = re.sub(r"[^\w-]", "_", os.path.splitext(os.path.basename(key))[0])[:64]
                    tar.write(f"{index:08}{'-' * bool(stem)}{stem}", self._stored(index, sample)[0])
                    advance(1)
            return
        with TFRecordWriter(path, compression) as records:
            first = {note.FEATURE: text}
            for index, _, sample in self._samples(indices):
                records.write(self._stored(index, sample)[0] | first)
                first = {}
                advance(1)


def _root_of_keys(source: Source) -> str:
    """The folder that keys start with, which does not belong in shards that may be shared."""
    keys = [source.key(index) or "" for index in (0, len(source) // 2, len(source) - 1)]
    if not all(os.path.isabs(key) or is_url(key) for key in keys):
        return ""
    return os.path.join(listing.commonpath(map(os.path.dirname, keys)), "")
