"""Ops that turn annotations into training targets."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from batchfeed.core.columns import Ragged, numeric
from batchfeed.core.draws import Draws
from batchfeed.core.errors import refuse
from batchfeed.core.kinds import LABEL, LABELS
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array
from batchfeed.detection import rpn, yolo
from batchfeed.detection.anchors import Anchors
from batchfeed.detection.inputs import whole
from batchfeed.ops import arguments as arg
from batchfeed.ops.base import Geometric, Op
from batchfeed.ops.boxes import boxes_of, per_box

_RPN = ("rpn_cls", "rpn_box", "rpn_mask")
_YOLO = tuple(f"yolo_{name}" for name in (*yolo.SlotTargets._fields[:-1], "unassigned"))


@dataclass(frozen=True)
class OneHot(Op):
    """Turn `label` into float32 (num_classes,). A label outside the classes is an error.

    Args:
        num_classes: The length of the result.
        smoothing: The share of the weight that is spread evenly over all classes.
    """

    num_classes: arg.Positive
    _: KW_ONLY
    smoothing: arg.Share = 0.0

    changes = frozenset({LABEL})
    follows_normalize = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        name = scene.field(LABEL) or LABEL.name
        scene.columns[name] = one_hot(scene, name, self.num_classes, self.smoothing)


def one_hot(scene: Scene, name: str, classes: int, smoothing: float) -> Array:
    labels = numeric(scene.columns.get(name))
    if labels is None or labels.dtype.kind not in "iu" or labels.size != len(scene):
        raise ValueError(f"every sample needs a {name!r} that is one integer")
    labels = labels.reshape(-1)
    refuse(
        (labels < 0) | (labels >= classes),
        lambda row: ValueError(f"label {labels[row]} is outside 0..{classes - 1}"),
    )
    weights = np.full((len(scene), classes), smoothing / classes, np.float32)
    weights[np.arange(len(scene)), labels] = 1 - smoothing + smoothing / classes
    return weights


class _DetectorTargets(Op):
    """The base of ops that make targets from boxes. No later op may move or drop boxes."""

    follows_normalize = True
    ends_boxes = True


@dataclass(frozen=True)
class RPNTargets(_DetectorTargets, rpn.AnchorRules):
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
    dtype: arg.FloatType = "float32"

    changes = frozenset(_RPN)
    reads = Geometric.reads

    def __post_init__(self) -> None:
        if not isinstance(self.anchors, Anchors):
            raise TypeError(
                "anchors must be a bf.detection.Anchors, such as Anchors.c4(), "
                f"not {type(self.anchors).__name__}"
            )
        super().__post_init__()
        rpn.AnchorRules.__post_init__(self)

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.settle()
        boxes, sizes = boxes_of(scene), scene.sizes
        keys = draws.integers(rpn.KEYS)

        def make(rows: slice, size: tuple[int, int]) -> dict[str, Array]:
            own = boxes.part(rows)
            targets = self.targets(own, self.anchors(size), sizes[rows], keys[rows], self.dtype)
            return dict(zip(_RPN, targets, strict=True))

        scene.defer(_RPN, make)


@dataclass(frozen=True)
class YOLOTargets(_DetectorTargets, yolo.Head):
    """Add the results of `bf.detection.yolo_targets`, each under its name with `yolo_` before it.

    They are for the padded size of the batch's images. `yolo_unassigned` counts each image's boxes
    that got no slot. No op that looks at boxes may follow.

    Args:
        num_classes, anchors, strides: As for `yolo_targets`.
        objectness: The name of a per-box field, such as "object.weight", to use in place of 1.
        dtype: "float32" or "float16".
    """

    _: KW_ONLY
    objectness: str | None = None
    dtype: arg.FloatType = "float32"

    changes = frozenset(_YOLO)
    reads = Geometric.reads | {LABELS}

    def __post_init__(self) -> None:
        super().__post_init__()
        yolo.Head.__post_init__(self)
        if self.objectness is not None:
            self._set(reads=self.reads | {self.objectness})

    def plan(self, scene: Scene, draws: Draws) -> None:
        if self.objectness is not None and not scene.kinds[str(self.objectness)].per_box:
            raise ValueError(
                f"objectness must name a field like 'object.weight', not {self.objectness!r}"
            )
        scene.settle()
        boxes = boxes_of(scene)
        labels = whole("labels", per_box(scene, LABELS, boxes))
        weights = None if self.objectness is None else per_box(scene, self.objectness, boxes)
        scene.refuse(
            boxes.rows_with(labels >= self.num_classes),
            lambda row: ValueError(
                f"label {Ragged(labels, boxes.offsets)[row].max()} is outside "
                f"0..{self.num_classes - 1}"
            ),
        )

        def make(rows: slice, size: tuple[int, int]) -> dict[str, Array]:
            own, span = boxes.part(rows), slice(*boxes.offsets[[rows.start, rows.stop]])
            objectness = None if weights is None else weights[span]
            *dense, slots = self.targets(own, labels[span], size, objectness, self.dtype)
            lost = np.bincount(own.owners[(slots < 0) & (labels[span] >= 0)], minlength=len(own))
            return dict(zip(_YOLO, [*dense, lost], strict=True))

        scene.defer(_YOLO, make)
