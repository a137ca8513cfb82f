import numpy as np
from support.annotations import write
from support.commands import complaint, report, text
from support.images import encode, noise

from batchfeed.storage.derived import derived
from batchfeed.storage.disk_cache import DiskCache


def store(kind, subject):
    built = []
    derived(kind, subject, 1, lambda: built.append(1) or {"values": np.arange(1000)})
    return bool(built)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_showing_and_clearing(cache, capsys):
    for kind, subject in [("coco-1", "a"), ("coco-1", "b"), ("image-sizes-1", "a")]:
        store(kind, subject)
    write(cache / "coco-1" / f".{'a' * 32}.{'b' * 32}.partial", b"half")
    before = contents(cache)
    found = report(capsys, "cache")
    assert (found["folder"], found["files"]) == (str(cache), 3)
    assert found["bytes"] == sum(map(len, before.values()))
    assert "in 2 files" in text(capsys, "cache", "show", "coco-1")
    assert "no 'voc-1', but coco-1, image-sizes-1" in complaint(capsys, "cache", "clear", "voc-1")
    assert contents(cache) == before

    assert report(capsys, "cache", "clear", "coco-1")["files"] == 2
    assert (store("coco-1", "a"), store("image-sizes-1", "a")) == (True, False)
    assert "deleted" in text(capsys, "cache", "clear")
    assert list(cache.iterdir()) == []


def test_only_batchfeeds_own_files_are_deleted(cache, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BATCHFEED_CACHE", str(tmp_path))
    store("voc-1", "outside")
    monkeypatch.setenv("BATCHFEED_CACHE", str(cache))
    (cache / "voc-1").symlink_to(tmp_path / "voc-1")
    digest = "0123456789abcdef" * 2
    for name in ["notes.txt", digest, f"run-1/{digest}", f"run-1/{digest}.lock", "coco-1/mine"]:
        write(cache / name, "precious")
    write(cache / "coco-1" / "notes", "batchfeed arrays 1\n")
    (cache / "coco-1" / digest).symlink_to(min((tmp_path / "voc-1").iterdir()))
    (cache / "empty-1").mkdir()
    before = contents(cache), contents(tmp_path), sorted(cache.iterdir())
    store("coco-1", "a")
    assert report(capsys, "cache", "clear")["files"] == 1
    assert (contents(cache), contents(tmp_path), sorted(cache.iterdir())) == before


def test_a_folder_that_does_not_exist_is_empty(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BATCHFEED_CACHE", str(tmp_path / "new"))
    assert report(capsys, "cache", "clear")["bytes"] == 0
    assert list(tmp_path.iterdir()) == []


def test_entry_points_are_cleared(cache, tmp_path, capsys):
    write(tmp_path / "a.jpg", encode(noise(256, 256)))
    assert report(capsys, "index", tmp_path)["added"] == 1
    assert report(capsys, "cache", "clear")["files"] == 1
    assert list(cache.iterdir()) == []


def test_remote_bytes_are_cleared(cache, capsys):
    mine = write(cache / "remote-1" / "ab" / ("ab" * 16), "precious")
    DiskCache(None, 1 << 20).put([("a", b"one"), ("b", b"")])
    assert report(capsys, "cache", "clear")["files"] == 2
    assert list(contents(cache)) == [mine]
