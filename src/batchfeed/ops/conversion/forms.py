"""The type that an image has between two steps of another library's pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

import numpy as np

from batchfeed.core.tensors import dtype_name, loaded_class
from batchfeed.core.types import Array
from batchfeed.ops.boxes import FilterBoxes


@dataclass(frozen=True)
class Form:
    """The type and dtype of a step's input image. Floats lie in 0..1 until they are normalised.

    Attributes:
        type: A Pillow image, an (H, W, C) array, a (C, H, W) tensor, or a `tv_tensors.Image`.
        dtype: Of the image: "uint8" or "float32".
        targets: Which of "mask", "boxes" and "keypoints" may come with the image.
        long_masks: Whether masks have been made int64.
        plain_targets: Whether targets have been made plain tensors.
        box_filter: What drops boxes after each move, if anything does.
    """

    type: Literal["pillow", "array", "tensor", "tv_tensor"] = "pillow"
    dtype: str = "uint8"
    targets: frozenset[str] = frozenset()
    long_masks: bool = False
    plain_targets: bool = False
    box_filter: FilterBoxes | None = None

    @classmethod
    def of(cls, image: Any) -> Form | None:
        """The form of a grey or RGB image, or None for anything else."""
        if isinstance(image, loaded_class("PIL.Image", "Image")):
            return cls() if image.mode in ("RGB", "L") else None
        tensors = loaded_class("torch", "Tensor"), loaded_class("torchvision.tv_tensors", "Image")
        if type(image) is np.ndarray:
            form, channels = cls("array", image.dtype.name), image.shape[2:] or (1,)
            is_image = image.ndim in (2, 3)
        elif type(image) in tensors:
            form = cls(
                "tensor" if type(image) is tensors[0] else "tv_tensor", dtype_name(image.dtype)
            )
            channels, is_image = image.shape[:1], image.ndim == 3 and image.is_cpu
        else:
            return None
        fits = is_image and channels[0] in (1, 3) and form.dtype in ("uint8", "float32")
        return form if fits else None

    @property
    def planar(self) -> bool:
        """Whether the channels come first."""
        return self.type in ("tensor", "tv_tensor")

    def wrap(self, pixels: Array) -> Any:
        """Turn an array that has this form's layout into its type. A tensor shares the memory."""
        if self.type == "array":
            return pixels
        if self.type == "pillow":
            is_grey = pixels.shape[2:] == (1,)
            return import_module("PIL.Image").fromarray(pixels[..., 0] if is_grey else pixels)
        tensor = import_module("torch").from_numpy(pixels)
        is_plain = self.type == "tensor"
        return tensor if is_plain else import_module("torchvision.tv_tensors").Image(tensor)
