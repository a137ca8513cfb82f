import json

import numpy as np
import pytest

import batchfeed as bf
from batchfeed.detection import coco_results


def test_pycocotools_scores_the_results(tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    objects = [(42, 18, [10, 20, 30, 40]), (42, 3, [0, 0, 8, 8]), (7, 3, [5, 5, 50, 60])]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": 7}, {"id": 42}],
        "categories": [{"id": 3}, {"id": 18}],
        "annotations": [
            {"id": i, "image_id": image, "category_id": kind, "bbox": box, "area": 64, "iscrowd": 0}
            for i, (image, kind, box) in enumerate(objects, 1)
        ],
    }
    truth.createIndex()
    boxes = np.array([[[10, 20, 40, 60], [0, 0, 8, 8]], [[5, 5, 55, 65], [-1] * 4]], np.float32)
    labels, scores = np.array([[1, 0], [0, -1]]), np.full((2, 2), 0.5, np.float16)
    results = coco_results(boxes, labels, scores, np.array([42, 7]), np.array([3, 18]))
    assert [(r["image_id"], r["category_id"], r["bbox"]) for r in results] == objects

    (tmp_path / "results.json").write_text(json.dumps(results))
    scoring = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_lists_string_ids_and_padded_images():
    box = [[1, 2, 4, 8]]
    results = coco_results(
        [[], box, box], [[], [0], [0]], [[], [1], [1]], ["a", "b", "a"], [9], valid=[1, 1, 0]
    )
    assert results == [{"image_id": "b", "category_id": 9, "bbox": [1, 2, 3, 6], "score": 1}]


def test_bad_arguments():
    with pytest.raises(ValueError, match="count from 1: subtract 1"):
        coco_results([[[0, 0, 1, 1]]], [[1]], [[1]], [5], [9])
    with pytest.raises(ValueError, match="image_ids must have one value for each of 1 images"):
        coco_results([[[0, 0, 1, 1]]], [[0]], [[1]], [5, 6], [9])


@pytest.mark.parametrize(
    "chain",
    [[], bf.recipes.faster_rcnn_eval(90, 200), [bf.ops.Letterbox(50)], bf.recipes.yolo3_eval(32)],
)
def test_torchvision_s_targets_score_as_the_truth(chain):
    boxes = [np.float32([[5, 8, 30, 35], [20, 2, 50, 20]]), np.zeros((0, 4), np.float32)]
    source = bf.sources.Arrays(
        image=np.zeros((3, 40, 60, 3), np.uint8),
        boxes=[*boxes, boxes[0][:1]],
        labels=[np.array([0, 1]), np.zeros(0, int), np.array([1])],
        image_id=np.array([7, 8, 9]),
    )
    metric, results = bf.detection.VOCMeanAP(classes=["a", "b"]), []
    for rank in range(2):  # the second one's last row only fills its batch
        options = {"shard": (rank, 2), "collate": bf.collate.Torchvision()}
        for _, targets in bf.Loader(source, chain, batch_size=2, **options):
            metric.update(targets, targets)
            results += coco_results(targets, targets, category_ids=[3, 18])
    assert metric.compute().per_class.tolist() == [1, 1]
    assert [(r["image_id"], r["category_id"]) for r in results] == [(7, 3), (7, 18), (9, 18)]
    expected = [[5, 8, 25, 27], [20, 2, 30, 18], [5, 8, 25, 27]]
    assert np.allclose([r["bbox"] for r in results], expected, atol=1e-3)


def test_a_detector_s_dicts_need_their_targets():
    outputs = [{"boxes": [[0, 0, 1, 1]], "labels": [1], "scores": [0.25]}]
    (result,) = coco_results(outputs, [{"image_id": 5}], category_ids=[9])
    assert result == {"image_id": 5, "category_id": 9, "bbox": [0, 0, 1, 1], "score": 0.25}
    with pytest.raises(TypeError, match="targets as the second argument"):
        coco_results(outputs, [[1]], category_ids=[9])
