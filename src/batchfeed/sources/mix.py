"""`bf.sources.Mix`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from batchfeed.core import checks
from batchfeed.order.samplers import Order
from batchfeed.order.shares import InShares
from batchfeed.sources.concat import Concat


class Mix(Concat):
    """Several sources, from which a loader draws in fixed shares. Classes are joined by name.

    Each source walks through all its samples before any comes again, in a new order each time if
    the loader shuffles. The walks run on across epochs. Outside a loader this is a `Concat`.

    Args:
        sources: Any sources.
        weights: One for each source: its share of the rows, whatever its length.
        num_samples: Rows in an epoch, over all ranks. By default, the sources' lengths together.
        classes: As for `Concat`.
    """

    has_order = True

    def __init__(
        self,
        sources: Iterable[Any],
        weights: Sequence[float],
        num_samples: int | None = None,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        super().__init__(sources, classes)
        self.weights = [
            float(checks.number("weights", weight, 0))
            for weight in checks.several("weights", weights, (len(self._sources),))
        ]
        if not any(self.weights):
            raise ValueError("all weights are 0")
        for number, (source, weight) in enumerate(zip(self._sources, self.weights, strict=True)):
            if weight and not len(source):
                raise ValueError(f"source {number} is empty, but has the weight {weight}")
        self._rows = checks.integer(
            "num_samples", len(self) if num_samples is None else num_samples, 1
        )

    def __repr__(self) -> str:
        return f"Mix({len(self)} samples of {len(self._sources)} sources, {self.weights})"

    def sample_order(self, shuffle: bool, seed: int) -> Order:
        return InShares(self._rows, seed, self._starts, self.weights, shuffle)
