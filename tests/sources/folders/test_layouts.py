"""Small copies of the layouts of published sets and of labelling tools, opened with `bf.open`."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import batchfeed as bf
from batchfeed.sources.opening import splits_of


def make(root, *names, level=7):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 6), level).save(root / name)


def texts(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def seen(path, **options):
    """The label of each sample, or else the class in its mask, by its file's name."""
    return {
        os.path.basename(s["key"]).partition(".")[0]: np.asarray(
            s["label"] if "label" in s else np.asarray(s.get("mask", -1)).max()
        ).tolist()
        for s in bf.open(path, **options)
    }


def test_tiny_imagenet(tmp_path):
    make(tmp_path, "train/n01443537/images/a.JPEG", "train/n02/images/b.JPEG")
    make(tmp_path, "val/images/val_0.JPEG", "test/images/test_0.JPEG")
    texts(
        tmp_path, {"wnids.txt": "n02\nn01443537\n", "train/n02/n02_boxes.txt": "b.JPEG\t0\t0\t5\t5"}
    )
    texts(tmp_path, {"val/val_annotations.txt": "val_0.JPEG\tn02\t0\t0\t5\t5\n"})
    assert seen(tmp_path) == seen(tmp_path / "train") == {"a": 0, "b": 1}
    assert seen(tmp_path, split="val") == seen(tmp_path / "val") == {"val_0": 1}
    assert seen(tmp_path, split="test") == {"test_0": -1}


def test_imagenet_with_a_flat_validation_split(tmp_path):
    images, name = tmp_path / "ILSVRC/Data/CLS-LOC", "ILSVRC2012_val_00000001"
    make(images, "train/n01/a.JPEG", "train/n02/b.JPEG", f"val/{name}.JPEG")
    solution = f"ImageId,PredictionString\n{name},n02 1 1 4 4 n02 2 2 5 5 \n"
    texts(tmp_path, {"LOC_val_solution.csv": solution})
    assert seen(tmp_path) == {"a": 0, "b": 1}
    assert seen(tmp_path, split="val") == seen(images / "val") == {name: 1}


def test_cub(tmp_path):
    names = ["001.Gull/a.jpg", "002.Tern/b.jpg", "002.Tern/c.jpg"]
    make(tmp_path / "images", *names)
    texts(tmp_path, {"images.txt": "".join(f"{i} {n}\n" for i, n in enumerate(names, 1))})
    texts(tmp_path, {"train_test_split.txt": "1 1\n2 0\n3 1\n"})
    assert (seen(tmp_path), seen(tmp_path, split="test")) == ({"a": 0, "c": 1}, {"b": 1})


def test_food_101(tmp_path):
    make(tmp_path / "images", "pie/1.jpg", "soup/2.jpg", "soup/3.jpg")
    lists = {"classes.txt": "pie\nsoup\n", "train.txt": "pie/1\nsoup/3\n", "test.txt": "soup/2\n"}
    texts(tmp_path / "meta", lists)
    assert (seen(tmp_path), seen(tmp_path, split="test")) == ({"1": 0, "3": 1}, {"2": 1})
    os.remove(tmp_path / "images/soup/3.jpg")
    with pytest.raises(bf.FormatError, match=r"train\.txt, line 2: there is no 'soup/3'"):
        bf.open(tmp_path)


def test_oxford_pets(tmp_path):
    names = ["Bengal_1", "american_bulldog_1", "Bengal_2"]
    make(tmp_path / "images", *(f"{name}.jpg" for name in names))
    make(tmp_path / "annotations/trimaps", *(f"{name}.png" for name in names), level=2)
    lists = {"list.txt": "#Image CLASS-ID", "test.txt": "Bengal_2 2 1 1\n"}
    texts(
        tmp_path / "annotations", lists | {"trainval.txt": f"{names[0]} 2 1 1\n{names[1]} 1 2 1\n"}
    )
    assert seen(tmp_path) == {"Bengal_1": 1, "american_bulldog_1": 0}
    (sample,) = bf.open(tmp_path, split="test")
    assert (sample["label"], np.asarray(sample["mask"]).max()) == (1, 2)


