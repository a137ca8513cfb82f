"""Values recorded from GluonCV 0.10.5 on synthetic inputs, and made-up boxes."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import batchfeed as bf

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


def painted(size, boxes):
    """A sample whose box i has the label i, and is filled with the grey 100 + 50 i."""
    image = np.zeros((*size, 3), np.uint8)
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    for row, (left, top, right, bottom) in enumerate(boxes.astype(int)):
        image[top:bottom, left:right] = min(100 + 50 * row, 255)
    return {"image": image, "boxes": boxes, "labels": np.arange(len(boxes))}


def batch_of(samples, ops, keys=None, append=(), **options):
    """All the samples as one batch, a dict, in which the fields in `append` are lists."""
    options.setdefault("collate", dict.fromkeys(append, bf.collate.Append()))
    (batch,) = bf.Loader(samples, ops, batch_size=len(samples), keys=keys, workers=0, **options)
    return batch if keys is None else dict(zip(keys, batch, strict=True))
