"""The transforms of torchvision, timm and Albumentations as ops. None of them takes our dicts."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np

from batchfeed.core.kinds import BOXES, IMAGE, Kinds
from batchfeed.core.tensors import is_torch, to_numpy
from batchfeed.core.types import Array, Sample
from batchfeed.detection.boxes import convert_boxes, has_area
from batchfeed.ops.base import Op
from batchfeed.ops.containers import Choice, Views
from batchfeed.ops.functions import Apply, Function, Generators, value_of


def wrapped(ops: Any) -> Any:
    """An op or a list of ops, with other libraries' transforms made into ops."""
    transform, field = (ops.f, ops.field) if isinstance(ops, Apply) else (ops, None)
    if wrapper := _wrapper_of(transform):
        return wrapper.of((transform,), field=field)[0]
    if not isinstance(ops, (list, tuple)):
        return ops
    runs = [(wrapper, tuple(run)) for wrapper, run in groupby(ops, _wrapper_of)]
    result: list[Any] = []
    for number, (wrapper, run) in enumerate(runs):
        later = [op for _, rest in runs[number + 1 :] for op in rest]
        planar = not any(isinstance(op, (Op, Choice, Views, list, tuple)) for op in later)
        result += wrapper.of(run, planar=planar) if wrapper else run
    return result


def _is_from(value: Any, *packages: str) -> bool:
    modules = (str(kind.__module__) for kind in type(value).__mro__)
    return callable(value) and any(module.startswith(packages) for module in modules)


def _wrapper_of(value: Any) -> type[_Foreign] | None:
    if _is_from(value, "torchvision.transforms", "timm.data."):
        return Transforms
    return Albumentation if _is_from(value, "albumentations.") else None


@dataclass(frozen=True)
class _Foreign(Function):
    """Gives a transform the image, and the masks and boxes that must follow it."""

    field: str | None = None  # if given, only this picture is transformed
    planar: bool = True  # whether a tensor stays (C, H, W); batchfeed's own ops take (H, W, C)

    @classmethod
    def of(cls, transforms: tuple[Any, ...], **options: Any) -> list[_Foreign]:
        return [cls(transform, **options) for transform in transforms]

    @property
    def moves(self) -> bool:
        return self.field is None

    @abstractmethod
    def _can_move(self, name: str, kinds: Kinds, boxes: str | None) -> bool: ...

    @abstractmethod
    def _transform(self, image: Array, masks: Sample, boxes: Array | None, kinds: Kinds) -> Any:
        """The new image, masks and boxes, and the old row of each box that is left."""

    def _call(self, sample: Sample, generator: Generators, kinds: Kinds) -> Any:
        name = self.field or kinds.main(IMAGE, sample) or IMAGE.name
        others = {
            other: value
            for other, value in (sample.items() if self.moves else ())
            if (kinds[other].picture or kinds[other].coordinates)
            and other != name
            and np.ndim(value) >= 2
        }
        lead = kinds.main(BOXES, others)
        if stuck := [other for other in others if not self._can_move(other, kinds, lead)]:
            raise TypeError(
                f"it cannot move {stuck} with the image; if it only changes colours, "
                "wrap it in bf.ops.Apply"
            )
        boxes = others.pop(lead) if lead else None
        image, others, boxes, rows = self._transform(value_of(sample, name), others, boxes, kinds)
        if isinstance(image, (list, tuple)):  # as from FiveCrop
            raise TypeError("it must return one image, not several; bf.ops.Views makes several")
        if is_torch(image):
            image = to_numpy(image if self.planar or image.ndim < 3 else image.movedim(-3, -1))
        if lead:
            others[lead] = boxes
            if len(rows) < len(sample[lead]):
                sample = _keeping(sample, rows.tolist(), kinds)
        return {**sample, name: image, **{n: to_numpy(value) for n, value in others.items()}}


def _keeping(sample: Sample, rows: list[int], kinds: Kinds) -> Sample:
    kept = dict(sample)
    for name, value in sample.items():
        if kinds[name].per_box:
            kept[name] = value[rows] if isinstance(value, np.ndarray) else [value[r] for r in rows]
        elif kinds[name].ragged and len(value):
            raise ValueError(f"it dropped a box, which `{name}` cannot follow; use FilterBoxes")
    return kept


class _Chain:
    def __init__(self, transforms: tuple[Any, ...]) -> None:
        self.transforms = transforms
        self.__name__ = f"torchvision's {', '.join(type(t).__name__ for t in transforms)}"

    def __call__(self, value: Any) -> Any:
        for transform in self.transforms:
            value = transform(value)
        return value


