"""Training targets for a region proposal network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core import checks
from batchfeed.core.columns import Ragged
from batchfeed.core.types import Array, Integers
from batchfeed.detection.anchors import Anchors
from batchfeed.detection.boxes import raw_codes
from batchfeed.detection.inputs import as_boxes, four_numbers

KEYS = 2**53  # a key for the random choice is below this


class Targets(NamedTuple):
    cls: Array
    box: Array
    mask: Array


@dataclass(frozen=True, kw_only=True)
class AnchorRules:
    """The options of `rpn_targets`, checked."""

    samples: int | None = 256
    positive_iou: float = 0.7
    negative_iou: float = 0.3
    positive_ratio: float = 0.5
    stds: Any = (1, 1, 1, 1)
    keep_best: bool = True

    def __post_init__(self) -> None:
        if self.samples is not None:
            checks.integer("samples", self.samples, 1)
        if checks.number("positive_iou", self.positive_iou, 0, 1) == 0:
            raise ValueError("positive_iou must be above 0")
        checks.number("negative_iou", self.negative_iou, 0, self.positive_iou)
        checks.number("positive_ratio", self.positive_ratio, 0, 1)
        vars(self).update(
            stds=four_numbers("stds", self.stds, positive=True),
            keep_best=checks.flag("keep_best", self.keep_best),
        )

    def targets(
        self, boxes: Ragged, anchors: Array, sizes: Integers, keys: Integers, dtype: Any = "f4"
    ) -> Targets:
        """The targets of several images that share their anchors, with a leading batch axis."""
        samples = positives = len(anchors)
        if self.samples is not None:
            samples, positives = self.samples, round(self.samples * self.positive_ratio)
        values = as_boxes("boxes", boxes.values, dtype=np.float32)
        image, anchor, box = _native.choose_anchors(
            anchors,
            values,
            boxes.offsets,
            np.ascontiguousarray(sizes),
            np.ascontiguousarray(keys),
            self.positive_iou,
            self.negative_iou,
            self.keep_best,
            samples,
            positives,
        ).T
        shape = (len(sizes), len(anchors))
        cls = np.full(shape, -1, dtype)
        cls[image, anchor] = positive = box >= 0
        image, anchor, box = image[positive], anchor[positive], box[positive]
        codes, mask = np.zeros((*shape, 4), dtype), np.zeros((*shape, 4), dtype)
        matched = values[boxes.offsets[image] + box]
        raw = raw_codes(matched, anchors[anchor])
        raw /= self.stds
        codes[image, anchor] = raw
        mask[image, anchor] = 1
        return Targets(cls, codes, mask)


def rpn_targets(
    boxes: Any,
    anchors: Any,
    image_size: Any,
    *,
    samples: int | None = 256,
    positive_iou: float = 0.7,
    negative_iou: float = 0.3,
    positive_ratio: float = 0.5,
    stds: Any = (1, 1, 1, 1),
    keep_best: bool = True,
    rng: np.random.Generator | int | None = None,
) -> Targets:
    """One image's targets for a region proposal network.

    Args:
        boxes: (M, 4). Rows without an area, such as padding, are passed over.
        anchors: (N, 4), or an `Anchors` to make them. Those that leave the image are ignored.
        image_size: (height, width), without any padding.
        samples: How many anchors to train on, chosen at random. None keeps all.
        positive_iou: An anchor that overlaps a box this much is positive. So is every anchor that
            is the best, or tied for best, for some box.
        negative_iou: An anchor that overlaps every box less is negative.
        positive_ratio: The largest share of positives among the samples. Negatives fill the rest.
        stds: What the box codes are divided by.
        keep_best: Whether a box's best anchors stay positive below `negative_iou`, as in the paper.
            False gives GluonCV's rule, under which small and thin boxes get no positive.
        rng: A NumPy generator or a seed. By default the choice differs from call to call.

    Returns:
        Three float32 arrays. `cls` (N,) is 1 for positives, 0 for negatives and -1 for the rest.
        `box` (N, 4) is each positive's code for the box it overlaps most, and `mask` (N, 4) is 1
        there. Both are 0 elsewhere.
    """
    rules = AnchorRules(
        samples=samples,
        positive_iou=positive_iou,
        negative_iou=negative_iou,
        positive_ratio=positive_ratio,
        stds=stds,
        keep_best=keep_best,
    )
    size = checks.size("image_size", image_size)
    if isinstance(anchors, Anchors):
        anchors = anchors(size)
    cls, box, mask = rules.targets(
        Ragged.of([as_boxes("boxes", boxes)]),
        as_boxes("anchors", anchors, dtype=np.float32),
        np.array([size]),
        np.random.default_rng(rng).integers(KEYS, size=1),
    )
    return Targets(cls[0], box[0], mask[0])
