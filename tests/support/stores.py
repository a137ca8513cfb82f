"""A real S3 server on loopback, and a proxy that delays and spoils its answers."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

LOOPBACK = "127.0.0.1"
# Each team may read only its own bucket. Anybody may read and list "public".
IDENTITIES = {
    "admin": ["Admin", "Read", "Write", "List"],
    "red": ["Read:red", "List:red"],
    "blue": ["Read:blue", "List:blue"],
}


def weed():
    """SeaweedFS's program, or None."""
    return shutil.which("weed", path=Path(__file__).parents[2] / "build/seaweedfs/bin")


def options(port, who="admin"):
    return {"key": who, "secret": f"{who}-secret", "endpoint_url": f"http://{LOOPBACK}:{port}"}


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


class Server(NamedTuple):
    port: int
    fs: object

    def upload(self, folder, url):
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        self.fs.pipe({f"{url}/{path.relative_to(folder)}": path.read_bytes() for path in files})
        return url


@contextmanager
def seaweed(kept=None):
    """With the buckets data, public, red and blue. Their content stays in the folder `kept`."""
    import s3fs

    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
    names = [f"{p}.port{g}" for p in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    people = [
        {"name": n, "credentials": [{"accessKey": n, "secretKey": f"{n}-secret"}], "actions": may}
        for n, may in IDENTITIES.items()
    ]
    people.append({"name": "anonymous", "actions": ["Read:public", "List:public"]})
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        Path(folder, "s3.json").write_text(json.dumps({"identities": people}))
        flags = ports | {
            "dir": kept or folder,
            **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), LOOPBACK),
            "master.telemetry": "false",
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "50ms",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": f"{folder}/s3.sock",
            "filer.localSocket": f"{folder}/filer.sock",
        }
        command = [weed(), "server", *(f"-{name}={value}" for name, value in flags.items())]
        settings = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        server = subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 120
            while not listens(ports["s3.port"]):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start: {Path(log.name).read_text()}")
                time.sleep(0.1)
            fs = s3fs.S3FileSystem(**options(ports["s3.port"]), use_listings_cache=False)
            for bucket in ("data", "public", "red", "blue"):
                with suppress(FileExistsError):
                    fs.call_s3("create_bucket", Bucket=bucket)
            while not _stores(fs):
                assert time.monotonic() < deadline, "SeaweedFS stores nothing"
            yield Server(ports["s3.port"], fs)
        finally:
            server.kill()
            server.wait()
            for port in ports.values():
                for socket_file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    socket_file.unlink()


def _stores(fs):
    with suppress(OSError):
        return fs.pipe_file("data/first", bytes(4096))
    return False


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Seen(NamedTuple):
    method: str
    target: str
    head: str

    @property
    def is_data(self):
        return self.method == "GET" and "list-type" not in self.target

    @property
    def start(self):
        found = re.search(r"range: bytes=([0-9]+)-", self.head, re.I)
        return int(found[1]) if found else 0


def with_length(head, body):
    return re.sub(rb"(?i)content-length: [0-9]+", b"Content-Length: %d" % len(body), head) + body


def refusal(status, code):
    body = f"<Error><Code>{code}</Code><Message>Not now.</Message></Error>".encode()
    return with_length(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status, body)


class Proxy:
    """`spoil(seen, head, body)` may give other bytes to answer with, and the connection is cut.

    `rewrite(request)` gives the bytes that the server gets. With `tls`, the proxy speaks HTTPS.
    """

    def __init__(self, upstream, delay=0.0, tls=None):
        self.upstream, self.delay, self._tls = upstream, delay, tls
        self.spoil = lambda seen, head, body: None
        self.rewrite = lambda request: request
        self.seen = []
        self.waiting = self.most_waiting = 0
        self._socket = socket.create_server((LOOPBACK, 0), backlog=1024)
        self.port = self._socket.getsockname()[1]
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()

    @property
    def data_requests(self):
        return [seen for seen in self.seen if seen.is_data]

    async def _serve(self):
        server = await asyncio.start_server(
            self._connection, sock=self._socket, backlog=1024, ssl=self._tls
        )
        await self._stop.wait()
        server.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _connection(self, reader, writer):
        with ExitStack() as stack, suppress(OSError, EOFError, asyncio.CancelledError):
            stack.callback(writer.close)
            answers, requests = await asyncio.open_connection(LOOPBACK, self.upstream)
            stack.callback(requests.close)
            spoilt = None
            while spoilt is None:
                request = await reader.readuntil(b"\r\n\r\n")
                self.seen.append(seen := Seen(*request.decode().split(" ", 2)))
                self.waiting += 1
                self.most_waiting = max(self.most_waiting, self.waiting)
                await asyncio.sleep(self.delay)
                self.waiting -= 1
                requests.write(self.rewrite(request))
                head = await answers.readuntil(b"\r\n\r\n")
                if seen.method == "HEAD":
                    body = b""
                elif length := re.search(rb"(?i)content-length: ([0-9]+)", head):
                    body = await answers.readexactly(int(length[1]))
                else:
                    body = b""
                    while not body.endswith(b"0\r\n\r\n"):  # the last of its chunks
                        body += await answers.readuntil(b"\n")
                spoilt = self.spoil(seen, head, body)
                writer.write(head + body if spoilt is None else spoilt)
                await writer.drain()
                if head.startswith(b"HTTP/1.0"):  # which serves one request
                    break
