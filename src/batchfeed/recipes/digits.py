"""Small grey images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from batchfeed.core import checks
from batchfeed.ops import Normalize, Resize


def digits(
    mean: float = 0.5, std: float = 0.5, size: int | Sequence[int] | None = None
) -> list[Any]:
    """Normalised (1, H, W) floats. With `size`, sets such as USPS and MNIST can feed one model."""
    resize = [] if size is None else [Resize(checks.size("size", size))]
    return [*resize, Normalize(mean, std)]
