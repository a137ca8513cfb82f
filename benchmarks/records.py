"""Record files: JPEGs beside the same in a folder, tiny raw images beside tf.data, and the index.

python benchmarks/records.py photos FOLDER    # class folders of JPEGs
python benchmarks/records.py digits
python benchmarks/records.py index
"""

from __future__ import annotations

import argparse
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Contender, compare, environment, options

import batchfeed as bf

MAGIC = struct.pack("<I", 0xCED7230A)

# Run in a new interpreter, so that its memory is the index's alone.
OPENING = """
import os, sys, time, batchfeed as bf
def resident():
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    return [1024 * int(status[kind].split()[0]) for kind in ("RssAnon", "RssFile")]
bf.sources, bf.Loader  # imports them
before, began = resident(), time.perf_counter()
source = bf.sources.TFRecord(sys.argv[1] + "/*", "raw")
seconds, most = time.perf_counter() - began, 0
loader = bf.Loader(source, batch_size=512, shuffle=True, epochs=None, workers=0)
for _ in zip(range(int(sys.argv[3])), loader):
    most = max(most, len(os.listdir("/proc/self/fd")))
own, shared = ((now - then) / len(source) for now, then in zip(resident(), before))
print(f"| {sys.argv[2]} | {seconds:.3f} | {own:.1f} | {shared:.1f} | {most} |")
"""


def write_recordio(source: bf.sources.Source, path: Path) -> None:
    with path.open("wb") as file:
        for number, sample in enumerate(source):
            record = struct.pack("<IfQQ", 0, sample["label"], number, 0) + sample["image"].data
            words = np.frombuffer(record, "<u4", len(record) // 4)
            cuts = (4 * np.flatnonzero(words == 0xCED7230A)).tolist()
            flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
            for flag, start, stop in zip(flags, [-4, *cuts], [*cuts, len(record)], strict=True):
                part = record[start + 4 : stop]
                file.write(MAGIC + struct.pack("<I", flag << 29 | len(part)))
                file.write(part + bytes(-len(part) % 4))


def photos(scratch: Path, settings: argparse.Namespace) -> None:
    source = bf.sources.ImageFolder(settings.folder)
    paths = {"folder": settings.folder, "RecordIO": scratch / "photos.rec"}
    write_recordio(source, scratch / "photos.rec")
    for name, format in {"TFRecord": "tfrecord", "tar": "tar"}.items():
        for label, compression in {name: None, f"{name}, gzip": "gzip"}.items():
            paths[label] = scratch / label
            bf.writers.write_shards(source, paths[label], format, shards=4, compression=compression)
    job = "jobs/imagenet_batchfeed.py"
    contenders = [Contender(n, job, {"folder": str(p), "batch_size": 64}) for n, p in paths.items()]
    compare(contenders, settings)


def digits(scratch: Path, settings: argparse.Namespace) -> None:
    """60,000 images that compress about as well as handwritten digits."""
    rng = np.random.default_rng(0)
    ink = (rng.random((60_000, 28, 7, 1)) < 0.2).repeat(4, axis=2)
    images, labels = rng.integers(0, 256, ink.shape, np.uint8) * ink, rng.integers(0, 10, 60_000)
    contenders = []
    for suffix, compression in {"": "", ", gzip": "GZIP"}.items():
        path = str(scratch / f"digits{compression}.tfrecord")
        with bf.writers.TFRecordWriter(path, compression) as writer:
            for image, label in zip(images, labels, strict=True):
                sides = {"height": 28, "width": 28, "depth": 1}
                writer.write({"image_raw": image.tobytes(), "label": label, **sides})
        ours = {"folder": path, "batch_size": 128, "recipe": "digits"}
        theirs = {"path": path, "compression": compression}
        job, peer = "jobs/imagenet_batchfeed.py", "jobs/raw_records_tfdata.py"
        note = "batched parsing, a shuffle buffer of 10,000"
        contenders += [
            Contender(f"batchfeed{suffix}", job, ours),
            Contender(f"tf.data{suffix}", peer, theirs, environment("tfdata"), note),
        ]
    compare(contenders, settings)


def index(scratch: Path, settings: argparse.Namespace) -> None:
    """Two million records in 5,000 shards. This needs Linux."""
    with bf.writers.TFRecordWriter(scratch / "shards/0") as writer:
        for _ in range(400):
            writer.write(bytes(100))
    for number in range(1, 5000):
        os.link(scratch / "shards/0", scratch / f"shards/{number}")
    print("| Run | Seconds to open | Own bytes a record | Bytes of files | Most open files |")
    print("|---|--:|--:|--:|--:|", flush=True)
    for name, steps in {"first": 100, "again": 100, "two epochs": 8000}.items():
        command = [sys.executable, "-c", OPENING, scratch / "shards", name, str(steps)]
        subprocess.run(command, check=True)


def main() -> None:
    parser = options(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parts = {part.__name__: part for part in (photos, digits, index)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", nargs="?")
    settings = parser.parse_args()
    if settings.part == "photos" and settings.folder is None:
        parser.error("photos needs a folder")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BATCHFEED_CACHE"] = os.path.join(scratch, "cache")
        parts[settings.part](Path(scratch), settings)


if __name__ == "__main__":
    main()
