"""An order in which each global batch holds samples with similar keys.

It is the only order that depends on the size of the global batch. An epoch that was begun with one
size must be finished in the same order, or samples would be lost and others repeated. So a saved
state holds that epoch's `Grid`, and only later epochs are cut anew.
"""

from __future__ import annotations

import copy

import numpy as np

from batchfeed.core.types import Floats, Integers
from batchfeed.order.samplers import Bookmark, Grid, Order, Shuffled

_REMEMBERED = 4  # buckets; steps that are worked on at once seldom span more


class Bucketed(Order):
    """Another order, sorted by key within each run of `mult` batches. Use it once `fitted`."""

    def __init__(self, name: str, inner: Order, seed: int, keys: Floats, mult: int) -> None:
        super().__init__(inner.length)
        self.name = name
        self._inner = inner
        self._seed = seed
        self._keys = keys
        self._mult = mult
        self._size, self._rolls, self._origin = 1, False, Bookmark()
        self._recent: dict[tuple[int, int], Integers] = {}

    def fitted(self, global_batch: int, rolls_over: bool, origin: Bookmark) -> Order:
        order = copy.copy(self)
        order._size, order._rolls, order._origin = global_batch, rolls_over, origin
        order._recent = {}
        return order

    def bookmark(self, epoch: int, offset: int) -> Bookmark:
        begun = self._half_read(epoch, offset)
        return Bookmark(epoch, offset, Grid() if begun is None else self._grid(begun))

    def carry(self, epoch: int, global_batch: int) -> int:
        return min(-self._head(epoch) % global_batch, epoch * self.length)

    def _head(self, epoch: int) -> int:
        """Where the epoch's first whole batch begins. That is 0, unless tails roll over."""
        first, offset, _ = self._origin
        return ((first - epoch) * self.length + offset) % self._size if self._rolls else 0

    def _half_read(self, epoch: int, offset: int) -> int | None:
        """The epoch that this cursor has partly delivered, if any."""
        back, delivered = divmod(offset, self.length)
        return epoch + back if delivered else None

    def _grid(self, epoch: int) -> Grid:
        first, offset, grid = self._origin
        if grid.size and epoch == self._half_read(first, offset):
            return grid
        return Grid(self._size, self._head(epoch))

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        result = np.empty_like(positions)
        for epoch in np.unique(epochs).tolist():
            size, head = self._grid(epoch)
            span = min(size * self._mult, size * self.length)
            rows = np.flatnonzero(epochs == epoch)
            starts = head + (positions[rows] - head) // span * span
            for start in np.unique(starts).tolist():
                own, first = rows[starts == start], max(start, 0)
                bucket = self._remembered(epoch, first, min(start + span, self.length), size)
                result[own] = bucket[positions[own] - first]
        return result

    def _remembered(self, epoch: int, start: int, stop: int, size: int) -> Integers:
        recent = self._recent  # replaced, never changed, as several threads are here at once
        if (bucket := recent.get((epoch, start))) is None:
            bucket = self._bucket(epoch, start, stop, size)
            self._recent = dict([*recent.items(), ((epoch, start), bucket)][-_REMEMBERED:])
        return bucket

    def _bucket(self, epoch: int, start: int, stop: int, size: int) -> Integers:
        members = self._inner.indices(np.full(stop - start, epoch), np.arange(start, stop))
        members = members[np.argsort(self._keys[members], kind="stable")]
        if not isinstance(self._inner, Shuffled):
            return members
        # The batches come in random order. A short one must stay last, but is cut from a random
        # place among the keys: last_batch="discard" would otherwise always drop the largest.
        whole, rest = divmod(len(members), size)
        turns = Shuffled(whole + (rest > 0), self._seed, f"bucket at {start}").whole(epoch)
        firsts = turns * size - (turns > turns[-1]) * (size - rest) * (rest > 0)
        return np.asarray(members[(firsts[:, None] + np.arange(size)).reshape(-1)[: len(members)]])
