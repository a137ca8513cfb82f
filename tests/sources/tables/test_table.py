import os
import pickle
import re

import numpy as np
import pytest
from PIL import Image

import batchfeed as bf
from batchfeed.sources import Table


def table(root, text, files=("a.jpg", "b.jpg", "c.jpg"), size=(2, 3), **options):
    for name in files:
        (root / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size[::-1]).save(root / "train" / name)
    (root / "train.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Table(root / "train.csv", root / "train", **options)


def stems(source):
    return [os.path.basename(sample["key"])[:-4] for sample in source]


def labelled(source):
    return list(zip(stems(source), (source.classes[s["label"]] for s in source), strict=True))


PLAIN = "id,breed\nb,collie\na,bichón\nc,collie\n"
SAVED = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs in UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "byte order mark": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "old Mac": PLAIN.replace("\n", "\r").rstrip(),
    "sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "titles": "Dogs, second batch\nmade in May,\n,\n" + PLAIN,
    "empty rows and columns": ",id,breed,,\n,,,,\n,b,collie,,\n\n,a,bichón,,\n,c,collie,,\n",
    "quoted": '"id", "breed"\n"b" , "collie"\n"a","bichón"\n"c",collie\xa0\n',
    "row numbers": ",id,breed\n0,b,collie\n1,a,bichón\n2,c,collie\n",
    "no header": PLAIN.partition("\n")[2],
    "odd header": PLAIN.replace("id,", "Bild,"),
    "swapped": "Class,File Name\ncollie,b.jpg\nbichón,A.JPG\ncollie,c.jpg\n",
    "paths": "path,label\ntrain/b.jpg,collie\ntrain\\a.jpg,bichón\n./c.jpg,collie\n",
    "notes": 'id,note,label\nb,"a ""good"",\ndog",collie\na,5" tall,bichón\nc,,collie\n',
    "remarks": "id,breed,Remarks\nb,collie,blurred\na,bichón\nc,collie\n",
    "joined": PLAIN.replace("c,", "id,breed\nc,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_is_read_however_it_was_saved(tmp_path, form):
    source = table(tmp_path, SAVED[form])
    assert labelled(source) == [("b", "collie"), ("a", "bichón"), ("c", "collie")]
    assert source.labels.tolist() == [1, 0, 1]


def test_numbers_are_kept_as_labels_and_found_as_ids(tmp_path):
    text = "id;label\n1,0;10\n2;2,00E+00\n010;1\n"
    source = table(tmp_path, text, ["001.png", "002.png", "010.png"])
    assert stems(source) == ["001", "002", "010"]
    (batch,) = bf.Loader(source, batch_size=3)
    assert batch["label"].tolist() == [10, 2, 1] and len(source.classes) == 11


def test_classes_set_the_numbers(tmp_path):
    assert table(tmp_path, PLAIN, classes=["pug", "collie", "bichón"]).labels.tolist() == [1, 2, 1]
    assert table(tmp_path, "id,y\na,1\nb,0\n", classes=["no", "yes"]).labels.tolist() == [1, 0]
    assert table(tmp_path, "id,y\na,7\nb,5\n", classes=["5", "7"]).labels.tolist() == [1, 0]
    with pytest.raises(bf.FormatError, match="line 3: the label 'bichón' is none of the 1"):
        table(tmp_path, PLAIN, classes=["collie"])


def test_columns_are_named_where_several_fit(tmp_path):
    text = "left,right,fold,breed\na,b,1,pug\nb,c,0,collie\n"
    with pytest.raises(ValueError, match=r"could be the image \('left', 'right'\)"):
        table(tmp_path, text)
    with pytest.raises(ValueError, match=r"could be the label.*label=False"):
        table(tmp_path, text, image="right")
    with pytest.raises(ValueError, match=r"label='kind' must name one column.*'breed'"):
        table(tmp_path, text, image="right", label="kind")
    source = table(tmp_path, text, image="Right", label=3)
    assert labelled(source) == [("b", "pug"), ("c", "collie")]
    assert source.column("fold") == ["1", "0"]
    assert set(table(tmp_path, text, image=0, label=False)[0]) == {"image", "key"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,1\nb,\n", "line 3: there is no label"),
        ("id,label\na,1\nb,N/A\n", "line 3: the label 'N/A' is not a whole number"),
        ("id;label\na;1,000\n", "line 2: the label '1,000' is not a whole number"),
        ("id,target\na,1\nb,16 0\n", "line 3: the label '16 0' is not a whole number"),
        ("id,y\na,a_m.png\n", "give a column of masks as `mask`"),
        ("id,label\na,1\nb,1,2\n", "line 3: 3 cells, but the header has 2"),
        ('id,label\na,"1\nb,2\n', "line 2: a cell's quotation marks"),
        ("id,label\n", "no rows"),
        ("", "no rows"),
        (b"PK\3\4\0\0", "save or unpack it as CSV"),
        ("id,rle\na,1 2\nb,1 2 4\n", "line 3: runs are pairs"),
        ("id,class,rle\na,1,1 2\na,2,4 1\n", "line 3: a.jpg has another label in line 2"),
    ],
)
def test_bad_tables_are_refused_with_their_line(tmp_path, text, message):
    with pytest.raises(bf.FormatError, match=message) as caught:
        table(tmp_path, text, order="rows")
    assert str(tmp_path / "train.csv") in str(caught.value)


@pytest.mark.parametrize("header", ["id,label\n", "Bild,Tier\n", ""])
def test_a_first_row_without_its_image_is_not_taken_for_a_header(tmp_path, header):
    text = header + "x,cat\na,dog\nb,cat\n"
    with pytest.raises(FileNotFoundError, match=r"no image 'x' .* 1 of 3 rows"):
        table(tmp_path, text)
    with pytest.warns(bf.LoaderWarning, match="1 of 3 rows have none and are left out"):
        assert labelled(table(tmp_path, text, missing="skip")) == [("a", "dog"), ("b", "cat")]


def test_an_id_must_fit_one_file(tmp_path):
    source = table(tmp_path, "id\na\n", ["images/a.png", "masks/a.png"])
    assert source.key(0).endswith("images/a.png")
    with pytest.raises(bf.FormatError, match=r"line 2: 'a' fits several files.*more/a\.png"):
        table(tmp_path, "id\na\n", ["more/a.png"])
    with pytest.raises(FileNotFoundError, match="no column"):
        table(tmp_path, "id\ntest/a.png\n", [])


def test_labels_that_differ_in_their_case_need_a_choice(tmp_path):
    text = "id,label\na,Cat\nb,cat\n"
    with pytest.raises(bf.FormatError, match=r"line 3: the label 'cat' is almost 'Cat'.*`classes`"):
        table(tmp_path, text)
    assert table(tmp_path, text, classes=["dog", "cat"]).labels.tolist() == [1, 1]
    assert table(tmp_path, text, classes=["cat", "Cat"]).labels.tolist() == [1, 0]


def test_an_image_with_two_labels_needs_a_choice(tmp_path):
    text = "id,label\na,cat\nb,dog\na,dog\n"
    with pytest.raises(bf.FormatError, match=r"line 4: a.jpg has another label in line 2.*tags="):
        table(tmp_path, text)
    assert table(tmp_path, text, tags="|").labels.tolist() == [[1, 1], [0, 1]]
    assert stems(table(tmp_path, "id,label\na,cat\na,cat\n")) == ["a", "a"]


@pytest.mark.parametrize("mark", [" ", "|", ","])
def test_tags_give_a_multi_hot_label(tmp_path, mark):
    text = "id;labels\na;rust scab\nb;rot\nc;rot rust\n".replace(" ", mark)
    with pytest.raises(bf.FormatError, match=re.escape(f"tags={mark!r}") + ".*tags=False"):
        table(tmp_path, text)
    assert len(table(tmp_path, text, tags=False).classes) == 3
    source = table(tmp_path, text, tags=mark)
    (batch,) = bf.Loader(source, batch_size=3)
    assert (source.classes, batch["label"].dtype) == (["rot", "rust", "scab"], np.float32)
    assert batch["label"].tolist() == [[0, 1, 1], [1, 0, 0], [1, 1, 0]]


def test_numbered_tags_keep_their_numbers_and_a_row_may_have_none(tmp_path):
    source = table(tmp_path, "id,target\na,3 0\nb,\nc,1\n", tags=" ")
    assert source.labels.tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    "names",
    [
        ["golden retriever", "labrador retriever", "pug"],
        ["dog", "hot dog", "not hot dog"],
        ["mask", "no mask", "bad mask"],
        ["apple", "apple pie", "red apple"],
        ['"tench, Tinca tinca"', "tiger", "tiger shark"],
    ],
)
def test_names_of_several_words_are_classes(tmp_path, names):
    text = "id,label\n" + "".join(map("{},{}\n".format, "abc", names))
    assert table(tmp_path, text).classes == sorted(name.strip('"') for name in names)


