"""The first batch from many remote tar shards whose counts are in a wids index.

python benchmarks/web_scale.py FOLDER                                       # 1,000 shards
python benchmarks/web_scale.py FOLDER --shards 100000 --samples 10000 --side 16 --ranks 8

The set is simulated: a web server on loopback gives one shard, made of the JPEGs in FOLDER, under
every name. `--side` shrinks the photos, to keep large shards small. The loader runs in a process
of its own, with an empty cache, and its time includes opening the set.
"""

from __future__ import annotations

import argparse
import io
import json
import multiprocessing
import os
import re
import tarfile
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import _usage, machine
from PIL import Image


def shard_of(folder: Path, samples: int, side: int | None) -> bytes:
    photos = [p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()][:200]
    for number, photo in enumerate(photos if side else ()):
        Image.open(io.BytesIO(photo)).resize((side, side)).save(small := io.BytesIO(), "JPEG")
        photos[number] = small.getvalue()
    with tarfile.open(fileobj=(shard := io.BytesIO()), mode="w") as tar:
        for number in range(samples):
            for ending, data in (("jpg", photos[number % len(photos)]), ("cls", b"7")):
                member = tarfile.TarInfo(f"{number:06}.{ending}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return shard.getvalue()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        name = "shard" if self.path.endswith(".tar") else self.path
        body = memoryview(self.server.files.get(name, b""))
        size, wanted = len(body), re.match(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        self.send_response(404 if not body else 206 if wanted else 200)
        if body and wanted:
            body = body[(start := int(wanted[1])) : int(wanted[2] or size) + 1]
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
        self.send_header("Content-Type", "text/html" if "." not in self.path else "binary/data")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.server.sent.append(len(body) * (self.command == "GET"))
        with suppress(ConnectionError):
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *arguments: Any) -> None:
        """The loader hangs up on what it was fetching ahead."""


def first_batch(url: str, ranks: int) -> tuple[int, float, float, float]:
    began = time.perf_counter()
    import batchfeed as bf

    source, sampler = bf.open(url), bf.samplers.Blocks()
    options = {"batch_size": 64, "shard": (0, ranks), "keys": ("image", "label")}
    with bf.Loader(source, bf.recipes.imagenet_train(), sampler=sampler, **options) as loader:
        next(iter(loader))
        return len(source), time.perf_counter() - began, *_usage()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shards", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=500, help="in each; default: %(default)s")
    parser.add_argument("--side", type=int, help="of the photos; default: as they are")
    parser.add_argument("--ranks", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--delay", type=float, default=30, help="in ms; default: %(default)s")
    settings = parser.parse_args()
    shard = shard_of(settings.folder, settings.samples, settings.side)
    names = [f"{number:06}.tar" for number in range(settings.shards)]
    shards = [{"url": name, "nsamples": settings.samples} for name in names]
    page = "".join(f'<a href="{name}">{name}</a>' for name in [*names, "index.json"]).encode()
    index = json.dumps({"wids_version": 1, "shardlist": shards}).encode()
    with Server(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as cache:
        files = {"shard": shard, "/": page, "/index.json": index}
        vars(server).update(files=files, delay=settings.delay / 1000, sent=(sent := list[int]()))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["BATCHFEED_CACHE"] = cache
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            url = f"http://127.0.0.1:{server.server_port}/"
            samples, seconds, cpu, megabytes = pool.apply(first_batch, (url, settings.ranks))
        server.shutdown()
    total = len(shard) * len(names)
    print(
        f"{machine()}; {samples:,} samples in {len(names):,} shards, {total / 1e9:,.0f} GB\n"
        f"first batch after {seconds:.1f} s ({cpu:.1f} s of CPU time), with {megabytes:.0f} MB, "
        f"{len(sent):,} requests "
        f"and {100 * sum(sent) / total:.3g}% of the bytes"
    )


if __name__ == "__main__":
    main()
