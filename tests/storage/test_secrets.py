"""Passwords and signatures reach the server, and nothing else."""

import base64
import json
import logging
import pathlib
import traceback

import pytest
from support.records import put, tar_bytes
from support.streams import frozen

import batchfeed as bf
from batchfeed.cli import main
from batchfeed.storage.urls import redacted

SECRET = "hunter2"
QUERY = f"X-Amz-Credential=me%2F{SECRET}&token={SECRET}"
LOGIN = "Basic " + base64.b64encode(f"me:{SECRET}@/".encode()).decode()


@pytest.fixture(params=["password", "query"])
def address(request, site, pets):
    """Gives the address of a name, on a server that refuses requests without the secret."""
    bf.writers.write_shards(bf.open(pets), site.folder / "shards", "tar", shards=2)

    def refuse_strangers(handler):
        is_known = handler.headers["Authorization"] == LOGIN or handler.path.endswith(f"?{QUERY}")
        return not is_known and handler.answer(403)

    site.intercept = refuse_strangers
    if request.param == "query":
        return lambda name: f"{site.url}/{name}?{QUERY}"
    return lambda name: site.url.replace("://", f"://me:{SECRET}%40%2F@") + f"/{name}"


def everything_in(folder):
    paths = list(folder.rglob("*"))
    return repr([paths, [path.read_bytes() for path in paths if path.is_file()]])


def told(error):
    """All that an error holds, with its causes, hidden or not."""
    if error is None:
        return ""
    own = "".join(traceback.format_exception(error)) + repr([error, vars(error)])
    return own + told(error.__cause__) + told(error.__context__)


def images(source, **more):
    with bf.Loader(source, bf.ops.CenterCrop(8), batch_size=6, **more) as loader:
        return frozen([batch["image"] for batch in loader]), loader


@pytest.mark.parametrize(
    "name", ["pets", "pets/*/*.jpg", "shards", "shards/data-0000{0..1}-of-00002.tar"]
)
def test_a_run_shows_and_stores_no_secret(address, pets, cache, name):
    source = bf.open(address(name))
    found, loader = images(source, cache=bf.Cache(disk="1MB"))
    assert found == images(bf.open(pets))[0]
    shown = [source, source.key(0), source[0]["key"], loader, loader.state_dict(), loader.explain()]
    assert SECRET not in repr(shown) + everything_in(cache)


def test_worker_processes_have_the_secret(address, pets):
    source = bf.sources.ImageFolder(address("pets"))
    assert images(source, workers=bf.Processes(1))[0] == images(bf.open(pets))[0]


def test_each_address_of_a_list_keeps_its_own_signature(site, pets):
    site.intercept = lambda h: not h.path.endswith(f"?sig={h.path[10]}") and h.answer(403)
    source = bf.sources.Images([f"{site.url}/pets/cat/{n}.jpg?sig={n}" for n in range(3)])
    assert [sample["key"] for sample in source] == [
        f"{site.url}/pets/cat/{n}.jpg" for n in range(3)
    ]
    assert images(source)[0] == images(bf.sources.Images(pets / "cat"))[0]


@pytest.mark.parametrize("pattern", ["get?key=0,{}/get?key=1", "get?part={{0..1}}&key=9"])
def test_files_that_only_the_query_tells_apart(site, pattern):
    def choose(handler):
        number = handler.path.partition("=")[2][:1]
        return handler.answer(200, tar_bytes({"0.cls": number.encode()}), ETag='"same"')

    site.intercept = choose
    assert bf.sources.Tar(f"{site.url}/{pattern.format(site.url)}").labels.tolist() == [0, 1]
    assert [bf.sources.Tar(f"{site.url}/get?key={n}")[0]["label"] for n in (4, 5)] == [4, 5]


def test_a_new_signature_finds_the_old_index(site):
    put(site.folder / "shard", tar_bytes({"0.cls": b"1"}))
    bf.sources.Tar(f"{site.url}/shard?X-Amz-Date=1&X-Amz-Signature=a")
    site.requests.clear()
    assert len(bf.sources.Tar(f"{site.url}/shard?X-Amz-Date=2&X-Amz-Signature=b")) == 1
    assert site.gets("shard") == []


def test_another_source_does_not_borrow_a_secret(address, site):
    bf.open(address("pets"))
    with pytest.raises(PermissionError):
        bf.open(f"{site.url}/pets")


FAULTS = {
    "echo": lambda handler: handler.answer(400, reason=f"Bad {handler.path}"),
    "busy": lambda handler: handler.answer(503),
    "circle": lambda handler: handler.answer(302, Location=handler.path),
    "garbage": lambda handler: handler.wfile.write(handler.requestline.encode() + b"\r\n\r\n"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_errors_and_logs_of_a_failing_server(address, site, monkeypatch, caplog, fault):
    caplog.set_level(logging.DEBUG)
    source, site.intercept = bf.open(address("pets")), FAULTS[fault]
    monkeypatch.setenv("BATCHFEED_RETRY_SECONDS", "1")
    with pytest.raises(bf.SampleError, match=f"{site.url}/pets/cat/0.jpg") as caught:
        images(source)
    assert SECRET not in told(caught.value) + caplog.text


@pytest.mark.parametrize(
    "name",
    [
        *("open", "Images", "ImageFolder", "TFRecord", "RecordIO", "Tar", "TFDS"),
        *("VOC", "COCO", "YOLO", "Videos", "Frames", "Table", "CIFAR10"),
    ],
)
def test_errors_of_opening(address, site, name):
    put(site.folder / "notes.txt", b"no data set")
    (site.folder / "empty").mkdir()
    make = bf.open if name == "open" else getattr(bf.sources, name)
    more = {"TFDS": ["train"], "Videos": [2], "Frames": [2]}.get(name, [])
    for path in ("absent", "notes.txt", "empty"):
        with pytest.raises((OSError, bf.Error, ValueError)) as caught:
            images(make(address(path), *more))
        assert SECRET not in told(caught.value)


@pytest.mark.parametrize("command", ["inspect", "check", "stats", "index"])
def test_commands(address, capsys, command):
    assert main([command, address("pets")]) == 0
    assert main([command, address("shards"), "--json"]) == 0
    assert main([command, address("absent")]) != 0
    assert main([command, address("pets"), "-O", "no_such=1"]) != 0
    assert SECRET not in "".join(capsys.readouterr())


def test_fetch_and_convert(address, site, tmp_path, capsys):
    put(site.folder / "a.tar", tar_bytes({"a": b"1"}))
    assert main(["fetch", address("a.tar"), str(out := tmp_path / "out"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["names"] == ["a"]
    assert main(["fetch", address("b.tar"), str(out)]) == 1
    assert main(["convert", address("pets"), str(out / "shards")]) == 0
    assert SECRET not in "".join(capsys.readouterr()) + everything_in(out)


def test_an_address_that_went_through_pathlib(address):
    assert len(bf.open(pathlib.Path(address("pets")))) == 6


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://me:p@ss@host:80/a@2", "https://host:80/a@2"),
        ("https://me:p/a?ss@host/a", "https://host/a"),
        ("no https://token@host/a?abc here", "no https://host/a here"),
        ("ftp://me:pass@host/a?.jpg", "ftp://host/a?.jpg"),
        ("abfs://container@account/a", "abfs://container@account/a"),
        ("http://host:80/a@2?sig=1&id=4", "http://host:80/a@2?id=4"),
        ("Bad /a.tar?sig=1", "Bad /a.tar"),
        ("photos/00?.jpg", "photos/00?.jpg"),
    ],
)
def test_redaction(text, clean):
    assert redacted(text) == clean
