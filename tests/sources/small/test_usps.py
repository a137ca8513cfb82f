import bz2
import gzip
import pickle
import sys

import h5py
import numpy as np
import pytest
from support.small import digits, whole, write_mnist

import batchfeed as bf
from batchfeed.sources import USPS

VALUES = np.random.default_rng(0).integers(-4, 5, (12, 256)) / 4
LABELS = np.arange(12) % 10
PIXELS = np.float32((VALUES + 1) / 2)
TEXT = "".join(
    f"{label:.4f} {' '.join(map(str, row))} \n" for label, row in zip(LABELS, VALUES, strict=True)
)
LIBSVM = "".join(
    f"{label + 1} {' '.join(f'{i}:{v}' for i, v in enumerate(row, 1) if v)}\n"
    for label, row in zip(LABELS, VALUES, strict=True)
)


def write_hdf5(path, splits=("train", "test")):
    with h5py.File(path, "w") as file:
        for split in splits:
            rows = slice(None if split == "train" else 5)
            file[f"{split}/data"], file[f"{split}/target"] = PIXELS[rows], np.int32(LABELS[rows])


def assert_right(source, count=12):
    images, labels = whole(source)
    assert (images.dtype, labels.dtype) == (np.float32, np.int64)
    np.testing.assert_array_equal(images, PIXELS[:count].reshape(-1, 16, 16, 1))
    np.testing.assert_array_equal(labels, LABELS[:count])