def test_several_columns_give_numbers(tmp_path):
    text = "id;age;ill\na;1,5;True\nb;-2e1;0\n"
    source = table(tmp_path, text, label=["ill", "age"])
    assert (source.labels.tolist(), source.classes) == ([[1, 1.5], [0, -20]], ["ill", "age"])
    with pytest.raises(bf.FormatError, match="line 2: '1,500' under 'age' is not a plain number"):
        table(tmp_path, text.replace("1,5", "1,500"), label=["age"])


@pytest.mark.parametrize("library", [None, "pandas", "pyarrow"])
def test_a_data_frame_is_a_table(tmp_path, library):
    expected = labelled(table(tmp_path, PLAIN))
    frame = {"id": list("bac"), "breed": ["collie", "bichón", "collie"], "note": [None, "x", None]}
    if library:
        module = pytest.importorskip(library)
        frame = (module.DataFrame if library == "pandas" else module.table)(frame)
    source = Table(frame, tmp_path / "train")
    assert (labelled(source), source.column("note")) == (expected, ["", "x", ""])
    with pytest.raises(TypeError, match="needs `root`"):
        Table(frame)


def test_a_data_frame_with_lists_or_gaps(tmp_path):
    table(tmp_path, PLAIN)
    source = Table({"id": ["a", "b"], "label": [["x y", "z"], []]}, tmp_path)
    assert (source.classes, source.labels.tolist()) == (["x y", "z"], [[1, 1], [0, 0]])
    with pytest.raises(bf.FormatError, match="data frame, row 1: there is no label"):
        Table({"id": ["a", "b"], "label": [1.0, np.nan]}, tmp_path)