def test_oxford_flowers(tmp_path):
    savemat = pytest.importorskip("scipy.io").savemat
    make(tmp_path / "jpg", *(f"image_0000{number}.jpg" for number in (1, 2, 3)))
    savemat(tmp_path / "imagelabels.mat", {"labels": [[11, 1, 2]]})
    savemat(tmp_path / "setid.mat", {"trnid": [[1]], "valid": [[3]], "tstid": [[2]]})
    assert (seen(tmp_path), seen(tmp_path, split="val")) == (
        {"image_00001": 10},
        {"image_00003": 1},
    )


def test_ucf_101(tmp_path):
    pytest.importorskip("av")
    texts(tmp_path / "UCF-101", dict.fromkeys(["Dive/a.avi", "Row/b.avi", "Row/c.avi"], ""))
    lists = {
        "trainlist01.txt": "Dive/a.avi 1\r\nRow/c.avi 2\r\n",
        "testlist02.txt": "Row/b.avi\r\n",
    }
    texts(tmp_path / "ucfTrainTestlist", lists)
    train, test = bf.open(tmp_path), bf.open(tmp_path, split="test_2")
    assert (train.labels.tolist(), train.key(1)[-5:], test.key(0)[-5:]) == (
        [0, 1],
        "c.avi",
        "b.avi",
    )


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        (
            "leftImg8bit/{0}/town/{0}_leftImg8bit.png",
            "gtFine/{0}/town/{0}_gtFine_labelIds.png",
            ["gtFine/{0}/town/{0}_gtFine_instanceIds.png"],
        ),
        ("images/{0}/{0}.jpg", "annotations/{0}/{0}.png", ["images/testing/x.jpg"]),
        ("img_dir/{0}/{0}.jpg", "ann_dir/{0}/{0}.png", []),
        ("{0}/{0}.png", "{0}annot/{0}.png", []),
        ("{0}/{0}.png", "{0}_labels/{0}_L.png", []),
        ("{0}/{0}.jpg", "{0}/{0}_mask.png", []),
        ("{0}/{0}_sat.jpg", "{0}/{0}_mask.png", []),
    ],
    ids=["Cityscapes", "ADE20K", "MMSegmentation", "SegNet", "CamVid", "Roboflow", "DeepGlobe"],
)
def test_splits_of_masks(tmp_path, image, mask, others):
    for split, level in {"training": 3, "validation": 4}.items():
        make(tmp_path, *(name.format(split) for name in (image, *others)))
        make(tmp_path, mask.format(split), level=level)
    assert [[*seen(tmp_path, split=name).values()] for name in ("train", "val")] == [[3], [4]]
    with pytest.raises(bf.FormatError, match="choose one with split="):
        bf.open(tmp_path)


def test_davis(tmp_path):
    for level, video in enumerate(["bear", "swan"], 1):
        make(tmp_path, f"JPEGImages/480p/{video}/00000.jpg")
        make(tmp_path, f"Annotations/480p/{video}/00000.png", level=level)
    texts(tmp_path / "ImageSets/2017", {"train.txt": "swan\n", "val.txt": "bear\n"})
    assert [seen(tmp_path, split=name) for name in ("train", "val")] == [{"00000": 2}, {"00000": 1}]


def test_roboflow_names_the_classes_of_masks(tmp_path):
    make(tmp_path, "a.jpg", "a_mask.png", level=1)
    texts(tmp_path, {"_classes.csv": "Pixel Value, Class\n0, background\n1, crack\n"})
    assert (bf.open(tmp_path).classes, seen(tmp_path)) == (["background", "crack"], {"a": 1})


def test_roboflow_has_a_column_for_each_class(tmp_path):
    make(tmp_path, "train/a.jpg", "valid/b.jpg")
    texts(tmp_path, {"train/_classes.csv": "filename, cat, dog\na.jpg, 1, 1\n"})
    texts(tmp_path, {"valid/_classes.csv": "filename, cat, dog\nb.jpg, 0, 1\n"})
    assert seen(tmp_path, split="val") == {"b": [0, 1]}


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file_name,label,text\nx/a.jpg,1,A cat\ny/b.jpg,0,A dog\n"},
        {
            "metadata.jsonl": '{"file_name": "x/a.jpg", "label": 1, "text": "A cat"}\n\n'
            '{"text": "A dog", "label": 0, "file_name": "y/b.jpg"}'
        },
    ],
)
def test_hugging_face_metadata(tmp_path, files):
    make(tmp_path, "x/a.jpg", "y/b.jpg")
    texts(tmp_path, files)
    batch = bf.Loader(bf.open(tmp_path), batch_size=2).peek()
    assert (batch["label"].tolist(), batch["text"]) == ([1, 0], ["A cat", "A dog"])


