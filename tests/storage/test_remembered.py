import os
import time

import pytest

import batchfeed as bf
from batchfeed.storage import remembered


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """The folders that are really listed, in a set that is remembered however small it is."""
    monkeypatch.setenv("BATCHFEED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(remembered, "_WORTH_SAVING", 1)
    monkeypatch.setattr(remembered, "_file_system", lambda folder: "ext4")
    folders, real = [], remembered._listed
    monkeypatch.setattr(remembered, "_listed", lambda path: folders.append(path) or real(path))
    return folders


@pytest.fixture
def root(tmp_path):
    for name in ("cat/1.jpg", "cat/deep/2.jpg", "dog/3.jpg", "dog/caf\u00e9\n.jpg"):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "set"


def names(root, opener=bf.open):
    source = opener(root)
    return [os.path.relpath(source.key(i), root) for i in range(len(source))]


def settle(root):
    time.sleep(0.04 if root.stat().st_ctime_ns % 10**9 else 2.1)


@pytest.mark.parametrize("opener", [bf.open, bf.sources.ImageFolder, bf.sources.Images])
def test_only_changed_folders_are_listed_again(root, listed, opener):
    settle(root)
    first = names(root, opener)
    listed.clear()
    assert (names(root, opener), listed) == (first, [])

    times = (root / "cat/deep").stat()
    (root / "cat/deep/2.jpg").rename(root / "cat/deep/4.jpg")
    os.utime(root / "cat/deep", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert names(root, opener) == [name.replace("2", "4") for name in first]
    assert set(listed) == {str(root / "cat/deep")}

    (root / "cat/1.jpg").unlink()
    (root / "emu").mkdir()
    (root / "emu/5.jpg").touch()
    assert names(root, opener) == ["cat/deep/4.jpg", *first[2:], "emu/5.jpg"]


def test_a_change_within_the_tick_of_the_listing_is_seen(root, listed, monkeypatch):
    frozen = root.stat()
    monkeypatch.setattr(remembered, "_status", lambda folder: frozen)
    monkeypatch.setattr(time, "time", lambda: frozen.st_ctime + 0.001)
    names(root)
    (root / "dog/4.jpg").touch()
    assert "dog/4.jpg" in names(root)


def test_a_links_target_may_come_and_go(root, listed, tmp_path):
    (root / "dog/more").symlink_to(disk := tmp_path / "disk")
    settle(root)
    first = names(root)
    disk.mkdir()
    (disk / "4.jpg").touch()
    assert names(root) == [*first, "dog/more/4.jpg"]
    disk.rename(tmp_path / "gone")
    assert names(root) == first


@pytest.mark.parametrize("kind", ["fuse.s3fs", "vfat", "", "nfs4"])
def test_times_that_cannot_be_trusted_are_not(root, listed, monkeypatch, kind):
    monkeypatch.setattr(remembered, "_file_system", lambda folder: kind)
    settle(root)
    names(root)
    listed.clear()
    names(root)
    assert str(root / "dog") in listed


def test_a_damaged_cache_only_costs_time(root, listed, tmp_path):
    settle(root)
    first = names(root)
    (file,) = (path for path in tmp_path.glob("cache/folders-*/*") if not path.suffix)
    file.write_bytes(file.read_bytes().replace(b"3.jpg", b"9.jpg"))
    assert names(root) == first


@pytest.mark.skipif(not os.path.exists("/proc/self/mounts"), reason="only Linux tells")
def test_the_type_of_a_file_system():
    assert remembered._file_system("/proc/self") == "proc"
