"""Detections in COCO's results format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.detection.inputs import are_dicts, as_array, check_labels, whole
from batchfeed.detection.scored import FIELD_OF_KIND, ScoredBatch, detections, output_fields


def coco_results(
    boxes: Any,
    labels: Any,
    scores: Any = None,
    image_ids: Any = None,
    category_ids: Any = None,
    *,
    valid: Any = None,
    masks: Any = None,
    keypoints: Any = None,
    kind: str | None = None,
    original: bool = False,
) -> list[dict[str, Any]]:
    """A batch of detections as the records that `json.dump` writes and pycocotools scores.

    With a dict for each image, call `coco_results(outputs, batch, category_ids=...)`. Labels count
    as the batch's do, so from 1 for the targets of `collate.Torchvision()`.

    Args:
        boxes: (B, K, 4), or a list with an array for each image.
        labels, scores: One for each box. Negative labels mark padding.
        image_ids: The batch; detections are then mapped back to the original images. If they are
            in those coordinates already, its `image_id` is enough.
        category_ids: The category id of each label: the source's `category_ids`.
        valid: Which images count. By default the batch's `valid`.
        masks, keypoints, original: As for `COCOMeanAP.update`.
        kind: What the records hold: "bbox", "segm" or "keypoints". By default the masks or the
            keypoints if those are passed, and else the boxes.
    """
    if category_ids is None:
        raise TypeError("coco_results needs category_ids=source.category_ids")
    if kind is None:
        if masks is not None and keypoints is not None:
            raise TypeError("a record holds a mask or keypoints; say which with `kind`")
        kind = "segm" if masks is not None else "bbox" if keypoints is None else "keypoints"
    checks.choice("kind", kind, tuple(FIELD_OF_KIND))
    if are_dicts(boxes):
        targets = ScoredBatch(labels, valid)
        targets.fields |= {} if image_ids is None else {"image_id": image_ids}
    elif scores is None or image_ids is None:
        raise TypeError("coco_results needs scores and image_ids")
    else:
        is_batch = isinstance(image_ids, Mapping) or are_dicts(image_ids)
        targets = ScoredBatch(image_ids if is_batch else {"image_id": image_ids}, valid)
    if (ids := targets.per_image("image_id")) is None:
        raise ValueError("COCO's results need each image's id, but the batch has no 'image_id'")
    if "window" in targets.fields and "scene" in targets.fields:
        raise ValueError("these are windows of their images; pass what bf.inference.stitch gives")

    fields = output_fields(boxes, labels, scores, masks=masks, keypoints=keypoints)
    found, scores = detections(fields, kind, targets, original)
    rows, categories = found.rows, whole("category_ids", as_array("category_ids", category_ids))
    check_labels("labels", rows.labels, len(categories))
    # pycocotools would take a mask's area from a box beside it, so a record holds one shape.
    name, shapes = "bbox", found.boxes.tolist()
    if kind == "keypoints":
        name, shapes = kind, [points.ravel().tolist() for points in found.keypoints]
    elif kind == "segm":
        pairs = zip(found.regions, (found.sizes[image] for image in rows.image), strict=True)
        name = "segmentation"
        shapes = [{"size": list(size), "counts": region.counts(*size)} for region, size in pairs]
    images = rows.per_image("image_ids", np.array(ids, object))[rows.image]
    columns = images.tolist(), categories[rows.labels].tolist(), shapes, scores.tolist()
    return [
        {"image_id": image, "category_id": category, name: shape, "score": score}
        for image, category, shape, score in zip(*columns, strict=True)
    ]