@pytest.mark.parametrize("header", ["id,label\n", ""])
@pytest.mark.parametrize("names", [["ant", "bee", "cat"], ["0", "1", "2"]])
def test_the_tables_of_a_set_share_their_labels(tmp_path, header, names):
    train = header + "".join(map("{},{}\n".format, "abc", names))
    (tmp_path / "val.csv").write_text(f"{header}c,{names[1]}\n")
    (tmp_path / "test.csv").write_text("id\na\n")
    assert table(tmp_path, train).classes == names
    val = Table(tmp_path / "val.csv", tmp_path / "train")
    assert (val.classes, val.labels.tolist()) == (names, [1])


def test_a_mask_that_excel_cut_off_is_refused(tmp_path):
    runs = " ".join(f"{start} 1" for start in range(100001, 160000, 2))
    cut = "id,rle\na," + ("7 1 11 1 " + runs)[:32767] + "\n"
    with pytest.raises(bf.FormatError, match="line 2: the mask has 32767 characters"):
        table(tmp_path, cut, order="rows")


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_runs_fit_a_photo_on_its_side(tmp_path, drawn_upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "train").mkdir()
    Image.new("RGB", (70, 40)).save(tmp_path / "train/a.jpg", exif=exif)
    mask = np.zeros((70, 40) if drawn_upright else (40, 70), np.uint8)
    mask[5:30, 8:20] = 1
    source = table(tmp_path, f"id,rle\na,{bf.rle.encode(mask, 'rows')}\n", [], order="rows")
    assert np.array_equal(source[0]["mask"], mask)
    (((images,),), sizes) = bf.Loader(source, keys=("image",)), source.sizes
    assert images.shape[1:3] == tuple(sizes[0]) == mask.shape


