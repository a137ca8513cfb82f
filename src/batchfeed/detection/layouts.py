"""Batches in the form that other libraries' models take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import checks, geometry, objects
from batchfeed.core.columns import Column, Columns, Grouped, Ragged, numeric, rows_of, take
from batchfeed.core.kinds import BY_NAME, Kinds, default_kind
from batchfeed.core.polygons import PolygonColumn, PolygonMasks
from batchfeed.core.types import Array, Flags, Integers, Sample
from batchfeed.detection.boxes import convert_boxes

_STRIDE = 32  # of the coarsest map in Ultralytics' detectors
_FIELD_OF_TASK = {
    "detect": "boxes",
    "segment": "masks",
    "pose": "keypoints",
    "obb": "rotated_boxes",
    "classify": "label",
}


class Needs(NamedTuple):
    """What a model asks of the loader.

    Attributes:
        pixels: "bytes", "plain" for 0..1, or "normalized".
        fields: The fields that the samples must have, and that sources are asked for.
        multiple: What a batch's height and width are rounded up to. None for a list of images.
    """

    pixels: str
    fields: tuple[str, ...]
    multiple: int | None = 1


class Collated(NamedTuple):
    """What a model's batch is made from.

    Attributes:
        images: (B, C, H, W), padded below and to the right; or a list of (C, H, W).
        sizes: Each one's own height and width.
        others: The fields that have one value for each image.
        objects: The per-box fields, without crowds.
        crowds: The same fields for the crowds, if there are any.
    """

    images: Any
    sizes: Integers
    others: Mapping[str, Any]
    objects: Columns
    crowds: Columns

    def flat(self, name: str) -> Ragged:
        """A per-box field of numbers, laid end to end."""
        column = self.objects[name]
        if isinstance(column, Ragged):
            return column
        return Ragged.of([*map(np.asarray, rows_of(column))])

    def boxes(self) -> tuple[Ragged, Integers]:
        """The upright boxes, and their labels; 0 if the samples have none."""
        if (boxes := objects.boxes_of(self.objects, BY_NAME)) is None:
            raise ValueError(f"the samples have no 'boxes', only {['image', *self.others]}")
        if "labels" not in self.objects:
            return boxes, np.zeros(len(boxes.values), np.int64)
        return boxes, self.flat("labels").values.astype(np.int64)


class ModelLayout(ABC):
    """A collate function that the loader serves from whole columns, without making samples."""

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    @abstractmethod
    def batch(self, parts: Collated) -> Any: ...

    def assemble(
        self, images: Any, sizes: Integers, others: Mapping[str, Any], per_box: Columns
    ) -> Any:
        """One batch, from the fields of a `Collated` whose crowds are still among the objects."""
        found = ["image", *per_box, *others]
        if missing := [name for name in self.needs.fields if name not in found]:
            raise ValueError(f"collate.{self!r} needs {missing}, but the samples have {found}")
        parts = Collated(images, sizes, others, per_box, {})
        has_crowds = "crowd" in per_box and objects.boxes_of(per_box, BY_NAME) is not None
        if has_crowds and (crowd := parts.flat("crowd").values != 0).any():
            parts = parts._replace(objects=_only(per_box, ~crowd), crowds=_only(per_box, crowd))
        return self.batch(parts)

    def __call__(self, samples: list[Sample]) -> Any:
        """Collate for another loader, whose samples have (C, H, W) images ready for the model."""
        columns: Columns = {name: [sample[name] for sample in samples] for name in samples[0]}
        images: Any = rows_of(columns.pop("image"))
        sizes = np.array([np.shape(image)[1:] for image in images])
        if multiple := self.needs.multiple:
            size = -(-sizes.max(axis=0) // multiple) * multiple
            images = np.stack([_padded(np.asarray(image), size) for image in images])
        per_box = {name: c for name, c in columns.items() if default_kind(name).per_box}
        others = {name: c for name, c in columns.items() if not default_kind(name).ragged}
        if multiple:
            others = {name: _stacked(column) for name, column in others.items()}
        return self.assemble(images, sizes, others, per_box)


def _only(per_box: Columns, marks: Flags) -> Columns:
    """The marked objects' rows of all these fields, whatever their names."""
    kinds = Kinds({name: "object" for name in per_box if not default_kind(name).per_box})
    objects.keep(kept := dict(per_box), {}, marks, kinds)
    return kept


def _stacked(column: Column) -> Column:
    return column if (array := numeric(column)) is None else array


def _padded(planes: Array, size: Iterable[int]) -> Array:
    """(N, H, W) planes in the top left corners of larger ones."""
    result = np.zeros((len(planes), *size), planes.dtype)
    if len(planes):
        result[:, : planes.shape[1], : planes.shape[2]] = planes
    return result


