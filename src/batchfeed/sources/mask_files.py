"""Masks and other maps, each of which belongs to an image."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, naming_field, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Flags, Integers
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_values import Legend, mask_decoding, renumbered


class Maps(ABC):
    """The pictures of the field `field`, in the order of their images.

    A photo with an orientation tag comes upright, unless its map fits only the stored pixels.
    """

    field = "mask"

    @abstractmethod
    def add_to(self, columns: Columns, indices: Integers, executor: Executor) -> None:
        """Put the maps at `indices` into `columns`, and turn the images there to fit them."""

    @abstractmethod
    def _have_sizes(self, indices: Integers, sizes: Integers, executor: Executor) -> Flags:
        """Which of some maps were drawn on pictures of these sizes."""

    def turned(self, images: EncodedColumn, indices: Integers, executor: Executor) -> EncodedColumn:
        """The images as `add_to` leaves them. Only the maps of photos on their side are read."""
        stored = images.with_decoding(replace(images.decoding, exif=False)).sizes(executor, False)
        sizes = self._fitting(indices, images.sizes(executor, False), stored, executor)
        return images.fitting(sizes, executor)

    def sizes_of(self, images: ImageFiles, executor: Executor) -> Integers:
        """Height and width of all the images, as `add_to` leaves them."""
        upright = images.sizes(executor)
        stored = images.as_stored().sizes(executor) if images.decoding.exif else upright
        return self._fitting(np.arange(len(images)), upright, stored, executor)

    def _fitting(
        self, indices: Integers, upright: Integers, stored: Integers, executor: Executor
    ) -> Integers:
        is_stored = upright[:, 0] != stored[:, 0]
        rows = np.flatnonzero(is_stored)
        is_stored[rows] = self._have_sizes(indices[rows], stored[rows], executor)
        return np.where(is_stored[:, None], stored, upright)


class MapFiles(Maps):
    """Maps in files of their own. One of another size than its image is a bad sample."""

    def __init__(self, field: str, files: ImageFiles) -> None:
        self.field, self.files = field, files

    def _have_sizes(self, indices: Integers, sizes: Integers, executor: Executor) -> Flags:
        return np.asarray((self.files.sizes(executor, indices, strict=False) == sizes).all(axis=1))

    def add_to(self, columns: Columns, indices: Integers, executor: Executor) -> None:
        paths = self.files.paths(indices)
        with naming_field(self.field, paths):
            masks = self.files.read(paths, executor)
            masks.names = paths
            sizes = masks.sizes(executor)
        columns[self.field] = masks
        images = columns.get("image")
        if not isinstance(images, EncodedColumn) or (sizes == images.sizes(executor)).all():
            return
        columns["image"] = images = images.fitting(sizes, executor)
        columns[self.field] = masks = masks.fitting(fitted := images.sizes(executor), executor)
        sizes = masks.sizes(executor)

        def cause(row: int) -> FormatError:
            return FormatError(
                f"it is {fitted[row, 1]}x{fitted[row, 0]} pixels, "
                f"but its {self.field} {paths[row]} is {sizes[row, 1]}x{sizes[row, 0]}",
                kind="size",
            )

        refuse((sizes != fitted).any(axis=1), cause)


class MaskFiles(MapFiles):
    """Class maps. What their values stand for is decided once, from some of them.

    Args:
        files: With the decoding of their images, which is replaced.
        binary, legend: As for `mask_decoding`.
        whole_set: The paths of the masks of all splits, if there are more than `files`.
        remap: Pairs of a class and the class that it becomes.
    """

    def __init__(
        self,
        files: ImageFiles,
        binary: bool | None = None,
        legend: Legend | None = None,
        whole_set: Sequence[str] = (),
        remap: tuple[tuple[int, int], ...] = (),
    ) -> None:
        super().__init__("mask", files)

        def read(picks: Integers) -> Iterator[bytes]:
            paths = [whole_set[pick] for pick in picks] if whole_set else files.paths(picks)
            for contents in files.readable(paths, Executor()):
                yield from contents.tolist()

        try:
            chosen = mask_decoding(read, len(whole_set or files), files.decoding, binary, legend)
        except FormatError as error:
            raise FormatError(f"{files.root}: {error}") from None
        # Where `remap` speaks of white, that has not become class 1.
        if chosen.table and chosen.table.by == "level" and {255, 65535} & dict(remap).keys():
            chosen = replace(chosen, table=None)
        self.files.decoding = renumbered(chosen, remap) if remap else chosen
