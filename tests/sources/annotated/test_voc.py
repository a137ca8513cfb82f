import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.annotations import names, picture, voc_tree, voc_xml, write
from support.images import encode

import batchfeed as bf
from batchfeed.sources import VOC

RECORDED = json.loads((Path(__file__).parents[2] / "recorded/gluoncv/voc_labels.json").read_text())
DOG = voc_xml(("dog", 11, 6, 30, 40))

# Where GluonCV loses an object or raises: x1, y1, x2, y2, label, difficult, worked out by hand.
FIXED = {
    "one_past_edge": [[0, 0, 64, 48, 2, 0]],
    "two_past_edge": [[0, 0, 64, 48, 5, 0], [2, 7, 28, 45, 6, 0]],
    "zero_coordinate": [[0, 4, 20, 20, 5, 0], [12, 8, 40, 42, 6, 0]],
    "one_pixel_wide": [[6, 4, 7, 20, 15, 0], [6, 17, 50, 31, 2, 0]],
    "difficult_missing": [[10, 17, 60, 43, 15, 0]],
    "difficult_blank": [[9, 15, 33, 42, 13, 0]],
}


@pytest.mark.parametrize("case", RECORDED["cases"])
def test_gluoncvs_labels_with_the_far_edges_a_pixel_further(tmp_path, case):
    recorded = RECORDED["cases"][case]
    root = voc_tree(tmp_path, {"a": recorded["xml"]})
    sample = VOC(root, classes=RECORDED["classes"], skip_unknown=case == "unknown_class")[0]
    found = np.column_stack([sample["boxes"], sample["labels"], sample["difficult"]])
    expected = FIXED.get(case) or np.add(np.reshape(recorded["label"], (-1, 6)), [0, 0, 1, 1, 0, 0])
    np.testing.assert_array_equal(found, expected)
    assert (sample["boxes"].dtype, sample["labels"].dtype) == (np.float32, np.int64)


@pytest.fixture
def devkit(tmp_path):
    kit = tmp_path / "VOCdevkit"
    voc_tree(kit / "VOC2007", dict.fromkeys("abc", DOG), trainval="b\na\n", test="c\n")
    voc_tree(kit / "VOC2012", dict.fromkeys("xyz", DOG), train="y\n", val="x\n")
    return kit


@pytest.mark.parametrize(
    ("folder", "splits", "expected"),
    [
        ("", None, "bayx"),
        ("..", None, "bayx"),
        ("", [(2012, "val"), ("2007", "test"), ("VOC2007", "trainval")], "xcba"),
        ("", (2007, "test"), "c"),
        ("VOC2012", [(2012, "train")], "y"),
        ("VOC2012", "valid", "x"),
        ("VOC2007", ("test", "trainval"), "cba"),
    ],
)
def test_splits_are_joined_in_order(devkit, folder, splits, expected):
    for source in (VOC(devkit / folder, splits), bf.open(devkit / folder, splits=splits)):
        assert names(source) == [f"{name}.jpg" for name in expected]


def cited(database, xml=DOG):
    return xml.replace("<size>", f"<source><database>{database}</database></source><size>")


@pytest.mark.parametrize(
    ("folder", "name", "xml", "is_pascal"),
    [
        ("VOC2007", "000005", cited("The VOC2007 Database"), True),
        ("copy", "2008_000002", cited("The VOC2008 Database"), True),
        ("VOC2012", "2008_000002", DOG, True),
        ("VOC2007", "000005", cited("Unknown"), False),
        ("VOC2007", "rex", cited("The VOC2007 Database"), False),
        ("pets", "000005", DOG, False),
    ],
    ids=range(6),
)
def test_only_pascals_own_files_get_its_classes(tmp_path, folder, name, xml, is_pascal):
    source = bf.open(voc_tree(tmp_path / folder, {name: xml}))
    assert source.classes == (RECORDED["classes"] if is_pascal else ["dog"])
    assert source[0]["labels"].tolist() == [11 if is_pascal else 0]


