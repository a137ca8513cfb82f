"""Values recorded from GluonCV 0.10.5 on synthetic inputs, and made-up boxes."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

RECORDED = Path(__file__).parents[1] / "recorded" / "gluoncv"


@cache
def recorded(file, case):
    """The arrays of one case, as attributes."""
    with np.load(RECORDED / f"{file}.npz") as arrays:
        names = [name for name in arrays if name.startswith(f"{case}.")]
        assert names, f"{file} has no case {case}"
        return SimpleNamespace(**{name.partition(".")[2]: arrays[name] for name in names})


def random_boxes(rng, count, size, least=2):
    """float32 boxes inside an image of (height, width)."""
    extent = np.array(size[::-1])
    sides = least + rng.random((count, 2)) ** 2 * (extent - least)
    corner = rng.random((count, 2)) * (extent - sides)
    return np.hstack([corner, corner + sides]).astype(np.float32)


def plain_iou(a, b):
    """Of two boxes, in Python."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
