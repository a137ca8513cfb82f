"""Means and variances of data that comes in parts."""

from __future__ import annotations

import numpy as np

from batchfeed.core.types import Array, Floats


class Moments:
    """The running mean and variance of each column, in float64 and stable for a large mean."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Floats = np.zeros(())
        self._squares: Floats = np.zeros(())  # of the distances from the mean

    def add(self, rows: Array) -> None:
        # NumPy is quick along the contiguous axis only if that is long.
        part = np.array(rows, np.float64, order="F" if len(rows) > rows.shape[1] else "C")
        mean = part.mean(axis=0)
        part -= mean
        shift, share = mean - self.mean, len(part) / (self.count + len(part))
        squares = np.einsum("ij,ij->j", part, part) + shift**2 * self.count * share
        self._squares = self._squares + squares
        self.mean = self.mean + shift * share
        self.count += len(part)

    @property
    def variance(self) -> Floats:
        return self._squares / self.count
