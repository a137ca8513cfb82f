import gzip
import pickle
import re

import numpy as np
import pytest
from support.small import digits, fashion_folder, idx, whole, write_mnist

import batchfeed as bf
from batchfeed.sources import MNIST, FashionMNIST


def test_the_real_mnist(data):
    source = bf.open(data / "mnist")
    images, labels = whole(source)
    assert (type(source), source.split, images.shape) == (MNIST, "test", (10000, 28, 28, 1))
    assert labels[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert (images.dtype, labels.dtype, images.sum()) == (np.uint8, np.int64, 264923200)


@pytest.mark.parametrize(
    ("split", "count", "first", "total"),
    [("train", 60000, [9, 0, 0, 3, 0], 3431114169), ("test", 10000, [9, 2, 1, 1, 6], 573469082)],
)
def test_the_real_fashion_mnist(split, count, first, total):
    source = bf.open(fashion_folder(), split=split)
    assert (type(source), source.classes[9]) == (FashionMNIST, "Ankle boot")
    assert (len(source), source.labels[:5].tolist(), source.images.sum()) == (count, first, total)


def test_the_other_sets_files_are_refused():
    with pytest.raises(bf.FormatError, match="belongs to FashionMNIST, not MNIST"):
        MNIST(fashion_folder(), "test")


@pytest.mark.parametrize("folder", ["", "MNIST/raw", "raw", "mnist"])
@pytest.mark.parametrize(("suffix", "joint"), [(".gz", "-"), ("", "-"), ("", ".")])
def test_layouts(tmp_path, folder, suffix, joint):
    train, test = digits(7), digits(3, seed=1)
    paths = write_mnist(tmp_path / folder, *train, "train", suffix, joint)
    write_mnist(tmp_path / folder, *test, "t10k", suffix, joint)
    for source, (images, labels) in [
        (MNIST(tmp_path), train),
        (MNIST(str(tmp_path), "test"), test),
        (bf.open(tmp_path), train),
        (bf.open(tmp_path, split="test"), test),
        (bf.open(paths[0]), train),
    ]:
        assert type(source) is MNIST
        np.testing.assert_array_equal(whole(source)[0], images[..., None])
        np.testing.assert_array_equal(source.labels, labels)
        assert source.sizes.tolist() == [[28, 28]] * len(labels)


def test_files_that_a_browser_or_an_archiver_has_unpacked(tmp_path):
    images, labels = digits(4)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(idx(images))
    (tmp_path / "train-labels-idx1-ubyte").mkdir()
    (tmp_path / "train-labels-idx1-ubyte" / "train-labels-idx1-ubyte").write_bytes(idx(labels))
    np.testing.assert_array_equal(MNIST(tmp_path)[3]["image"][..., 0], images[3])


def test_wide_types_are_big_endian(tmp_path):
    images, labels = digits(4)
    paths = write_mnist(tmp_path, images, labels, suffix="")
    paths[0].write_bytes(idx(images / 255, 14, ">f8"))
    paths[1].write_bytes(idx(labels, 12, ">i4"))
    source = MNIST(tmp_path)
    np.testing.assert_array_equal(source.images[..., 0], np.float32(images / 255))
    assert source.labels.tolist() == [0, 7, 4, 1]


def test_one_root_for_both_sets(tmp_path):
    write_mnist(tmp_path / "MNIST" / "raw", *digits(2))
    write_mnist(tmp_path / "FashionMNIST" / "raw", *digits(3))
    assert (len(MNIST(tmp_path)), len(FashionMNIST(tmp_path))) == (2, 3)
    assert type(bf.open(tmp_path / "FashionMNIST")) is FashionMNIST
    with pytest.raises(bf.FormatError, match=r"several data sets.*MNIST.*FashionMNIST"):
        bf.open(tmp_path)


def test_samples_do_not_share_memory_with_the_set(tmp_path):
    images, labels = digits(3)
    write_mnist(tmp_path, images, labels)
    source = pickle.loads(pickle.dumps(MNIST(tmp_path)))
    source[0]["image"][:] = 0
    whole(source)[0][:] = 0
    np.testing.assert_array_equal(source.images[..., 0], images)


IMAGES, LABELS = digits(5)


@pytest.mark.parametrize(
    ("which", "content", "reason"),
    [
        (0, gzip.compress(idx(IMAGES))[:-30], "cut short or damaged"),
        (0, gzip.compress(idx(IMAGES))[:-8] + bytes(8), "damaged"),
        (0, idx(IMAGES)[:-1], "cut short: .* 3936 bytes, not 3935"),
        (0, idx(IMAGES)[:9], "inside its header"),
        (0, idx(IMAGES) + b"x", "too long"),
        (0, b"", "empty"),
        (0, b"<!DOCTYPE html>", "not an IDX file"),
        (0, idx(LABELS), "does not hold images"),
        (0, idx(IMAGES, 11, ">i2"), "pixels, not bytes or floats"),
        (0, idx(IMAGES, 13, ">f4"), "from 0 to 255, not within 0..1"),
        (1, idx(IMAGES), "does not hold labels"),
        (1, idx(LABELS[:4]), "5 images do not go with 4 labels"),
        (1, idx(LABELS + 3), "the label 10"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, which, content, reason):
    path = write_mnist(tmp_path, IMAGES, LABELS)[which]
    path.write_bytes(content)
    with pytest.raises(bf.FormatError, match=reason) as caught:
        MNIST(tmp_path)
    assert str(path) in str(caught.value)


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"train-images-idx3-ubyte\.gz.*download=True"):
        MNIST(tmp_path / "nowhere")
    paths = write_mnist(tmp_path, IMAGES, LABELS, "t10k")
    for root in (tmp_path, paths[0]):
        with pytest.raises(
            FileNotFoundError, match="split='test' is there.*" + re.escape(str(root))
        ):
            MNIST(root)
    with pytest.raises(ValueError, match="split must be one of 'train', 'test'"):
        MNIST(tmp_path, "val")
