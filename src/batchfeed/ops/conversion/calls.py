"""Turns a call of another library's transform into a sample, and the finished sample back."""

from __future__ import annotations

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from batchfeed.core.kinds import Kinds
from batchfeed.core.tensors import is_torch, loaded_class
from batchfeed.core.types import Array, Sample
from batchfeed.detection.boxes import FORMATS, convert_boxes
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.from_albumentations import is_version_1
from batchfeed.ops.conversion.pipeline import Conversion
from batchfeed.ops.conversion.table import NotNative, family_of, name_of, require

_ROWS = "object.row"  # a field of each box's number in the call, to tell which boxes were kept
_MASK_DTYPES = ("bool", "uint8", "uint16", "int16", "int32", "int64", "float32", "float64")


class Call(ABC):
    """The arguments of one call of a transform, as a sample that native ops can work on.

    Attributes:
        form: What `Conversion.of` is to be given.
        sample: What its ops are to run on. Calls with equal forms and fields can share a batch.
        kinds: The kinds of those fields. The libraries never exchange left and right keypoints.
    """

    form: Form
    sample: Sample
    kinds = Kinds(keypoint_pairs=())

    @staticmethod
    def of(transform: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call | None:
        """Read a call's arguments, or return None if ops cannot take them."""
        try:
            if family_of(transform) == "albumentations":
                require(not args, "it takes keywords")
                return _ByKeywords(transform, kwargs)
            require(args and not kwargs, "it takes no keywords")
            return _ByTypes(args)
        except NotNative:
            return None

    @abstractmethod
    def result(self, conversion: Conversion, sample: Sample) -> Any:
        """Build the call's return value from the finished `sample`, and run `conversion.rest`."""

    def _begin(self, image: Any) -> None:
        if (form := Form.of(image)) is None:
            raise NotNative("it has no image")
        self.form, self._is_flat = form, type(image) is np.ndarray and image.ndim == 2
        self.sample = {"image": image.numpy().transpose(1, 2, 0) if is_torch(image) else image}

    def _add(self, target: str, name: str, values: Array) -> None:
        if target == "mask":
            require(values.dtype.name in _MASK_DTYPES, "a mask has another dtype")
        self.form = replace(self.form, targets=self.form.targets | {target})
        self.sample[name] = values

    def _add_boxes(self, corners: Array) -> None:
        self._add("boxes", "boxes", corners.astype(np.float32))
        self.sample[_ROWS] = np.arange(len(corners))

    def _add_keypoints(self, points: Array) -> None:
        require("boxes" not in self.sample, "keypoints would be dropped with boxes")
        rows = np.column_stack([points, np.ones(len(points))]).astype(np.float32)
        self._add("keypoints", "keypoints", rows[:, None])

    def _image(self, form: Form, sample: Sample) -> Any:
        pixels = sample["image"]
        if self._is_flat and form.type == "array" and pixels.shape[2:] == (1,):
            pixels = pixels[..., 0]
        return form.wrap(pixels)


class _ByTypes(Call):
    """A call of torchvision's, which finds the image and its targets by type, in any nesting."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self._args, self._leaves = args, list(_leaves(args))
        self._begin(next(iter(self._leaves), None))
        self._names: dict[int, str] = {}  # each target's field, by its place among the leaves
        by_type: dict[str, list[int]] = {"BoundingBoxes": [], "KeyPoints": [], "Mask": []}
        for place, leaf in enumerate(self._leaves[1:], 1):
            name = type(leaf).__name__
            if name in by_type and type(leaf) is loaded_class("torchvision.tv_tensors", name):
                by_type[name].append(place)
            elif not is_torch(leaf) or name != "Tensor":
                require(isinstance(leaf, (str, int, float, np.generic, type(None))), "it has more")
        for name, places in by_type.items():
            require(name == "Mask" or len(places) <= 1, f"it has several {name}")
            for place in places:
                self._names[place] = self._take(name, self._leaves[place], place)

    def _take(self, kind: str, target: Any, place: int) -> str:
        values = target.numpy()
        if kind == "BoundingBoxes":
            form = target.format.value.lower()
            require(form in FORMATS and getattr(target, "clamping_mode", True), "they are rotated")
            self._add_boxes(convert_boxes(values.astype(np.float32), form, "xyxy"))
            return "boxes"
        if kind == "KeyPoints":
            self._add_keypoints(values.reshape(-1, 2))
            return "keypoints"
        require(values.ndim in (2, 3), "a mask has more axes")
        if values.ndim == 3 and "boxes" in self.sample and len(values) == len(self.sample["boxes"]):
            self._add("mask", name := f"masks.{place}", values)
        else:
            require(values.size, "it has no masks")
            planes = values if values.ndim == 2 else values.transpose(1, 2, 0)
            self._add("mask", name := f"mask.{place}", planes)
        return name

    def result(self, conversion: Conversion, sample: Sample) -> Any:
        form, leaves = conversion.form, list(self._leaves)
        if _ROWS in sample and len(sample[_ROWS]) < len(self.sample[_ROWS]):
            leaves = self._with_labels_of(sample[_ROWS], conversion)
        leaves[0] = self._image(form, sample)
        size = sample["image"].shape[form.planar :][:2]
        for place, name in self._names.items():
            leaves[place] = _like(self._leaves[place], name, sample[name], form, size)
        args = _rebuilt(self._args, iter(leaves))
        if (rest := conversion.rest) is not None:
            return rest(*args)
        return args if len(args) > 1 else args[0]

    def _with_labels_of(self, rows: Array, conversion: Conversion) -> list[Any]:
        """The call's flattened arguments, keeping only the labels of the boxes in `rows`.

        SanitizeBoundingBoxes knows which tensors are labels. So it runs on the arguments once more,
        with stand-ins for the boxes, of which just these rows are large enough.
        """
        corners = np.zeros_like(self.sample["boxes"])
        corners[rows, 2:] = side = 1 << 20
        kind = loaded_class("torchvision.tv_tensors", "BoundingBoxes")
        boxes = kind(corners, format="XYXY", canvas_size=(side, side))
        kept = given = [boxes if type(leaf) is kind else leaf for leaf in self._leaves]
        for step in conversion.steps[: conversion.count]:
            if name_of(step.transform) == "SanitizeBoundingBoxes":
                made = _leaves(step.transform(*_rebuilt(self._args, iter(given))))
                changes = zip(given, made, kept, strict=True)
                kept = [last if new is old else new for old, new, last in changes]
        return kept


def _like(target: Any, name: str, values: Array, form: Form, size: tuple[int, ...]) -> Any:
    """`values` in the format, shape and type that `target` has after the pipeline."""
    torch, dtype, options = sys.modules["torch"], target.dtype, {"canvas_size": tuple(size)}
    if name == "boxes":
        values = convert_boxes(values, "xyxy", target.format.value.lower())
    elif name == "keypoints":
        values = values[..., :2].reshape(target.shape)
    else:
        dtype, options = torch.int64 if form.long_masks else dtype, {}
        if name.startswith("mask.") and target.ndim == 3:
            values = np.atleast_3d(values).transpose(2, 0, 1)
    tensor = torch.from_numpy(np.ascontiguousarray(values)).to(dtype)
    wrap = sys.modules["torchvision.tv_tensors"].wrap
    return tensor if form.plain_targets else wrap(tensor, like=target, **options)


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _leaves(item)
    else:
        yield value


def _rebuilt(value: Any, leaves: Iterator[Any]) -> Any:
    if type(value) is dict:
        return {key: _rebuilt(item, leaves) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)([_rebuilt(item, leaves) for item in value])
    return next(leaves)


class _ByKeywords(Call):
    """A call of Albumentations', with keywords. The library's own processors pack the boxes."""

    def __init__(self, transform: Any, kwargs: Mapping[str, Any]) -> None:
        self._data = data = dict(kwargs)
        self._begin(data.get("image"))
        require(not getattr(transform, "save_applied_params", False), "it reports its draws")
        # They remember the labels that they have encoded.
        self._processors = copy.deepcopy(getattr(transform, "processors", {}))
        roles = {name: name for name in data} | getattr(transform, "additional_targets", {})
        self._masks = [name for name in data if roles[name] in ("mask", "masks")]
        labels = {n for each in self._processors.values() for n in each.params.label_fields or ()}
        require(data.keys() <= {"image", *self._masks, *self._processors, *labels}, "it has more")
        for name in self._masks:
            masks = data[name] if roles[name] == "masks" else [data[name]]
            require(len(masks) and all(type(m) is np.ndarray for m in masks), "they are no arrays")
            alike = {(mask.shape, mask.dtype) for mask in masks}
            require(len(alike) == 1 and masks[0].ndim in (2, 3), "they differ")
            self._add("mask", f"mask.{name}", masks[0] if len(masks) == 1 else np.dstack(masks))
        self._stacks = [name for name in self._masks if roles[name] == "masks"]
        for name, processor in self._processors.items():
            require(not is_version_1() and name in data, "it packs them in another way")
            processor.ensure_data_valid(data)
            processor.preprocess(data)
            if name == "bboxes":
                self._add_boxes(_table(data[name])[:, :4] * np.tile(data["image"].shape[1::-1], 2))
            else:
                self._add_keypoints(_table(data[name])[:, :2])

    def result(self, conversion: Conversion, sample: Sample) -> Any:
        form, data = conversion.form, dict(self._data)
        size = sample["image"].shape[form.planar :][:2]
        data["image"] = self._image(form, sample)
        steps = conversion.steps[: conversion.count]
        planar = any(getattr(step.transform, "transpose_mask", False) for step in steps)
        for name in self._masks:
            masks = data[name] if name in self._stacks else [data[name]]
            parts = np.dsplit(np.atleast_3d(sample[f"mask.{name}"]), len(masks))
            parts = [part.reshape(*size, *masks[0].shape[2:]) for part in parts]
            parts = [
                part.transpose(2, 0, 1) if planar and part.ndim == 3 else part for part in parts
            ]
            wrap = form.wrap if form.planar else np.asarray
            parts = [np.ascontiguousarray(part, masks[0].dtype) for part in parts]
            if name not in self._stacks:
                data[name] = wrap(parts[0])
            else:
                is_array = isinstance(masks, np.ndarray)
                data[name] = wrap(np.stack(parts)) if is_array else list(map(wrap, parts))
        for name, processor in self._processors.items():
            if len(table := _table(data[name])) and name == "bboxes":
                data[name] = table[sample[_ROWS]]
                data[name][:, :4] = sample["boxes"] / np.tile(size[::-1], 2)
            elif len(table):
                points = sample["keypoints"][:, 0]
                table[:, :2] = points[:, :2]
                data[name] = table[points[:, 2] > 0] if processor.params.remove_invisible else table
            processor.postprocess(data)
        return data if conversion.rest is None else conversion.rest(**data)


def _table(rows: Any) -> Array:
    """A copy of a processor's rows, which have no columns if there are none."""
    return np.array(rows) if len(rows) else np.zeros((0, 4))
