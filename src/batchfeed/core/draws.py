"""Random numbers as a hash of seed, epoch, position in the stream, op and draw number.

NumPy's streams may change between versions; these may not.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable

import numpy as np

import batchfeed._native as _native
from batchfeed.core.types import Array, Flags, Floats, Integers, Keys


@functools.lru_cache(maxsize=1024)
def _tag_number(tag: str) -> int:
    return int.from_bytes(hashlib.blake2b(tag.encode(), digest_size=8).digest(), "little")


def tagged(keys: Keys, tag: str) -> Keys:
    """Derive new random keys from `keys`, independent for each `tag`."""
    return _native.fold(keys, _tag_number(tag))


def derive(seed: int, tag: str, *numbers: Integers) -> Keys:
    """Hash `seed`, `tag` and the i-th value of each array in `numbers` into the i-th random key."""
    keys = tagged(np.array([seed], np.uint64), tag)
    for column in numbers:
        keys = _native.fold_each(keys, column)
    return keys


class Draws:
    """One op's random numbers for many rows. Each call gives every row fresh ones.

    An op must make the same calls whatever its rows hold, or one row would shift another's.
    The keys are derived at the first draw, which many ops never make.
    """

    def __init__(self, keys: Callable[[], Keys], batch_keys: Callable[[], Keys]) -> None:
        self._derive, self._batch_keys = keys, batch_keys
        self._keys: Keys | None = None
        self._drawn = 0

    def keys(self) -> Keys:
        """One 64-bit number for each row, from which all its draws follow."""
        if self._keys is None:
            self._keys = self._derive()
        return self._keys

    def of(self, tag: str) -> Draws:
        """Independent draws for the op, or the part of one, that `tag` names."""
        return Draws(lambda: tagged(self.keys(), tag), lambda: tagged(self._batch_keys(), tag))

    def per_batch(self) -> Draws:
        """Draws that are the same for all rows of a global batch, on every rank."""
        return Draws(self._batch_keys, self._batch_keys)

    def uniform(
        self, low: float | Array = 0.0, high: float | Array = 1.0, count: int | None = None
    ) -> Floats:
        """Numbers in [low, high), shaped (rows,), or (rows, count)."""
        unit = _native.uniform(self.keys(), self._drawn, count or 1)
        self._drawn += count or 1
        return low + (high - low) * (unit[:, 0] if count is None else unit)

    def noise(self, count: int) -> Array:
        """float32 numbers in [0, 1), shaped (rows, count): a cheaper `uniform`, for pixels."""
        self._drawn += count
        return _native.noise(self.keys(), self._drawn - count, count)

    def integers(self, end: int | Array, count: int | None = None) -> Integers:
        """Integers in [0, end)."""
        return self.uniform(0.0, end, count).astype(np.int64)

    def signs(self) -> Integers:
        return 2 * self.integers(2) - 1

    def normal(self, count: int) -> Floats:
        """Standard normal numbers, shaped (rows, count)."""
        radius = np.sqrt(-2 * np.log1p(-self.uniform(count=count)))
        return np.asarray(radius * np.cos(self.uniform(0, 2 * np.pi, count)))

    def beta(self, alpha: float) -> Floats:
        """Numbers from Beta(alpha, alpha)."""
        difference = self._log_gamma(alpha) - self._log_gamma(alpha)
        return np.asarray((1 + np.tanh(difference / 2)) / 2)

    def _log_gamma(self, shape: float) -> Floats:
        """Marsaglia and Tsang's method for shape + 1, stepped down. 19 attempts in 20 succeed."""
        attempts, d = 6, shape + 2 / 3
        x = self.normal(attempts)
        v = np.maximum(1 + x / np.sqrt(9 * d), 1e-9) ** 3
        accepted = np.log1p(-self.uniform(count=attempts)) < x * x / 2 + d * (1 - v + np.log(v))
        chosen = v[np.arange(len(v)), accepted.argmax(axis=1)]
        return np.asarray(np.log(d * chosen) + np.log1p(-self.uniform()) / shape)

    def chance(self, probability: float) -> Flags:
        return self.uniform() < probability

    def generator(self, row: int) -> np.random.Generator:
        """A NumPy generator for one row, for users' functions."""
        return np.random.Generator(np.random.PCG64(int(self.keys()[row])))
