"""Data sets inside zip archives, which Python's zipfile writes."""

import pickle
import struct
import zipfile

import numpy as np
import pytest
from support.annotations import coco_content, coco_set, voc_tree, voc_xml
from support.images import encode, noise

import batchfeed as bf
from batchfeed.storage import files, listing

METHODS = pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])


def zipped(folder, path, method=zipfile.ZIP_STORED, top="", more=()):
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, top + str(file.relative_to(folder)))
        for name, data in more:
            archive.writestr(name, data)
    return path


def holding(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def assert_same(source, expected):
    assert type(source) is type(expected) and len(source) == len(expected) > 0
    assert getattr(source, "classes", None) == getattr(expected, "classes", None)
    for ours, theirs in zip(bf.Loader(source), bf.Loader(expected), strict=True):
        for name in theirs.keys() - {"key", "name"}:
            np.testing.assert_array_equal(ours[name], theirs[name])


@METHODS
@pytest.mark.parametrize("top", ["", "pets/", "./"])
def test_class_folders_open_inside_an_archive(pets, tmp_path, method, top):
    litter = [("__MACOSX/cat/._0.jpg", b"x"), (top + "cat/._0.jpg", b"x"), (".DS_Store", b"x")]
    path = zipped(pets, tmp_path / "Set.ZIP", method, top, litter)
    assert_same(bf.open(path), bf.open(pets))
    assert_same(bf.sources.ImageFolder(path), bf.open(pets))
    assert_same(pickle.loads(pickle.dumps(bf.open(path))), bf.open(pets))
    assert len(bf.open(f"{path}/**/[0-3].jpg")) == 4


def test_annotated_sets_and_shards_open_inside_an_archive(pets, tmp_path):
    voc_tree(tmp_path / "voc", {"a": voc_xml(), "b": voc_xml()}, train="a\nb\n")
    coco_set(tmp_path / "coco", coco_content({"bbox": [1, 2, 10, 20]}, images=2))
    bf.writers.write_shards(bf.open(pets), tmp_path / "tar", "tar", shards=2)
    bf.writers.write_shards(bf.open(pets), tmp_path / "records", shards=2)
    for name in ("voc", "coco", "tar", "records"):
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            path = zipped(tmp_path / name, tmp_path / f"{name}{method}.zip", method, "top/")
            assert_same(bf.open(path), bf.open(tmp_path / name))


@METHODS
def test_a_remote_archive_is_read_by_ranges(pets, site, method):
    ballast = [("README.bin", np.random.default_rng(0).bytes(8 << 20))]
    zipped(pets, pets.parent / "set.zip", method, more=ballast)
    sent = []
    site.sent = lambda target, body: sent.append(len(body)) or body
    assert_same(bf.open(f"{site.url}/set.zip"), bf.open(pets))
    assert sum(sent) < 3 << 20


def test_zip64_names_and_nesting(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data = {f"d/{n}": np.random.default_rng(n).bytes(n) for n in (0, 1, 63, 64, 65, 128, 70001)}
    inner = holding(tmp_path / "inner.zip", data | {"w\\x": b"1", "mac-XX": b"2"}, 8)
    inner.write_bytes(inner.read_bytes().replace(b"mac-XX", "mac-é".encode()))
    assert b"PK\x06\x06" in inner.read_bytes()
    outer = holding(tmp_path / "outer.zip", {"inner.zip": inner.read_bytes()})
    for path in (inner, f"{outer}/inner.zip"):
        assert listing.scan(str(path)) == (["d", "w"], ["mac-é"])
        assert {name: files.read_bytes(f"{path}/{name}") for name in data} == data
    assert files.read_bytes(str(inner)) == inner.read_bytes()


def test_a_folder_may_be_named_like_an_archive(pets):
    assert len(bf.open(pets.rename(pets.with_name("pets.zip")))) == 6


@METHODS
def test_damage_names_the_archive_and_the_place(pets, tmp_path, method):
    path = zipped(pets, tmp_path / "set.zip", method)
    offset, data = zipfile.ZipFile(path).getinfo("cat/1.jpg").header_offset, path.read_bytes()
    path.write_bytes(data[: offset + 700] + bytes([data[offset + 700] ^ 1]) + data[offset + 701 :])
    source = bf.open(path)
    with pytest.raises(bf.SampleError, match=rf"set.zip, cat/1.jpg at byte {offset}: it"):
        source[1]
    assert source[0]["label"] == 0
    path.write_bytes(data)
    with pytest.raises(bf.SampleError, match=r"set.zip.*changed"):
        list(bf.Loader(source, on_error="replace"))
    path.write_bytes(data[:-100])
    with pytest.raises(bf.FormatError, match=r"set.zip is cut short.*at byte"):
        bf.open(path)


@pytest.mark.parametrize("name", ["../a.jpg", "/etc/a.jpg", "cat/../../a.jpg", "..\\a", "C:/a"])
def test_a_name_that_leaves_the_archive_is_refused(tmp_path, name):
    with pytest.raises(bf.FormatError, match="its name leaves the archive"):
        bf.open(holding(tmp_path / "set.zip", {name: b"x", "cat/a.jpg": encode(noise(8, 8))}))


def test_members_do_not_inflate_past_the_limit_or_their_size(tmp_path, monkeypatch):
    path = holding(tmp_path / "set.zip", {"a": bytes(1 << 20)}, zipfile.ZIP_DEFLATED)
    with monkeypatch.context() as patch:
        patch.setenv("BATCHFEED_MAX_UNPACKED", "1000")
        with pytest.raises(bf.FormatError, match=r"1048576 bytes.*BATCHFEED_MAX_UNPACKED"):
            files.read_bytes(f"{path}/a")
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 1 << 20), struct.pack("<I", 99)))
    with pytest.raises(bf.FormatError, match="inflates past the 99 bytes"):
        files.read_bytes(f"{path}/a")
    other = holding(tmp_path / "other.zip", {"a": b"x"}, zipfile.ZIP_BZIP2)
    with pytest.raises(bf.FormatError, match="bzip2; unpack"):
        files.read_bytes(f"{other}/a")


