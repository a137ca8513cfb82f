"""Orders in which a sample may come more than once in an epoch."""

from __future__ import annotations

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.draws import derive
from batchfeed.core.types import Floats, Integers
from batchfeed.order.samplers import Order, Shuffled


class ByWeight(Order):
    """Draws each sample independently by its weight, with replacement."""

    def __init__(self, name: str, length: int, seed: int, weights: Floats) -> None:
        super().__init__(length)
        self.name = name
        self._seed = seed
        self._ends = np.cumsum(weights / weights.max())
        self._ends /= self._ends[-1]

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        unit = _native.uniform(derive(self._seed, "weighted", epochs, positions), 0, 1)[:, 0]
        return np.searchsorted(self._ends, unit, "right")


class ByClass(Order):
    """Takes one sample of each class in turn, and then shuffles the epoch.

    The turns run on across epochs, so no member comes again before all of its class have come.
    """

    def __init__(self, name: str, length: int, seed: int, classes: Ragged) -> None:
        super().__init__(length)
        self.name = name
        self._shuffled = Shuffled(length, seed)
        self._counts = np.bincount(classes.values)
        self._starts = offsets_of(self._counts)
        mixed = Shuffled(len(classes.values), seed, "members").whole()
        self._members = classes.owners[mixed[np.argsort(classes.values[mixed], kind="stable")]]

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        turns: Integers = epochs * self.length + self._shuffled.indices(epochs, positions)
        rounds, classes = turns // len(self._counts), turns % len(self._counts)
        return np.asarray(self._members[self._starts[classes] + rounds % self._counts[classes]])


class InRuns(Order):
    """Another order, with each of its samples `times` in a row."""

    def __init__(self, name: str, length: int, inner: Order, times: int) -> None:
        super().__init__(length)
        self.name = name
        self._inner = inner
        self._times = times

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        return self._inner.indices(epochs, positions // self._times)
