"""`bf.sources.LMDB`: Caffe's Datum, LSUN, and the sets of text recognition."""

from __future__ import annotations

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding, Stored, in_mode
from batchfeed.codecs.encoded import Encoded
from batchfeed.core import checks, limits
from batchfeed.core.columns import Ragged
from batchfeed.core.errors import Fault, FormatError, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.base import Source
from batchfeed.sources.columnar.base import ColumnSource, Values
from batchfeed.sources.columnar.fields import ColumnType
from batchfeed.sources.columnar.groups import DataFiles, Groups
from batchfeed.sources.columnar.lmdb_file import MAGIC, entries_of
from batchfeed.sources.format import Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import in_order, word_in
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.derived import derived
from batchfeed.storage.listing import Path

_DATA = "data.mdb"
_BLOCK = 1024  # entries
# Keys under which writers note the number or the names of the samples.
_NOTES = (b"__keys__", b"__len__", b"keys", b"length", b"num-samples", b"num_samples")
_LSUN = re.compile(r"(.+)_(?:train|val)_lmdb")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_DATUM_TAGS = b"\x08\x10\x18\x22"  # a Datum starts with its channels, height, width or data


class LMDB(ColumnSource):
    """Images in LMDB, in the order of their keys. The layout is recognised.

    - Caffe's Datum gives `image` and `label`.
    - Image files as values, as in LSUN, give `image`. Several of LSUN's databases, such as
      `bedroom_train_lmdb` and `tower_train_lmdb`, also give `label`.
    - `num-samples`, `image-000000001` and `label-000000001` give `image` and `text`.

    `key` is the file's path, "#" and the entry's key.

    Args:
        path: The folder with `data.mdb`, that file, or a list of several.
        channels: "bgr" or "rgb": the order of a Datum's raw colours. It is needed unless the keys
            are those of Caffe's own converters.
        classes: The names of the labels.
        mode, exif, max_pixels, storage_options: As for `ImageFolder`.
    """

    def __init__(
        self,
        path: Path | Iterable[Path],
        *,
        channels: str | None = None,
        classes: Sequence[str] | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        self._decoding, self._limit = Decoding(mode, exif, max_pixels), limits.record()
        self._channels = channels and checks.choice("channels", channels, ("bgr", "rgb"))
        with self.opening(storage_options):
            paths = map(store.absolute, [path] if isinstance(path, (str, os.PathLike)) else path)
            self._open([os.path.join(one, _DATA) if store.isdir(one) else one for one in paths])
            self._adopt(self._stored, None, self._decoding, classes)

    def _open(self, paths: list[str]) -> None:
        if not paths:
            raise ValueError("the list of databases is empty")
        self.files, self._files = paths, DataFiles(paths)
        layouts, self._names, extents = zip(*map(self._database, range(len(paths))), strict=True)
        if len(set(layouts)) > 1:
            raise FormatError(f"{' and '.join(paths)} differ in their layouts")
        self._layout, self._extents = layouts[0], np.concatenate(extents)
        self._groups = Groups(range(len(paths)), list(map(len, extents)))
        self._identity, self._stored = self._files.versions, self._columns_of_layout()

    def _database(self, file: int) -> tuple[str, Ragged, Integers]:
        """Its layout, its samples' keys, and the start and length of each one's value and text."""
        path, version = self.files[file], self._files.versions[file]
        found = derived("lmdb-1", path, version, partial(entries_of, self._files, file))
        keys = Ragged(found["keys"], found["offsets"])
        extents = np.column_stack([found["starts"], found["lengths"]])
        images, texts = _starting(keys, b"image-"), _starting(keys, b"label-")
        if len(texts):
            stated = str(len(images)).encode()
            for counter in _named(keys, b"num-samples"):
                stated = self._files.read(file, *np.minimum(extents[counter], [1 << 62, 32]))
            numbers = [keys.take(rows).values for rows in (images, texts)]
            is_paired = numbers[0].tobytes().replace(b"image-", b"label-") == numbers[1].tobytes()
            if not is_paired or stated.strip() != str(len(images)).encode():
                cause = (
                    f"num-samples is {stated.decode(errors='replace')}, but it has "
                    f"{len(images)} images and {len(texts)} labels, which must be pairs"
                )
                raise FormatError.of(Fault(path, cause))
            return "text", keys.take(images), np.hstack([extents[images], extents[texts]])
        if 0 < len(notes := _named(keys, *_NOTES)) < len(keys):
            rows = np.delete(np.arange(len(keys)), notes)
            keys, extents = keys.take(rows), extents[rows]
        self._limit.check(extents[0, 1], f"the first value in {path} is")
        first = self._files.read(file, *extents[0])
        if _PICKLE.match(first):
            cause = "its values are pickles, which are not read, as they can run code"
            raise FormatError.of(Fault(path, cause), remedy="give the loader a Dataset of your own")
        if not first or first[0] not in _DATUM_TAGS:
            return "files", keys, extents
        try:
            datum = _Datum.parse(first)
        except FormatError as error:
            raise FormatError.of(Fault(path, str(error), f"byte {extents[0, 0]}")) from None
        if datum.channels == 3 and not datum.is_encoded and not self._channels:
            self._channels = _colour_order(keys[0].tobytes(), datum, path)
        return "datum", keys, extents

    def _columns_of_layout(self) -> dict[str, ColumnType]:
        columns = {"image": ColumnType("picture")}
        scenes = [_LSUN.fullmatch(os.path.basename(os.path.dirname(one))) for one in self.files]
        if self._layout == "text":
            columns["text"] = ColumnType("text")
        elif self._layout == "datum":
            columns["label"] = ColumnType("whole")
        elif len(scenes) > 1 and all(scenes):
            own = [scene[1] for scene in scenes if scene]
            names = _scenes_beside(os.path.dirname(os.path.dirname(self.files[0])), own)
            self._scenes = np.array(list(map(names.index, own)))
            columns["label"] = ColumnType("whole", names)
        return columns

    def _keys(self, indices: Integers) -> list[str]:
        pairs = zip(*(part.tolist() for part in self._groups.in_file(indices)), strict=True)
        keys = ((self.files[file], self._names[file][row].tobytes()) for file, row in pairs)
        return [f"{path}#{key.decode(errors='backslashreplace')}" for path, key in keys]

    @property
    def blocks(self) -> Integers:
        return np.union1d(self._groups.starts, np.arange(0, len(self), _BLOCK))

    def expect(self, runs: Integers, executor: Executor) -> None:
        """Values lie in the order in which they were written, which is often that of the keys."""
        stretches = []
        for (start, stop), file in zip(runs, self._groups.of(runs[:, 0]), strict=True):
            offsets, lengths = self._extents[start:stop, :2].T
            if (span := (offsets + lengths).max() - offsets.min()) < 2 * lengths.sum():
                stretches.append((file, offsets.min(), span))
        self._files.expect(stretches, executor)

    def _values(self, indices: Integers, names: list[str], executor: Executor) -> Values:
        files, extents = self._groups.of(indices), self._extents[indices]

        def read(place: int) -> _native.Blobs:
            starts, lengths = extents[:, place], extents[:, place + 1]
            refuse(lengths > self._limit.most, lambda _: self._limit.excess("its value is"))
            return self._files.rows(files, starts, lengths, executor)

        if self._layout == "datum":
            return self._datums(read(0), "image" in names) if names else {}
        values: Values = {}
        for name in names:
            if name == "label":
                values[name] = self._scenes[files]
            else:
                values[name] = read(0) if name == "image" else read(2).texts()
        return values

    def _datums(self, blobs: _native.Blobs, with_images: bool) -> Values:
        datums = Executor().map(lambda row: _Datum.parse(blobs[row]), len(blobs))
        values: Values = {"label": np.array([datum.label for datum in datums], np.int64)}
        if all(datum.is_encoded for datum in datums):
            starts, stops = np.array([datum.span for datum in datums], np.int64).T.copy()
            values["image"] = blobs.slices(starts, stops)
        elif with_images:
            values["image"] = Executor().map(
                lambda row: self._pixels(datums[row], blobs[row]), len(blobs)
            )
        return values

    def _pixels(self, datum: _Datum, data: bytes) -> Any:
        content = data[slice(*datum.span)]
        if datum.is_encoded:
            return Encoded(content, self._decoding.full_mode, self._decoding.exif)
        self._decoding.check_size(datum.height, datum.width)
        planes = np.frombuffer(content, np.uint8) if content else np.frombuffer(datum.floats, "<f4")
        if not len(planes) or len(planes) != datum.channels * datum.height * datum.width:
            raise FormatError(f"its Datum of shape {datum[:3]} has {len(planes)} values")
        planes = planes.reshape(datum[:3])
        planes = planes[::-1] if datum.channels == 3 and self._channels == "bgr" else planes
        pixels = planes.transpose(1, 2, 0).copy()
        is_photo = content and datum.channels in (1, 3)
        return in_mode(Stored(pixels), self._decoding) if is_photo else pixels


class _Datum(NamedTuple):
    """Caffe's message of that name. `span` is where its bytes lie."""

    channels: int
    height: int
    width: int
    span: tuple[int, int]
    label: int
    floats: bytes
    is_encoded: bool

    @classmethod
    def parse(cls, data: bytes) -> _Datum:
        at, numbers, span, floats = 0, [0] * 8, (0, 0), []

        def varint() -> int:
            nonlocal at
            value = 0
            for shift in range(0, 70, 7):
                at += 1
                value |= (data[at - 1] & 127) << shift
                if data[at - 1] < 128:
                    return value - (value >> 63 << 64)
            raise IndexError

        try:
            while at < len(data):
                match divmod(varint(), 8):
                    case (1 | 2 | 3 | 5 | 7) as field, 0:
                        numbers[field] = varint()
                    case (4 | 6) as field, (2 | 5) as wire:
                        length = varint() if wire == 2 else 4
                        if not 0 <= length <= len(data) - at or (field == 6 and length % 4):
                            raise IndexError
                        span = (at, at + length) if field == 4 else span
                        floats += [data[at : at + length]] if field == 6 else []
                        at += length
                    case _:
                        raise IndexError
        except IndexError:
            raise FormatError(f"its value is no Datum of Caffe, going by its byte {at}") from None
        _, channels, height, width, _, label, _, is_encoded = numbers
        return cls(channels, height, width, span, label, b"".join(floats), bool(is_encoded))


def _starting(keys: Ragged, prefix: bytes) -> Integers:
    """The rows whose keys have a prefix. Keys are sorted, so those are neighbours."""
    rows = range(len(keys))
    low, high = (
        search(rows, prefix, key=lambda row: keys[row][: len(prefix)].tobytes())
        for search in (bisect_left, bisect_right)
    )
    return np.arange(low, high)


def _named(keys: Ragged, *names: bytes) -> list[int]:
    """The rows of those keys that are there."""
    firsts = ((row, name) for name in names for row in _starting(keys, name)[:1].tolist())
    return [row for row, name in firsts if len(keys[row]) == len(name)]


def _colour_order(key: bytes, datum: _Datum, path: str) -> str:
    """`convert_imageset` stores OpenCV's order, and `convert_cifar_data` that of CIFAR's files."""
    if re.match(rb"[0-9]{8}_", key):
        return "bgr"
    if key == b"00000" and datum[:3] == (3, 32, 32):
        return "rgb"
    remedy = "pass channels='bgr' if it was written from OpenCV's images, or else 'rgb'"
    raise FormatError.of(Fault(path, "it does not state the order of its colours"), remedy=remedy)


def _scenes_beside(folder: str, own: list[str]) -> list[str]:
    """The classes of all splits, sorted, which is also the order of LSUN's own list."""
    found = map(_LSUN.fullmatch, store.scan(folder)[0])
    return sorted({*own, *(scene[1] for scene in found if scene)})


class LMDBFormat(Format):
    """One database, or a folder of those named like `bedroom_train_lmdb` or `val_lmdb`."""

    def claim(self, listing: Listing, options: Options) -> float:
        if listing.is_folder:
            return bool(listing.file(_DATA) or _databases(listing))
        is_named = len(listing.having(".mdb", ".lmdb")) == len(listing.files)
        return is_named and MAGIC in listing.head(listing.files[0], 20)

    def splits(self, listing: Listing, options: Options) -> list[str]:
        return in_order({word_in(name) or "other" for name in _databases(listing)})

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        names = [name for name in _databases(listing) if (word_in(name) or "other") == split]
        own = [listing.path] if listing.is_folder else listing.files
        return build(LMDB, list(map(listing.join, names)) or own, **options)


def _databases(listing: Listing) -> list[str]:
    named = [name for name in listing.folders if name.lower().endswith("lmdb")]
    is_all = len(named) == len(listing.folders) and not listing.file(_DATA)
    return [name for name in named if is_all and listing.child(name).file(_DATA)]
