"""Coordinates under 3x3 matrices. They are continuous: an image spans 0..W and 0..H."""

from __future__ import annotations

import numpy as np

from batchfeed.core.types import Array, Flags, Floats, Integers

_IDENTITY = np.eye(3)[None]


def identity(rows: int) -> Floats:
    return _IDENTITY.repeat(rows, axis=0)


def scale_and_shift(
    rows: int,
    scale: tuple[float | Array, float | Array] = (1, 1),
    shift: tuple[float | Array, float | Array] = (0, 0),
) -> Floats:
    """Matrices for (x, y) * scale + shift."""
    matrices = identity(rows)
    matrices[:, 0, 0], matrices[:, 1, 1] = scale
    matrices[:, 0, 2], matrices[:, 1, 2] = shift
    return matrices


def move_points(points: Array, matrices: Floats) -> Floats:
    """Transform (N, K, 2) points, each group of K by its own matrix."""
    x, y = points[..., :1], points[..., 1:]
    columns = matrices[:, None]
    moved = x * columns[..., 0] + y * columns[..., 1] + columns[..., 2]
    return np.asarray(moved[..., :2] / moved[..., 2:])


def about(centres: Array, linear: Array, shift: Array | float = 0) -> Floats:
    """Matrices that apply (N, 2, 2) `linear` maps about (N, 2) `centres` (x, y), then shift."""
    matrices = identity(len(centres))
    matrices[:, :2, :2] = linear
    matrices[:, :2, 2] = centres + shift - (linear * centres[:, None]).sum(axis=2)
    return matrices


def compose(second: Floats, first: Floats) -> Floats:
    """Matrices that apply `first` and then `second`. Unlike `@`, any batch size rounds alike."""
    a, b, c = (second[:, :, k, None] * first[:, None, k] for k in range(3))
    return np.asarray(a + b + c)


def mirrors(matrices: Floats) -> Flags:
    """Which of the matrices exchange left and right."""
    return np.asarray(np.linalg.det(matrices) < 0)


def outlines_of(boxes: Array) -> Floats:
    """The (N, 4, 2) corners of (N, 4) boxes; NaN for a box with x2 < x1 or y2 < y1."""
    corners = np.array(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]], np.float64, order="C").reshape(-1, 4, 2)
    corners[(boxes[:, 2:] < boxes[:, :2]).any(axis=1)] = np.nan
    return corners


def hulls_of(outlines: Floats) -> Array:
    """The upright box around each of (N, K, 2) outlines; zeros for an empty outline."""
    corners = outlines.transpose(1, 0, 2).copy()  # NumPy is slow along a short inner axis
    hulls = np.concatenate([corners.min(axis=0), corners.max(axis=0)], axis=1)
    hulls[np.isnan(hulls)] = 0
    return hulls.astype(np.float32)


def move_keypoints(keypoints: Array, matrices: Floats, sizes: Integers) -> Array:
    """Transform keypoints. One that leaves the image keeps its coordinates, with visibility 0."""
    points = move_points(keypoints[..., :2], matrices)
    inside = ((points >= 0) & (points <= sizes[:, None, ::-1])).all(axis=-1, keepdims=True)
    return np.concatenate([points, keypoints[..., 2:] * inside], axis=-1).astype(np.float32)
