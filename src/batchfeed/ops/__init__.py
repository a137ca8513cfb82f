"""Ops: the transforms that a loader applies to samples. Each is an immutable description."""

from batchfeed.ops.base import Op
from batchfeed.ops.boxes import ConvertBoxes, FilterBoxes
from batchfeed.ops.clips import RandomWindow, Window
from batchfeed.ops.colour import (
    ColorJitter,
    DistortColor,
    GaussianBlur,
    GaussianNoise,
    HSVJitter,
    HueSaturationValue,
    RandomGrayscale,
    RandomSolarize,
    SSDColorJitter,
)
from batchfeed.ops.containers import During, RandomApply, RandomChoice, Views
from batchfeed.ops.conversion import convert
from batchfeed.ops.copy_paste import CopyPaste
from batchfeed.ops.crops import (
    CenterCrop,
    CentralCrop,
    CentralSquare,
    Pad,
    RandomCrop,
    RandomResizedCrop,
    RandomSizeCrop,
    RandomZoomOut,
    central_crop,
)
from batchfeed.ops.functions import Apply, Random
from batchfeed.ops.mixing import CutMix, MixUp, Mosaic
from batchfeed.ops.object_crops import (
    DistortedBoxCrop,
    RandomIoUCrop,
    sample_distorted_bounding_box,
)
from batchfeed.ops.patches import BoxOverlay, RandomErasing
from batchfeed.ops.policies import RandAugment, TrivialAugmentWide
from batchfeed.ops.resize import (
    Letterbox,
    RandomBatchResize,
    RandomShortestSize,
    Resize,
    ResizeWithin,
    ScaleJitter,
    Stretch,
)
from batchfeed.ops.targets import OneHot, RPNTargets, YOLOTargets
from batchfeed.ops.values import BinaryMask, Grayscale, Normalize, SelectChannels, SubtractMean
from batchfeed.ops.warp import (
    QuarterTurn,
    RandomAffine,
    RandomHorizontalFlip,
    RandomPerspective,
    RandomQuarterTurn,
    RandomRotation,
    RandomVerticalFlip,
)

__all__ = [
    "Apply",
    "BinaryMask",
    "BoxOverlay",
    "CenterCrop",
    "CentralCrop",
    "CentralSquare",
    "ColorJitter",
    "ConvertBoxes",
    "CopyPaste",
    "CutMix",
    "DistortColor",
    "DistortedBoxCrop",
    "During",
    "FilterBoxes",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "HSVJitter",
    "HueSaturationValue",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OneHot",
    "Op",
    "Pad",
    "QuarterTurn",
    "RPNTargets",
    "RandAugment",
    "Random",
    "RandomAffine",
    "RandomApply",
    "RandomBatchResize",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPerspective",
    "RandomQuarterTurn",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSizeCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomWindow",
    "RandomZoomOut",
    "Resize",
    "ResizeWithin",
    "SSDColorJitter",
    "ScaleJitter",
    "SelectChannels",
    "Stretch",
    "SubtractMean",
    "TrivialAugmentWide",
    "Views",
    "Window",
    "YOLOTargets",
    "central_crop",
    "convert",
    "sample_distorted_bounding_box",
]
