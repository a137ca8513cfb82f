import numpy as np
import pytest
from support.annotations import names, picture, write

import batchfeed as bf

# Two foxes in a.jpg, and an owl in b.jpg. Images are 64x48.
ROWS = [("a", "fox", 8, 6, 24, 12), ("b", "owl", 16, 12, 32, 36), ("a", "fox", 32, 24, 48, 36)]
USUAL = "filename,width,height,class,xmin,ymin,xmax,ymax", "{n}.jpg,64,48,{c},{x},{y},{r},{b}"


def table(path, header, form, rows=ROWS, images=None):
    lines = [header]
    for n, c, x, y, r, b in rows:
        picture((images or path.parent) / f"{n}.jpg")
        fractions = [x / 64, r / 64, y / 48, b / 48]
        centre = {"cx": (x + r) / 2, "cy": (y + b) / 2}
        lines.append(
            form.format(*fractions, n=n, c=c, x=x, y=y, r=r, b=b, w=r - x, h=b - y, **centre)
        )
    return write(path, "\n".join(lines).lstrip())


@pytest.mark.parametrize(
    ("header", "form"),
    [
        USUAL,
        ("", "{n}.jpg,{x},{y},{r},{b},{c}"),
        ("Boxes\n\nImage;Label;X1;Y1;X2;Y2", "C:\\photos\\{n}.jpg;{c};{x},0;{y};{r};{b}\n;;;;;"),
        (
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
            "{c},{x},{y},{w},{h},{n}.jpg,64,48",
        ),
        ("image_id,x,y,width,height,class_id,class_name", "{n},{x},{y},{w},{h},7,{c}"),
        ("file,class,x_center,y_center,w,h", "{n}.jpg,{c},{cx},{cy},{w},{h}"),
        ("image_id,width,height,bbox,label", '{n},64,48,"[{x}, {y}, {w}, {h}]",{c}'),
        ("ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax", "{n},xclick,{c},1,{},{},{},{}"),
    ],
)
def test_tables_as_tools_and_people_write_them(tmp_path, header, form):
    path = table(tmp_path / "labels.csv", header, form)
    for source in (bf.open(path), bf.open(tmp_path)):
        assert (names(source), source.classes) == (["a.jpg", "b.jpg"], ["fox", "owl"])
        assert source[0]["boxes"].tolist() == [[8, 6, 24, 12], [32, 24, 48, 36]]
        assert (source[1]["labels"].tolist(), np.shape(source[1]["image"])) == ([1], (48, 64, 3))


@pytest.mark.parametrize(
    ("file", "images"), [("{}/_annotations.csv", "{}"), ("{}-annotations-bbox.csv", "{}")]
)
def test_splits_share_their_classes(tmp_path, file, images):
    for split, rows in (("train", ROWS[:1]), ("validation", ROWS[1:2])):
        table(tmp_path / file.format(split), *USUAL, rows, tmp_path / images.format(split))
    assert (names(bf.open(tmp_path)), bf.open(tmp_path).classes) == (["a.jpg"], ["fox", "owl"])
    for source in (bf.open(tmp_path, split="val"), bf.open(tmp_path / file.format("validation"))):
        assert (source[0]["labels"].tolist(), source[0]["label"]) == ([1], 1)


def test_crowds_numbered_classes_and_images_without_boxes(tmp_path):
    picture(tmp_path / "a.jpg")
    picture(tmp_path / "b.jpg")
    text = "file,x1,y1,x2,y2,class,IsGroupOf\nb.jpg,,,,,,\na.jpg,1,2,3,4,10,1\na.jpg,1,2,3,4,2.0,0"
    source = bf.open(write(tmp_path / "t.csv", text))
    assert (source[0]["boxes"].shape, len(source.classes)) == ((0, 4), 11)
    assert (source[1]["labels"].tolist(), source[1]["crowd"].tolist()) == ([10, 2], [True, False])


def test_an_ambiguous_box_asks_for_its_format(tmp_path):
    path = table(tmp_path / "t.csv", "file,bbox", "{n}.jpg,{x} {y} {r} {b}")
    with pytest.raises(bf.FormatError, match="box_format='xyxy'"):
        bf.open(path)
    source = bf.open(path, box_format="xyxy")
    assert (source.classes, source[1]["boxes"].tolist()) == (["object"], [[16, 12, 32, 36]])


def test_an_unusual_column_of_classes_is_not_overlooked(tmp_path):
    path = table(tmp_path / "t.csv", "file,x1,y1,x2,y2,phase", "{n}.jpg,{x},{y},{r},{b},{c}")
    with pytest.raises(bf.FormatError, match=r"\['phase'\] as class_column"):
        bf.open(path)
    assert bf.open(path, class_column="phase").classes == ["fox", "owl"]
    assert bf.open(path, class_column=False).classes == ["object"]


def test_every_bad_row_is_named(tmp_path):
    text = "file;x1;y1;x2;y2;class\na.jpg;1;2;1,024;4;fox\na.jpg;1;2;3;4;\n;1;2;3;4;fox"
    with pytest.raises(bf.FormatError, match=r"t\.csv, line 2: a box must be a number") as caught:
        bf.open(write(tmp_path / "t.csv", text))
    assert [fault.place for fault in caught.value.faults] == ["line 2", "line 3", "line 4"]


def test_whole_paths_in_several_folders(tmp_path):
    paths = [str(picture(tmp_path / folder / "a.jpg")) for folder in ("north", "south")]
    source = bf.open(write(tmp_path / "t.csv", "".join(f"{path},1,2,3,4,fox\n" for path in paths)))
    assert [sample["key"] for sample in source] == paths


def test_a_column_of_splits_keeps_test_images_out_of_training(tmp_path):
    path = table(tmp_path / "t.csv", USUAL[0] + ",set", USUAL[1] + ",{c}!")
    write(path, text := path.read_text().replace("fox!", "TRAIN").replace("owl!", "Test"))
    for place in (path, tmp_path):
        train, test = bf.open(place), bf.open(place, split="test")
        assert (names(train), names(test)) == (["a.jpg"], ["b.jpg"])
        assert (test[0]["boxes"].tolist(), test[0]["labels"].tolist()) == ([[16, 12, 32, 36]], [1])
    assert names(bf.sources.BoxTable(path)) == ["a.jpg", "b.jpg"]
    with pytest.raises(bf.FormatError, match=r"line 4: a\.jpg is in the split 'TRAIN' here"):
        bf.open(write(path, text.replace("TRAIN", "val", 1)))
