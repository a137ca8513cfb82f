import json
import pickle
import shutil
import unicodedata
from contextlib import nullcontext

import numpy as np
import pytest
from support.annotations import coco_content, coco_set, names, picture, write

import batchfeed as bf
from batchfeed.sources import COCO
from batchfeed.sources.annotated import coco
from batchfeed.sources.annotated.outlines import Outlines

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pycocotools' own

SQUARE = {"bbox": [4, 8, 10, 20], "segmentation": [[4, 8, 14, 8, 14, 28, 4, 28]]}


def test_fields_and_ids(tmp_path):
    content = coco_content(
        {"image_id": 30, "category_id": 90, "bbox": [1.5, 2, 10, 20], "iscrowd": 1},
        {"image_id": 10, "category_id": 3, "segmentation": []},
        {"image_id": 30, "category_id": 7, "bbox": [5, 5, 5, 5]},
        images=3,
    )
    source = COCO(*coco_set(tmp_path, content))
    assert source.classes == ["ant", "cat", "dog"]
    assert source.category_ids.tolist() == [3, 7, 90]
    assert source.label_of_category == {3: 0, 7: 1, 90: 2}
    assert set(source[0]) == {"image", "boxes", "labels", "area", "crowd", "image_id", "key"}
    assert source[1]["boxes"].shape == (0, 4)
    (batch,) = bf.Loader(source, batch_size=3)
    assert batch["image_id"].tolist() == source.image_ids.tolist() == [10, 20, 30]
    assert batch["labels"].tolist() == [[0, -1], [-1, -1], [2, 1]]
    assert batch["boxes"][2].tolist() == [[1.5, 2, 11.5, 22], [5, 5, 10, 10]]
    assert batch["crowd"][2].tolist() == [True, False]


def test_chosen_classes(tmp_path):
    content = coco_content({"category_id": 90}, {"category_id": 3}, SQUARE)
    files = coco_set(tmp_path, content)
    with pytest.raises(bf.FormatError, match=r"labels\.json, annotations\[1\]: the class 'ant'"):
        COCO(*files, classes=["dog", "cat"])
    with pytest.raises(ValueError, match="'cow', which is no category"):
        COCO(*files, classes=["cow"], skip_unknown=True)
    source = COCO(*files, classes=["dog", "cat"], skip_unknown=True)
    assert source.category_ids.tolist() == [90, 7]
    assert source[0]["labels"].tolist() == [0, 1]


def categories(**ids):
    return [{"id": i, "name": name} for name, i in ids.items()]


@pytest.mark.parametrize("file", ["annotations/instances_{}2017.json", "{}/_annotations.coco.json"])
@pytest.mark.parametrize("padding", [0, 2**20])
def test_a_class_has_one_label_in_all_files_of_a_set(tmp_path, file, padding):
    ids = {"train": {"cat": 1, "dog": 2, "emu": 3}, "val": {"dog": 1, "bee": 2, "cat": 5}}
    for split, own in ids.items():
        content = coco_content(*({"category_id": own[name]} for name in ("cat", "dog")))
        del content["categories"]
        content |= {"a": "x" * padding, "categories": categories(**own), "b": "x" * padding}
        write(tmp_path / file.format(split), content)
        picture(tmp_path / split / "1.jpg")
    train, val = bf.open(tmp_path), COCO(tmp_path / file.format("val"))
    assert train.classes == val.classes == ["cat", "dog", "emu", "bee"]
    assert train[0]["labels"].tolist() == val[0]["labels"].tolist() == [0, 1]
    assert val.key(0) == str(tmp_path / "val/1.jpg")
    assert (train.category_ids.tolist(), val.category_ids.tolist()) == (
        [1, 2, 3, -1],
        [5, 1, -1, 2],
    )


def test_opening_a_small_split_does_not_parse_the_large_one(tmp_path, monkeypatch):
    picture(tmp_path / "1.jpg")
    write(tmp_path / "train.json", {"notes": "x" * 2**21, **coco_content()})
    path = write(tmp_path / "val.json", coco_content({}) | {"categories": categories(cat=7)})
    parsed, parse = [], coco.read_coco
    monkeypatch.setattr(coco, "read_coco", lambda path: parsed.append(path) or parse(path))
    assert (COCO(path)[0]["labels"].tolist(), parsed) == ([1], [str(path)])


