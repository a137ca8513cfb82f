"""Whether ten times the data takes ten times the time: a first opening and one shuffled epoch.

The images are tiny, so that the time is that of listing, parsing, indexing and planning.
It is the CPU time of all threads, which other work on the machine hardly disturbs.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import machine
from PIL import Image

import batchfeed as bf

SIDE = 16
OBJECTS = 3  # in each image
PER_CLASS, PER_SHARD = 100, 500  # so classes and shards grow with the data
Opener = Callable[[], object]


def put(path: Path, content: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def copies(content: bytes, paths: list[Path]) -> None:
    """Most are hard links, which are quick to make."""
    for folder in {path.parent for path in paths}:
        folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        if number % 1000:
            os.link(paths[number - number % 1000], path)
        else:
            path.write_bytes(content)


def photo() -> bytes:
    pixels = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def numbered(folder: Path, count: int, extension: str) -> list[Path]:
    return [folder / f"{number:07}.{extension}" for number in range(count)]


def folder(root: Path, count: int) -> Opener:
    copies(photo(), [root / f"c{n // PER_CLASS:05}" / f"{n}.jpg" for n in range(count)])
    return lambda: bf.open(root)


def shards(root: Path, count: int, format: str) -> Opener:
    image = bf.Encoded(photo())
    samples = [{"image": image, "label": n // PER_CLASS} for n in range(count)]
    bf.writers.write_shards(samples, root, format, shards=-(-count // PER_SHARD))
    return lambda: bf.open(root)


def tfrecord(root: Path, count: int) -> Opener:
    return shards(root, count, "tfrecord")


def tar(root: Path, count: int) -> Opener:
    return shards(root, count, "tar")


def voc(root: Path, count: int) -> Opener:
    box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
    xml = f"<annotation>{size}{f'<object><name>cat</name>{box}</object>' * OBJECTS}</annotation>"
    copies(photo(), images := numbered(root / "JPEGImages", count, "jpg"))
    copies(xml.encode(), numbered(root / "Annotations", count, "xml"))
    put(root / "ImageSets/Main/train.txt", "\n".join(path.stem for path in images))
    return lambda: bf.sources.VOC(root)


def coco(root: Path, count: int) -> Opener:
    copies(photo(), images := numbered(root / "images", count, "jpg"))
    content = {
        "images": [
            {"id": n, "file_name": path.name, "height": SIDE, "width": SIDE}
            for n, path in enumerate(images)
        ],
        "annotations": [
            {"id": n, "image_id": n % count, "category_id": n // PER_CLASS, "bbox": [2, 2, 7, 7]}
            for n in range(OBJECTS * count)
        ],
        "categories": [{"id": n, "name": f"c{n}"} for n in range(OBJECTS * count // PER_CLASS + 1)],
    }
    path = put(root / "instances.json", json.dumps(content))
    return lambda: bf.sources.COCO(path, root / "images")


def yolo(root: Path, count: int) -> Opener:
    copies(photo(), numbered(root / "images/train", count, "jpg"))
    copies(b"0 0.5 0.5 0.4 0.4\n" * OBJECTS, numbered(root / "labels/train", count, "txt"))
    names = [f"c{n}" for n in range(count // PER_CLASS + 1)]
    put(root / "data.yaml", f"train: images/train\nnames: {names}")
    return lambda: bf.sources.YOLO(root, "train")


def table(root: Path, count: int) -> Opener:
    copies(photo(), images := numbered(root / "images", count, "jpg"))
    rows = "".join(f"{path.name},c{n // PER_CLASS}\n" for n, path in enumerate(images))
    path = put(root / "labels.csv", "image,label\n" + rows)
    return lambda: bf.sources.Table(path, root / "images")


def seconds(opener: Opener, count: int) -> tuple[float, float]:
    """CPU seconds of opening with an empty cache folder, and of an epoch."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BATCHFEED_CACHE"] = cache
        began = time.process_time()
        source = opener()
        opened = time.process_time()
        with bf.Loader(source, bf.ops.Resize((8, 8)), batch_size=100, shuffle=True) as loader:
            seen = sum(len(batch["image"]) for batch in loader)
        ended = time.process_time()
    if seen != count:
        raise SystemExit(f"{source} gave {seen} samples, not {count}")
    return opened - began, ended - opened


def measure(write: Callable[[Path, int], Opener], count: int, repeats: int) -> list[float]:
    with tempfile.TemporaryDirectory() as root:
        opener = write(Path(root), count)
        return np.min([seconds(opener, count) for _ in range(repeats)], axis=0).tolist()


def main() -> None:
    formats = {write.__name__: write for write in (folder, tfrecord, tar, voc, coco, yolo, table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000, help="in the smaller data set")
    parser.add_argument("--repeats", type=int, default=3, help="of which the fastest counts")
    parser.add_argument("--formats", nargs="+", choices=formats, default=list(formats))
    arguments = parser.parse_args()
    counts = arguments.samples, 10 * arguments.samples
    print(machine(), end="\n\n")
    print(
        "| Format | {:,} samples | {:,} samples | Ratio | Opening | Epoch |".format(*counts), end=""
    )
    print(f" Opening {counts[1]:,} |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.formats:
        few, many = (measure(formats[name], count, arguments.repeats) for count in counts)
        ratios = (sum(many) / sum(few), many[0] / few[0], many[1] / few[1])
        times = f"{sum(few):.3f} s | {sum(many):.3f} s"
        cells = [name, times, *(f"{ratio:.1f}" for ratio in ratios), f"{many[0]:.2f} s"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
