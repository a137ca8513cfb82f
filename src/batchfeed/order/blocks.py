"""An order that reads a few blocks of neighbouring samples at a time."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.draws import derive
from batchfeed.core.types import Integers
from batchfeed.order.samplers import Order, Shuffled

_USUAL, _LARGEST = 1024, 16384  # samples in a block
_NEAR_TRIES = 3  # substitutes from a bad sample's own block, before any sample may stand in


def blocks_of(source: Any) -> Integers:
    """Where a source's blocks begin, and its end. Shards that are too large to hold are cut."""
    if (starts := getattr(source, "blocks", None)) is None:
        return np.append(np.arange(0, len(source), _USUAL), len(source))
    sizes = np.diff(starts)
    cuts = [_cuts(int(starts[n]), int(sizes[n])) for n in np.flatnonzero(sizes > _LARGEST)]
    return _merged(starts, *cuts)


def _merged(*ascending: Integers) -> Integers:
    """The sorted union of ascending arrays. `np.unique` would take many times as long."""
    values = np.sort(np.concatenate(ascending, dtype=np.int64), kind="stable")
    return values[np.diff(values, prepend=-1) > 0]


def _cuts(start: int, size: int) -> Integers:
    count = -(-size // _LARGEST)
    return start + np.arange(count) * size // count


class _Runs(NamedTuple):
    """An epoch's blocks end to end, cut once more wherever a lane begins."""

    places: Integers  # where each run begins in that row, and where the last one ends
    firsts: Integers  # the index of each run's first sample


class InBlocks(Order):
    """Reads a few blocks at a time: the shuffled blocks, end to end, are cut into equal lanes.

    Positions take from the lanes in turn, and each lane walks its runs, each in a random order. So
    if the number of ranks divides that of the lanes, no two ranks read the same run.
    """

    def __init__(self, name: str, seed: int, starts: Integers, lanes: int) -> None:
        super().__init__(int(starts[-1]))
        self.name, self._seed, self._starts = name, seed, starts
        self._lanes = lanes = min(lanes, self.length)
        self._lane_starts = offsets_of((self.length - np.arange(lanes) + lanes - 1) // lanes)
        self._recent: dict[int, _Runs] = {}

    def _runs(self, epoch: int) -> _Runs:
        if (runs := self._recent.get(epoch)) is None:
            blocks = Shuffled(len(self._starts) - 1, self._seed, "blocks").whole(epoch)
            begins = offsets_of(np.diff(self._starts)[blocks])
            places = _merged(begins, self._lane_starts)
            owners = np.searchsorted(begins, places[:-1], "right") - 1
            runs = _Runs(places, self._starts[blocks[owners]] + places[:-1] - begins[owners])
            self._recent = dict([*self._recent.items(), (epoch, runs)][-3:])
        return runs

    def indices(self, epochs: Integers, positions: Integers) -> Integers:
        result = np.empty(len(positions), np.int64)
        places = self._lane_starts[positions % self._lanes] + positions // self._lanes
        for epoch in np.unique(epochs).tolist():
            runs, rows = self._runs(epoch), np.flatnonzero(epochs == epoch)
            numbers = np.searchsorted(runs.places, places[rows], "right") - 1
            sizes = runs.places[numbers + 1] - runs.places[numbers]
            keys = derive(self._seed, "block", epochs[rows], numbers)
            inner = places[rows] - runs.places[numbers]
            for size in np.unique(sizes).tolist():
                same = sizes == size
                inner[same] = _native.permute(keys[same], inner[same], size)
            result[rows] = runs.firsts[numbers] + inner
        return result

    def upcoming(self, epochs: Integers, positions: Integers, world: int) -> Integers:
        """The runs that this rank's lanes are in, and those that they reach within a block."""
        found, period = [], math.gcd(self._lanes, world)
        lanes = np.flatnonzero(np.isin(np.arange(self._lanes) % period, positions % period))
        depth = self.length // self._lanes
        ahead = min(self.length // (len(self._starts) - 1), depth) * 3 // 4
        for epoch in np.unique(epochs).tolist():
            steps = positions[epochs == epoch] // self._lanes
            low, high = int(steps.min()), int(steps.max())
            high += ahead if epoch else min(ahead, 4 * low)  # nothing may delay the first batch
            found.append(self._between(epoch, lanes, low, high))
            if high > depth:
                found.append(self._between(epoch + 1, lanes, 0, high - depth))
        return np.concatenate(found)

    def _between(self, epoch: int, lanes: Integers, low: int, high: int) -> Integers:
        """For each lane, the index ranges of the runs from one of its steps to another."""
        runs, begins = self._runs(epoch), self._lane_starts
        places = np.minimum(begins[lanes, None] + [low, high], begins[lanes + 1, None] - 1)
        ends = np.searchsorted(runs.places, places, "right").tolist()
        numbers = np.concatenate([np.arange(first - 1, last) for first, last in ends])
        firsts, sizes = runs.firsts[numbers], runs.places[numbers + 1] - runs.places[numbers]
        return np.stack([firsts, firsts + sizes], axis=1)

    def substitute(self, epoch: int, offset: int, unit: float, tries: int, count: int) -> int:
        if tries > _NEAR_TRIES:
            return super().substitute(epoch, offset, unit, tries, count)
        runs, (step, lane) = self._runs(epoch), divmod(offset % self.length, self._lanes)
        run = np.searchsorted(runs.places, self._lane_starts[lane] + step, "right") - 1
        return int(runs.firsts[run]) + int(unit * (runs.places[run + 1] - runs.places[run]))
