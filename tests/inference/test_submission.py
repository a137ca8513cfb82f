import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import batchfeed as bf
from batchfeed.inference import predict, write_submission

SCORES = np.float32([[0.1, 0.7, 0.6], [0.25, 1e-7, 0.3]])
CLASSES = ["pug", "collie", "akita"]


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """A table of the images 007, which is all 7, and 003. Training images have the same names."""
    monkeypatch.chdir(tmp_path)

    def table(text, ids=("007", "003"), **options):
        for folder in ("train", "test"):
            Path(folder).mkdir(exist_ok=True)
            for name, level in zip(ids, (7, 3), strict=True):
                Image.new("L", (4, 4), level * (folder == "test")).save(f"{folder}/{name}.png")
        Path("sample_submission.csv").write_text(text)
        return bf.sources.Table("sample_submission.csv", **options)

    return table


def written(table, predictions, **options):
    assert write_submission("out.csv", table, predictions, **options) == len(table)
    with open("out.csv", newline="") as file:
        return [",".join(row) for row in csv.reader(file)]


def test_each_column_gets_the_score_of_its_name(sample):
    table = sample("id,akita,collie,pug\n007,0.5,0.5,0.5\n003,0.5,0.5,0.5\n")
    assert table.labels.tolist() == [[0.5] * 3] * 2
    expected = ["id,akita,collie,pug", "007,0.6,0.7,0.1", "003,0.3,1e-07,0.25"]
    assert written(table, SCORES, classes=CLASSES) == expected


def test_one_column_gets_a_name_tags_or_a_number(sample):
    table = sample("image,labels\n007.png,pug\n003.png,pug\n")
    assert written(table, SCORES, classes=CLASSES)[1:] == ["007.png,collie", "003.png,akita"]
    assert written(table, [2, 0], classes=CLASSES)[1:] == ["007.png,akita", "003.png,pug"]
    tags = {"classes": CLASSES, "tags": " "}
    assert written(table, SCORES, **tags) == ["image,labels", "007.png,collie akita", "003.png,"]
    assert written(table, SCORES, **tags, threshold=[0.2, 1, 1])[1:] == ["007.png,", "003.png,pug"]
    assert written(table, [-2.5e-9, 3.0])[1:] == ["007.png,-2.5e-09", "003.png,3.0"]


@pytest.mark.parametrize("keys", [None, ("image",)])
def test_predictions_in_any_order_are_written_in_the_tables(sample, keys):
    table = sample("id,target\n007,0.5\n003,0.5\n")
    results = list(predict(bf.Loader(table, keys=keys), lambda images: images[:, 0, 0, 0]))
    assert written(table, results[::-1]) == ["id,target", "007,7", "003,3"]
    with pytest.raises(ValueError, match=r"1 of 2 samples have no prediction \(.*003\.png"):
        written(table, results[:1])


def test_placeholder_masks_are_not_read(sample):
    table = sample("img,rle_mask\n007,1 1\n003,1 1\n")
    assert (table.ids, table.header, [*table[0]]) == (
        ["007", "003"],
        ["img", "rle_mask"],
        ["image", "key"],
    )


def test_text_that_a_spreadsheet_would_run_is_refused_or_kept_exactly(sample):
    table = sample("id,label\n-Ab3,0\nb,0\n", ids=("-Ab3", "b"))
    with pytest.raises(ValueError, match=r"'-Ab3' as a formula; pass allow_formulas=True"):
        written(table, [1, 2])
    assert not Path("out.csv").exists()
    assert written(table, ["=x", "y"], allow_formulas=True)[1:] == ["-Ab3,=x", "b,y"]


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        (SCORES, {}, "3 values, but the columns are 1.*pass `classes`"),
        (SCORES - 0.5, {"classes": CLASSES, "tags": " "}, "threshold=0 for logits"),
        (SCORES[:1], {}, "needs 2 predictions, not 1"),
        ([0.5, np.nan], {}, r"003\.png is NaN"),
        (SCORES, {"classes": ["a b", "c", "d"], "tags": " "}, "'a b' would be read as several"),
        (SCORES, {"classes": CLASSES, "header": ["id", "pug", "cat"]}, "'cat' is none of the"),
    ],
)
def test_refusals(sample, predictions, options, message):
    with pytest.raises(ValueError, match=message):
        written(sample("id,label\n007,0\n003,0\n"), predictions, **options)
