"""Recipes for whole pictures: photos and digits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import batchfeed.ops as ops
from batchfeed.core import checks

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
_SIGNED = ops.Normalize(0.5, 0.5, "HWC")  # -1..1, as TensorFlow's models were trained


def imagenet_train(
    size: int = 224, *, interpolation: str = "bilinear", layout: str = "CHW", dtype: str = "float32"
) -> list[Any]:
    """A random resized crop, a random mirror, and ImageNet's normalisation."""
    return [
        ops.RandomResizedCrop(size, interpolation=interpolation),
        ops.RandomHorizontalFlip(),
        ops.Normalize(IMAGENET_MEAN, IMAGENET_STD, layout, dtype),
    ]


def imagenet_eval(
    size: int = 224,
    resize: int = 256,
    *,
    interpolation: str = "bilinear",
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """Resize the short side to `resize`, crop the central `size`, and normalise as for ImageNet."""
    crop = ops.CenterCrop(size)
    if resize < size:
        raise ValueError(
            f"a crop of {size} from a side of {resize} would have black margins; "
            f"pass a larger resize, such as {round(size / 0.875)}"
        )
    return [
        ops.Resize(resize, interpolation),
        crop,
        ops.Normalize(IMAGENET_MEAN, IMAGENET_STD, layout, dtype),
    ]


def imagenet_modern(
    size: int = 224,
    num_classes: int = 1000,
    *,
    smoothing: float = 0.0,
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """Crop, mirror, TrivialAugmentWide, erasing, and MixUp or CutMix. Labels become vectors."""
    return [
        ops.RandomResizedCrop(size),
        ops.RandomHorizontalFlip(),
        ops.TrivialAugmentWide(interpolation="bilinear"),
        ops.Normalize(IMAGENET_MEAN, IMAGENET_STD, layout, dtype),
        ops.RandomErasing(0.1),
        ops.RandomChoice(
            [
                ops.MixUp(0.2, num_classes, smoothing=smoothing),
                ops.CutMix(1.0, num_classes, smoothing=smoothing),
            ]
        ),
    ]


def dino(
    size: int = 224,
    local_size: int = 96,
    local_views: int = 8,
    *,
    global_scale: tuple[float, float] = (0.4, 1.0),
    local_scale: tuple[float, float] = (0.05, 0.4),
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """DINO's multi-crop: `image.global0`, `image.global1`, and `image.local0` onwards."""

    def view(side: int, scale: tuple[float, float], blur: float, *last: Any) -> list[Any]:
        return [
            ops.RandomResizedCrop(side, scale, interpolation="bicubic"),
            ops.RandomHorizontalFlip(),
            ops.RandomApply(ops.ColorJitter(0.4, 0.4, 0.2, 0.1), 0.8),
            ops.RandomGrayscale(0.2),
            ops.RandomApply(ops.GaussianBlur(13), blur),
            *last,
        ]

    views = {
        "global0": view(size, global_scale, 1.0),
        "global1": view(size, global_scale, 0.1, ops.RandomSolarize(128, 0.2)),
        **{f"local{i}": view(local_size, local_scale, 0.5) for i in range(local_views)},
    }
    return [ops.Views(views), ops.Normalize(IMAGENET_MEAN, IMAGENET_STD, layout, dtype)]


def clip_train(
    size: int = 224,
    *,
    scale: tuple[float, float] = (0.9, 1.0),
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """A bicubic crop of most of the image, and CLIP's normalisation. Captions pass through.

    There is no mirror, which would contradict a caption's left and right, and reverse writing.
    """
    return [
        ops.RandomResizedCrop(size, scale, interpolation="bicubic"),
        ops.Normalize(CLIP_MEAN, CLIP_STD, layout, dtype),
    ]


def clip_eval(size: int = 224, *, layout: str = "CHW", dtype: str = "float32") -> list[Any]:
    """Resize the short side to `size` by bicubic, crop the centre, and normalise as for CLIP."""
    return [
        ops.Resize(size, "bicubic"),
        ops.CenterCrop(size),
        ops.Normalize(CLIP_MEAN, CLIP_STD, layout, dtype),
    ]


def inception_train(size: int = 299, *, distort_color: bool = True) -> list[Any]:
    """A box-guided crop, a mirror, TensorFlow 1's bilinear resize, and colour distortion."""
    return [
        ops.DistortedBoxCrop(),
        ops.RandomHorizontalFlip(),
        ops.Resize(checks.size("size", size), convention="tf1"),
        *([ops.DistortColor()] if distort_color else []),
        _SIGNED,
    ]


def inception_eval(size: int = 299) -> list[Any]:
    """Crop the central 87.5% of each side, resize as TensorFlow 1 does, and scale to -1..1."""
    return [
        ops.CentralCrop(0.875),
        ops.Resize(checks.size("size", size), convention="tf1"),
        _SIGNED,
    ]


def gan_imagenet(size: int = 128) -> list[Any]:
    """TF-GAN's preprocessing: crop the central square, resize it, and scale to -1..1.

    Unlike TF-GAN, it leaves no black edge on the sizes that round badly there.
    """
    resize = ops.Resize(checks.size("size", size), convention="align_corners")
    return [ops.CentralSquare(), resize, _SIGNED]


def digits(
    mean: float = 0.5, std: float = 0.5, size: int | Sequence[int] | None = None
) -> list[Any]:
    """Normalise to (1, H, W) floats. With `size`, resize first, as to mix USPS with MNIST."""
    resize = [] if size is None else [ops.Resize(checks.size("size", size))]
    return [*resize, ops.Normalize(mean, std)]
