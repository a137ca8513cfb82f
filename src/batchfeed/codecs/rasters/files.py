"""Opening files as rasters, and the column in which a source hands them over unread."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.codecs.rasters import png
from batchfeed.codecs.rasters.base import KEPT_BYTES, Raster, SegmentCache, WholeRaster
from batchfeed.codecs.rasters.jpeg import JpegRaster, has_one_scan
from batchfeed.codecs.rasters.tiff import TiffRaster
from batchfeed.core.errors import FormatError, RowFaults, as_rows, first_cause
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.storage import stores
from batchfeed.storage.files import read_files, read_heads, version_of

ANY_SIZE = 1 << 48  # as `max_pixels`, where no whole picture is decoded
_LARGE = 1 << 24  # pixels; smaller PNGs and JPEGs are decoded whole
_TIFFS = (".tif", ".tiff", ".btf", ".svs", ".ndpi", ".scn", ".qptiff")
_LONG = 1 << 22  # bytes
_OPEN = 64  # files


def open_raster(path: str, decoding: Decoding) -> Raster:
    is_tiff = read_heads([path], Executor(), 4)[0] in foreign.TIFF_STARTS
    if is_tiff and (raster := TiffRaster(path, decoding)).is_divisible:
        return raster
    with first_cause():
        return _from_memory(path, read_files([path], Executor(), decoding.max_bytes), decoding)


def _from_memory(path: str, blobs: _native.Blobs, decoding: Decoding) -> Raster:
    pictures = EncodedColumn(blobs, replace(decoding, max_pixels=ANY_SIZE)).probed()
    limit, pixels = min(_LARGE, decoding.max_pixels), int(pictures.shapes()[0, 1:3].prod())
    if pixels > limit or not pixels:  # the core leaves some masks to Python
        data = blobs[0]
        if png.is_divisible(data, limit, decoding.exif):
            return png.PngRaster(path, decoding, data)
        if pixels and data.startswith(b"\xff\xd8") and has_one_scan(data):
            return JpegRaster(path, decoding, pictures)
    return WholeRaster(path, EncodedColumn(blobs, decoding), _native.any_deep(blobs))


def long_tiff(path: str, decoding: Decoding) -> TiffRaster | None:
    """Open a TIFF of over 4 MiB as a raster, to read only its header. None for other files."""
    with suppress(FormatError, FileNotFoundError, NotADirectoryError, PermissionError):
        if path.lower().endswith(_TIFFS) and version_of(path)[0] > _LONG:
            return raster if (raster := TiffRaster(path, decoding)).is_divisible else None
    return None


def excerpt(path: str, decoding: Decoding) -> bytes:
    """A small file that stands for one which is too large to decode; empty if none can."""
    with suppress(FormatError):
        return open_raster(path, decoding).excerpt() or b""
    return b""


class Rasters:
    """The files that were opened last, and for each field the segments that were decoded last.

    Among an executor's `caches`, it makes sources give `UnreadColumn`s.
    """

    def __init__(self) -> None:
        self._open: OrderedDict[tuple[str, Decoding], tuple[Raster, int]] = OrderedDict()
        self._segments: dict[str, SegmentCache] = {}
        self._lock, self._pid = threading.Lock(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return Rasters, ()

    def for_this_process(self) -> Rasters:
        """This object, or after a fork a new one, as a fork copies locks but not their threads."""
        return self if self._pid == os.getpid() else Rasters()

    def segments(self, field: str) -> SegmentCache:
        return self._segments.get(field) or self._segments.setdefault(field, SegmentCache())

    def find(self, path: str, decoding: Decoding) -> Raster | None:
        return self._open.get((path, decoding), (None, 0))[0]

    def open(self, path: str, decoding: Decoding) -> Raster:
        raster = self.find(path, decoding) or open_raster(path, decoding)
        held = 0 if isinstance(raster, TiffRaster) else version_of(path)[0]
        with self._lock:
            raster = self._open.setdefault((path, decoding), (raster, held))[0]
            # The last few stay, however large: an image and its maps are read in turn.
            while len(self._open) > _OPEN or (
                len(self._open) > 4 and sum(size for _, size in self._open.values()) > KEPT_BYTES
            ):
                self._open.popitem(last=False)
        return raster


class UnreadColumn(EncodedColumn):
    """Files of which windows are to be read. Its rows are `Raster`s."""

    def __init__(self, paths: list[str], decoding: Decoding, rasters: Rasters) -> None:
        super().__init__(_native.Blobs([b""] * len(paths)), decoding)
        self._paths, self._rasters, self._store = paths, rasters, stores.remote_store()
        self._opened: dict[tuple[str, Decoding], Raster] = {}

    def __getitem__(self, row: int) -> Any:
        if (key := (self._paths[row], self.decoding_of(row))) not in self._opened:
            with stores.using(self._store):
                self._opened[key] = self._rasters.find(*key) or self._rasters.open(*key)
        return self._opened[key]

    def take(self, rows: Integers) -> EncodedColumn:
        return super().take(rows).changed(_paths=[self._paths[row] for row in rows.tolist()])

    def join(self, others: Sequence[EncodedColumn]) -> None:
        return None

    def rasters(self, executor: Executor, strict: bool = True) -> list[Raster | None]:
        """All rows. A damaged one raises RowFaults if `strict`, and else is None."""
        rows = range(len(self))
        new = [r for r in rows if not self._rasters.find(self._paths[r], self.decoding_of(r))]
        try:
            with as_rows(new):
                _ = new and executor.map(lambda place: self[new[place]], len(new))
        except RowFaults as faults:
            if strict or not faults.replaceable:
                raise
            return [None if row in faults.causes else self[row] for row in rows]
        return [self[row] for row in rows]

    def sizes(self, executor: Executor, strict: bool = True) -> Integers:
        return np.array([one.size if one else (0, 0) for one in self.rasters(executor, strict)])
