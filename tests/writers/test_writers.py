import gzip
import json
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from support.annotations import coco_content, coco_set
from support.confined import confined
from support.images import distance, encode, noise
from support.records import RECORDED, framed, parsed, payloads_of, plain, put
from support.streams import frozen

import batchfeed as bf
from batchfeed.cli import main
from batchfeed.writers import TarWriter, TFRecordWriter, write_shards

FORMATS = ["tfrecord", "tar"]


def annotated(index):
    """The samples of tests/recorded/records/written."""
    return {
        "image": np.full((2, 3 + index, 1), 7 + index, np.uint8),
        "label": index,
        "mask": np.full((2, 3 + index), 300 * index),
        "boxes": np.float32([[0.1, 0.2, 2, 1.7]] * index).reshape(-1, 4),
        "labels": np.arange(index),
        "masks": np.ones((index, 2, 3 + index), np.uint8),
        "keypoints": np.ones((index, 2, 3), np.float32),
        "object.text": ["é"] * index,
        "Weight": 0.1,
        "code": np.arange(3, dtype=np.uint16),
        "caption": "two\nlines",
        "blob": b"\0\xff\0",
    }


def assert_annotated(source):
    assert len(source) == 3
    for index, sample in enumerate(source):
        for name, wanted in annotated(index).items():
            found = np.asarray(sample[name]) if name in ("image", "mask") else sample[name]
            assert plain(found) == plain(wanted), name
        assert sample["code"].dtype == np.uint16
    batch = bf.Loader(source, bf.ops.Resize((4, 4)), batch_size=3).peek()
    assert batch["keypoints"].shape == (3, 2, 2, 3)


@pytest.mark.parametrize("format", FORMATS)
def test_all_kinds_of_fields_come_back(tmp_path, format):
    write_shards([annotated(index) for index in range(3)], tmp_path, format, shards=2)
    assert_annotated(bf.open(tmp_path))


@pytest.mark.parametrize("format", FORMATS)
def test_shards_of_version_1_open(format):
    assert_annotated(bf.open(RECORDED / f"written/data-00000-of-00001.{format}.gz"))


def test_a_later_version_is_refused(tmp_path):
    with TarWriter(tmp_path / "a.tar", comment='{"batchfeed":2}') as writer:
        writer.write("a", {"cls": 1})
    with pytest.raises(bf.FormatError, match="version 2"):
        bf.open(tmp_path)


@pytest.mark.parametrize(
    ("compression", "inflate"),
    [(None, bytes), ("GZIP", gzip.decompress), ("zlib", zlib.decompress)],
)
def test_tfrecord_writer(tmp_path, compression, inflate):
    with TFRecordWriter(tmp_path / "a", compression) as writer:
        writer.write(b"")
        writer.write(b"bytes")
        writer.write({"n": [-1, 2]})
        assert not (tmp_path / "a").exists()
    data = inflate((tmp_path / "a").read_bytes())
    assert data.startswith(framed([b"", b"bytes"]))
    assert parsed(payloads_of(data)[2]) == {"n": [-1, 2]}
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"")


def test_tar_writer(tmp_path):
    with TarWriter(tmp_path / "a.tgz") as writer:
        writer.write(long := "x/" + "é" * 120, {"cls": 3, "txt": "é", "bin": b"\0"})
        for name in (long, "a.b", "../a", "/a", ""):
            with pytest.raises(ValueError):
                writer.write(name, {"cls": 1})
    with tarfile.open(tmp_path / "a.tgz", "r:gz") as archive:
        found = {member.name: archive.extractfile(member).read() for member in archive}
    assert found == {f"{long}.cls": b"3", f"{long}.txt": "é".encode(), f"{long}.bin": b"\0"}


def test_records_have_the_names_that_tensorflows_tools_expect(tmp_path):
    image = encode(noise(10, 20))
    sample = {"image": image, "label": 4, "boxes": [[2, 2, 10, 5]], "labels": [1], "key": "a.jpg"}
    (path,) = write_shards([sample], tmp_path)
    with open(path, "rb") as file:
        record = parsed(payloads_of(file.read())[0])
    names = [
        "encoded",
        "class/label",
        "height",
        "width",
        "format",
        "filename",
        "object/class/label",
    ]
    assert [record[f"image/{n}"][0] for n in names] == [image, 4, 10, 20, b"jpeg", b"a.jpg", 1]
    corners = [record[f"image/object/bbox/{n}"][0] for n in ("xmin", "ymin", "xmax", "ymax")]
    assert distance(corners, [0.1, 0.2, 0.5, 0.5]) < 1e-7


