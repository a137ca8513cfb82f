"""Well-known data sets that have a layout of their own."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.clips import Videos
from batchfeed.sources.delimited import read_rows
from batchfeed.sources.files import ImageFolder, Images
from batchfeed.sources.folders.lists import listed
from batchfeed.sources.format import CERTAIN, NO, Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.matlab import load_variables
from batchfeed.sources.tables.table import Table
from batchfeed.sources.text import read_lines
from batchfeed.storage import listing as paths


@dataclass(frozen=True)
class PublishedSet(Format):
    """A data set that is known by some of its paths, the first of which is in or is the folder."""

    marks: tuple[str, ...]
    names: tuple[str, ...]  # of its splits
    read: Callable[[Listing, str, Options], Source]
    default_splits = ("train", "trainval")

    def claim(self, listing: Listing, options: Options) -> float:
        first, *others = self.marks
        place = bisect_left(listing.files, first)
        is_there = first in (os.path.basename(listing.path), *listing.folders)
        is_there |= listing.files[place : place + 1] == [first]
        marks = (paths.normpath(listing.join(mark)) for mark in others)
        return CERTAIN if listing.is_folder and is_there and all(map(paths.exists, marks)) else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return self.names

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        return self.read(listing, split or "", options)


def _columns(path: str, count: int) -> list[list[str]]:
    """The first columns of a list whose cells are parted by spaces."""
    rows = {number: line.split() for number, line in read_lines(path).items()}
    for number, cells in rows.items():
        if len(cells) < count:
            raise FormatError.of(Fault(path, f"expected {count} values", f"line {number}"))
    return [[cells[column] for cells in rows.values()] for column in range(count)]


def _flat(folder: str, names: list[str], labels: list[str], options: Options) -> Source:
    """A split without class folders, with the labels of the training split beside it."""
    train = os.path.join(os.path.dirname(folder), "train")
    classes = sorted({*labels, *(paths.scan(train)[0] if paths.isdir(train) else ())})
    return build(
        Table, {"image": names, "label": labels}, folder, **{"classes": classes, **options}
    )


def _tiny_imagenet(top: Listing, split: str, options: Options) -> Source:
    folder = top.join(split) if split else top.path
    if paths.isfile(path := os.path.join(folder, "val_annotations.txt")):
        names, labels = _columns(path, 2)
        return _flat(folder, names, labels, options)
    return build(Images if split == "test" else ImageFolder, folder, **options)


def _imagenet(top: Listing, split: str, options: Options) -> Source:
    """As Kaggle has it. A solution holds the class and the box of each object."""
    folder = top.join(os.path.join("ILSVRC/Data/CLS-LOC", split)) if split else top.path
    if split == "test" or paths.scan(folder)[0]:
        return build(Images if split == "test" else ImageFolder, folder, **options)
    rows = read_rows(paths.normpath(os.path.join(folder, _SOLUTION)))[1:]
    labels = [row.cells[-1].partition(" ")[0] for row in rows]
    return _flat(folder, [row.cells[0] for row in rows], labels, options)


def _cub(top: Listing, split: str, options: Options) -> Source:
    is_train = dict(zip(*_columns(top.join("train_test_split.txt"), 2), strict=True))
    lines = {n: line.split(None, 1) for n, line in read_lines(top.join("images.txt")).items()}
    wanted = "1" if split == "train" else "0"
    names = {n: cells[-1] for n, cells in lines.items() if is_train.get(cells[0]) == wanted}
    return listed(build(ImageFolder, top.join("images"), **options), top.join("images.txt"), names)


def _food(top: Listing, split: str, options: Options) -> Source:
    return listed(build(ImageFolder, top.join("images"), **options), top.join(f"meta/{split}.txt"))


def _pets(top: Listing, split: str, options: Options) -> Source:
    names, numbers = _columns(top.join(f"annotations/{split}.txt"), 2)
    # The numbers give the breeds their order.
    other = top.join(f"annotations/{'test' if split == 'trainval' else 'trainval'}.txt")
    more = _columns(other, 2)
    breeds = {
        number.zfill(3): name.rpartition("_")[0]
        for name, number in zip(names + more[0], numbers + more[1], strict=True)
    }
    table = {
        "image": [f"images/{name}.jpg" for name in names],
        "label": [name.rpartition("_")[0] for name in names],
    }
    if paths.isdir(top.join("annotations/trimaps")):
        table["mask"] = [f"annotations/trimaps/{name}.png" for name in names]
    classes = [breeds[number] for number in sorted(breeds)]
    return build(Table, table, top.path, **{"classes": classes, **options})


def _flowers(top: Listing, split: str, options: Options) -> Source:
    def numbers(name: str, variable: str) -> list[int]:
        if variable not in (found := load_variables(top.read(name), top.join(name))):
            raise FormatError.of(Fault(top.join(name), f"it has no variable {variable!r}"))
        return list(map(int, found[variable].ravel()))

    ids = numbers("setid.mat", {"train": "trnid", "val": "valid", "test": "tstid"}[split])
    labels = dict(enumerate(numbers("imagelabels.mat", "labels"), 1))
    table = {"image": [f"image_{i:05}.jpg" for i in ids], "label": [labels.get(i) for i in ids]}
    classes = list(map(str, range(1, max(labels.values()) + 1)))
    return build(Table, table, top.join("jpg"), **{"classes": classes, **options})


def _ucf(top: Listing, split: str, options: Options) -> Source:
    """It has three folds, of which "train" and "test" are the first."""
    videos = build(Videos, top.join("UCF-101"), **{"frames": 16, **options})
    role, _, fold = split.partition("_")
    return listed(videos, top.join(f"ucfTrainTestlist/{role}list0{fold or 1}.txt"))


_SOLUTION = "../../../../LOC_val_solution.csv"
_THREE = ("train", "val", "test")
_FOLDS = ("train", "test", "train_2", "test_2", "train_3", "test_3")
PUBLISHED = (
    PublishedSet(("wnids.txt", "val/val_annotations.txt"), _THREE, _tiny_imagenet),
    PublishedSet(("val_annotations.txt", "images"), (), _tiny_imagenet),
    PublishedSet(("train", "../wnids.txt"), (), _tiny_imagenet),
    PublishedSet(("LOC_val_solution.csv", "ILSVRC/Data/CLS-LOC"), _THREE, _imagenet),
    PublishedSet(("val", _SOLUTION), (), _imagenet),
    PublishedSet(("train_test_split.txt", "images.txt", "images"), ("train", "test"), _cub),
    PublishedSet(
        ("meta", "meta/train.txt", "meta/classes.txt", "images"), ("train", "test"), _food
    ),
    PublishedSet(
        ("annotations", "annotations/trainval.txt", "annotations/list.txt"),
        ("trainval", "test"),
        _pets,
    ),
    PublishedSet(("setid.mat", "imagelabels.mat", "jpg"), _THREE, _flowers),
    PublishedSet(("ucfTrainTestlist", "UCF-101"), _FOLDS, _ucf),
)
