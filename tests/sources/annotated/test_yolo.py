import os

import numpy as np
import pytest
from support.annotations import names, picture, write

import batchfeed as bf
from batchfeed.sources import YOLO

LINE = "1 0.5 0.25 0.25 0.5\n"
BOX = [24, 0, 40, 24]  # in an image of 64x48


def one_image(root, labels=LINE, config="names: [ant, bee]"):
    picture(root / "images/a.jpg")
    write(root / "labels/a.txt", labels)
    write(root / "data.yaml", config)
    return root


@pytest.mark.parametrize(
    ("images", "labels", "config"),
    [
        ("images/{}", "labels/{}", ""),
        ("images/{}", "labels/{}", "path: ../datasets/x\ntrain: images/train\nval: images/valid"),
        (
            "images/{}",
            "labels/{}",
            "train: C:\\me\\x\\images\\train\nval: /no/x/images/valid\ntest:",
        ),
        ("{}/images", "{}/labels", "train: ../train/images\nval: [../valid/images]"),
        ("{}/images", "{}/labels", ""),
        ("{}", "{}", ""),
    ],
)
def test_layouts(tmp_path, images, labels, config):
    root = tmp_path / "images" / "mes données [1]"
    for split, name in (("train", "a"), ("valid", "b")):
        picture(root / images.format(split) / f"{name}.rf.JPG")
        picture(root / images.format(split) / "empty.jpg", 20, 30)
        write(root / labels.format(split) / f"{name}.rf.txt", LINE)
    write(root / "data.yaml", config + "\nnc: 2\nnames:\n  1: no\n  0: 7\n")
    assert names(bf.open(root)) == ["a.rf.JPG", "empty.jpg"]
    for source in (YOLO(root, "val"), bf.open(root / "data.yaml", split="val")):
        assert names(source) == ["b.rf.JPG", "empty.jpg"]
        assert source.classes == ["7", "no"]
        assert source.sizes.tolist() == [[48, 64], [20, 30]]
        assert (source[0]["boxes"].tolist(), source[0]["labels"].tolist()) == ([BOX], [1])
        assert source[1]["boxes"].shape == (0, 4)
    if images.startswith("{}"):
        assert bf.open(root / "valid").classes == ["7", "no"]
    with pytest.raises(FileNotFoundError, match=r"No split 'test' \(it has train, val"):
        YOLO(root, "test")


def test_darknets_lists(tmp_path):
    for name in "abc":
        picture(tmp_path / f"obj_train_data/{name}.jpg")
        write(tmp_path / f"obj_train_data/{name}.txt", LINE)
    write(tmp_path / "train.txt", "data/obj_train_data/c.jpg\r\ndata/obj_train_data/a.jpg\r\n")
    write(tmp_path / "obj.names", "ant\r\nhoney bee\r\n\r\n")
    source = bf.open(tmp_path)
    assert (names(source), source.classes) == (["c.jpg", "a.jpg"], ["ant", "honey bee"])


@pytest.mark.parametrize(
    "val", ["valid/images", "val2017/images", "holdout/images", "/home/me/held/images"]
)
def test_a_missing_split_does_not_become_another(tmp_path, val):
    one_image(tmp_path, config=f"names: [a, b]\ntrain: images\nval: {val}")
    with pytest.raises(FileNotFoundError, match=r"data\.yaml, 'val': no such folder"):
        YOLO(tmp_path, "val")
    assert names(YOLO(tmp_path)) == ["a.jpg"]


@pytest.mark.parametrize("saved", [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("utf-8", "\r")])
def test_configurations_as_people_save_them(tmp_path, saved):
    config = saved[1].join(["train: images", "names: [ant, guêpe]"]).encode(saved[0])
    assert bf.open(one_image(tmp_path, config=config)).classes == ["ant", "guêpe"]


def test_a_lone_test_split_is_not_the_default(tmp_path):
    picture(one_image(tmp_path) / "eval/curve.jpg")
    assert names(YOLO(tmp_path)) == ["a.jpg"]
    picture(tmp_path / "test/images/b.jpg")
    with pytest.raises(FileNotFoundError, match=r"No split 'train' \(it has test\)"):
        YOLO(tmp_path)
    assert YOLO(tmp_path, "test")[0]["boxes"].shape == (0, 4)


