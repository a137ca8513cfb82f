"""Converts a whole pipeline of another library, step by step. Some steps stay in Python."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from batchfeed.core.tensors import loaded_class
from batchfeed.ops.base import Op
from batchfeed.ops.containers import Choice, Views
from batchfeed.ops.conversion.as_is import Albumentation, Chain, Transforms, has_geometry
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.from_albumentations import with_processors
from batchfeed.ops.conversion.imitation import ChannelsFirst, Rescale
from batchfeed.ops.conversion.table import (
    NotNative,
    family_of,
    has_hooks,
    is_conditional,
    is_stock,
    name_of,
    native,
    require,
)
from batchfeed.ops.crops import RandomResizedCrop
from batchfeed.ops.functions import Apply
from batchfeed.ops.resize import Resize
from batchfeed.ops.values import Normalize
from batchfeed.ops.warp import RandomFlip

# The libraries' own classes that may give another type than they get, by parts of their names.
_RETYPING = re.compile(
    "Lambda|Tensor|Numpy|Image$|Float|Dtype|Normalize|Format|(Five|Ten)Crop|MixUp|CutMix|Patch|Replay"
)


class Step(NamedTuple):
    """One step of a pipeline: its input's form, if known, and its ops or why it has none."""

    transform: Any
    given: Form | None
    ops: Sequence[Any] = ()
    reason: str | None = None

    def __str__(self) -> str:
        how = f"runs as it is: {self.reason}" if self.reason else "is native"
        return f"{name_of(self.transform)} {how}"


@dataclass(frozen=True)
class Conversion:
    """A pipeline as `ops`, which make an image of `form`, and then the library's own `rest`.

    Attributes:
        transform: The pipeline. It is never changed.
        steps: All of its steps, with sequences unpacked.
        count: How many of them `ops` cover: all up to the last native one.
        form: What those give.
    """

    transform: Any
    steps: tuple[Step, ...]
    count: int
    form: Form

    @classmethod
    def of(cls, transform: Any, given: Form, conditional: bool = False) -> Conversion:
        """Convert any callable that gets `given`. With `conditional`, only some samples get it."""
        if family_of(transform) == "albumentations":
            try:
                given = with_processors(transform, given)
            except NotNative as reason:
                return cls(transform, (Step(transform, given, reason=str(reason)),), 0, given)
        steps: list[Step] = []
        form: Form | None = given
        count, last, blocker = 0, given, ""
        for each in _steps_of(transform):
            try:
                if form is None:
                    raise NotNative(f"only {blocker} knows what it is given")
                ops, new = native(each, form)
                is_steady = new == form and is_conditional(ops)
                require(is_steady or not conditional, "it is native only if all samples get it")
            except NotNative as reason:
                steps.append(Step(each, form, reason=str(reason)))
                if form is not None and ("keypoints" in form.targets or not _keeps_form(each)):
                    form, blocker = None, name_of(each)
                continue
            if form.box_filter and not steps:  # Albumentations filters after every step
                ops = [*ops, form.box_filter] if not conditional else ops
            steps.append(Step(each, form, ops))
            count, form, last = len(steps), new, new
        return cls(transform, tuple(steps), count, last)

    @property
    def ops(self) -> list[Any]:
        """Ops that take (H, W, C) pixels, and give them in the layout and dtype of `form`."""
        return _stored(self._body(), self.form)

    @property
    def rest(self) -> Any:
        """The steps that follow `ops`, called as the whole pipeline is; or None."""
        if self.count == len(self.steps):
            return None
        return self._piece(self.steps[self.count :]) if self.count else self.transform

    def all_ops(self, is_last: bool = True) -> list[Any]:
        """The whole pipeline as ops, `rest` included. Unless `is_last`, images stay (H, W, C)."""
        if rest := self.steps[self.count :]:
            return [*self._body(), self._as_is(rest, planar=is_last)]
        return self.ops if is_last else self._body()

    def _body(self) -> list[Any]:
        ops: list[Any] = []
        for in_python, run in groupby(self.steps[: self.count], lambda step: bool(step.reason)):
            if in_python:
                ops.append(self._as_is(tuple(run), planar=False))
                continue
            for op in (op for step in run for op in step.ops):
                _append(ops, op)
        return ops

    def _as_is(self, steps: Sequence[Step], planar: bool) -> Any:
        piece, notes = self._piece(steps), tuple(map(str, steps))
        if family_of(self.transform) != "albumentations":
            return Transforms(piece, planar=planar, notes=notes, given=steps[0].given or Form())
        if piece is not self.transform and not has_geometry(piece):
            piece.processors, piece.check_each_transform = {}, ()
        return Albumentation(piece, planar=planar, notes=notes, given=steps[0].given or Form())

    def _piece(self, steps: Sequence[Step]) -> Any:
        transforms = [step.transform for step in steps]
        if family_of(self.transform) != "albumentations":
            return Chain(tuple(transforms))
        if transforms[0] is self.transform:
            return self.transform
        piece = copy.copy(self.transform)  # making a Compose would change its steps
        piece.transforms = transforms
        return piece


