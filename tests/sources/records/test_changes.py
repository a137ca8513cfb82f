"""Sets that lack shards, hold stale ones, or change while they are read."""

import gzip
import os
import shutil

import numpy as np
import pytest
from support.records import framed, put, recordio_frame, tar_bytes

import batchfeed as bf
from batchfeed.sources import Arrays, RecordIO, Tar, TFRecord
from batchfeed.writers import write_shards

FORMATS = {
    "tfrecord": (framed, lambda path: TFRecord(path, "raw")),
    "tfrecord.gz": (lambda values: gzip.compress(framed(values), 0), lambda p: TFRecord(p, "raw")),
    "rec": (
        lambda values: b"".join(map(recordio_frame, values)),
        lambda p: RecordIO(p, task="raw"),
    ),
    "tar": (lambda values: tar_bytes({f"{n}.record": v for n, v in enumerate(values)}), Tar),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("count", "how"), [(100, "write"), (100, "rename"), (2, "rename")])
def test_shards_that_are_rewritten_in_mid_epoch_are_an_error(tmp_path, format, count, how):
    pack, opener = FORMATS[format]
    paths = [
        put(tmp_path / f"{n:03}.{format}", pack([b"old"] * (400 // count))) for n in range(count)
    ]
    source = opener(tmp_path / "*")
    options = {"batch_size": 20, "shuffle": True, "on_error": "replace", "epochs": 20}
    batches = iter(bf.Loader(source, **options))
    seen = [next(batches) for _ in range(10)]
    for path in paths:
        times = path.stat().st_atime_ns, path.stat().st_mtime_ns
        new = put(tmp_path / "new" if how == "rename" else path, pack([b"new"] * (400 // count)))
        os.utime(new, ns=times)
        new.replace(path)
    with pytest.raises(bf.SampleError, match="has changed since the source was opened"):
        seen.extend(batches)
    assert {record for batch in seen for record in batch["record"]} == {b"old"}
    assert opener(tmp_path / "*")[0]["record"] == b"new"


def test_a_shard_that_is_removed_is_not_replaced_by_others(tmp_path):
    paths = shards(tmp_path, "a", "b", "c")
    loader = bf.Loader(TFRecord(paths, "raw"), on_error="replace")
    paths[1].unlink()
    with pytest.raises(bf.SampleError, match=r"b#0.*removed"):
        list(loader)


def shards(folder, *names):
    return [put(folder / name, framed([b"x"])) for name in names]


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("a-00000-of-00003 a-00001-of-00003", "a-00002-of-00003"),
        ("a-00001-of-00002.gz", "a-00000-of-00002.gz"),
        ("a_1_of_3.tfrecord a_3_of_3.tfrecord", "a_2_of_3.tfrecord"),
        ("000.tfrecord 001.tfrecord 017.tfrecord", "002.tfrecord"),
        ("part8.tfrecord part10.tfrecord " + " ".join(f"part{n}.tfrecord" for n in range(8)), "t9"),
    ],
)
def test_a_set_that_lacks_shards_opens_only_on_purpose(tmp_path, names, missing):
    paths = shards(tmp_path, *names.split())
    for opener, path in ((bf.open, ""), (bf.open, "*"), (TFRecord, "*")):
        with pytest.raises(bf.FormatError, match=f"{missing}.*is missing.*as a list") as caught:
            opener(tmp_path / path, schema="raw")
        assert caught.value.faults[0].kind == "missing"
    assert len(TFRecord(paths, "raw")) == len(paths)
    assert len(bf.open(paths[0], schema="raw")) == 1


@pytest.mark.parametrize(
    "names",
    [
        "a-00001-of-00002 a-00002-of-00002",
        "a/x-00000-of-00002 b/x-00001-of-00002",
        "a/x-00000-of-00001 b/x-00000-of-00001",
        "set2017 set2019",
        "n01440764 n01443537 n01484850",
        "size_224 size_256",
        "090 091 092",
    ],
)
def test_names_that_call_for_no_other_shard(tmp_path, names):
    paths = shards(tmp_path, *names.split())
    assert len(TFRecord(tmp_path / "**/*", "raw")) == len(paths)


def test_a_glob_may_choose_a_part(tmp_path):
    shards(tmp_path, *(f"a-0000{n}-of-00009" for n in (0, 2, 4)))
    assert len(TFRecord(tmp_path / "a-0000[02]-*", "raw")) == 2
    assert len(TFRecord(tmp_path / "a-0000{0,4}-of-00009", "raw")) == 2
    with pytest.raises(bf.FormatError, match="00001-of-00009"):
        TFRecord(tmp_path / "a@*", "raw")


def test_shards_left_from_an_earlier_set_are_refused(tmp_path):
    shards(tmp_path, "a-00000-of-00001", "a-00000-of-00002", "a-00001-of-00002")
    with pytest.raises(bf.FormatError, match=r"same number.*stale"):
        bf.open(tmp_path, schema="raw")
    assert len(TFRecord(tmp_path / "*-of-00002", "raw")) == 2


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_the_note_reveals_missing_and_foreign_shards(tmp_path, format):
    old = write_shards(Arrays(label=np.arange(9)), tmp_path / "old", format, shards=3)
    new = write_shards(Arrays(label=np.arange(9) + 1), tmp_path / "new", format, shards=3)
    shutil.copy(new[1], old[1])
    with pytest.raises(bf.FormatError, match=r"00001-of-00003.*another write"):
        bf.open(tmp_path / "old")
    for path, name in zip(new, "abc", strict=True):
        os.rename(path, tmp_path / f"new/{name}.{format}")
    assert len(bf.open(tmp_path / "new")) == 9
    os.unlink(tmp_path / f"new/c.{format}")
    with pytest.raises(bf.FormatError, match=r"1 of the shards .* missing"):
        bf.open(tmp_path / "new")
    assert len(bf.open(tmp_path / f"new/{{a,b}}.{format}")) == 6


def test_the_note_reveals_a_cut_between_records(tmp_path):
    (path,) = write_shards(Arrays(label=np.arange(3)), tmp_path)
    with open(path, "rb") as file:
        os.truncate(path, 16 + int.from_bytes(file.read(8), "little"))
    with pytest.raises(bf.FormatError, match="1 of its 3 samples"):
        bf.open(path)


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_sets_with_other_classes_are_not_read_as_one(tmp_path, format):
    for prefix in ("cat", "dog"):
        source = Arrays(label=np.zeros(2, int))
        source.classes = [prefix]
        write_shards(source, tmp_path, format, prefix=prefix)
    with pytest.raises(bf.FormatError, match=r"dog-0.*other classes.*Concat"):
        bf.open(tmp_path)


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_classes_may_rename_the_noted_ones_but_not_reorder_them(tmp_path, format):
    source = Arrays(label=np.arange(2))
    source.classes = ["cat", "dog"]
    write_shards(source, tmp_path, format)
    assert bf.open(tmp_path, classes=["Katze", "Hund"]).classes == ["Katze", "Hund"]
    with pytest.raises(ValueError, match=r"'cat' another label.*Concat"):
        bf.open(tmp_path, classes=["dog", "cat"])
    assert bf.sources.Concat([bf.open(tmp_path)], ["dog", "cat"]).labels.tolist() == [1, 0]
