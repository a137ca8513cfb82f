"""The array types that a loader can deliver, and the devices that it can put them on."""

from __future__ import annotations

from typing import Any

from batchfeed.core import checks
from batchfeed.delivery.base import Output
from batchfeed.engine.pipeline import DeviceWork

OUTPUTS = ("numpy", "torch", "jax")


def checked_devices(output: str, device: Any, splits: int | None) -> list[Any] | None:
    """A device for each split, or None. It also checks that the framework is installed."""
    if output != "numpy":
        checks.optional_module(output, output, f"output={output!r}")
    if device is None:
        return None
    if output == "numpy":
        raise ValueError("device needs output='torch' or output='jax'")
    devices = list(device) if isinstance(device, (list, tuple)) else [device] * (splits or 1)
    if len(devices) != (splits or 1):
        raise ValueError(
            f"device lists {len(devices)} devices, but splits is {splits}; each split takes one"
        )
    return list(map(_output_class(output).checked, devices))


def device_work(output: str, devices: list[Any] | None) -> DeviceWork:
    """What all of these devices can do to images, with the values that the host would give."""
    return min(map(_output_class(output).work_of, devices)) if devices else DeviceWork.NONE


def open_output(output: str, devices: list[Any] | None) -> Output:
    return Output() if output == "numpy" else _output_class(output)(devices)


def _output_class(output: str) -> Any:
    if output == "torch":
        from batchfeed.delivery.to_torch import TorchOutput

        return TorchOutput
    from batchfeed.delivery.to_jax import JaxOutput

    return JaxOutput
