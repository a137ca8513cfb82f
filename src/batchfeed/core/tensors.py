"""Arrays of other frameworks, which are recognised without importing any."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from batchfeed.core.types import Array


def loaded_class(module: str, name: str) -> Any:
    """A class of a module that has been imported. Otherwise (), of which nothing is an instance."""
    return getattr(sys.modules.get(module), name, ())


def is_torch(value: Any) -> bool:
    return isinstance(value, loaded_class("torch", "Tensor"))


def dtype_name(dtype: Any) -> str:
    """The name, such as "float32", of one of NumPy's or PyTorch's dtypes."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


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
