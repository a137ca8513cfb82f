"""An order that takes from several sources in fixed shares."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

import batchfeed._native as _native
from batchfeed.core.draws import derive
from batchfeed.core.types import Integers
from batchfeed.order.samplers import Order

_ROUND = 64  # positions


class InShares(Order):
    """Takes from several sources, in their shares within each round, in a random order.

    A fixed pattern would give a rank the same source again and again. The shares, and each source's
    walk through its samples, run on across epochs.

    Args:
        starts: The index at which each source begins, and at which the last one ends.
    """

    def __init__(
        self, length: int, seed: int, starts: Integers, weights: Sequence[float], shuffle: bool
    ) -> None:
        super().__init__(length)
        self._seed, self._starts, self._shuffle = seed, starts, shuffle
        exact = [Fraction(str(weight)) for weight in weights]
        shares = [weight / sum(exact) for weight in exact]
        whole = math.lcm(*(share.denominator for share in shares))
        self._parts = [int(share * whole) for share in shares]
        digest = zlib.crc32(repr((self._parts, starts.tolist())).encode())
        self.name = f"Mix({digest:08x}, {length}), {'shuffle' if shuffle else 'sequential'}"

    def _taken(self, total: int) -> list[int]:
        """How many of the stream's first rows each source gives. No count ever falls."""
        counts, left = [], sum(self._parts)
        for part in self._parts:
            counts.append(count := part and (2 * total * part + left) // (2 * left))
            total, left = total - count, left - part
        return counts

    def _round(self, epoch: int, number: int) -> tuple[Integers, Integers]:
        """For each position of a round, its source and how many rows that has given before."""
        start = epoch * self.length + number * _ROUND
        size = min(_ROUND, self.length - number * _ROUND)
        before, after = np.array([self._taken(start), self._taken(start + size)])
        keys = derive(self._seed, "mix", np.full(size, epoch), np.full(size, number))
        owners = np.repeat(np.arange(len(before)), after - before)
        sources = owners[_native.permute(keys, np.arange(size), size)]
        turns = np.empty(size, np.int64)
        within = np.arange(size) - np.searchsorted(owners, owners)
        turns[np.argsort(sources, kind="stable")] = before[owners] + within
        return sources, turns

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        count = -(-self.length // _ROUND)
        rounds, places = np.unique(epochs * count + positions // _ROUND, return_inverse=True)
        table = np.zeros((2, len(rounds), _ROUND), np.int64)
        for place, number in enumerate(rounds.tolist()):
            own = self._round(*divmod(number, count))
            table[:, place, : len(own[0])] = own
        sources, turns = table[:, places, positions % _ROUND]
        passes, inner = np.divmod(turns, np.diff(self._starts)[sources])
        for source in np.unique(sources).tolist() if self._shuffle else ():
            rows = sources == source
            keys = derive(self._seed, "mix walk", sources[rows], passes[rows])
            size = int(self._starts[source + 1] - self._starts[source])
            inner[rows] = _native.permute(keys, inner[rows], size)
        return np.asarray(self._starts[sources] + inner)

    def substitute(self, epoch: int, offset: int, unit: float, tries: int, count: int) -> int:
        """Another sample of the same source, so that the shares hold."""
        number, place = divmod(offset % self.length, _ROUND)
        source = self._round(epoch, number)[0][place]
        start, stop = self._starts[source : source + 2].tolist()
        return int(start + unit * (stop - start))
