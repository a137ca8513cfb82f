"""Converters for `torchvision.transforms` and `torchvision.transforms.v2`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from batchfeed.core.scene import Border
from batchfeed.ops import colour, containers, crops, patches, policies, resize, values, warp
from batchfeed.ops.base import Geometric
from batchfeed.ops.boxes import FilterBoxes
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.imitation import Rescale, imitated
from batchfeed.ops.conversion.moves import Fit, OverlapCrop
from batchfeed.ops.conversion.policies import AutoAugment, Candidate
from batchfeed.ops.conversion.recolouring import GreyAsColour, Recolour, ShuffleChannels
from batchfeed.ops.conversion.table import Arguments, Converter, Native, branch, converts, require

FILTERS: dict[Any, str] = {name: name for name in ("nearest", "bilinear", "bicubic")}
FILTERS |= {0: "nearest", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers


def on_images(libraries: str, names: str, rounds: bool = False) -> Callable[[Converter], Converter]:
    """Enter a converter to one op, for classes that take Pillow images and tensors alike.

    `rounds` says that the op's arithmetic differs from library to library.
    """

    def enter(converter: Converter) -> Converter:
        def checked(t: Arguments, form: Form) -> Any:
            require(form.type != "array", "it is given an array")
            require(not form.plain_targets, "it comes after ToPureTensor")
            op = converter(t, form)
            if t.library != "v2":  # it knows no targets, so they move by our rules
                form = replace(form, targets=frozenset())
            moves = isinstance(op, Geometric) and form.targets
            by_corners = form.planar and getattr(op, "interpolation", None) == "nearest"
            return imitated(op, form) if rounds or moves or by_corners else op

        return converts(libraries, names)(checked)

    return enter


def _filter(t: Arguments, form: Form) -> dict[str, Any]:
    antialias = bool(t.antialias) or form.type == "pillow"
    return {"interpolation": t.one_of("interpolation", FILTERS), "antialias": antialias}


def _fills(t: Arguments, form: Form) -> dict[str, Any]:
    """v2 may have a fill for each type."""
    if not isinstance(fill := t.fill, dict):
        fill = {"others": fill}
    by_name = {getattr(kind, "__module__", kind): value for kind, value in fill.items()}
    # Pillow's images are of many classes, and v2 finds a fill only under the very class.
    has_pillows = any(module.startswith("PIL.") for module in by_name)
    require(form.planar or not has_pillows, "it has a fill for one class of Pillow's")
    module = {"tensor": "torch", "tv_tensor": "torchvision.tv_tensors._image"}.get(form.type)
    fills = {"fill": by_name.get(module, by_name.get("others")) or 0}
    if t.library == "v2":
        masks = np.ravel(by_name.get("torchvision.tv_tensors._mask", by_name.get("others")) or 0)
        fills["mask_fill"] = int(masks[0])
    return fills


def _warping(t: Arguments, form: Form) -> dict[str, Any]:
    return {"interpolation": t.one_of("interpolation", FILTERS), **_fills(t, form)}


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


@on_images("v1 v2", "Resize")
def _resize(t: Arguments, form: Form) -> Any:
    return resize.Resize(t.size, max_size=t.max_size, **_filter(t, form))


@on_images("v2", "RandomShortestSize")
def _shortest(t: Arguments, form: Form) -> Any:
    return resize.RandomShortestSize(t.min_size, t.max_size, **_filter(t, form))


@on_images("v2", "RandomResize")
def _random_resize(t: Arguments, form: Form) -> Any:
    return resize.RandomShortestSize(range(t.min_size, t.max_size), **_filter(t, form))


@on_images("v2", "ScaleJitter")
def _scale_jitter(t: Arguments, form: Form) -> Any:
    width, height = t.target_size
    return Fit(((height, width),), zoom=tuple(t.scale_range), round_down=True, **_filter(t, form))


@on_images("v1 v2", "RandomResizedCrop")
def _resized_crop(t: Arguments, form: Form) -> Any:
    return crops.RandomResizedCrop(t.size, t.scale, t.ratio, **_filter(t, form))


@on_images("v1 v2", "CenterCrop")
def _centre_crop(t: Arguments, form: Form) -> Any:
    return crops.CenterCrop(t.size, **({"mask_fill": 0} if t.library == "v2" else {}))


@on_images("v1 v2", "RandomCrop")
def _random_crop(t: Arguments, form: Form) -> Any:
    padding = t.padding
    if padding and t.library == "v2":  # it keeps them as left, right, top, bottom
        padding = [padding[side] for side in (0, 2, 1, 3)]
    mode, fills = t.padding_mode, _fills(t, form)
    return crops.RandomCrop(t.size, padding, t.pad_if_needed, padding_mode=mode, **fills)


@on_images("v1 v2", "Pad")
def _pad(t: Arguments, form: Form) -> Any:
    return crops.Pad(t.padding, padding_mode=t.padding_mode, **_fills(t, form))


@on_images("v2", "RandomZoomOut")
def _zoom_out(t: Arguments, form: Form) -> Any:
    return crops.RandomZoomOut(side_range=t.side_range, p=t.p, **_fills(t, form))


@converts("v2", "RandomIoUCrop")
def _iou_crop(t: Arguments, form: Form) -> Any:
    require(form.type != "array" and "boxes" in form.targets, "it needs an image and boxes")
    ratio = t.min_aspect_ratio, t.max_aspect_ratio
    return OverlapCrop((t.min_scale, t.max_scale), ratio, tuple(t.options), t.trials)


@on_images("v1 v2", "RandomHorizontalFlip RandomVerticalFlip")
def _flip(t: Arguments, form: Form) -> Any:
    return getattr(warp, type(t.transform).__name__)(t.p)


@on_images("v1 v2", "RandomRotation", rounds=True)
def _rotation(t: Arguments, form: Form) -> Any:
    require(not (t.expand and t.center), "expand with a center has no native op")
    return warp.RandomRotation(t.degrees, expand=t.expand, center=t.center, **_warping(t, form))


@on_images("v1 v2", "RandomAffine", rounds=True)
def _affine(t: Arguments, form: Form) -> Any:
    ranges = t.degrees, t.translate, t.scale, t.shear
    return warp.RandomAffine(*ranges, center=t.center, **_warping(t, form))


@on_images("v1 v2", "RandomPerspective", rounds=True)
def _perspective(t: Arguments, form: Form) -> Any:
    return warp.RandomPerspective(t.distortion_scale, t.p, **_warping(t, form))


@on_images("v1 v2", "RandAugment", rounds=True)
def _rand_augment(t: Arguments, form: Form) -> Any:
    return policies.RandAugment(t.num_ops, t.magnitude, t.num_magnitude_bins, **_warping(t, form))


@on_images("v1 v2", "TrivialAugmentWide", rounds=True)
def _trivial_augment(t: Arguments, form: Form) -> Any:
    return policies.TrivialAugmentWide(t.num_magnitude_bins, **_warping(t, form))


@on_images("v1 v2", "AutoAugment", rounds=True)
def _auto_augment(t: Arguments, form: Form) -> Any:
    pairs = tuple(
        tuple(Candidate(name, p, magnitude or 0) for name, p, magnitude in pair)
        for pair in t.first("policies", "_policies", "policy")
    )
    return AutoAugment(t.one_of("interpolation", FILTERS), Border(**_fills(t, form)), pairs)


@on_images("v1 v2", "ColorJitter", rounds=True)
def _jitter(t: Arguments, form: Form) -> Any:
    return colour.ColorJitter(t.brightness, t.contrast, t.saturation, t.hue)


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


@on_images("v1 v2", "Grayscale")
def _grey(t: Arguments, form: Form) -> Any:
    return values.Grayscale(t.num_output_channels)


@on_images("v2", "RGB")
def _rgb(t: Arguments, form: Form) -> Any:
    return GreyAsColour()


@on_images("v1 v2", "RandomGrayscale")
def _random_grey(t: Arguments, form: Form) -> Any:
    return colour.RandomGrayscale(t.p)


@on_images("v1 v2", "RandomSolarize")
def _solarize(t: Arguments, form: Form) -> Any:
    return colour.RandomSolarize(t.threshold, t.p)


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
    return Recolour(type(t.transform).__name__.removeprefix("Random").lower(), p=t.p)


@on_images("v1 v2", "GaussianBlur")
def _blur(t: Arguments, form: Form) -> Any:
    return colour.GaussianBlur(t.kernel_size, t.sigma)


@on_images("v2", "GaussianNoise")
def _noise(t: Arguments, form: Form) -> Any:
    require(form.dtype == "float32", "it is native only on floats")
    return colour.GaussianNoise(t.mean, t.sigma, t.clip)


@on_images("v1 v2", "RandomErasing")
def _erasing(t: Arguments, form: Form) -> Any:
    value = "random" if t.value is None else t.value
    require(form.planar, "it is not given a tensor")
    require(value != "random" or form.dtype == "float32", "its noise is native only on floats")
    return patches.RandomErasing(t.p, t.scale, t.ratio, value)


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
    if dtype is None or str(dtype) == f"torch.{form.dtype}":
        return Native([], form)
    require(str(dtype) == "torch.float32", f"dtype={dtype} has no native op")
    return Native([Rescale(0 if scales else 1)], replace(form, dtype="float32"))


@converts("v1 v2", "ConvertImageDtype")
def _convert_dtype(t: Arguments, form: Form) -> Any:
    return _as_dtype(t.dtype, True, form)


@converts("v2", "ToDtype")
def _to_dtype(t: Arguments, form: Form) -> Any:
    if not isinstance(t.dtype, dict):
        return _as_dtype(t.dtype, t.scale, form)
    typed, torch = sys.modules["torchvision.tv_tensors"], sys.modules["torch"]
    others = dict(t.dtype)
    image = others.pop(typed.Image if form.type == "tv_tensor" else torch.Tensor, None)
    if others.get(typed.Mask) == torch.int64:
        form = replace(form, long_masks=bool(others.pop(typed.Mask)))
    require(not any(others.values()), "only the dtype of images, and int64 for masks, are native")
    return _as_dtype(image, t.scale, form)


@converts("v1 v2", "Normalize")
def _normalize(t: Arguments, form: Form) -> Any:
    require(form.planar and form.dtype == "float32", "it is not given a tensor of floats")
    mean, std = (tuple(np.asarray(each, float).ravel().tolist()) for each in (t.mean, t.std))
    values.Normalize(mean, std)  # for its checks
    return Rescale(1, mean, std)
