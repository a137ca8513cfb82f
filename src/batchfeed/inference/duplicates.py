"""Finding the detections, from different windows of one image, that are the same object."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

import batchfeed._native as _native
from batchfeed.core import geometry
from batchfeed.core.types import Flags, Floats, Integers
from batchfeed.detection.boxes import overlaps

_EDGE = 3  # pixels; a box that ends so near a window's side is taken to be cut by it


def are_cut(boxes: Floats, windows: Integers, size: tuple[int, int]) -> Flags:
    """Which boxes touch a side of their window that is not a side of the image."""
    is_inner = windows != (0, 0, *size[::-1])
    return np.asarray((((boxes - windows) * (1, 1, -1, -1) < _EDGE) & is_inner).any(axis=1))


def groups_of(
    outlines: Floats, labels: Integers, windows: Integers, offsets: Integers, iou: float
) -> Integers:
    """For each detection, the number of its object. No window finds an object twice.

    Two detections are of one object if they agree in the area that both their windows show. That
    holds for a part and the whole as well.

    Args:
        outlines: (N, 4, 2), in the image.
        offsets: Where the detections of each of `windows` begin.
    """
    links = [(np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))]
    spans, hulls = [np.arange(*ends) for ends in pairwise(offsets)], geometry.hulls_of(outlines)
    for first, second, shared in _neighbours(windows, np.diff(offsets) > 0):
        (one, a), (other, b) = (_within(shared, outlines, hulls, spans[w]) for w in (first, second))
        ious = overlaps(a[:, None], b) * (labels[one, None] == labels[other])
        rows, columns = ((ious >= iou) & (ious > 0)).nonzero()
        links.append((ious[rows, columns], one[rows], other[columns]))
    ious, firsts, seconds = map(np.concatenate, zip(*links, strict=True))

    groups, owners = np.arange(len(labels)), np.arange(len(windows)).repeat(np.diff(offsets))
    members: dict[int, list[int]] = {}
    for link in np.argsort(-ious, kind="stable").tolist():
        one_group, other_group = int(groups[firsts[link]]), int(groups[seconds[link]])
        both = members.get(one_group, [one_group]) + members.get(other_group, [other_group])
        if len(set(owners[both].tolist())) == len(both):
            members[one_group], groups[both] = both, one_group
    return groups


def _neighbours(windows: Integers, wanted: Flags) -> Iterator[tuple[int, int, Integers]]:
    """The pairs of windows that overlap or abut, with what they share. They are sorted by top."""
    ends = windows[:, 1].searchsorted(windows[:, 3], "right")
    for first in np.flatnonzero(wanted).tolist():
        later = windows[first + 1 : ends[first]]
        low, high = (
            np.maximum(later, windows[first])[:, :2],
            np.minimum(later, windows[first])[:, 2:],
        )
        meet = (
            (high >= low).all(axis=1) & (high > low).any(axis=1) & wanted[first + 1 : ends[first]]
        )
        for place in np.flatnonzero(meet).tolist():
            yield first, first + 1 + place, np.concatenate([low[place], high[place]])


def _within(
    area: Integers, outlines: Floats, hulls: Floats, rows: Integers
) -> tuple[Integers, Floats]:
    """The `rows` that reach into the area, and the boxes around their parts there.

    Windows that abut share a line. There the parts beside it are compared, along the line alone.
    """
    is_thin = area[2:] - area[:2] < 2 * _EDGE
    low, high = area[:2] - _EDGE * is_thin, area[2:] + _EDGE * is_thin
    rows = rows[((hulls[rows, 2:] > low) & (hulls[rows, :2] < high)).all(axis=1)]
    sizes = np.tile((high - low)[::-1], (len(rows), 1))
    parts = _native.move_outlines(outlines[rows] - low, geometry.identity(len(rows)), sizes)[0]
    boxes = geometry.hulls_of(parts).astype(np.float64)
    return rows, np.where(np.tile(is_thin, 2), (0, 0, 1, 1), boxes)
