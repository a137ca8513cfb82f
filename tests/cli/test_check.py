import os

import numpy as np
import pytest
from support.annotations import coco_content, picture, voc_tree, voc_xml, write
from support.commands import report, text
from support.images import encode, noise, write_folder
from support.records import write_examples
from support.small import digits, write_mnist


def checked(capsys, *arguments, status=1):
    """For each kind, the file names of each finding."""
    kinds = {}
    for finding in report(capsys, "check", *arguments, status=status)["findings"]:
        names = " ".join(map(os.path.basename, finding["keys"]))
        kinds.setdefault(finding["kind"], []).append(names or finding["message"])
    return kinds


def distinct(root):
    """Give each JPEG other pixels."""
    for seed, path in enumerate(sorted(root.rglob("*.jpg"))):
        path.write_bytes(encode(noise(48, 64, seed=seed)))


def test_a_clean_set(photos, capsys):
    assert text(capsys, "check", photos, "--strict") == "checked 21 samples: 0 faults, 0 notices\n"


@pytest.mark.parametrize("workers", [0, 3])
def test_every_bad_file_is_listed_even_if_most_are(tmp_path, capsys, workers):
    whole = encode(noise(48, 64))
    kinds = [b"", b"<html>", whole[:-500], whole[:30], encode(noise(48, 64), "PNG")[:-900]]
    for number in range(40):
        write(tmp_path / f"{number:02}.jpg", kinds[number % 5])
    write(tmp_path / "17b.jpg", whole)
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    assert checked(capsys, tmp_path, "--workers", workers) == {
        "unreadable": [f"{number:02}.jpg" for number in range(40)],
        "missing": ["gone.jpg"],
    }
    assert "... 30 more" in text(capsys, "check", tmp_path, status=1)
    assert "39.jpg" in text(capsys, "check", tmp_path, "--all", status=1)


def test_annotations(tmp_path, capsys):
    good, inverted, outside = ("cat", 1, 1, 9, 9), ("cat", 30, 9, 20, 20), ("cat", 9, 9, 90, 20)
    files = {
        "good": voc_xml(good),
        "inverted": voc_xml(good, inverted),
        "outside": voc_xml(outside),
        "resized": voc_xml(good, height=96, width=128),
        "gone": voc_xml(good),
    }
    voc_tree(tmp_path, files)
    (tmp_path / "JPEGImages" / "gone.jpg").unlink()
    picture(tmp_path / "JPEGImages" / "lonely.jpg")
    distinct(tmp_path)
    found = checked(capsys, tmp_path)
    assert "lonely.jpg" in found.pop("unmatched")[0]
    assert found == {
        "missing": ["gone.jpg"],
        "size": ["resized.jpg"],
        "box": ["inverted.jpg"],
        "clipped": ["outside.jpg"],
    }
    assert f"{tmp_path}/Annotations/inverted.xml: object 2" in text(
        capsys, "check", tmp_path, status=1
    )


def test_a_label_file_without_an_image(tmp_path, capsys):
    picture(tmp_path / "images" / "a.jpg")
    for name in "ab":
        write(tmp_path / "labels" / f"{name}.txt", "0 0.5 0.5 0.2 0.2")
    assert "b.txt" in checked(capsys, tmp_path)["unmatched"][0]


def test_masks(tmp_path, capsys):
    mask = encode(noise(48, 64)[..., 0] % 3, "PNG")
    small = encode(np.zeros((4, 4), np.uint8), "PNG")
    for name in "abcd":
        picture(tmp_path / "images" / f"{name}.jpg")
    for name, content in {"a": mask, "b": small, "c": mask[:-200], "e": mask}.items():
        write(tmp_path / "masks" / f"{name}.png", content)
    distinct(tmp_path)
    assert checked(capsys, tmp_path) == {
        "unreadable": ["c.jpg"],
        "unmatched": ["d.jpg", "e.png"],
        "size": ["b.jpg"],
    }


def test_folders_named_like_splits_do_not_hide_their_masks(tmp_path, capsys):
    picture(tmp_path / "train" / "a.jpg")
    picture(tmp_path / "test" / "b.jpg", 20)
    write(tmp_path / "train_masks" / "a.png", encode(np.zeros((4, 4), np.uint8), "PNG"))
    assert checked(capsys, tmp_path) == {"size": ["a.jpg"]}


def test_boxes_in_records(tmp_path, capsys):
    def record(seed, right):
        corners = {"xmin": 0.5, "ymin": 0.25, "xmax": right, "ymax": 0.75}
        return {
            "image/encoded": [encode(noise(8, 8, seed=seed))],
            "image/object/class/label": [1],
            **{f"image/object/bbox/{name}": [value] for name, value in corners.items()},
        }

    path = tmp_path / "a.tfrecord"
    write_examples(path, [record(*pair) for pair in enumerate([1.0, 0.25, 1.5, 0.5])])
    assert checked(capsys, path) == {
        "box": ["a.tfrecord#1", "a.tfrecord#3"],
        "clipped": ["a.tfrecord#2"],
    }
    path.write_bytes(path.read_bytes()[:-9])
    assert checked(capsys, path)["unreadable"] == ["a.tfrecord#3"]


