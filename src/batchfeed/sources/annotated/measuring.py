"""The sizes of images whose annotations do not state them, read from headers and cached."""

from __future__ import annotations

from dataclasses import astuple, replace

import numpy as np

from batchfeed import _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.image_files import ImageFiles
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.files import version_of

_READERS = 8  # threads that mostly wait for the disk
_CHUNK = 256


def versions(paths: list[str]) -> list[tuple[int, int] | None]:
    """None for each file that does not exist."""
    found: list[tuple[int, int] | None] = []
    listing.look_at(paths)
    for path in paths:
        try:
            found.append(version_of(path))
        except (FileNotFoundError, NotADirectoryError):
            found.append(None)
    return found


def measure(files: ImageFiles, indices: Integers) -> tuple[Integers, Flags]:
    """The sizes of some files, with zeros for bad ones, and which of them EXIF turns sideways."""
    paths = files.paths(indices)
    stamps = versions(paths)
    present = np.flatnonzero([stamp is not None for stamp in stamps])

    def build() -> dict[str, Array]:
        sizes = np.zeros((2, len(paths), 2), np.int64)
        sizes[:, present] = _both_ways([paths[row] for row in present], files.decoding)
        return {"sizes": sizes}

    if not len(present):
        return np.zeros((len(paths), 2), np.int64), np.zeros(len(paths), bool)
    subject = [paths[0], paths[-1], astuple(replace(files.decoding, exif=False))]
    sizes = np.array(derived("image-sizes-1", subject, [paths, stamps], build)["sizes"])
    # A file may have become readable without changing.
    if len(bad := present[sizes[0, present, 0] == 0]):
        sizes[:, bad] = _both_ways([paths[row] for row in bad], files.decoding)
    stored, upright = sizes
    return upright if files.decoding.exif else stored, (stored != upright).any(axis=1)


def _both_ways(paths: list[str], decoding: Decoding) -> Integers:
    """(2, N, 2): the sizes as stored, and upright."""
    executor = Executor(_native.Lane(_native.Pool(_READERS), 0))
    sizes = np.zeros((2, len(paths), 2), np.int64)
    with progress(len(paths), "Reading image sizes") as advance:
        for start in range(0, len(paths), _CHUNK):
            chunk = paths[start : start + _CHUNK]
            for exif in (False, True):
                found = _sizes(chunk, replace(decoding, exif=exif), executor)
                sizes[int(exif), start : start + _CHUNK] = found
            advance(len(chunk))
    return sizes


def _sizes(paths: list[str], decoding: Decoding, executor: Executor) -> Integers:
    sizes, rows = np.zeros((len(paths), 2), np.int64), np.arange(len(paths))
    while True:
        try:
            sizes[rows] = ImageFiles("", (paths[row] for row in rows), decoding).sizes(executor)
        except RowFaults as faults:
            if not faults.replaceable:  # the machine's fault, which must not be cached
                row = next(iter(faults.causes))
                raise faults.error(row, paths[rows[row]], None) from faults.causes[row]
            rows = np.delete(rows, list(faults.causes))
        else:
            return sizes
