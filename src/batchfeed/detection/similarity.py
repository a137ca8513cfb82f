"""How closely a detection resembles a true object, by COCO's measures."""

from __future__ import annotations

import numpy as np

from batchfeed.core.types import Floats, Integers
from batchfeed.detection.scored import Objects
from batchfeed.detection.truth import Truth


def similarities(
    kind: str, found: Objects, truth: Truth, pairs: tuple[Integers, Integers], sigmas: Floats
) -> Floats:
    """The IoU, or for keypoints the OKS, of each pair of a detection and a true object.

    Against a crowd, the IoU is the share of the detection that lies inside it.
    """
    (one, other), true = pairs, truth.objects
    if not len(one):
        return np.zeros(0)
    if kind == "keypoints":
        points, boxes = true.keypoints[other], true.boxes[other, None]
        return _keypoint_similarity(found.keypoints[one], points, boxes, truth.areas[other], sigmas)
    a, b = (
        np.array([r.bbox for r in objects.regions], float) if objects.regions else objects.boxes
        for objects in (found, true)
    )
    width, height = (
        np.minimum((a[:, i] + a[:, i + 2])[one], (b[:, i] + b[:, i + 2])[other])
        - np.maximum(a[one, i], b[other, i])
        for i in (0, 1)
    )
    shared: Floats = width.clip(0) * height.clip(0)
    for pair in np.flatnonzero(shared).tolist() if kind == "segm" else ():
        shared[pair] = found.regions[one[pair]].shared(true.regions[other[pair]])
    own = found.areas[one]
    union = np.where(truth.crowd[other], own, own + true.areas[other] - shared)
    return shared / np.where(shared > 0, union, 1)


def _keypoint_similarity(
    found: Floats, true: Floats, boxes: Floats, areas: Floats, sigmas: Floats
) -> Floats:
    """COCO's OKS. An object without labelled points stands for three times its box."""
    labelled, points = true[..., 2] > 0, found[..., :2]
    is_bare = np.asarray(~labelled.any(axis=1, keepdims=True))
    corner, sides = boxes[..., :2], boxes[..., 2:]
    nearest = points.clip(corner - sides, corner + 2 * sides)
    distances = ((points - np.where(is_bare[..., None], nearest, true[..., :2])) ** 2).sum(axis=2)
    errors = distances / (2 * sigmas) ** 2 / (areas[:, None] + np.spacing(1)) / 2
    return np.asarray(np.exp(-errors).mean(axis=1, where=labelled | is_bare))
