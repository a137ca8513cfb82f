"""`yolo_train` beside Ultralytics' loader, and `lsj_train` beside torchvision's v2 transforms.

All read the same files: the photos of a COCO set, repeated under other names until they outnumber
the 128 that Ultralytics keeps decoded, with its objects as YOLO text or as COCO JSON. Crowds are
left out. Nothing is cached on either side beyond what each does by default.
"""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contender, compare, environment, options

JOBS = ("boxes", "polygons", "lsj")


def label_line(annotation: dict[str, Any], label: int, sides: tuple[int, int], job: str) -> str:
    """An object in several parts keeps the one with the most corners."""
    if job == "boxes":
        corner, extent = np.reshape(annotation["bbox"], (2, 2))
        points = np.array([corner + extent / 2, extent])
    else:
        points = np.reshape(max(annotation["segmentation"], key=len), (-1, 2))
    return " ".join([str(label), *(f"{n:.6f}" for n in (points / sides).clip(0, 1).ravel())])


def write_data(annotations: Path, photos: Path, count: int, folder: Path) -> None:
    """A YOLO set for each of its two jobs, and `coco.json` for the images of the first."""
    coco = json.loads(annotations.read_text())
    labels = {category["id"]: n for n, category in enumerate(coco["categories"])}
    names = [category["name"] for category in coco["categories"]]
    owned = defaultdict(list)
    for annotation in coco["annotations"]:
        if not annotation["iscrowd"]:
            owned[annotation["image_id"]].append(annotation)
    annotated = [image for image in coco["images"] if owned[image["id"]]]
    for job in JOBS[:2]:
        for part in ("images", "labels"):
            (folder / job / part / "train").mkdir(parents=True)
        layout = {"path": str(folder / job), "train": "images/train", "val": "images/train"}
        (folder / job / "data.yaml").write_text(json.dumps({**layout, "names": names}))
    images, objects = [], []
    for number in range(count):
        image = annotated[number % len(annotated)]
        own, sides = owned[image["id"]], (image["width"], image["height"])
        images.append({**image, "id": number, "file_name": f"{number}.jpg"})
        objects += [{**a, "id": len(objects) + n, "image_id": number} for n, a in enumerate(own)]
        for job in JOBS[:2]:
            link = folder / job / "images/train" / f"{number}.jpg"
            link.write_bytes((photos / image["file_name"]).read_bytes())
            lines = [label_line(a, labels[a["category_id"]], sides, job) for a in own]
            (folder / job / "labels/train" / f"{number}.txt").write_text("\n".join(lines))
    (folder / "coco.json").write_text(
        json.dumps({**coco, "images": images, "annotations": objects})
    )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("annotations", type=Path, help="a COCO file of instances")
    parser.add_argument("photos", type=Path, help="the folder of its images")
    parser.add_argument("--job", choices=JOBS, default="boxes")
    parser.add_argument("--images", type=int, default=1024, help="default: %(default)s")
    parser.add_argument("--batch-size", type=int, help="default: 16, or 4 for lsj")
    settings = parser.parse_args()
    python, job = environment("ultralytics", ["ultralytics", "pycocotools"]), settings.job
    with tempfile.TemporaryDirectory() as folder:
        write_data(settings.annotations, settings.photos, settings.images, Path(folder))
        batch_size = settings.batch_size or (4 if job == "lsj" else 16)
        shared = {"folder": folder, "job": job, "batch_size": batch_size}
        ours = "jobs/recipes_batchfeed.py"
        if job == "lsj":
            contenders = [
                Contender("batchfeed", ours, {**shared, "copy_paste": 0}, note="no CopyPaste"),
                Contender("batchfeed, CopyPaste,", ours, shared, note="the recipe's default"),
                Contender(
                    "torchvision", "jobs/recipes_torchvision.py", shared, python, "no CopyPaste"
                ),
            ]
        else:
            contenders = [
                Contender("batchfeed", ours, shared, note="collate.Ultralytics()"),
                Contender("Ultralytics", "jobs/recipes_ultralytics.py", shared, python, "defaults"),
            ]
        compare(contenders, settings)


if __name__ == "__main__":
    main()
