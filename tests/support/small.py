"""Files of the small data sets, and a server that publishes them."""

import gzip
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import batchfeed as bf


def fashion_folder():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    return folder


def digits(count, side=28, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 256, (count, side, side), np.uint8), np.arange(count) * 7 % 10


def idx(array, code=8, dtype="u1"):
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(dtype).tobytes()


def write_mnist(folder, images, labels, prefix="train", suffix=".gz", joint="-"):
    """Returns the two paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for part, array in (("images", images), ("labels", labels)):
        paths.append(folder / f"{prefix}-{part}{joint}idx{array.ndim}-ubyte{suffix}")
        paths[-1].write_bytes(gzip.compress(idx(array), 1) if suffix else idx(array))
    return paths


def whole(source):
    """All images and labels, as a loader gives them."""
    return bf.Loader(source, batch_size=len(source), keys=("image", "label"), workers=0).peek()


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.requests.append(name)
        answers = self.server.answers.get(name, [404])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if callable(answer):
            answer(self)
        elif isinstance(answer, int):
            self.send_error(answer)
        else:
            self.send_body(answer, len(answer))

    def send_body(self, body, length):
        self.send_response(200)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def publisher():
    """A server on loopback. `answers[name]` lists what it sends in turn, the last for ever.

    An answer is a body, an error's status, or a function of the request's handler.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.answers, server.requests = {}, []
    server.url = f"http://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("no_proxy", "*")
            patch.setattr("batchfeed.storage.download._PAUSES", (0, 0, 0))
            yield server
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
