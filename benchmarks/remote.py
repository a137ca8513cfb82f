"""JPEG records from an S3 server on loopback, with and without latency, beside a local copy.

python benchmarks/remote.py FOLDER    # class folders of JPEGs; see bucket.py for what it needs
"""

from __future__ import annotations

from functools import partial

from bucket import bucket, bucket_options, reader, stores
from harness import compare

import batchfeed as bf


def main() -> None:
    settings = bucket_options(__doc__).parse_args()
    with bucket(settings.delay, settings.threads) as (s3, far_port, scratch):
        # Repeats keep a batch's records apart, as in a real set, so each is a request.
        photos = bf.sources.ImageFolder(settings.folder)
        repeated = bf.sources.Concat([photos] * -(-2000 // len(photos)))
        bf.writers.write_shards(repeated, local := f"{scratch}/shards", shards=4)
        url = s3.upload(local, "s3://data/shards")
        source = bf.open(url, storage_options=stores.options(s3.port))
        for _ in bf.Loader(source, batch_size=64, keys=("label",), cache=bf.Cache(disk="50GB")):
            pass
        contender = partial(reader, batch_size=settings.batch_size)
        contenders = [
            contender(f"S3, {settings.delay} ms", url, far_port),
            contender("S3, no proxy", url, s3.port),
            contender("S3, cached", url, far_port, disk="50GB"),
            contender("local", local, s3.port),
        ]
        compare(contenders, settings)


if __name__ == "__main__":
    main()
