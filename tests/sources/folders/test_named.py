"""Splits and labels that lie in the files' names, or in a table beside images and masks."""

import os

import pytest
from support.images import encode, noise

import batchfeed as bf
from batchfeed.sources.opening import splits_of

STEMS = ["Train_1", "Train_2", "testA_1", "testB_1"]


def make(root, patterns, stems=STEMS):
    for path in (root / pattern.format(stem) for pattern in patterns for stem in stems):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(noise(6, 8)[..., 0] % 2, "PNG"))


def stems(source):
    return sorted({os.path.basename(sample["key"]).partition(".")[0] for sample in source})


@pytest.mark.parametrize(
    ("patterns", "field"),
    [
        (["{}.png"], "image"),
        (["cat/{}.png", "dog/{}.png"], "label"),
        (["images/{}.png", "masks/{}.png"], "mask"),
        (["{}.png", "{}_anno.png"], "mask"),  # as in GlaS
    ],
)
def test_splits_in_the_names_of_files(tmp_path, patterns, field):
    make(tmp_path, patterns)
    assert splits_of(tmp_path) == ["train", "test"]
    with pytest.raises(bf.FormatError, match=r"splits train, test; .*split='train'"):
        bf.open(tmp_path)
    assert stems(train := bf.open(tmp_path, split="training")) == STEMS[:2]
    assert stems(bf.open(tmp_path, split="test")) == STEMS[2:]
    assert field in train[0]


def test_names_that_tell_no_splits(tmp_path):
    make(tmp_path / "dealt", ["train/cat/{}.png", "val/cat/{}.png"])
    assert len(bf.open(tmp_path / "dealt", split="train")) == 4
    make(tmp_path / "things", ["{0}/{0}_1.png"], ["test_tube", "train_station"])
    assert bf.open(tmp_path / "things").classes == ["test_tube", "train_station"]
    make(tmp_path / "some", ["{}.png"], [*STEMS, "zebra"])
    assert len(bf.open(tmp_path / "some")) == 5


def test_a_file_without_a_split_is_not_left_out(tmp_path):
    make(tmp_path, [f"{n:02}/{{}}.png" for n in range(12)])
    make(tmp_path, ["01/{}.png"], ["stray"])
    with pytest.raises(bf.FormatError, match=r"stray\.png.*tells no split"):
        bf.open(tmp_path, split="train")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("file_name,label\nimages/a1.png,cat\nimages/a2.png,dog", "annotations.*metadata.csv"),
        ("Image;Caption\na1.png;one cat\na2.png;two dogs", "annotations.*metadata.csv"),
        ("id,Split\na1,train\na2,test", "splits in metadata.csv"),
        ("image,label\nimages/a1.png,masks/a1.png\nimages/a2.png,masks/a2.png", None),
        ("id,class\n0,road\n1,sky", None),
        ("image,width\na1.png,8\na2.png,8", None),
    ],
)
def test_a_table_beside_masks(tmp_path, table, cause):
    make(tmp_path, ["images/{}.png", "masks/{}.png"], ["a1", "a2"])
    (tmp_path / "metadata.csv").write_text(table)
    if cause is None:
        assert stems(bf.open(tmp_path)) == ["a1", "a2"]
        return
    with pytest.raises(bf.FormatError, match=rf"{cause}.*bf\.sources\.Pairs"):
        bf.open(tmp_path)


def test_pictures_named_after_the_photos_are_no_samples(tmp_path):
    make(tmp_path, ["{}.jpg", "{}_1stHO.png", "{}_2ndHO.png"], ["Image_01L", "Image_01R"])
    with pytest.raises(bf.FormatError, match=r"Image_01L_1stHO\.png.*glob.*\*\.jpg"):
        bf.open(tmp_path)
    make(tmp_path / "mixed", ["{}.jpg"], ["cat", "dog", "fox"])
    make(tmp_path / "mixed", ["{}.png"], ["cat_2"])
    assert len(bf.open(tmp_path / "mixed")) == 4


def test_names_divide_annotated_sets_too(tmp_path):
    make(tmp_path, ["images/{}.png"])
    (tmp_path / "labels.csv").write_text("image,label\nTrain_1.png,a\nTrain_2.png,b\n")
    assert splits_of(tmp_path) == ["train"] and stems(bf.open(tmp_path)) == STEMS[:2]
    with (tmp_path / "labels.csv").open("a") as file:
        file.write("testA_1.png,a\n")
    assert stems(bf.open(tmp_path, split="test")) == ["testA_1"]
    with pytest.raises(bf.FormatError, match="splits train, test"):
        bf.open(tmp_path)


def test_train_and_val_may_be_pooled(tmp_path):
    make(tmp_path, ["{}.png"], ["COCO_train2014_1", "COCO_val2014_1"])
    assert len(bf.open(tmp_path)) == 2
    assert stems(bf.open(tmp_path, split="val")) == ["COCO_val2014_1"]


def test_lists_and_annotations_among_images_and_their_masks(tmp_path):
    make(tmp_path, ["{}.jpg", "{}_mask.png"], ["a1", "a2", "a3"])
    (tmp_path / "train.txt").write_text("a1\na3\n")
    (tmp_path / "test.txt").write_text("a2\n")
    assert stems(bf.open(tmp_path, split="train")) == ["a1", "a3"]
    with pytest.raises(bf.FormatError, match="splits train, test"):
        bf.open(tmp_path)
    (tmp_path / "boxes.json").write_text('{"a1.jpg": [1, 2, 3, 4]}')
    with pytest.raises(bf.FormatError, match=r"annotations.*boxes\.json"):
        bf.open(tmp_path, split="train")
