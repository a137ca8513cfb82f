"""The native functions of native/bindings/detection.cpp. Arrays must be contiguous."""

from __future__ import annotations

from typing import Protocol, cast

from batchfeed import _native
from batchfeed.core.types import Array, Integers


class _Kernels(Protocol):
    def choose_anchors(
        self,
        anchors: Array,
        boxes: Array,
        offsets: Integers,
        sizes: Integers,
        keys: Integers,
        positive_iou: float,
        negative_iou: float,
        keep_best: bool,
        samples: int,
        most_positives: int,
    ) -> Integers:
        """A row of (image, anchor, the image's box or -1) for each sampled float32 anchor."""

    def suppress(self, boxes: Array, labels: Integers, threshold: float, most: int) -> Integers:
        """The places of the float32 boxes, given best first, that survive suppression."""


kernels = cast(_Kernels, _native)
