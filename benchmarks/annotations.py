"""Opening an annotation file the size of COCO train2017: batchfeed beside pycocotools.

The file is generated, with about as many polygon vertices as the real one. Each opening runs in
a new process, whose time and memory are reported. The first must parse; later ones reopen.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import machine

HEIGHT, WIDTH = 480, 640
CROWDS = 0.012  # the share of objects that are run lengths


def outline(rng: np.random.Generator) -> str:
    """The JSON members that say where an object is."""
    centre, radius = rng.uniform(100, 380, 2), rng.uniform(4, 100, 2)
    box = [*(centre - radius), *(2 * radius)]
    if is_crowd := rng.random() < CROWDS:
        cuts = np.sort(rng.choice(HEIGHT * WIDTH, 800, replace=False))
        counts = np.diff(cuts, prepend=0, append=HEIGHT * WIDTH).tolist()
        shape: object = {"counts": counts, "size": [HEIGHT, WIDTH]}
    else:
        angles = np.sort(rng.uniform(0, 2 * np.pi, (rng.integers(6, 43), 1)), axis=0)
        points = centre + radius * np.hstack([np.cos(angles), np.sin(angles)])
        shape = [points.round(2).ravel().tolist()]
    members = {"segmentation": shape, "area": box[2] * box[3], "iscrowd": int(is_crowd)}
    return json.dumps(members | {"bbox": np.round(box, 2).tolist()}, separators=(",", ":"))[1:-1]


def generate(path: Path, images: int, objects: int) -> None:
    from PIL import Image

    rng = np.random.default_rng(0)
    outlines = [outline(rng) for _ in range(5000)]
    entries = [
        {"id": 5 * i, "file_name": f"{5 * i:012}.jpg", "height": HEIGHT, "width": WIDTH}
        for i in range(images)
    ]
    Image.new("RGB", (WIDTH, HEIGHT)).save(path.with_name(entries[0]["file_name"]))
    categories = [{"id": i, "name": f"class {i}"} for i in range(1, 81)]
    with path.open("w") as file:
        file.write(json.dumps({"images": entries, "categories": categories})[:-1])
        for i, image in enumerate(rng.integers(0, images, objects).tolist()):
            file.write("," if i else ',"annotations":[')
            members = f'"image_id":{5 * image},"category_id":{1 + i % 80},"id":{i}'
            file.write(f"{{{outlines[i % len(outlines)]},{members}}}")
        file.write("]}")


def megabytes(name: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[name].split()[0]) * 1024 / 1e6


def turn(reader: str, path: Path) -> None:
    """Open the file, then fetch the masks of 300 images."""
    began = time.perf_counter()
    if reader == "pycocotools":
        from pycocotools.coco import COCO

        coco = COCO(path)

        def masks(index: int) -> object:
            return np.array([coco.annToMask(one) for one in coco.imgToAnns[5 * index]])
    else:
        import batchfeed as bf
        from batchfeed.core.executor import Executor

        source = bf.sources.COCO(path, path.parent)

        def masks(index: int) -> object:
            return source.read(np.array([index]), frozenset({"masks"}), Executor())

    figures = [time.perf_counter() - began, megabytes("VmRSS"), megabytes("VmHWM")]
    began = time.perf_counter()
    for index in range(300):
        masks(index)
    print(json.dumps([*figures, (time.perf_counter() - began) / 300 * 1000]), flush=True)
    os._exit(0)  # freeing millions of objects takes seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=118_000, help="default: %(default)s")
    parser.add_argument("--objects", type=int, default=860_000, help="default: %(default)s")
    parser.add_argument("--turn", nargs=2, help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.turn:
        return turn(settings.turn[0], Path(settings.turn[1]))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "instances.json")
        generate(path, settings.images, settings.objects)
        print(f"{machine()}; {settings.images:,} images, {settings.objects:,} objects, ", end="")
        print(f"{path.stat().st_size / 1e6:.0f} MB; times include the import\n")
        print("| Reader | Seconds | Resident MB afterwards | Peak MB | ms for an image's masks |")
        print("|---|--:|--:|--:|--:|")
        turns = {"batchfeed, first time": 1, "batchfeed, again": 5, "pycocotools": 1}
        for reader, count in turns.items():
            command = [sys.executable, __file__, "--turn", reader, path]
            environment = os.environ | {"BATCHFEED_CACHE": str(Path(scratch, "cache"))}
            runs = [subprocess.check_output(command, env=environment) for _ in range(count)]
            figures = zip(*(json.loads(run.splitlines()[-1]) for run in runs), strict=True)
            seconds, held, peak, drawing = map(statistics.median, figures)
            print(f"| {reader} | {seconds:.2f} | {held:,.0f} | {peak:,.0f} | {drawing:.2f} |")
    return None


if __name__ == "__main__":
    main()