def test_the_default_split_has_no_test_images(devkit, tmp_path):
    (devkit / "VOC2007/ImageSets/Main/trainval.txt").unlink()
    assert names(VOC(devkit)) == ["a.jpg", "b.jpg", "y.jpg", "x.jpg"]
    assert names(VOC(voc_tree(tmp_path / "only", {"a": DOG}, test="a"))) == ["a.jpg"]


def test_wrong_splits_say_what_there_is(devkit):
    with pytest.raises(FileNotFoundError, match=r"split 'test' \(it has val, train\).*VOC2012"):
        VOC(devkit, [(2012, "test")])
    with pytest.raises(FileNotFoundError, match="No folder VOC2010"):
        VOC(devkit, [(2010, "val")])
    with pytest.raises(TypeError, match="splits must be"):
        VOC(devkit, [2007, 2012])
    with pytest.raises(FileNotFoundError, match="No SegmentationClass"):
        VOC(devkit, task="segmentation")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffb \r\n\r\n# note\r\nA.JPG", ["b", "a"]),
        ("b\na\n".encode("utf-16"), ["b", "a"]),
        ("a -1\nb  1\nphoto 1  0\n", ["b", "photo 1"]),
        ("photo 1\n", ["photo 1"]),
        ("/JPEGImages/b.jpg /SegmentationClassAug/b.png\n", ["b"]),
        ("C:\\data\\images\\b.jpg\n", ["b"]),
        (unicodedata.normalize("NFD", "é\n"), ["é"]),
    ],
)
def test_lists_as_people_save_them(tmp_path, text, expected):
    root = voc_tree(tmp_path, dict.fromkeys(["a", "b", "photo 1", "é"], DOG), val=text)
    assert names(VOC(root, "val")) == [f"{name}.jpg" for name in expected]


def test_faults_in_a_list(tmp_path):
    root = voc_tree(tmp_path, {"a": DOG}, val="a\n\nq\n", test="\n", train="a\na\n")
    with pytest.raises(FileNotFoundError, match=r"val\.txt, line 3: 'q' has no XML file"):
        VOC(root, "val")
    with pytest.raises(bf.FormatError, match=r"test\.txt: it lists no images"):
        VOC(root, "test")
    assert names(VOC(root, "train")) == ["a.jpg"] * 2


CAFE = voc_xml(("café", 11, 6, 30, 40))


@pytest.mark.parametrize(
    "xml",
    [
        "\ufeff" + CAFE.replace("\n", "\r\n"),
        CAFE.encode("utf-16"),
        ('<?xml version="1.0" encoding="windows-1252"?>' + CAFE).encode("cp1252"),
        ('<?xml version="1.0" encoding="GBK"?>' + CAFE).encode("gbk"),
        unicodedata.normalize("NFD", CAFE),
        CAFE.upper(),
        CAFE.replace("é", "&#233;").replace(">11<", ">\n 11.0 <"),
        CAFE.replace("café", "<![CDATA[café]]>").replace("<bndbox>", "<!-- c --><bndbox>"),
        CAFE.replace("<annotation>", '<annotation xmlns="urn:voc" verified="yes">'),
        CAFE.replace("<width>64</width>", "<width/>"),
    ],
)
def test_xml_as_people_save_it(tmp_path, xml):
    source = VOC(voc_tree(tmp_path / "mes données [1]", {"a": xml}), classes=["tea", "café"])
    assert source[0]["boxes"].tolist() == [[10, 5, 30, 40]]
    assert source[0]["labels"].tolist() == [1]
    assert source.sizes.tolist() == [[48, 64]]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (DOG.replace("</name>", "</nme>"), "line 4, column .*: bad XML: .*mismatch"),
        (DOG[:-14], "line 5, column 1: bad XML"),
        (CAFE.encode("cp1252"), "line 4, column .*: bad XML: .*(UTF-8|encoding)"),
        ("", "line 1, column 1: bad XML"),
        (DOG.replace(">11<", ">1,1<"), "line 4: <xmin> must be a number, not '1,1'"),
        (DOG.replace("<ymax>40</ymax>", ""), "line 4: <ymax> must be a number"),
        (DOG.replace("bndbox", "polygon"), "line 4: the object 'dog' must have one <bndbox>"),
        (DOG.replace("dog", ""), "line 4: the object has no <name>"),
        (DOG.replace(">64<", ">wide<"), "line 3: width must be a number"),
        (DOG.replace("annotation", "annotations"), "line 1: the outermost element is"),
        (DOG.replace("<object>", "<o><object>").replace("</object>", "</object></o>"), "line 4"),
        ('<!DOCTYPE a [\n<!ENTITY e "dog">]>' + DOG.replace("dog", "&e;"), "line 5: .*entity &e;"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "b.txt">]>' + DOG.replace("dog", "&e;"), "line 4: .*&e;"),
        ('<!DOCTYPE a SYSTEM "a.dtd">' + DOG.replace("dog", "&e;"), "line 4: the XML entity &e;"),
    ],
)
def test_bad_xml_is_named_with_its_line_and_spares_other_splits(tmp_path, xml, message):
    root = voc_tree(tmp_path, {"bad": xml, "good": DOG}, val="good\n")
    with pytest.raises(bf.FormatError, match=rf"bad\.xml, {message}"):
        VOC(root)
    assert names(VOC(root, "val")) == ["good.jpg"]


