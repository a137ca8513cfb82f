"""CIFAR-10 and CIFAR-100, in their Python and binary forms, unpacked or not."""

from __future__ import annotations

import io
import os
import tarfile
from typing import ClassVar

import numpy as np

from batchfeed.core import checks
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array
from batchfeed.sources.small.base import Content, SmallSet, read_unpacked
from batchfeed.sources.small.catalogue import SPLITS, Catalogue, FileForm, PublishedFile
from batchfeed.sources.small.pickles import load_dict
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.text import decode_text
from batchfeed.storage import listing
from batchfeed.storage.files import read_bytes
from batchfeed.storage.listing import Path

_PIXELS = 3 * 32 * 32  # red, green and blue planes
_TEN = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def _catalogue(title: str, python: str, binary: str, md5: str, *marks: set[str]) -> Catalogue:
    """`python` and `binary` are the folders that the archives unpack to."""
    files = {
        "python": PublishedFile(f"{title}-python.tar.gz", (), md5, python),
        "binary": PublishedFile(f"{title}-binary.tar.gz", (), None, binary),
    }
    site = ("https://www.cs.toronto.edu/~kriz",)
    forms = {name: FileForm(dict.fromkeys(SPLITS, (file,)), site) for name, file in files.items()}
    return Catalogue(forms, ("", title.replace("-", "")), marks)


class CIFAR10(SmallSet):
    """Small photos in ten classes: `image`, uint8 (32, 32, 3), and `label`.

    Args:
        root: The folder `cifar-10-batches-py` or `cifar-10-batches-bin`, the archive that holds
            it, or the folder that holds either.
        split: "train" or "test".
        download: Whether to fetch the archive into `root` if the set is not there.
        mirror: The address of a folder to fetch it from, in place of the usual one.
    """

    _batches: ClassVar[dict[str, list[str]]] = {  # the files of each split, without ".bin"
        "train": [f"data_batch_{number}" for number in range(1, 6)],
        "test": ["test_batch"],
    }
    _levels: tuple[str, ...] = ("",)  # the labels of a sample, in their binary order
    _level = ""
    catalogue = _catalogue(
        "cifar-10",
        "cifar-10-batches-py",
        "cifar-10-batches-bin",
        "c58f30108f718f92721af3b95e74349a",
        *({stem + ending} for stem in ("data_batch_1", "test_batch") for ending in ("", ".bin")),
    )

    def _parse(self, paths: list[str]) -> Content:
        (path,) = paths
        stems = self._batches[self.split]
        metas = ("meta", "batches.meta", "batches.meta.txt", f"{self._level}label_names.txt")
        files = _files_in(path, {*stems, *(f"{stem}.bin" for stem in stems), *metas})
        ending = "" if any(stem in files for stem in stems) else ".bin"
        names = [stem + ending for stem in stems]
        if missing := [os.path.join(path, name) for name in names if name not in files]:
            raise FormatError.of(*(Fault(one, "it is missing", kind="missing") for one in missing))
        parse = self._binary if ending else self._python
        parts = [parse(files.pop(name), os.path.join(path, name)) for name in names]
        planes, labels = map(np.concatenate, zip(*parts, strict=True))
        images = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        meta = next((name for name in metas if name in files), None)
        return Content(images, labels, self._classes(meta and files[meta], f"{path}/{meta}"))

    def _binary(self, data: bytes, path: str) -> tuple[Array, Array]:
        """A record is a byte for each label, and the pixels."""
        length = len(self._levels) + _PIXELS
        if len(data) % length or not data:
            place = f"byte {len(data) - len(data) % length}"
            raise FormatError.of(Fault(path, f"it is cut short in a record of {length}", place))
        records = np.frombuffer(data, np.uint8).reshape(-1, length)
        return records[:, -_PIXELS:], records[:, self._levels.index(self._level)]

    def _python(self, data: bytes, path: str) -> tuple[Array, Array]:
        batch, name = load_dict(data, path), f"{self._level}labels"
        planes, labels = batch.get("data"), np.array(batch.get(name, ()), object)
        if not (
            isinstance(planes, np.ndarray)
            and planes.dtype == np.uint8
            and planes.shape == (*labels.shape, _PIXELS)
            and all(isinstance(label, (int, np.integer)) and 0 <= label < 256 for label in labels)
        ):
            cause = f"it does not hold `data` with {_PIXELS} bytes for each of its `{name}`"
            raise FormatError.of(Fault(path, cause))
        return planes, labels.astype(np.int64)

    def _classes(self, meta: bytes | str | None, path: str) -> tuple[str, ...]:
        if not isinstance(meta, bytes):
            count = 20 if self._level == "coarse_" else 100
            return tuple(map(str, range(count))) if self._level else _TEN
        if path.endswith(".txt"):
            return tuple(decode_text(meta, path).split())
        names = load_dict(meta, path).get(f"{self._level}label_names")
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise FormatError.of(Fault(path, "it does not hold the names of the classes"))
        return tuple(names)


def _files_in(path: str, wanted: set[str]) -> dict[str, bytes]:
    """Those of the files that a folder or a tar archive holds."""
    if listing.isdir(path):
        return {n: read_bytes(os.path.join(path, n)) for n in listing.scan(path)[1] if n in wanted}
    try:
        with tarfile.open(fileobj=io.BytesIO(read_unpacked(path)), mode="r:") as archive:
            return {
                name: file.read()
                for member in archive
                if (name := os.path.basename(member.name)) in wanted
                and member.isfile()
                and not member.issparse()
                and (file := archive.extractfile(member))
            }
    except tarfile.TarError as error:
        raise FormatError.of(Fault(path, f"it is no whole tar archive: {error}")) from None


class CIFAR100(CIFAR10):
    """As `CIFAR10`, with the folders `cifar-100-python` and `cifar-100-binary`.

    Args:
        label: "fine" for the 100 classes, or "coarse" for the 20 that group them.
    """

    _batches: ClassVar = {"train": ["train"], "test": ["test"]}
    _levels = ("coarse_", "fine_")
    catalogue = _catalogue(
        "cifar-100",
        "cifar-100-python",
        "cifar-100-binary",
        "eb9058c3a382ffc7106e4002c42a8d85",
        {"fine_label_names.txt"},
        {"meta", "train", "test"},
    )

    def __init__(
        self,
        root: Path,
        split: str = "train",
        download: bool = False,
        *,
        label: str = "fine",
        mirror: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._level = checks.choice("label", label, ("fine", "coarse")) + "_"
        super().__init__(root, split, download, mirror=mirror, storage_options=storage_options)
