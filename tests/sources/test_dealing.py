"""`split` and `folds` have the properties that scikit-learn documents for its splitters."""

import numpy as np
import pytest
from support.images import write_folder

import batchfeed as bf
from batchfeed.sources import folds, split


def numbers(count, **fields):
    return bf.sources.Arrays(number=np.arange(count), **fields)


def held_out(pairs, count):
    """Every sample is held out once, and trained on in all other folds."""
    for train, held in pairs:
        assert sorted([*train.indices, *held.indices]) == list(range(count))
    parts = [held.indices for _, held in pairs]
    assert sorted(np.concatenate(parts)) == list(range(count))
    return parts


@pytest.mark.parametrize("seed", range(30))
def test_stratified_folds_differ_by_one_at_most(seed):
    rng = np.random.default_rng(seed)
    count, k = rng.integers(10, 200), rng.integers(2, 9)
    labels = rng.zipf(1.6, count) % 23
    parts = held_out(folds(numbers(count, label=labels), k, seed, stratify=True), count)
    assert np.ptp([len(part) for part in parts]) <= 1
    assert np.ptp([np.bincount(labels[part], minlength=23) for part in parts], axis=0).max() <= 1


@pytest.mark.parametrize("seed", range(30))
def test_a_stratified_split_has_its_lengths_and_each_class_in_proportion(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 60, rng.integers(2, 5))
    labels = rng.zipf(1.6, lengths.sum()) % 11
    names = [f"class {label}" for label in labels]
    for part, length in zip(split(numbers(len(names)), lengths, seed, names), lengths, strict=True):
        share = np.bincount(labels, minlength=11) * length / len(labels)
        assert len(part) == length
        assert np.abs(np.bincount(labels[part.indices], minlength=11) - share).max() <= 1


def test_rare_tags_reach_every_fold():
    rng = np.random.default_rng(0)
    tags = (rng.random((600, 6)) < [0.7, 0.3, 0.1, 0.05, 0.02, 0.012]).astype(np.float32)
    parts = held_out(folds(numbers(600, label=tags), 5, stratify=True), 600)
    assert {len(part) for part in parts} == {120}
    assert np.abs([tags[part].sum(axis=0) - tags.sum(axis=0) / 5 for part in parts]).max() < 2


def test_fractions_are_stratified_by_their_rank():
    ages = np.random.default_rng(0).lognormal(size=500)
    for part in held_out(folds(numbers(500), 5, stratify=ages), 500):
        assert (ages[part] > np.quantile(ages, 0.9)).sum() == 10


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_no_patient_is_on_both_sides(seed, stratified):
    rng = np.random.default_rng(seed)
    patients = rng.permutation(np.arange(120).repeat(rng.integers(1, 12, 120)))
    ill, count = patients % 6 == 0, len(patients)
    options = {"stratify": ill if stratified else None, "groups": [f"p{n}" for n in patients]}
    pairs = folds(numbers(count), 5, seed, **options)
    for train, held in [*pairs, split(numbers(count), [0.8, 0.2], seed, **options)]:
        assert not set(patients[train.indices]) & set(patients[held.indices])
        assert len(held) == pytest.approx(count / 5, rel=0.04)
        assert not stratified or ill[held.indices].mean() == pytest.approx(ill.mean(), abs=0.03)
    held_out(pairs, count)


def test_a_small_part_gets_a_group_all_the_same():
    parts = split(numbers(30), [0.9, 0.05, 0.05], groups=np.arange(30) // 10)
    assert list(map(len, parts)) == [10, 10, 10]


@pytest.mark.parametrize("option", ["stratify", "groups", None])
def test_the_seed_decides(option):
    options = {option: np.arange(210) ** 0.5 // 0.5} if option else {}
    one, again, other = (folds(numbers(210), 3, s, **options)[0][1].indices for s in (1, 1, 2))
    assert one.tolist() == again.tolist() != other.tolist()


def test_columns_go_by_name_and_no_file_is_read(tmp_path):
    write_folder(tmp_path, 12)
    files = sorted(tmp_path.rglob("*.jpg"))
    columns = {"id": list(map(str, files)), "label": [0, 1] * 6, "patient": list("aabbccddeeff")}
    table = bf.sources.Table(columns, tmp_path)
    for file in files:
        file.unlink()
    rest, test = split(table, [8, 4], stratify=True, groups="patient")
    for train, held in folds(rest, 2, stratify=True, groups="patient"):
        sets = [set(part.column("patient")) for part in (train, held, test)]
        assert set.union(*sets) == set("abcdef") and sum(map(len, sets)) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stratify": True}, "needs labels.*pass a value for each sample"),
        ({"groups": "patient"}, "needs columns"),
        ({"groups": [1, 2]}, "each of 6 samples, not 2 values"),
        ({"groups": list("aaabbb")}, "2 groups cannot fill 3 parts"),
        ({"stratify": [0, 1, np.nan, 0, 1, 1]}, r"stratify\[2\] is nan"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        folds(numbers(6), 3, **options)