def test_folders_of_any_name_with_labels_beside_their_images(tmp_path):
    for name in ("north/a", "south/images/b"):
        picture(tmp_path / f"{name}.jpg")
        write(tmp_path / f"{name}.txt", LINE)
    write(tmp_path / "data.yaml", "train: [north, south/images]\nval: north\nnames: [ant, bee]")
    assert [sample["boxes"].tolist() for sample in bf.open(tmp_path)] == [[BOX], [BOX]]


@pytest.mark.parametrize(("images", "labels"), [("images/{}", "labels/{}"), ("{}", "{}")])
def test_a_split_that_lacks_the_last_class_still_has_it(tmp_path, images, labels):
    for split, label in (("train", 1), ("val", 0), ("test", 3)):
        picture(tmp_path / images.format(split) / "a.jpg")
        write(tmp_path / labels.format(split) / "a.txt", f"{label}{LINE[1:]}")
    for source in (YOLO(tmp_path), YOLO(tmp_path, "val"), YOLO(tmp_path / images.format("val"))):
        assert source.classes == ["0", "1", "2", "3"]


def test_splits_whose_own_lists_of_classes_differ(tmp_path):
    for split, listed in (("train", "ant\nbee"), ("valid", "cow\nant")):
        picture(tmp_path / split / "a.jpg")
        write(tmp_path / split / "a.txt", LINE)
        write(tmp_path / split / "_darknet.labels", listed)
    for source in (bf.open(tmp_path, split="val"), bf.open(tmp_path / "valid")):
        assert (source.classes, source[0]["labels"].tolist()) == (["ant", "bee", "cow"], [0])
    assert bf.open(tmp_path).classes == ["ant", "bee", "cow"]


@pytest.mark.parametrize(
    "labels",
    [
        "\ufeff" + LINE.replace("\n", "\r\n\r\n"),
        LINE.encode("utf-16"),
        "  1.0\t5e-1  .25 0.25 0.5",
        LINE.replace("\n", " 0.87\n"),
        LINE.replace("\n", "\r"),
        LINE.replace(".", ","),
        LINE.replace(" ", ", "),
    ],
)
def test_labels_as_people_save_them(tmp_path, labels):
    sample = YOLO(one_image(tmp_path, labels))[0]
    assert (sample["boxes"].tolist(), sample["labels"].tolist()) == ([BOX], [1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "the class 2 is unknown"),
        ("-1 0.5 0.5 0.1 0.1", "the class must be 0 or more"),
        ("bee 0.5 0.5 0.1 0.1", "the class must be a number, not 'bee'"),
        ("1 0.5 0.5 0.1", "expected a class.*found 4 values"),
        ("1 0.9 0.5 0.5 0.1 0.1", "a sixth value is taken for a confidence"),
        ("1 0.5 0.5 0.1 0.1 0.5 0.5 2 0 0 0", "expected a class.*need a kpt_shape"),
        ("1 32 12 16 24", "coordinates must be fractions of the image's size, not 32"),
        ("1 0.5 nan 0.1 0.1", "coordinates must be fractions"),
        ("1 0.5 x 0.1 0.1", "a coordinate must be a number"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(bf.FormatError, match=rf"a\.txt, line 3: {message}"):
        YOLO(one_image(tmp_path, LINE + "\n" + line))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("names: [a, b\nnc: 2", ", line 2, column 3: bad YAML"),
        ("names: [a, b]\nnc: 3", ": nc is 3, but there are 2 names"),
        ("names: {1: a, 2: b}", ": names must be numbered from 0"),
        ("names: a", ": names must be a list"),
        ("names: [a, b]\nkpt_shape: [2, 4]", ": kpt_shape must be"),
    ],
)
def test_a_bad_configuration_is_named(tmp_path, config, message):
    with pytest.raises(bf.FormatError, match=r"data\.yaml" + message):
        YOLO(one_image(tmp_path, config=config))


