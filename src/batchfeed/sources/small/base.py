"""What the small data sets share."""

from __future__ import annotations

import bz2
import gzip
import io
import zlib
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from batchfeed.core import checks, limits
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.sources.arrays import Arrays
from batchfeed.sources.small.catalogue import SPLITS, Catalogue, paths_of
from batchfeed.sources.stored import StorageOptions, StoredSource
from batchfeed.storage import listing, urls
from batchfeed.storage.files import read_bytes
from batchfeed.storage.listing import Path

DIGITS = tuple("0123456789")
_HELD = 64 << 20  # larger content is measured before it is kept, so refusing it takes no memory
_ROUNDING = 1e-5  # how far resizing may have left stored floats outside 0..1


class Content(NamedTuple):
    """One split, as a parser finds it."""

    images: Array  # (N, H, W) or (N, H, W, C)
    labels: Array
    classes: tuple[str, ...]
    keys: list[str] | None = None


class SmallSet(StoredSource, Arrays):
    """A published data set, read and checked whole. Gives `image`, (H, W, C), and `label`.

    Attributes:
        images: All images, (N, H, W, C): uint8, or float32 in 0..1. Read-only.
        files: The paths that were read.
    """

    catalogue: ClassVar[Catalogue]
    _form: str | None = None  # the one that the user has named

    def __init__(
        self,
        root: Path,
        split: str = "train",
        download: bool = False,
        *,
        mirror: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self.split = checks.choice("split", split, SPLITS)
        download = checks.flag("download", download)
        with self.opening(storage_options):
            self.files = self._locate(listing.absolute(root), download, mirror)
            self.images, labels, classes, keys = self._checked(self.files)
        self.classes = list(classes)
        fields: dict[str, Any] = {"image": self.images, "label": labels}
        super().__init__(**fields if keys is None else fields | {"key": keys})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} {self.split} images from {self.files[0]})"

    @abstractmethod
    def _parse(self, paths: list[str]) -> Content:
        """Read `self.split`. A file's content tells its form, not its name."""

    def _locate(self, root: str, download: bool, mirror: str | None) -> list[str]:
        catalogue, forms = self.catalogue, self.catalogue.forms
        if self._form is not None:
            forms = {self._form: forms[checks.choice("form", self._form, list(forms))]}
            catalogue = replace(catalogue, forms=forms)
        if mirror is not None and not str(mirror).startswith(("http://", "https://")):
            raise ValueError(f"mirror must be the http(s) address of a folder, not {mirror!r}")
        if paths := paths_of(self.split, found := catalogue.find(root), root):
            return paths
        wanted = [[file.name for file in form.files[self.split]] for form in forms.values()]
        if not self.catalogue.names(root):
            if listing.isfile(root) and max(map(len, wanted)) == 1:
                return [root]  # a renamed file
            if download and urls.is_url(root):
                raise ValueError(f"download=True needs a local folder, and {root} is not one")
            if download:
                return catalogue.fetch(root, self.split, mirror, lambda p: self._checked([p]))
        hint = f"split={min(found[0].splits)!r} is there" if found else "download=True fetches it"
        files = " or ".join(map(" with ".join, wanted))
        title = f"{self.split} split of {type(self).__name__}"
        raise listing.not_found(f"No {title} ({files}); {hint}", root)

    def _checked(self, paths: list[str]) -> Content:
        images, labels, classes, keys = self._parse(paths)
        if len(images) != len(labels):
            raise FormatError(
                f"{len(images)} images do not go with {len(labels)} labels: {' and '.join(paths)}"
            )
        if not images.size:
            raise FormatError(f"{paths[0]} holds no {self.split} images")
        if (unknown := labels[~np.isin(labels, np.arange(len(classes)))]).size:
            raise FormatError(
                f"{paths[-1]} has the label {unknown[0]}, but labels are 0 to {len(classes) - 1}"
            )
        images = _pixels(images, paths[0]).reshape(*images.shape[:3], -1)
        images.flags.writeable = False
        return Content(images, labels.astype(np.int64), classes, keys)


def _pixels(images: Array, path: str) -> Array:
    if images.dtype == np.uint8:
        return np.ascontiguousarray(images)
    if images.dtype.kind not in "fb":
        raise FormatError(f"{path} holds {images.dtype} pixels, not bytes or floats")
    pixels = np.array(images, np.float32, order="C")
    low, high = pixels.min(), pixels.max()
    if not (low >= -_ROUNDING and high <= 1 + _ROUNDING):
        raise FormatError(f"{path} holds pixels from {low:g} to {high:g}, not within 0..1")
    return pixels.clip(0, 1, out=pixels)


def read_unpacked(path: str) -> bytes:
    """A file's content, unpacked if its first bytes say that it is gzip or bzip2."""
    data = read_bytes(path)
    if data.startswith((b"\x1f\x8b", b"BZh")):
        unpack = bz2.open if data.startswith(b"BZh") else gzip.open
        limit, content, size = limits.unpacked(), io.BytesIO(), 0
        try:
            with unpack(io.BytesIO(data)) as stream:
                while piece := stream.read(1 << 20):
                    limit.check(size := size + len(piece), f"{path} unpacks to")
                    if size <= _HELD:
                        content.write(piece)
            data = content.getvalue() if size <= _HELD else unpack(io.BytesIO(data)).read()
        except (EOFError, OSError, ValueError, zlib.error) as error:
            raise FormatError(f"{path} is cut short or damaged: {error}") from error
    if not data:
        raise FormatError(f"{path} is empty")
    return data
