"""What ops ask the native renderer to do. A rectangle is top, left, height, width.

===============  =================================================================================
crop             rectangle, border, fill (one value, or one for each channel)
flip             horizontal, vertical
transpose
resize           height, width, interpolation, antialias, convention
warp             height, width, the 3x3 matrix from old to new, interpolation, border, fill
blur             sigma, taps above and below, taps left and right
linear           scale, offset (a share of white), clamp
contrast         factor, about each channel's own mean, clamp
solarize         threshold, whether that is a share of white
posterize        bits
autocontrast
equalize
binarize
grayscale        channels of the result
select_channels  channels
move_vectors     the 2x2 matrix for the two channels
saturation       factor
hsv              hue (turns), saturation's scale and shift, value's shift (a share of white)
sharpness        factor
noise            mean and sigma (shares of white), clamp, key (a number in [0, 1))
erase            rectangle, colour
erase_randomly   rectangle, key
brighten         amount (a share of white), rectangles
paste            another row, where its top and left go, rectangle, its weight
widen            (to float32 on the same scale, so that what follows is not rounded)
subtract_mean    each channel's own
normalize        white (0 for the image's own), means, deviations
===============  =================================================================================
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchfeed.core.types import Array, Flags, Floats

# An instruction carries the position in these tuples.
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area")
CONVENTIONS = (None, "tf1", "align_corners", "tf2")
BORDERS = ("constant", "edge", "reflect", "symmetric")


class Instruction(NamedTuple):
    name: str
    parameters: Floats  # (rows, count), or (1, count) if all rows share them
    active: Flags | None = None  # the rows that it applies to

    @classmethod
    def of(cls, name: str, *parameters: float | Array, active: Flags | None = None) -> Instruction:
        """Each parameter is one number, or one for each row."""
        rows = max((len(p) for p in parameters if isinstance(p, np.ndarray)), default=1)
        table = np.empty((rows, len(parameters)))
        for place, parameter in enumerate(parameters):
            table[:, place] = parameter
        return cls(name, table, active)
