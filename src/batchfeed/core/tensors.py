"""Helpers that accept PyTorch's tensors without importing PyTorch."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from batchfeed.core.types import Array


def loaded_class(module: str, name: str) -> Any:
    """The class `module.name`, for `isinstance`; or (), which matches nothing, if not imported."""
    return getattr(sys.modules.get(module), name, ())


def is_torch(value: Any) -> bool:
    return isinstance(value, loaded_class("torch", "Tensor"))


def dtype_name(dtype: Any) -> str:
    """The name, such as "float32", of one of NumPy's or PyTorch's dtypes."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def to_numpy(value: Any) -> Array:
    """Convert to a NumPy array, even a tensor that is on a GPU, has gradients or is bfloat16."""
    if is_torch(value):
        value = value.detach().cpu()
        if value.dtype == sys.modules["torch"].bfloat16:
            value = value.float()
    return np.asarray(value)


def library_of(value: Any) -> Any:
    """The module `torch` for a tensor and else `numpy`, to call functions that both have."""
    return sys.modules["torch"] if is_torch(value) else np
