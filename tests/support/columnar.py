"""Parquet, MDS, LMDB and CIFAR files for tests."""

import bz2
import gzip
import hashlib
import json
import pickle
from pathlib import Path

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support import pages
from support.images import encode, noise

NAMES = ["cat", "ant", "bee"]


def jpegs(count, height=24, width=32):
    return [encode(noise(height, width, seed=seed), quality=95) for seed in range(count)]


def table(files, labels=None, features=None, **columns):
    """As `datasets` lays out images and class labels."""
    labels = [row % 3 for row in range(len(files))] if labels is None else labels
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    images = pa.array([file and {"bytes": file, "path": None} for file in files], kind)
    noted = {"image": {"_type": "Image"}, "label": {"names": NAMES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": noted | (features or {})}})}
    return pa.table({"image": images, "label": labels, **columns}, metadata=metadata)


def write(path, rows, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.table(rows), path, **options)
    return path


def write_lmdb(path, entries, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with lmdb.open(str(path), map_size=1 << 26, sync=False, **options) as base:
        for part in (list(entries.items())[::2], list(entries.items())[1::2]):
            with base.begin(write=True) as change:
                for key, value in part:
                    change.put(key.encode(), value)
    return path


def write_mds(folder, encodings, samples, per_shard=4, compression=None):
    """As `streaming.MDSWriter` does, which needs an older NumPy. Values are bytes already."""
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(encodings)
    sizes = [{"int": 8, "uint8": 1, "float32": 4}.get(encodings[name]) for name in names]
    config = {
        "column_encodings": [encodings[name] for name in names],
        "column_names": names,
        "column_sizes": sizes,
        "compression": compression,
        "format": "mds",
        "version": 2,
    }

    def entry(name, data):
        hashes = {"sha1": hashlib.sha1(data).hexdigest()}
        return {"basename": name, "bytes": len(data), "hashes": hashes}

    def packed(one):
        varying = [len(one[name]) for name, size in zip(names, sizes, strict=True) if not size]
        return np.uint32(varying).tobytes() + b"".join(one[name] for name in names)

    shards, text = [], json.dumps(config).encode()
    for number, start in enumerate(range(0, len(samples), per_shard)):
        rows = list(map(packed, samples[start : start + per_shard]))
        offsets = np.cumsum([8 + 4 * len(rows) + len(text), *map(len, rows)])
        data = np.uint32([len(rows), *offsets]).tobytes() + text + b"".join(rows)
        name = f"shard.{number:05}.mds"
        shard = config | {"samples": len(rows), "raw_data": entry(name, data), "zip_data": None}
        if compression:
            codec = compression.partition(":")[0]
            pack = {"gz": gzip.compress, "bz2": bz2.compress}.get(codec)
            data = pack(data) if pack else pa.compress(data, codec, asbytes=True)
            shard["zip_data"] = entry(name := f"{name}.{codec}", data)
        (folder / name).write_bytes(data)
        shards.append(shard)
    (folder / "index.json").write_text(json.dumps({"shards": shards, "version": 2}))
    return folder


def page():
    """What the manual's page on these formats opens."""
    given = pages.photos()
    files = jpegs(12, 48, 64)
    for split in ("train", "validation"):
        write(f"pets/data/{split}-00000-of-00001.parquet", table(files))
    objects = [{"bbox": [[4.0, 6.0, 20.0, 10.0]], "category": [1]}] * len(files)
    write("signs/train.parquet", {"image": files, "objects": objects})
    write(
        "scenes.parquet",
        {"photo": files, "drawing": [encode(noise(48, 64)[..., 0] % 3, "PNG")] * 12},
    )
    rows = [{"image": file, "label": np.int64(1).tobytes()} for file in files]
    write_mds(Path("shards/train"), {"image": "jpeg", "label": "int"}, rows)
    for scene in ("bedroom", "tower"):
        write_lmdb(f"lsun/{scene}_train_lmdb", {f"{n:040x}": f for n, f in enumerate(files)})
    Path("data/cifar-10-batches-py").mkdir(parents=True)
    batch = {"data": np.zeros((2, 3072), np.uint8), "labels": [0, 1]}
    Path("data/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(batch))
    return given
