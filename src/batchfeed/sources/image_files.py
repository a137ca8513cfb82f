"""A list of image files, kept flat, that sources read through."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.depth import SetDepth, spread
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.codecs.rasters.files import ANY_SIZE, Rasters, UnreadColumn, excerpt, long_tiff
from batchfeed.core.columns import Strings
from batchfeed.core.errors import as_rows
from batchfeed.core.executor import Executor
from batchfeed.core.retry import retry
from batchfeed.core.types import Integers
from batchfeed.sources.splits import sibling_splits
from batchfeed.storage import listing
from batchfeed.storage.files import read_files, read_heads

T = TypeVar("T")

_HEAD_BYTES = 8192  # holds most headers
_READERS = 8  # threads that mostly wait for the disk
_FEW = 8  # whole files that are read at once for a sample


class ImageFiles:
    """Files named relative to `root`. Faults are numbered by their place in `indices`.

    `depth` is that of a larger set, if these files are only a part of it.
    """

    def __init__(
        self, root: str, names: Iterable[str], decoding: Decoding, depth: SetDepth | None = None
    ) -> None:
        self.root = root
        self.decoding = decoding
        self._names = Strings(names)
        self._depth = depth or SetDepth(self.sample)

    @classmethod
    def at(cls, paths: Sequence[str], decoding: Decoding) -> ImageFiles:
        """From whole paths. The root is the folder that holds them all."""
        one_each = {path.rpartition(os.sep)[0]: path for path in paths}
        root = listing.commonpath(set(map(os.path.dirname, one_each.values())) or [""])
        skipped = len(os.path.join(root, ""))
        return cls(root, (path[skipped:] for path in paths), decoding)

    def as_stored(self) -> ImageFiles:
        """The same files, with their orientation tags ignored."""
        stored = copy.copy(self)
        stored.decoding = replace(self.decoding, exif=False)
        return stored

    def __len__(self) -> int:
        return len(self._names)

    def paths(self, indices: Integers) -> list[str]:
        return self._names.take(indices, os.path.join(self.root, ""))

    def read(self, paths: list[str], executor: Executor) -> EncodedColumn:
        if rasters := executor.cache(Rasters):
            unread = UnreadColumn(paths, self.decoding, rasters)
            is_deep = any(raster and raster.is_deep for raster in unread.rasters(executor))
            return self._depth.applied(unread, executor, is_deep)
        files = EncodedColumn(self._whole(paths, executor), self.decoding)
        return self._depth.applied(files, executor)

    def sample(self, executor: Executor) -> Iterator[_native.Blobs]:
        """Files from all over this split, and then some from the same folders of the others."""
        paths = self.paths(spread(len(self)))
        yield from self.readable(paths, executor)
        extensions = tuple({os.path.splitext(path)[1].lower() for path in paths})
        folders = sorted({os.path.dirname(path) for path in paths})
        for place in spread(len(folders), 4):
            for folder in sibling_splits(folders[place]):
                if folder not in folders:
                    names = [n for n in listing.scan(folder)[1] if n.lower().endswith(extensions)]
                    paths = [os.path.join(folder, names[i]) for i in spread(len(names), 16)]
                    yield from self.readable(paths, executor)

    def sizes(
        self, executor: Executor, indices: Integers | None = None, strict: bool = True
    ) -> Integers:
        """Height and width of all files or of some, as they will be decoded, from their headers.

        A missing or damaged file raises RowFaults if `strict`, and else gives zeros. A fault of
        the machine or the store always raises. `max_pixels` does not apply, as nothing is decoded.
        """
        indices = np.arange(len(self)) if indices is None else indices
        sizes = np.zeros((len(indices), 2), np.int64)
        decoding = replace(self.decoding, max_pixels=ANY_SIZE)

        def from_heads(paths: list[str]) -> Integers:
            heads = read_heads(paths, executor, _HEAD_BYTES)
            return EncodedColumn(heads, decoding).native_sizes()

        def from_tiff_headers(paths: list[str]) -> Integers:
            return np.array([*map(self._tiff_size, paths)], np.int64).reshape(-1, 2)

        def from_whole_files(paths: list[str]) -> Integers:
            return EncodedColumn(self._whole(paths, executor), decoding).sizes(executor)

        passes = [(from_heads, 1024), (from_tiff_headers, 1024), (from_whole_files, 32)]
        for measure, step in passes[self._has_late_tags(indices, executor) :]:
            unknown = np.flatnonzero(sizes[:, 0] == 0)
            for start in range(0, len(unknown), step):
                rows = unknown[start : start + step]
                paths = self.paths(indices[rows])
                with as_rows(rows):
                    kept, found = (..., measure(paths)) if strict else _without_bad(measure, paths)
                sizes[rows[kept]] = found
        return sizes

    def _has_late_tags(self, indices: Integers, executor: Executor) -> bool:
        """Whether PNGs here have EXIF data after their pixels, where ImageMagick puts it."""
        places = spread(len(indices), _FEW) if self.decoding.exif else spread(0)
        paths = [path for path in self.paths(indices[places]) if path.lower().endswith(".png")]
        files = _without_bad(lambda paths: self._whole(paths, executor), paths)[1].tolist()
        return any(file.rfind(b"eXIf") > file.rfind(b"IDAT") for file in files)

    def _whole(self, paths: list[str], executor: Executor) -> _native.Blobs:
        return read_files(paths, executor, self.decoding.max_bytes)

    def readable(self, paths: list[str], executor: Executor) -> Iterator[_native.Blobs]:
        """Those of the files that exist and can be read, a few at a time.

        An excerpt stands for a picture that is too large to decode.
        """
        limit, any_size = self.decoding.max_pixels, replace(self.decoding, max_pixels=ANY_SIZE)
        for start in range(0, len(paths), _FEW):
            few = paths[start : start + _FEW]
            huge = [path for path in few if np.prod(self._tiff_size(path)) > limit]
            few = [path for path in few if path not in huge]
            kept, files = _without_bad(lambda paths: self._whole(paths, executor), few)
            is_huge = EncodedColumn(files, any_size).sizes(executor, False).prod(axis=1) > limit
            yield files.take(np.flatnonzero(~is_huge))
            for path in (*huge, *(few[row] for row in kept[is_huge])):
                if data := excerpt(path, self.decoding):
                    yield _native.Blobs([data])

    def _tiff_size(self, path: str) -> tuple[int, int]:
        return tiff.size if (tiff := long_tiff(path, self.decoding)) else (0, 0)


def header_readers() -> Executor:
    """Threads for reading the headers of a whole set, outside a loader."""
    return Executor(_native.Lane(_native.Pool(_READERS), 0))


def _without_bad(read: Callable[[list[str]], T], paths: list[str]) -> tuple[Integers, T]:
    """The places of the files that are neither missing nor damaged, and `read` of those."""
    return retry(
        lambda rows: (rows, read([paths[row] for row in rows])),
        np.arange(len(paths)),
        key=lambda _, place: paths[place],
        mend=lambda rows, errors: np.delete(rows, list(errors)),
    )
