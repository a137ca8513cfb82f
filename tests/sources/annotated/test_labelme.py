import numpy as np
import pytest
from support.annotations import names, picture, write

import batchfeed as bf


def shape(label, kind, *points, group=None):
    return {"label": label, "points": points, "group_id": group, "shape_type": kind, "flags": {}}


def labelled(path, *shapes, images=None, **others):
    picture((images or path.parent) / f"{path.name}.jpg")
    content = {
        "version": "5.4.1",
        "flags": {},
        "shapes": shapes,
        "imagePath": f"..\\{path.name}.jpg",
    }
    write(path.with_suffix(".json"), content | {"imageHeight": 48, "imageWidth": 64} | others)


FOX = shape("fox", "rectangle", [25, 5], [5, 15])


def test_shapes_give_boxes_and_masks(tmp_path):
    labelled(
        tmp_path / "a",
        FOX,
        shape("owl", "polygon", [30, 20], [40, 20], [40, 30], [30, 30], group=1),
        shape("ant", "circle", [20, 30], [26, 38]),
        shape("owl", "rectangle", [50, 40], [60, 42], group=1),
    )
    labelled(tmp_path / "b")
    source = bf.open(tmp_path)
    sample = source[0]
    assert (source.classes, sample["labels"].tolist()) == (["ant", "fox", "owl"], [1, 2, 0])
    np.testing.assert_allclose(
        sample["boxes"], [[5, 5, 25, 15], [30, 20, 60, 42], [10, 20, 30, 40]]
    )
    np.testing.assert_allclose(sample["masks"].sum(axis=(1, 2)), [200, 120, 314], rtol=0.02)
    assert source[1]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(("files", "images"), [("{}", "{}"), ("{}/annotations", "{}/images")])
def test_splits_share_their_classes(tmp_path, files, images):
    for split, label in (("train", "owl"), ("val", "fox"), ("test", "ant")):
        path, folder = tmp_path / files.format(split) / split, tmp_path / images.format(split)
        labelled(path, FOX | {"label": label}, images=folder)
    assert names(bf.open(tmp_path)) == ["train.jpg", "val.jpg"]
    for source in (bf.open(tmp_path, split="valid"), bf.open(tmp_path / "val")):
        assert (names(source), source[0]["labels"].tolist()) == (["val.jpg"], [1])


def test_a_list_of_labels_sets_the_order(tmp_path):
    labelled(tmp_path / "a", FOX)
    write(tmp_path / "labels.txt", "__ignore__\n_background_\nowl\nfox\n")
    assert bf.open(tmp_path)[0]["labels"].tolist() == [1]


def test_shapes_without_a_box_are_not_dropped_unasked(tmp_path):
    labelled(tmp_path / "a", FOX, shape("nose", "point", [9, 9]))
    with pytest.raises(bf.FormatError, match=r"a\.json, shapes\[1\]: a point .*skip_unknown=True"):
        bf.open(tmp_path)
    source = bf.open(tmp_path, skip_unknown=True)
    assert (source.classes, source.report.skipped.tolist()) == (["fox"], [[0, 1]])


def test_every_faulty_file_is_named(tmp_path):
    labelled(tmp_path / "a", shape("fox", "polygon", [1, "x"]))
    labelled(tmp_path / "b", flags={"cat": True})
    with pytest.raises(bf.FormatError, match=r"a\.json, shapes\[0\]: a point must be") as caught:
        bf.open(tmp_path)
    assert "flags in place of shapes" in caught.value.faults[1].cause