def test_masks_in_both_orders_and_joined_by_image(tmp_path):
    text = "ImageId,EncodedPixels\na.jpg,1 2\nb.jpg,\na.jpg,2 1 6 1\nc.jpg,NaN\n"
    empty = [[0, 0, 0], [0, 0, 0]]
    for order, first in {"rows": [[1, 1, 0], [0, 0, 1]], "columns": [[1, 0, 0], [1, 0, 1]]}.items():
        source = pickle.loads(pickle.dumps(table(tmp_path, text, order=order)))
        assert not hasattr(source, "labels")
        for keys in (("mask",), ("mask", "image")):
            ((masks, *_),) = bf.Loader(source, batch_size=3, keys=keys)
            assert masks.tolist() == [first, empty, empty] and masks.dtype == np.int64


def test_runs_beyond_the_image_name_the_image_and_the_line(tmp_path):
    with pytest.raises(bf.SampleError, match=r"b\.jpg.*train\.csv, line 3: the runs reach pixel 7"):
        list(bf.Loader(table(tmp_path, "id,rle\na,1 1\nb,6 2\n", order="rows")))


def test_a_mask_longer_than_the_csv_module_allows(tmp_path):
    runs = " ".join(f"{start} 1" for start in range(1, 90000, 2))
    source = table(tmp_path, f'id,rle\na,"{runs}"\n', ["a.jpg"], (300, 300), order="rows")
    assert np.array_equal(source[0]["mask"], np.tile([1, 0], (300, 150)))


@pytest.mark.parametrize("order", ["rows", "columns"])
@pytest.mark.parametrize("size", [(60, 90), (90, 60), (64, 64), (64, 66), (50, 100), (40, 400)])
def test_the_order_is_found_only_where_the_runs_show_it(tmp_path, size, order):
    y, x = np.mgrid[: size[0], : size[1]]
    shapes = [(y - 20) ** 2 + (x - 30) ** 2 < 300, abs(y - x) < 6, (y > 9) & (y < 30), x > 20]
    found = []
    for shape in shapes:
        text = f"id,rle\na,{bf.rle.encode(shape, order=order)}\n"
        try:
            source = table(tmp_path, text, ["a.jpg"], size)
        except ValueError as error:
            assert "pass order=" in str(error)
        else:
            assert np.array_equal(source[0]["mask"], shape)
            found.append(source.order)
    if abs(size[0] - size[1]) < 8:
        assert not found
    elif max(size) % min(size):
        assert len(found) >= 2


def test_open_takes_a_table_or_its_folder(tmp_path):
    expected = labelled(table(tmp_path, PLAIN))
    (tmp_path / "test").mkdir()
    Image.new("RGB", (2, 2)).save(tmp_path / "test/a.jpg")
    (tmp_path / "sample_submission.csv").write_text("id,breed\na,collie\n")
    assert labelled(bf.open(tmp_path / "train.csv")) == labelled(bf.open(tmp_path)) == expected


@pytest.mark.parametrize(
    "text", ["step,loss\n1,0.5\n", "", "a,b\n1,2,3\n4,5\n", "\0\0", "id\nid\n"]
)
def test_open_ignores_a_table_about_something_else(tmp_path, text):
    Image.new("RGB", (2, 2)).save(tmp_path / "x.jpg")
    (tmp_path / "log.csv").write_text(text)
    assert isinstance(bf.open(tmp_path), bf.sources.Images)


def test_tgs_salt(data):
    with pytest.raises(ValueError, match="pass order="):
        bf.open(data / "tgs_salt/train.csv")
    source = bf.open(data / "tgs_salt/train.csv", order="columns")
    assert len(source) == 12
    for sample in source:
        stored = Image.open(sample["key"].replace("/images/", "/masks/"))
        assert np.array_equal(sample["mask"], np.asarray(stored) > 0)


@pytest.mark.parametrize("order", ["rows", "columns"])
def test_carvana_shows_its_order(data, tmp_path, order):
    pairs = [(s["key"], np.asarray(s["mask"])) for s in bf.open(data / "carvana")]
    bf.rle.write_submission(tmp_path / "masks.csv", pairs, order=order)
    source = Table(tmp_path / "masks.csv", data / "carvana/train")
    assert source.order == order
    assert np.array_equal(source[1]["mask"], pairs[1][1])


