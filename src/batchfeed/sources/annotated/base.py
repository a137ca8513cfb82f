"""What the annotated sources share: flat columns, checked boxes, and one rule for sizes."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Ragged, take
from batchfeed.core.errors import FormatError, RowFaults, refuse, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Flags, Integers, Sample
from batchfeed.formats.outlines import Outlines
from batchfeed.sources.annotated.boxes import Report, clean
from batchfeed.sources.annotated.measuring import measure
from batchfeed.sources.base import Fields, wants
from batchfeed.sources.files import FileSource
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import header_sizes


@dataclass(frozen=True)
class Options:
    """The arguments that every annotated source takes."""

    mode: str
    exif: bool | None
    max_pixels: int
    measure: bool = False
    masks: bool = False

    def __post_init__(self) -> None:
        checks.flag("measure", self.measure)
        checks.flag("masks", self.masks)
        _ = self.decoding

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.mode, False if self.exif is None else self.exif, self.max_pixels)


class Annotated(FileSource):
    """Image files with objects.

    Coordinates are taken to describe the pixels as they are delivered: as stored, or upright with
    `exif=True`. They are never turned or scaled. An image whose size is not the one that its
    annotation states is a bad sample, and so is one that is missing.

    Attributes:
        classes: The name of each label.
        report: Which boxes were dropped, clipped or skipped.
    """

    classes: list[str]

    def __init__(
        self,
        files: ImageFiles,
        options: Options,
        stated: Integers | None = None,
        missing: Flags | None = None,
    ) -> None:
        """
        Args:
            stated: The size of each image, or zeros where its header must tell. With None, no
                header is read until `sizes` is used.
            missing: The images that are known not to exist.
        """
        super().__init__(files)
        self._options = options
        self._columns: Columns = {}
        self._outlines: Outlines | None = None
        self._sizes = np.zeros((len(files), 2), np.int64)
        self.report = Report()
        unreadable = np.zeros(len(files), bool) if missing is None else missing
        if stated is not None:
            if not options.measure:
                self._sizes[:] = stated
            self._measure(np.flatnonzero((self._sizes[:, 0] == 0) & ~unreadable))
            unreadable = unreadable | (self._sizes[:, 0] == 0)
        if unreadable.any():
            first = int(unreadable.argmax())
            warn(
                f"{unreadable.sum()} of {len(self)} images are missing or unreadable, and will "
                f"fail to load; the first is {self.key(first)}, for {self.origin(first)}"
            )

    def _measure(self, indices: Integers) -> None:
        self._sizes[indices], turned = measure(self._files, indices)
        if self._options.exif is None and turned.any():
            warn(
                f"{turned.sum()} images, such as {self.key(int(indices[turned.argmax()]))}, are "
                "stored on their side, and their annotations do not say which way up they were "
                "labelled; pass exif=True for upright, as most tools show them, or exif=False"
            )

    def _set_objects(
        self, columns: Columns, outlines: Outlines | None = None, numbers: Integers | None = None
    ) -> None:
        """Clean and keep `columns`. `numbers` are those of the boxes in `outlines`."""
        if outlines is None and self._options.masks:
            raise ValueError(f"masks=True, but no object in {self!r} has a polygon or run lengths")
        self._columns, self._outlines = columns, outlines
        if not isinstance(boxes := columns.get("boxes"), Ragged):
            return
        self.report, kept = clean(columns, self._sizes)
        if outlines is not None:
            numbers = np.arange(len(kept)) if numbers is None else numbers
            self._numbers = Ragged(numbers, boxes.offsets).select(kept)
        for places, what in (
            (self.report.dropped, "have no area in their image or are not finite, and are dropped"),
            (self.report.tiny, "are no larger than a pixel, perhaps stray clicks, and are kept"),
        ):
            if len(places):
                index, number = places[0].tolist()
                warn(
                    f"{len(places)} of {len(kept)} boxes {what} (see the source's `report`); the "
                    f"first is object {number + 1} of {self.origin(index)}"
                )

    @abstractmethod
    def origin(self, index: int) -> str:
        """Where a sample is annotated: a file, and the place in it if it describes many images."""

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        paths = self._files.paths(indices)
        columns: Columns = {}
        if wants(fields, "image"):
            columns["image"] = self._images(indices, paths, executor)
        columns |= self.annotations(indices, fields, executor)
        if wants(fields, "key"):
            columns["key"] = paths
        return columns

    def _images(self, indices: Integers, paths: list[str], executor: Executor) -> EncodedColumn:
        try:
            images = self._files.read(paths, executor)
        except RowFaults as faults:
            for row, cause in faults.causes.items():
                if isinstance(cause, FileNotFoundError):
                    cause.strerror = f"{cause.strerror} (the image of {self.origin(indices[row])})"
            raise
        stated, found = self._sizes[indices], header_sizes(images, executor)
        refuse(
            (stated != found).any(axis=1) & (stated[:, 0] > 0),
            lambda row: self._contradiction(int(indices[row]), found[row]),
        )
        return images

    def _contradiction(self, index: int, found: Integers) -> FormatError:
        height, width = self._sizes[index]
        fix = "if only the stated size is wrong and the boxes fit the image, pass measure=True"
        if (width, height) == tuple(found):
            other = f"exif={not self._files.decoding.exif}"
            fix = f"if the image has an EXIF orientation, pass {other}; {fix}"
        return FormatError(
            f"it is {found[1]}x{found[0]} pixels, but {self.origin(index)} is for "
            f"{width}x{height}; {fix}"
        )

    def annotations(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        columns: Columns = {
            name: take(column, indices)
            for name, column in self._columns.items()
            if wants(fields, name)
        }
        is_asked = self._options.masks if fields is None else "masks" in fields
        if self._outlines is not None and is_asked:
            columns["masks"] = self._masks(self._outlines, indices, executor)
        return columns

    def _masks(self, outlines: Outlines, indices: Integers, executor: Executor) -> list[np.ndarray]:
        self._require_sizes(indices, "masks")
        numbers, sizes = self._numbers.take(indices), self._sizes[indices].tolist()
        if outlines.count_missing(numbers.values):
            warn(f"some objects in {self!r} have no outline, so their masks are empty")

        def draw(row: int) -> np.ndarray:
            height, width = sizes[row]
            self._files.decoding.check_size(height, width)
            return outlines.draw(numbers[row], height, width)

        return executor.map(draw, len(indices))

    def _require_sizes(self, indices: Integers, field: str) -> None:
        refuse(
            self._sizes[indices, 0] == 0,
            lambda row: FormatError(
                f"its {field} need its size, which could not be read when the data set was opened"
            ),
        )

    @property
    def on_request(self) -> frozenset[str]:
        return frozenset({"masks"} if self._outlines and not self._options.masks else ())

    @property
    def runs_python(self) -> bool:
        return self._options.masks

    def annotation(self, index: int) -> Sample:
        """A sample's boxes, labels and the like, without its image and masks. No file is read."""
        indices = np.array([range(len(self))[index]])
        with self.naming_faults(indices):
            columns = self.read(indices, frozenset({*self._columns, "captions", "key"}), Executor())
        return {name: column[0] for name, column in columns.items()}

    @cached_property
    def sizes(self) -> Integers:
        """Height and width of each image, as its annotation states or else its header."""
        sizes = self._sizes.copy()
        unknown = np.flatnonzero(sizes[:, 0] == 0)
        sizes[unknown] = measure(self._files, unknown)[0]
        for index in np.flatnonzero(sizes[:, 0] == 0)[:, None]:
            with self.naming_faults(index):  # says what is wrong with the file
                images = self._images(index, self._files.paths(index), Executor())
                sizes[index] = header_sizes(images, Executor())
        return sizes
