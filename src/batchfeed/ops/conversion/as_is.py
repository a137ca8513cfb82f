"""Runs other libraries' transforms in Python, translating our sample dicts for them and back."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from batchfeed.core.kinds import BOXES, IMAGE, Kinds
from batchfeed.core.tensors import is_torch, to_numpy
from batchfeed.core.types import Array, Sample
from batchfeed.detection.boxes import convert_boxes, has_area
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.table import library_of, name_of
from batchfeed.ops.functions import Function, Generators, value_of


@dataclass(frozen=True)
class _Foreign(Function):
    """Gives a transform the image, and the masks and boxes that must follow it."""

    field: str | None = None  # if given, only this picture is transformed
    planar: bool = True  # whether a tensor stays (C, H, W); batchfeed's own ops take (H, W, C)
    given: Form = Form()  # noqa: RUF009
    notes: tuple[str, ...] = ()  # why it is not native, for `explain()`

    @property
    def moves(self) -> bool:
        return self.field is None

    @abstractmethod
    def _can_move(self, name: str, kinds: Kinds, boxes: str | None) -> bool: ...

    @abstractmethod
    def _transform(self, image: Array, masks: Sample, boxes: Array | None, kinds: Kinds) -> Any:
        """Return the new image, (N, H, W) masks and boxes, and each kept box's old row."""

    def _typed(self, pixels: Array) -> Any:
        """Convert (H, W, C) pixels to the transform's input type, or a tensor if Pillow can't."""
        form = self.given
        if form.type == "array":
            return pixels
        pixels = np.atleast_3d(pixels)
        if form.type == "pillow" and (pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3)):
            form = replace(form, type="tv_tensor")
        return form.wrap(pixels.transpose(2, 0, 1).copy() if form.planar else pixels)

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
        stacks = {n: _planes(mask, kinds[n].framed) for n, mask in others.items()}
        image, stacks, boxes, rows = self._transform(value_of(sample, name), stacks, boxes, kinds)
        for other, stack in stacks.items():
            stack, has_channels = to_numpy(stack), np.ndim(others[other]) == 3
            if not kinds[other].framed:
                stack = stack.transpose(1, 2, 0) if has_channels else stack[0]
            others[other] = stack
        if isinstance(image, (list, tuple)):  # as from FiveCrop
            raise TypeError("it must return one image, not several; bf.ops.Views makes several")
        if is_torch(image):
            image = to_numpy(image if self.planar or image.ndim < 3 else image.movedim(-3, -1))
        if lead:
            others[lead] = to_numpy(boxes)
            if len(rows) < len(sample[lead]):
                sample = _keeping(sample, rows.tolist(), kinds)
        return {**sample, name: image, **others}


def _planes(mask: Array, framed: bool) -> Array:
    return mask if framed else np.atleast_3d(mask).transpose(2, 0, 1)


def _keeping(sample: Sample, rows: list[int], kinds: Kinds) -> Sample:
    kept = dict(sample)
    for name, value in sample.items():
        if kinds[name].per_box:
            kept[name] = value[rows] if isinstance(value, np.ndarray) else [value[r] for r in rows]
        elif kinds[name].ragged and len(value):
            raise ValueError(f"it dropped a box, which `{name}` cannot follow; use FilterBoxes")
    return kept


class Chain:
    """Transforms one after another. Like v2's, they may take and give several arguments."""

    def __init__(self, transforms: tuple[Any, ...]) -> None:
        self.transforms = transforms
        self.__name__ = ", ".join(map(name_of, transforms))

    def __call__(self, *values: Any) -> Any:
        several = len(values) > 1
        for transform in self.transforms:
            result = transform(*values)
            values = result if several else (result,)
        return result


@dataclass(frozen=True)
class Transforms(_Foreign):
    """A run of torchvision's or timm's transforms."""

    f: Chain

    def _can_move(self, name: str, kinds: Kinds, boxes: str | None) -> bool:
        is_v2 = all("v2" in map(library_of, type(each).__mro__) for each in self.f.transforms)
        return is_v2 and (kinds[name].class_map or name == boxes)

    def _transform(self, image: Array, masks: Sample, boxes: Array | None, kinds: Kinds) -> Any:
        if not masks and boxes is None:
            return self.f(self._typed(image)), {}, None, None
        typed = import_module("torchvision.tv_tensors")
        given = {
            "image": self._typed(image),
            **{n: typed.Mask(mask.copy()) for n, mask in masks.items()},
        }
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

    def describe(self) -> str:
        steps = self.f.transforms if type(self.f).__name__ == "Compose" else [self.f]
        return ", ".join(map(name_of, steps))

    @property
    def moves(self) -> bool:
        return self.field is None and has_geometry(self.f)

    def _can_move(self, name: str, kinds: Kinds, boxes: str | None) -> bool:
        if name == boxes and "bboxes" not in getattr(self.f, "processors", ()):
            raise TypeError(f"to move {name!r}, it must be a Compose with bbox_params")
        return name == boxes or kinds[name].class_map

    def _transform(self, image: Array, masks: Sample, boxes: Array | None, kinds: Kinds) -> Any:
        # It takes all masks as one list of planes, in a dtype that OpenCV can move.
        dtype: Any = np.result_type(np.uint8, *masks.values())
        dtype = dtype if dtype == np.uint8 else np.float32 if dtype.kind == "f" else np.int32
        given: Sample = {"image": self._typed(image)}
        if planes := [plane.astype(dtype) for stack in masks.values() for plane in stack]:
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
        for name, stack in masks.items():
            stack = np.array([next(moved) for _ in stack], stack.dtype)
            stack = stack if len(stack) else stack.reshape(0, int(sides[1]), int(sides[0]))
            results[name] = stack[rows] if kinds[name].per_box and rows is not None else stack
        return new["image"], results, boxes, rows


def has_geometry(transform: Any) -> bool:
    """Whether one of Albumentations' transforms may change more than the image."""
    library = import_module("albumentations")
    if isinstance(transform, library.BaseCompose):
        return any(map(has_geometry, transform.transforms))
    return isinstance(transform, library.DualTransform)


def _sides(image: Any) -> Array:
    """An image's (width, height, width, height). A tensor, from `ToTensorV2`, is (C, H, W)."""
    height, width = image.shape[-2:] if is_torch(image) else image.shape[:2]
    return np.array([width, height, width, height], np.float32)
