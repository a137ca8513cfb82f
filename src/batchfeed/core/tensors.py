"""Arrays of other frameworks, which are recognised without importing any."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from batchfeed.core.types import Array


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_numpy(value: Any) -> Array:
    """Also takes tensors that are on a device, have gradients, or are of bfloat16."""
    if is_torch(value):
        value = value.detach().cpu()
        if value.dtype == sys.modules["torch"].bfloat16:
            value = value.float()
    return np.asarray(value)


def library_of(value: Any) -> Any:
    """`torch` for a tensor and else `numpy`, for the functions that they spell alike."""
    return sys.modules["torch"] if is_torch(value) else np
