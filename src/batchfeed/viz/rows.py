"""Taking a batch of any form apart into samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchfeed.core.kinds import FLOW, IMAGE, Kind, Kinds
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array, Sample
from batchfeed.detection.boxes import convert_boxes
from batchfeed.detection.inputs import are_dicts, widened


def as_array(value: Any) -> Array:
    """Convert an array, a tensor, an encoded file or a Pillow image to a NumPy array."""
    if getattr(value, "mode", None) in ("P", "CMYK"):
        value = value.convert("RGB")
    return widened(to_numpy(value))


def samples_of(
    batch: Any, keys: Sequence[str] | None, limit: int | None, kinds: Kinds
) -> list[Sample]:
    if isinstance(batch, Mapping):
        if {"img", "cls"} <= batch.keys():
            return _from_ultralytics(batch)[:limit]
        if {"pixel_values", "labels"} <= batch.keys() and are_dicts(batch["labels"]):
            return _from_detr(batch)[:limit]
        return _rows(batch, limit, kinds)
    if not isinstance(batch, (list, tuple)):
        return _rows({"image": batch}, limit, kinds)
    if not batch:
        return []
    if all(isinstance(item, Mapping) for item in batch):  # samples, or the splits of a step
        return [sample for item in batch for sample in _rows(item, limit, kinds)][:limit]
    if keys is not None:
        if len(keys) != len(batch):
            raise ValueError(f"keys has {len(keys)} names, but the batch has {len(batch)} fields")
        return _rows(dict(zip(keys, batch, strict=True)), limit, kinds)
    if not isinstance(batch[0], list) and _is_one(batch[0], IMAGE):
        if len(batch) == 2 and np.ndim(batch[1]) == 0:
            return [{"image": batch[0], "label": batch[1]}]
        return [{"image": image} for image in batch[:limit]]
    if len(batch) > 2:
        raise ValueError(f"pass keys= to name the {len(batch)} fields of this batch")
    if is_torchvisions(batch):
        return _from_torchvision(*batch)[:limit]
    names = ["image", *map(_name_of, batch[1:])]
    return _rows(dict(zip(names, batch, strict=True)), limit, kinds)


def _name_of(column: Any) -> str:
    """What the second field of a pair is, going by its shape."""
    shape = np.shape(column[0])
    if len(shape) < 2:
        return "label"
    return "boxes" if shape[1:] == (4,) else "mask"


def is_torchvisions(batch: Any) -> bool:
    """Whether this is a batch of `collate.Torchvision()`."""
    return isinstance(batch, (list, tuple)) and len(batch) == 2 and are_dicts(batch[1])


def _from_torchvision(images: Any, targets: Any) -> list[Sample]:
    samples = [{**target, "image": image} for image, target in zip(images, targets, strict=True)]
    for sample in samples:
        if "labels" in sample:
            sample["labels"] = as_array(sample["labels"]) - 1  # 0 is the background there
    return samples


def _from_ultralytics(batch: Mapping[str, Any]) -> list[Sample]:
    images, labels = as_array(batch["img"]), as_array(batch["cls"]).ravel()
    samples = [{"image": image} for image in images]
    if "bboxes" not in batch:
        return [sample | {"label": label} for sample, label in zip(samples, labels, strict=True)]
    (height, width), owners = images.shape[2:], as_array(batch["batch_idx"])
    boxes = as_array(batch["bboxes"])
    boxes = boxes * (width, height, width, height, -180 / np.pi)[: boxes.shape[1]]
    fields = {"labels": labels}
    if boxes.shape[1] == 5:
        fields["rotated_boxes"] = boxes
    else:
        fields["boxes"] = convert_boxes(boxes, "cxcywh", "xyxy")
    if "keypoints" in batch:
        fields["keypoints"] = as_array(batch["keypoints"]) * (width, height, 1)
    for row, sample in enumerate(samples):
        sample |= {name: values[owners == row] for name, values in fields.items()}
        if (masks := batch.get("masks")) is not None:
            masks, numbers = as_array(masks), np.arange(len(sample["labels"]))[:, None, None] + 1
            is_one_map = len(masks) != len(owners) or masks.max(initial=0) > 1
            sample["masks"] = masks[row] == numbers if is_one_map else masks[owners == row]
    return samples


def _from_detr(batch: Mapping[str, Any]) -> list[Sample]:
    samples = []
    for image, target in zip(batch["pixel_values"], batch["labels"], strict=True):
        size = as_array(target["size"]) if "size" in target else np.array(image.shape[1:])
        boxes = convert_boxes(as_array(target["boxes"]), "cxcywh", "xyxy") * np.tile(size[::-1], 2)
        own = {"image": image, "image_size": size, "boxes": boxes, "labels": target["class_labels"]}
        samples.append({**target, **own})
    return samples


def _is_one(value: Any, kind: Kind) -> bool:
    """Whether this is one picture, and not a batch of them."""
    if isinstance(value, (list, tuple)):
        return False
    if not hasattr(value, "shape"):  # still encoded, or Pillow's
        return True
    shape = tuple(value.shape)[kind.framed :]
    return len(shape) <= 2 or (len(shape) == 3 and min(shape[0], shape[2]) <= 4)


def _rows(batch: Mapping[str, Any], limit: int | None, kinds: Kinds) -> list[Sample]:
    lead = next((name for name in batch if kinds[name].coloured or kinds[name] == FLOW), None)
    if lead is None:
        raise ValueError(f"there is no image or video among the fields {list(batch)}")
    if _is_one(batch[lead], kinds[lead]) and np.ndim(batch.get("key", "")) == 0:
        return [dict(batch)]
    count = len(batch[lead])
    columns = {
        name: column
        for name, column in batch.items()
        if getattr(column, "ndim", isinstance(column, (list, tuple))) and len(column) == count
    }
    return [{name: column[row] for name, column in columns.items()} for row in range(count)[:limit]]
