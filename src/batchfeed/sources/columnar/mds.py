"""`bf.sources.MDS`: the shards of MosaicML's `streaming`."""

from __future__ import annotations

import bz2
import hashlib
import io
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding, Stored, in_mode
from batchfeed.codecs.encoded import Encoded
from batchfeed.codecs.foreign import from_pillow
from batchfeed.core import checks, limits
from batchfeed.core.errors import Fault, FormatError, RowFaults, as_rows, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import PLAIN, Kind, Kinds
from batchfeed.core.types import Array, Integers
from batchfeed.sources.columnar.base import ColumnSource, Values
from batchfeed.sources.columnar.fields import Choice, ColumnType
from batchfeed.sources.columnar.format import ColumnFormat
from batchfeed.sources.columnar.groups import DataFiles, Groups, RowArrays, Unpacked
from batchfeed.sources.documents import parse_json, read_json
from batchfeed.sources.format import Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.small.pickles import load_arrays
from batchfeed.sources.splits import sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.listing import Path

_INDEX = "index.json"
_LAYOUT = itemgetter("format", "column_names", "column_encodings", "column_sizes")
_DTYPES = {
    **{bits: f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{bits + 1: f"int{bits}" for bits in (8, 16, 32, 64)},
    **{bits + 2: f"float{bits}" for bits in (16, 32, 64)},
}
_NUMBERS = {"int": "int64", **{name: name for name in _DTYPES.values()}}
_TEXTS = {"str": str, "str_int": int, "str_float": float, "str_decimal": float, "json": parse_json}
_FILES = ("jpeg", "png")
_FILE_LISTS = {"list[jpeg]": 4, "list[png]": 4, "jpeg_array": 0, "jpegarray": 0}  # and their heads


class MDS(ColumnSource):
    """A folder of MosaicML's shards with their `index.json`. Columns become fields as in `Parquet`.

    Args:
        path: The folder, or its `index.json`.
        columns, box_format, classes, binary: As for `Parquet`.
        mode, exif, max_pixels, storage_options: As for `ImageFolder`.
    """

    def __init__(
        self,
        path: Path,
        columns: Choice = None,
        *,
        box_format: str | None = None,
        classes: Sequence[str] | None = None,
        binary: bool | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        self._decoding = Decoding(mode, exif, max_pixels)
        with self.opening(storage_options):
            path = store.absolute(path)
            self._open(os.path.join(path, _INDEX) if store.isdir(path) else path)
            self._adopt(self._stored, columns, self._decoding, classes, box_format, binary)

    def _open(self, index: str) -> None:
        self._encodings, self._sizes, self._shards = _read_index(index)
        self._index, self.files = index, [shard.path for shard in self._shards]
        if missing := [path for path in self.files if not store.isfile(path)]:
            cause = f"this shard is missing, though {_INDEX} lists it"
            raise FormatError.of(*(Fault(path, cause, kind="missing") for path in missing))
        self._files = DataFiles(self.files)
        if faults := [
            Fault(shard.path, f"it ends at byte {size}, but {_INDEX} gives it {shard.size} bytes")
            for shard, size in zip(self._shards, self._files.sizes, strict=True)
            if size != shard.size
        ]:
            raise FormatError.of(*faults)
        self._identity = self._files.versions
        self._groups = Groups(range(len(self.files)), [shard.samples for shard in self._shards])
        self._is_packed = np.array([bool(shard.codec) for shard in self._shards])
        self._extents, self._unpacked = RowArrays(self._groups), Unpacked()
        self._stored = {name: self._described(name) for name in self._encodings}

    def _described(self, name: str) -> ColumnType:
        encoding = self._encodings[name]
        if encoding == "json":
            first = self._readable_values(np.arange(min(len(self), 64)), [name])[1]
            return ColumnType.like(first.get(name, ()))
        if encoding in (*_FILES, "pil"):
            return ColumnType("picture")
        if "int" in _NUMBERS.get(encoding, "") or encoding == "str_int":
            return ColumnType("whole")
        return ColumnType({"bytes": "bytes", "str": "text"}.get(encoding, "other"))

    def _split_places(self) -> list[str]:
        return sibling_splits(self._index)

    def _read_extents(self, number: int) -> dict[str, Array]:
        shard = self._shards[number]
        offsets = shard.offsets(self._files.read(number, 0, 4 * shard.samples + 8))
        return {"starts": offsets[:-1], "lengths": np.diff(offsets)}

    def _unpack(self, number: int) -> Iterator[bytes]:
        shard = self._shards[number]
        limits.unpacked().check(shard.raw_size, "the shard unpacks to")
        data = shard.unpacked(self._files.read(number, 0, shard.size))
        return (data[start:stop] for start, stop in pairwise(shard.offsets(data).tolist()))

    def _samples(self, indices: Integers, executor: Executor) -> _native.Blobs:
        shards = self._groups.of(indices)
        packed, plain = (np.flatnonzero(self._is_packed[shards] == flag) for flag in (True, False))
        parts = []
        if len(plain):
            with as_rows(plain):
                found = self._extents.take(indices[plain], self._read_extents, executor)
                starts, lengths = found["starts"], found["lengths"]
                parts.append(self._files.rows(shards[plain], starts, lengths, executor))
        if len(packed):
            with as_rows(packed):
                held = self._unpacked.take(
                    "", self._groups, indices[packed], self._unpack, executor
                )
            parts.append(_native.Blobs(held))
        return _native.Blobs.concat(parts).take(np.argsort(np.concatenate([plain, packed])))

    def expect(self, runs: Integers, executor: Executor) -> None:
        """Whole shards, unless a run is a small part of one that is not compressed."""
        stretches = []
        for (start, stop), shard in zip(runs, self._groups.of(runs[:, 0]), strict=True):
            first, end = 0, self._files.sizes[shard]
            is_part = 2 * (stop - start) <= self._groups.counts[shard]
            if self._is_remote and is_part and not self._is_packed[shard]:
                with suppress(RowFaults):  # they come again when the rows are read
                    outer = np.array([start, stop - 1])
                    ends = self._extents.take(outer, self._read_extents, executor)
                    first, end = ends["starts"][0], ends["starts"][1] + ends["lengths"][1]
            stretches.append((shard, first, end - first))
        self._files.expect(stretches, executor)

    def _values(self, indices: Integers, names: list[str], executor: Executor) -> Values:
        """A sample holds the sizes of its columns that vary in size, and then all columns."""
        if not names:
            return {}
        samples, varying = self._samples(indices, executor), self._sizes < 0
        head, lengths = 4 * int(varying.sum()), samples.lengths()
        damaged = FormatError("the sizes of its columns do not add up to its own")
        refuse(lengths < head, lambda _: damaged)
        heads = samples.slices(np.zeros_like(lengths), np.full_like(lengths, head))
        sizes = np.tile(self._sizes, (len(indices), 1))
        sizes[:, varying] = heads.joined(executor.lane).view("<u4").reshape(len(indices), head // 4)
        ends = head + sizes.cumsum(axis=1)
        refuse(ends[:, -1] != lengths, lambda _: damaged)
        values: Values = {}
        for place, (name, encoding) in enumerate(self._encodings.items()):
            if name not in names:
                continue
            cells = samples.slices(ends[:, place] - sizes[:, place], ends[:, place].copy())
            if encoding in (*_FILES, "bytes"):
                values[name] = cells
            elif encoding in _NUMBERS:
                values[name] = cells.joined(executor.lane).view(_NUMBERS[encoding])
            else:
                kind = self._kind_in(name, executor.kinds) if encoding == "pil" else PLAIN
                found = Executor().map(partial(self._decoded, name, cells, kind), len(cells))
                values[name] = _native.Blobs(found) if kind.class_map else found
        return values

    def _kind_in(self, column: str, kinds: Kinds) -> Kind:
        field = next((field for field, own in self._columns.items() if own == column), column)
        return self._kind_of(field, kinds)

    def _decoded(self, name: str, cells: _native.Blobs, kind: Kind, row: int) -> Any:
        data, (encoding, *parameters) = cells[row], self._encodings[name].split(":")
        try:
            if encoding in _TEXTS:
                return _TEXTS[encoding](data.decode())  # type: ignore[operator]
            if encoding == "ndarray":
                return _array(data, *parameters)
            if encoding == "pkl":
                return load_arrays(data, f"its column {name!r}")
            if encoding == "pil":
                return self._pixels(data, kind)
            if encoding == "list[pil]":
                return [self._pixels(part, PLAIN) for part in _parts(data[4:])]
            if encoding in _FILE_LISTS:
                return [Encoded(file) for file in _parts(data[_FILE_LISTS[encoding] :])]
        except (ValueError, LookupError, TypeError, struct.error) as error:
            raise FormatError(f"its column {name!r} is damaged: {error}") from None
        raise FormatError(f"{encoding!r} is not read; leave out the column {name!r} with `columns`")

    def _pixels(self, data: bytes, kind: Kind) -> Array | bytes:
        """Width, height, Pillow's mode and its raw bytes. A palette is not stored.

        A mask becomes a `.npy` file, so that its values are read as those of any mask's file.
        """
        from PIL import Image

        width, height, length = struct.unpack_from("<III", data)
        self._decoding.check_size(height, width)
        mode, content = data[12 : 12 + length].decode(), data[12 + length :]
        decoding = Decoding(kind.mode or self._decoding.full_mode)
        pixels = from_pillow(Image.frombytes(mode, (width, height), content), decoding.mode)
        if not kind.class_map:
            return in_mode(Stored(pixels), decoding)
        np.save(file := io.BytesIO(), pixels)
        return file.getvalue()


class _Shard(NamedTuple):
    """One file, as the index describes it."""

    path: str
    samples: int
    size: int
    raw_size: int
    codec: str  # empty if it is not compressed
    hashes: dict[str, str]

    @classmethod
    def of(cls, entry: dict[str, Any], folder: str) -> _Shard:
        """`streaming` leaves the unpacked shard beside the compressed one, or in its place."""
        own = raw = entry["raw_data"]
        codec = ""
        if entry["zip_data"] and not store.isfile(os.path.join(folder, raw["basename"])):
            own, codec = entry["zip_data"], entry["compression"].partition(":")[0]
        path, samples = store.normpath(os.path.join(folder, own["basename"])), int(entry["samples"])
        sizes = int(own["bytes"]), int(raw["bytes"])
        return cls(path, min(max(samples, 0), 1 << 32), *sizes, codec, dict(own["hashes"]))

    def offsets(self, head: bytes) -> Integers:
        """A shard starts with its number of samples, and the offset of each and of its end."""
        numbers = np.frombuffer(head, "<u4", min(self.samples + 2, len(head) // 4)).astype(np.int64)
        is_whole = len(numbers) == self.samples + 2 and numbers[-1] == self.raw_size
        if not is_whole or numbers[0] != self.samples or (np.diff(numbers[1:]) < 0).any():
            raise FormatError(f"the table of offsets at byte 0 does not fit {_INDEX}")
        return numbers[1:]

    def unpacked(self, data: bytes) -> bytes:
        for name in sorted(self.hashes.keys() & hashlib.algorithms_guaranteed)[:1]:
            if hashlib.new(name, data).hexdigest() != self.hashes[name]:
                raise FormatError(f"the shard's {name} is not the one in {_INDEX}")
        codec, size = self.codec, self.raw_size
        try:
            if codec in ("gz", "bz2"):
                stream = zlib.decompressobj(31) if codec == "gz" else bz2.BZ2Decompressor()
                data = stream.decompress(data, size + 1)
            else:
                pa = checks.optional_module("pyarrow", "parquet", f"unpacking {codec} shards")
                data = pa.decompress(data, size, {"br": "brotli"}.get(codec, codec), asbytes=True)
            if len(data) != size:
                raise ValueError(f"it does not have {size} bytes")
        except (OSError, ValueError, zlib.error) as error:
            raise FormatError(f"the shard cannot be unpacked as {codec}: {error}") from None
        return data


def _read_index(path: str) -> tuple[dict[str, str], Integers, list[_Shard]]:
    """The encoding of each column, the size of each (-1 if it varies), and the shards."""
    folder = os.path.dirname(path)
    try:
        entries = read_json(path)["shards"]
        layouts = list(map(_LAYOUT, entries))
        if not entries or layouts[0][0] != "mds" or layouts.count(layouts[0]) < len(layouts):
            raise FormatError.of(Fault(path, "it must list MDS shards with the same columns"))
        _, names, encodings, sizes = layouts[0]
        columns = dict(zip(names, map(str, encodings), strict=True))
        sizes = np.array([-1 if size is None else size for size in sizes], np.int64)
        raws = (os.path.join(folder, entry["raw_data"]["basename"]) for entry in entries)
        store.look_into(set(map(os.path.dirname, raws)))
        shards = [_Shard.of(entry, folder) for entry in entries]
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise FormatError.of(Fault(path, f"it is no index of MDS shards ({error!r})")) from None
    for shard in shards:
        if not shard.path.startswith(os.path.join(folder, "")):
            raise FormatError.of(Fault(path, f"it lists a shard outside its folder: {shard.path}"))
    return columns, sizes, shards


def _array(data: bytes, dtype: str = "", shape: str = "") -> Array:
    """An `ndarray` cell. It starts with the dtype and the shape, unless its encoding names them."""
    if not dtype:
        dtype, data = _DTYPES[data[0]], data[1:]
    if shape:
        sides = list(map(int, shape.split(",")))
    else:
        rank, width = data[0] >> 2, 1 << (data[0] & 3)
        sides, data = np.frombuffer(data, f"<u{width}", rank, 1).tolist(), data[1 + rank * width :]
    return np.frombuffer(data, _NUMBERS[dtype]).reshape(sides).copy()


def _parts(data: bytes) -> list[bytes]:
    """The files in a cell that holds their count, the size of each, and then their bytes."""
    (count,) = struct.unpack_from("<I", data)
    ends = np.cumsum([4 + 4 * count, *np.frombuffer(data, "<u4", count, 4).tolist()]).tolist()
    return [data[start:stop] for start, stop in pairwise(ends)]


class MDSFormat(ColumnFormat):
    def claim(self, listing: Listing, options: Options) -> float:
        names = listing.having(".json") if listing.is_folder or len(listing.files) == 1 else []
        indexes = [name for name in names if os.path.basename(name) == _INDEX]
        return any(b'"column_encodings"' in listing.head(name, 4096) for name in indexes)

    def open_stored(self, listing: Listing, split: str | None, options: Options) -> MDS:
        return build(MDS, listing.path if listing.is_folder else listing.files[0], **options)
