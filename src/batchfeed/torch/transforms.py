"""The wrapper that replaces a transform in our copy of a data set, to defer its calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from batchfeed.core.types import Sample
from batchfeed.ops.conversion import Call, Form, family_of
from batchfeed.ops.conversion.table import library_of, name_of
from batchfeed.torch.calls import Calls, DeferredResult, NativeSteps, Pending, current
from batchfeed.torch.deferred import Deferred, forward, real
from batchfeed.torch.pictures import DeferredPicture

_SMALL_PIXELS = 160 * 160  # planning for one such image takes longer than its transform
_PILLOW = Form()
_USUAL_FORMS = [_PILLOW, Form("array"), Form("tensor"), Form(targets=frozenset({"boxes"}))]


@dataclass
class Permit:
    """Whether the transforms of one data set may be deferred. They may share steps.

    Attributes:
        given: Whether they may ever be deferred.
        suspended: Whether the data set has used a transform's attributes during this batch.
    """

    given: bool = True
    suspended: bool = False


class DeferringTransform(Deferred):
    """Acts as a transform, but records its calls in the batch's `Calls` where that is quicker.

    Tensors are deferred. All other results are made at once: nothing can pass for an array, as C
    code asks for its memory, and the number of boxes is not known beforehand.
    """

    __slots__ = ("_by_name", "_few_rows", "_permit", "_pillow_steps", "_steps", "_transform")

    def __init__(self, transform: Any, few_rows: bool, permit: Permit) -> None:
        self._transform, self._few_rows, self._permit = transform, few_rows, permit
        self._by_name = family_of(transform) == "albumentations"
        self._convert_anew()

    def _convert_anew(self) -> None:
        self._steps: dict[Form, NativeSteps] = {}
        self._pillow_steps = self._steps_for(_PILLOW)

    def _real(self) -> Any:
        self._permit.suspended = True
        if current.calls is not None:
            current.calls.run_waiting()  # while the transform is still as it was for them
        return self._transform

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._transform)

    def __bool__(self) -> bool:
        return bool(self._transform)

    def _steps_for(self, given: Form) -> NativeSteps:
        if given not in self._steps:
            self._steps[given] = NativeSteps(self._transform, given)
        return self._steps[given]

    def _likeliest(self) -> NativeSteps:
        """The native steps for the type of image that the transform seems to be written for."""
        forms = [Form("array")] if self._by_name else _USUAL_FORMS
        return max(map(self._steps_for, forms), key=lambda steps: steps.conversion.count)

    def _defer(self, image: Any) -> Any:
        """The deferred result for a file or pixels from one of our own readers."""
        calls = current.calls
        assert calls is not None
        pending = calls.add(Pending(self._pillow_steps, {"image": image}))
        return DeferredResult(calls, pending, "image")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        calls, permit = current.calls, self._permit
        if calls is None or not permit.given or permit.suspended or calls.was_reseeded:
            return self._transform(*real(arguments), **real(options))
        if len(arguments) == 1 and not options and self._decodes(arguments[0]):
            pending = calls.add(Pending(self._pillow_steps, {"image": arguments[0]}))
        else:
            arguments, options = real(arguments), real(options)
            if (noted := self._noted(calls, arguments, options)) is None:
                return self._transform(*arguments, **options)
            pending = noted
        if _gives_tensors(pending.steps):
            names = list(pending.inputs)
            if names == ["image"] and len(arguments) == 1:
                return calls.lend(pending, "image")
            if names == ["image", "mask.1"] and [*map(torch.is_tensor, arguments[1:])] == [True]:
                return tuple(calls.lend(pending, name, key) for key, name in enumerate(names))
            if options and options.keys() <= {"image", "mask"}:
                fields = {"image": "image", "mask": "mask.mask"}
                return {key: calls.lend(pending, fields[key], key) for key in options}
        calls.run_alone(pending)
        return pending.result()

    def _decodes(self, image: Any) -> bool:
        is_file = type(image) is DeferredPicture and self._pillow_steps.conversion.count > 0
        return is_file and image._is_untouched_rgb()

    def _noted(self, calls: Calls, arguments: tuple[Any, ...], options: Sample) -> Pending | None:
        """Add the call to `calls`; or give None, if the transform is to run as it is."""
        image = options.get("image") if self._by_name else next(iter(arguments), None)
        form = Form.of(image)
        if form is None or (len(arguments) > 1 and library_of(type(self._transform)) != "v2"):
            return None
        is_small = _pixel_count(image, form) < _SMALL_PIXELS
        if is_small and self._few_rows:
            return None
        if len(arguments) < 2 and not _gains(self._steps_for(form), form, calls, is_small):
            return None  # before the arguments are packed, which takes time
        if (call := Call.of(self._transform, arguments, options)) is None:
            return None
        steps = self._steps_for(call.form)
        if not _gains(steps, form, calls, is_small):
            return None
        # Copies, as the data set may change its arrays before the batch is run.
        inputs = {
            name: value.copy() if type(value) is np.ndarray else np.asarray(value)
            for name, value in call.sample.items()
        }
        inputs["image"] = np.atleast_3d(inputs["image"])
        as_it_is = partial(self._transform, *arguments, **options)
        size = sum(value.nbytes for value in inputs.values())
        return calls.add(Pending(steps, inputs, call, as_it_is, is_small), size)

    def _explain(self, steps: NativeSteps) -> Iterator[str]:
        conversion = steps.conversion
        for number, step in enumerate(conversion.steps):
            is_late = number >= conversion.count and not step.reason
            yield f"{name_of(step.transform)} runs as it is, after that" if is_late else str(step)
        if self._by_name and conversion.count and not steps.is_whole:
            yield "so all of it runs as it is: a native start would save less than it costs"


forward(DeferringTransform, "iter getitem")
forward(DeferringTransform, "eq ne len", lambda deferring: deferring._transform)  # these only look


def _gives_tensors(steps: NativeSteps) -> bool:
    return steps.is_whole and steps.conversion.form.planar


def _gains(steps: NativeSteps, form: Form, calls: Calls, is_small: bool) -> bool:
    """Whether the native steps save more than it costs to copy a decoded image, and to plan."""
    is_alone = not _gives_tensors(steps) or steps in calls.used_early
    if not steps.conversion.count or (is_alone and is_small):
        return False
    if form.planar or (form.type == "pillow" and not _gives_tensors(steps)):
        return steps.resamples
    return steps.is_whole


def _pixel_count(image: Any, form: Form) -> int:
    height, width = image.size if form.type == "pillow" else image.shape[form.planar :][:2]
    return int(height * width)
