"""A detector's output and a loader's batch, as objects in the original images."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array, Floats, Integers
from batchfeed.detection.boxes import convert_boxes
from batchfeed.detection.inputs import BoxLists, are_dicts, as_array, as_matrices, finite
from batchfeed.detection.regions import Region
from batchfeed.detection.restoring import restore_boxes

FIELD_OF_KIND = {"bbox": "boxes", "segm": "masks", "keypoints": "keypoints"}
_SIZES = "give masks the size of the batch's images, or of the stored ones with original=True"


class ScoredBatch:
    """A batch's fields, from a dict or from a list with a dict for each image.

    Attributes:
        first_label: 1 for the targets of `collate.Torchvision()`, and else 0.
        transforms: (B, 3, 3), or None if the images are as they were stored.
    """

    def __init__(self, batch: Any, valid: Any = None) -> None:
        self.first_label = 0
        if are_dicts(batch):
            self.first_label = first_label_of(batch)
            batch = _by_field(list(map(_with_crowds, batch)))
        elif not isinstance(batch, Mapping):
            raise TypeError(
                "a detector's dicts need the batch or its targets as the second argument"
            )
        elif are_dicts(batch.get("labels")):  # DETR's layout
            batch = {n: v for n, v in batch.items() if n != "labels"} | _by_field(batch["labels"])
        self.fields = {name: value for name, value in batch.items() if value is not None}
        self.valid = self.per_image("valid") if valid is None else valid
        self.transforms: Floats | None = None
        if (matrices := self.per_image("transform")) is not None:
            self.transforms = as_matrices(matrices).reshape(-1, 3, 3)
        elif (scales := self.per_image("im_scale")) is not None:
            x, y = 1 / np.array(scales)[:, :2].T
            self.transforms = geometry.scale_and_shift(len(x), (x, y))
        if self.transforms is not None and (self.transforms == np.eye(3)).all():
            self.transforms = None

    def per_image(self, name: str) -> list[Any] | None:
        """A field as plain Python values."""
        if (values := self.fields.get(name)) is None:
            return None
        if isinstance(values, (list, tuple)):
            return [one if isinstance(one, str) else to_numpy(one).tolist() for one in values]
        return list(to_numpy(values).tolist())


def first_label_of(targets: Sequence[Mapping[str, Any]]) -> int:
    """The first class's label: 1 in torchvision's targets, and 0 in all other dicts."""
    is_scene = "scene" in targets[0] and "window" not in targets[0]
    return int(not (is_scene or {"image", "class_labels"} & targets[0].keys()))


def check_first_label(labels: Integers, first: int) -> None:
    if (labels < first).any():
        raise ValueError("torchvision's targets count their labels from 1, but these have a 0")


def _by_field(targets: Any) -> dict[str, list[Any]]:
    return {name: [target[name] for target in targets] for name in targets[0]}


def _with_crowds(target: Mapping[str, Any]) -> Mapping[str, Any]:
    """Put back the crowds, which `collate.Torchvision()` keeps from the detector."""
    is_plain = "iscrowd" in target and "crowd_boxes" not in target
    if is_plain or "crowd" in target or "boxes" not in target:
        return target
    whole = {name: value for name, value in target.items() if not name.startswith("crowd_")}
    whole.pop("iscrowd", None)
    for name in whole.keys() & {"boxes", "labels", "area", "masks", "keypoints"}:
        if f"crowd_{name}" in target:
            whole[name] = np.concatenate([to_numpy(target[n]) for n in (name, f"crowd_{name}")])
    return whole | {"crowd": np.arange(len(whole["boxes"])) >= len(target["boxes"])}


@dataclass(frozen=True)
class Objects:
    """The objects of several images, laid end to end, in the original images' pixels.

    Attributes:
        rows: Each object's image and label. It also extracts their other fields.
        boxes: (N, 4) float64: left, top, width and height.
        keypoints: (N, K, 3) float64, if they are scored.
        regions: Their masks, if those are scored.
        sizes: The height and width of each image, if masks are scored.
    """

    rows: BoxLists
    boxes: Floats
    keypoints: Floats
    regions: list[Region]
    sizes: list[tuple[int, int]]

    @classmethod
    def of(
        cls,
        fields: Mapping[str, Any],
        kind: str,
        valid: Any = None,
        transforms: Floats | None = None,
        sizes: list[Any] | None = None,
        first_label: int = 0,
        prefix: str = "",
    ) -> Objects:
        """Collect objects from padded batches or lists, and map them back through `transforms`."""
        for name in ("labels", FIELD_OF_KIND[kind]):
            if fields.get(name) is None:
                whose = "true objects" if prefix else "detections"
                raise ValueError(f"kind={kind!r} needs {name!r}, which the {whose} lack")
        boxes, labels = fields.get("boxes"), fields["labels"]
        if boxes is None:
            boxes = [np.zeros((len(own), 4)) for own in labels]
        if transforms is not None:
            if len(transforms) != len(boxes):
                raise ValueError(f"boxes is for {len(boxes)} images, the batch {len(transforms)}")
            is_list = isinstance(boxes, (list, tuple))
            boxes = (
                list(map(restore_boxes, boxes, transforms))
                if is_list
                else restore_boxes(boxes, transforms)
            )
        if first_label:
            labels = [as_array("labels", own) - first_label for own in labels]
        rows = BoxLists(boxes, labels, valid, prefix)
        boxes = convert_boxes(rows.boxes.astype(np.float64), "xyxy", "xywh")
        points, regions, sides = np.zeros((0, 0, 3)), [], []
        if kind == "keypoints" and len(boxes):
            points = _keypoints(rows, f"{prefix}keypoints", fields["keypoints"], transforms)
        elif kind == "segm":
            masks = list(map(_plane, rows.arrays(f"{prefix}masks", fields["masks"])))
            if sizes is None and transforms is not None:
                raise ValueError("masks of moved images need the batch's 'original_size'")
            sides = [tuple(size) for size in sizes or (np.shape(m)[-2:] for m in fields["masks"])]
            for mask, image in zip(masks, rows.image.tolist(), strict=True):
                transform = None if transforms is None else transforms[image]
                _check_covers(mask, transform, sides[image])
                regions.append(Region.of(mask, transform, sides[image]))
        return cls(rows, boxes, points, regions, sides)

    @property
    def areas(self) -> Floats:
        """Each object's area: that of its mask if masks are scored, or else of its box."""
        if self.regions:
            return np.array([np.count_nonzero(one.pixels) for one in self.regions], np.float64)
        return self.boxes[:, 2] * self.boxes[:, 3]


