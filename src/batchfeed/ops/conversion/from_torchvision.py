"""Converters for `torchvision.transforms` and `torchvision.transforms.v2`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from batchfeed.core.scene import Border
from batchfeed.core.tensors import dtype_name, loaded_class
from batchfeed.ops import colour, containers, crops, patches, policies, resize, values, warp
from batchfeed.ops.base import Geometric
from batchfeed.ops.boxes import FilterBoxes
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.imitation import Rescale, imitated
from batchfeed.ops.conversion.moves import Fit, OverlapCrop
from batchfeed.ops.conversion.policies import AutoAugment, Candidate
from batchfeed.ops.conversion.recolouring import GreyAsColour, Recolour, ShuffleChannels
from batchfeed.ops.conversion.table import Arguments, C, Native, branch, converts, require

FILTERS: dict[Any, str] = {name: name for name in ("nearest", "bilinear", "bicubic")}
FILTERS |= {0: "nearest", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers
_OURS = ChainMap(*map(vars, (colour, crops, patches, policies, resize, values, warp)))


def on_images(libraries: str, names: str, rounds: bool = False) -> Callable[[C], C]:
    """Register a converter to one op, for classes that take Pillow images and tensors alike.

    `rounds` says that the op's arithmetic differs from library to library.
    """

    def enter(converter: C) -> C:
        def checked(t: Arguments, form: Form) -> Any:
            require(form.type != "array", "it is given an array")
            require(not form.plain_targets, "it comes after ToPureTensor")
            op = converter(t, form)
            if t.library != "v2":  # it knows no targets, so they move by our rules
                form = replace(form, targets=frozenset())
            moves = isinstance(op, Geometric) and form.targets
            by_corners = form.planar and getattr(op, "interpolation", None) == "nearest"
            return imitated(op, form) if rounds or moves or by_corners else op

        converts(libraries, names)(checked)
        return converter

    return enter


def _filter(t: Arguments, form: Form) -> dict[str, Any]:
    antialias = bool(t.antialias) or form.type == "pillow"
    return {"interpolation": t.one_of("interpolation", FILTERS), "antialias": antialias}


def _fills(t: Arguments, form: Form) -> dict[str, Any]:
    """The arguments `fill` and, for v2, `mask_fill`. v2 may have a fill for each type."""
    by_type = t.fill if isinstance(t.fill, dict) else {"others": t.fill}
    # Pillow's images are of many classes, and v2 finds a fill only under the very class.
    has_pillows = any(getattr(kind, "__module__", "").startswith("PIL.") for kind in by_type)
    require(form.planar or not has_pillows, "it has a fill for one class of Pillow's")
    image, mask = (
        by_type.get(kind, by_type.get("others")) or 0 for kind in (_class_of(form), _typed("Mask"))
    )
    return {"fill": image} | ({"mask_fill": int(np.ravel(mask)[0])} if t.library == "v2" else {})


def _typed(name: str) -> Any:
    return loaded_class("torchvision.tv_tensors", name)


def _class_of(form: Form) -> Any:
    """The key under which v2 looks up an option for an image of this form, if it is a tensor."""
    return {"tensor": loaded_class("torch", "Tensor"), "tv_tensor": _typed("Image")}.get(form.type)


@on_images("v1 v2", "Resize RandomShortestSize RandomResizedCrop Pad RandomZoomOut")
@on_images("v1 v2", "RandomHorizontalFlip RandomVerticalFlip")
@on_images("v1 v2", "Grayscale RandomGrayscale RandomSolarize GaussianBlur")
@on_images("v1 v2", "RandomAffine RandomPerspective ColorJitter", rounds=True)
@on_images("v1 v2", "RandAugment TrivialAugmentWide", rounds=True)
def _namesake(t: Arguments, form: Form, **options: Any) -> Any:
    """Make the op that has the transform's class name, from the transform's attributes."""
    kind = _OURS[t.class_name]
    names = [field.name for field in fields(kind) if not field.kw_only]
    if "antialias" in names:
        options |= _filter(t, form)
    elif "interpolation" in names:
        options["interpolation"] = t.one_of("interpolation", FILTERS)
    if "fill" in names:
        options |= _fills(t, form)
    return kind(**{name: getattr(t, name) for name in names if name not in options}, **options)


@converts("v1 v2", "Compose")
def _compose(t: Arguments, form: Form) -> Any:
    return branch(t.transforms, form)


@converts("v1 v2", "RandomApply")
def _random_apply(t: Arguments, form: Form) -> Any:
    return containers.RandomApply(branch(t.transforms, form), t.p)


@converts("v1 v2", "RandomChoice")
def _random_choice(t: Arguments, form: Form) -> Any:
    return containers.RandomChoice([branch([each], form) for each in t.transforms], t.p)


@converts("v2", "Identity ClampBoundingBoxes")  # every move clips boxes
def _nothing(t: Arguments, form: Form) -> Any:
    return []


@on_images("v2", "RandomResize")
def _random_resize(t: Arguments, form: Form) -> Any:
    return resize.RandomShortestSize(range(t.min_size, t.max_size), **_filter(t, form))


@on_images("v2", "ScaleJitter")
def _scale_jitter(t: Arguments, form: Form) -> Any:
    width, height = t.target_size
    return Fit(((height, width),), zoom=tuple(t.scale_range), round_down=True, **_filter(t, form))


@on_images("v1 v2", "CenterCrop")
def _centre_crop(t: Arguments, form: Form) -> Any:
    return crops.CenterCrop(t.size, **({"mask_fill": 0} if t.library == "v2" else {}))


@on_images("v1 v2", "RandomCrop")
def _random_crop(t: Arguments, form: Form) -> Any:
    padding = t.padding
    if padding and t.library == "v2":  # it keeps them as left, right, top, bottom
        padding = [padding[side] for side in (0, 2, 1, 3)]
    return _namesake(t, form, padding=padding)


@converts("v2", "RandomIoUCrop")
def _iou_crop(t: Arguments, form: Form) -> Any:
    require(form.type != "array" and "boxes" in form.targets, "it needs an image and boxes")
    ratio = t.min_aspect_ratio, t.max_aspect_ratio
    return OverlapCrop((t.min_scale, t.max_scale), ratio, tuple(t.options), t.trials)


@on_images("v1 v2", "RandomRotation", rounds=True)
def _rotation(t: Arguments, form: Form) -> Any:
    require(not (t.expand and t.center), "expand with a center has no native op")
    return _namesake(t, form)


@on_images("v1 v2", "AutoAugment", rounds=True)
def _auto_augment(t: Arguments, form: Form) -> Any:
    # v2 shows only the name of its table, which is the same as v1's.
    named = loaded_class("torchvision.transforms", "AutoAugment")(t.policy)
    table = t.first("policies", default=named.policies)
    pairs = tuple(
        tuple(Candidate(name, p, magnitude or 0) for name, p, magnitude in pair) for pair in table
    )
    return AutoAugment(t.one_of("interpolation", FILTERS), Border(**_fills(t, form)), pairs)


@converts("v2", "RandomPhotometricDistort")
def _photometric(t: Arguments, form: Form) -> Any:
    require(form.type != "array", "it is given an array")
    brightness, contrast, *colours = (
        imitated(Recolour(name, parameters, t.p), form)
        for name, parameters in [
            ("linear", (tuple(t.brightness), 0, True)),
            ("contrast", (tuple(t.contrast), False, True)),
            ("saturation", (tuple(t.saturation),)),
            ("hsv", (tuple(t.hue), 1, 0, 0)),
        ]
    )
    either = containers.RandomChoice([[contrast, *colours], [*colours, contrast]])
    return [brightness, either, ShuffleChannels(t.p)]


@on_images("v2", "RandomChannelPermutation")
def _permutation(t: Arguments, form: Form) -> Any:
    return ShuffleChannels()


@on_images("v2", "RGB")
def _rgb(t: Arguments, form: Form) -> Any:
    return GreyAsColour()


@on_images("v1 v2", "RandomInvert")
def _invert(t: Arguments, form: Form) -> Any:
    return Recolour("linear", (-1, 1, False), t.p)


@on_images("v1 v2", "RandomPosterize")
def _posterize(t: Arguments, form: Form) -> Any:
    return Recolour("posterize", (t.bits,), t.p)


@on_images("v1 v2", "RandomAdjustSharpness", rounds=True)
def _sharpness(t: Arguments, form: Form) -> Any:
    return Recolour("sharpness", (t.sharpness_factor,), t.p)


@on_images("v1 v2", "RandomAutocontrast RandomEqualize", rounds=True)
def _spread(t: Arguments, form: Form) -> Any:
    return Recolour(t.class_name.removeprefix("Random").lower(), p=t.p)


@on_images("v2", "GaussianNoise")
def _noise(t: Arguments, form: Form) -> Any:
    require(form.dtype == "float32", "it is native only on floats")
    return _namesake(t, form)


@on_images("v1 v2", "RandomErasing")
def _erasing(t: Arguments, form: Form) -> Any:
    value = "random" if t.value is None else t.value
    require(form.planar, "it is not given a tensor")
    require(value != "random" or form.dtype == "float32", "its noise is native only on floats")
    return _namesake(t, form, value=value)


@converts("v2", "SanitizeBoundingBoxes")
def _sanitize(t: Arguments, form: Form) -> Any:
    t.first("labels_getter")  # all fields of an object are dropped with its box
    return FilterBoxes(t.min_size, t.first("min_area", default=0))


@converts("v1 v2", "ToTensor")
@converts("timm", "MaybeToTensor")
def _to_tensor(t: Arguments, form: Form) -> Any:
    if form.planar:
        require(t.library != "v1", "it is given a tensor")
        return []
    return Native([Rescale()], replace(form, type="tensor", dtype="float32"))


@converts("v1 v2", "PILToTensor")
@converts("timm", "MaybePILToTensor")
def _bytes_to_tensor(t: Arguments, form: Form) -> Any:
    if form.type != "pillow":
        require(form.planar and t.library != "v1", "it is not given a Pillow image")
        return []
    return Native([], replace(form, type="tensor"))


@converts("v2", "ToImage")
def _to_image(t: Arguments, form: Form) -> Any:
    return Native([], replace(form, type="tv_tensor"))


@converts("v2", "ToPureTensor")
def _to_pure_tensor(t: Arguments, form: Form) -> Any:
    kind = "tensor" if form.planar else form.type
    return Native([], replace(form, type=kind, plain_targets=bool(form.targets)))


@converts("v1 v2", "ToPILImage")
def _to_pillow(t: Arguments, form: Form) -> Any:
    require(form.dtype == "uint8", "it is native only on bytes")
    require(form.type != "pillow" or t.library == "v2", "it is given a Pillow image")
    return Native([], replace(form, type="pillow"))


def _as_dtype(dtype: Any, scales: bool, form: Form) -> Native:
    require(form.planar, "it is not given a tensor")
    if dtype is None or dtype_name(dtype) == form.dtype:
        return Native([], form)
    require(dtype_name(dtype) == "float32", f"dtype={dtype} has no native op")
    return Native([Rescale(0 if scales else 1)], replace(form, dtype="float32"))


@converts("v1 v2", "ConvertImageDtype")
def _convert_dtype(t: Arguments, form: Form) -> Any:
    return _as_dtype(t.dtype, True, form)


@converts("v2", "ToDtype")
def _to_dtype(t: Arguments, form: Form) -> Any:
    if not isinstance(t.dtype, dict):
        return _as_dtype(t.dtype, t.scale, form)
    others = dict(t.dtype)
    image = others.pop(_class_of(form), None)
    if dtype_name(others.get(_typed("Mask"))) == "int64":
        form = replace(form, long_masks=bool(others.pop(_typed("Mask"))))
    require(not any(others.values()), "only the dtype of images, and int64 for masks, are native")
    return _as_dtype(image, t.scale, form)


@converts("v1 v2", "Normalize")
def _normalize(t: Arguments, form: Form) -> Any:
    require(form.planar and form.dtype == "float32", "it is not given a tensor of floats")
    return Rescale.of(1, t.mean, t.std)
