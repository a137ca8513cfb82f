import numpy as np
import pytest
from support.annotations import picture, voc_tree, voc_xml, write
from support.commands import report, text
from support.images import encode
from support.painted import painted_set
from support.small import digits, write_mnist

import batchfeed as bf
from batchfeed.audit.summary import example, summarize


def counts(found):
    return {entry["name"] or entry["label"]: entry["count"] for entry in found["classes"]["counts"]}


def test_class_folders(tmp_path, capsys):
    for number, size in enumerate([(10, 40), (10, 40), (30, 20)]):
        picture(tmp_path / "ant" / f"{number}.jpg", *size)
    write(tmp_path / "ant" / "00.jpg", b"")
    write(tmp_path / "bee" / "0.bmp", encode(np.zeros((10, 50, 3), np.uint8), "BMP"))
    (tmp_path / "cat").mkdir()
    found = report(capsys, "inspect", tmp_path)
    assert (found["format"], found["samples"], found["unreadable"]) == ("ImageFolder", 5, 1)
    assert found["fields"]["image"] == {"shape": [None, None, 3], "dtype": "uint8"}
    assert counts(found) == {"ant": 4, "bee": 1, "cat": 0}
    assert found["sizes"]["width"] == {"min": 20, "median": 40, "max": 50}
    assert found["sizes"]["common"][0] == {"height": 10, "width": 40, "count": 2}
    assert "largest to smallest 4.0 : 1, 1 empty" in text(capsys, "inspect", tmp_path)


def test_a_limit_spares_images_but_all_labels_count(photos, capsys):
    found = report(capsys, "inspect", photos, "--limit", 5)
    assert (found["looked_at"], counts(found)) == (5, {"ant": 7, "bee": 7, "cat": 7})
    assert "in a random 5 samples" in text(capsys, "inspect", photos, "--limit", 5)
    assert report(capsys, "inspect", photos, "--limit", 5, "--all")["looked_at"] == 21


def test_boxes_and_splits(tmp_path, capsys):
    cat, dog = ("cat", 1, 1, 9, 9), ("dog", 2, 2, 9, 9)
    files = {"a": voc_xml(cat, cat, dog), "b": voc_xml(), "c": voc_xml(dog)}
    voc_tree(tmp_path, files, train="a\nb", val="c")
    assert report(capsys, "inspect", tmp_path)["splits"] == {"train": 2, "val": 1}
    found = report(capsys, "inspect", tmp_path, "--split", "train")
    assert {name: n for name, n in counts(found).items() if n} == {"cat": 2, "dog": 1}
    assert found["fields"]["boxes"]["shape"] == [None, 4]


def test_masks_count_pixels(tmp_path, capsys):
    picture(tmp_path / "images" / "a.jpg", 2, 3)
    write(tmp_path / "masks" / "a.png", encode(np.array([[0, 0, 0], [4, 4, 255]], np.uint8), "PNG"))
    assert counts(report(capsys, "inspect", tmp_path)) == {0: 3, 4: 2, "(ignored)": 1}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([[0], [1], [1], [1]]), {0: 1, 1: 3}),  # as MedMNIST stores them
        (np.array([[1, 0], [1, 1], [1, 0], [0, 0]]), {0: 3, 1: 1}),  # a mark for each class
        ([[1], [0, 1], [2], [1, 2]], {0: 1, 1: 3, 2: 2}),  # lists of tags
    ],
)
def test_labels_with_an_axis(labels, expected):
    source = bf.sources.With(bf.sources.Arrays(image=digits(4)[0]), label=labels)
    assert counts(summarize(source, example(source), None, 1)) == expected


def test_a_class_called_train_is_no_split(tmp_path, capsys):
    for name in ("bus", "train"):
        picture(tmp_path / name / "1.jpg")
    assert report(capsys, "inspect", tmp_path)["splits"] == {}


def test_of_many_classes_the_extremes_are_listed(tmp_path, capsys):
    for number in [*range(30), 17]:
        picture(tmp_path / f"c{number:02}" / f"{len(list(tmp_path.glob('*/*')))}.jpg", 8, 8)
    lines = text(capsys, "inspect", tmp_path).splitlines()
    bars = [line.split() for line in lines if line.endswith("#")]
    assert (len(bars), bars[0][1:3]) == (12, ["c17", "2"])
    assert any("18 more" in line for line in lines)
    assert text(capsys, "inspect", tmp_path, "--all").count("#\n") == 30


def test_the_python_that_it_prints_runs(tmp_path, capsys):
    root = tmp_path / "it's here"
    root.mkdir()
    write_mnist(root, *digits(3))
    write_mnist(root, *digits(5), "t10k")
    names = {}
    exec(text(capsys, "inspect", root, "--split", "test").partition("\n\n")[2], names)
    assert next(iter(names["loader"]))["image"].shape == (5, 1, 28, 28)


def test_it_also_runs_for_keypoints_whose_sides_are_not_known(tmp_path, capsys):
    config = painted_set(tmp_path, "pose", 2)
    config.write_text(config.read_text().replace("flip_idx: [1, 0, 2]", ""))
    names = {}
    exec(text(capsys, "inspect", config).partition("\n\n")[2], names)
    assert next(iter(names["loader"]))["keypoints"].shape == (2, 4, 3, 3)


@pytest.mark.parametrize(
    ("path", "format", "samples", "total"),
    [
        ("imagenet", "ImageFolder", 200, 200),
        ("coco", "COCO", 18, 158),
        ("coco8", "YOLO", 4, 13),
        ("carvana", "Pairs", 5, 5 * 1918 * 1280),
        ("tfrecord/inception", "TFRecord", 96, 96),
    ],
)
def test_real_sets(data, capsys, path, format, samples, total):
    found = report(capsys, "inspect", data / path)
    assert (found["format"], found["samples"], sum(counts(found).values())) == (
        format,
        samples,
        total,
    )


def test_giving_up_is_not_passed_off_as_a_count(tmp_path, capsys):
    for number in range(100):
        write(tmp_path / f"{number}.jpg", b"")
    assert "the first 64 samples could not be read" in text(capsys, "inspect", tmp_path)
