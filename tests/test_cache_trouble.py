"""A cache folder that is full, unusable or damaged changes nothing that a run delivers."""

from pathlib import Path

import pytest
from support import pages
from support.confined import confined

import batchfeed as bf

SOURCES = {
    "folder": "bf.open('photos')",
    "voc": "bf.open('VOCdevkit')",
    "coco": "bf.open('coco/annotations/instances_val2017.json')",
    "yolo": "bf.open('exports/helmets', split='val')",
    "tfrecord": "bf.open('tfrecord')",
    "tar": "bf.open('tar')",
    "video": "bf.sources.Videos('kinetics/train', frames=2)",
}
RUN = """[
    [batch["key"], batch.get("image", batch.get("video")).tolist()]
    for batch in bf.Loader({}, bf.ops.RandomResizedCrop(8), batch_size=8, shuffle=True)
]"""
RUNS = {name: RUN.format(source) for name, source in SOURCES.items()}


def run_here():
    return {name: ["value", eval(code)] for name, code in RUNS.items()}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        source = pages.photos()["source"]
        pages.detection_data()
        pages.video()
        for format in ("tfrecord", "tar"):
            bf.writers.write_shards(source, format, format, shards=2)
        return folder, run_here()


@pytest.fixture
def expected(prepared, monkeypatch):
    monkeypatch.chdir(prepared[0])
    return prepared[1]


def test_a_full_disk(expected, cache):
    assert confined("RLIMIT_FSIZE", 16, RUNS, Path.cwd()) == expected
    assert [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size] == []


def test_a_folder_that_cannot_be_written(expected, cache):
    cache.rmdir()
    cache.write_text("a file in its place, which stops even root")
    assert run_here() == expected


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-70] + b"\xa5" * 66 + data[-4:]],
    ids=["cut", "overwritten"],
)
def test_damaged_files(expected, cache, damage):
    run_here()
    bf.index(bf.open("photos"))
    files = [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) >= len(SOURCES) - 1
    for path in files:
        content = damage(path.read_bytes())
        path.unlink()  # it may still be mapped
        path.write_bytes(content)
    assert run_here() == expected
