import csv
import gzip
import itertools

import numpy as np
import pytest
from PIL import Image

import batchfeed as bf

MASK = np.array([[0, 1, 1], [1, 1, 0]])


def slow_runs(mask, order):
    pixels = (mask if order == "rows" else mask.T).ravel().tolist()
    words, start = [], 1
    for value, group in itertools.groupby(pixels, bool):
        length = len(list(group))
        words += [start, length] * value
        start += length
    return " ".join(map(str, words))


def test_both_orders_by_hand():
    assert bf.rle.encode(MASK, order="rows") == "2 4"
    assert bf.rle.encode(MASK, order="columns") == "2 4"
    assert bf.rle.encode(MASK[::-1], order="rows") == "1 2 5 2"
    assert bf.rle.encode(MASK[::-1], order="columns") == "1 1 3 2 6 1"
    assert bf.rle.decode("1 2", (2, 3), order="rows").tolist() == [[1, 1, 0], [0, 0, 0]]
    assert bf.rle.decode("1 2", (2, 3), order="columns").tolist() == [[1, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("order", ["rows", "columns"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (7, 12), (12, 7)])
def test_any_mask_in_any_memory_layout_round_trips(shape, order):
    rng = np.random.default_rng(0)
    for share in (0, 0.1, 0.5, 0.9, 1):
        mask = rng.random(shape) < share
        text = slow_runs(mask, order)
        strided = np.repeat(mask, 2, axis=1)[:, ::2]
        forms = [mask, np.asfortranarray(mask), strided, mask * 255, mask * 1.0, mask.tolist()]
        for form in [*forms, mask[None], mask[..., None]]:
            assert bf.rle.encode(form, order=order) == text
        decoded = bf.rle.decode(text, shape, order=order)
        assert decoded.dtype == np.uint8 and np.array_equal(decoded, mask)


@pytest.mark.parametrize("order", ["rows", "columns"])
def test_a_mask_of_several_blocks(order):
    mask = np.random.default_rng(0).integers(0, 3, (401, 523))
    assert bf.rle.encode(mask, order=order) == slow_runs(mask, order)


def test_the_tgs_rows_round_trip(data):
    with open(data / "tgs_salt/train.csv") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 12
    for row in rows:
        mask = np.asarray(Image.open(data / f"tgs_salt/train/masks/{row['id']}.png"))
        assert bf.rle.encode(mask, order="columns") == row["rle_mask"]
        assert np.array_equal(bf.rle.decode(row["rle_mask"], (101, 101), order="columns"), mask > 0)


def test_the_order_must_be_given():
    with pytest.raises(TypeError, match="order"):
        bf.rle.encode(MASK)
    with pytest.raises(ValueError, match="'rows', 'columns'"):
        bf.rle.decode("", (2, 2), order="F")


@pytest.mark.parametrize("text", ["", "  ", None, float("nan")])
def test_empty_cells_are_empty_masks(text):
    assert bf.rle.decode(text, (1, 2), order="rows").tolist() == [[0, 0]]


def test_runs_may_touch_and_come_in_any_order():
    assert bf.rle.decode(" 4 1\t1 2  3 1\n", (1, 5), order="rows").tolist() == [[1, 1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3", "3 numbers"),
        ("0 2", "counted from 1"),
        ("1 3 2 1", "at 1 and at 2 overlap"),
        ("5 3", "reach pixel 7"),
        ("1 -2", "whole numbers"),
        ("1.5 2", "whole numbers"),
        ("1 " + "9" * 30, "too large"),
    ],
)
def test_bad_runs_are_refused(text, message):
    with pytest.raises(bf.FormatError, match=message):
        bf.rle.decode(text, (2, 3), order="rows")


@pytest.mark.parametrize("mask", [[[0.2, 0.9]], [[np.nan]], [1, 0], np.zeros((2, 2, 3))])
def test_what_is_no_mask_is_refused(mask):
    with pytest.raises(ValueError, match="mask"):
        bf.rle.encode(mask, order="rows")


@pytest.mark.parametrize(("name", "opener"), [("s.csv", open), ("s.csv.gz", gzip.open)])
def test_a_submission(tmp_path, name, opener):
    masks = iter([("a.jpg", MASK[::-1]), ('b,"1"', MASK * 0), (np.int64(7), MASK)])
    assert bf.rle.write_submission(tmp_path / name, masks, "rows", header=("id", "rle")) == 3
    with opener(tmp_path / name, "rb") as file:
        assert file.read() == b'id,rle\na.jpg,1 2 5 2\n"b,""1""",\n7,2 4\n'


def test_ids_stay_text_in_one_row(tmp_path):
    path, ids = tmp_path / "s.csv", ["c\rd", "e\nf", "g\r\n", "a=b", -3]
    bf.rle.write_submission(path, [(name, MASK) for name in ids], "rows")
    with open(path, newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["img", *map(str, ids)]
    for formula in ("=1+1", "@SUM(A1)", "-2+3", "\t+A1"):
        with pytest.raises(ValueError, match="as a formula; pass allow_formulas=True"):
            bf.rle.write_submission(path, [(formula, MASK)], "rows")
    bf.rle.write_submission(path, [("-x", MASK)], "rows", allow_formulas=True)
    assert path.read_text() == "img,rle_mask\n-x,2 4\n"


def test_a_failed_submission_leaves_the_old_one(tmp_path):
    (tmp_path / "s.csv").write_text("old")
    with pytest.raises(ValueError, match=r"mask of 'b'.*threshold"):
        bf.rle.write_submission(tmp_path / "s.csv", [("a", MASK), ("b", MASK / 2)], order="rows")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(ValueError, match="not a regular file"):
        bf.rle.write_submission(tmp_path, [], order="rows")
