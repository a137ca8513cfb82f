"""The classic ImageNet recipes, as torchvision has them."""

from __future__ import annotations

from typing import Any

from batchfeed.ops import CenterCrop, Normalize, RandomHorizontalFlip, RandomResizedCrop, Resize

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def imagenet_train(
    size: int = 224, *, interpolation: str = "bilinear", layout: str = "CHW", dtype: str = "float32"
) -> list[Any]:
    """A random resized crop, a random mirror, and ImageNet's normalisation."""
    return [
        RandomResizedCrop(size, interpolation=interpolation),
        RandomHorizontalFlip(),
        Normalize(IMAGENET_MEAN, IMAGENET_STD, layout, dtype),
    ]


def imagenet_eval(
    size: int = 224,
    resize: int = 256,
    *,
    interpolation: str = "bilinear",
    layout: str = "CHW",
    dtype: str = "float32",
) -> list[Any]:
    """The short side to `resize`, the central `size`, and ImageNet's normalisation."""
    crop = CenterCrop(size)
    if resize < size:
        raise ValueError(
            f"a crop of {size} from a side of {resize} would have black margins; "
            f"pass a larger resize, such as {round(size / 0.875)}"
        )
    return [
        Resize(resize, interpolation),
        crop,
        Normalize(IMAGENET_MEAN, IMAGENET_STD, layout, dtype),
    ]
