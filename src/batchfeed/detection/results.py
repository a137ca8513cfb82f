"""Detections in COCO's results format."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchfeed.detection.boxes import convert_boxes
from batchfeed.detection.inputs import Batch, as_array, check_labels, whole


def coco_results(
    boxes: Any, labels: Any, scores: Any, image_ids: Any, category_ids: Any, *, valid: Any = None
) -> list[dict[str, Any]]:
    """A batch of detections as the records that `json.dump` writes and pycocotools scores.

    Args:
        boxes: (B, K, 4), or a list with an array for each image, in the original images' pixels.
        labels, scores: One for each box. Labels count from 0; negative ones mark padding.
        image_ids: The batch's `image_id`.
        category_ids: The category id of each label: the source's `category_ids`.
        valid: The batch's `valid`, if it has one. Images that only fill it up are left out.
    """
    batch = Batch(boxes, labels, valid)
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
