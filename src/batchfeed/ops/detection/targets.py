"""Detectors' training targets, laid out for the padded size of each batch."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import numpy as np

from batchfeed.core.columns import Ragged
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array
from batchfeed.detection import rpn, yolo
from batchfeed.detection.anchors import Anchors
from batchfeed.detection.inputs import whole
from batchfeed.ops.base import Geometric, Op
from batchfeed.ops.detection.boxes import boxes_of, per_box, rows_with, sizes_of
from batchfeed.ops.values import Normalize

_RPN = ("rpn_cls", "rpn_box", "rpn_mask")
_YOLO = (
    "yolo_objectness",
    "yolo_center",
    "yolo_scale",
    "yolo_weight",
    "yolo_cls",
    "yolo_unassigned",
)


class _Targets(Op):
    """Targets would not follow boxes that a later op moved or dropped, so none may."""

    follows_normalize = True
    ends_boxes = True
    dtype: str

    def _adopt(self, options: Any) -> None:
        """Store the checked form of the arguments that `options` shares with the op."""
        self._set(**vars(options), dtype=Normalize(dtype=self.dtype).dtype)


def _part(boxes: Ragged, rows: slice) -> tuple[Ragged, slice]:
    """The boxes of a run of rows, and where they lie among all."""
    offsets = boxes.offsets[rows.start : rows.stop + 1]
    span = slice(offsets[0], offsets[-1])
    return Ragged(boxes.values[span], offsets - offsets[0]), span


@dataclass(frozen=True)
class RPNTargets(_Targets):
    """Add `rpn_cls`, `rpn_box` and `rpn_mask`, as `bf.detection.rpn_targets` makes them.

    They line up with `anchors` for the padded size of the batch's images or, if those are under
    `Append`, for each image's own. No op that looks at boxes may follow.

    Args:
        anchors: A `bf.detection.Anchors`.
        samples, positive_iou, negative_iou, positive_ratio, stds, keep_best: As for `rpn_targets`.
        dtype: "float32" or "float16".
    """

    anchors: Anchors
    _: KW_ONLY
    samples: int | None = 256
    positive_iou: float = 0.7
    negative_iou: float = 0.3
    positive_ratio: float = 0.5
    stds: Any = (1, 1, 1, 1)
    keep_best: bool = True
    dtype: str = "float32"

    changes = frozenset(_RPN)
    reads = Geometric.reads

    def __post_init__(self) -> None:
        if not isinstance(self.anchors, Anchors):
            raise TypeError(
                "anchors must be a bf.detection.Anchors, such as Anchors.c4(), "
                f"not {type(self.anchors).__name__}"
            )
        self._adopt(self._rules())

    def _rules(self) -> rpn.Rules:
        return rpn.Rules(**{field.name: getattr(self, field.name) for field in fields(rpn.Rules)})

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.settle()
        rules, boxes, sizes = self._rules(), boxes_of(scene), sizes_of(scene)
        keys = draws.integers(rpn.KEYS)

        def make(rows: slice, size: tuple[int, int]) -> dict[str, Array]:
            own = _part(boxes, rows)[0]
            targets = rules.targets(own, self.anchors(size), sizes[rows], keys[rows], self.dtype)
            return dict(zip(_RPN, targets, strict=True))

        scene.defer(_RPN, make)


@dataclass(frozen=True)
class YOLOTargets(_Targets):
    """Add the results of `bf.detection.yolo_targets`, each under its name with `yolo_` before it.

    They are for the padded size of the batch's images. `yolo_unassigned` counts each image's boxes
    that got no slot. No op that looks at boxes may follow.

    Args:
        num_classes, anchors, strides: As for `yolo_targets`.
        objectness: The name of a per-box field, such as "object.weight", to use in place of 1.
        dtype: "float32" or "float16".
    """

    num_classes: int
    anchors: Any = yolo.YOLO3_ANCHORS
    strides: Any = yolo.YOLO3_STRIDES
    _: KW_ONLY
    objectness: str | None = None
    dtype: str = "float32"

    changes = frozenset(_YOLO)
    reads = Geometric.reads | {"labels"}

    def __post_init__(self) -> None:
        self._adopt(yolo.Head(self.num_classes, self.anchors, self.strides))
        if self.objectness is not None:
            if not str(self.objectness).startswith("object."):
                raise ValueError(
                    f"objectness must name a field like 'object.weight', not {self.objectness!r}"
                )
            self._set(reads=self.reads | {self.objectness})

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.settle()
        head, boxes = yolo.Head(self.num_classes, self.anchors, self.strides), boxes_of(scene)
        labels = whole("labels", per_box(scene, "labels", boxes))
        weights = None if self.objectness is None else per_box(scene, self.objectness, boxes)
        scene.refuse(
            rows_with(boxes, labels >= self.num_classes),
            lambda row: ValueError(
                f"label {Ragged(labels, boxes.offsets)[row].max()} is outside "
                f"0..{self.num_classes - 1}"
            ),
        )

        def make(rows: slice, size: tuple[int, int]) -> dict[str, Array]:
            own, span = _part(boxes, rows)
            objectness = None if weights is None else weights[span]
            *dense, slots = head.targets(own, labels[span], size, objectness, self.dtype)
            lost = np.bincount(own.owners[(slots < 0) & (labels[span] >= 0)], minlength=len(own))
            return dict(zip(_YOLO, [*dense, lost], strict=True))

        scene.defer(_YOLO, make)
