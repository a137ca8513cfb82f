"""COCOMeanAP beside pycocotools, on generated annotations in the manner of COCO's val2017.

Each side starts from the annotation file and the detector's arrays, and ends with the twelve
figures, which must agree. batchfeed gets letterboxed batches of 16; pycocotools gets its records
ready made.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import machine
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import batchfeed as bf

CLASSES, FOUND, SIZE = 80, 100, (480, 640)
LETTERBOX = np.float32([[0.5, 0, 0], [0, 0.5, 40], [0, 0, 1]])


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    sides = np.exp(rng.uniform(2, 5.5, (count, 1))) * rng.uniform(0.6, 1.6, (count, 2))
    return np.hstack([rng.uniform(0, SIZE[::-1] - sides), sides]).round(2)


def generate(images: int) -> tuple[dict, np.ndarray, np.ndarray, np.ndarray]:
    """The annotations, and boxes, labels and scores of which half lie near true objects."""
    rng, annotations, rows = np.random.default_rng(0), [], []
    frequencies = 1 / np.arange(1, CLASSES + 1)
    for image in range(images):
        true = random_boxes(rng, rng.geometric(1 / 7.4))
        classes = rng.choice(CLASSES, len(true) + FOUND, p=frequencies / frequencies.sum())
        for box, label in zip(true.tolist(), classes.tolist(), strict=False):
            named = {"id": len(annotations) + 1, "image_id": image, "category_id": label}
            shape = {"bbox": box, "area": 0.6 * box[2] * box[3]}
            annotations.append(named | shape | {"iscrowd": int(rng.random() < 0.012)})
        near, noise = rng.integers(len(true), size=FOUND // 2), rng.uniform(0, 0.4, (FOUND // 2, 1))
        misses = true[near] + np.tile(true[near, 2:], 2) * noise * rng.uniform(
            -1, 1, (len(near), 4)
        )
        scores = np.r_[1 - 2 * noise[:, 0], np.full(len(near), 0.4)] * rng.uniform(0.7, 1, FOUND)
        boxes = np.vstack([misses, random_boxes(rng, len(near))])
        rows.append((boxes, np.r_[classes[near], classes[-len(near) :]], scores.round(3)))
    boxes, labels, scores = map(np.array, zip(*rows, strict=True))
    boxes = bf.detection.convert_boxes(boxes, "xywh", "xyxy") * 0.5 + (0, 40, 0, 40)
    size = {"height": SIZE[0], "width": SIZE[1]}
    content = {
        "info": {},
        "images": [{"id": i, "file_name": "0.jpg", **size} for i in range(images)],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(CLASSES)],
        "annotations": annotations,
    }
    return content, boxes.astype(np.float32), labels, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    images = parser.parse_args().images
    content, *found = generate(images)
    steps = [
        (*(part[ids] for part in found), {"image_id": ids, "transform": [LETTERBOX] * len(ids)})
        for ids in np.split(np.arange(images), range(16, images, 16))
    ]
    records = [r for step in steps for r in bf.detection.coco_results(*step, range(CLASSES))]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "instances.json")).write_text(json.dumps(content))
        Path(folder, "0.jpg").touch()

        began = time.perf_counter()
        metric = bf.detection.COCOMeanAP("bbox", bf.sources.COCO(path, folder))
        for step in steps:
            metric.update(*step)
        ours, middle = metric.compute(), time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(path)
            theirs = COCOeval(truth, truth.loadRes(records), "bbox")
            theirs.evaluate()
            theirs.accumulate()
            theirs.summarize()
        seconds = {"batchfeed": middle - began, "pycocotools": time.perf_counter() - middle}

    print(f"{machine()}; {images} images with {FOUND} boxes each; AP {ours.mean:.4f}\n")
    print("| Scorer | Seconds | batchfeed is |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.2f} | {taken / seconds['batchfeed']:.1f}x |")
    difference = np.abs(ours.stats - theirs.stats).max()
    print(f"\nThe twelve figures differ by at most {difference:.0e}.")
    if difference > 1e-6:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
