"""Instance masks, each stored as the smallest rectangle that holds it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.types import Array, Flags, Floats
from batchfeed.detection.restoring import restore_map


class Region(NamedTuple):
    """A mask's `pixels` within a rectangle that starts at `left` and `top`. All others are 0."""

    left: int
    top: int
    pixels: Flags

    @classmethod
    def of(cls, mask: Array, transform: Floats | None, size: tuple[int, int]) -> Region:
        """The pixels of `mask` over 0.5, mapped back through `transform` to an image of `size`."""
        if transform is None:
            mask = mask[: size[0], : size[1]]
        inside = mask > 0.5 if mask.dtype.kind == "f" else mask
        if not len(rows := np.flatnonzero(inside.any(axis=1))):
            return cls(0, 0, np.zeros((0, 0), bool))
        columns = np.flatnonzero(inside[rows[0] : rows[-1] + 1].any(axis=0))
        # Interpolation reaches into the pixels around.
        margin = int(transform is not None)
        left, top = max(int(columns[0]) - margin, 0), max(int(rows[0]) - margin, 0)
        right, bottom = columns[-1] + 1 + margin, rows[-1] + 1 + margin
        values = mask[top:bottom, left:right]
        if mask.dtype.kind == "f" and not -0.01 <= values.min() <= values.max() <= 1.01:
            raise ValueError("masks must be flags or probabilities; of logits, pass masks > 0")
        if transform is not None:
            matrix = geometry.scale_and_shift(1, shift=(-left, -top))[0] @ transform
            outline = geometry.outlines_of(np.array([[0, 0, *values.shape[::-1]]]))
            corners = geometry.move_points(outline, np.linalg.inv(matrix)[None])[0]
            left, top = np.floor(corners.min(axis=0)).clip(0).astype(int).tolist()
            right, bottom = np.ceil(corners.max(axis=0)).clip(0, size[::-1]).astype(int)
            if right <= left or bottom <= top:
                return cls(0, 0, np.zeros((0, 0), bool))
            matrix = matrix @ geometry.scale_and_shift(1, shift=(left, top))[0]
            values = restore_map(values, matrix, (bottom - top, right - left))
        return cls(left, top, values > 0.5)

    @property
    def bbox(self) -> tuple[int, int, int, int]:
        """Left, top, width and height."""
        return self.left, self.top, self.pixels.shape[1], self.pixels.shape[0]

    def shared(self, other: Region) -> int:
        """The number of pixels that both have."""
        left, top = max(self.left, other.left), max(self.top, other.top)
        a, b = (one.pixels[top - one.top :, left - one.left :] for one in (self, other))
        height, width = map(min, a.shape, b.shape)
        return int(np.count_nonzero(a[:height, :width] & b[:height, :width]))

    def counts(self, height: int, width: int) -> str:
        """COCO's compressed run lengths, as `sources.annotated.outlines.expand_runs` reads them."""
        columns = np.zeros((self.pixels.shape[1], height), bool)
        columns[:, self.top : self.top + len(self.pixels)] = self.pixels.T
        changes = np.flatnonzero(np.diff(columns.ravel(), prepend=False, append=False))
        changes += self.left * height
        runs = np.diff(changes[changes < height * width], prepend=0, append=height * width)
        runs[3:] = runs[3:] - runs[1:-2]
        parts = runs[:, None] >> np.arange(0, 45, 5)
        # A number ends with the five bits that hold its sign.
        goes_on = (parts < -16) | (parts > 15)
        is_used = np.column_stack([np.ones(len(runs), bool), goes_on[:, :-1]])
        return bytes(((parts & 31) + 32 * goes_on + 48)[is_used].astype(np.uint8)).decode()
