"""`bf.open`: splits alike on every layout, and no annotation left out in silence."""

import json
import re

import numpy as np
import pytest
from support.annotations import picture, voc_xml, write
from support.images import encode, write_folder
from support.records import write_examples
from support.streams import python

import batchfeed as bf

MASK = encode(np.zeros((48, 64), np.uint8), "PNG")


def class_folders(root, count):
    write_folder(root, count)


def bare_images(root, count):
    for number in range(count):
        picture(root / f"{number}.jpg")


def xml_beside(root, count):
    bare_images(root, count)
    for number in range(count):
        write(root / f"{number}.xml", voc_xml(("cat", 1, 1, 9, 9)))


def pairs(root, count):
    bare_images(root / "images", count)
    for number in range(count):
        write(root / "masks" / f"{number}.png", MASK)


def yolo(root, count):
    bare_images(root / "images", count)
    for number in range(count):
        write(root / "labels" / f"{number}.txt", "0 0.5 0.5 0.2 0.2")


def shards(root, count):
    root.mkdir()
    record = {"image/encoded": [MASK], "image/class/label": [1]}
    write_examples(root / "data.tfrecord", [record] * count)


@pytest.mark.parametrize("layout", [class_folders, bare_images, xml_beside, pairs, yolo, shards])
def test_a_split_is_chosen_alike_on_every_layout(tmp_path, layout):
    for name, count in {"Train": 6, "validation": 3, "test": 4}.items():
        layout(tmp_path / name, count)
    assert [len(bf.open(tmp_path, split=name)) for name in ("train", "val", "TEST")] == [6, 3, 4]
    with pytest.raises(FileNotFoundError, match=r"No .*split 'extra'.*validation"):
        bf.open(tmp_path, split="extra")


def test_a_folder_that_only_wraps_its_namesake(tmp_path):
    write_folder(tmp_path / "seg_train" / "seg_train", 3)
    write_folder(tmp_path / "seg_test" / "seg_test", 2, classes=("bee", "cat"))
    assert bf.open(tmp_path, split="test").labels.tolist() == [1, 2]


def test_split_folders_ask_for_a_choice(tmp_path):
    for name in ("train", "eval"):
        write_folder(tmp_path / name, 3)
    with pytest.raises(bf.FormatError, match="splits train, eval; choose one with split='train'"):
        bf.open(tmp_path)
    assert bf.open(tmp_path, classes=["train", "eval"]).labels.tolist() == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ant/photo1.json", '{"points": [[1, 2]]}'),
        ("ant/photo1.jpg.xml", "<points/>"),
        ("meta/photo1.txt", "a caption"),
        ("points.json", json.dumps({"photo0.jpg": [1, 2]})),
        ("list.txt", "photo0 7\nphoto1 8\nphoto2 9\nphoto3 9"),
        ("ground_truth.txt", "3\n1\n4\n"),
        ("imagelabels.mat", b"MATLAB"),
        ("annotation_train.odgt", '{"ID": "photo1", "gtboxes": []}'),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_annotations_that_no_format_reads_stop_it(tmp_path, name, content):
    for number, folder in enumerate(["ant", "ant", "bee", "bee"]):
        picture(tmp_path / folder / f"photo{number}.jpg")
    write(tmp_path / name, content)
    with pytest.raises(bf.FormatError, match=re.escape(name) + r".*bf\.sources\.ImageFolder"):
        bf.open(tmp_path)
    assert len(bf.sources.ImageFolder(tmp_path)) >= 4


def test_the_remedy_for_a_mask_among_images_leaves_it_out(tmp_path):
    for name in ("ant/photo0.jpg", "bee/photo1.jpg"):
        picture(tmp_path / name)
    write(tmp_path / "ant/photo0_seg.png", MASK)
    with pytest.raises(bf.FormatError, match=r"ant/photo0_seg\.png") as refusal:
        bf.open(tmp_path)
    assert len(bf.open(re.search("the glob '(.*?)'", str(refusal.value))[1])) == 2


def test_labels_beside_a_split_of_bare_images_stop_it(tmp_path):
    bare_images(tmp_path / "train", 3)
    bare_images(tmp_path / "test", 3)
    write(tmp_path / "scores.json", json.dumps({"0.jpg": 0.5}))
    with pytest.raises(bf.FormatError, match=r"scores\.json.*bf\.sources\.Images"):
        bf.open(tmp_path, split="train")


def test_files_about_the_set_stop_nothing(tmp_path):
    write_folder(tmp_path, 6)
    first = next(tmp_path.glob("ant/*")).name
    files = {
        "README.roboflow.txt": f"For example {first}",
        "LICENSE.txt": f"{first} CC BY 2.0",
        "md5sums.txt": f"0f ant/{first}",
        "labels.txt": "ant\nbee\ncat\n",
        "notes.txt": "Taken in 2020, on 1 or 2 walks.",
        "dataset-metadata.json": '{"title": "Small animals"}',
    }
    for name, content in files.items():
        write(tmp_path / name, content)
    assert bf.open(tmp_path).labels.tolist() == [0, 0, 1, 1, 2, 2]


def test_a_class_called_mask_is_a_class(tmp_path):
    for name in ("mask", "no_mask"):
        bare_images(tmp_path / name, 2)
    assert bf.open(tmp_path).classes == ["mask", "no_mask"]


def test_an_unknown_option_is_named_with_the_known_ones(photos):
    with pytest.raises(TypeError, match=r"ImageFolder has no option 'binary', only classes"):
        bf.open(photos, binary=True)


def test_an_installed_package_can_bring_a_format(tmp_path):
    plugin = """
import batchfeed as bf

class Counts(bf.extend.Format):
    def claim(self, listing, options):
        return listing.file("count.txt") is not None

    def open(self, listing, split, options):
        return bf.sources.Arrays(label=list(range(int(listing.head("count.txt", 9)))))
"""
    write(tmp_path / "site" / "counts.py", plugin)
    info = tmp_path / "site" / "counts-1.dist-info"
    write(info / "METADATA", "Name: counts\nVersion: 1\n")
    write(info / "entry_points.txt", "[batchfeed.formats]\ncounts = counts:Counts\n")
    write(tmp_path / "set" / "count.txt", "12")
    program = "import sys, batchfeed as bf; print(len(bf.open(sys.argv[1])))"
    assert python(program, tmp_path / "set", PYTHONPATH=str(tmp_path / "site")) == "12\n"
