import gzip
import shutil

import pytest
from support.records import RECORDED, put, tar_bytes

import batchfeed as bf
from batchfeed.sources import ImageFolder, RecordIO, Tar, TFRecord

MNIST = (RECORDED / "mnist.tfrecord").read_bytes()


def test_shards_are_known_by_their_content_if_not_by_their_names(tmp_path):
    put(tmp_path / "a/one.tfrecord", MNIST)
    put(tmp_path / "a/two", gzip.compress(MNIST))
    put(tmp_path / "a/labels.txt", b"zero")
    put(tmp_path / "a/LICENSE", b"text")
    assert bf.open(tmp_path / "a").files == [f"{tmp_path}/a/one.tfrecord", f"{tmp_path}/a/two"]
    put(tmp_path / "b.bin", (RECORDED / "recordio/detection.rec").read_bytes())
    put(tmp_path / "c.bin", tar_bytes({"a.txt": b""}))
    kinds = [type(bf.open(tmp_path / name)) for name in ("a/two", "b.bin", "c.bin")]
    assert kinds == [TFRecord, RecordIO, Tar]
    with pytest.raises(bf.FormatError, match="RecordIO and Tar"):
        bf.open(tmp_path / "*.bin")


def test_a_folder_does_not_mix_its_splits():
    with pytest.raises(bf.FormatError, match="holds the splits train, validation"):
        bf.open(RECORDED / "imagenet")
    assert len(bf.open(RECORDED / "imagenet", split="train", label_offset=-1).files) == 4
    assert len(bf.open(RECORDED / "imagenet", split="val").files) == 2
    assert len(bf.open(RECORDED / "imagenet/*", split="Train").files) == 4
    assert len(bf.open(RECORDED / "imagenet/*").files) == 6
    with pytest.raises(FileNotFoundError, match="'test'"):
        bf.open(RECORDED / "imagenet", split="test")


def test_shards_that_name_no_split_are_one_of_their_own(tmp_path):
    for name in ("svhn_Train.tfrecord", "extra-0.tfrecord", "extra-1.tfrecord"):
        put(tmp_path / name, MNIST)
    with pytest.raises(bf.FormatError, match="train, extra"):
        bf.open(tmp_path)
    assert [len(bf.open(tmp_path, split=name).files) for name in ("train", "extra")] == [1, 2]


def test_an_archive_beside_class_folders_is_ignored(tmp_path, photos):
    shutil.copytree(photos, tmp_path / "set")
    put(tmp_path / "set/ant.tar", tar_bytes({"a.txt": b""}))
    assert isinstance(bf.open(tmp_path / "set"), ImageFolder)