@pytest.mark.parametrize("spread", [3, 20, 60, 90])
def test_members_that_barely_compress_inflate_to_their_bytes(tmp_path, spread):
    """Their blocks are read at several places at once. The spread sets the codes' lengths."""
    rng, members = np.random.default_rng(spread), {}
    for number, size in enumerate(np.geomspace(500, 200_000, 24).astype(int)):
        data = rng.normal(0, spread, size).astype(np.int64).astype(np.uint8)
        for start in rng.integers(0, size - 300, size // 400 * (number % 3)):
            back, length = (
                rng.integers(min(start, 32_000) + 1),
                rng.integers(3, 300 // (1 + number)),
            )
            data[start : start + length] = data[start - back : start - back + length].copy()
        members[f"{number}.bin"] = data.tobytes()
    path = holding(tmp_path / "noise.zip", members, zipfile.ZIP_DEFLATED)
    assert {name: files.read_bytes(f"{path}/{name}") for name in members} == members


def test_members_that_the_directory_has_lost_are_noticed(pets, tmp_path):
    data = (path := zipped(pets, tmp_path / "set.zip", zipfile.ZIP_STORED)).read_bytes()
    comment = data.index(b"PK\1\2") + 32  # the length of the first entry's
    for at, number, cause in ((comment, 9999, "lists 1 of"), (len(data) - 18, 2, "of 3 parts")):
        path.write_bytes(data[:at] + number.to_bytes(2, "little") + data[at + 2 :])
        with pytest.raises(bf.FormatError, match=f"set.zip.*{cause}"):
            bf.open(path)


@METHODS
def test_a_damaged_name_does_not_change_a_class(pets, tmp_path, method):
    before, _, after = (
        zipped(pets, tmp_path / "a.zip", method).read_bytes().rpartition(b"cat/1.jpg")
    )
    (path := tmp_path / "set.zip").write_bytes(before + b"dog/9.jpg" + after)
    with pytest.raises(bf.SampleError, match=r"set.zip, dog/9.jpg at byte \d+: .*different names"):
        list(bf.Loader(bf.open(path)))


@pytest.mark.parametrize("copy", [b"cat\\1.jpg", b"cat/\x84.jpg"])
def test_a_header_may_spell_a_name_in_the_way_of_windows(pets, tmp_path, copy):
    path = zipped(pets, tmp_path / "set.zip")
    path.write_bytes(path.read_bytes().replace(b"cat/1.jpg", copy, 1))
    assert_same(bf.open(path), bf.open(pets))
