"""Lists of files with masks or other maps, each of which belongs to an image."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, RowFaults, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_values import Legend, mask_decoding, renumbered


class MapFiles:
    """The pictures of the field `field`, in the order of their images."""

    def __init__(self, field: str, files: ImageFiles) -> None:
        self.field, self.files = field, files

    def __len__(self) -> int:
        return len(self.files)

    def add_to(
        self, columns: Columns, indices: Integers, executor: Executor, wanted: bool = True
    ) -> None:
        """Read the maps into `columns`, and refuse those of another size than their image.

        `columns` is what `FileSource.read` gave for the same `indices`. An image whose mask fits
        only its stored pixels stays unturned, also if the masks are not `wanted`.
        """
        if not wanted:
            if isinstance(images := columns.get("image"), EncodedColumn):
                columns["image"] = self._fitting(images, indices, executor)
            return
        paths = self.files.paths(indices)
        try:
            masks = self.files.read(paths, executor)
            masks.names = paths
            sizes = masks.sizes(executor)
        except RowFaults as faults:
            raise _naming(faults, self.field, paths) from None
        columns[self.field] = masks
        if not isinstance(images := columns.get("image"), EncodedColumn):
            return
        if (sizes == images.sizes(executor)).all():
            return
        columns["image"] = images = images.fitting(sizes, executor)
        columns[self.field] = masks = masks.fitting(fitted := images.sizes(executor), executor)
        sizes = masks.sizes(executor)

        def cause(row: int) -> FormatError:
            return FormatError(
                f"it is {fitted[row, 1]}x{fitted[row, 0]} pixels, "
                f"but its {self.field} {paths[row]} "
                f"is {sizes[row, 1]}x{sizes[row, 0]}",
                kind="size",
            )

        refuse((sizes != fitted).any(axis=1), cause)

    def _fitting(
        self, images: EncodedColumn, indices: Integers, executor: Executor
    ) -> EncodedColumn:
        """Only the masks of photos on their side are looked at."""
        stored = images.with_decoding(replace(images.decoding, exif=False))
        recorded = np.zeros((len(images), 2), np.int64)
        turned = (images.sizes(executor, False) != stored.sizes(executor, False)).any(axis=1)
        recorded[turned] = self.files.sizes(executor, indices[turned], strict=False)
        return images.fitting(recorded, executor)

    def sizes_of(self, images: ImageFiles, executor: Executor) -> Integers:
        """Height and width of all the images, as `add_to` leaves them."""
        sizes = images.sizes(executor)
        if images.decoding.exif:
            own = self.files.sizes(executor, strict=False)
            rows = np.flatnonzero((own != sizes).any(axis=1))
            rows = rows[(as_stored(images).sizes(executor, rows) == own[rows]).all(axis=1)]
            sizes[rows] = own[rows]
        return sizes


class MaskFiles(MapFiles):
    """Class maps named relative to `root`, in the order of their images.

    Args:
        root, names: As for `ImageFiles`.
        decoding, binary, legend: As for `mask_decoding`.
        whole_set: The paths of the masks of all splits, if there are more than `names`.
        remap: Pairs of a class and the class that it becomes.
    """

    def __init__(
        self,
        root: str,
        names: Iterable[str],
        decoding: Decoding,
        binary: bool | None = None,
        legend: Legend | None = None,
        whole_set: Sequence[str] = (),
        remap: tuple[tuple[int, int], ...] = (),
    ) -> None:
        super().__init__("mask", ImageFiles(root, names, decoding))

        def read(picks: Integers) -> Iterator[bytes]:
            paths = [whole_set[pick] for pick in picks] if whole_set else self.files.paths(picks)
            try:
                for files in self.files.readable(paths, Executor()):
                    yield from map(files.__getitem__, range(len(files)))
            except RowFaults as faults:  # of the machine or the store
                raise next(iter(faults.causes.values())) from None

        try:
            chosen = mask_decoding(read, len(whole_set) or len(self), decoding, binary, legend)
        except FormatError as error:
            raise FormatError(f"{root}: {error}") from None
        # Where `remap` speaks of white, that has not become class 1.
        if chosen.table and chosen.table.by == "level" and {255, 65535} & dict(remap).keys():
            chosen = replace(chosen, table=None)
        self.files.decoding = renumbered(chosen, remap) if remap else chosen


def as_stored(files: ImageFiles) -> ImageFiles:
    """The same files, with their orientation tags ignored."""
    stored = copy.copy(files)
    stored.decoding = replace(files.decoding, exif=False)
    return stored


def _naming(faults: RowFaults, field: str, paths: list[str]) -> RowFaults:
    """The same faults, each saying which file it is about."""
    causes = dict(faults.causes)
    for row, cause in faults.causes.items():
        if isinstance(cause, FormatError):
            causes[row] = FormatError(f"its {field} {paths[row]}: {cause}")
        elif isinstance(cause, OSError):
            causes[row] = OSError(cause.errno, cause.strerror, paths[row])
    return RowFaults(causes, faults.op)
