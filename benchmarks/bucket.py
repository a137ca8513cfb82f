"""An S3 server on loopback, near and far, for the benchmarks of remote data.

It needs SeaweedFS in build/, and HAProxy, which adds the latency. They keep to the cores that
`--threads` leaves, as a real store takes no CPU time from its clients. If it leaves none, they
compete with the loader.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from harness import HERE, Contender, options

sys.path.append(str(HERE.parent / "tests"))
from support import stores

# Over HTTP, the rules for content apply anew to each request of a connection.
_DELAYING = """
global
    nbthread 1
    maxconn 400
    tune.pipesize 1048576
listen far
    mode http
    log stdout format raw local0 info info
    log-format %B
    bind fd@{descriptor}
    option splice-response
    timeout connect 60s
    timeout client 60s
    timeout server 60s
    tcp-request inspect-delay {delay}ms
    tcp-request content accept if WAIT_END
    server near 127.0.0.1:{port}
"""


class Bucket(NamedTuple):
    s3: stores.Server
    far_port: int
    scratch: str  # a folder, which also holds batchfeed's cache

    def answers(self) -> list[int]:
        """The bytes of each answer from the far port so far."""
        return [int(n) for n in Path(self.scratch, "log").read_text().split("\n") if n.isdecimal()]


def bucket_options(description: str | None) -> argparse.ArgumentParser:
    parser = options(description)
    parser.add_argument("folder")
    parser.add_argument("--delay", type=int, default=30, help="in ms; default: %(default)s")
    parser.add_argument("--batch-size", type=int, default=64, help="default: %(default)s")
    parser.set_defaults(threads=1, turn=1)  # a server goes on while its client is paused
    return parser


def reader(name: str, path: str, port: int, batch_size: int, **more: Any) -> Contender:
    arguments = {"path": path, "storage_options": stores.options(port), "batch_size": batch_size}
    return Contender(name, "jobs/remote_batchfeed.py", arguments | more)


@contextmanager
def bucket(delay: int, threads: int, kept: Path | None = None) -> Iterator[Bucket]:
    if stores.weed() is None or shutil.which("haproxy") is None:
        raise SystemExit("run `make build/seaweedfs`, and install the package haproxy")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped too
    with (
        tempfile.TemporaryDirectory() as scratch,
        ExitStack() as servers,
        socket.create_server((stores.LOOPBACK, 0)) as far,
    ):
        os.environ["BATCHFEED_CACHE"] = f"{scratch}/cache"
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[threads:] or cores)  # which the servers inherit
        s3 = servers.enter_context(stores.seaweed(kept))
        settings = Path(scratch, "haproxy.cfg")
        settings.write_text(_DELAYING.format(descriptor=far.fileno(), delay=delay, port=s3.port))
        command = ["haproxy", "-f", str(settings)]
        log = servers.enter_context(Path(scratch, "log").open("w"))
        proxy = servers.enter_context(
            subprocess.Popen(command, stdout=log, pass_fds=[far.fileno()])
        )
        servers.callback(proxy.kill)
        os.sched_setaffinity(0, cores)
        yield Bucket(s3, far.getsockname()[1], scratch)