@pytest.mark.parametrize("project", ["fish", "aquarium"])
def test_roboflows_parent_category_is_no_class(tmp_path, project):
    content = coco_content({"category_id": 1}, {"category_id": 2})
    content["categories"] = [
        {"id": i, "name": name, "supercategory": project if i else "none"}
        for i, name in enumerate([project, "fish", "spot"])
    ]
    source = COCO(*coco_set(tmp_path, content))
    assert (source.classes, source[0]["labels"].tolist()) == (["fish", "spot"], [0, 1])
    assert source.category_ids.tolist() == [1, 2]


def test_two_categories_of_one_name_stay_apart(tmp_path):
    content = coco_content({"category_id": 8}, {"category_id": 7})
    content["categories"] = [{"id": i, "name": "crane"} for i in (7, 8)]
    source = COCO(*coco_set(tmp_path, content))
    assert (source.classes, source[0]["labels"].tolist()) == (["crane"] * 2, [1, 0])


def test_an_object_without_an_outline_never_gets_an_empty_mask_unasked(tmp_path):
    files = coco_set(tmp_path, coco_content(SQUARE, {"bbox": [1, 2, 3, 4]}))
    assert "masks" not in COCO(*files)[0]
    why = bf.sources.Tiles(bf.sources.Concat([COCO(*files)]), 32).withheld["masks"]
    assert "images[0]: it has no outline" in why and not COCO(*files, masks="empty").withheld
    with pytest.raises(bf.FormatError, match=r"images\[0\]: object 2: .*masks='boxes'"):
        COCO(*files, masks=True)
    with pytest.raises(bf.SampleError, match="no outline"):
        list(bf.Loader(COCO(*files), keys=("masks",)))
    assert COCO(*files, masks="empty")[0]["masks"].sum(axis=(1, 2)).tolist() == [200, 0]
    filled = COCO(*files, masks="boxes")[0]["masks"][1]
    assert filled.sum() == filled[2:6, 1:4].sum() == 12


@pytest.mark.parametrize(
    ("keypoints", "pairs"),
    [
        (["nose", "left_eye", "right_eye"], [(1, 2)]),
        (["Right Ear", "Left Ear", "leg"], [(1, 0)]),
        (["LShoulder", "RShoulder", "tail"], [(0, 1)]),
        (["heel_l", "heel_r", "x"], [(0, 1)]),
        (["heelL", "x", "heelR"], [(0, 2)]),
        (["1", "2", "3"], None),
    ],
)
def test_sides_of_keypoints_are_known_by_their_names(tmp_path, keypoints, pairs):
    content = coco_content({"keypoints": [1, 1, 2] * 3})
    content["categories"][0]["keypoints"] = keypoints
    assert COCO(*coco_set(tmp_path, content)).keypoint_pairs == pairs


def test_a_box_that_cvat_rotated_is_covered(tmp_path):
    content = coco_content({"bbox": [20, 20, 20, 10], "attributes": {"rotation": 90.0}})
    np.testing.assert_allclose(COCO(*coco_set(tmp_path, content))[0]["boxes"], [[25, 15, 35, 35]])


@pytest.mark.parametrize("counts", [[1, 2, 3], "123"])
def test_runs_go_down_the_columns_from_zeros(tmp_path, counts):
    annotation = {"segmentation": {"size": [2, 3], "counts": counts}}
    source = COCO(*coco_set(tmp_path, coco_content(annotation, height=2, width=3)))
    assert source[0]["masks"].tolist() == [[[0, 1, 0], [1, 0, 0]]]


