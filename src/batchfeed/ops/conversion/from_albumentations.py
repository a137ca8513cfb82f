"""Converters for Albumentations 2, and for the classes of version 1 that behave alike."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from batchfeed.core.scene import Border
from batchfeed.ops import colour, crops, resize, warp
from batchfeed.ops.base import Geometric
from batchfeed.ops.boxes import FilterBoxes
from batchfeed.ops.containers import RandomApply, RandomChoice
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.imitation import Rescale, imitated
from batchfeed.ops.conversion.moves import Affine, Fit, MiddleCrop, PadTo
from batchfeed.ops.conversion.recolouring import Blur, Holes, HsvShifts, Recolour, ShuffleChannels
from batchfeed.ops.conversion.table import (
    Arguments,
    Converter,
    Native,
    branch,
    converts,
    is_conditional,
    listed,
    require,
)

# By OpenCV's numbers.
_WARP_FILTERS = {0: "nearest", 1: "bilinear", 2: "bicubic"}
_FILTERS = _WARP_FILTERS | {3: "area"}
_BORDERS = {0: "constant", 1: "edge", 2: "symmetric", 4: "reflect"}

_PLACES = {"center": (0.5, 0.5), "random": None}
_PLACES |= {"top_left": (0, 0), "top_right": (0, 1), "bottom_left": (1, 0), "bottom_right": (1, 1)}


def _is_before(version: str) -> bool:
    installed = re.findall(r"\d+", sys.modules["albumentations"].__version__)
    return list(map(int, installed)) < list(map(int, version.split(".")))


def is_version_1() -> bool:
    return _is_before("2")


def _converts(names: str, since: str = "1") -> Callable[[Converter], Converter]:
    """Register a converter. This adds the chance `p`, and OpenCV's arithmetic for geometry."""

    def enter(converter: Converter) -> Converter:
        def with_chance(t: Arguments, form: Form) -> Any:
            require(form.type == "array", "it is not given an array")
            require(not _is_before(since), f"it is native only from version {since} on")
            require(not t.first("deterministic", "replay_mode"), "it records or replays its draws")
            result, p = converter(t, form), 1 if t.first("always_apply") and is_version_1() else t.p
            ops, new = result if isinstance(result, Native) else (listed(result), form)
            ops = [imitated(op, form) if isinstance(op, Geometric) else op for op in ops]
            if p < 1:
                require(new == form and is_conditional(ops), "it is native only with p=1")
                ops = [RandomApply(ops, p)]
            return Native(ops, new)

        return converts("albumentations", names)(with_chance)

    return enter


def with_processors(compose: Any, form: Form) -> Form:
    """Add to `form` the targets and box filter of a `Compose`'s box and keypoint params."""
    targets, box_filter = form.targets & {"mask"}, None
    processors = getattr(compose, "processors", {})
    for name, processor in processors.items():
        require(processor.params.check_each_transform, "check_each_transform=False is not native")
        targets |= {"boxes" if name == "bboxes" else name}
    if "keypoints" in processors:
        require(processors["keypoints"].params.format == "xy", "only keypoints as xy are native")
    if "bboxes" in processors:
        given = vars(processors["bboxes"].params)
        side = given.get("min_width", 0)
        require(side == given.get("min_height", 0), "min_width differs from min_height")
        box_filter = FilterBoxes(
            max(side, 1e-4),
            given["min_area"],
            min_visibility=given["min_visibility"],
            max_aspect=given.get("max_accept_ratio"),
        )
    return replace(form, targets=targets, box_filter=box_filter)


def _filter(t: Arguments) -> dict[str, Any]:
    return {"interpolation": t.one_of("interpolation", _FILTERS), "antialias": False}


def _border(t: Arguments, form: Form) -> Border:
    mode = t.one_of("border_mode", _BORDERS)
    has_points = form.targets & {"boxes", "keypoints"}
    require(mode in ("constant", "edge") or not has_points, "it reflects boxes and keypoints too")
    fill = np.ravel(t.first("fill", "value", default=0)).tolist()
    if is_version_1() and mode == "constant":  # OpenCV takes one number for the first channel's
        require(len(fill) > 1 or not fill[0], "one number as its value has no native op")
    (mask_fill,) = set(np.ravel(t.first("fill_mask", "mask_value", default=0)).tolist())
    return Border(mode, tuple(fill), mask_fill)


