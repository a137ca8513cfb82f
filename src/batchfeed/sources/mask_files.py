"""A list of mask files, each of which belongs to an image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, RowFaults, as_rows, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.image_files import ImageFiles


class MaskFiles:
    """Class maps named relative to `root`, in the order of their images.

    Args:
        root, names: As for `ImageFiles`.
        decoding: That of the images, whose `exif` and `max_pixels` hold for the masks too.
        binary: Whether all foreground becomes 1.
    """

    def __init__(
        self, root: str, names: Iterable[str], decoding: Decoding, binary: bool = False
    ) -> None:
        self.files = ImageFiles(
            root, names, replace(decoding, mode="binary" if binary else "index")
        )

    def __len__(self) -> int:
        return len(self.files)

    def read(self, indices: Integers, executor: Executor) -> EncodedColumn:
        """The masks, still encoded. A fault is reported under the image's key, so it names them."""
        paths = self.files.paths(indices)
        try:
            masks = self.files.read(paths, executor)
        except RowFaults as faults:
            raise _naming(faults, paths) from None
        return EncodedColumn(masks.blobs, masks.decoding, names=paths)

    def add_to(
        self, columns: Columns, indices: Integers, executor: Executor, name: str = "mask"
    ) -> None:
        """Read the masks into `columns[name]`, and refuse those of another size than their image.

        `columns` is what `FileSource.read` gave for the same `indices`.
        """
        columns[name] = masks = self.read(indices, executor)
        try:
            sizes = header_sizes(masks, executor)
        except RowFaults as faults:
            raise _naming(faults, self.files.paths(indices)) from None
        images = columns.get("image")
        if not isinstance(images, EncodedColumn):
            return
        wanted = header_sizes(images, executor)

        def cause(row: int) -> FormatError:
            (height, width), path = sizes[row], self.files.paths(indices[[row]])[0]
            return FormatError(
                f"it is {wanted[row, 1]}x{wanted[row, 0]} pixels, "
                f"but its mask {path} is {width}x{height}"
            )

        refuse((sizes != wanted).any(axis=1), cause)


def header_sizes(files: EncodedColumn, executor: Executor) -> Integers:
    """Height and width of each file. Only formats that the native core lacks run any Python."""
    sizes = files.native_sizes()
    unknown = np.flatnonzero(sizes[:, 0] == 0)

    def size(place: int) -> tuple[int, int]:
        if not (data := files.blobs[int(unknown[place])]):
            raise FormatError("it is empty")
        return foreign.size_of(data, files.decoding)

    if len(unknown):
        with as_rows(unknown):
            sizes[unknown] = executor.map(size, len(unknown))
    return sizes


def _naming(faults: RowFaults, paths: list[str]) -> RowFaults:
    """The same faults, each saying which mask it is about."""
    causes = dict(faults.causes)
    for row, cause in faults.causes.items():
        if isinstance(cause, FormatError):
            causes[row] = FormatError(f"its mask {paths[row]}: {cause}")
        elif isinstance(cause, OSError):
            causes[row] = OSError(cause.errno, cause.strerror, paths[row])
    return RowFaults(causes, faults.op)