def test_polygons_give_boxes_and_masks(tmp_path):
    sample = YOLO(one_image(tmp_path, "0 0.25 0.5 0.75 0.5 0.75 1 0.25 1\n"))[0]
    expected = np.zeros((1, 48, 64))
    expected[0, 24:, 16:48] = 1
    assert sample["boxes"].tolist() == [[16, 24, 48, 48]]
    np.testing.assert_array_equal(sample["masks"], expected)


@pytest.mark.parametrize(("depth", "points"), [(3, "0.5 0.25 2 -1 -1 0"), (2, "0.5 0.25 -1 -1")])
def test_keypoints(tmp_path, depth, points):
    config = f"names: [a, b]\nkpt_shape: [2, {depth}]\nflip_idx: [1, 0]"
    source = YOLO(one_image(tmp_path, f"{LINE.strip()} {points}", config))
    assert source.keypoint_pairs == [(0, 1)]
    assert source[0]["keypoints"].tolist() == [[[32, 12, 2], [-64, -48, 0]]]
    assert source[0]["boxes"].tolist() == [BOX]


def test_a_misnamed_label_file_does_not_leave_its_image_empty(tmp_path):
    write(one_image(tmp_path) / "labels/b (1).txt", LINE)
    picture(tmp_path / "images/b.jpg")
    with pytest.raises(bf.FormatError, match=r"b \(1\)\.txt: it has no image.*b\.jpg.*'skip'"):
        YOLO(tmp_path)
    with pytest.warns(bf.LoaderWarning, match="1 files have no image"):
        assert len(YOLO(tmp_path, missing="skip")) == 2


def test_files_without_their_partner_are_reported(tmp_path):
    write(one_image(tmp_path) / "labels/b.txt", LINE)
    with pytest.warns(bf.LoaderWarning, match=r"1 files have no image.*b\.txt"):
        YOLO(tmp_path)
    (tmp_path / "labels").rename(tmp_path / "lables")
    with pytest.raises(bf.FormatError, match=r"1 of 1 images have no label file.*sources\.Images"):
        YOLO(tmp_path)


def test_images_that_lost_their_labels_do_not_pass_as_empty(tmp_path):
    one_image(tmp_path)
    for name in "bc":
        picture(tmp_path / f"images/{name} (1).jpg")
        write(tmp_path / f"labels/{name}.txt", LINE)
    with pytest.raises(bf.FormatError, match=r"2 of 3 images have no label file.*2 label files no"):
        YOLO(tmp_path)


@pytest.mark.parametrize(
    ("entry", "pairs"), [("", None), ("kpt_names: {0: [eye_right, eye_left]}", [(1, 0)])]
)
def test_sides_of_keypoints_without_flip_idx(tmp_path, entry, pairs):
    root = one_image(tmp_path, LINE.strip() + " 0 0 1 1", f"nc: 2\nkpt_shape: [2, 2]\n{entry}")
    assert YOLO(root).keypoint_pairs == pairs


def test_an_unreadable_image_has_no_boxes_in_pixels(tmp_path):
    write(one_image(tmp_path) / "images/b.jpg", "not an image")
    write(tmp_path / "labels/b.txt", LINE)
    with pytest.warns(bf.LoaderWarning, match=r"1 of 2 images are missing or unreadable.*b\.jpg"):
        source = YOLO(tmp_path)
    assert source[0]["boxes"].tolist() == [BOX]
    for use in (lambda: source[1], lambda: source.annotation(1), lambda: source.sizes):
        with pytest.raises(bf.SampleError, match=r"b\.jpg"):
            use()


def test_changed_labels_and_images_are_read_again(tmp_path):
    assert YOLO(one_image(tmp_path))[0]["boxes"].tolist() == [BOX]
    picture(tmp_path / "images/a.jpg", 96, 128)
    os.utime(write(tmp_path / "labels/a.txt", "0" + LINE[1:]), ns=(1, 1))
    sample = YOLO(tmp_path)[0]
    assert (sample["boxes"].tolist(), sample["labels"].tolist()) == ([[48, 0, 80, 48]], [0])