def test_boxes_in_metadata_are_not_left_out(tmp_path):
    make(tmp_path, "a.jpg")
    texts(
        tmp_path, {"metadata.jsonl": '{"file_name": "a.jpg", "objects": {"bbox": [[1, 1, 2, 2]]}}'}
    )
    with pytest.raises(bf.FormatError, match=r"metadata\.jsonl"):
        bf.open(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": "id,label\na,ant\nb,bee\n", "test.csv": "id,label\nc,bee\n"},
        {"labels.csv": "id,label\na,ant\nb,bee\nc,bee\n"},
        {"all.csv": "id,kind,split\na,ant,train\nc,bee,Test\nb,bee,train\n"},
    ],
)
def test_the_splits_of_tables(tmp_path, files):
    make(tmp_path, "train/a.jpg", "train/b.jpg", "test/c.jpg")
    texts(tmp_path, files | {"sample_submission.csv": "id,label\nc,ant\n"})
    assert (seen(tmp_path), seen(tmp_path, split="test")) == ({"a": 0, "b": 1}, {"c": 1})


@pytest.mark.parametrize("name", ["train.csv", "labels.csv"])
def test_a_test_split_without_labels(tmp_path, name):
    make(tmp_path, "train/a.jpg", "test/c.jpg")
    texts(tmp_path, {name: "id,label\na,4\n"})
    assert (seen(tmp_path), seen(tmp_path, split="test")) == ({"a": 4}, {"c": -1})


def test_a_table_of_mask_files(tmp_path):
    make(tmp_path, "images/a.jpg", "masks/b.png", level=255)
    texts(tmp_path, {"metadata.csv": "image_path,mask_path\nimages/a.jpg,masks/b.png\n"})
    assert seen(tmp_path / "metadata.csv") == {"a": 1}


def test_a_list_of_paths_and_labels(tmp_path):
    make(tmp_path, "val/a.jpg", "val/b.jpg")
    texts(tmp_path, {"val.txt": "a.jpg 65\nb.jpg  3\n"})
    assert bf.sources.Table(tmp_path / "val.txt").labels.tolist() == [65, 3]


def test_splits_inside_class_folders(tmp_path):
    make(tmp_path, "cat/train/a.jpg", "cat/test/b.jpg", "dog/train/c.jpg", "dog/test/d.jpg")
    assert (seen(tmp_path), seen(tmp_path, split="test")) == ({"a": 0, "c": 1}, {"b": 0, "d": 1})


def tree(root, names):
    """Two pictures, 1 and 2, for each name with a place for the number."""
    make(root, *(name.format(number) for name in names.split() for number in (1, 2)))


@pytest.mark.parametrize(
    ("names", "split", "labels"),
    [
        ("Caltech/cat/a{}.jpg Caltech/dog/b{}.jpg", None, [0, 0, 1, 1]),
        ("images/a{}.jpg", None, [-1, -1]),
        (
            "data/train/cat/a{}.jpg data/test/dog/b{}.jpg data/test/cat/c{}.jpg",
            "test",
            [1, 1, 0, 0],
        ),
        ("train/cat/a{}.jpg train/dog/b{}.jpg", "train", [0, 0, 1, 1]),
    ],
)
def test_a_folder_around_a_set_is_no_class(tmp_path, names, split, labels):
    tree(root := tmp_path / "set", names)
    found = seen(root, split=split)
    assert [found[name] for name in sorted(found)] == labels
    assert seen(shutil.make_archive(root, "zip", root), split=split) == found


def test_a_lone_folder_that_is_a_class(tmp_path):
    tree(tmp_path, "train/cat/a{}.jpg train/photos/b{}.jpg val/photos/c{}.jpg")
    assert seen(tmp_path / "val") == {"c1": 1, "c2": 1}
    tree(tmp_path / "own", "photos/cat/a{}.jpg photos/dog/b{}.jpg")
    assert set(seen(tmp_path / "own", classes=["photos"]).values()) == {0}


