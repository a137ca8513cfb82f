"""Addresses without an S3 server: fsspec's file system in memory, and plain web servers."""

import inspect
import socket
import sys
import tempfile
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from support.images import encode, noise
from support.records import put
from support.small import publisher
from support.streams import frozen

import batchfeed as bf
from batchfeed.storage import listing
from batchfeed.storage.files import open_binary, read_bytes


def stream(source):
    ops, keys = [bf.ops.RandomResizedCrop(8)], ("image", "label")
    return frozen(list(bf.Loader(source, ops, batch_size=8, shuffle=True, keys=keys)))


def in_memory(folder):
    url = f"memory://{uuid.uuid4().hex}"
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        fsspec.filesystem("memory").pipe_file(
            f"{url}/{path.relative_to(folder)}", path.read_bytes()
        )
    return url


@pytest.fixture
def served(tmp_path):
    """`tmp_path` on a server with index pages, and without byte ranges."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_every_source_of_files_takes_storage_options():
    names = """ImageFolder Images TFRecord TFDS RecordIO Tar VOC COCO YOLO StanfordDogs Relations
        Pairs Table MNIST FashionMNIST USPS Omniglot Videos Frames"""
    for name in names.split():
        assert "storage_options" in inspect.signature(getattr(bf.sources, name)).parameters, name
    with pytest.raises(TypeError, match="storage_options must be a dict"):
        bf.open("memory://x", storage_options="anon")


def test_any_file_system_also_mixed_with_local_files(photos, tmp_path):
    assert stream(bf.open(in_memory(photos))) == stream(bf.open(f"file://{photos}"))
    paths = bf.writers.write_shards(bf.open(photos), tmp_path, shards=2)
    mixed = [paths[0].replace(str(tmp_path), in_memory(tmp_path)), paths[1]]
    assert stream(bf.sources.TFRecord(mixed)) == stream(bf.sources.TFRecord(paths))
    images = bf.sources.Images([f"{in_memory(photos)}/ant", photos / "bee"])
    files = sorted([*photos.glob("ant/*"), *photos.glob("bee/*")])
    assert [sample["image"].data for sample in images] == [path.read_bytes() for path in files]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files in memory")
@pytest.mark.parametrize("trouble", ["full", "missing"])
def test_remote_shards_need_no_room_on_the_disk(photos, tmp_path, monkeypatch, trouble):
    bf.writers.write_shards(bf.open(photos), tmp_path, shards=2, compression="gzip")
    if trouble == "full":
        monkeypatch.setattr(tempfile, "NamedTemporaryFile", lambda **_: open("/dev/full", "wb"))  # noqa: SIM115
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert stream(bf.open(in_memory(tmp_path))) == stream(bf.open(photos))


def test_a_remote_file_seeks_across_blocks(tmp_path):
    data = put(tmp_path / "a", noise(1000, 1000).tobytes()).read_bytes()
    with open_binary(in_memory(tmp_path) + "/a") as file:
        for start, count in [(2**20 - 5, 10), (0, 2_500_000), (2_999_990, 50), (10**7, 1)]:
            file.seek(start)
            assert file.read(count) == data[start : start + count]


def test_class_folders_behind_index_pages(tmp_path, served):
    for n, name in enumerate(["a/1.jpg", "a/ü 2#%?.jpg", "b c/deep/3.jpg"]):
        put(tmp_path / "set" / name, encode(noise(9, 9, seed=n)))
    source = bf.open(f"{served}/set/")
    assert source.classes == ["a", "b c"]
    assert stream(source) == stream(bf.open(tmp_path / "set"))


def test_a_server_without_ranges_is_refused_for_records(photos, tmp_path, served):
    bf.writers.write_shards(bf.open(photos), tmp_path, shards=1)
    with pytest.raises((OSError, bf.SampleError), match="does not serve byte ranges"):
        bf.open(served)[5]


def test_a_whole_file_survives_faults_on_a_server_without_ranges():
    body = noise(100, 100).tobytes()
    with publisher() as site:
        site.answers["a"] = [503, lambda handler: handler.send_body(body[:999], len(body)), body]
        assert read_bytes(f"{site.url}/a") == body
        site.answers["b"] = [403]
        with pytest.raises(PermissionError, match=f"403.*{site.url}/b"):
            read_bytes(f"{site.url}/b")
        assert site.requests == ["a", "a", "a", "b"]


def test_a_port_where_nobody_listens(monkeypatch):
    monkeypatch.setenv("BATCHFEED_RETRY_SECONDS", "1")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="Gave up after"):
            bf.open(f"http://127.0.0.1:{reserved.getsockname()[1]}/set")


def test_addresses_survive_the_functions_of_paths():
    assert listing.absolute("s3://b//x/./y/../z/") == "s3://b/x/z"
    assert listing.absolute("https://h/x/?path=/../b") == "https://h/x?path=/../b"
    assert listing.commonpath(["s3://b/x/1", "s3://b/x/2"]) == "s3://b/x"
    assert listing.commonpath(["s3://b/x", "s3://c/x"]) == ""
    assert listing.relpath("s3://b/x/1", "s3://b") == "x/1"
