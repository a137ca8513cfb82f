"""Detection training batches with their targets, beside GluonCV; then the time of VOC scoring.

GluonCV needs MXNet, which runs on Python 3.11 at the latest: name such an interpreter with
--python when its environment is first made.
"""

from __future__ import annotations

import sys
import time

import numpy as np
from harness import Contender, compare, environment, options

import batchfeed as bf

GLUONCV = ["mxnet==1.9.1", "gluoncv==0.10.5.post0", "numpy<1.24", "opencv-python<4.9"]


def time_scoring(batch_size: int, images: int = 5000, detections: int = 100) -> None:
    """Half of the detections are near one of an image's 7 true boxes, of 20 classes."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 300, (images, 7, 2))
    truths = np.concatenate([corners, corners + rng.uniform(20, 200, corners.shape)], axis=2)
    true_labels = rng.integers(20, size=(images, 7))
    near = np.arange(images)[:, None], rng.integers(7, size=(images, detections))
    boxes = (truths[near] + rng.normal(0, 10, (images, detections, 4))).astype(np.float32)
    scores = rng.random((images, detections), np.float32)
    labels = np.where(scores > 0.5, true_labels[near], rng.integers(20, size=scores.shape))

    began = time.perf_counter()
    metric = bf.detection.VOCMeanAP()
    for first in range(0, images, batch_size):
        arrays = (boxes, labels, scores, truths, true_labels)
        metric.update(*(array[first : first + batch_size] for array in arrays))
    mean = metric.compute().mean
    print(
        f"mAP of {images:,} images with {detections} detections each, in batches of {batch_size}: "
        f"{time.perf_counter() - began:.2f} s (it is {mean:.3f})"
    )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("root", help="a VOCdevkit folder")
    parser.add_argument("--year", type=int, default=2012)
    parser.add_argument("--split", default="trainval")
    parser.add_argument("--recipe", choices=("c4", "fpn", "yolo"), default="c4")
    parser.add_argument("--batch-size", type=int, nargs="+", default=[4], help="one or several")
    parser.add_argument("--python", default=sys.executable, help="for GluonCV's environment")
    settings = parser.parse_args()
    arguments = {
        "root": settings.root,
        "splits": [(settings.year, settings.split)],
        "recipe": settings.recipe,
    }
    loaders = [("batchfeed", "jobs/detection_batchfeed.py", sys.executable, "")]
    if any(part in "GluonCV" for part in settings.only or [""]):
        python = environment("gluoncv", GLUONCV, settings.python)
        loaders.append(("GluonCV", "jobs/detection_gluoncv.py", python, "worker processes"))
    contenders = [
        Contender(f"{name}, batch {size},", script, arguments | {"batch_size": size}, python, note)
        for name, script, python, note in loaders
        for size in settings.batch_size
    ]
    compare(contenders, settings)
    print()
    for batch_size in (1, 16):
        time_scoring(batch_size)


if __name__ == "__main__":
    main()