def _xy(ranges: dict[str, Any]) -> Any:
    return tuple(ranges["x"]), tuple(ranges["y"])


@_converts("Compose Sequential")
def _sequence(t: Arguments, form: Form) -> Any:
    require(not t.first("main_compose") or not t.first("processors"), "it has p below 1")
    t.first("is_check_shapes", "seed", "mask_interpolation")  # the last is handed to its steps
    return branch(t.transforms, form)


@_converts("OneOf")
def _one_of(t: Arguments, form: Form) -> Any:
    return RandomChoice([branch([each], form, p=1) for each in t.transforms], t.transforms_ps)


@_converts("NoOp")
def _nothing(t: Arguments, form: Form) -> Any:
    return []


@_converts("Resize")
def _resize(t: Arguments, form: Form) -> Any:
    return resize.Resize((t.height, t.width), **_filter(t))


@_converts("LongestMaxSize SmallestMaxSize")
def _fit(t: Arguments, form: Form) -> Any:
    sizes = tuple((side, side) for side in np.ravel(t.max_size).tolist())
    if t.max_size is None:
        require(all(t.max_size_hw), "max_size_hw with a free side has no native op")
        sizes = (tuple(t.max_size_hw),)
    return Fit(sizes, inside=int(t.class_name == "LongestMaxSize"), **_filter(t))


@_converts("RandomScale")
def _scale(t: Arguments, form: Form) -> Any:
    t.first("scale_limit")  # which some versions keep with 1 added
    low, high = t.transform.get_transform_init_args()["scale_limit"]
    return Fit((), zoom=(1 + low, 1 + high), round_down=True, **_filter(t))


@_converts("RandomResizedCrop")
def _resized_crop(t: Arguments, form: Form) -> Any:
    size = t.first("size") or (t.height, t.width)
    return crops.RandomResizedCrop(size, t.scale, t.ratio, **_filter(t))


@_converts("RandomCrop CenterCrop")
def _crop(t: Arguments, form: Form) -> Any:
    size = t.height, t.width
    crop = crops.RandomCrop if t.class_name == "RandomCrop" else MiddleCrop
    if not t.first("pad_if_needed"):
        return crop(size)
    return [PadTo(size, _border(t, form), t.one_of("pad_position", _PLACES)), crop(size)]


@_converts("PadIfNeeded")
def _pad(t: Arguments, form: Form) -> Any:
    size = t.min_height or 0, t.min_width or 0
    divisors = t.pad_height_divisor or 1, t.pad_width_divisor or 1
    return PadTo(size, _border(t, form), t.one_of("position", _PLACES), divisors)


_MIRRORS: dict[str, list[Geometric]] = {
    "HorizontalFlip": [warp.RandomHorizontalFlip(1)],
    "VerticalFlip": [warp.RandomVerticalFlip(1)],
    "Transpose": [warp.QuarterTurn(), warp.RandomVerticalFlip(1)],
    "RandomRotate90": [warp.RandomQuarterTurn()],
    "D4": [warp.RandomQuarterTurn(), warp.RandomHorizontalFlip()],
    "SquareSymmetry": [warp.RandomQuarterTurn(), warp.RandomHorizontalFlip()],
}


@_converts(" ".join(_MIRRORS))
def _mirror(t: Arguments, form: Form) -> Any:
    return list(_MIRRORS[t.class_name])


@_converts("Flip")
def _either_flip(t: Arguments, form: Form) -> Any:
    across, down = (
        imitated(op(1), form) for op in (warp.RandomHorizontalFlip, warp.RandomVerticalFlip)
    )
    return RandomChoice([across, down, [across, down]])


@_converts("Rotate")
def _rotate(t: Arguments, form: Form) -> Any:
    return Affine(tuple(t.limit), t.one_of("interpolation", _WARP_FILTERS), _border(t, form))


@_converts("ShiftScaleRotate")
def _shift_scale_rotate(t: Arguments, form: Form) -> Any:
    shift = tuple(t.shift_limit_x), tuple(t.shift_limit_y)
    degrees, scale = tuple(t.rotate_limit), tuple(t.scale_limit)
    if hasattr(t.transform, "translate_percent"):  # from 1.4 on it is an Affine
        return _affine(t, form)
    looks = t.one_of("interpolation", _WARP_FILTERS), _border(t, form)
    return Affine(degrees, *looks, (scale, scale), keep_ratio=True, shift=shift, whole=False)


