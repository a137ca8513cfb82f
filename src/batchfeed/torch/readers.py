"""Well-known data sets, read without their `__getitem__` so that nothing is decoded early."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchfeed.core.tensors import loaded_class
from batchfeed.torch.pictures import DeferredPicture

Load = Callable[[Any], tuple[Any, Any]]  # from an index to a picture and its target


def _has_code_of(dataset: Any, module: str, name: str) -> bool:
    """Whether it is of that class, or of a subclass such as ImageNet that keeps `__getitem__`."""
    kind = loaded_class(module, name)
    methods = ("__getitem__", "__getitems__", "__getattribute__")
    return isinstance(dataset, kind) and all(
        getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods
    )


def is_pillow_loader(function: Any) -> bool:
    """Whether it is torchvision's own way to open a file."""
    if function is None or (folder := sys.modules.get("torchvision.datasets.folder")) is None:
        return False
    uses_pillow = sys.modules["torchvision"].get_image_backend() == "PIL"
    return function is folder.pil_loader or (function is folder.default_loader and uses_pillow)


def deferred_file(load: Callable[[Any], Any], path: Any) -> Any:
    is_path = isinstance(path, (str, os.PathLike))
    return DeferredPicture(os.fsdecode(path), load) if is_path else load(path)


def _open_rgb(path: str) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        return image.convert("RGB")


def image_files_of(dataset: Any) -> Load | None:
    """If it is torchvision's or timm's folder of images, a function that gets a sample."""
    if _has_code_of(dataset, "torchvision.datasets.folder", "DatasetFolder"):
        is_known = is_pillow_loader(dataset.loader)
        return partial(_from_files, dataset, dataset.loader) if is_known else None
    if _has_code_of(dataset, "timm.data.dataset", "ImageDataset"):
        folder = loaded_class("timm.data.readers.reader_image_folder", "ReaderImageFolder")
        mode = getattr(dataset, "input_img_mode", None)
        has_more = dataset.load_bytes or getattr(dataset, "additional_features", None) is not None
        is_known = type(dataset.reader) is folder and mode == "RGB" and not has_more
        return partial(_from_files, dataset.reader, _open_rgb) if is_known else None
    return None


def tiny_images_of(dataset: Any) -> Load | None:
    """If it is MNIST, CIFAR or a subclass, a function that gets a sample from its arrays."""
    if _has_code_of(dataset, "torchvision.datasets.mnist", "MNIST"):
        images, targets = np.asarray(dataset.data)[..., None], np.asarray(dataset.targets)
        if images.dtype == np.uint8 and images.ndim == 4:
            return lambda index: (images[int(index)], int(targets[int(index)]))
    if _has_code_of(dataset, "torchvision.datasets.cifar", "CIFAR10"):
        images = dataset.data
        if type(images) is np.ndarray and images.dtype == np.uint8 and images.shape[3:] == (3,):
            return lambda index: (images[int(index)], dataset.targets[index])
    return None


def _from_files(holder: Any, load: Callable[[Any], Any], index: Any) -> tuple[Any, Any]:
    path, target = holder.samples[index]
    return DeferredPicture(os.fsdecode(path), load), target


@dataclass
class Labelled:
    """Stands in for a known data set of (image, target) pairs, and defers the transform."""

    load: Load
    defer: Callable[[Any], Any]
    target_transform: Callable[[Any], Any] | None
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image, target = self.load(index)
        image = self.defer(image)
        return image, target if self.target_transform is None else self.target_transform(target)


def hugging_face_transform(dataset: Any) -> Any:
    """The function that `with_transform` gave to one of Hugging Face's data sets, or None."""
    if not _has_code_of(dataset, "datasets.arrow_dataset", "Dataset"):
        return None
    form = dataset.format
    is_custom = form["type"] == "custom" and not form["output_all_columns"]
    return form["format_kwargs"].get("transform") if is_custom else None


class HuggingFaceRows:
    """Stands in for a Hugging Face data set, and calls `transform` on undecoded images."""

    def __init__(self, dataset: Any, transform: Callable[[Any], Any]) -> None:
        image, columns = loaded_class("datasets", "Image"), dataset.format["columns"]
        self._transform = transform
        self._features = {
            name: feature
            for name, feature in dataset.features.items()
            if type(feature) is image and feature.decode and name in columns
        }
        self._rows = dataset.with_format(None, columns)
        for name in self._features:
            self._rows = self._rows.cast_column(name, image(decode=False))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        (sample,) = self.__getitems__([int(index)])
        return sample

    def __getitems__(self, indices: Any) -> list[Any]:
        batch = self._rows[indices]
        for name, feature in self._features.items():
            batch[name] = [_stored_picture(feature, stored) for stored in batch[name]]
        batch = self._transform(batch)
        rows = range(len(batch[next(iter(batch))]))
        return [{name: column[row] for name, column in batch.items()} for row in rows]


def _stored_picture(feature: Any, stored: Any) -> Any:
    if stored is None:
        return None
    file = stored["bytes"] or stored["path"]
    if feature.mode not in (None, "RGB") or not (stored["bytes"] or os.path.isfile(file)):
        return feature.decode_example(stored)
    return DeferredPicture(file, lambda _: feature.decode_example(stored), bool(feature.mode), True)
