"""Training targets for YOLOv3."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.types import Array, Integers
from batchfeed.detection.anchors import grid_shape
from batchfeed.detection.boxes import has_area
from batchfeed.detection.inputs import as_boxes, check_labels, finite, per_box, whole

YOLO3_STRIDES = (32, 16, 8)
YOLO3_ANCHORS = (
    ((116, 90), (156, 198), (373, 326)),
    ((30, 61), (62, 45), (59, 119)),
    ((10, 13), (16, 30), (33, 23)),
)


class SlotTargets(NamedTuple):
    objectness: Array
    center: Array
    scale: Array
    weight: Array
    cls: Array
    slots: Integers


@dataclass(frozen=True)
class Head:
    """The classes, anchors and strides of a YOLOv3 head, checked."""

    num_classes: int
    anchors: Any = YOLO3_ANCHORS
    strides: Any = YOLO3_STRIDES

    def __post_init__(self) -> None:
        checks.integer("num_classes", self.num_classes, 1)
        strides = checks.several("strides", self.strides)
        levels = checks.several("anchors, a list for each stride,", self.anchors, (len(strides),))
        vars(self).update(
            strides=tuple(checks.integer("strides", stride, 1) for stride in strides),
            anchors=tuple(tuple(map(_anchor, checks.several("anchors", each))) for each in levels),
        )

    def targets(
        self,
        boxes: Ragged,
        labels: Integers,
        size: tuple[int, int],
        objectness: Array | None = None,
        dtype: Any = "f4",
    ) -> SlotTargets:
        """The targets of several images of one size. `slots` runs over all their boxes."""
        corners, owners = boxes.values.astype(np.float64), boxes.owners
        sides, extent = corners[:, 2:] - corners[:, :2], np.array(size[::-1])
        centres = (corners[:, :2] + sides / 2) / extent
        real = (labels >= 0) & has_area(corners) & ((centres >= 0) & (centres <= 1)).all(axis=1)

        # Each box has one candidate slot for each anchor: in the cell that holds its centre.
        shapes = np.concatenate(self.anchors)
        counts = np.array([len(level) for level in self.anchors])
        grids = np.array([grid_shape(size, stride)[::-1] for stride in self.strides])
        starts = offsets_of(grids.prod(axis=1) * counts)
        level = np.arange(len(counts)).repeat(counts)
        places = centres[:, None] * grids[level]
        cells = np.minimum(places.astype(np.int64), grids[level] - 1)
        candidates = (cells[..., 1] * grids[level, 0] + cells[..., 0]) * counts[level]
        candidates += starts[level] + np.arange(len(shapes)) - offsets_of(counts)[level]

        rows = np.flatnonzero(real)
        shared = np.minimum(sides[rows, None], shapes).prod(axis=2)
        ious = shared / (sides[rows].prod(axis=1)[:, None] + shapes.prod(axis=1) - shared)
        choices = _assign(candidates[rows] + owners[rows, None] * starts[-1], ious)
        rows, choices = rows[choices >= 0], choices[choices >= 0]
        slots = np.full(len(corners), -1)
        slots[rows] = candidates[rows, choices]

        def dense(columns: int, values: Any, elsewhere: int = 0) -> Array:
            array = np.full((len(boxes), starts[-1], columns), elsewhere, dtype)
            array[owners[rows], slots[rows]] = values
            return array

        return SlotTargets(
            dense(1, 1 if objectness is None else objectness[rows, None]),
            dense(2, (places - cells)[rows, choices]),
            dense(2, np.log(np.maximum(sides[rows], 1) / shapes[choices])),
            dense(2, 2 - (sides[rows] / extent).prod(axis=1, keepdims=True)),
            dense(self.num_classes, labels[rows, None] == np.arange(self.num_classes), -1),
            slots,
        )


def _anchor(sides: Any) -> tuple[float, ...]:
    name = "an anchor, as (width, height) in pixels,"
    return tuple(checks.number(name, side, 1) for side in checks.several(name, sides, (2,)))


def _assign(candidates: Integers, ious: Array) -> Integers:
    """Give each row its best candidate slot that is free. Returns the column of each, or -1.

    All rows ask for their best, then the losers for their second best, and so on, so no row loses
    its first choice to another's second. Of two that ask at once, the later wins.
    """
    choices = np.full(len(candidates), -1)
    waiting, taken = np.arange(len(candidates))[::-1], np.zeros(0, np.int64)
    for wishes in np.argsort(-ious, axis=1, kind="stable").T:
        slots, first = np.unique(candidates[waiting, wishes[waiting]], return_index=True)
        winners = waiting[first[~np.isin(slots, taken)]]
        choices[winners], taken = wishes[winners], np.concatenate([taken, slots])
        if not len(waiting := waiting[choices[waiting] < 0]):
            break
    return choices


def yolo_targets(
    boxes: Any,
    labels: Any,
    image_size: Any,
    num_classes: int,
    *,
    anchors: Any = YOLO3_ANCHORS,
    strides: Any = YOLO3_STRIDES,
    objectness: Any = None,
) -> SlotTargets:
    """One image's targets for the N slots of YOLOv3, ordered by level, row, column and anchor.

    A box takes the anchor most like it in shape, in the cell that holds its centre. If a later box
    wants the same slot, it moves to its next best anchor that is free.

    Args:
        boxes, labels: (M, 4) and (M,). Negative labels mark padding.
        image_size: (height, width) of the network's input.
        num_classes: The number of classes, C.
        anchors: For each stride, a list of (width, height) in pixels.
        strides: The stride of each output map.
        objectness: (M,) values in place of 1, such as the weights of a mixed image's boxes.

    Returns:
        float32 `objectness` (N, 1); `center` (N, 2), within the cell; `scale` (N, 2), the log of
        the box's sides over the anchor's; `weight` (N, 2), 2 less the box's share of the image; and
        `cls` (N, C), one-hot. Slots without a box hold 0, and -1 in `cls`. `slots` (M,) is each
        box's slot, or -1 if it has no area, its centre is outside the image, or all are taken.
    """
    head = Head(num_classes, anchors, strides)
    boxes = as_boxes("boxes", boxes)
    labels = whole("labels", per_box("labels", labels, boxes.shape[:1]))
    check_labels("labels", labels, num_classes)
    if objectness is not None:
        objectness = finite("objectness", per_box("objectness", objectness, labels.shape))
    size = checks.size("image_size", image_size)
    *dense, slots = head.targets(Ragged.of([boxes]), labels, size, objectness)
    return SlotTargets._make([*(array[0] for array in dense), slots])
