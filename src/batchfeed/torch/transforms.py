"""What takes a transform's place in our copy of a data set."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from batchfeed.core.types import Sample
from batchfeed.engine.stages import Stages
from batchfeed.ops.conversion import Conversion, Form, family_of
from batchfeed.ops.conversion.table import library_of, name_of
from batchfeed.torch.calls import Calls, DeferredResult, current
from batchfeed.torch.deferred import Deferred, forward, is_deferred, real
from batchfeed.torch.pictures import DeferredPicture

_SMALL_PIXELS = 160 * 160
_RESAMPLES = re.compile("Resize|MaxSize")
_MASK_DTYPES = frozenset(map(np.dtype, ("u1", "i2", "u2", "i4", "i8", "f4")))
_PILLOW = Form()


def _conversion(transform: Any, given: Form) -> Conversion:
    """Native up to the first step that is not. Going back and forth would cost what it gains."""
    whole = Conversion.of(transform, given)
    for count, step in enumerate(whole.steps):
        if step.reason:
            return replace(whole, count=count, form=step.given or given)
    return whole


class NativeSteps:
    """A transform's native steps for one form of input, with the way in and out of them.

    Args:
        transform: The user's.
        given: The form of the image.
        mask_axes: 2 or 3, or 0 without a mask.
        flat: Whether the image is an array without an axis of channels.
    """

    def __init__(self, transform: Any, given: Form, mask_axes: int = 0, flat: bool = False) -> None:
        self.conversion = conversion = _conversion(transform, given)
        self._given, self._mask_axes, self._flat = given, mask_axes, flat
        self._by_name = family_of(transform) == "albumentations"
        self.stages = Stages.of(conversion.ops if conversion.count else [])
        self.is_whole = conversion.count == len(conversion.steps)
        self.gives_tensors = self.is_whole and conversion.form.planar
        self.stacks = self.is_whole and conversion.form.type != "pillow"
        self.stacks &= mask_axes != 3 and (conversion.form.planar or not flat)
        native = conversion.steps[: conversion.count]
        self.resamples = any(_RESAMPLES.search(name_of(step.transform)) for step in native)

    def dtype(self, name: str, rendered: np.dtype[Any]) -> np.dtype[Any]:
        is_long = name == "mask" and self.conversion.form.long_masks
        return np.dtype(np.int64) if is_long else rendered

    def finish(self, pixels: Sample) -> Sample:
        values = self._typed(pixels, self.conversion.form)
        return values if self.is_whole else self._called(self.conversion.rest, values)

    def run_as_it_is(self, inputs: Sample) -> Sample:
        image = inputs["image"]
        if is_deferred(image):
            values = self._typed(inputs | {"image": None}, self._given) | {"image": real(image)}
        else:
            image = image.transpose(2, 0, 1) if self._given.planar else image
            values = self._typed(inputs | {"image": image}, self._given)
        return self._called(self.conversion.transform, values)

    def _typed(self, pixels: Sample, form: Form) -> Sample:
        values = dict(pixels)
        if (image := pixels["image"]) is not None:
            is_flat = self._flat and form.type == "array" and image.shape[2] == 1
            values["image"] = form.wrap(image[..., 0] if is_flat else image)
        if (mask := pixels.get("mask")) is None:
            return values
        if self._by_name:
            values["mask"] = torch.from_numpy(mask) if form.planar else mask
        else:
            tensor = torch.from_numpy(mask[None] if self._mask_axes == 3 else mask)
            values["mask"] = tensor if form.plain_targets else _mask_class()(tensor)
        return values

    def _called(self, transform: Any, values: Sample) -> Sample:
        if self._by_name:
            return dict(transform(**values))
        result = transform(*values.values())
        return dict(zip(values, result, strict=True)) if len(values) > 1 else {"image": result}


def _mask_class() -> Any:
    return getattr(sys.modules.get("torchvision.tv_tensors"), "Mask", None)


class DeferringTransform(Deferred):
    """Passes for a transform, and leaves its calls to the batch's `Calls` where that is quicker.

    It takes an image, with or without a mask. Any other call goes to the transform itself.
    """

    __slots__ = ("_by_name", "_enabled", "_steps", "_transform")

    def __init__(self, transform: Any) -> None:
        self._transform, self._enabled = transform, True
        self._by_name = family_of(transform) == "albumentations"
        self._steps: dict[Any, NativeSteps] = {}

    def _real(self) -> Any:
        return self._transform

    def __bool__(self) -> bool:
        return bool(self._transform)

    def _steps_for(self, given: Form, mask_axes: int = 0, flat: bool = False) -> NativeSteps:
        if (key := (given, mask_axes, flat)) not in self._steps:
            with_mask = replace(given, targets=frozenset({"mask"})) if mask_axes else given
            self._steps.setdefault(key, NativeSteps(self._transform, with_mask, mask_axes, flat))
        return self._steps[key]

    def _likeliest(self) -> NativeSteps:
        """The steps for the form of image that it seems to be written for."""
        if self._by_name:
            return self._steps_for(Form("array"))
        options = [self._steps_for(Form(kind)) for kind in ("pillow", "array", "tensor")]
        return max(options, key=lambda steps: steps.conversion.count)

    def _defer(self, image: Any) -> Any:
        """For our own readers, which return the result unseen. `image` stands for a Pillow one."""
        calls, steps = current.calls, self._steps_for(_PILLOW)
        assert calls is not None
        return DeferredResult(calls, calls.add(steps, {"image": image}, 0, False), "image")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        calls, values = current.calls, self._named(arguments, options)
        if values and calls is not None and self._enabled and not calls.was_reseeded:
            results = self._results(calls, values)
            if results is not None:
                if self._by_name:
                    return results
                return results["image"] if len(results) == 1 else tuple(results.values())
        return self._transform(*real(arguments), **real(options))

    def _named(self, arguments: tuple[Any, ...], options: Sample) -> Sample | None:
        if self._by_name:
            is_plain = not arguments and not getattr(self._transform, "processors", None)
            is_plain &= not getattr(self._transform, "save_applied_params", False)
            return options if is_plain and {*options} in ({"image"}, {"image", "mask"}) else None
        if options or len(arguments) not in (1, 2):
            return None
        if len(arguments) == 1:
            return {"image": arguments[0]}
        is_v2 = library_of(type(self._transform)) == "v2"
        is_pair = is_v2 and type(arguments[1]) is _mask_class()
        return {"image": arguments[0], "mask": arguments[1]} if is_pair else None

    def _results(self, calls: Calls, values: Sample) -> Sample | None:
        """None if the transform is to run as it is."""
        image = values["image"]
        if type(image) is DeferredPicture and len(values) == 1 and image._is_untouched_rgb():
            steps, inputs, is_small, size = self._steps_for(_PILLOW), values, False, 0
            if not steps.conversion.count:
                return None
        else:
            image, mask = real(image), real(values.get("mask"))
            if (form := Form.of(image)) is None:
                return None
            sides = _sides(image, form)
            if "mask" in values and not self._takes(mask, sides):
                return None
            is_flat = form.type == "array" and image.ndim == 2
            steps = self._steps_for(form, 0 if mask is None else mask.ndim, is_flat)
            is_small = sides[0] * sides[1] < _SMALL_PIXELS
            is_alone = not steps.gives_tensors or steps in calls.used_early
            if not _gains(steps, form, is_alone, is_small):
                return None
            inputs = {"image": _own_pixels(image, form)}
            if mask is not None:
                inputs["mask"] = np.asarray(mask).reshape(sides).copy()
            size = sum(pixels.nbytes for pixels in inputs.values())
        call = calls.add(steps, inputs, size, is_small)
        if steps.gives_tensors:
            return {name: calls.lend(call, name) for name in values}
        calls.run_alone(call)  # nothing can pass for an array, as C code asks for its memory
        return call.finished()

    def _takes(self, mask: Any, sides: tuple[int, int]) -> bool:
        if self._by_name:
            return type(mask) is np.ndarray and mask.shape == sides and mask.dtype in _MASK_DTYPES
        is_whole = mask.dtype in (torch.uint8, torch.int32, torch.int64) and mask.is_cpu
        return is_whole and mask.shape in (sides, (1, *sides))

    def _explain(self, steps: NativeSteps) -> Iterator[str]:
        conversion = steps.conversion
        for number, step in enumerate(conversion.steps):
            is_late = number >= conversion.count and not step.reason
            yield f"{name_of(step.transform)} runs as it is, after that" if is_late else str(step)
        if getattr(self._transform, "processors", None):
            yield "but calls with boxes or keypoints run as they are, whole"


forward(DeferringTransform, "len iter getitem")


def _gains(steps: NativeSteps, form: Form, is_alone: bool, is_small: bool) -> bool:
    """Whether the native steps save more than it costs to copy a decoded image, and to plan."""
    if not steps.conversion.count or (is_alone and is_small):
        return False
    if form.planar or (form.type == "pillow" and not steps.gives_tensors):
        return steps.resamples
    return steps.is_whole


def _sides(image: Any, form: Form) -> tuple[int, int]:
    if form.type == "pillow":
        return image.height, image.width
    height, width = image.shape[1:] if form.planar else image.shape[:2]
    return height, width


def _own_pixels(image: Any, form: Form) -> Any:
    """(H, W, C), and a copy, as the data set may change its image before the batch is run."""
    if form.planar:
        return image.detach().permute(1, 2, 0).clone(memory_format=torch.contiguous_format).numpy()
    return np.atleast_3d(np.asarray(image) if form.type == "pillow" else image.copy())
