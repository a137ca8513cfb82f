"""The maps of an image's windows, joined row by row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from batchfeed.core.types import Array


class MapBlender:
    """Blends the maps of one image's windows, given from the top down, holding one row of them.

    A pixel counts by its distance from its window's sides. Floats are averaged by that weight, and
    other values are those of the window that gives it most.

    Args:
        size: The image's height and width.
        bands_last: Whether maps of three axes are (H, W, C), and not (C, H, W).
        fill, finish, allocate: As for `stitch`.
    """

    def __init__(
        self,
        size: tuple[int, int],
        bands_last: bool,
        fill: float | None,
        finish: Callable[[Array], Any] | None,
        allocate: Callable[[tuple[int, ...], np.dtype[Any]], Any],
    ) -> None:
        self._size, self._bands_last = size, bands_last
        self._fill, self._finish, self._allocate = fill, finish, allocate
        self._done = 0  # rows; row y is at y % height among the sums
        self._result: Any = None
        self._sums: Array | None = None

    def add(self, values: Array, left: int, top: int) -> None:
        values = np.moveaxis(values, 2, 0) if values.ndim == 3 and self._bands_last else values
        *bands, height, width = values.shape
        is_float = values.dtype.kind == "f"
        if self._sums is None:
            self._dtype = values.dtype
            dtype = np.promote_types(values.dtype, np.float32) if is_float else values.dtype
            self._sums = np.zeros((*bands, height, self._size[1]), dtype)
            self._weights = np.zeros((height, self._size[1]), np.float32)
        self._flush(top)
        weights, first = np.outer(_ramp(height), _ramp(width)), top % height
        wrap = height - first
        for rows, own in ((slice(first, None), slice(wrap)), (slice(first), slice(wrap, None))):
            sums, total = (a[..., rows, left : left + width] for a in (self._sums, self._weights))
            if is_float:
                sums += values[..., own, :] * weights[own]
                total += weights[own]
            else:
                np.copyto(sums, values[..., own, :], where=weights[own] > total)
                np.maximum(total, weights[own], out=total)

    def result(self) -> Any:
        self._flush(self._size[0])
        return self._result

    def _flush(self, stop: int) -> None:
        assert self._sums is not None
        height = len(self._weights)
        while self._done < stop:
            first = self._done % height
            rows = slice(first, first + min(stop - self._done, height - first, 64))
            sums, weights = self._sums[..., rows, :], self._weights[rows]
            is_bare = weights == 0
            if self._dtype.kind == "f":
                sums /= weights + is_bare
            if is_bare.any():
                if self._fill is None:
                    y, x = np.argwhere(is_bare)[0]
                    raise ValueError(
                        f"no window covers row {self._done + y}, column {x}; stitch all of an "
                        "image's windows, or give such pixels a value with `fill`"
                    )
                sums[..., is_bare] = self._fill
            self._store(sums.astype(self._dtype))
            sums[...], weights[...] = 0, 0
            self._done += len(weights)

    def _store(self, band: Array) -> None:
        rows, size = slice(self._done, self._done + band.shape[-2]), band.shape[-2:]
        band = np.moveaxis(band, 0, 2) if band.ndim == 3 and self._bands_last else band
        band = np.asarray(self._finish(band)) if self._finish else band
        axis = int(band.ndim == 3 and not self._bands_last)
        if band.shape[axis : axis + 2] != size:
            raise ValueError(f"finish must keep a map's {size} pixels, but gave {band.shape}")
        if self._result is None:
            shape = (*band.shape[:axis], *self._size, *band.shape[axis + 2 :])
            self._result = self._allocate(shape, band.dtype)
        self._result[(*[slice(None)] * axis, rows)] = band


def _ramp(length: int) -> Array:
    steps = np.arange(1, length + 1, dtype=np.float32)
    return np.asarray(np.minimum(steps, steps[::-1]))
