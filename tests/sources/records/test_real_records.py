"""Files that other people's tools wrote."""

import tarfile

import numpy as np
import pytest
from support.images import distance, pillow
from support.records import parsed, payloads_of, plain

import batchfeed as bf
from batchfeed.sources import TFDS, TFRecord


@pytest.mark.parametrize(
    ("path", "length", "labels", "size"),
    [
        ("tfrecord/inception", 96, [2, 1, 1, 2, 2], [50, 50]),
        ("tfrecord/imagenet_schema", 128, [0, 1, 2], [278, 179]),
        ("tfrecord/mnist_raw", 10, [5, 0, 4, 1, 9], [28, 28]),
        ("tfrecord/cifar10", 128, [7, 0, 6, 9, 5], [32, 32]),
        ("tfds/mnist", 10000, [2, 0, 4, 8, 7], [28, 28]),
        ("recordio/classification", 392, [23, 14, 8, 23, 23], [28, 28]),
        ("webdataset/sample.tgz", 90, [0, 6, 9, 0, 1], [28, 28]),
    ],
)
def test_classification(data, path, length, labels, size):
    source = bf.open(data / path, split="test" if "tfds" in path else None)
    assert (len(source), source.sizes[0].tolist()) == (length, size)
    batches = list(bf.Loader(source, bf.ops.Resize((8, 8)), batch_size=500))
    found = np.concatenate([batch["label"] for batch in batches])
    assert found[: len(labels)].tolist() == labels
    assert found.tolist() == source.labels.tolist()


def test_every_feature_of_every_plain_file_reads_as_in_protobuf(data):
    paths = [p for p in data.glob("tfrecord/*/*") if p.suffix not in (".gz", ".pbtxt")]
    assert len(paths) == 9
    for path in paths:
        wanted = list(map(parsed, payloads_of(path.read_bytes())))
        assert plain(list(TFRecord(path, "example"))) == wanted


def test_detection(data):
    pets = list(bf.open(data / "tfrecord/object_detection"))
    assert [sample["labels"].item() for sample in pets][:5] == [11, 33, 18, 22, 25]
    assert distance(pets[0]["boxes"], [[0.3967 * 300, 0.24 * 225, 0.76 * 300, 0.5689 * 225]]) < 0.02

    export = bf.open(data / "tfrecord/cvat_no_images")
    boxes, labels = bf.Loader(export, batch_size=100, keys=("boxes", "labels")).peek()
    assert ((labels >= 0).sum(), labels[0, :3].tolist()) == (273, [17, 1, 14])
    assert 100 < boxes.max() <= 500
    with pytest.raises(bf.SampleError, match=r"default\.tfrecord#0.*empty"):
        bf.Loader(export).peek()

    cars = list(bf.open(data / "recordio/detection"))
    lines = np.loadtxt(data / "recordio/detection/train.lst", usecols=range(3, 10), delimiter="\t")
    assert distance([s["boxes"][0] for s in cars], lines[:, 3:] * lines[:, [0, 1, 0, 1]]) < 1e-3


def test_deeplab(data):
    samples = list(bf.open(data / "tfrecord/deeplab"))
    assert [s["filename"] for s in samples] == ["2007_000033", "2007_000042", "2007_000061"]
    assert np.array_equal(samples[0]["mask"], pillow(samples[0]["mask"].data, "L"))


def test_sequences_and_gzip(data):
    (clip,) = bf.open(data / "tfrecord/sequence", schema="example")
    assert list(map(len, clip["region/label/index"])) == [1, 0, 2, 0, 0, 0, 1, 1, 0, 1]
    (clip,) = bf.open(data / "tfrecord/sequence", schema={"video": "image/encoded"})
    assert clip["video"].shape == (10, 768, 1024, 3)
    for name, length in {"data_tfrecord@1.gz": 100, "data_tfrecord_eval.gz": 4500}.items():
        source = TFRecord(data / "tfrecord/gzip" / name, "example")
        assert sum(map(len, bf.Loader(source, batch_size=999, collate=lambda rows: rows))) == length


def test_tfds_without_its_train_shard(data):
    source = TFDS("mnist", "test[:3]", data / "tfds")
    assert (np.shape(source[0]["image"]), source.classes) == ((28, 28, 1), list("0123456789"))
    with pytest.raises(FileNotFoundError, match="mnist-train"):
        TFDS("mnist", "train", data / "tfds")
    with pytest.raises(FileNotFoundError, match="split='test' is whole"):
        bf.open(data / "tfds/mnist")


def test_tars_without_labels(data):
    wanted = []
    for path in sorted(data.glob("webdataset/image*.tar")):
        with tarfile.open(path) as archive:
            wanted += [archive.extractfile(member).read() for member in archive]
    assert [sample["image"].data for sample in bf.open(data / "webdataset/image*.tar")] == wanted
    assert len(wanted) == 7
