"""Tar shards read with `bf.samplers.Blocks` from an S3 server on loopback, beside a local copy.

python benchmarks/blocks.py FOLDER    # class folders of JPEGs; see bucket.py for what it needs
"""

from __future__ import annotations

import os
from functools import partial

from bucket import bucket, bucket_options, reader, stores
from harness import compare

import batchfeed as bf


def traffic(url: str, proxy: stores.Proxy, window: int, size: int, epochs: int = 2) -> None:
    """Print what a run asks of the server, from its opening on, and with an empty cache."""
    lengths: list[int] = []
    proxy.spoil = lambda seen, head, body: lengths.append(len(body))
    source = bf.open(url, storage_options=stores.options(proxy.port))
    sampler = bf.samplers.Blocks(window)
    with bf.Loader(source, batch_size=64, sampler=sampler, keys=("label",)) as loader:
        for epoch in range(epochs):
            for _ in loader:
                pass
            print(
                f"epoch {epoch}: {100 * len(lengths) / len(source):.2f} requests for 100 samples, "
                f"each byte fetched {sum(lengths) / size:.2f} times"
            )
            lengths.clear()


def main() -> None:
    parser = bucket_options(__doc__)
    parser.add_argument("--shards", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=700, help="in each; default: %(default)s")
    parser.add_argument("--window", type=int, default=2, help="default: %(default)s")
    settings = parser.parse_args()
    with bucket(settings.delay, settings.threads) as (s3, far_port, scratch):
        photos = bf.sources.ImageFolder(settings.folder)
        indices = [n % len(photos) for n in range(settings.shards * settings.samples)]
        local, url = f"{scratch}/shards", "s3://data/shards"
        repeated = bf.sources.Subset(photos, indices)
        paths = bf.writers.write_shards(repeated, local, "tar", shards=settings.shards)
        for path in paths:
            s3.fs.put_file(path, f"{url}/{os.path.basename(path)}")
        with stores.Proxy(far_port) as counting:
            traffic(url, counting, settings.window, sum(map(os.path.getsize, paths)))
        contender = partial(reader, batch_size=settings.batch_size, window=settings.window)
        contenders = [
            contender(f"S3, {settings.delay} ms", url, far_port),
            contender("local", local, s3.port),
        ]
        compare(contenders, settings)


if __name__ == "__main__":
    main()
