"""torchvision's transforms as ops. Given a dict of NumPy arrays, they would change nothing."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np

from batchfeed.core.fields import PER_BOX, PICTURES, kind_of
from batchfeed.core.tensors import is_torch, to_numpy
from batchfeed.core.types import Array, Sample
from batchfeed.ops.base import Op
from batchfeed.ops.containers import Choice, Views
from batchfeed.ops.functions import Apply, Function, Generators


def wrapped(ops: Any) -> Any:
    """An op or a list of ops, with each run of torchvision transforms made into one op."""
    if isinstance(ops, Apply) and _is_transform(ops.f):
        return Transforms(_Chain((ops.f,)), ops.field)
    if _is_transform(ops):
        return Transforms(_Chain((ops,)))
    if not isinstance(ops, (list, tuple)):
        return ops
    runs = [(found, tuple(run)) for found, run in groupby(ops, _is_transform)]
    result: list[Any] = []
    for number, (found, run) in enumerate(runs):
        later = [op for _, rest in runs[number + 1 :] for op in rest]
        planar = not any(isinstance(op, (Op, Choice, Views, list, tuple)) for op in later)
        result += [Transforms(_Chain(run), planar=planar)] if found else run
    return result


def _is_transform(value: Any, package: str = "torchvision.transforms") -> bool:
    modules = (str(kind.__module__) for kind in type(value).__mro__)
    return callable(value) and any(module.startswith(package) for module in modules)


class _Chain:
    def __init__(self, transforms: tuple[Any, ...]) -> None:
        self.transforms = transforms
        self.__name__ = f"torchvision's {', '.join(type(t).__name__ for t in transforms)}"

    def __call__(self, value: Any) -> Any:
        for transform in self.transforms:
            value = transform(value)
        return value


@dataclass(frozen=True)
class Transforms(Function):
    """Gives them a Pillow image, as their data sets do; v2 transforms get boxes and masks too."""

    f: _Chain
    field: str | None = None  # if given, only this picture is transformed
    planar: bool = True  # whether a tensor stays (C, H, W); batchfeed's own ops take (H, W, C)

    def run(self, sample: Sample, generator: Generators) -> Sample:
        name = self.field or "image"
        if name not in sample:
            raise ValueError(f"the sample has no {name!r}, only {list(sample)}")
        image, others = _as_image(sample[name]), {} if self.field else self._followers(sample)
        with _drawing_from()(int(generator().integers(2**63))):
            given = self.f({name: image, **others}) if others else self.f(image)
        results = dict(given) if others else {name: given}
        image = results.pop(name)
        if isinstance(image, (list, tuple)):  # as from FiveCrop
            raise TypeError("it must return one image, not several; bf.ops.Views makes several")
        if is_torch(image):
            image = to_numpy(image if self.planar or image.ndim < 3 else image.movedim(-3, -1))
        rows = results.pop("labels", None)
        if rows is not None and len(rows) < len(sample["boxes"]):
            sample = _keeping(sample, rows.tolist())
        return {**sample, name: image, **{n: to_numpy(value) for n, value in results.items()}}

    def _followers(self, sample: Sample) -> dict[str, Any]:
        """The fields that must follow the image, in the types by which v2 knows them."""
        names = [
            name
            for name, value in sample.items()
            if kind_of(name) in {"boxes", "keypoints", *PICTURES}
            and name != "image"
            and np.ndim(value) >= 2
        ]
        if not names:
            return {}
        is_v2 = all(_is_transform(t, "torchvision.transforms.v2") for t in self.f.transforms)
        if stuck := [n for n in names if not is_v2 or n not in ("boxes", "mask", "masks")]:
            raise TypeError(
                f"it cannot move {stuck} with the image; if it only changes colours, "
                "wrap it in bf.ops.Apply"
            )
        import torch

        tv_tensors = import_module("torchvision.tv_tensors")
        fields = {name: tv_tensors.Mask(sample[name]) for name in names if name != "boxes"}
        if "boxes" in names:
            size = sample["image"].shape[:2]
            boxes = tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=size)
            # Row numbers stand in for the labels, and so tell which boxes are dropped.
            fields |= {"boxes": boxes, "labels": torch.arange(len(boxes))}
        return fields


def _keeping(sample: Sample, rows: list[int]) -> Sample:
    if len(sample.get("relations", ())):
        raise ValueError("it dropped a box, which `relations` cannot follow; use FilterBoxes")
    return sample | {
        name: value[rows] if isinstance(value, np.ndarray) else [value[row] for row in rows]
        for name, value in sample.items()
        if kind_of(name) in PER_BOX
    }


def _as_image(pixels: Array) -> Any:
    from PIL import Image

    pixels = np.atleast_3d(pixels)
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    return import_module("torchvision.tv_tensors").Image(pixels.transpose(2, 0, 1).copy())


@cache
def _drawing_from() -> Any:
    """A context that gives this thread's draws a generator of their own, made from a seed."""
    import torch

    draws = {torch.rand, torch.randn, torch.randint, torch.randperm, torch.multinomial}
    draws |= {torch.normal, torch.bernoulli, torch.Tensor.uniform_, torch.Tensor.normal_}

    class DrawingFrom(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __init__(self, seed: int) -> None:
            super().__init__()
            self._generator = torch.Generator().manual_seed(seed)

        def __torch_function__(
            self, function: Any, types: Any, arguments: Any = (), options: Any = None
        ) -> Any:
            options = options or {}
            if function is torch.randn_like:
                return torch.empty_like(*arguments, **options).normal_(generator=self._generator)
            if function in draws and options.get("generator") is None:
                options = {**options, "generator": self._generator}
            return function(*arguments, **options)

    return DrawingFrom
