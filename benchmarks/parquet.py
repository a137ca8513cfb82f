"""ImageNet training from shuffled Parquet, beside the same photos as files and `datasets`.

The photos are repeated, each copy with other bytes, until the set has the size asked for. It is
written as most of the hub's sets are: row groups of 100, with Snappy and a dictionary page. It is
kept under build/. `--epoch` times a whole first epoch instead, with an empty cache, and as
many samples from files.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import HERE, Contender, _usage, compare, machine, options
from jobs.parquet_batchfeed import start

import batchfeed as bf

GROUP, SHARD = 100, 4400  # rows
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def numbered(files: list[bytes], row: int) -> bytes:
    """A photo with a comment at its end, as Parquet would store equal files only once."""
    file = files[row % len(files)]
    return file[:-2] + b"\xff\xfe\0\x0a%08d" % row + file[-2:]


def write_set(photos: bf.sources.ImageFolder, folder: Path, size: float, codec: str) -> None:
    files = [Path(photos.key(index)).read_bytes() for index in range(len(photos))]
    count = int(size * len(files) / sum(map(len, files))) // GROUP * GROUP
    label = {"names": photos.classes, "_type": "ClassLabel"}
    noted = json.dumps({"info": {"features": {"image": {"_type": "Image"}, "label": label}}})
    schema = pa.schema({"image": IMAGE, "label": pa.int64()}, {"huggingface": noted})
    folder.mkdir(parents=True)
    for number, first in enumerate(firsts := range(0, count, SHARD)):
        path = folder / f"train-{number:05}-of-{len(firsts):05}.parquet"
        with pq.ParquetWriter(path, schema, compression=codec) as writer:
            for row in range(first, min(first + SHARD, count), GROUP):
                rows = range(row, row + GROUP)
                images = [{"bytes": numbered(files, row)} for row in rows]
                labels = [photos.labels[row % len(files)] for row in rows]
                writer.write_table(pa.table({"image": images, "label": labels}, schema))


def first_epoch(path: str, count: int, threads: int) -> str:
    began = time.perf_counter()
    batches, seen = start(threads, path), 0
    while seen < count:
        seen += next(batches)
    rate, (cpu, megabytes) = seen / (time.perf_counter() - began), _usage()
    return (
        f"{seen:,} samples: {rate:,.0f}/s, {1000 * cpu / seen:.2f} CPU ms each, {megabytes:.0f} MB"
    )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder", help="class folders of JPEGs")
    parser.add_argument("--gigabytes", type=float, default=0.5, help="default: %(default)s")
    parser.add_argument("--codec", default="snappy", help="default: %(default)s")
    parser.add_argument("--epoch", action="store_true")
    settings = parser.parse_args()
    kept = HERE.parent / "build" / f"parquet-{settings.codec}-{settings.gigabytes:g}"
    tables, os.environ["BATCHFEED_CACHE"] = kept / "set", str(kept / "cache")
    if not tables.exists():
        shutil.rmtree(kept, ignore_errors=True)
        photos = bf.sources.ImageFolder(settings.folder)
        write_set(photos, kept / "partial" / "data", settings.gigabytes * 1e9, settings.codec)
        (kept / "partial").rename(tables)
    if settings.epoch:
        print(machine())
        count, paths = len(bf.open(tables)), {"Parquet": str(tables), "files": settings.folder}
        for name, path in [*paths.items()] * settings.rounds:
            with tempfile.TemporaryDirectory(dir=kept) as cache:
                os.environ["BATCHFEED_CACHE"] = cache
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    print(f"{name}: {pool.apply(first_epoch, (path, count, settings.threads))}")
        return
    began, source = time.perf_counter(), bf.open(tables)
    for index in source.blocks[:-1]:
        source[index]
    print(f"opening, and reading from every row group: {time.perf_counter() - began:.1f} s")
    ours = "jobs/parquet_batchfeed.py"
    peer = {"pattern": str(tables / "data/*"), "cache": str(kept / "datasets")}
    contenders = [
        Contender("batchfeed, Parquet", ours, {"path": str(tables)}),
        Contender("batchfeed, files", ours, {"path": settings.folder}),
        Contender("datasets", "jobs/parquet_datasets.py", peer, note="after converting to Arrow"),
    ]
    compare(contenders, settings)


if __name__ == "__main__":
    main()
