import gzip
import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.commands import complaint
from support.records import put, tar_bytes
from support.small import publisher

from batchfeed.cli import main


@pytest.fixture
def site():
    with publisher() as server:
        yield server


def fetch(site, name, body, folder, *more):
    site.answers[name] = [body]
    return main(["fetch", f"{site.url}/{name}", str(folder), *more])


def content(folder):
    paths = (p for p in folder.rglob("*") if p.is_file() and ".batchfeed-fetch" not in p.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def special(name, kind, target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return {name: member}


def test_archives_merge_as_those_of_voc_must(site, tmp_path):
    parts = [{f"kit/2007/{name}.txt": name.encode()} for name in ("a", "b", "c", "d")]
    assert fetch(site, "a.tar", tar_bytes(parts[0]), tmp_path) == 0
    assert fetch(site, "b.tar.gz", gzip.compress(tar_bytes(parts[1])), tmp_path) == 0
    assert fetch(site, "c.zip", zipped(parts[2]), tmp_path) == 0
    assert fetch(site, "download?id=4", tar_bytes(parts[3]), tmp_path) == 0
    assert content(tmp_path) == parts[0] | parts[1] | parts[2] | parts[3]


def test_ranks_download_once_and_again_only_if_the_content_is_gone(site, tmp_path, capsys):
    body = tar_bytes({"kit/a": b"1"})
    with ThreadPoolExecutor(3) as ranks:
        assert set(ranks.map(lambda _: fetch(site, "a.tar", body, tmp_path), range(3))) == {0}
    assert site.requests == ["a.tar"]
    shutil.rmtree(tmp_path / "kit")
    capsys.readouterr()
    fetch(site, "a.tar", body, tmp_path, "--json")
    report = {"folder": str(tmp_path), "files": 1, "names": ["kit"], "was_there": False}
    assert json.loads(capsys.readouterr().out) == report


THOUSAND_BYTES = {
    "a.tgz": gzip.compress(tar_bytes({"a": bytes(600), "b": bytes(400)})),
    "a.zip": zipped({"a": bytes(600), "b": bytes(400)}),
    "links.tar": tar_bytes({"a": bytes(500)} | special("b", tarfile.LNKTYPE, "a")),
}


@pytest.mark.parametrize("name", THOUSAND_BYTES)
def test_the_limit_on_extracted_bytes(tmp_path, monkeypatch, capsys, name):
    archive, folder = put(tmp_path / name, THOUSAND_BYTES[name]), tmp_path / "data"
    monkeypatch.setenv("BATCHFEED_MAX_EXTRACTED", "999")
    reason = f"{name} unpacks to over the limit of 999 bytes (BATCHFEED_MAX_EXTRACTED)"
    assert reason in complaint(capsys, "fetch", archive, folder)
    assert content(folder) == {}
    monkeypatch.setenv("BATCHFEED_MAX_EXTRACTED", "1000")
    monkeypatch.setenv("BATCHFEED_MAX_UNPACKED", "1")  # which is about memory
    assert main(["fetch", str(archive), str(folder)]) == 0
    assert sum(map(len, content(folder).values())) == 1000


def test_a_member_that_the_disk_has_no_room_for_is_not_begun(tmp_path, monkeypatch, capsys):
    archive, folder = put(tmp_path / "a.tar", tar_bytes({"a": bytes(600)})), tmp_path / "data"
    disk = SimpleNamespace(total=10**9, free=599)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    assert "a.tar needs 600 more bytes, and the disk has 599" in complaint(
        capsys, "fetch", archive, folder
    )
    assert content(folder) == {}
    disk.total = disk.free = 0  # as on a mount that does not know its size
    assert main(["fetch", str(archive), str(folder)]) == 0


def test_other_files_and_shards_are_kept_whole(site, tmp_path):
    files = {"a.npz": zipped({"x": b"1"}), "b.tar": tar_bytes({"x": b"1"})}
    fetch(site, "a.npz", files["a.npz"], tmp_path)
    fetch(site, "b.tar", files["b.tar"], tmp_path, "--no-unpack")
    assert content(tmp_path) == files


def test_a_local_archive_with_links_that_stay_inside(tmp_path):
    links = special("d/soft", tarfile.SYMTYPE, "../a") | special("hard", tarfile.LNKTYPE, "a")
    (tmp_path / "a.tar").write_bytes(tar_bytes({"a": b"1"} | links))
    assert main(["fetch", str(tmp_path / "a.tar"), str(tmp_path / "out")]) == 0
    assert content(tmp_path / "out") == {"a": b"1", "d/soft": b"1", "hard": b"1"}


@pytest.mark.parametrize("case", range(7))
def test_members_that_lead_outside_refuse_the_whole_archive(site, tmp_path, capsys, case):
    (outside := tmp_path / "outside").write_bytes(b"mine")
    members = [
        {"../outside": b"x"},
        {"a/../../../../../outside": b"x"},
        {str(outside): b"x"},
        special("link", tarfile.SYMTYPE, "../outside"),
        special("link", tarfile.LNKTYPE, str(outside)),
        special("here", tarfile.SYMTYPE, ".") | special("up", tarfile.SYMTYPE, "here/.."),
        special("pipe", tarfile.FIFOTYPE),
    ][case]
    assert fetch(site, "a.tar", tar_bytes({"good": b"1"} | members), tmp_path / "out") == 1
    assert "a.tar is refused" in capsys.readouterr().err
    if case < 3:
        assert fetch(site, "a.zip", zipped(members), tmp_path / "out") == 1
    assert content(tmp_path) == {"outside": b"mine"}


def test_nothing_is_written_through_a_link_that_is_there(site, tmp_path):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/kit").symlink_to(tmp_path / "elsewhere")
    assert fetch(site, "a.tar", tar_bytes({"a": b"1", "kit/a": b"1"}), tmp_path / "out") == 1
    assert content(tmp_path) == {}


WHOLE = tar_bytes({"a": b"1", "b": b"2" * 600})


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.tar", WHOLE[:1024]),
        ("a.tar", WHOLE[:1700]),
        ("a.tgz", gzip.compress(WHOLE)[:-8] + bytes(8)),
        ("a.tar", b"<html>Please sign in</html>"),
        ("a.zip", zipped({"a": b"1"})[:-9]),
    ],
    ids=range(5),
)
def test_a_damaged_archive_leaves_nothing(site, tmp_path, capsys, name, body):
    assert fetch(site, name, body, tmp_path) == 1
    assert f"{name} is cut short, damaged or no archive" in capsys.readouterr().err
    assert content(tmp_path) == {}


def test_the_checksum_and_a_missing_file(site, tmp_path, capsys):
    assert fetch(site, "a.tar", WHOLE, tmp_path, "--md5", "0" * 32) == 1
    assert fetch(site, "b.tar", 404, tmp_path) == 1
    assert content(tmp_path) == {}
    errors = capsys.readouterr().err
    assert "MD5 checksum" in errors and "404" in errors
    assert fetch(site, "a.tar", WHOLE, tmp_path, "--md5", hashlib.md5(WHOLE).hexdigest()) == 0
