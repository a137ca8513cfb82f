"""JPEG records from an S3 server on loopback, with and without latency, beside a local copy.

python benchmarks/remote.py FOLDER    # class folders of JPEGs; needs SeaweedFS in build/

The server and the proxy that delays it run on this machine, and take CPU time from the loader.
"""

from __future__ import annotations

import os
import signal
import sys
import tempfile

from harness import HERE, Contender, compare, options

import batchfeed as bf

sys.path.append(str(HERE.parent / "tests"))
from support import stores


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder")
    parser.add_argument("--delay", type=float, default=30, help="in ms; default: %(default)s")
    parser.add_argument("--batch-size", type=int, default=64, help="default: %(default)s")
    settings = parser.parse_args()
    if stores.weed() is None:
        raise SystemExit("SeaweedFS is not installed; run `make build/seaweedfs`")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the server is stopped too
    with (
        tempfile.TemporaryDirectory() as scratch,
        stores.seaweed() as s3,
        stores.Proxy(s3.port) as near,
        stores.Proxy(s3.port, settings.delay / 1000) as far,
    ):
        os.environ["BATCHFEED_CACHE"] = f"{scratch}/cache"
        # Repeats keep a batch's records apart, as in a real set, so each is a request.
        photos = bf.sources.ImageFolder(settings.folder)
        repeated = bf.sources.Concat([photos] * -(-2000 // len(photos)))
        bf.writers.write_shards(repeated, local := f"{scratch}/shards", shards=4)
        url = s3.upload(local, "s3://data/shards")

        def contender(name: str, path: str, port: int, disk: str | None = None) -> Contender:
            arguments = {"path": path, "batch_size": settings.batch_size, "disk": disk}
            arguments["storage_options"] = stores.options(port)
            return Contender(name, "jobs/remote_batchfeed.py", arguments)

        source = bf.open(url, storage_options=stores.options(s3.port))
        for _ in bf.Loader(source, batch_size=64, keys=("label",), cache=bf.Cache(disk="50GB")):
            pass
        delayed = f"S3, {settings.delay:g} ms"
        contenders = [
            contender(delayed, url, far.port),
            contender("S3, no delay", url, near.port),
            contender("S3, no proxy", url, s3.port),
            contender("S3, cached", url, far.port, "50GB"),
            contender("local", local, s3.port),
        ]
        compare(contenders, settings)


if __name__ == "__main__":
    main()