@pytest.fixture
def fruit(tmp_path):
    pear, both = voc_xml(("pear", 1, 1, 9, 9)), voc_xml(("Pear", 1, 1, 9, 9), ("Fig", 2, 2, 8, 8))
    return voc_tree(tmp_path, {"a": both, "b": pear}, train="a", val="b")


def test_found_classes_are_the_same_in_every_split(fruit):
    train, val = VOC(fruit, "train"), VOC(fruit, "val")
    assert train.classes == val.classes == ["Fig", "Pear"]
    assert (train[0]["labels"].tolist(), val[0]["labels"].tolist()) == ([1, 0], [1])


def test_names_that_look_alike_are_one_class(tmp_path):
    spellings = ("red pear", "red\xa0pear", "Red  Pear")
    source = VOC(voc_tree(tmp_path, {"a": voc_xml(*((name, 1, 1, 9, 9) for name in spellings))}))
    assert (source.classes, source[0]["labels"].tolist()) == (["Red Pear"], [0, 0, 0])


def test_a_label_map_sets_the_order(fruit):
    write(fruit / "labelmap.txt", "# label:color\nbackground:0,0,0::\npear:1,2,3::\nfig:4,5,6::\n")
    assert VOC(fruit).classes == ["pear", "fig"]
    assert VOC(fruit)[0]["labels"].tolist() == [0, 1]


def test_an_unknown_class_is_an_error_or_is_counted(fruit):
    with pytest.raises(bf.FormatError, match=r"a\.xml, line 5: the class 'Fig' is not one of pear"):
        VOC(fruit, classes=["pear"])
    source = VOC(fruit, classes=["pear"], skip_unknown=True)
    assert source[0]["boxes"].tolist() == [[0, 0, 9, 9]]
    assert source.report.skipped.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("images", "annotations"),
    [
        ("{}", "{}"),
        ("images/{}", "images/{}"),
        ("Images/{}", "annotations/{}"),
        ("{}/images", "{}/xmls"),
    ],
)
def test_splits_that_are_folders(tmp_path, images, annotations):
    for split, name in (("train", "fig"), ("valid", "pear"), ("test", "apple")):
        picture(tmp_path / images.format(split) / "a.v2.JPG")
        write(tmp_path / annotations.format(split) / "a.v2.XML", voc_xml((name, 1, 1, 9, 9)))
    sources = [bf.open(tmp_path, split="val"), VOC(tmp_path, split="validation")]
    if images.startswith("{}"):
        sources.append(bf.open(tmp_path / "valid"))
    for source in sources:
        assert source.key(0) == str(tmp_path / images.format("valid") / "a.v2.JPG")
        assert (len(source), source[0]["labels"].tolist()) == (1, [2])
        assert source.classes == ["apple", "fig", "pear"]
    assert [sample["labels"].tolist() for sample in bf.open(tmp_path)] == [[1], [2]]


