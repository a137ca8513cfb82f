"""Data sets that other people and tools wrote."""

from collections import Counter

import numpy as np
import pytest
from support.annotations import names
from support.images import pillow

import batchfeed as bf
from batchfeed.sources import COCO, VOC, YOLO
from batchfeed.sources.annotated.per_image import read_ids
from batchfeed.sources.names import FileIndex


def joined(source, field):
    return np.concatenate([source.annotation(i)[field] for i in range(len(source))])


def counts(source):
    return [len(sample["boxes"]) for sample in source]


def named(source, name):
    return source.annotation(names(source).index(name))


def test_voc(data):
    kit = data / "voc/VOCdevkit"
    assert [len(VOC(kit, [(2012, split)])) for split in ("train", "val", "trainval")] == [
        21,
        16,
        37,
    ]
    source = VOC(kit, [(2012, "all")])
    assert (len(source), sum(counts(source))) == (40, 113)
    assert set(joined(source, "labels")) == set(range(20)) == set(range(len(source.classes)))
    assert (joined(source, "difficult").sum(), joined(source, "object.truncated").sum()) == (26, 50)
    sample = named(source, "2007_000032.jpg")
    assert (len(sample["boxes"]), source.classes[sample["labels"][0]]) == (4, "aeroplane")
    assert sample["boxes"][0].tolist() == [103, 77, 375, 183]
    assert len(named(source, "2007_000027.jpg")["boxes"]) == 1
    assert len(bf.open(data / "voc")) == 37


def test_voc_masks(data):
    source = bf.open(data / "voc/VOCdevkit", task="segmentation")
    assert names(source) == ["000032.jpg", "000033.jpg", "2007_000063.jpg"]
    assert (len(source.classes), source.classes[15]) == (21, "person")
    assert source.sizes.tolist() == [[281, 500], [366, 500], [375, 500]]
    values = [np.unique(sample["mask"]).tolist() for sample in source]
    assert values == [[0, 1, 15, 255], [0, 1, 255], [0, 9, 12, 255]]
    source = VOC(
        data / "voc", (2012, "train"), task="segmentation", mask_folder="SegmentationObject"
    )
    assert np.unique(source[0]["mask"]).tolist() == [0, 1, 2, 255]


def test_vocs_official_lists(data):
    lists = data / "voc/full_lists/VOC2012/ImageSets/Main"
    assert len(read_ids(str(lists / "val.txt"), FileIndex("", []))) == 5823
    assert len(read_ids(str(lists / "aeroplane_val.txt"), FileIndex("", []))) == 343 + 5


def test_voc_from_labelling_tools(data):
    cvat = bf.open(data / "voc_variants/cvat")
    assert (counts(cvat), cvat[0]["boxes"][0].tolist()) == ([4, 1], [25, 188, 44, 238])
    roboflow = bf.open(data / "voc_variants/roboflow")
    assert (counts(roboflow), roboflow[0]["boxes"][0].tolist()) == ([2, 2], [111, 184, 129, 198])
    fruit = bf.open(data / "voc_variants/labelimg_fruit")
    assert (counts(fruit), fruit.classes) == ([1] * 4, ["apple", "banana", "orange"])
    assert (names(fruit)[0], fruit.sizes[0].tolist()) == ("apple_8.jpg", [168, 238])
    cells = bf.open(data / "voc_variants/bccd")
    assert (counts(cells), cells.classes) == ([20, 14, 12], ["Platelets", "RBC", "WBC"])
    specks = [cells[index]["boxes"][row, 2:].tolist() for index, row in cells.report.tiny]
    assert specks == [[504, 337], [181, 329]]
    with pytest.warns(bf.LoaderWarning, match="1 of 1 images are missing"):
        dog = bf.open(data / "voc_variants/float_coords")
    assert dog.annotation(0)["boxes"][0, 0] == np.float32(10.811599639855944)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_instances(data):
    source = bf.open(data / "coco")
    assert (len(source), sum(counts(source)), len(source.classes)) == (18, 158, 80)
    crowded = {int(sample["image_id"]) for sample in source if sample["crowd"].any()}
    assert crowded == {87038, 296649, 463730}
    assert named(source, "000000226111.jpg")["boxes"].shape == (0, 4)
    theirs = pytest.importorskip("pycocotools.coco").COCO(
        data / "coco/annotations/instances_val2017.json"
    )
    for sample in source:
        objects = theirs.imgToAnns[sample["image_id"]]
        assert source.category_ids[sample["labels"]].tolist() == [o["category_id"] for o in objects]
        for one, box, mask in zip(objects, sample["boxes"], sample["masks"], strict=True):
            np.testing.assert_allclose([*box[:2], *(box[2:] - box[:2])], one["bbox"], atol=0.02)
            assert np.array_equal(mask, theirs.annToMask(one))


def test_coco_keypoints_and_captions(data):
    people = COCO(data / "coco/annotations/person_keypoints_val2017.json", data / "coco/val2017")
    labelled = joined(people, "keypoints")[..., 2] > 0
    assert (labelled.shape, labelled.any(axis=1).sum(), labelled.sum()) == ((59, 17), 21, 247)
    assert people.keypoint_pairs == [(i, i + 1) for i in range(1, 17, 2)]
    captions = bf.open(data / "coco/annotations/captions_val2017.json")
    assert sum(len(sample["captions"]) for sample in captions) == 90


def test_coco8(data):
    train = bf.open(data / "coco8")
    assert (counts(train), counts(YOLO(data / "coco8", "val"))) == ([8, 2, 2, 1], [2, 1, 9, 5])
    height, width, _ = pillow(train.key(0)).shape
    box = train[0]["boxes"][0] / [width, height, width, height]
    centred = [*(box[:2] + box[2:]) / 2, *(box[2:] - box[:2])]
    np.testing.assert_allclose(centred, [0.479492, 0.688771, 0.955609, 0.5955], atol=1e-6)
    assert train[0]["labels"][0] == 45


def test_stanford_dogs_whose_images_and_annotations_are_no_pairs(data):
    with pytest.warns(bf.LoaderWarning, match="4 files have no annotation|4 of 4 images are"):
        source = bf.open(data / "stanford_dogs", missing="skip")
    sample = named(source, "n02085620_7.jpg")
    assert (source.classes[sample["label"]], sample["boxes"].tolist()) == (
        "Chihuahua",
        [[71, 1, 192, 180]],
    )
    assert source.sizes[names(source).index("n02085620_7.jpg")].tolist() == [188, 250]


def test_visual_relationships(data):
    with pytest.warns(bf.LoaderWarning, match="40 of 40 images are missing"):
        source = bf.open(data / "relations_vrd")
    assert (len(source.classes), len(source.predicates)) == (100, 70)
    lengths = Counter(len(source.annotation(i)["relations"]) for i in range(40))
    assert (len(joined(source, "relations")), lengths[0]) == (234, 6)
    sample = source.annotation(0)
    things = [source.classes[label] for label in sample["labels"]]
    said = [f"{things[s]} {source.predicates[p]} {things[o]}" for s, p, o in sample["relations"]]
    assert said[:2] == ["clock on post", "post has clock"]
    assert sample["boxes"][0].tolist() == [788, 271, 873, 355]
