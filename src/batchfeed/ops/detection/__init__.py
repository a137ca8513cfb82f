"""Ops for object detection."""

from batchfeed.ops.detection.boxes import ConvertBoxes, FilterBoxes
from batchfeed.ops.detection.colour import SSDColorJitter
from batchfeed.ops.detection.crops import RandomIoUCrop, RandomZoomOut
from batchfeed.ops.detection.sizes import RandomBatchResize, ResizeWithin, Stretch
from batchfeed.ops.detection.targets import RPNTargets, YOLOTargets

__all__ = [
    "ConvertBoxes",
    "FilterBoxes",
    "RPNTargets",
    "RandomBatchResize",
    "RandomIoUCrop",
    "RandomZoomOut",
    "ResizeWithin",
    "SSDColorJitter",
    "Stretch",
    "YOLOTargets",
]
