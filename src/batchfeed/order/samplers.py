"""The order of the samples within each epoch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core.draws import derive
from batchfeed.core.types import Integers


class Grid(NamedTuple):
    """Where an epoch's global batches begin: at head, head + size, ... A size of 0 is no grid."""

    size: int = 0
    head: int = 0


class Bookmark(NamedTuple):
    """A cursor's epoch and offset, and the grid that its half-read epoch was sorted for."""

    epoch: int = 0
    offset: int = 0
    grid: Grid = Grid()


class Order(ABC):
    """A pure function from (epoch, position) to a sample's index.

    Only an order that depends on the size of the global batch overrides more than `indices`.
    """

    name: str  # identifies the order in a saved state

    def __init__(self, length: int) -> None:
        self.length = length  # positions in an epoch

    @abstractmethod
    def indices(self, epochs: Integers, positions: Integers) -> Integers: ...

    def fitted(self, global_batch: int, rolls_over: bool, origin: Bookmark) -> Order:
        """This order for batches of that size, in a run that begins at `origin`."""
        return self

    def bookmark(self, epoch: int, offset: int) -> Bookmark:
        """All that another run needs to go on from this cursor."""
        return Bookmark(epoch, offset)

    def upcoming(self, epochs: Integers, positions: Integers, world: int) -> Integers | None:
        """The index ranges that this rank will soon read whole, for `Source.expect`; or None."""
        return None

    def substitute(self, epoch: int, offset: int, unit: float, tries: int, count: int) -> int:
        """Which of `count` samples replaces a bad one, given a random `unit` in [0, 1)."""
        return int(unit * count)

    def carry(self, epoch: int, global_batch: int) -> int:
        """How many samples of earlier epochs open this one, if tails roll over."""
        return epoch * self.length % global_batch


class Sequential(Order):
    name = "sequential"

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        return positions


class Shuffled(Order):
    """An exact permutation that is computed, not stored, so an epoch starts at once."""

    name = "shuffle"

    def __init__(self, length: int, seed: int, tag: str = "shuffle") -> None:
        super().__init__(length)
        self._seed = seed
        self._tag = tag

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        return _native.permute(derive(self._seed, self._tag, epochs), positions, self.length)

    def whole(self, epoch: int = 0) -> Integers:
        return self.indices(np.full(self.length, epoch), np.arange(self.length))