@pytest.mark.parametrize("format", FORMATS)
def test_convert(tmp_path, photos, capsys, format):
    command = ["convert", str(photos), str(tmp_path), "--format", format, "--shards", "4"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["shards"] == [f"{tmp_path}/data-0000{i}-of-00004.{format}" for i in range(4)]
    folder, source = bf.open(photos), bf.open(tmp_path)
    pairs = [(sample["image"].data, sample["label"]) for sample in folder]
    assert [(sample["image"].data, sample["label"]) for sample in source] == pairs
    assert source.classes == ["ant", "bee", "cat"]
    assert source[0].get("filename", "ant/000.jpg") == "ant/000.jpg"

    assert main(command) == 1
    assert "Shards with this prefix exist" in capsys.readouterr().err
    assert main(["convert", str(tmp_path), str(tmp_path), "--overwrite"]) == 1
    assert "the source is read from" in capsys.readouterr().err
    assert main([*command, "--split", "train"]) == 1
    assert main([*command[:5], "--overwrite", "--shuffle", "--compression", "gzip"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == [f"data-00000-of-00001.{format}.gz"]
    shuffled = [(sample["image"].data, sample["label"]) for sample in bf.open(tmp_path)]
    assert sorted(shuffled) == sorted(pairs) != shuffled


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["detection.tfrecord", "recordio/detection.rec", "mnist.tfrecord"])
def test_converting_records_keeps_their_batches(tmp_path, format, name):
    def batch(source):
        found = bf.Loader(source, bf.ops.Resize((20, 20)), batch_size=99).peek()
        return frozen({k: v for k, v in found.items() if k not in ("key", "name", "filename")})

    write_shards(bf.open(RECORDED / name), tmp_path, format)
    assert batch(bf.open(tmp_path)) == batch(bf.open(RECORDED / name))


KILLED = """
import os, signal, sys, batchfeed as bf
class Numbers:
    def __len__(self): return 200
    def __getitem__(self, index):
        if index == 110:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"label": -index}
bf.writers.write_shards(Numbers(), *sys.argv[1:], shards=4, overwrite=True)
"""


def test_a_killed_write_leaves_no_new_set_and_the_old_one_whole(tmp_path):
    def killed(format):
        assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, format]).returncode == -9

    killed("tfrecord")
    for path in (tmp_path, tmp_path / "**/*"):
        with pytest.raises(FileNotFoundError):
            bf.open(path)
    write_shards(bf.sources.Arrays(label=np.arange(300)), tmp_path, "tar", shards=4)
    assert len(list(tmp_path.iterdir())) == 4
    killed("tar")
    assert bf.open(tmp_path).labels.tolist() == list(range(300))


def test_a_disk_without_room_is_named_and_keeps_the_old_set(tmp_path):
    write_shards([{"label": 7}], tmp_path)
    samples = "[{'blob': bytes(100_000)}] * 20"
    call = f"bf.writers.write_shards({samples}, '{tmp_path}', overwrite=True)"
    kind, message = confined("RLIMIT_FSIZE", 500_000, {"write": call}, tmp_path)["write"]
    assert kind == "OSError"
    assert "need about 2.0 MB, beside any that they replace. Free some space" in message
    assert (len(list(tmp_path.iterdir())), bf.open(tmp_path).labels.tolist()) == (1, [7])


