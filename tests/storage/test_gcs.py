"""gcsfs against an emulator of Google Cloud Storage. The same local files say what to expect."""

import errno
import json
import shutil
from importlib.util import find_spec

import pytest
from support import stores
from support.images import encode, noise
from support.records import put
from support.streams import frozen

import batchfeed as bf
from batchfeed.storage.files import read_bytes
from batchfeed.storage.stores import opening

pytestmark = pytest.mark.frameworks


def options(port):
    return {"token": "anon", "project": "test", "endpoint_url": f"http://{stores.LOOPBACK}:{port}"}


@pytest.fixture(scope="module")
def emulator():
    if not (find_spec("gcsfs") and find_spec("gcp_storage_emulator")):
        pytest.skip("gcsfs or its emulator is not installed; `make test-all` does that")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("GCSFS_NO_TELEMETRY", "1")
        import gcsfs
        from gcp_storage_emulator.server import create_server

        (port,) = stores.free_ports(1)
        with create_server(stores.LOOPBACK, port, in_memory=True, default_bucket="data"):
            yield stores.Server(port, gcsfs.GCSFileSystem(**options(port)))


@pytest.fixture
def proxy(emulator):
    with stores.Proxy(emulator.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def root(emulator, tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for n, name in enumerate(["a/1.jpg", "a/ü #2+50%?.jpg", "z%20x/deep/3.jpg", "z%20x/4.jpg"]):
        put(root / "photos" / name, encode(noise(20, 20, seed=n)))
    bf.writers.write_shards(bf.open(root / "photos"), root / "shards", "tar", shards=2)
    shutil.make_archive(root / "photos", "zip", root, "photos")
    emulator.upload(root, "gs://data/sets")
    emulator.fs.pipe_file("data/sets/photos/a/", b"")  # as the console marks a folder
    return root


def stream(source, **more):
    ops, keys = [bf.ops.RandomResizedCrop(8)], ("image", "label")
    with bf.Loader(source, ops, batch_size=2, keys=keys, **more) as loader:
        return frozen(list(loader))


def refusal(status, message):
    body = json.dumps({"error": {"code": status, "message": message}}).encode()
    return stores.with_length(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status, body)


@pytest.mark.parametrize("name", ["photos", "shards", "shards/*.tar", "photos.zip"])
def test_open_gives_what_it_gives_for_the_local_files(emulator, root, name):
    here = bf.open(f"{root}/{name}")
    there = bf.open(f"gs://data/sets/{name}", storage_options=options(emulator.port))
    assert there.classes == here.classes == ["a", "z%20x"]
    for order in ({"shuffle": True}, {"sampler": bf.samplers.Blocks(2)}):
        assert stream(there, **order) == stream(here, **order)


def test_what_is_missing_or_has_changed(emulator, root):
    keys = options(emulator.port)
    for url in ("gs://data/sets/nothing", "gs://nowhere/x"):
        with pytest.raises(FileNotFoundError, match=url):
            bf.open(url, storage_options=keys)
    source = bf.open(emulator.upload(root / "photos", "gs://data/changing"), storage_options=keys)
    emulator.fs.pipe_file(source.key(0), source[0]["image"].data[::-1])
    with pytest.raises(bf.SampleError, match="changed since the source was opened") as caught:
        stream(source, on_error="replace")
    assert caught.value.__cause__.errno == errno.ESTALE


@pytest.mark.parametrize("status", [401, 403])
def test_denied_access_is_not_tried_again(root, proxy, monkeypatch, status):
    monkeypatch.setenv("BATCHFEED_RETRY_SECONDS", "2")
    proxy.spoil = lambda *_: refusal(status, "Caller does not have storage.objects.list access.")
    with pytest.raises(PermissionError, match=r"storage\.objects\.list.*gs://data/sets/photos"):
        bf.open("gs://data/sets/photos", storage_options=options(proxy.port))


def test_passing_faults_change_no_byte(root, proxy):
    source = bf.open("gs://data/sets/photos", storage_options=options(proxy.port))
    faults = [lambda whole: whole[:-9], lambda _: refusal(429, "The rate limit was exceeded.")]
    proxy.spoil = lambda seen, head, body: (
        faults.pop()(head + body) if faults and "alt=media" in seen.target else None
    )
    assert stream(source, on_error="replace") == stream(bf.open(root / "photos"))
    assert faults == []


def test_an_empty_object_has_no_range_to_serve(emulator, proxy):
    emulator.fs.pipe_file("data/empty.txt", b"")
    unsatisfiable = refusal(416, "Request range not satisfiable")
    proxy.spoil = lambda seen, *_: unsatisfiable if "range:" in seen.head.lower() else None
    with opening(options(proxy.port)):
        assert read_bytes("gs://data/empty.txt") == b""
