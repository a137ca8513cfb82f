"""Batches as JAX arrays."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from batchfeed.core.columns import numeric
from batchfeed.core.errors import CollateError
from batchfeed.core.types import Array
from batchfeed.delivery.base import Output, map_leaves
from batchfeed.engine.finishing import Unfinished
from batchfeed.engine.pipeline import DeviceWork

_SCALING_PLATFORMS = {"gpu"}  # the host's own renderer is quicker; a TPU flushes tiny values


class JaxOutput(Output):
    def __init__(self, devices: list[Any] | None) -> None:
        self._devices = devices
        self.stages = devices is not None

    @staticmethod
    def checked(device: Any) -> Any:
        if not isinstance(device, (jax.Device, jax.sharding.Sharding)):
            raise TypeError(f"device must be a jax.Device or a Sharding, not {device!r}")
        return device

    @staticmethod
    def work_of(device: Any) -> DeviceWork:
        """A GPU only normalises: edits differ in shape, so JAX would recompile for each batch."""
        platforms = {one.platform for one in getattr(device, "device_set", [device])}
        return DeviceWork.SCALING if platforms <= _SCALING_PLATFORMS else DeviceWork.NONE

    def stage(self, batches: list[Any]) -> list[Any]:
        # JAX refers to an array while it reads or aliases it, so its memory is not reused early.
        pairs = zip(self._devices or [None] * len(batches), batches, strict=True)
        staged = [map_leaves(partial(_put, device), batch) for device, batch in pairs]
        if self.stages:
            jax.block_until_ready(staged)
        return staged

    def hand_over(self, batches: list[Any]) -> list[Any]:
        # All hosts must start their computations in one order, so no other thread starts any.
        return [map_leaves(_finished, batch) for batch in batches] if self.stages else batches


def _finished(value: Any) -> Any:
    """Normalise an `Unfinished` batch. Not under `jit`, which would fuse and round differently."""
    if not isinstance(value, Unfinished):
        return value
    shape = [1] * value.pixels.ndim
    shape[-1 if value.layout == "HWC" else -3] = -1
    scaled = value.pixels.astype(np.float32) * value.scale.reshape(shape)
    return (scaled + value.bias.reshape(shape)).astype(value.dtype)


def _put(device: Any, value: Any) -> Any:
    if isinstance(value, Unfinished):  # a sharding speaks of the result's axes
        pixels = value.pixels if value.layout == "HWC" else np.moveaxis(value.pixels, -1, -3)
        return replace(value, pixels=_put(device, pixels).block_until_ready())
    if not isinstance(value, np.ndarray) or numeric(value) is None:
        return value
    value = _narrowed(value)
    if not isinstance(device, jax.sharding.Sharding):
        return jax.device_put(value, device)
    try:
        if device.is_fully_addressable:
            return jax.device_put(value, device)
        return jax.make_array_from_process_local_data(device, value)
    except ValueError as cause:
        raise CollateError(
            f"cannot shard an array of shape {value.shape}: {cause}. The batch size must divide "
            "among the devices; for an epoch's tail, pass last_batch='pad' or 'discard'"
        ) from cause


def _narrowed(array: Array) -> Array:
    """Without `jax_enable_x64`, JAX would wrap large integers around in silence."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    narrow: Array = array.astype(dtype, copy=False)
    if narrow is not array and dtype.kind in "iu" and (wrapped := narrow != array).any():
        raise CollateError(
            f"{array[wrapped][0]} does not fit JAX's {dtype}; "
            "set jax_enable_x64, or leave its field out of `keys`"
        )
    return narrow
