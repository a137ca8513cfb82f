"""A file that has changed is never served from a cache, nor mixed with its old self."""

import errno
import os
import uuid

import fsspec
import numpy as np
import pytest
from support.images import encode
from support.records import put, tar_bytes
from support.streams import python

import batchfeed as bf
from batchfeed.storage.files import read_bytes, version_of


def rewrite(path, data):
    """With the same size and the same modification time."""
    before = path.stat()
    assert len(data) == before.st_size
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flat(level):
    return encode(np.full((8, 8, 3), level, np.uint8), "BMP")


def level(url, folder):
    cache = bf.Cache(disk="1MB", directory=folder)
    return int(bf.Loader(bf.sources.Images(url), cache=cache, workers=0).peek()["image"].max())


def test_a_restored_time_does_not_hide_a_change(tmp_path):
    path, seen = put(tmp_path / "a", b"0"), set()
    for digit in b"12345":
        rewrite(path, bytes([digit]))
        seen.add(version_of(str(path)))
    assert len(seen) == 5
    assert version_of(str(path)) in seen


@pytest.mark.parametrize("where", ["local", "ETag", None])
def test_an_index_is_not_reused(site, where):
    path = put(site.folder / "a.tar", tar_bytes({"0.cls": b"1", "1.cls": b"2"}))
    site.validator, name = where, path if where == "local" else f"{site.url}/a.tar"
    assert bf.open(name).labels.tolist() == [1, 2]
    rewrite(path, tar_bytes({"0.cls": b"3", "1.cls": b"4", "2.cls": b"5"}))
    assert bf.open(name).labels.tolist() == [3, 4, 5]


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
def test_the_disk_cache_gives_no_old_copy(site, tmp_path, validator):
    """The file is dated ahead, so that its second is not over, however slowly this runs."""
    site.validator, path = validator, put(site.folder / "a.bmp", flat(10))
    os.utime(path, (2**32, 2**32))
    assert level(f"{site.url}/a.bmp", tmp_path) == 10
    rewrite(path, flat(20))
    assert level(f"{site.url}/a.bmp", tmp_path) == 20


def test_an_old_date_is_enough_for_the_cache(site, tmp_path):
    site.validator = "Last-Modified"
    os.utime(put(site.folder / "a.bmp", flat(10)), (10**9, 10**9))
    assert [level(f"{site.url}/a.bmp", tmp_path) for _ in range(2)] == [10, 10]
    assert len(site.gets("a.bmp")) == 1


def test_a_transfer_without_a_version_starts_again(site):
    site.validator, path = None, put(site.folder / "a", b"old" * 100)

    def sent(target, body):
        path.write_bytes(b"new" * 100)
        return body[:150] if body.startswith(b"old") else body

    site.sent = sent
    assert read_bytes(f"{site.url}/a") == b"new" * 100


def test_any_file_system_notices_a_change_under_a_source():
    fs, url = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}/a.tar"
    fs.pipe_file(url, tar_bytes({"0.cls": b"1"}))
    source = bf.open(url)
    fs.pipe_file(url, tar_bytes({"0.cls": b"2"}))
    with pytest.raises(bf.SampleError) as caught:
        source[0]
    assert caught.value.__cause__.errno == errno.ESTALE


def test_cache_files_may_be_overwritten_while_they_are_in_use(photos, tmp_path):
    """`cp` first empties a file, and touching a map of it would then end the process."""
    bf.writers.write_shards(bf.open(photos), tmp_path / "shards", shards=2)
    program = """
        import os, pathlib, sys, batchfeed as bf
        bf.index(bf.open(sys.argv[1]))
        loader = bf.Loader(bf.open(sys.argv[1]), bf.ops.CenterCrop(8), batch_size=4, workers=0)
        before = [batch["image"].tobytes() for batch in loader]
        files = [p for p in pathlib.Path(os.environ["BATCHFEED_CACHE"]).rglob("*") if p.is_file()]
        for path in files:
            path.write_bytes(b"")
        print(len(files) >= 2, before == [batch["image"].tobytes() for batch in loader])
    """
    assert python(program, tmp_path / "shards").split() == ["True", "True"]