def test_each_rank_writes_the_whole_source(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    write_shards(bf.open(photos), tmp_path)
    assert len(bf.open(tmp_path)) == 21


def test_an_address_is_not_taken_for_a_folder():
    with pytest.raises(ValueError, match="local folder"):
        write_shards([{"label": 1}], "memory://bucket/shards")


@pytest.mark.parametrize("format", FORMATS)
def test_what_a_source_says_of_its_fields_comes_back(tmp_path, format):
    depth = noise(4, 6, 1, dtype=np.uint16)
    sample = {"image": noise(4, 6), "depth": bf.Encoded(encode(depth[..., 0], "PNG"), "unchanged")}
    source = bf.sources.Arrays(**{name: [value] for name, value in sample.items()})
    source.kinds, source.keypoint_pairs = {"depth": "target"}, [(0, 1)]
    write_shards(source, tmp_path, format)
    source = bf.open(tmp_path)
    assert (source.kinds, source.keypoint_pairs) == ({"depth": "target"}, [(0, 1)])
    assert np.array_equal(source[0]["depth"], depth)


@pytest.mark.parametrize("format", FORMATS)
def test_cocos_outlines_are_kept_and_stay_on_request(tmp_path, format):
    content = coco_content({"segmentation": [[1, 1, 9, 1, 9, 9]]})
    source = bf.sources.COCO(*coco_set(tmp_path / "in", content))
    write_shards(source, tmp_path / "out", format)
    shards = bf.open(tmp_path / "out")
    assert "masks" not in bf.Loader(shards).peek()
    assert source[0]["masks"].any()
    assert np.array_equal(shards[0]["masks"], source[0]["masks"])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("odd", "message"),
    [({"x": "text"}, "would be stored as"), ({"x": object()}, "cannot be stored"), ({}, "'x'")],
)
def test_a_sample_that_cannot_be_written_is_named(tmp_path, format, odd, message):
    samples = [{"x": 1}] * 49 + [odd] + [{"x": 1}] * 50
    with pytest.raises(bf.SampleError, match=f"sample 49.*{message}"):
        write_shards(samples, tmp_path, format)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_is_no_image_is_not_packed(tmp_path, format):
    put(tmp_path / "in/a/bad.jpg", b"<html>")
    with pytest.raises(bf.SampleError, match=r"bad\.jpg"):
        write_shards(bf.open(tmp_path / "in"), tmp_path / "out", format)


@pytest.mark.frameworks
def test_the_webdataset_package_reads_the_shards(tmp_path, photos):
    webdataset = pytest.importorskip("webdataset")
    paths = write_shards(bf.open(photos), tmp_path, "tar", shards=2)
    found = [(s["jpg"], int(s["cls"])) for s in webdataset.WebDataset(paths, shardshuffle=False)]
    assert found == [(sample["image"].data, sample["label"]) for sample in bf.open(photos)]


READ_WITH_TENSORFLOW = """
import json, sys, tensorflow as tf
features = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    "image/object/bbox/xmax": tf.io.VarLenFeature(tf.float32),
}
found = {}
for compression, paths in json.loads(sys.argv[1]).items():
    for record in tf.data.TFRecordDataset(paths, compression):
        example = tf.io.parse_single_example(record, features)
        pixels = tf.io.decode_image(example["image/encoded"])
        values = pixels, example["image/class/label"], example["image/object/bbox/xmax"].values
        found.setdefault(compression, []).append([value.numpy().tolist() for value in values])
print(json.dumps(found))
"""


@pytest.mark.frameworks
def test_tensorflow_reads_the_shards(tmp_path):
    interpreter = Path(__file__).parents[2] / "build/tensorflow/bin/python"
    if not interpreter.exists():
        pytest.skip("`make build/tensorflow` installs TensorFlow")
    images = [np.arange(n, n + 48, dtype=np.uint8).reshape(2, 8, 3) for n in range(3)]
    samples = [
        {"image": encode(image, "PNG"), "label": n - 1, "boxes": np.tile([0, 0, 2, 1], (n, 1))}
        for n, image in enumerate(images)
    ]
    paths = {
        name: write_shards(samples, tmp_path / f"as{name}", shards=2, compression=name or None)
        for name in ("", "GZIP", "ZLIB")
    }
    command = [interpreter, "-c", READ_WITH_TENSORFLOW, json.dumps(paths)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=200).stdout
    wanted = [[image.tolist(), n - 1, [0.25] * n] for n, image in enumerate(images)]
    assert json.loads(printed) == dict.fromkeys(paths, wanted)
