"""A column of instance masks that are drawn only if somebody looks at them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain

from batchfeed.core.columns import Packed
from batchfeed.core.types import Array, Integers


class UndrawnMasks(Packed):
    """Each row is a function that draws a sample's masks, and that sample's index."""

    on_request = True

    def __init__(self, rows: list[tuple[Callable[[int], Array], int]]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Array:
        draw, index = self._rows[row]
        return draw(index)

    def take(self, rows: Integers) -> UndrawnMasks:
        return UndrawnMasks([self._rows[row] for row in rows.tolist()])

    def join(self, others: Sequence[UndrawnMasks]) -> UndrawnMasks:
        return UndrawnMasks(list(chain(self._rows, *(other._rows for other in others))))