def _fields_of(columns: Mapping[str, Any], row: int) -> Sample:
    """One image's values, with arrays of its own. Polygons are made into new ones anyway."""
    return {
        name: column[row] if isinstance(column, PolygonColumn) else _own(column[row])
        for name, column in columns.items()
    }


def _own(value: Any) -> Any:
    return np.array(value) if isinstance(value, (np.ndarray, np.generic)) else value


@dataclass(frozen=True)
class Torchvision(ModelLayout):
    """A collate function that gives `(images, targets)` as torchvision's detectors take them.

    Images are a list of float (C, H, W), in 0..1 unless the ops have a `Normalize`; the detectors
    normalise for themselves. Each target is a dict of the sample's other fields. Its `labels`
    count from 1, as 0 is the background there, and crowds are set apart in `crowd_boxes` and the
    like. It also has `transform`, by which `bf.detection.coco_results` finds the original
    coordinates.
    """

    needs = Needs("plain", ("boxes",), multiple=None)

    def batch(self, parts: Collated) -> tuple[list[Array], list[Sample]]:
        targets = []
        for row in range(len(parts.images)):
            targets.append(_fields_of(parts.others, row) | self._objects(parts.objects, row))
            if parts.crowds and len(parts.crowds["boxes"][row]):
                crowds = self._objects(parts.crowds, row)
                targets[row] |= {f"crowd_{name}": value for name, value in crowds.items()}
        return parts.images, targets

    def _objects(self, columns: Columns, row: int) -> Sample:
        fields = _fields_of(columns, row)
        fields.pop("crowd", None)
        fields["boxes"] = boxes = np.asarray(fields["boxes"], np.float32).reshape(-1, 4)
        fields["labels"] = np.asarray(fields.get("labels", np.zeros(len(boxes))), np.int64) + 1
        if "masks" in fields:
            fields["masks"] = np.asarray(fields["masks"], np.uint8)
        return fields