def _steps_of(transform: Any) -> list[Any]:
    """A transform's steps, with the sequences among them unpacked."""
    kind = type(transform)
    is_sequence = is_stock(transform) and kind.__name__ in ("Compose", "Sequential")
    if kind is Chain or (is_sequence and getattr(transform, "p", 1) == 1):
        inner = transform.transforms
    elif kind is loaded_class("torch.nn", "Sequential") and not has_hooks(transform):
        inner = transform
    else:
        return [] if kind is loaded_class("torch.nn", "Identity") else [transform]
    return [step for each in inner for step in _steps_of(each)]


def _keeps_form(transform: Any) -> bool:
    """Whether a transform is known to give the type and dtype that it gets."""
    name = type(transform).__name__
    if not is_stock(transform) or _RETYPING.search(name):
        return False
    # Those of Albumentations' ColorJitter are its own functions.
    return name == "ColorJitter" or all(map(_keeps_form, getattr(transform, "transforms", ())))


def _append(ops: list[Any], op: Any) -> None:
    """Add an op, so that floats are made once and as late as possible: bytes move quicker."""
    last = ops[-1] if ops else None
    if not isinstance(last, Rescale):
        ops.append(op)
    elif isinstance(op, Rescale) and last.only_divides and op.white == 1:
        ops[-1] = replace(op, white=last.white)
    else:
        ops.insert(len(ops) - _only_averages(getattr(op, "op", op)), op)


def _only_averages(op: Any) -> bool:
    if isinstance(op, (Resize, RandomResizedCrop)):
        return op.interpolation != "bicubic"  # which overshoots, where bytes would saturate
    return isinstance(op, RandomFlip)


def _stored(ops: list[Any], form: Form) -> list[Any]:
    """Make `ops` end in the layout of `form`. A last `Rescale` becomes a `Normalize` for that."""
    for place, op in reversed(list(enumerate(ops))):
        if isinstance(op, Rescale):
            layout = "CHW" if form.planar else "HWC"
            final = Normalize(op.mean, op.std, layout, max_value=op.white or None)
            if op.white or not final.in_levels:
                return [*ops[:place], final, *ops[place + 1 :]]
        if not getattr(op, "follows_normalize", False):
            break
    return [*ops, ChannelsFirst()] if form.planar else ops


def convert(transform: Any) -> list[Any]:
    """Convert a transform of torchvision (v1 or v2), timm or Albumentations to a list of ops.

    They draw from the same distributions, and give the same dtype and layout. A step that is not
    known exactly runs as it is, in its place and seeded; the loader's `explain()` says why.
    `bf.Loader` and `bf.apply` call this on any such transform in `ops`.
    """
    if not callable(transform):
        raise TypeError(f"convert takes a transform, such as a Compose, not {transform!r}")
    return _conversion([transform]).all_ops()


def _conversion(run: Sequence[Any], conditional: bool = False) -> Conversion:
    """The conversion of transforms among a loader's ops, where any sample may have targets."""
    if family_of(run[0]) == "albumentations":
        return Conversion.of(run[0], Form("array", targets=frozenset({"mask"})), conditional)
    return Conversion.of(Chain(tuple(run)), Form(targets=frozenset({"mask", "boxes"})), conditional)


def converted(ops: Any, conditional: bool = False) -> Any:
    """An op or a list of ops, with other libraries' transforms made into ops."""
    if isinstance(ops, Apply) and family_of(ops.f):
        return _untouched([ops.f], field=ops.field)
    if family_of(ops):
        ops = [ops]
    if not isinstance(ops, (list, tuple)):
        return ops
    runs: list[list[Any]] = []
    for family, group in groupby(ops, family_of):
        run = list(group)
        runs += [run] if family == "torchvision" else [[op] for op in run]
    result: list[Any] = []
    for number, run in enumerate(runs):
        later = [op for rest in runs[number + 1 :] for op in rest]
        is_last = not any(
            isinstance(op, (Op, Choice, Views, list, tuple)) or family_of(op) for op in later
        )
        if not family_of(run[0]):
            result += run
        elif any(isinstance(op, Normalize) for op in result):
            result.append(_untouched(run, planar=is_last, notes=("it comes after Normalize",)))
        else:
            result += _conversion(run, conditional).all_ops(is_last)
    return result


def _untouched(run: Sequence[Any], **options: Any) -> Any:
    if family_of(run[0]) == "albumentations":
        return Albumentation(run[0], given=Form("array"), **options)
    return Transforms(Chain(tuple(run)), **options)
