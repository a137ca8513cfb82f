"""Coordinates under 3x3 matrices. They are continuous: an image spans 0..W and 0..H."""

from __future__ import annotations

import numpy as np

from batchfeed.core.types import Array, Floats, Integers


def identity(rows: int) -> Floats:
    return np.tile(np.eye(3), (rows, 1, 1))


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
    """(N, K, 2) points, each group of K under its own matrix."""
    x, y = points[..., :1], points[..., 1:]
    columns = matrices[:, None]
    moved = x * columns[..., 0] + y * columns[..., 1] + columns[..., 2]
    return np.asarray(moved[..., :2] / moved[..., 2:])


def move_boxes(boxes: Array, matrices: Floats, sizes: Integers) -> Array:
    """The upright hulls of the moved boxes, clipped to `sizes` (height, width)."""
    corners = move_points(boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 4, 2), matrices)
    corners = np.clip(corners, 0, sizes[:, None, ::-1])
    hulls = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
    # A hull would turn a box whose corners are swapped into a valid one.
    hulls[(boxes[:, 2:] < boxes[:, :2]).any(axis=1)] = 0
    return hulls.astype(np.float32)


def move_keypoints(keypoints: Array, matrices: Floats, sizes: Integers) -> Array:
    """Keypoints that leave the image keep their coordinates and lose their visibility."""
    points = move_points(keypoints[..., :2], matrices)
    inside = ((points >= 0) & (points <= sizes[:, None, ::-1])).all(axis=-1, keepdims=True)
    return np.concatenate([points, keypoints[..., 2:] * inside], axis=-1).astype(np.float32)
