"""Batches as PyTorch tensors."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from batchfeed.delivery.base import Output, is_numeric, map_leaves
from batchfeed.delivery.cuda import Copier
from batchfeed.delivery.torch_finishing import finished
from batchfeed.engine.finishing import Unfinished
from batchfeed.engine.pipeline import DeviceWork


def as_tensor(value: Any) -> Any:
    """A tensor in the array's own memory. Anything but an array of numbers is passed on."""
    if not isinstance(value, np.ndarray) or not is_numeric(value):
        return value
    # Only a collate function can return an array that PyTorch cannot wrap.
    if not (value.flags.writeable and value.dtype.isnative and min(value.strides, default=0) >= 0):
        value = value.astype(value.dtype.newbyteorder("="), order="C")
    if value.dtype.kind == "V":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def _move(copy: Any, device: Any, done: dict[int, tuple[Any, Any]], value: Any) -> Any:
    """`value` on the device. An array that a batch holds twice is copied once."""
    if id(value) not in done:
        moved = as_tensor(value)
        if isinstance(value, Unfinished):
            moved = finished(value, lambda array: copy(as_tensor(array)))
        elif isinstance(moved, torch.Tensor) and copy is not None:
            moved = copy(moved)
        elif callable(getattr(moved, "to", None)):  # a tensor, or a user's class of batches
            moved = moved.to(device)
        done[id(value)] = value, moved
    return done[id(value)][1]


class TorchOutput(Output):
    def __init__(self, devices: list[Any] | None) -> None:
        # The current device is a property of the thread, and this is the consumer's.
        self._devices = [
            torch.device("cuda", torch.cuda.current_device())
            if device.type == "cuda" and device.index is None
            else device
            for device in devices or ()
        ]
        self.stages = any(device.type != "cpu" for device in self._devices)
        gpus = [device for device in self._devices if device.type == "cuda"]
        self._copier = Copier(gpus) if gpus else None
        self.allocate = self._copier.allocate if self._copier else None

    @staticmethod
    def checked(device: Any) -> Any:
        if not isinstance(device, (str, int, torch.device)) or isinstance(device, bool):
            raise TypeError(f"device must be a torch.device or a name like 'cuda', not {device!r}")
        try:
            device = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
        except RuntimeError as error:
            raise ValueError(f"device={device!r} is no device: {error}") from None
        if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
            raise ValueError(f"device is {str(device)!r}, but PyTorch sees {count} CUDA devices")
        return device

    @staticmethod
    def work_of(device: Any) -> DeviceWork:
        """On the CPU the native renderer is quicker. Other back ends may fuse, and round once."""
        return DeviceWork.EDITING if device.type == "cuda" else DeviceWork.NONE

    def stage(self, batches: list[Any]) -> list[Any]:
        if not self.stages:
            return [map_leaves(as_tensor, batch) for batch in batches]
        staged, copier = [], self._copier
        with nullcontext([]) if copier is None else copier.waiting() as sources:
            for device, batch in zip(self._devices, batches, strict=True):
                is_gpu = copier is not None and device.type == "cuda"
                with copier.copying(device, sources) if is_gpu else nullcontext() as copy:
                    staged.append(map_leaves(partial(_move, copy, device, {}), batch))
        return staged

    def hand_over(self, batches: list[Any]) -> list[Any]:
        if self._copier is not None:
            map_leaves(self._copier.hand_over, batches)
        return batches

    def close(self) -> None:
        if self._copier is not None:
            self._copier.close()
