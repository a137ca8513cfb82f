"""Tar shards read with `bf.samplers.Blocks` from an S3 server on loopback, beside a local copy.

python benchmarks/blocks.py FOLDER    # class folders of JPEGs; see bucket.py for what it needs
"""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path

from bucket import Bucket, bucket, bucket_options, reader, stores
from harness import HERE, compare

import batchfeed as bf


def traffic(url: str, server: Bucket, window: int, size: int, epochs: int = 2) -> None:
    """Print what a run asks of the server, from its opening on, and with an empty cache."""
    source = bf.open(url, storage_options=stores.options(server.far_port))
    options = {"batch_size": 64, "sampler": bf.samplers.Blocks(window), "keys": ("image", "label")}
    with bf.Loader(source, bf.recipes.imagenet_train(), **options) as loader:
        samples = sum(len(labels) for _ in range(epochs) for _, labels in loader)
    answers = server.answers()
    print(
        f"{epochs} epochs: {100 * len(answers) / samples:.2f} requests for 100 samples, "
        f"each byte fetched {sum(answers) / size / epochs:.2f} times an epoch"
    )


def shards_of(folder: str, shards: int, samples: int) -> Path:
    """They are kept under build/, as is the server's copy."""
    kept = HERE.parent / "build" / f"shards-{Path(folder).name}-{shards}x{samples}"
    if not kept.exists():
        photos = bf.sources.ImageFolder(folder)
        repeated = bf.sources.Subset(photos, [n % len(photos) for n in range(shards * samples)])
        shutil.rmtree(partial_set := kept.with_name("shards-partial"), ignore_errors=True)
        bf.writers.write_shards(repeated, partial_set, "tar", shards=shards)
        partial_set.rename(kept)
    return kept


def main() -> None:
    parser = bucket_options(__doc__)
    parser.add_argument("--shards", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=700, help="in each; default: %(default)s")
    parser.add_argument("--window", type=int, default=2, help="default: %(default)s")
    parser.set_defaults(seconds=10)
    settings = parser.parse_args()
    local, url = shards_of(settings.folder, settings.shards, settings.samples), "s3://data/shards"
    (stored := local.with_name(f"{local.name}-s3")).mkdir(exist_ok=True)
    with bucket(settings.delay, settings.threads, stored) as server:
        s3, far_port, _ = server
        for path in local.iterdir():
            if not s3.fs.exists(f"{url}/{path.name}"):
                s3.fs.put_file(str(path), f"{url}/{path.name}")
        traffic(url, server, settings.window, sum(p.stat().st_size for p in local.iterdir()))
        contender = partial(reader, batch_size=settings.batch_size, window=settings.window)
        contenders = [
            contender(f"S3, {settings.delay} ms", url, far_port),
            contender("local", str(local), s3.port),
        ]
        compare(contenders, settings)


if __name__ == "__main__":
    main()