def _plane(mask: Array) -> Array:
    if mask.shape[:-2] not in ((), (1,)) or mask.ndim < 2:
        raise ValueError(f"a mask must be (H, W) or (1, H, W), not {mask.shape}")
    return mask.reshape(mask.shape[-2:])


def _check_covers(mask: Array, transform: Floats | None, size: tuple[int, int]) -> None:
    corner = np.array(size[::-1])
    if transform is not None:
        corner = np.abs(transform[:2, :2]) @ corner
    if (corner[::-1] - 1 > mask.shape).any():
        raise ValueError(
            f"a mask of {mask.shape} does not cover its image of {corner[::-1].round()}; {_SIZES}"
        )


def _check_not_larger(masks: Any, targets: ScoredBatch) -> None:
    for name in targets.fields.keys() & {"image", "img", "pixel_values"}:
        for own, image in zip(masks, targets.fields[name], strict=False):
            size = tuple(np.shape(own)[-2:])
            if len(own) and not any(
                np.less_equal(size, sides).all() for sides in pairwise(image.shape)
            ):
                raise ValueError(f"masks of {size} are larger than the batch's images; {_SIZES}")


def _keypoints(rows: BoxLists, name: str, values: Any, transforms: Floats | None) -> Floats:
    points = finite(name, np.array(rows.arrays(name, values), np.float64))
    if points.ndim != 3 or points.shape[2] not in (2, 3):
        raise ValueError(f"{name} must be (K, 2) or (K, 3) for each object, not {points.shape[1:]}")
    if points.shape[2] == 2:
        points = np.concatenate([points, np.ones_like(points[..., :1])], axis=2)
    if transforms is not None:
        if geometry.mirrors(transforms).any():
            raise ValueError("keypoints cannot be scored in mirrored images; take the flip out")
        inverses: Array = np.linalg.inv(transforms)[rows.image]
        points[..., :2] = geometry.move_points(points[..., :2], inverses)
    return points


def output_fields(boxes: Any, labels: Any, scores: Any, **others: Any) -> dict[str, Any]:
    """A detector's output by field. It comes as arrays, or in `boxes` as a dict for each image."""
    if not are_dicts(boxes):
        return {"boxes": boxes, "labels": labels, "scores": scores, **others}
    names = boxes[0].keys() & {"labels", "scores", *FIELD_OF_KIND.values()}
    fields = {name: [one[name] for one in boxes] for name in names}
    return {"scores": [np.ones(len(one["labels"])) for one in boxes], **fields}


def detections(
    fields: Mapping[str, Any],
    kind: str,
    targets: ScoredBatch,
    original: bool,
    sizes: list[Any] | None = None,
) -> tuple[Objects, Floats]:
    """A detector's objects and scores, mapped back to the original images unless `original`."""
    transforms = None if original else targets.transforms
    sizes = targets.per_image("original_size") or sizes
    if kind == "segm" and transforms is not None and fields.get("masks") is not None:
        _check_not_larger(fields["masks"], targets)
    found = Objects.of(fields, kind, targets.valid, transforms, sizes, targets.first_label)
    return found, found.rows.column("scores", fields["scores"]).astype(np.float64)
