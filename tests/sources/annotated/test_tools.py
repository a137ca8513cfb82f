"""The exports of labelling tools: each opens rightly, or is refused with its remedy."""

import fsspec
import pytest
from support.annotations import coco_content, picture, voc_xml, write

import batchfeed as bf

# All describe a cat at (16, 12, 48, 36) in an image of 64x48.
LINE = "0 0.5 0.5 0.5 0.5\n"
XML = voc_xml(("cat", 17, 13, 48, 36))
RECTANGLE = {"label": "cat", "points": [[16, 12], [48, 36]], "shape_type": "rectangle"}
CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\n\n1.jpg,64,48,cat,16,12,48,36\n"


def coco(name):
    content = coco_content({"bbox": [16, 12, 32, 24]})
    content["images"][0]["file_name"] = name
    return content


def export(root, image, files):
    picture(root / image)
    for name, content in files.items():
        write(root / name, content)
    return root


OPENED = {
    "CVAT COCO": ("images/default/1.jpg", {"annotations/instances_default.json": coco("1.jpg")}),
    "CVAT VOC": (
        "JPEGImages/1.jpg",
        {
            "Annotations/1.xml": XML,
            "ImageSets/Main/default.txt": "1\n",
            "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::\n",
        },
    ),
    "CVAT YOLO": (
        "obj_train_data/1.jpg",
        {
            "obj_train_data/1.txt": LINE,
            "obj.names": "cat",
            "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n",
            "train.txt": "data/obj_train_data/1.jpg",
        },
    ),
    "CVAT Ultralytics": (
        "images/Train/1.jpg",
        {
            "labels/Train/1.txt": LINE,
            "data.yaml": "Train: Train.txt\nnames:\n  0: cat\npath: .\n",
            "Train.txt": "data/images/Train/1.jpg",
        },
    ),
    "Darknet": ("obj/1.jpg", {"obj/1.txt": LINE, "obj.names": "cat"}),
    "Label Studio COCO": ("images/1.jpg", {"result.json": coco("../../media/upload/3/1.jpg")}),
    "Label Studio VOC": ("images/1.jpg", {"Annotations/1.xml": XML}),
    "Label Studio YOLO": (
        "images/1.jpg",
        {
            "labels/1.txt": LINE,
            "classes.txt": "cat",
            "notes.json": {"categories": [{"id": 0, "name": "cat"}], "info": {"year": 2024}},
        },
    ),
    "labelImg YOLO": ("1.jpg", {"1.txt": LINE, "classes.txt": "cat"}),
    "labelme": ("1.jpg", {"1.json": {"shapes": [RECTANGLE], "imagePath": "1.jpg"}}),
    "Roboflow COCO": (
        "train/1.jpg",
        {f"{s}/_annotations.coco.json": coco("1.jpg") for s in ("train", "valid")},
    ),
    "Roboflow CSV": ("train/1.jpg", {"train/_annotations.csv": CSV}),
    "Roboflow Darknet": ("train/1.jpg", {"train/1.txt": LINE, "train/_darknet.labels": "cat"}),
    "Roboflow RetinaNet": ("train/1.jpg", {"train/_annotations.csv": "1.jpg,16,12,48,36,cat\n"}),
    "Roboflow VOC": ("train/1.jpg", {"train/1.xml": XML}),
    "Roboflow YOLO": (
        "train/images/1.jpg",
        {
            "train/labels/1.txt": LINE,
            "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 1\nnames: ['cat']\n"
            "roboflow:\n  version: 1\n",
        },
    ),
}


@pytest.fixture(params=["folder", "store"])
def served(request, tmp_path):
    """A function that gives the address of `tmp_path`, or of its copy in a store."""
    memory = fsspec.filesystem("memory")

    def copied():
        memory.put(str(tmp_path), f"/exports/{tmp_path.name}", recursive=True)
        request.addfinalizer(lambda: memory.rm("/exports", recursive=True))
        return f"memory://exports/{tmp_path.name}"

    return copied if request.param == "store" else lambda: str(tmp_path)


@pytest.mark.parametrize("tool", OPENED)
def test_an_export_opens(tmp_path, served, tool):
    export(tmp_path, *OPENED[tool])
    source = bf.open(root := served())
    (sample,) = source
    assert sample["key"] == f"{root}/{OPENED[tool][0]}"
    assert sample["boxes"].tolist() == [[16, 12, 48, 36]]
    assert [source.classes[label] for label in sample["labels"]] == ["cat"]


RESULT = {"original_width": 64, "value": {"x": 25, "rectanglelabels": ["cat"]}, "from_name": "a"}
REGION = {"shape_attributes": {"name": "rect", "x": 16}, "region_attributes": {}}
CENTRED = {"label": "cat", "coordinates": {"x": 32, "y": 24, "width": 32, "height": 24}}
KITTI = "Car 0.00 0 -1.57 16.00 12.00 48.00 36.00 1.5 1.6 3.9 0.5 1.7 13.2 -1.56\n"
CVAT = '<?xml version="1.0"?>\n<annotations>\n <version>1.1</version><image name="1.jpg"/>'

REFUSED = [
    ("CVAT", "images/1.jpg", "annotations.xml", CVAT + "</annotations>"),
    ("Label Studio", "images/1.jpg", "project-1.json", [{"annotations": [{"result": [RESULT]}]}]),
    ("VGG", "train/1.jpg", "train/via_region_data.json", {"1.jpg9": {"regions": [REGION]}}),
    ("VGG", "1.jpg", "via_export.csv", "filename,region_id,region_shape_attributes\n1.jpg,0,{}"),
    ("Create ML", "train/1.jpg", "train/_a.json", [{"image": "1.jpg", "annotations": [CENTRED]}]),
    ("Supervisely", "img/1.jpg", "ann/1.jpg.json", {"objects": [{"classTitle": "cat"}]}),
    ("list of images", "train/1.jpg", "train/_annotations.txt", "1.jpg 16,12,48,36,0\n"),
    ("KITTI", "training/image_2/1.jpg", "training/label_2/1.txt", KITTI),
    ("KITTI", "images/1.jpg", "labels/1.txt", KITTI),
]


@pytest.mark.parametrize(("tool", "image", "name", "content"), REFUSED, ids=range(len(REFUSED)))
def test_an_export_is_refused_with_its_remedy(tmp_path, tool, image, name, content):
    message = rf"{name}: this is .*{tool}.*(as COCO|as a table).*bf\.sources\.Images"
    with pytest.raises(bf.FormatError, match=message):
        bf.open(export(tmp_path, image, {name: content}))
