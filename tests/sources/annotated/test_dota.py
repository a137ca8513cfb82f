import numpy as np
import pytest
from support.annotations import picture, write
from support.commands import report

import batchfeed as bf

# The sides of 20 and 10 pixels run along (4, -3) and (3, 4).
LINE = "20 24 36 12 42 20 26 32 small-vehicle 1\n"
ROTATED = [31, 22, 20, 10, np.degrees(np.arctan2(3, 4))]
SHIP = "2 2 12 2 12 6 2 6 ship 0\n"


def dota(root, text=LINE, images="train/images", labels="train/labelTxt"):
    picture(root / images / "P1.jpg")
    write(root / labels / "P1.txt", text)
    return root


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("train/images", "train/labelTxt"),
        ("train/images/images", "train/labelTxt-v1.0/labelTxt"),
        ("trainval/images", "trainval/annfiles"),
        ("images/train", "labels/train"),
        ("images", "labelTxt"),
        ("images", "labels"),
    ],
)
def test_layouts(tmp_path, images, labels):
    source = bf.open(dota(tmp_path, "imagesource:GoogleEarth\ngsd:null\n" + LINE, images, labels))
    sample = source[0]
    assert source.classes == ["small-vehicle"]
    assert sample["boxes"].tolist() == [[20, 12, 42, 32]]
    assert sample["difficult"].tolist() == [True]
    assert sample["polygons"].tolist() == [[[20, 24], [36, 12], [42, 20], [26, 32]]]
    assert sample["masks"].sum() == pytest.approx(200, abs=8)
    np.testing.assert_allclose(sample["rotated_boxes"], [ROTATED], atol=1e-4)


@pytest.mark.parametrize(
    "content",
    [
        ("gsd:0.1\r\n" + LINE).encode("utf-16"),
        "\ufeff" + LINE.replace(" ", "\t") + "\n\n",
        LINE.replace(" ", ", "),
        LINE.replace(" ", ","),
        "20,0 24,0 36,0 12,0 42,0 20,0 26,0 32,0 small-vehicle 1",
    ],
    ids=range(5),
)
def test_files_as_people_save_them(tmp_path, content):
    source = bf.open(dota(tmp_path, content))
    assert source.classes == ["small-vehicle"]
    np.testing.assert_allclose(source[0]["rotated_boxes"], [ROTATED], atol=1e-4)


def test_a_class_has_one_label_in_all_splits(tmp_path):
    dota(dota(tmp_path, SHIP), "0 0 9 0 9 9 0 9 storage tank\n", "val/images", "val/labelTxt")
    picture(tmp_path / "test/images/P9.jpg")
    write(tmp_path / "data.yaml", "train: ../train/images\nnames: [ship, storage tank]")
    for source in (bf.open(tmp_path, split="valid"), bf.open(tmp_path / "val")):
        assert (source.classes, source[0]["labels"].tolist()) == (["ship", "storage tank"], [1])
    with pytest.raises(FileNotFoundError, match=r"No labelled split 'test' \(it has train, val\)"):
        bf.open(tmp_path, split="test")


def test_several_versions_of_the_labels_need_a_choice(tmp_path):
    dota(dota(tmp_path, SHIP, labels="train/labelTxt-v1.0"), labels="train/labelTxt-v1.5")
    with pytest.raises(bf.FormatError, match=r"several sets of labels.*labels='labelTxt-v1\.0'"):
        bf.open(tmp_path)
    assert bf.open(tmp_path, labels="labelTxt-v1.5").classes == ["small-vehicle"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 2 12 2 12 6 ship 0", "four corners"),
        ("2 2 12 2 12 6 2 ship 0", "must be a number"),
        ("2 2 12 2 12 6 2 nan ship 0", "must be pixels"),
        ("2 2 12 2 12 6 2 6 1 1 ship 0", "expected a class"),
        ("2 2 12 2 12 6 2 6 ship 0.93", "whole number"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, message):
    with pytest.raises(bf.FormatError, match=rf"P1\.txt, line 3: .*{message}"):
        bf.open(dota(tmp_path, f"gsd:1\n{SHIP}{line}\n"))


def test_an_image_without_a_label_file_does_not_pass_as_empty(tmp_path):
    picture(dota(tmp_path) / "train/images/P2.jpg")
    with pytest.raises(bf.FormatError, match=r"P2\.jpg: it has no annotation file"):
        bf.open(tmp_path)
    write(tmp_path / "train/labelTxt/P2.txt", "")
    assert bf.open(tmp_path)[1]["rotated_boxes"].shape == (0, 5)


def test_the_commands(tmp_path, capsys):
    root = dota(tmp_path / "set")
    assert "rotated_boxes" in str(report(capsys, "inspect", root))
    report(capsys, "check", root)
    dota(root, LINE + "1 2 3\n")
    assert "line 2" in str(report(capsys, "check", root, status=1))