def random_segmentation(rng, kind, height, width):
    tools = pytest.importorskip("pycocotools.mask")
    if kind == 0:
        blocks = rng.random((height // 6 + 1, width // 6 + 1)) < rng.choice([0, 0.1, 0.5, 1])
        mask = np.kron(blocks, np.ones((6, 6), np.uint8))[:height, :width]
        encoded = tools.encode(np.asfortranarray(mask))
        return {"size": [height, width], "counts": encoded["counts"].decode()}
    polygons = []
    for _ in range(rng.integers(1, 4)):
        points = rng.uniform(-0.3, 1.3, (rng.integers(3, 9), 2)) * [width, height]
        points = points.round(kind - 1) / rng.choice([1, 1, 16])
        polygons.append(np.repeat(points, rng.integers(1, 3, len(points)), axis=0).ravel().tolist())
    return polygons


def test_masks_equal_those_of_pycocotools(tmp_path):
    tools, rng = pytest.importorskip("pycocotools.coco"), np.random.default_rng(0)
    annotations = [
        {"image_id": 10 + i % 3 * 10, "segmentation": random_segmentation(rng, i % 4, 47, 61)}
        for i in range(1200)
    ]
    annotations.append({"segmentation": [[5, 5, 9000, 20, 5, 40]]})  # too far out for 16 bits
    files = coco_set(tmp_path, coco_content(*annotations, images=4, height=47, width=61))
    source, theirs = COCO(*files), tools.COCO(files[0])
    for i in range(3):
        expected = [theirs.annToMask(one) for one in theirs.imgToAnns[10 + 10 * i]]
        np.testing.assert_array_equal(source[i]["masks"], expected)
    assert source[3]["masks"].shape == (0, 47, 61)


def test_masks_are_drawn_only_when_asked_for(tmp_path, monkeypatch):
    files = coco_set(tmp_path, coco_content(SQUARE, images=2))
    expected = np.zeros((2, 1, 48, 64), np.uint8)
    expected[0, 0, 8:28, 50:60] = 1
    flip = [bf.ops.RandomHorizontalFlip(1)]
    ((_, masks),) = bf.Loader(COCO(*files), flip, batch_size=2, keys=("image", "masks"))
    (batch,) = bf.Loader(COCO(*files, masks=True), flip, batch_size=2)
    np.testing.assert_array_equal(masks, expected)
    np.testing.assert_array_equal(batch["masks"], expected)

    source = COCO(*files)
    mixed = bf.sources.Concat([bf.sources.Subset(source, [1]), bf.sources.Subset(source, [0])])
    assert [sample["masks"].sum() for sample in mixed] == [0, 200]
    ((masks,),) = bf.Loader(mixed, [lambda sample: sample, *flip], batch_size=2, keys=("masks",))
    np.testing.assert_array_equal(masks, expected[::-1])

    monkeypatch.delattr(Outlines, "polygons")
    for data, ops in ((source, flip), (source, [lambda sample: sample]), (mixed, flip)):
        (batch,) = bf.Loader(data, ops, batch_size=2)
        assert "masks" not in batch
    with pytest.raises(ValueError, match="masks=True, but no object"):
        COCO(*coco_set(tmp_path / "boxes", coco_content({})), masks=True)


def test_outlines_are_loaded_at_their_first_use(tmp_path, cache):
    files = coco_set(tmp_path, coco_content(SQUARE))
    _, cached, uncached, stale = (COCO(*files) for _ in range(4))
    copy = pickle.loads(pickle.dumps(COCO(*files)))
    assert cached[0]["masks"].sum() == 200
    shutil.rmtree(cache)
    assert uncached[0]["masks"].sum() == 200
    shutil.rmtree(cache)
    write(files[0], coco_content({"segmentation": [[0, 0, 9, 0, 9, 9]]}))
    assert copy[0]["masks"].sum() == 200
    with pytest.raises(bf.FormatError, match="changed since it was opened"):
        stale[0]


def test_tidy_and_untidy_objects_in_a_long_file_keep_their_order(tmp_path):
    untidy = [
        {"bbox": ["4", 8, 10, 20]},
        {"segmentation": SQUARE["segmentation"][0]},
        {"segmentation": [list(map(str, SQUARE["segmentation"][0]))]},
        {"area": float("nan")},
    ]
    objects = [SQUARE | {"category_id": (3, 7, 90)[i % 3]} for i in range(6000)]
    for place, changes in zip((5, 2000, 3500, 5000), untidy, strict=True):
        objects[place] |= changes | {"image_id": 20}
    source = COCO(*coco_set(tmp_path, coco_content(*objects, images=2)))
    assert source[1]["masks"].sum(axis=(1, 2)).tolist() == [200] * 4
    expected = np.delete(np.arange(6000) % 3, [5, 2000, 3500, 5000])
    assert source.annotation(0)["labels"].tolist() == expected.tolist()
    objects[4321]["segmentation"] = [[1, 2, 3]]
    with pytest.raises(bf.FormatError, match=r"annotations\[4321\]: a polygon must be pairs"):
        COCO(*coco_set(tmp_path, coco_content(*objects, images=2)))


def test_a_dropped_object_takes_its_mask_and_keypoints_along(tmp_path):
    corner = {"bbox": [50, 0, 9, 9], "segmentation": [[50, 0, 59, 0, 59, 9]]}
    content = coco_content(
        {**corner, "bbox": [70, 0, 5, 5], "keypoints": [1, 1, 2, 1, 1, 2]},
        corner,
        {**SQUARE, "keypoints": [5, 9, 2, 12, 20, 1]},
    )
    content["categories"][0]["keypoints"] = ["right_eye", "left_eye"]
    with pytest.warns(bf.LoaderWarning, match=r"1 of 3 boxes.*json, images\[0\]: object 1"):
        source = COCO(*coco_set(tmp_path, content))
    assert source.keypoint_pairs == [(1, 0)]
    assert source[0]["keypoints"][0].tolist() == [[0, 0, 0]] * 2
    sample = bf.apply([bf.ops.CenterCrop((48, 32))], source[0])
    assert sample["masks"].shape == (0, 48, 32)
    sample = bf.apply([bf.ops.Pad((32, 0, 0, 0)), bf.ops.CenterCrop((48, 32))], source[0])
    assert sample["boxes"].tolist() == [[4, 8, 14, 28]]
    assert sample["keypoints"].tolist() == [[[5, 9, 2], [12, 20, 1]]]
    assert sample["masks"].sum() == sample["masks"][0, 8:28, 4:14].sum() == 200


def test_captions(tmp_path):
    content = coco_content(images=3)
    texts = ((30, "A café."), (10, "Two\nlines"), (30, ""))
    content["annotations"] = [{"image_id": i, "caption": text} for i, text in texts]
    (batch,) = bf.Loader(COCO(*coco_set(tmp_path, content)), batch_size=3)
    assert batch["captions"] == [["Two\nlines"], [], ["A café.", ""]]
    assert "boxes" not in batch


def test_a_file_of_images_alone_and_ids_that_are_names(tmp_path):
    content = {"images": coco_content(images=2)["images"], "annotations": None}
    content["images"][0]["id"] = "first"
    (batch,) = bf.Loader(COCO(*coco_set(tmp_path, content)), batch_size=2)
    assert batch["image_id"] == ["first", "20"]
    assert batch["boxes"].shape == (2, 0, 4)


CLEAN = coco_content(SQUARE)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(CLEAN, indent=2).replace("\n", "\r\n") + "\r\n\r\n",
        json.dumps(CLEAN).encode("utf-16"),
        json.dumps(CLEAN, sort_keys=True),
        json.dumps(json.loads(json.dumps(CLEAN), parse_int=str)),
        json.dumps(json.loads(json.dumps(CLEAN), parse_int=float)),
        json.dumps(CLEAN).replace("[[", "[").replace("]]", "]"),
        json.dumps(CLEAN).replace('"height": 48', '"height": null'),
        json.dumps(CLEAN).replace("1.jpg", "C:\\\\photos\\\\1.jpg"),
        json.dumps(CLEAN).replace('"file_name": "', '"coco_url": "host/images/'),
    ],
)
def test_json_as_people_save_it(tmp_path, text):
    path, _ = coco_set(tmp_path, CLEAN)
    sample = bf.open(write(path, text))[0]
    assert sample["boxes"].tolist() == [[4, 8, 14, 28]]
    assert (sample["labels"].tolist(), sample["image_id"], sample["masks"].sum()) == ([1], 10, 200)
    assert sample["key"] == str(tmp_path / "images/1.jpg")


