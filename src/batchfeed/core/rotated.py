"""Rotated boxes: centre x, centre y, width, height, and degrees counter-clockwise as seen."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.polygons import Polygons
from batchfeed.core.types import Array, Floats

_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_SAME_AREA = 1 + 1e-4  # a rectangle fits both of its sides equally, but for rounding


def corners_of(boxes: Array) -> Floats:
    """The (N, 4, 2) corners of rotated boxes, clockwise. The first side is the width."""
    x, y, width, height, degrees = np.asarray(boxes, np.float64).T[..., None]
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along, across = _SIGNS[:, 0] * width, _SIGNS[:, 1] * height
    return np.stack([x + along * cos + across * sin, y - along * sin + across * cos], axis=2)


def around(corners: Array) -> Array:
    """The smallest rotated box around each of N polygons. Its width follows their first side."""
    pairs = np.array([*combinations(range(corners.shape[1]), 2)])
    sides = corners[:, pairs[:, 1]] - corners[:, pairs[:, 0]]
    angles = np.arctan2(-sides[..., 1], sides[..., 0]).T
    return _smallest(Polygons.of_corners(corners), _nearest(angles, angles[0], np.pi / 2))[0]


def refitted(boxes: Array, outlines: Polygons, step: Floats) -> tuple[Array, Floats]:
    """Fit rotated boxes to their moved `outlines`. Also returns the share of each that shows.

    A box that is no longer a rectangle keeps the direction of the side that gives less area.
    `step` holds the matrices of the last move, before which the boxes were `boxes`.
    """
    corners = outlines.vertices[outlines.spans[:, :1] + np.arange(4)].astype(np.float64)
    a, b, c, d = geometry.move_points(corners, outlines.matrices).transpose(1, 2, 0)
    (x, y), (down_x, down_y) = b - a + c - d, d - a + c - b
    angles = np.array([np.arctan2(-y, x), np.arctan2(down_x, down_y)])
    before = np.radians(boxes[:, 4])
    turned = np.stack([np.cos(before), -np.sin(before)], axis=1)[:, None]
    x, y = (step[:, :2, :2] * turned).sum(axis=2).T
    # Two angles give the same box. As in torchvision, a mirror reverses the side of the width.
    mirrored = geometry.mirrors(step)
    near = np.where(mirrored, -before, before) + 0.1  # so that a half turn is never a tie
    expected = _nearest(np.arctan2(-y, x) + np.pi * mirrored, near, 2 * np.pi)
    return _smallest(outlines, _nearest(angles, expected, np.pi))


def _nearest(angles: Floats, target: Floats, period: float) -> Floats:
    return np.asarray(angles - period * np.round((angles - target) / period))


def _smallest(outlines: Polygons, angles: Floats) -> tuple[Array, Floats]:
    """Fit a box at each of (candidates, N) angles in radians, and keep each object's smallest."""
    candidates = []
    for angle in np.nan_to_num(angles):
        cos, sin = np.cos(angle), np.sin(angle)
        extents = outlines.extents(np.column_stack([cos, -sin]))
        low, high = extents.boxes.T[:2], extents.boxes.T[2:]
        along, across = (low + high) / 2
        centre = (along * cos + across * sin, across * cos - along * sin)
        candidates.append(np.column_stack([*centre, *(high - low), np.degrees(angle)]))
    boxes = np.array(candidates)
    areas = boxes[..., 2] * boxes[..., 3]
    best = (areas <= areas.min(axis=0) * _SAME_AREA).argmax(axis=0)
    return boxes[best, np.arange(len(best))].astype(np.float32), extents.shares
