"""Which folders are splits, which splits belong together, and the classes that they share."""

import os

import pytest
from support.annotations import write

from batchfeed.sources.classes import across_splits
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import find_split, sibling_splits, split_folders


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("val train", "train val"),
        ("EVAL Train", "Train EVAL"),
        ("train", "train"),
        ("docs test train", "train test"),
        ("seg_pred seg_test seg_train", "seg_train seg_test"),
        ("train2017 val2017", "train2017 val2017"),
        ("testset trainset", "trainset testset"),
        ("train/ant train/bee holdout/ant holdout/bee", "train holdout"),
        ("TestImages TrainImages", "TrainImages TestImages"),
        ("SegTestFiles SegTrainFiles", "SegTrainFiles SegTestFiles"),
        ("TESTER TRAINER", ""),
        ("TestTube TrainStation", ""),
        ("bus car train", ""),
        ("invalid valid", ""),
        ("bullet_train steam_train", ""),
        ("blood_test bullet_train", ""),
        ("contest trainer", ""),
        ("bus/1 bus/2 train/3 train/4", ""),
    ],
)
def test_splits_are_told_from_classes(tmp_path, folders, splits):
    for name in folders.split():
        (tmp_path / name).mkdir(parents=True)
    assert split_folders(Listing.at(tmp_path)) == splits.split()


@pytest.mark.parametrize(
    ("asked", "among", "found"),
    [
        ("val", "train Validation", "Validation"),
        ("valid", "train2017 val2017", "val2017"),
        ("eval", "val eval", "eval"),
        ("val", "trainval test", None),
        ("val", "val2014 val2017", None),
        ("extra", "train extra", "extra"),
    ],
)
def test_a_split_is_found_under_any_of_its_names(asked, among, found):
    assert find_split(asked, among.split()) == found


@pytest.mark.parametrize(
    ("siblings", "others"),
    [
        ("Train/a val/a test/a", "notes/a"),
        ("images/train images/val", "labels/train"),
        ("train.csv val.csv", "train.txt"),
        ("instances_train2017.json instances_val2017.json", "captions_train2017.json"),
        ("train/_annotations.json valid/_annotations.json", "test/1.jpg"),
        ("seg_train/seg_train/a seg_test/seg_test/a", "seg_pred/seg_pred/a"),
        ("cats/a val/a", None),
    ],
)
def test_siblings_differ_only_in_their_split(tmp_path, siblings, others):
    paths = [os.fspath(write(tmp_path / name, "")) for name in siblings.split()]
    if others:
        write(tmp_path / others, "")
    assert sibling_splits(paths[1]) == (paths if others else paths[1:])


def test_classes_keep_the_numbers_of_the_training_split():
    splits = [["ant", "cat"], ["bee", "Cat"], ["unknown"]]
    assert across_splits(splits[0], splits) == ["ant", "cat", "bee"]
    assert across_splits(splits[1], splits) == ["ant", "cat", "bee"]
    assert across_splits(splits[2], splits) == ["unknown"]