def test_a_large_file_shows_its_progress(tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(coco, "progress", lambda total, what: nullcontext(steps.append))
    content = coco_content(*[{}] * 20_000)
    assert len(COCO(*coco_set(tmp_path, content)).annotation(0)["boxes"]) == sum(steps) == 20_000


def test_accents_as_macos_stores_them(tmp_path):
    picture(tmp_path / unicodedata.normalize("NFD", "é 1.jpg"))
    source = COCO(write(tmp_path / "a.json", json.dumps(CLEAN).replace("1.jpg", "é 1.jpg")))
    assert np.shape(source[0]["image"]) == (48, 64, 3)


def second(**annotation):
    return coco_content(SQUARE, annotation)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [\n {"id": 1,, }]}', ", line 2, column 11: bad JSON"),
        (json.dumps(CLEAN)[:-1], ", line 1, column .*but the file ends"),
        (json.dumps(CLEAN) + "\n{}", ", line 2, column 1: bad JSON: extra data"),
        ("", ", line 1, column 1"),
        ('{"info": ' + "[" * 100_000, ": bad JSON: it is nested too deeply"),
        ([{"image_id": 1}], ": it holds a list, as COCO results do"),
        ({"name": "x"}, r": it lists no 'images'; it has the keys \['name'\]"),
        ({"images": CLEAN["images"] * 2}, r", images\[1\]: images\[0\] has the same id, 10"),
        ({"images": [{"id": 1}]}, r", images\[0\]: it has no 'file_name'"),
        ({"images": ["a.jpg"]}, r", images\[0\]: expected an object"),
        ('{"images": "é"}'.encode("cp1252"), ": bad JSON: .*save it as UTF-8"),
        (second(image_id=None), r", annotations\[1\]: it has no 'image_id'"),
        (CLEAN | {"annotations": [{"bbox": []}]}, r", annotations\[0\]: it has no 'image_id'"),
        (
            {"images": CLEAN["images"], "objects": CLEAN["annotations"]},
            ": it has annotations outside",
        ),
        (second(image_id=11), r", annotations\[1\]: no image has the id 11"),
        (second(category_id=8), r", annotations\[1\]: no category has the id 8"),
        (second(category_id=7.5), r", annotations\[1\]: category_id must be a whole number"),
        (second(bbox=None), r", annotations\[1\]: it has no 'bbox'"),
        (second(bbox=[1, 2, 3]), r", annotations\[1\]: bbox must be a list of 4 numbers"),
        (second(bbox=[1, 2, 3, "x"]), r", annotations\[1\]: bbox must be a number, not 'x'"),
        (second(keypoints=[1, 2]), r", annotations\[1\]: keypoints must be triples"),
        (second(segments_info=[]), r", annotations\[1\]: panoptic"),
        (second(segmentation=[[1, 2, 3]]), r", annotations\[1\]: a polygon must be pairs"),
        (second(segmentation=[[1e12, 2, 3, 4]]), r", annotations\[1\]: a polygon has a coordinate"),
        (second(segmentation={"size": [2, 3], "counts": [1, 2]}), r".*cover 3 pixels, not 6"),
        (second(segmentation={"size": [2, 3], "counts": [-1, 7]}), r".*a run that is negative"),
        (second(segmentation={"size": [2, 3], "counts": "1 é"}), r".*not a compressed"),
    ],
    ids=lambda value: str(value)[-30:],
)
@pytest.mark.parametrize("following", [0, 2])
def test_a_bad_file_is_named_with_the_place(tmp_path, content, message, following):
    if isinstance(content, dict) and "annotations" in content:  # a list's last item is read apart
        content = content | {
            "annotations": content["annotations"] + CLEAN["annotations"] * following
        }
    with pytest.raises(bf.FormatError, match=r"bad\.json" + message):
        COCO(write(tmp_path / "bad.json", content), tmp_path)