@pytest.mark.parametrize("cell", ["#DIV/0!", "#NAME?", "inf", "-Infinity"])
def test_a_failed_formula_does_not_turn_numbers_into_names(tmp_path, cell):
    with pytest.raises(bf.FormatError, match=r"line 3: the label .* is not a whole number"):
        table(tmp_path, f"id,label\na,2\nb,{cell}\nc,10\n")


def test_a_word_among_numbers_needs_a_choice(tmp_path):
    text = "id,label\na,2\nb,about 3\nc,10\n"
    with pytest.raises(bf.FormatError, match="line 3: the label 'about 3' is no number"):
        table(tmp_path, text)
    assert table(tmp_path, text, classes=["about 3", "2", "10"]).labels.tolist() == [1, 0, 2]


@pytest.mark.parametrize("classes", [None, ["bicho\u0301n", "collie"]])
def test_an_accent_is_the_same_however_it_is_encoded(tmp_path, classes):
    source = table(tmp_path, "id,breed\na,bich\xf3n\nb,collie\nc,bicho\u0301n\n", classes=classes)
    assert source.labels.tolist() == [0, 1, 0]


def test_a_word_in_another_split_leaves_numbers_their_values(tmp_path):
    (tmp_path / "val.csv").write_text("id,label\na,2\nb,unsure\n")
    assert table(tmp_path, "id,label\na,2\nb,10\n").labels.tolist() == [2, 10]
    with pytest.raises(bf.FormatError, match=r"val\.csv, line 3: the label 'unsure' is no number"):
        Table(tmp_path / "val.csv", tmp_path / "train")


@pytest.mark.parametrize(
    "text",
    [
        "image,label\nhttp://127.0.0.1/a,0\nhttp://127.0.0.1/b,1\n",
        "link,label\nx,0\ny,1\n",
        "id,breed\nx,0\ny,1\n",
        "x.jpg,0\ny.jpg,1\n",
    ],
)
def test_labels_are_not_taken_for_the_names_of_numbered_files(tmp_path, text):
    with pytest.raises(FileNotFoundError, match=r"no column .* names the images.*`root`"):
        table(tmp_path, text, ["0.jpg", "1.jpg"])


@pytest.mark.parametrize("cells", [("rot,rust", "scab"), ("['rot', 'rust']", "['scab']")])
def test_lists_in_cells_are_no_classes(tmp_path, cells):
    text = 'id,label\na,"{}"\nb,"{}"\n'.format(*cells)
    with pytest.raises(bf.FormatError, match="tags=','"):
        table(tmp_path, text)
    source = table(tmp_path, text, tags=",")
    assert source.classes == ["rot", "rust", "scab"]
    assert source.labels.tolist() == [[1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "text", ["id,age\na,0.5\nb,-12\nc,1e-3\n", "id;age\na;0,5\nb;-12\nc;0,001\n"]
)
def test_fractions_are_float_labels(tmp_path, text):
    source = table(tmp_path, text)
    assert source.labels.tolist() == np.float32([0.5, -12, 0.001]).tolist()
    assert source.labels.dtype == np.float32 and not hasattr(source, "classes")
    (tmp_path / "val.csv").write_text("id,age\na,3\n")
    assert Table(tmp_path / "val.csv", tmp_path / "train").labels.dtype == np.float32


def test_a_comma_between_classes_is_not_taken_for_a_decimal_one(tmp_path):
    text = "id;label\na;1,2\nb;2\n"
    with pytest.raises(bf.FormatError, match=r"line 2: .*tags=','.*tags=False for a number"):
        table(tmp_path, text)
    assert table(tmp_path, text, tags=",").labels.tolist() == [[0, 1, 1], [0, 0, 1]]
    assert table(tmp_path, text, tags=False).labels.tolist() == pytest.approx([1.2, 2])


@pytest.mark.parametrize("cell", ["(3)", "about 3", "1.200", "NaN", "1e99"])
def test_an_odd_cell_does_not_turn_fractions_into_classes(tmp_path, cell):
    with pytest.raises(bf.FormatError, match=rf"line 3: '{re.escape(cell)}' under 'age' is not"):
        table(tmp_path, f"id;age\na;0,5\nb;{cell}\nc;31,25\n")
