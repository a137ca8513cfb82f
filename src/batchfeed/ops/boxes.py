"""Ops on boxes alone."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from batchfeed.core import checks, objects
from batchfeed.core.columns import Ragged, rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import BOXES, CROWD, DIFFICULT, MASKS, RAGGED, ROTATED_BOXES, Kind
from batchfeed.core.polygons import PolygonMasks
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array
from batchfeed.detection.boxes import FORMATS, convert_boxes
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import given
from batchfeed.ops.base import Geometric, Op


def _required(scene: Scene, field: Kind | str) -> str:
    """The name of a field that must be there, given as its kind or its name."""
    name = field if isinstance(field, str) else scene.field(field)
    if name is None or name not in scene.columns:
        raise ValueError(f"the samples have no '{field}', only {[*scene.tracks, *scene.columns]}")
    return name


def boxes_of(scene: Scene, field: Kind | str = BOXES) -> Ragged:
    """The scene's boxes. A sample with a coordinate that is not finite fails."""
    if field == BOXES and not scene.field(BOXES) and (hulls := scene.boxes) is not None:
        return hulls  # those around the polygons or the rotated boxes
    boxes = scene.ragged(name := _required(scene, field))
    objects.check_finite(name, boxes)
    return boxes


def per_box(scene: Scene, field: Kind | str, boxes: Ragged) -> Array:
    """A field that has one number for each of `boxes`, laid end to end."""
    column = scene.columns[name := _required(scene, field)]
    if not isinstance(column, Ragged) or column.values.ndim != 1:
        column = Ragged.of([np.ravel(values) for values in rows_of(column)])
    objects.check_count(name, column.lengths, boxes)
    return column.values


def _fit_to_masks(scene: Scene) -> None:
    """Shrink each box to what shows of its mask. A crop may keep a box but not its object."""
    name, masks = scene.field(BOXES), scene.columns.get(scene.field(MASKS) or "")
    if not name or not isinstance(masks, PolygonMasks):
        return
    if isinstance(boxes := boxes_of(scene), objects.FittedBoxes):
        return
    hulls, shares, _ = masks.polygons.extents()
    is_outlined = np.diff(masks.polygons.spans)[:, 0] > 0
    hulls = hulls.clip(0, np.tile(masks.sizes[masks.owners, ::-1], 2)) * (shares > 0)[:, None]
    values = np.where(is_outlined[:, None], hulls, boxes.values).astype(np.float32)
    visible = np.where(is_outlined, shares, scene.visibility)
    scene.columns[name] = objects.MovedBoxes(values, boxes.offsets, None, visible)


@dataclass(frozen=True)
class FilterBoxes(Op):
    """Drop objects by size, shape, visibility or flag, in place of the default: under a pixel.

    Put it after the last geometric op. An object leaves all per-box fields and its relations.
    One with a rotated box is measured by that.

    Args:
        min_size: The least width and height, in pixels. 0 also keeps boxes that left the picture.
        min_area: The least area.
        min_visibility: The least share of a box's area that crops have left.
        max_aspect: The largest ratio of the long side to the short one.
        difficult, crowd: Whether to keep the objects so marked.
        fit_masks: Whether a box first shrinks to what shows of its mask, if that is an outline.
    """

    min_size: arg.NonNegative = 1.0
    min_area: arg.NonNegative = 0.0
    _: KW_ONLY
    min_visibility: arg.Share = 0.0
    max_aspect: Annotated[float, given(checks.number, 1)] | None = None
    difficult: arg.Flag = True
    crowd: arg.Flag = True
    fit_masks: arg.Flag = False

    changes = RAGGED
    reads = frozenset({BOXES, DIFFICULT, CROWD})
    follows_normalize = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        if scene.boxes is None:
            return
        if self.fit_masks:
            _fit_to_masks(scene)
        boxes = boxes_of(scene)
        sides = boxes.values[:, 2:] - boxes.values[:, :2].astype(np.float64)
        if turned := scene.field(ROTATED_BOXES):
            sides = scene.ragged(turned).values[:, 2:4]
        short, long = np.sort(sides).T
        kept = (short >= self.min_size) & (short * long >= self.min_area)
        if self.min_visibility:
            kept &= (
                objects.visibility(boxes) >= self.min_visibility - 1e-6
            )  # a resize alone may round
        if self.max_aspect is not None:
            kept &= long <= short * self.max_aspect
        for kind, keeps in ((DIFFICULT, self.difficult), (CROWD, self.crowd)):
            if not keeps and scene.field(kind):
                kept &= per_box(scene, kind, boxes) == 0
        scene.settle(kept)


@dataclass(frozen=True)
class ConvertBoxes(Op):
    """Give boxes in another form; by default DETR's. No op that looks at boxes may follow it.

    Args:
        format: "cxcywh" (centre and sides), "xywh" (top left and sides) or "xyxy".
        normalize: Whether to divide by the image's own width and height, before any batch padding.
    """

    format: Annotated[str, given(checks.choice, FORMATS)] = "cxcywh"
    normalize: arg.Flag = True

    changes = frozenset({BOXES})
    reads = Geometric.reads
    follows_normalize = True
    ends_boxes = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.settle()
        for name in scene.fields(BOXES) or [BOXES.name]:
            boxes = boxes_of(scene, name)
            values = convert_boxes(boxes.values, "xyxy", self.format)
            if self.normalize:
                values = values / np.tile(scene.sizes[boxes.owners, ::-1], 2)
            scene.columns[name] = Ragged(values.astype(np.float32), boxes.offsets)
