"""Labels as data frames hold them, and as competitions hand them out."""

import numpy as np
import pytest
from PIL import Image

import batchfeed as bf
from batchfeed.sources import Table

IDS = ["i0", "i1", "i2", "i3"]


@pytest.fixture
def root(tmp_path):
    for name in IDS:
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
    return tmp_path


def saved(path, cells):
    path.write_text("id,label\n" + "".join(f'i{n},"{cell}"\n' for n, cell in enumerate(cells)))
    return path


@pytest.mark.parametrize("rows", [[[0, 1, 0], [1, 0, 1], [1, 0, 0]], [[0.25, 0.75], [1.0, 0.0]]])
def test_lists_of_one_length_are_a_score_for_each_class(root, rows):
    assert Table({"id": IDS[: len(rows)], "label": rows}, root).labels.tolist() == rows
    assert Table(saved(root / "t.csv", rows), root, tags=",").labels.tolist() == rows


def test_saved_lists_are_split_at_their_commas(root):
    table = Table(saved(root / "t.csv", [["a", "b"], ["a"], ["b"]]), root, tags=" ")
    assert table.classes == ["a", "b"] and table.labels.tolist() == [[1, 1], [1, 0], [0, 1]]


def test_a_class_called_none_has_one_label_in_all_splits(root):
    train = saved(root / "train.csv", ["Mild", "None", "Severe"])
    val = saved(root / "val.csv", ["Mild", "None", "Severe", "Worst"])
    assert Table(train).classes == Table(val).classes == ["Mild", "None", "Severe", "Worst"]


@pytest.mark.parametrize("cell", ["0 1 2", "0.5 0.5"])
def test_a_sample_submission_may_hold_any_placeholder(root, cell):
    assert list(Table(saved(root / "sample_submission.csv", [cell] * 4), root).ids) == IDS


@pytest.mark.frameworks
def test_ids_may_be_the_index_of_a_frame(root):
    frame = pytest.importorskip("pandas").DataFrame({"id": IDS, "label": list("abab")})
    assert Table(frame.set_index("id"), root).labels.tolist() == [0, 1, 0, 1]


def test_a_named_column_of_fractions_is_stratified_by_its_ranges(tmp_path):
    ages = (np.random.default_rng(0).random(100) * 90).round(3)
    for number in range(100):
        (tmp_path / f"i{number}.png").touch()
    table = Table({"id": [f"i{n}" for n in range(100)], "age": ages}, tmp_path, label="age")
    tenths = ages.argsort().argsort() // 10
    for _, held_out in bf.sources.folds(table, 5, stratify="age"):
        assert np.bincount(tenths[held_out.indices]).tolist() == [2] * 10
