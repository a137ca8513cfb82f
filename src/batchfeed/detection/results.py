"""Detections in COCO's results format."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchfeed.detection.boxes import convert_boxes, restore_boxes
from batchfeed.detection.inputs import (
    BoxLists,
    are_dicts,
    as_array,
    check_labels,
    from_torchvision,
    whole,
)


def coco_results(
    boxes: Any,
    labels: Any,
    scores: Any = None,
    image_ids: Any = None,
    category_ids: Any = None,
    *,
    valid: Any = None,
) -> list[dict[str, Any]]:
    """A batch of detections as the records that `json.dump` writes and pycocotools scores.

    With `collate.Torchvision()`, call `coco_results(outputs, targets, category_ids=...)`. That
    counts labels from 1, as those detectors do, and takes the boxes back to the original images.

    Args:
        boxes: (B, K, 4), or a list with an array for each image, in the original images' pixels.
        labels, scores: One for each box. Labels count from 0; negative ones mark padding.
        image_ids: The batch's `image_id`.
        category_ids: The category id of each label: the source's `category_ids`.
        valid: The batch's `valid`, if it has one. Images that only fill it up are left out.
    """
    if category_ids is None:
        raise TypeError("coco_results needs category_ids=source.category_ids")
    if are_dicts(boxes):
        targets = labels
        boxes, labels, scores, marks = from_torchvision(boxes, targets)
        boxes = list(map(_in_original_image, boxes, targets))
        valid = marks if valid is None else valid
        image_ids = [target["image_id"] for target in targets] if image_ids is None else image_ids
    elif scores is None or image_ids is None:
        raise TypeError("coco_results needs scores and image_ids")
    batch = BoxLists(boxes, labels, valid)
    categories = whole("category_ids", as_array("category_ids", category_ids))
    check_labels("labels", batch.labels, len(categories))
    # Ids are usually integers, but some data sets have strings.
    ids = image_ids.tolist() if hasattr(image_ids, "tolist") else image_ids
    ids = np.array([item.item() if hasattr(item, "item") else item for item in ids], object)
    columns = (
        batch.per_image("image_ids", ids)[batch.image],
        categories[batch.labels],
        convert_boxes(batch.boxes.astype(np.float64), "xyxy", "xywh"),
        batch.column("scores", scores).astype(np.float64),
    )
    return [
        {"image_id": image, "category_id": category, "bbox": box, "score": score}
        for image, category, box, score in zip(*(part.tolist() for part in columns), strict=True)
    ]


def _in_original_image(boxes: Any, target: Any) -> Any:
    if "transform" in target:
        return restore_boxes(boxes, target["transform"])
    return as_array("boxes", boxes).reshape(-1, 4) * as_array("im_scale", target.get("im_scale", 1))