def test_pixels_that_are_not_numbers(tmp_path, capsys):
    np.save(tmp_path / "a.npy", np.full((2, 2, 5), np.nan, np.float32))
    assert checked(capsys, tmp_path, "--mode", "unchanged") == {"unreadable": ["a.npy"]}


def test_notices_fail_only_a_strict_check(tmp_path, capsys):
    for name in "ab":
        write(tmp_path / f"{name}.jpg", encode(noise(8, 8)))
    assert checked(capsys, tmp_path, status=0) == {"duplicate": ["a.jpg b.jpg"]}
    assert not report(capsys, "check", tmp_path, "--strict", status=1)["ok"]


def test_duplicates_are_found_by_their_pixels(tmp_path, capsys):
    places = {
        "train/ant/a.png": 0,
        "train/ant/b.bmp": 0,
        "train/ant/c.png": 1,
        "train/bee/d.png": 1,
        "train/bee/e.png": 2,
        "val/bee/f.png": 2,
        "val/bee/g.png": 3,
    }
    for name, seed in places.items():
        write(tmp_path / name, encode(noise(4, 6, seed=seed), name[-3:].upper()))
    write(tmp_path / "val/bee/h.png", encode(noise(4, 6, seed=3).reshape(6, 4, 3), "PNG"))
    within = {"conflict": ["c.png d.png"], "duplicate": ["a.png b.bmp"]}
    assert checked(capsys, tmp_path) == within | {"leak": ["e.png f.png"]}
    assert checked(capsys, tmp_path / "train", tmp_path / "val") == checked(capsys, tmp_path)
    assert checked(capsys, tmp_path, "--split", "train") == within


def test_an_image_that_two_splits_list(tmp_path, capsys):
    voc_tree(tmp_path, dict.fromkeys("abc", voc_xml()), train="a\nb", val="b\nc")
    distinct(tmp_path)
    assert checked(capsys, tmp_path) == {"leak": ["b.jpg b.jpg"]}


def test_sets_in_memory(tmp_path, capsys):
    images, labels = digits(5)
    write_mnist(tmp_path, images[:3], labels[:3])
    write_mnist(tmp_path, images[2:], labels[2:], "t10k")
    assert "checked 6 samples (train 3, test 3): 1 fault," in text(
        capsys, "check", tmp_path, status=1
    )


def test_a_damaged_split_is_not_taken_for_an_absent_one(tmp_path, capsys):
    picture(tmp_path / "train" / "1.jpg")
    whole = write(tmp_path / "annotations" / "instances_train.json", coco_content({})).read_text()
    write(tmp_path / "annotations" / "instances_val.json", whole[:-20])
    found = report(capsys, "check", tmp_path, status=1)
    assert found["samples"] == 1
    assert ["instances_val.json" in finding["message"] for finding in found["findings"]] == [True]


def test_a_folder_beside_the_splits_is_checked_too(tmp_path, capsys):
    for name in ("train", "val", "extra"):
        write_folder(tmp_path / name, 3)
    distinct(tmp_path)
    write(tmp_path / "extra" / "ant" / "bad.jpg", b"")
    assert checked(capsys, tmp_path) == {"unreadable": ["bad.jpg"]}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("coco8", {}),
        ("voc", {}),
        ("voc_variants/bccd", {"tiny": 2}),
        ("odd_images/exif", {}),
        ("relations_vrd", {"missing": 40}),
        ("stanford_dogs", {"missing": 4, "unmatched": 4}),
        ("tfrecord/cvat_no_images", {"unreadable": 100}),
    ],
)
def test_real_sets(data, capsys, path, expected):
    status = int(bool(expected.keys() & {"missing", "unreadable"}))
    assert report(capsys, "check", data / path, status=status)["counts"] == expected


def test_a_store_is_checked_as_a_folder_is(tmp_path, capsys):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    root = f"memory://{tmp_path.name}"
    files = {"train/ant/a.png": encode(noise(4, 4), "PNG"), "val/ant/c.png": b"broken"}
    files["val/ant/b.png"] = files["train/ant/a.png"]
    memory.pipe({f"{root}/{name}": content for name, content in files.items()})
    try:
        assert checked(capsys, root) == {"unreadable": ["c.png"], "leak": ["a.png b.png"]}
    finally:
        memory.rm(root, recursive=True)


@pytest.mark.parametrize("name", ["it lacks the left out", "`report`", "it is 1x1 pixels, but no"])
def test_words_in_a_path_do_not_change_the_kind_of_a_finding(tmp_path, capsys, name):
    root = voc_tree(tmp_path / name, {"a": voc_xml(), "b": voc_xml()}, train="a\na\nb")
    write(root / "JPEGImages" / "b.jpg", b"")
    found = checked(capsys, root, "--split", "train")
    assert found.keys() == {"unreadable", "duplicate"}


def test_an_image_in_no_class_folder(tmp_path, capsys):
    write_folder(tmp_path, 3)
    picture(tmp_path / "loose.jpg")
    assert checked(capsys, tmp_path).keys() == {"unmatched"}


def test_a_shard_that_is_not_there(tmp_path, capsys):
    record = {"image/encoded": [encode(noise(8, 8))], "image/class/label": [1]}
    write_examples(tmp_path / "data-00000-of-00002", [record])
    assert checked(capsys, tmp_path).keys() == {"missing"}
