"""Tar shards read with `bf.samplers.Blocks` from an S3 server on loopback, beside a local copy.

python benchmarks/blocks.py FOLDER    # class folders of JPEGs; needs SeaweedFS in build/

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
    proxy.spoil = lambda seen, head, body: None


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder")
    parser.add_argument("--delay", type=float, default=30, help="in ms; default: %(default)s")
    parser.add_argument("--shards", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=700, help="in each; default: %(default)s")
    parser.add_argument("--window", type=int, default=2, help="default: %(default)s")
    settings = parser.parse_args()
    if stores.weed() is None:
        raise SystemExit("SeaweedFS is not installed; run `make build/seaweedfs`")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the server is stopped too
    with (
        tempfile.TemporaryDirectory() as scratch,
        stores.seaweed() as s3,
        stores.Proxy(s3.port, settings.delay / 1000) as far,
    ):
        os.environ["BATCHFEED_CACHE"] = f"{scratch}/cache"
        photos = bf.sources.ImageFolder(settings.folder)
        indices = [n % len(photos) for n in range(settings.shards * settings.samples)]
        local, url = f"{scratch}/shards", "s3://data/shards"
        repeated = bf.sources.Subset(photos, indices)
        paths = bf.writers.write_shards(repeated, local, "tar", shards=settings.shards)
        for path in paths:
            s3.fs.put_file(path, f"{url}/{os.path.basename(path)}")
        traffic(url, far, settings.window, sum(map(os.path.getsize, paths)))

        def contender(name: str, path: str, port: int) -> Contender:
            arguments = {"path": path, "batch_size": 64, "window": settings.window}
            arguments["storage_options"] = stores.options(port)
            return Contender(name, "jobs/blocks_batchfeed.py", arguments)

        contenders = [
            contender(f"S3, {settings.delay:g} ms", url, far.port),
            contender("S3, no proxy", url, s3.port),
            contender("local", local, s3.port),
        ]
        compare(contenders, settings)


if __name__ == "__main__":
    main()
