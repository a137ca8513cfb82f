"""Ops: frozen values that say what to do to a sample. The loader decides how."""

from batchfeed.ops.base import Op
from batchfeed.ops.colour import Grayscale, Normalize
from batchfeed.ops.functions import Apply, Random
from batchfeed.ops.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from batchfeed.ops.targets import OneHot

__all__ = [
    "Apply",
    "CenterCrop",
    "Grayscale",
    "Normalize",
    "OneHot",
    "Op",
    "Pad",
    "Random",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
]
