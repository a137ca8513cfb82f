"""YOLO sets as labelling tools and converters write them."""

import numpy as np
import pytest
from PIL import Image
from support.painted import painted_set

import batchfeed as bf
from batchfeed.cli import main


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def first(source, ops, **options):
    return bf.Loader(source, ops, batch_size=4, **options).peek()


def test_all_the_channels_that_the_yaml_file_states_are_read(tmp_path):
    painted_set(tmp_path, "detect", count=4)
    for path in (tmp_path / "images/train").glob("*.png"):
        band, *others = (Image.new("L", (80, 64), 10 + 20 * number) for number in range(10))
        band.save(path.with_suffix(".tiff"), save_all=True, append_images=others)
        path.unlink()
    edit(tmp_path / "data.yaml", "names", "channels: 10\nnames")
    batch = first(bf.open(tmp_path), bf.recipes.yolo_eval(64, dtype="uint8"))
    assert batch["image"][0, :, 32, 32].tolist() == [*range(10, 200, 20)]


def test_an_empty_flip_idx_hinders_only_mirrors(tmp_path):
    painted_set(root := tmp_path / "set", "pose", count=4)
    edit(root / "data.yaml", "[1, 0, 2]", "[]")
    assert first(bf.open(root), bf.recipes.yolo_eval(64))["keypoints"].shape == (4, 4, 3, 3)
    with pytest.raises(ValueError, match="keypoint_pairs"):
        first(bf.open(root), bf.recipes.yolo_train(64))
    assert not main(["preview", str(root), "-o", str(tmp_path / "sheet.png")])
    assert (tmp_path / "sheet.png").exists()


def test_a_split_may_list_its_images_in_the_yaml_file(tmp_path):
    painted_set(tmp_path, "detect", count=4)
    edit(tmp_path / "data.yaml", "images/train", "[images/train/1.png, images/train/3.png]")
    source = bf.open(tmp_path)
    assert [source.key(index)[-5:] for index in range(len(source))] == ["1.png", "3.png"]
    assert source[0]["labels"].tolist() == [0, 1, 2, 3]


def test_a_box_among_polygons_is_named_where_masks_are_wanted(tmp_path):
    painted_set(tmp_path, "segment", count=4)
    (tmp_path / "labels/train/3.txt").write_text("\n\n0 .1 .1 .5 .1 .3 .6\n1 .5 .5 .2 .2")
    with pytest.raises(bf.FormatError, match=r"3\.txt, line 4.*masks='boxes'"):
        bf.open(tmp_path, task="segment")
    layout = bf.collate.Ultralytics("segment")
    with pytest.raises(bf.SampleError, match=r"3\.txt.*masks='boxes'"):
        first(bf.open(tmp_path), bf.recipes.yolo_eval(64), collate=layout)


def test_rotated_boxes_are_judged_by_their_own_sides(tmp_path):
    painted_set(tmp_path, "obb", count=4, sizes=[(100, 100)])
    flat, thin = ".1 .1 .5 .5 .5 .5 .1 .1", ".1 .1 .5 .5 .49 .51 .09 .11"
    (tmp_path / "labels/train/0.txt").write_text(f"0 {flat}\n1 {thin}\n2 .1 .1 .5 .1 .5 .5 .1 .5")
    source = bf.open(tmp_path, task="obb", skip_invalid=True)
    assert source[0]["labels"].tolist() == [1, 2]
    labels = first(source, [bf.ops.FilterBoxes(2)])["labels"][0]
    assert labels[labels >= 0].tolist() == [2]


def test_mixup_in_classification():
    source = bf.sources.Arrays(image=np.zeros((4, 8, 8, 3), np.uint8), label=np.arange(4))
    labels = first(source, bf.recipes.yolo_train(32, mixup=1, num_classes=4))["label"]
    np.testing.assert_allclose(labels.sum(axis=1), 1, rtol=1e-6)
    assert labels.shape == (4, 4) and labels.max() > 0.5 > labels[labels > 0].min()
