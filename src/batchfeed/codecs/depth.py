"""How many bits a data set's 16-bit pictures use, where their files do not say."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import PHOTO_MODES, Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers

SAMPLE = 64  # files that decide for a set
_DEPTHS = (8, 10, 12, 14, 16)


class SetDepth:
    """Finds the bits in use once for a whole data set, so a dark frame is scaled like the rest.

    Nothing is read until a batch holds a file that may have 16 bits.

    Args:
        sample: Reads files from all over the set, a few at a time, and always the same ones.
    """

    def __init__(self, sample: Callable[[Executor], Iterable[_native.Blobs]]) -> None:
        self._sample = sample
        self._bits: int | None = None

    def applied(
        self, files: EncodedColumn, executor: Executor, is_deep: bool = False
    ) -> EncodedColumn:
        """`files` with the set's bit depth in their decoding, unless that has one or needs none.

        `is_deep` says that some may have 16 bits, for files whose bytes are not at hand.
        """
        decoding = files.decoding
        needs_depth = not decoding.bits and decoding.mode in PHOTO_MODES
        if not (needs_depth and (is_deep or _native.any_deep(files.blobs))):
            return files
        if self._bits is None:
            self._bits = self._measure(decoding, executor)
        return files.with_decoding(replace(decoding, bits=self._bits)) if self._bits else files

    def _measure(self, decoding: Decoding, executor: Executor) -> int:
        """The fewest bits that hold every value in the sample, or 0 if it has no deep picture."""
        bits = 0
        try:
            for files in self._sample(executor):
                if most := _brightest(files, decoding, executor):
                    bits = max(bits, next(depth for depth in _DEPTHS if most < 1 << depth))
                if bits == _DEPTHS[-1]:
                    break
        except RowFaults as faults:  # of the machine, and numbered by the sample's rows
            raise RowFaults({0: next(iter(faults.causes.values()))}) from None
        return bits


def spread(length: int, count: int = SAMPLE) -> Integers:
    """Up to `count` indices, evenly from the first to the last."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(np.int64)


def _brightest(files: _native.Blobs, decoding: Decoding, executor: Executor) -> int:
    def of(row: int) -> int:
        try:
            return foreign.brightest(files[row], decoding)
        except FormatError:  # it is reported when its own turn comes
            return 0

    return max(executor.map(of, len(files)), default=0) if _native.any_deep(files) else 0