@pytest.mark.parametrize(
    ("images", "others", "named"),
    [
        ("HR/{}.png", "LR/{}.png", "LR"),
        ("RGB/{}.png", "Depth/{}.png SemSeg/{}.png", "Depth"),
        ("Original/{}.png", "GroundTruth/gt{}.png", "GroundTruth"),
        ("PNGImages/a{}.png", "PedMasks/a{}_mask.png", "PedMasks"),
        ("imagesTr/a{}_0000.png", "labelsTr/a{}.png", "labelsTr"),
        ("input/{}.png", "target/{}.png", "target"),
        ("hazy/{}.png", "GT/{}.png", "GT"),
        ("scans/{}.jpg", "depth/{}.png", "depth"),
        ("images/{}.jpg", "images_4/{}.jpg", "images_4"),
        ("a{}.jpg", "a{}.png", "a1.png"),
        ("{}_colors.jpg", "{}_depth.png", "1_depth.png"),
    ],
)
def test_pictures_that_go_with_images_are_no_samples(tmp_path, images, others, named):
    tree(tmp_path, f"{images} {others}")
    with pytest.raises(bf.FormatError, match=f"how to read: {tmp_path / named}") as refusal:
        bf.open(tmp_path)
    source = bf.open(re.search("the glob '(.*?)'", str(refusal.value))[1])
    assert [s["key"] for s in source] == [str(tmp_path / images.format(n)) for n in (1, 2)]


@pytest.mark.parametrize(
    "classes",
    [
        "Cat Dog",
        "label_0 label_1",
        "non_target target",
        "high low",
        "left right",
        "depth width",
        "background target",
        "barcode label",
        "flow_1 flow_2",
        "cat/indoor cat/outdoor dog/indoor dog/outdoor",
        "A/A1 A/A2 B/B1",
        "cat_images dog_images",
        "mask_images no_mask_images",
        "with_mask without_mask",
        "ford_gt golf",
        "cat/2023 cat/2024 dog/2023 dog/2024",
    ],
)
def test_classes_whose_files_are_numbered_alike(tmp_path, classes):
    tree(tmp_path, " ".join(name + "/{}.jpg" for name in classes.split()))
    assert bf.open(tmp_path).classes == sorted({n.split("/")[0] for n in classes.split()})


def test_classes_with_names_or_files_like_those_of_maps(tmp_path):
    tree(tmp_path, "with_mask/{}.png without_mask/{}.jpg without_mask/air_{}.jpg")
    make(tmp_path, "without_mask/air_flow.jpg")
    assert bf.open(tmp_path).labels.tolist() == [0, 0, 1, 1, 1, 1, 1]


def in_each(domains):
    classes = ["ant", "bee", "cat", "dog", "eel"]
    return " ".join(f"{domain}/{name}" for domain in domains.split() for name in classes)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (in_each("art photo"), r"ant, bee, cat, \.\.\. further down; open one such as .*art\."),
        (in_each("amazon/images dslr/images"), "amazon/images"),
        ("a/abbey a/alley b/bar", "first letter"),
        ("cat dog test", "holds test among"),
    ],
)
def test_folders_that_may_not_be_the_classes(tmp_path, folders, message):
    tree(tmp_path, " ".join(name + "/{}.jpg" for name in folders.split()))
    with pytest.raises(bf.FormatError, match=message):
        bf.open(tmp_path)
    assert len(bf.open(tmp_path, classes=os.listdir(tmp_path))) == 2 * len(folders.split())


@pytest.mark.parametrize(("train", "test"), [("trainA", "testA"), ("train", "test1")])
def test_splits_with_a_letter_or_a_number(tmp_path, train, test):
    make(tmp_path, f"{train}/a.jpg", f"{test}/b.jpg")
    texts(tmp_path, {"sampleSubmission.csv": "id,label\nb.jpg,0\n"})
    assert [[*seen(tmp_path, split=name)] for name in ("train", "test")] == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("pictures", "name", "text"),
    [
        ("train/a{}.jpg val/b{}.jpg", "meta/train.txt", "a1.jpg 0\na2.jpg 1\n"),
        ("train/images/x/a{}.jpg train/images/y/b{}.jpg val/c{}.jpg", "gt/all.txt", "x/a1.jpg\n"),
        ("train/a{}.jpg val/b{}.jpg", "train.json", "[4, 7]"),
        ("data/images/a{}.jpg", "data/variants_train.txt", "a1 A300\na2 A310\n"),
    ],
)
def test_labels_further_from_their_images_stop_it(tmp_path, pictures, name, text):
    tree(tmp_path, pictures)
    texts(tmp_path, {name: text})
    with pytest.raises(bf.FormatError, match=f"how to read: {tmp_path / name}"):
        bf.open(tmp_path, split="train" if "train" in pictures else None)


