"""Ops on boxes alone."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from batchfeed.core import checks, objects
from batchfeed.core.columns import Ragged, rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.errors import FormatError, refuse
from batchfeed.core.fields import RAGGED, kind_of
from batchfeed.core.scene import Scene
from batchfeed.core.tracks import spatial_axes
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.detection.boxes import FORMATS, convert_boxes
from batchfeed.ops.base import Geometric, Op


def _require(scene: Scene, name: str) -> None:
    if name not in scene.columns:
        names = [n for n in (*scene.tracks, *scene.columns) if n.isprintable()]
        raise ValueError(f"the samples have no {name!r}, only {names}")


def sizes_of(scene: Scene) -> Integers:
    """Each row's height and width, also if a function has made the normalised image plain data."""
    if "image" not in scene.normalized or "image" not in scene.columns:
        return scene.size
    top = spatial_axes("image", scene.normalized["image"])[0]
    return np.array([np.shape(image)[top : top + 2] for image in rows_of(scene.columns["image"])])


def boxes_of(scene: Scene, name: str = "boxes") -> Ragged:
    """The scene's boxes. A sample with a coordinate that is not finite fails."""
    _require(scene, name)
    boxes = objects.ragged(scene.columns, name)
    scene.refuse(
        rows_with(boxes, np.asarray(~np.isfinite(boxes.values).all(axis=1))),
        lambda row: FormatError(f"{name!r} has a coordinate that is not finite"),
    )
    return boxes


def rows_with(boxes: Ragged, marks: Flags) -> Flags:
    """The rows that own a marked box."""
    return np.bincount(boxes.owners[marks], minlength=len(boxes)) > 0


def per_box(scene: Scene, name: str, boxes: Ragged) -> Array:
    """A field that has one number for each of `boxes`, laid end to end."""
    _require(scene, name)
    column = scene.columns[name]
    if not isinstance(column, Ragged) or column.values.ndim != 1:
        column = Ragged.of([np.ravel(values) for values in rows_of(column)])
    wanted = boxes.lengths
    refuse(
        column.lengths != wanted,
        lambda row: FormatError(f"{name!r} must have a value for each of its {wanted[row]} boxes"),
    )
    return column.values


@dataclass(frozen=True)
class FilterBoxes(Op):
    """Drop objects by these rules, in place of the default one, which drops boxes under a pixel.

    Put it after the last geometric op. An object leaves all per-box fields and its relations.

    Args:
        min_size: The least width and height, in pixels. 0 also keeps boxes that left the picture.
        min_area: The least area.
        min_visibility: The least share of a box's area that crops have left.
        max_aspect: The largest ratio of the long side to the short one.
        difficult, crowd: Whether to keep the objects so marked.
    """

    min_size: float = 1.0
    min_area: float = 0.0
    _: KW_ONLY
    min_visibility: float = 0.0
    max_aspect: float | None = None
    difficult: bool = True
    crowd: bool = True

    changes = RAGGED
    reads = frozenset({"boxes", "difficult", "crowd"})
    follows_normalize = True

    def __post_init__(self) -> None:
        checks.number("min_size", self.min_size, 0)
        checks.number("min_area", self.min_area, 0)
        checks.number("min_visibility", self.min_visibility, 0, 1)
        if self.max_aspect is not None:
            checks.number("max_aspect", self.max_aspect, 1)
        checks.flag("difficult", self.difficult)
        checks.flag("crowd", self.crowd)

    def plan(self, scene: Scene, draws: Draws) -> None:
        if "boxes" not in scene.columns:
            return
        boxes = boxes_of(scene)
        short, long = np.sort(boxes.values[:, 2:] - boxes.values[:, :2].astype(np.float64)).T
        kept = (short >= self.min_size) & (short * long >= self.min_area)
        if self.min_visibility:
            kept &= scene.visibility >= self.min_visibility - 1e-6  # a resize alone may round
        if self.max_aspect is not None:
            kept &= long <= short * self.max_aspect
        for name in ("difficult", "crowd"):
            if not getattr(self, name) and name in scene.columns:
                kept &= per_box(scene, name, boxes) == 0
        scene.settle(kept)


@dataclass(frozen=True)
class ConvertBoxes(Op):
    """Give boxes in another form; by default DETR's. No op that looks at boxes may follow it.

    Args:
        format: "cxcywh" (centre and sides), "xywh" (top left and sides) or "xyxy".
        normalize: Whether to divide by the image's own width and height, before any batch padding.
    """

    format: str = "cxcywh"
    normalize: bool = True

    changes = frozenset({"boxes"})
    reads = Geometric.reads
    follows_normalize = True
    ends_boxes = True

    def __post_init__(self) -> None:
        checks.choice("format", self.format, FORMATS)
        checks.flag("normalize", self.normalize)

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.settle()
        for name in {"boxes", *(name for name in scene.columns if kind_of(name) == "boxes")}:
            boxes = boxes_of(scene, name)
            values = convert_boxes(boxes.values, "xyxy", self.format)
            if self.normalize:
                values = values / np.tile(sizes_of(scene)[boxes.owners, ::-1], 2)
            scene.columns[name] = Ragged(values.astype(np.float32), boxes.offsets)