@dataclass(frozen=True)
class Transforms(_Foreign):
    """A run of torchvision's or timm's transforms. They get a Pillow image, as in a data set."""

    f: _Chain

    @classmethod
    def of(cls, transforms: tuple[Any, ...], **options: Any) -> list[_Foreign]:
        return [cls(_Chain(transforms), **options)]

    def _can_move(self, name: str, kinds: Kinds, boxes: str | None) -> bool:
        is_v2 = all(_is_from(each, "torchvision.transforms.v2") for each in self.f.transforms)
        return is_v2 and (kinds[name].class_map or name == boxes)

    def _transform(self, image: Array, masks: Sample, boxes: Array | None, kinds: Kinds) -> Any:
        if not masks and boxes is None:
            return self.f(_as_image(image)), {}, None, None
        typed = import_module("torchvision.tv_tensors")
        given = {"image": _as_image(image), **{n: typed.Mask(mask) for n, mask in masks.items()}}
        if boxes is not None:
            given["boxes"] = typed.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[:2])
            # Row numbers stand in for the labels, and so tell which boxes are dropped.
            given["labels"] = import_module("torch").arange(len(boxes))
        new = self.f(given)
        return (
            new["image"],
            {name: new[name] for name in masks},
            new.get("boxes"),
            new.get("labels"),
        )


def _as_image(pixels: Array) -> Any:
    from PIL import Image

    pixels = np.atleast_3d(pixels)
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    return import_module("torchvision.tv_tensors").Image(pixels.transpose(2, 0, 1).copy())


# Our name for each of Albumentations' formats of boxes, and whether it counts in shares.
_BOX_FORMATS = {
    "pascal_voc": ("xyxy", False),
    "coco": ("xywh", False),
    "albumentations": ("xyxy", True),
    "yolo": ("cxcywh", True),
}


@dataclass(frozen=True)
class Albumentation(_Foreign):
    """One of Albumentations' transforms. A `Compose` gets boxes as its `bbox_params` say."""

    f: Any

    @property
    def moves(self) -> bool:
        return self.field is None and _has_geometry(self.f)

    def _can_move(self, name: str, kinds: Kinds, boxes: str | None) -> bool:
        if name == boxes and "bboxes" not in getattr(self.f, "processors", ()):
            raise TypeError(f"to move {name!r}, it must be a Compose with bbox_params")
        return name == boxes or kinds[name].class_map

    def _transform(self, image: Array, masks: Sample, boxes: Array | None, kinds: Kinds) -> Any:
        # It takes all masks as one list of planes, in a dtype that OpenCV can move.
        stacks = {n: mask if kinds[n].framed else mask[None] for n, mask in masks.items()}
        given: Sample = {"image": image}
        if planes := [plane.astype(np.int32) for stack in stacks.values() for plane in stack]:
            given["masks"] = planes
        if processor := getattr(self.f, "processors", {}).get("bboxes"):
            form, in_shares = _BOX_FORMATS[processor.params.format]
            corners = np.clip(np.zeros((0, 4)) if boxes is None else boxes, 0, _sides(image))
            numbers = np.flatnonzero(has_area(corners))
            values = convert_boxes(corners / (_sides(image) if in_shares else 1), "xyxy", form)
            given["bboxes"] = np.column_stack([values[numbers], numbers])
            given |= dict.fromkeys(processor.params.label_fields or (), numbers.tolist())
        new = self.f(**given)
        sides, rows = _sides(new["image"]), None
        if boxes is not None:
            found = np.asarray(new["bboxes"], np.float32).reshape(-1, 5)
            boxes = convert_boxes(found[:, :4], form, "xyxy") * (sides if in_shares else 1)
            rows = found[:, 4].astype(np.int64)
        moved, results = map(to_numpy, new.get("masks", ())), {}
        for name, stack in stacks.items():
            stack = np.array([next(moved) for _ in stack], stack.dtype)
            stack = stack if len(stack) else stack.reshape(0, int(sides[1]), int(sides[0]))
            stack = stack[rows] if kinds[name].per_box and rows is not None else stack
            results[name] = stack if kinds[name].framed else stack[0]
        return new["image"], results, boxes, rows


def _has_geometry(transform: Any) -> bool:
    if _is_from(transform, "albumentations.core.composition"):
        return any(map(_has_geometry, transform.transforms))
    return isinstance(transform, import_module("albumentations").DualTransform)


def _sides(image: Any) -> Array:
    """Width, height, width and height. `ToTensorV2` has put the channels of a tensor first."""
    height, width = image.shape[-2:] if is_torch(image) else image.shape[:2]
    return np.array([width, height, width, height], np.float32)