def test_a_mask_of_another_size_than_its_image(tmp_path):
    source = COCO(*coco_set(tmp_path, second(segmentation={"size": [2, 3], "counts": [6]})))
    with pytest.raises(bf.SampleError, match=r"1\.jpg.*64x48 pixels, but has a mask of 3x2"):
        source[0]


def test_missing_images(tmp_path):
    path, images = coco_set(tmp_path, coco_content(images=2))
    (images / "2.jpg").unlink()
    with pytest.raises(bf.SampleError, match=r"2\.jpg.*No such file.*labels\.json, images\[1\]"):
        list(bf.Loader(COCO(path, images)))
    with pytest.raises(FileNotFoundError, match="No such folder of images"):
        COCO(path, tmp_path / "typo")
    with pytest.warns(bf.LoaderWarning, match="does not seem to hold the images"):
        COCO(path, tmp_path)
    images.rename(tmp_path / "elsewhere")
    assert bf.open(tmp_path).key(0) == str(tmp_path / "elsewhere/1.jpg")
    picture(tmp_path / "thumbnails/1.jpg")
    with pytest.raises(FileNotFoundError, match=r"as `images`: both .*elsewhere and .*thumbnails"):
        bf.open(path)


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
        ("instances_{}2017_small.json", "{}_2017_small"),
        ("{}/annotations/instances_default.json", "{}/images/default"),
    ],
)
def test_open_finds_a_splits_file_and_images(tmp_path, file, images):
    for split, count in (("train", 2), ("val", 1)):
        write(tmp_path / file.format(split), coco_content(images=count))
        for i in range(count):
            picture(tmp_path / images.format(split) / f"{i + 1}.jpg")
    write(tmp_path / "annotations/captions_val2017.json", CLEAN if "instances" in file else {})
    assert names(bf.open(tmp_path)) == ["1.jpg", "2.jpg"]
    assert bf.open(tmp_path, split="valid").key(0) == str(tmp_path / images.format("val") / "1.jpg")
    with pytest.raises(FileNotFoundError, match="No split 'test' among"):
        bf.open(tmp_path, split="test")
