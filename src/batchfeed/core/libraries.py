"""Computing on NumPy arrays and torch tensors with the same code."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from batchfeed.core.tensors import is_torch


def library_of(value: Any) -> Any:
    """`torch` for a tensor and else `numpy`, for the functions that they spell alike."""
    return sys.modules["torch"] if is_torch(value) else np
