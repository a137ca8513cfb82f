"""The order of the samples within each epoch."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from batchfeed import _native
from batchfeed.core.draws import derive
from batchfeed.core.types import Integers


class Order(ABC):
    """A pure function from (epoch, position) to a sample's index."""

    name: str  # identifies the order in a saved state

    def __init__(self, length: int) -> None:
        self.length = length  # positions in an epoch

    @abstractmethod
    def indices(self, epochs: Integers, positions: Integers) -> Integers: ...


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
