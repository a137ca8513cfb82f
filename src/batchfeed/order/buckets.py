"""An order in which each global batch holds samples with similar keys.

It is the only order that depends on the size of the global batch. An epoch that was begun with one
size must be finished in the same order, or samples would be lost and others repeated. So a saved
state holds that epoch's `Grid`, and only later epochs are cut anew.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from batchfeed.core.types import Floats, Integers
from batchfeed.order.samplers import Order, Shuffled
from batchfeed.order.schedule import Cursor, Schedule

_REMEMBERED = 4  # buckets; steps that are worked on at once seldom span more


class Grid(NamedTuple):
    """An epoch's global batches begin at head, head + size, ... The head completes a carry."""

    size: int
    head: int = 0


class Place(NamedTuple):
    """A cursor, and the grid of the epoch that it has left partly delivered, if that matters."""

    cursor: Cursor
    grid: Grid | None = None


class Bucketed(Order):
    """Another order, sorted by key within each run of `mult` batches. Use it through `schedule`."""

    def __init__(self, name: str, inner: Order, seed: int, keys: Floats, mult: int) -> None:
        super().__init__(inner.length)
        self.name = name
        self._inner = inner
        self._seed = seed
        self._keys = keys
        self._mult = mult
        self._size, self._rolls, self._resumed = 1, False, Place(Cursor(0))
        self._recent: dict[tuple[int, int], Integers] = {}

    def schedule(self, plain: Schedule, resumed: Place) -> Schedule:
        """`plain` with this order cut to fit its batches, from `resumed` on."""
        order = copy.copy(self)
        order._size, order._rolls = plain.global_batch, plain.last_batch == "rollover"
        order._resumed, order._recent = resumed, {}
        given = {field.name: getattr(plain, field.name) for field in fields(plain) if field.init}
        given["order"] = order
        return _InStep(**given)

    def place(self, cursor: Cursor) -> Place:
        epoch = self._begun(cursor)
        return Place(cursor, None if epoch is None else self._grid(epoch))

    def head(self, epoch: int) -> int:
        """Under rollover, batches follow each other without a gap from the resumed cursor on."""
        first, offset = self._resumed.cursor
        return ((first - epoch) * self.length + offset) % self._size if self._rolls else 0

    def _begun(self, cursor: Cursor) -> int | None:
        back, delivered = divmod(cursor.offset, self.length)
        return cursor.epoch + back if delivered else None

    def _grid(self, epoch: int) -> Grid:
        cursor, grid = self._resumed
        if grid is not None and epoch == self._begun(cursor):
            return grid
        return Grid(self._size, self.head(epoch))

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


@dataclass(frozen=True)
class _InStep(Schedule):
    """Keeps batches on the order's grid when an epoch is broken off after a resume."""

    order: Bucketed

    def start(self, epoch: int) -> Cursor:
        carry = -self.order.head(epoch) % self.global_batch
        return Cursor(epoch, -min(carry, epoch * self.order.length))
