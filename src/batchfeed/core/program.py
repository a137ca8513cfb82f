"""`Program`: the plan for making one step's batch, complete but for the pixels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from batchfeed.core.columns import Column, rows_of
from batchfeed.core.kinds import Kinds
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Floats, Integers


class DeferredFields(NamedTuple):
    """Fields that depend on a batch's padded size, such as a detector's anchor targets.

    `make(rows, (height, width))` gives them for a run of rows, with a leading batch axis.
    """

    names: tuple[str, ...]
    make: Callable[[slice, tuple[int, int]], Mapping[str, Array]]


@dataclass(frozen=True)
class Program:
    """The result of planning: instructions for each picture, and all other fields finished.

    Attributes:
        rows: The number of samples.
        names: All fields, in the order that the source and the ops gave them.
        kinds: Their kinds.
        tracks: The pictures that are still to be rendered, each with its instructions.
        columns: The other fields.
        normalized: For each image that has been normalised, whether its channels come first.
        resized: Whether an op has set the sizes, so that pictures that differ are padded.
        transform: The matrices from original coordinates, if anybody has asked for them.
        measured: Fields such as `original_size` and `transform`, recorded as `keys` asks.
        deferred: Fields that are made once the batches' sizes are known.
        unpadded: Deferred fields that had to be made early, for each row's own size.
    """

    rows: int
    names: tuple[str, ...]
    kinds: Kinds
    tracks: Mapping[str, Track]
    columns: Mapping[str, Column]
    normalized: Mapping[str, bool] = field(default_factory=dict)
    resized: bool = False
    transform: Floats | None = None
    measured: Mapping[str, Column] = field(default_factory=dict)
    deferred: tuple[DeferredFields, ...] = ()
    unpadded: tuple[str, ...] = ()

    @property
    def lead(self) -> str | None:
        """The name of the picture whose size is the sample's size."""
        return self.kinds.lead(name for name in self.names if self.kinds[name].picture)

    def planar(self, name: str) -> bool:
        """Whether a picture's channels come before its height and width."""
        return self.normalized.get(name, False)

    def axes_of(self, name: str) -> tuple[int, int]:
        """The axes of a picture's height and width, in one sample."""
        first = self.kinds[name].framed + self.planar(name)
        return first, first + 1

    def sizes_if_known(self) -> Integers | None:
        if (name := self.lead) is None:
            return None
        if name in self.tracks:
            return self.tracks[name].size
        first = self.axes_of(name)[0]
        sizes = [np.shape(value)[first : first + 2] for value in rows_of(self.columns[name])]
        return np.array(sizes) if all(len(size) == 2 for size in sizes) else None

    def sizes(self) -> Integers:
        """Each row's height and width."""
        if (sizes := self.sizes_if_known()) is None:
            raise ValueError(f"a size is asked for, but there is no image among {list(self.names)}")
        return sizes.copy()

    def with_deferred(self) -> Program:
        """The program with its deferred fields made now, for each row at its own size."""
        if not self.deferred:
            return self
        columns, unpadded, sizes = dict(self.columns), self.unpadded, self.sizes().tolist()
        for names, make in self.deferred:
            made = [make(slice(row, row + 1), tuple(size)) for row, size in enumerate(sizes)]
            columns |= {name: [fields[name][0] for fields in made] for name in names}
            unpadded += names
        return replace(self, columns=columns, deferred=(), unpadded=unpadded)
