"""Ops: frozen values that say what to do to a sample. The loader decides how."""

from batchfeed.ops.base import Op
from batchfeed.ops.clips import RandomWindow, Window
from batchfeed.ops.colour import (
    ColorJitter,
    GaussianBlur,
    GaussianNoise,
    HueSaturationValue,
    RandomGrayscale,
    RandomSolarize,
)
from batchfeed.ops.containers import During, RandomApply, RandomChoice, Views
from batchfeed.ops.detection import (
    ConvertBoxes,
    FilterBoxes,
    RandomBatchResize,
    RandomIoUCrop,
    RandomZoomOut,
    ResizeWithin,
    RPNTargets,
    SSDColorJitter,
    Stretch,
    YOLOTargets,
)
from batchfeed.ops.functions import Apply, Random
from batchfeed.ops.geometry import (
    CenterCrop,
    Pad,
    QuarterTurn,
    RandomCrop,
    RandomHorizontalFlip,
    RandomQuarterTurn,
    RandomResizedCrop,
    RandomVerticalFlip,
)
from batchfeed.ops.mixing import CutMix, MixUp, Mosaic
from batchfeed.ops.patches import BoxOverlay, RandomErasing
from batchfeed.ops.policies import RandAugment, TrivialAugmentWide
from batchfeed.ops.resize import Letterbox, RandomShortestSize, Resize
from batchfeed.ops.targets import OneHot
from batchfeed.ops.tensorflow import (
    CentralCrop,
    CentralSquare,
    DistortColor,
    DistortedBoxCrop,
    central_crop,
    sample_distorted_bounding_box,
)
from batchfeed.ops.values import BinaryMask, Grayscale, Normalize, SelectChannels, SubtractMean
from batchfeed.ops.warp import RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "Apply",
    "BinaryMask",
    "BoxOverlay",
    "CenterCrop",
    "CentralCrop",
    "CentralSquare",
    "ColorJitter",
    "ConvertBoxes",
    "CutMix",
    "DistortColor",
    "DistortedBoxCrop",
    "During",
    "FilterBoxes",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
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
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomWindow",
    "RandomZoomOut",
    "Resize",
    "ResizeWithin",
    "SSDColorJitter",
    "SelectChannels",
    "Stretch",
    "SubtractMean",
    "TrivialAugmentWide",
    "Views",
    "Window",
    "YOLOTargets",
    "central_crop",
    "sample_distorted_bounding_box",
]