def test_years_share_their_home_made_classes(tmp_path):
    for year, name in ((2007, "pear"), (2012, "fig")):
        voc_tree(tmp_path / f"VOC{year}", {"a": voc_xml((name, 1, 1, 9, 9))}, val="a")
    assert VOC(tmp_path, (2007, "val"))[0]["labels"].tolist() == [1]


def test_lists_of_classes_in_a_windows_code_page(tmp_path):
    root = voc_tree(tmp_path, {"a": voc_xml(("лиса", 1, 1, 9, 9))})
    for classes, page, options in (
        (["лошадь", "лиса"], "cp1251", {}),
        (["猫", "лиса"], "gbk", {"encoding": "gbk"}),
    ):
        write(root / "classes.txt", "\r\n".join(classes).encode(page))
        assert VOC(root, **options).classes == classes


def test_a_box_that_cvat_rotated_is_covered(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    xml = voc_xml(("dog", 20, 20, 40, 30)).replace("</object>", turn + "</object>")
    np.testing.assert_allclose(VOC(voc_tree(tmp_path, {"a": xml}))[0]["boxes"], [[24, 14, 35, 35]])


def test_how_an_image_is_paired(tmp_path):
    for name in ("a.jpg", "b.jpg", "b.png", "c.png", "other.jpg"):
        picture(tmp_path / name)
    for name, stated in (("a", "c.png"), ("b", "b.png"), ("c.png", ""), ("d", "C:\\x\\other.jpg")):
        write(tmp_path / f"{name}.xml", voc_xml(filename=stated))
    with pytest.raises(bf.FormatError, match=r"b\.jpg: it has no annotation file.*missing='skip'"):
        bf.open(tmp_path)
    with pytest.warns(bf.LoaderWarning, match=r"1 files have no annotation file.*b\.jpg"):
        assert names(bf.open(tmp_path, missing="skip")) == ["a.jpg", "b.png", "c.png", "other.jpg"]
    write(tmp_path / "b.xml", voc_xml())
    with pytest.raises(bf.FormatError, match=r"'b' could be any of \['b.jpg', 'b.png'\]"):
        VOC(tmp_path)


def test_an_edited_file_is_parsed_again(tmp_path):
    root = voc_tree(tmp_path, {"a": DOG})
    assert VOC(root)[0]["boxes"][0, 0] == 10
    os.utime(write(root / "Annotations/a.xml", DOG.replace("11", "21")), ns=(1, 1))
    assert VOC(root)[0]["boxes"][0, 0] == 20


def test_segmentation(tmp_path):
    indices = np.zeros((48, 64), np.uint8)
    indices[:, 10:], indices[40:] = 15, 255
    palette = Image.fromarray(indices)
    palette.putpalette(bytes(range(255, -1, -1)) * 3)
    for name in "abc":
        picture(tmp_path / f"JPEGImages/{name}.jpg")
    write(tmp_path / "SegmentationClass/a.png", encode(palette, "PNG"))
    for name, mask in (("a", indices // 15), ("b", indices[::-1]), ("c", indices[1:])):
        write(tmp_path / f"SegmentationClassAug/{name}.png", encode(mask, "PNG"))
    write(tmp_path / "ImageSets/Segmentation/train.txt", "b\na\n")
    write(tmp_path / "ImageSets/Segmentation/val.txt", "c\n")

    source = bf.open(tmp_path, splits="train")
    assert source.classes == ["background", *map(str, range(1, 16))]
    assert source.sizes.tolist() == [[48, 64]] * 2
    (batch,) = bf.Loader(source, batch_size=2)
    assert set(batch) == {"image", "mask", "key"}
    np.testing.assert_array_equal(batch["mask"], [indices[::-1], indices])
    chosen = VOC(tmp_path, "train", task="segmentation", mask_folder="SegmentationClassAug")
    np.testing.assert_array_equal(chosen[1]["mask"], indices // 15)
    with pytest.raises(bf.SampleError, match=r"c\.jpg.*64x48.*c\.png is 64x47"):
        VOC(tmp_path, "val", task="segmentation")[0]


def masks_in(root, **masks):
    """The first mask is the split train, and the second val."""
    for (name, mask), split in zip(masks.items(), ("train", "val"), strict=False):
        picture(root / f"JPEGImages/{name}.jpg")
        write(root / f"SegmentationClass/{name}.png", encode(mask, "PNG"))
        write(root / f"ImageSets/Segmentation/{split}.txt", name)
    return root


def bands(*values):
    """A mask of 64x48 with each value or colour in equally many rows."""
    return np.repeat(np.uint8(values), 48 // len(values), axis=0)[:, None].repeat(64, axis=1)


@pytest.mark.parametrize("ids", [("tile0", "tile1"), ("000001", "000002")])
def test_home_made_masks_do_not_get_pascals_names(tmp_path, ids):
    masks = dict(zip(ids, (bands(0, 1, 255), bands(0, 3)), strict=True))
    masks_in(tmp_path / "VOCdevkit/VOC2007", **masks)
    for split in ("train", "val"):
        assert bf.open(tmp_path, split=split).classes == ["background", "1", "2", "3"]


def test_pascals_own_masks_keep_its_names_and_its_ignored_pixels(tmp_path):
    source = bf.open(masks_in(tmp_path / "VOC2012", **{"2007_000033": bands(0, 255)}))
    assert source.classes == ["background", *RECORDED["classes"]]
    np.testing.assert_array_equal(source[0]["mask"], bands(0, 255))


@pytest.mark.parametrize(("other", "white"), [((0,), 1), ((0, 255), 1), ((0, 2), 255)])
def test_masks_of_0_and_255_are_two_classes_if_all_splits_agree(tmp_path, other, white):
    masks_in(tmp_path, a=bands(*other), b=bands(0, 255))
    source = bf.open(tmp_path, split="val")
    np.testing.assert_array_equal(source[0]["mask"], bands(0, white))
    assert len(source.classes) == (2 if white == 1 else 3)
    stored = bf.open(tmp_path, split="val", binary=False)
    np.testing.assert_array_equal(stored[0]["mask"], bands(0, 255))


@pytest.mark.parametrize("background", ["background:0,0,0::\n", ""])
def test_colours_become_classes_by_the_label_map(tmp_path, background):
    masks_in(tmp_path, a=bands((9, 80, 7), (0, 0, 0), (200, 1, 1)))
    write(tmp_path / "labelmap.txt", f"# label:color\nfig:9,80,7::\n{background}pear:200,1,1::")
    source = bf.open(tmp_path)
    assert source.classes == ["background", "fig", "pear"]
    np.testing.assert_array_equal(source[0]["mask"], bands(1, 0, 2))
    chosen = bf.open(tmp_path, classes=["background", "pear", "fig"])
    np.testing.assert_array_equal(chosen[0]["mask"], bands(2, 0, 1))


@pytest.mark.parametrize("size", [(48, 64), (64, 48)])
def test_a_mask_says_which_way_up_its_photo_was_labelled(tmp_path, size):
    masks_in(tmp_path, a=np.full(size, 2, np.uint8))
    picture(tmp_path / "JPEGImages/a.jpg", orientation=6)
    source = bf.open(tmp_path)
    assert source.sizes.tolist() == [list(size)]
    for keys in (("image", "mask"), ("image",)):
        (batch,) = bf.Loader(source, keys=keys)
        assert {field.shape[1:3] for field in batch} == {size}
