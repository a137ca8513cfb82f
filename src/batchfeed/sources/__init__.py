"""Data sets. A source is anything with `__len__` and `__getitem__`; these are the built-in ones."""

from batchfeed.sources.annotated import (
    COCO,
    DOTA,
    VOC,
    YOLO,
    BoxTable,
    Labelme,
    Relations,
    StanfordDogs,
)
from batchfeed.sources.arrays import Arrays
from batchfeed.sources.base import Source
from batchfeed.sources.clips import Frames, Videos
from batchfeed.sources.columnar import LMDB, MDS, Parquet
from batchfeed.sources.combinators import Subset, With
from batchfeed.sources.concat import Concat
from batchfeed.sources.files import ImageFolder, Images
from batchfeed.sources.mix import Mix
from batchfeed.sources.partitions import folds, split
from batchfeed.sources.records import TFDS, Feature, RecordIO, Tar, TFRecord
from batchfeed.sources.segmentation.pairs import Pairs
from batchfeed.sources.small import CIFAR10, CIFAR100, MNIST, USPS, FashionMNIST, Omniglot
from batchfeed.sources.stream import Stream
from batchfeed.sources.synthetic import Synthetic
from batchfeed.sources.tables.table import Table
from batchfeed.sources.tiles import Tiles

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "COCO",
    "DOTA",
    "LMDB",
    "MDS",
    "MNIST",
    "TFDS",
    "USPS",
    "VOC",
    "YOLO",
    "Arrays",
    "BoxTable",
    "Concat",
    "FashionMNIST",
    "Feature",
    "Frames",
    "ImageFolder",
    "Images",
    "Labelme",
    "Mix",
    "Omniglot",
    "Pairs",
    "Parquet",
    "RecordIO",
    "Relations",
    "Source",
    "StanfordDogs",
    "Stream",
    "Subset",
    "Synthetic",
    "TFRecord",
    "Table",
    "Tar",
    "Tiles",
    "Videos",
    "With",
    "folds",
    "split",
]