CLASSES = "train/cat/{}.jpg train/dog/{}.jpg val/cat/{}.jpg val/dog/1.jpg"
MASKS = "images/train/{0}.jpg masks/train/{0}.png images/val/{0}.jpg masks/val/{0}.png"


@pytest.mark.parametrize("pictures", [CLASSES, MASKS])
@pytest.mark.parametrize("name", ["bboxes.json", "annotations/all.json"])
def test_annotations_beyond_classes_and_masks_stop_it(tmp_path, pictures, name):
    tree(tmp_path, pictures)
    texts(tmp_path, {name: '{"1.jpg": [1, 1, 4, 4]}'})
    with pytest.raises(bf.FormatError, match=f"read: {tmp_path / name}.*(ImageFolder|Pairs)\\("):
        bf.open(tmp_path, split="train")


@pytest.mark.parametrize(
    ("pictures", "files"),
    [
        (CLASSES, {"meta/val.txt": "cat/1.jpg 0", "labels.json": '{"1": "cat", "2": "dog"}'}),
        (MASKS, {"metadata.csv": "image,site\n1.jpg,x\n", "manual/use.txt": "Unpack it."}),
        ("train/{}.jpg val/{}.jpg", {"val.yaml": "lr: 0.1", "logs/val.txt": "", "doc/a.xlsx": ""}),
        ("train/cat/{}.jpg train/dog/{}.jpg val/{}.jpg", {"labels.txt": "cat\ndog"}),
        ("data/train/cat/{}.jpg data/val/cat/{}.jpg", {"labels.txt": "cat"}),
        (" ".join(f"data/{name}" for name in MASKS.split()), {"requirements.txt": "numpy"}),
    ],
)
def test_files_that_add_no_annotations_stop_nothing(tmp_path, pictures, files):
    tree(tmp_path, pictures)
    texts(tmp_path, files)
    assert len(bf.open(tmp_path, split="val")) == 2 + (pictures == CLASSES)


def test_an_archive_of_one_split_lists_it(tmp_path):
    tree(root := tmp_path / "set", "train/cat/{}.jpg train/dog/{}.jpg")
    assert splits_of(shutil.make_archive(root, "zip", root)) == splits_of(root) == ["train"]
    assert splits_of(root / "train") == []


def test_masks_are_not_chosen_over_the_truth_nor_taken_across_listed_splits(tmp_path):
    tree(tmp_path, "images/a{}.jpg mask/a{}.png")
    texts(tmp_path, {"train.csv": "id\na1\n", "test.csv": "id\na2\n"})
    with pytest.raises(bf.FormatError, match=r"splits in test\.csv, train\.csv"):
        bf.open(tmp_path)
    tree(tmp_path, "1st_manual/a{}.png")
    with pytest.raises(bf.FormatError, match=r"Pairs\(.*1st_manual"):
        bf.open(tmp_path)


def test_one_file_of_boxes_for_the_folders_of_all_splits(tmp_path):
    make(tmp_path, "train/a.jpg", "test/b.jpg")
    rows = "filename,class,xmin,ymin,xmax,ymax\ntrain/a.jpg,ant,1,1,4,4\ntest/b.jpg,bee,1,1,4,4\n"
    texts(tmp_path, {"boxes.csv": rows})
    assert (seen(tmp_path), seen(tmp_path, split="test")) == ({"a": 0}, {"b": 1})


def test_yolo_splits_with_a_year(tmp_path):
    make(tmp_path / "images", "train2017/a.jpg", "test2017/b.jpg")
    texts(tmp_path, {"labels/train2017/a.txt": "0 0.5 0.5 0.5 0.5\n"})
    assert splits_of(tmp_path) == ["train2017", "test2017"]
    assert ([*seen(tmp_path)], [*seen(tmp_path, split="test")]) == (["a"], ["b"])


def test_labelme_with_any_folder_of_images_and_a_region_to_ignore(tmp_path):
    make(tmp_path, "export/data/a.jpg")
    shapes = [
        {"label": label, "shape_type": "rectangle", "points": [[left, 1], [6, 5]]}
        for left, label in enumerate(["__ignore__", "owl"])
    ]
    texts(tmp_path, {"export/labels/a.json": json.dumps({"shapes": shapes})})
    source = bf.open(tmp_path)
    assert (source.classes, source[0]["boxes"].tolist()) == (["owl"], [[1, 1, 6, 5]])
