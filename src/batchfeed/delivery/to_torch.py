"""Batches as PyTorch tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from batchfeed.core.columns import numeric
from batchfeed.delivery.base import Output, map_leaves
from batchfeed.delivery.cuda import Copier
from batchfeed.delivery.torch_finishing import finished
from batchfeed.engine.finishing import Unfinished
from batchfeed.engine.pipeline import DeviceWork


def as_tensor(value: Any) -> Any:
    """A tensor in the array's own memory. Anything but an array of numbers is passed on."""
    if not isinstance(value, np.ndarray) or numeric(value) is None:
        return value
    # Only a collate function can return an array that PyTorch cannot wrap.
    if not (value.flags.writeable and value.dtype.isnative and min(value.strides, default=0) >= 0):
        value = value.astype(value.dtype.newbyteorder("="), order="C")
    if value.dtype.kind == "V":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def _moved(batch: Any, device: Any, copy: Callable[[Any], Any] | None) -> Any:
    """`batch` on the device, through `copy` if given. An array that it holds twice goes once."""
    done: dict[int, Any] = {}

    def move(value: Any) -> Any:
        if copy is not None and isinstance(value, Unfinished):
            return finished(value, lambda array: copy(as_tensor(array)))
        value = as_tensor(value)
        if copy is not None and isinstance(value, torch.Tensor):
            return copy(value)
        # A tensor, or a user's class of batches.
        return value.to(device) if callable(getattr(value, "to", None)) else value

    def move_once(value: Any) -> Any:
        if id(value) not in done:
            done[id(value)] = value, move(value)
        return done[id(value)][1]

    return map_leaves(move_once, batch)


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
        """Only CUDA finishes images: the CPU would be slower, and others may round differently."""
        return DeviceWork.EDITING if device.type == "cuda" else DeviceWork.NONE

    def stage(self, batches: list[Any]) -> list[Any]:
        if not self.stages:
            return [map_leaves(as_tensor, batch) for batch in batches]
        pairs = zip(self._devices, batches, strict=True)
        if self._copier is None:
            return [_moved(batch, device, None) for device, batch in pairs]
        with self._copier.waiting() as sources:
            staged = []
            for device, batch in pairs:
                with self._copier.copying(device, sources) as copy:
                    staged.append(_moved(batch, device, copy))
        return staged

    def hand_over(self, batches: list[Any]) -> list[Any]:
        if self._copier is not None:
            map_leaves(self._copier.hand_over, batches)
        return batches

    def close(self) -> None:
        if self._copier is not None:
            self._copier.close()