@_converts("Affine")
def _affine(t: Arguments, form: Form) -> Any:
    require(not is_version_1(), "it is native only from version 2 on")
    shift = t.first("translate_px", "translate_percent", default={"x": (0, 0), "y": (0, 0)})
    return Affine(
        tuple(t.rotate),
        t.one_of("interpolation", _WARP_FILTERS),
        _border(t, form),
        _xy(t.scale),
        t.keep_ratio,
        _xy(t.shear),
        _xy(shift),
        in_pixels=t.translate_px is not None,
    )


@_converts("RandomBrightnessContrast")
def _brightness_contrast(t: Arguments, form: Form) -> Any:
    low, high = t.contrast_limit
    return Recolour("floored_linear", ((1 + low, 1 + high), tuple(t.brightness_limit), True))


@_converts("ColorJitter")
def _jitter(t: Arguments, form: Form) -> Any:
    return imitated(colour.ColorJitter(t.brightness, t.contrast, t.saturation, t.hue), form)


@_converts("HueSaturationValue")
def _hsv(t: Arguments, form: Form) -> Any:
    require(form.dtype == "uint8", "it is native only on bytes")
    limits = tuple(t.hue_shift_limit), tuple(t.sat_shift_limit), tuple(t.val_shift_limit)
    return HsvShifts(*limits, tints_grey=is_version_1())


@_converts("RGBShift", since="2")
def _rgb_shift(t: Arguments, form: Form) -> Any:
    limits = t.r_shift_limit, t.g_shift_limit, t.b_shift_limit
    shares = (np.divide(each, 255 if np.abs(each).max() > 1 else 1).tolist() for each in limits)
    return Recolour("floored_shifts", tuple(map(tuple, shares)))


@_converts("RandomGamma")
def _gamma(t: Arguments, form: Form) -> Any:
    low, high = t.gamma_limit
    return Recolour("floored_gamma", ((low / 100, high / 100),))


@_converts("GaussNoise", since="2")
def _noise(t: Arguments, form: Form) -> Any:
    return Recolour("noise", (tuple(t.mean_range), tuple(t.std_range), True, (0, 1)))


@_converts("GaussianBlur", since="2.0.8")
def _gaussian_blur(t: Arguments, form: Form) -> Any:
    (least, most), sigma = t.blur_limit, tuple(t.sigma_limit)
    require(min(sigma) > 0, "a sigma of 0 has no native op")
    return Blur(sigma, tuple(range(least, most + 1)))


@_converts("Blur")
def _box_blur(t: Arguments, form: Form) -> Any:
    least, most = t.blur_limit
    require(least % 2 and most % 2, "an even blur_limit has no native op")
    return Blur((1e6, 1e6), tuple(range(least, most + 1, 2)))  # so large a sigma is a box blur


@_converts("CoarseDropout", since="2")
def _dropout(t: Arguments, form: Form) -> Any:
    require(not isinstance(t.fill, str), f"fill={t.fill!r} has no native op")
    require(form.targets <= {"mask"}, "it drops the boxes and keypoints that it covers")
    ranges = tuple(t.num_holes_range), tuple(t.hole_height_range), tuple(t.hole_width_range)
    mask_fill = None if t.fill_mask is None else float(t.fill_mask)
    return Holes(*ranges, tuple(np.ravel(t.fill).tolist()), mask_fill)


@_converts("ToGray")
def _grey(t: Arguments, form: Form) -> Any:
    return colour.RandomGrayscale(1)


@_converts("InvertImg")
def _invert(t: Arguments, form: Form) -> Any:
    return Recolour("linear", (-1, 1, False))


@_converts("ChannelShuffle")
def _shuffle(t: Arguments, form: Form) -> Any:
    return ShuffleChannels()


@_converts("Normalize")
def _normalize(t: Arguments, form: Form) -> Any:
    return Native([Rescale.of(t.max_pixel_value, t.mean, t.std)], replace(form, dtype="float32"))


@_converts("ToFloat")
def _to_float(t: Arguments, form: Form) -> Any:
    require(form.dtype == "uint8", "it is native only on bytes")
    return Native([Rescale(t.max_value or 0)], replace(form, dtype="float32"))


@_converts("ToTensorV2")
def _to_tensor(t: Arguments, form: Form) -> Any:
    t.first("transpose_mask")  # for masks with channels, which are not native
    return Native([], replace(form, type="tensor", plain_targets=True))
