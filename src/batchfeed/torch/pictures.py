"""Image files that pass for Pillow images, so that the native decoder can take them."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column
from batchfeed.core.executor import Executor
from batchfeed.storage.files import read_files
from batchfeed.torch.deferred import Deferred

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"


class DeferredPicture(Deferred):
    """A placeholder for the Pillow image that `load(file)` would give.

    Args:
        file: A path, or a file's content.
        load: The data set's own way to open it.
        is_rgb: Whether `load` converts the image to RGB.
        exif: Whether `load` turns the image upright by its EXIF tag.
    """

    __slots__ = ("_exif", "_file", "_image", "_is_rgb", "_load")

    def __init__(
        self, file: Any, load: Callable[[Any], Any], is_rgb: bool = True, exif: bool = False
    ) -> None:
        self._file, self._load, self._is_rgb, self._exif = file, load, is_rgb, exif
        self._image: Any = None

    def _real(self) -> Any:
        if self._image is None:
            self._image = self._load(self._file)
        return self._image

    def _is_untouched_rgb(self) -> bool:
        if self._image is not None or self._is_rgb:
            return self._image is None
        from PIL import Image

        with Image.open(
            io.BytesIO(self._file) if type(self._file) is bytes else self._file
        ) as head:
            return bool(head.mode == "RGB")

    def convert(self, *arguments: Any, **options: Any) -> Any:
        if self._image is not None or arguments != ("RGB",) or options:
            return self._real().convert(*arguments, **options)
        load = self._load
        return DeferredPicture(self._file, lambda file: load(file).convert("RGB"), True, self._exif)


def read_pictures(pictures: Sequence[DeferredPicture], executor: Executor) -> Column:
    """Read pictures into a column for the engine. All share one `exif` and one type of `file`."""
    decoding, files = Decoding(exif=pictures[0]._exif), [picture._file for picture in pictures]
    is_read = type(files[0]) is bytes
    blobs = _native.Blobs(files) if is_read else read_files(files, executor, decoding.max_bytes)
    heads = blobs.slices(np.zeros(len(blobs), np.int64), np.minimum(blobs.lengths(), 3)).tolist()
    odd = [row for row, head in enumerate(heads) if head != _JPEG and not _is_plain_png(blobs[row])]
    column = EncodedColumn(blobs, decoding)
    if not odd:
        return column
    decoded = executor.map(lambda n: np.asarray(pictures[odd[n]]._load(files[odd[n]])), len(odd))
    by_row = dict(zip(odd, decoded, strict=True))
    return [by_row[row] if row in by_row else column[row] for row in range(len(files))]


def _is_plain_png(data: bytes) -> bool:
    """Whether it is an opaque 8-bit PNG. Pillow drops alpha and clips 16 bits; we would not."""
    is_plain = data.startswith(_PNG) and data[24:26] in (b"\x08\x00", b"\x08\x02", b"\x08\x03")
    return is_plain and data.find(b"tRNS", 0, data.rfind(b"IDAT")) < 0