def test_the_real_files(data):
    train, test = (USPS(data / "usps", split) for split in ("train", "test"))
    text, libsvm = (USPS(data / "usps", "test", form=form) for form in ("text", "libsvm"))
    assert [len(source) for source in (train, test, text, libsvm)] == [7291, 2007, 2007, 299]
    assert train.labels[:5].tolist() == [6, 5, 4, 7, 3]
    for source in (test, text, libsvm):
        assert source.labels[:5].tolist() == [9, 6, 3, 6, 6]
        assert source.images.shape[1:] == (16, 16, 1)
        assert (source.images.min(), source.images.max()) == pytest.approx((0, 1), abs=1e-3)
        np.testing.assert_array_equal(source.labels, test.labels[: len(source)])
    np.testing.assert_allclose(text.images, test.images, atol=1e-3)
    # The LIBSVM form shows the same digits, smoothed.
    assert np.corrcoef(libsvm.images.ravel(), text.images[:299].ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("zip.train.gz", gzip.compress(TEXT.encode())),
        ("zip.train", TEXT.strip().encode()),
        ("zip.train", TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("zip.train", TEXT.replace(" ", "\t").encode("utf-16")),
        ("usps.bz2", bz2.compress(LIBSVM.encode())),
        ("usps", LIBSVM.replace("\n", " # a remark\n").encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_forms(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert_right(bf.open(tmp_path))
    assert_right(bf.open(tmp_path / name))
    assert_right(USPS((tmp_path / name).rename(tmp_path / "renamed")))


def test_hdf5(tmp_path, monkeypatch):
    write_hdf5(path := tmp_path / "usps.h5")
    assert_right(bf.open(path))
    assert_right(USPS(tmp_path, "test"), 5)
    write_hdf5(path, ["train"])
    with pytest.raises(bf.FormatError, match=r"usps\.h5 lacks test/data"):
        USPS(path, "test")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(bf.FormatError, match=r"usps\.h5 is cut short"):
        USPS(path)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"batchfeed\[hdf5\]"):
        USPS(path)


def test_the_pickle(tmp_path):
    images = np.random.default_rng(0).random((5, 1, 28, 28))
    content = [[images[:3], np.array([9, 0, 1])], [images[3:], np.array([[2.0], [3.0]])]]
    (path := tmp_path / "usps_28x28.pkl").write_bytes(gzip.compress(pickle.dumps(content, 2)))
    assert (bf.open(path).labels.tolist(), USPS(path, "test").labels.tolist()) == (
        [9, 0, 1],
        [2, 3],
    )
    np.testing.assert_array_equal(
        USPS(tmp_path, "test")[1]["image"][..., 0], np.float32(images[4, 0])
    )
    for bad, reason in [
        ([1, 2, 3], "two pairs"),
        ([[images[:, :, 1:], np.arange(5)]] * 2, "square images"),
        ([[images * 255, np.arange(5)]] * 2, "not within 0..1"),
        ([[images * np.nan, np.arange(5)]] * 2, "not within 0..1"),
        ([[images, np.arange(6, 11)]] * 2, "the label 10"),
        ([[images[:0], np.arange(0)]] * 2, "no train images"),
        ([[np.array(1.0), np.arange(1)]] * 2, "square images"),
    ]:
        path.write_bytes(pickle.dumps(bad))
        with pytest.raises(bf.FormatError, match=rf"usps_28x28\.pkl .*{reason}"):
            USPS(path)


def test_both_splits_come_from_one_form(tmp_path):
    (tmp_path / "zip.test").write_text(TEXT)
    for name in ("usps", "usps.t"):
        (tmp_path / name).write_text(LIBSVM)
    assert USPS(tmp_path, "test").files == [str(tmp_path / "usps.t")]
    assert USPS(tmp_path, "test", form="text").files == [str(tmp_path / "zip.test")]
    with pytest.raises(FileNotFoundError, match="split='test' is there"):
        USPS(tmp_path / "zip.test")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (TEXT[:-200], "line 12: expected a label and 256 values"),
        (TEXT.replace("3.0000", "10"), "line 4: the label 10 is not one of 0 to 9"),
        (TEXT.replace("3.0000", "three"), "line 4: .*three"),
        (TEXT.replace(" 0.5 ", " 128 ", 1), "line 1: the value 128 is outside -1..1"),
        (TEXT.replace(" 0.5 ", " nan ", 1), "line 1: the value nan"),
        (LIBSVM + "0 1:1\n", "line 13: the label 0 is not one of 1 to 10"),
        (LIBSVM + "1 257:1\n", "line 13: the indices"),
        (LIBSVM + "1 0:1\n", "line 13: the indices"),
        (LIBSVM + "1 2:1 2:0\n", "line 13: the indices"),
        (LIBSVM + "1 2:1 3\n", "line 13: expected a label and then index:value"),
        (LIBSVM + "1 1:-1 2:0.2", "is cut short in line 13"),
        ("\n\n", "is empty"),
    ],
    ids=lambda value: value if len(value) < 80 else "",
)
def test_bad_text_is_named_with_its_line(tmp_path, content, reason):
    (tmp_path / "digits.txt").write_text(content)
    with pytest.raises(bf.FormatError, match=rf"digits\.txt,? {reason}"):
        USPS(tmp_path / "digits.txt")


def test_text_on_the_scale_from_0_to_1(tmp_path):
    np.savetxt(tmp_path / "zip.train", np.column_stack([LABELS, PIXELS]))
    assert_right(USPS(tmp_path))


def test_splits_in_different_forms_must_be_asked_for(tmp_path):
    (tmp_path / "zip.train").write_text(TEXT)
    (tmp_path / "usps.t").write_text(LIBSVM)
    with pytest.raises(bf.FormatError, match=r"as 'text' and its test split as 'libsvm'.*form="):
        USPS(tmp_path, "test")
    assert_right(USPS(tmp_path, "test", form="libsvm"))


def test_usps_and_mnist_feed_one_model(tmp_path):
    (tmp_path / "zip.train").write_text("4" + " -0.5" * 256 + "\n")
    images, labels = digits(2)
    write_mnist(tmp_path, images, labels)
    both = bf.sources.Concat([bf.sources.MNIST(tmp_path), USPS(tmp_path)])
    batch = bf.Loader(both, bf.recipes.digits(0.5, 0.25, size=28), batch_size=3).peek()
    assert (batch["image"].shape, batch["label"].tolist()) == ((3, 1, 28, 28), [0, 7, 4])
    np.testing.assert_allclose(batch["image"][:2, 0], (images / 255 - 0.5) / 0.25, atol=1e-5)
    np.testing.assert_allclose(batch["image"][2], -1, atol=1e-5)
