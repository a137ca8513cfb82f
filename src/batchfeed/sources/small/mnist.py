"""MNIST and Fashion-MNIST, which have the same format and the same file names."""

from __future__ import annotations

import math
import os
import struct

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.sources.small.base import DIGITS, Content, SmallSet, read_unpacked
from batchfeed.sources.small.catalogue import Catalogue, FileForm, PublishedFile

_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

# The published sets, by the first labels of their splits.
_BEGINNINGS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4): "MNIST",
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9): "MNIST",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): "FashionMNIST",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7): "FashionMNIST",
}


def _read_idx(path: str, axes: int, what: str) -> Array:
    """The array in an IDX file, which must have `axes` axes. `what` names it in errors.

    The file holds two zeros, a type, the number of axes, their lengths, and the values.
    """
    data = read_unpacked(path)
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _DTYPES:
        raise FormatError(f"{path} is not an IDX file: it starts with {data[:16]!r}")
    if data[3] != axes:
        raise FormatError(f"{path} does not hold {what}: it has {data[3]} axes, not {axes}")
    start, dtype = 4 + 4 * axes, np.dtype(_DTYPES[data[2]])
    if len(data) < start:
        raise FormatError(f"{path} is cut short inside its header")
    shape = struct.unpack_from(f">{axes}I", data, 4)
    size = start + math.prod(shape) * dtype.itemsize
    if len(data) != size:
        fault = "cut short" if len(data) < size else "too long"
        raise FormatError(
            f"{path} is {fault}: the shape {shape} takes {size} bytes, not {len(data)}"
        )
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


def _published_as(labels: Array) -> str | None:
    """MNIST or FashionMNIST, if these are the labels of a split of one of them."""
    return _BEGINNINGS.get(tuple(labels[:10].tolist()))


def is_fashion(path: str) -> bool:
    """Whether a file of labels is Fashion-MNIST's, by its first labels or else by its folder."""
    if title := _published_as(_read_idx(path, 1, "labels")):
        return title == FashionMNIST.__name__
    return any("fashion" in folder.lower() for folder in path.split(os.sep)[-3:-1])


def _catalogue(folders: tuple[str, ...], sites: tuple[str, ...], md5: tuple[str, ...]) -> Catalogue:
    stems = [
        f"{s}-{part}-ubyte" for s in ("train", "t10k") for part in ("images-idx3", "labels-idx1")
    ]
    files = tuple(
        PublishedFile(
            f"{stem}.gz", (stem, dotted := stem.replace("-idx", ".idx"), f"{dotted}.gz"), checksum
        )
        for stem, checksum in zip(stems, md5, strict=True)
    )
    form = FileForm({"train": files[:2], "test": files[2:]}, sites)
    return Catalogue({"idx": form}, (*folders, "", "raw"))


class MNIST(SmallSet):
    """Handwritten digits: `image`, uint8 (28, 28, 1), and `label`.

    Args:
        root: The folder with the IDX files, gzipped or not, or the one with `MNIST/raw`.
        split: "train" or "test".
        download: Whether to fetch the split into `MNIST/raw` if it is not there.
        mirror: The address of a folder to fetch the files from, in place of the usual ones.
    """

    _title = "MNIST"
    _classes: tuple[str, ...] = DIGITS
    catalogue = _catalogue(
        ("MNIST/raw", "MNIST", "mnist"),
        ("https://ossci-datasets.s3.amazonaws.com/mnist", "http://yann.lecun.com/exdb/mnist"),
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    )

    def _parse(self, paths: list[str]) -> Content:
        images, labels = _read_idx(paths[0], 3, "images"), _read_idx(paths[1], 1, "labels")
        if (title := _published_as(labels)) not in (None, self._title):
            raise FormatError(
                f"{paths[1]} belongs to {title}, not {self._title}; use bf.sources.{title}"
            )
        return Content(images, labels, self._classes)


class FashionMNIST(MNIST):
    """Zalando's clothes. As `MNIST`, with `FashionMNIST/raw` as its folder."""

    _title = "FashionMNIST"
    _classes = (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    )
    catalogue = _catalogue(
        ("FashionMNIST/raw", "FashionMNIST", "fashion-mnist"),
        (
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        ),
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    )
