"""Omniglot: characters of 50 alphabets, each drawn by 20 people."""

from __future__ import annotations

import os

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks, limits
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.sources.classes import across_splits, labels_of
from batchfeed.sources.matlab import load_variables
from batchfeed.sources.names import stem
from batchfeed.sources.small.base import Content, SmallSet
from batchfeed.sources.small.catalogue import SPLITS, Catalogue, FileForm, PublishedFile
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing
from batchfeed.storage.files import read_bytes, read_each, version_of
from batchfeed.storage.listing import Path

_SIDE = 28  # of the images in chardata.mat
_LEVELS = {"alphabet": 1, "character": 2}  # how many folders name a class


def _archive(name: str, md5: str) -> tuple[PublishedFile]:
    return (PublishedFile(f"{name}.zip", md5=md5, folder=name),)


_FORMS = {
    "png": FileForm(
        {
            "train": _archive("images_background", "68d2efa1b9178cc56df9314c21c6e718"),
            "test": _archive("images_evaluation", "6b91aef0f799c5bb55b94e3f2daec811"),
        },
        ("https://raw.githubusercontent.com/brendenlake/omniglot/master/python",),
    ),
    "mat": FileForm(
        dict.fromkeys(SPLITS, (PublishedFile("chardata.mat"),)),
        ("https://raw.githubusercontent.com/yburda/iwae/master/datasets/OMNIGLOT",),
    ),
}


class Omniglot(SmallSet):
    """Handwritten characters: `image` and `label`, and from PNGs the path as `key`.

    Args:
        root: A folder with `images_background` and `images_evaluation` (unpacked or as zip files)
            or `chardata.mat`, or with these in `omniglot-py`; or one of them.
        split: "train" or "test"; of the PNGs, the background and the evaluation set.
        download: Whether to fetch the split if it is not there; by default as PNGs.
        form: "png" for uint8 (105, 105, 1), black on white, or "mat" for float32 (28, 28, 1) in
            0..1. By default the first of these that is there with both splits, or else with this.
        label: "character" or "alphabet". By default what each form is made for: the character in
            PNG folders, and the alphabet in `chardata.mat`.
        mirror: The address of a folder to fetch the files from, in place of the usual one.
    """

    catalogue = Catalogue(_FORMS, ("omniglot-py", "", "omniglot", "OMNIGLOT"))

    def __init__(
        self,
        root: Path,
        split: str = "train",
        download: bool = False,
        *,
        form: str | None = None,
        label: str | None = None,
        mirror: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._label = label if label is None else checks.choice("label", label, list(_LEVELS))
        self._form = form
        super().__init__(root, split, download, mirror=mirror, storage_options=storage_options)

    def _parse(self, paths: list[str]) -> Content:
        (path,) = paths
        return self._drawings(path) if listing.isdir(path) else self._matrices(path)

    def _drawings(self, path: str) -> Content:
        """From a folder or a zip archive."""
        names, own = self._classes_in(path)
        keys = [os.path.join(path, name) for name in names]
        if loose := [name for name in names if name.count("/") < 2]:
            raise FormatError(f"{path}/{loose[0]} does not lie in folders alphabet/character")
        limits.unpacked().check(sum(version_of(key)[0] for key in keys), f"{path} unpacks to")
        drawings = EncodedColumn(_native.Blobs(list(read_each(keys))), Decoding("gray"))
        # The published splits share no class. Those of a set that was split anew may.
        folder = os.path.dirname(path)
        if stem(os.path.basename(folder)) == os.path.basename(path):  # it lies in its own name
            folder = os.path.dirname(folder)
        splits = filter(None, (file.under(folder) for (file,) in _FORMS["png"].files.values()))
        lists = [list(dict.fromkeys(self._classes_in(split)[1])) for split in splits]
        classes = across_splits(list(dict.fromkeys(own)), lists)
        return Content(drawings.stacked(keys), labels_of(own, classes), tuple(classes), keys)

    def _classes_in(self, path: str) -> tuple[list[str], list[str]]:
        """The names of the drawings, and the class of each."""
        found = sorted(name.split("/") for name in listing.walk(path, (".png",)))
        levels = _LEVELS[self._label or "character"]
        return list(map("/".join, found)), ["/".join(parts[-3:][:levels]) for parts in found]

    def _matrices(self, path: str) -> Content:
        splits = _chardata(read_bytes(path), path)
        images, numbers = splits[self.split]
        # Both splits show the same characters, so they share one list of classes.
        everything = np.concatenate([both for _, both in splits.values()])
        if self._label == "character":
            pairs = sorted(set(map(tuple, everything.tolist())))
            label_of = {pair: label for label, pair in enumerate(pairs)}
            labels = np.array([label_of[tuple(pair)] for pair in numbers.tolist()])
            classes = tuple("alphabet{:02}/character{:02}".format(*pair) for pair in pairs)
            return Content(images, labels, classes)
        alphabets = range(1, everything[:, 0].max(initial=0) + 1)
        return Content(images, numbers[:, 0] - 1, tuple(f"alphabet{n:02}" for n in alphabets))


def _chardata(data: bytes, path: str) -> dict[str, tuple[Array, Array]]:
    """For each split: images (N, 28, 28), and (N, 2) numbers from 1 of alphabet and character."""
    wanted = [p + name for p in ("", "test") for name in ("data", "target", "targetchar")]
    # MATLAB may store doubles as smaller integers; mat_dtype makes them doubles again.
    variables = load_variables(data, path, mat_dtype=True, variable_names=wanted)
    splits = {}
    for split, names in (("train", wanted[:3]), ("test", wanted[3:])):
        if missing := [name for name in names if name not in variables]:
            raise FormatError(f"{path} lacks the variable {missing[0]!r}")
        pixels, alphabets, characters = arrays = [_dense(variables[name]) for name in names]
        count = characters.size
        if (
            any(array.dtype.kind not in "biuf" for array in arrays)
            or pixels.shape != (_SIDE * _SIDE, count)
            or alphabets.shape[1:] != (count,)
        ):
            found = ", ".join(f"{n} {variables[n].dtype} {variables[n].shape}" for n in names)
            raise FormatError(f"{path} does not have a column of numbers for each image: {found}")
        if ((alphabets != 0).sum(axis=0) != 1).any():
            raise FormatError(f"{path}: {names[1]} does not mark one alphabet for each image")
        if not (np.isfinite(characters) & (characters.round().clip(1) == characters)).all():
            raise FormatError(f"{path}: {names[2]} does not count characters from 1")
        numbers = np.stack([np.nonzero(alphabets.T)[1] + 1, characters.reshape(-1)], axis=1)
        # MATLAB flattens an image column by column.
        splits[split] = pixels.T.reshape(-1, _SIDE, _SIDE).swapaxes(1, 2), numbers.astype(np.int64)
    return splits


def _dense(matrix: Array) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