def test_labels_describe_the_upright_photo(tmp_path):
    picture(one_image(tmp_path) / "images/a.jpg", 40, 100, orientation=6)
    sample = YOLO(tmp_path)[0]
    assert (np.shape(sample["image"]), sample["boxes"].tolist()) == (
        (100, 40, 3),
        [[15, 0, 25, 50]],
    )
    assert YOLO(tmp_path, exif=False)[0]["boxes"].tolist() == [[37.5, 0, 62.5, 20]]


def test_keypoints_without_flags_do_not_pass_for_polygons(tmp_path):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "labels/a.txt", "0 .7 .7 .2 .2 .65 .7 .75 .7\n" * 4)
    with pytest.raises(bf.FormatError, match="kpt_shape"):
        bf.sources.YOLO(tmp_path)


# In an image of 64x48, its sides of 20 and 10 pixels run along (4, -3) and (3, 4).
TURNED = "1 0.3125 0.5 0.5625 0.25 0.65625 0.4166667 0.40625 0.6666667\n"


def test_four_corners_are_a_rotated_box_and_a_polygon(tmp_path):
    root = one_image(tmp_path, TURNED)
    expected = [[31, 22, 20, 10, np.degrees(np.arctan2(3, 4))]]
    np.testing.assert_allclose(bf.open(root)[0]["rotated_boxes"], expected, atol=1e-3)
    for task, more in [(None, {"rotated_boxes"}), ("segment", {"masks"}), ("detect", set())]:
        batch = bf.Loader(bf.open(root, task=task)).peek()
        assert set(batch) == {"image", "boxes", "labels", "key", *more}


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (LINE, {"task": "obb"}, "four corners, but this is an upright box"),
        ("0 .1 .1 .5 .1 .3 .4", {"task": "obb"}, "four corners, but this is a polygon of 3"),
        ("0 .5 .5 .2 .2 -0.7", {}, "if it is an angle"),
    ],
)
def test_a_line_that_is_no_rotated_box(tmp_path, line, options, message):
    with pytest.raises(bf.FormatError, match=rf"a\.txt, line 2: .*{message}"):
        YOLO(one_image(tmp_path, TURNED + line), **options)


@pytest.mark.parametrize(
    ("points", "entry", "message"),
    [
        ("31 12 2 .5 .5 2", "", r"a\.txt, line 1: keypoints must be fractions"),
        ("nan .5 2 .5 .5 2", "", r"a\.txt, line 1: .*not a finite number"),
        (".5 .5 2 .5 .5 2", "flip_idx: [1, 1]", r"data\.yaml: flip_idx must exchange"),
        (".5 .5 2 .5 .5 2", "flip_idx: [2, 1]", r"data\.yaml: flip_idx must exchange"),
    ],
)
def test_malformed_poses(tmp_path, points, entry, message):
    with pytest.raises(bf.FormatError, match=message):
        YOLO(one_image(tmp_path, f"{LINE.strip()} {points}", f"nc: 2\nkpt_shape: [2, 3]\n{entry}"))


def test_class_folders_are_a_classification_set(tmp_path):
    for path in ("train/ant/a.jpg", "train/bee/more/b.jpg", "val/ant/c.jpg"):
        picture(tmp_path / path)
    source = bf.open(tmp_path, split="val", task="classify")
    assert (source.classes, source.labels.tolist()) == (["ant", "bee"], [0])
    config = write(tmp_path / "data.yaml", "train: train\nval: val\nnames: [bee, ant]")
    batch = bf.Loader(bf.open(config), batch_size=2).peek()
    assert (set(batch), batch["label"].tolist()) == ({"image", "label", "key"}, [1, 0])
    assert bf.open(tmp_path, split="val")[0]["label"] == 1
    picture(tmp_path / "train/wasp/d.jpg")
    with pytest.raises(bf.FormatError, match=r"wasp/d\.jpg: it lies in no folder that is named"):
        bf.open(config)


def test_a_class_called_hash_keeps_its_number(tmp_path):
    write(one_image(tmp_path, config="") / "classes.txt", "# signs on plates\n#\nA\n#2\n")
    assert YOLO(tmp_path).classes == ["#", "A", "#2"]
