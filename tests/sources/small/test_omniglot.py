import shutil
import zipfile

import numpy as np
import pytest
import scipy.io
from PIL import Image
from support.images import write_folder
from support.small import whole

import batchfeed as bf
from batchfeed.sources import Omniglot

NAMES = [f"{c}/{n}.png" for c in ("Old/c1", "Old/c2", "Old_Norse/c1") for n in ("a", "b")]
DRAWINGS = np.random.default_rng(0).random((6, 9, 7)) < 0.5


def write_drawings(folder):
    for name, drawing in zip(NAMES, DRAWINGS, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(drawing).save(folder / name)
    (folder / "Old" / "c1" / "._a.png").write_bytes(b"not a picture")
    return folder


def write_chardata(path, **changes):
    """Image i has one pixel set, in row 2 and column i."""
    variables = {}
    for prefix, alphabets, characters in (("", [0, 2, 2], [1, 2, 1]), ("test", [2, 1], [2, 1])):
        data = np.zeros((784, len(alphabets)))
        for column in range(len(alphabets)):
            data[28 * column + 2, column] = 0.75
        target = np.eye(3, dtype=np.uint8)[:, alphabets]
        variables |= {f"{prefix}data": data, f"{prefix}target": target}
        variables[f"{prefix}targetchar"] = np.array([characters])
    scipy.io.savemat(path, {n: v for n, v in (variables | changes).items() if v is not None})


def test_the_real_drawings(data):
    source = bf.open(data / "omniglot")
    assert (type(source), source.images.shape) == (Omniglot, (300, 105, 105, 1))
    assert source.classes[::5] == [f"{name}/character01" for name in ("Greek", "Korean", "Latin")]
    assert source.labels.tolist() == [label for label in range(15) for _ in range(20)]
    paths = sorted((data / "omniglot").rglob("*.png"))
    expected = [np.asarray(Image.open(path).convert("L")) for path in paths]
    np.testing.assert_array_equal(source.images[..., 0], expected)
    assert (source[299]["key"], np.median(source.images)) == (str(paths[299]), 255)


@pytest.mark.parametrize(
    ("place", "zipped"),
    [("", False), ("", True), ("omniglot-py", True), ("images_background", False)],
)
def test_folders_and_archives(tmp_path, place, zipped):
    entry = write_drawings(tmp_path / place / "images_background")
    if zipped:
        shutil.make_archive(entry, "zip", entry.parent, entry.name)
        shutil.rmtree(entry)
        entry = entry.with_suffix(".zip")
    for source in (Omniglot(tmp_path), bf.open(tmp_path), bf.open(entry)):
        images, labels = whole(source)
        np.testing.assert_array_equal(images[..., 0], 255 * DRAWINGS)
        assert labels.tolist() == [0, 0, 1, 1, 2, 2]
        assert source.classes == ["Old/c1", "Old/c2", "Old_Norse/c1"]
    source = Omniglot(tmp_path, label="alphabet")
    assert (source.classes, source.labels.tolist()) == (["Old", "Old_Norse"], [0, 0, 0, 0, 1, 1])


def test_a_class_has_one_number_in_both_splits(tmp_path):
    write_drawings(tmp_path / "images_background")
    shutil.rmtree(write_drawings(test := tmp_path / "images_evaluation") / "Old/c1")
    assert Omniglot(tmp_path, "test").labels.tolist() == [1, 1, 2, 2]
    shutil.make_archive(tmp_path / "images_background", "zip", tmp_path, "images_background")
    shutil.rmtree(tmp_path / "images_background")
    assert bf.open(test).classes == Omniglot(tmp_path).classes
    assert bf.open(test).labels.tolist() == [1, 1, 2, 2]
    archive = shutil.make_archive(test, "zip", tmp_path, test.name)
    shutil.rmtree(test)
    assert bf.open(archive).labels.tolist() == [1, 1, 2, 2]


def test_bad_drawings_are_named(tmp_path):
    folder = write_drawings(tmp_path / "images_background")
    archive = shutil.make_archive(tmp_path / "whole", "zip", folder)
    with zipfile.ZipFile(archive) as file:
        end = file.getinfo(NAMES[3]).header_offset
    with open(archive, "r+b") as file:
        file.truncate(end)
    with pytest.raises(bf.FormatError, match=r"whole\.zip is cut short"):
        Omniglot(archive)

    victim = folder / NAMES[3]
    victim.write_bytes(victim.read_bytes()[:50])
    with pytest.raises(bf.FormatError, match=f"{NAMES[3]}: "):
        Omniglot(tmp_path)
    Image.new("1", (5, 5)).save(victim)
    with pytest.raises(bf.FormatError, match=rf"{NAMES[3]}: it is 5x5"):
        Omniglot(tmp_path)
    victim.rename(folder / "loose.png")
    with pytest.raises(bf.FormatError, match=r"loose\.png does not lie in folders"):
        Omniglot(tmp_path)


def test_chardata(tmp_path):
    write_chardata(tmp_path / "chardata.mat")
    train, test = bf.open(tmp_path), Omniglot(tmp_path / "chardata.mat", "test")
    assert (train.images.dtype, train.images.max()) == (np.float32, 0.75)
    assert np.argwhere(whole(train)[0]).tolist() == [[i, 2, i, 0] for i in range(3)]
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, 2, 2], [2, 1])
    train, test = (Omniglot(tmp_path, split, label="character") for split in ("train", "test"))
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, 3, 2], [3, 1])
    assert train.classes == test.classes and train.classes[3] == "alphabet03/character02"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"testtarget": None}, "lacks the variable 'testtarget'"),
        ({"data": np.zeros((3, 784))}, "column of numbers for each image"),
        ({"data": "text"}, "column of numbers for each image"),
        ({"target": np.ones((3, 3))}, "one alphabet for each image"),
        ({"targetchar": np.array([[0, 1, 2]])}, "count characters from 1"),
        ({"data": np.full((784, 3), 255.0)}, "not within 0..1"),
    ],
)
def test_a_wrong_chardata_is_named(tmp_path, changes, reason):
    write_chardata(tmp_path / "chardata.mat", **changes)
    with pytest.raises(bf.FormatError, match=rf"chardata\.mat.*{reason}"):
        Omniglot(tmp_path)


@pytest.mark.parametrize("length", [0, 100, 5000, -9])
def test_a_cut_chardata_is_named(tmp_path, length):
    write_chardata(path := tmp_path / "chardata.mat")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(bf.FormatError, match=r"chardata\.mat"):
        Omniglot(tmp_path)


def test_image_folders_with_similar_names_are_left_alone(tmp_path):
    write_folder(tmp_path, 6)
    for old, new in {"ant": "mnist", "bee": "usps", "cat": "omniglot"}.items():
        (tmp_path / old).rename(tmp_path / new)
    for path in (tmp_path, tmp_path / "usps"):
        assert isinstance(bf.open(path), (bf.sources.ImageFolder, bf.sources.Images))