@dataclass(frozen=True)
class Ultralytics(ModelLayout):
    """A collate function that gives the dict which Ultralytics' losses and validators take.

    `img` is uint8 (B, C, H, W), which their trainers divide by 255, unless the ops have a
    `Normalize` of the user's own. The objects of all images lie end to end in `batch_idx`, `cls`
    and `bboxes`: centres and sides as fractions of the batch's size. Crowds are left out.

    Args:
        task: "detect"; "segment", which adds `masks` and `sem_masks`; "pose", which adds
            `keypoints`; "obb", whose `bboxes` end in an angle; or "classify", which has `img` in
            0..1 and one `cls` for each image.
        mask_ratio: How many times smaller than the images the masks are.
        overlap_mask: Whether an image has one map, in which its k-th object is k + 1 and smaller
            objects lie on top. Otherwise each object has a mask.
    """

    task: str = "detect"
    _: KW_ONLY
    mask_ratio: int = 4
    overlap_mask: bool = True

    def __post_init__(self) -> None:
        checks.choice("task", self.task, tuple(_FIELD_OF_TASK))
        checks.integer("mask_ratio", self.mask_ratio, 1, _STRIDE)
        checks.flag("overlap_mask", self.overlap_mask)

    @property
    def needs(self) -> Needs:
        fields = (_FIELD_OF_TASK[self.task],)
        return Needs("plain", fields) if fields == ("label",) else Needs("bytes", fields, _STRIDE)

    def batch(self, parts: Collated) -> dict[str, Any]:
        batch = {"img": parts.images, **parts.others}
        if self.task == "classify":
            return batch | {"cls": batch.pop("label")}
        (boxes, labels), (height, width) = parts.boxes(), parts.images.shape[2:]
        if self.task == "obb":
            bboxes = _long_side_first(parts.flat("rotated_boxes").values)
        else:
            bboxes = convert_boxes(boxes.values, "xyxy", "cxcywh")
        rows = {
            "batch_idx": boxes.owners,
            "cls": labels[:, None],
            "bboxes": bboxes / (width, height, width, height, 1)[: bboxes.shape[1]],
        }
        order: Any = slice(None)
        if self.task == "pose":
            rows["keypoints"] = parts.flat("keypoints").values / (width, height, 1)
        elif self.task == "segment":
            maps, order = self._masks(parts.objects["masks"], boxes, labels, (height, width))
            batch |= maps
        batch |= {name: values[order].astype(np.float32) for name, values in rows.items()}
        return batch | _for_validators(parts)

    def _masks(
        self, masks: Column, boxes: Grouped, labels: Integers, size: tuple[int, int]
    ) -> tuple[dict[str, Array], Any]:
        """`masks` and `sem_masks`, and the order of the objects in them."""
        ratio, owners, count = self.mask_ratio, boxes.owners, len(labels)
        size = size[0] // ratio, size[1] // ratio
        if isinstance(masks, PolygonMasks):
            shrink = geometry.scale_and_shift(len(masks), (1 / ratio, 1 / ratio))
            polygons = masks.moved(shrink, np.tile(size, (len(masks), 1))).polygons
            areas, planes = polygons.extents().areas, None
        else:
            planes = np.zeros((count, *size), np.uint8)
            for stack, first in zip(rows_of(masks), boxes.offsets, strict=False):
                if len(stack):
                    small = np.asarray(stack)[:, ratio // 2 :: ratio, ratio // 2 :: ratio]
                    small = small[:, : size[0], : size[1]] != 0
                    planes[first : first + len(small), : small.shape[1], : small.shape[2]] = small
            areas = planes.sum(axis=(1, 2), dtype=np.int64)
        order, numbers = np.lexsort((-areas, owners)), np.arange(count) - boxes.offsets[owners] + 1
        maps = np.zeros((len(boxes), *size), np.uint8 if numbers.max(initial=0) < 256 else np.int32)
        if planes is None:
            polygons[order].draw(maps, owners, numbers)
        else:
            for place, owner, number in zip(order, owners, numbers, strict=True):
                maps[owner][planes[place] != 0] = number
        classes, by_number = np.empty(maps.shape, np.float32), Ragged(labels[order], boxes.offsets)
        for row, own in enumerate(maps):
            np.append(0, by_number[row]).astype(np.float32).take(own, out=classes[row], mode="clip")
        if self.overlap_mask:
            return {"masks": maps, "sem_masks": classes}, order
        if planes is None:
            planes = polygons.draw(np.zeros((count, *size), np.uint8), np.arange(count))
        return {"masks": planes, "sem_masks": classes}, slice(None)


def _long_side_first(boxes: Array) -> Array:
    """Rotated boxes as Ultralytics has them: long side first, clockwise radians from -pi/4."""
    is_tall = boxes[:, 3] > boxes[:, 2]
    degrees = (90 * is_tall - boxes[:, 4].astype(np.float64) + 45) % 180 - 45
    return np.column_stack([boxes[:, :2], np.sort(boxes[:, 2:4])[:, ::-1], np.radians(degrees)])


def _for_validators(parts: Collated) -> dict[str, Any]:
    """The fields by which Ultralytics names an image and undoes its letterbox."""
    others, sizes = parts.others, parts.sizes
    matrices = np.asarray(others.get("transform", geometry.identity(len(sizes)))).tolist()
    return {
        "im_file": list(others.get("key", [""] * len(sizes))),
        "ori_shape": [*map(tuple, np.asarray(others.get("original_size", sizes)).tolist())],
        "resized_shape": [parts.images.shape[2:]] * len(sizes),
        "ratio_pad": [((y[1], x[0]), (x[2], y[2])) for x, y, _ in matrices],
    }


@dataclass(frozen=True)
class DETR(ModelLayout):
    """A collate function that gives the arguments of Hugging Face's DETR and its relatives.

    `pixel_values` have ImageNet's statistics unless the ops have a `Normalize`, and `pixel_mask`
    is False where they are padding. `labels` is a dict for each image: `class_labels`, `boxes` as
    centres and sides in fractions of that image's own size, `size`, `orig_size`, and the sample's
    other fields. Crowds are left out.

    Args:
        masks: Whether to ask the source for `masks`, which are padded like the images.
    """

    masks: bool = False

    def __post_init__(self) -> None:
        checks.flag("masks", self.masks)

    @property
    def needs(self) -> Needs:
        return Needs("normalized", ("masks",) * self.masks)

    def batch(self, parts: Collated) -> dict[str, Any]:
        (boxes, labels), padded = parts.boxes(), parts.images.shape[2:]
        scales = np.tile(parts.sizes[boxes.owners, ::-1], 2)
        fractions = (convert_boxes(boxes.values, "xyxy", "cxcywh") / scales).astype(np.float32)
        columns = {
            **parts.others,
            **parts.objects,
            "class_labels": Ragged(labels, boxes.offsets),
            "boxes": Ragged(fractions, boxes.offsets),
            "size": parts.sizes,
            "orig_size": parts.others.get("original_size", parts.sizes),
        }
        for name in ("labels", "crowd", "masks"):
            columns.pop(name, None)
        shown, targets = np.zeros((len(boxes), *padded), bool), []
        for row, (height, width) in enumerate(parts.sizes.tolist()):
            shown[row, :height, :width] = True
            targets.append(_fields_of(columns, row))
            if "masks" in parts.objects:
                masks = take(parts.objects["masks"], np.array([row]))
                targets[row]["masks"] = _padded_masks(masks, padded)
        return {"pixel_values": parts.images, "pixel_mask": shown, "labels": targets}


def _padded_masks(one_row: Column, size: tuple[int, ...]) -> Array:
    if isinstance(one_row, PolygonMasks):
        masks = np.zeros((1, one_row.lengths[0], *size), np.uint8)
        return np.asarray(one_row.draw(masks, slice(0, 1))[0])
    return _padded(np.asarray(one_row[0], np.uint8), size)
