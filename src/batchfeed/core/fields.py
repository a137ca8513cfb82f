"""What a field's name says about its content."""

from __future__ import annotations

from typing import Any

import numpy as np

IGNORE = 255  # the class of mask pixels that show nothing

# Kinds made of pixels. FRAMED ones have a leading axis of frames, or of objects.
COLOURED = frozenset({"image", "video"})
CLASS_MAPS = frozenset({"mask", "masks"})
FRAMED = frozenset({"video", "flow", "masks"})
PICTURES = COLOURED | CLASS_MAPS | {"target", "flow"}

# Kinds with one row for each box, and all whose length differs from sample to sample.
PER_BOX = frozenset({"boxes", "labels", "difficult", "crowd", "masks", "keypoints", "object"})
RAGGED = PER_BOX | {"relations"}

# Fields that the loader adds when `keys` names them.
MEASURES = frozenset({"original_size", "image_size", "transform"})
EXTRAS = MEASURES | {"index", "valid"}

SPATIAL = PICTURES | RAGGED | MEASURES

# The dtype of each kind of annotation, and the shape of a list without any.
ANNOTATIONS: dict[str, tuple[type[Any], tuple[int, ...]]] = {
    "boxes": (np.float32, (0, 4)),
    "keypoints": (np.float32, (0, 0, 3)),
    "labels": (np.int64, (0,)),
    "relations": (np.int64, (0, 3)),
}


def kind_of(name: str) -> str:
    return name.partition(".")[0]


def padding_of(name: str) -> int:
    """The value that marks a field's padding."""
    kind = kind_of(name)
    if kind == "mask":
        return IGNORE
    return -1 if kind in ("boxes", "labels", "relations") else 0


def batch_dtype(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Classes are int64 in a batch, whatever they are stored as, and coordinates float32."""
    kind = kind_of(name)
    if kind in ("boxes", "keypoints"):
        return np.dtype(np.float32)
    if kind in ("label", "labels", "relations") and dtype.kind in "iu":
        return np.dtype(np.int64)
    if kind == "mask" and dtype.kind in "iub":
        return np.dtype(np.int64)
    return dtype if dtype.isnative else dtype.newbyteorder("=")
