"""The array types that a loader can deliver, and the devices that it can put them on."""

from __future__ import annotations

from typing import Any

from batchfeed.core import checks
from batchfeed.delivery.base import Output


def output_class(name: str) -> type[Output]:
    """The class for the option `output`. It imports the framework."""
    if checks.choice("output", name, ("numpy", "torch", "jax")) == "numpy":
        return Output
    checks.optional_module(name, name, f"output={name!r}")
    if name == "torch":
        from batchfeed.delivery.to_torch import TorchOutput

        return TorchOutput
    from batchfeed.delivery.to_jax import JaxOutput

    return JaxOutput


def checked_devices(output: type[Output], device: Any, splits: int | None) -> list[Any] | None:
    """A device for each split, or None."""
    if device is None:
        return None
    given = list(device) if isinstance(device, (list, tuple)) else [device] * (splits or 1)
    if len(devices := list(map(output.checked, given))) != (splits or 1):
        raise ValueError(
            f"device lists {len(devices)} devices, but splits is {splits}; each split takes one"
        )
    return devices
