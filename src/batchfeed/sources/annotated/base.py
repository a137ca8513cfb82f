"""What the annotated sources share: flat columns, checked boxes, and one rule for sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.codecs.rasters.files import Rasters
from batchfeed.core import checks, geometry
from batchfeed.core.columns import Columns, Ragged, Strings, take
from batchfeed.core.errors import Fault, FormatError, RowFaults, as_rows, refuse, warn
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import Kinds
from batchfeed.core.objects import FittedBoxes, ragged
from batchfeed.core.polygons import PolygonColumn, PolygonMasks, Polygons
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Flags, Integers, Sample
from batchfeed.sources.annotated.boxes import Report, clean
from batchfeed.sources.annotated.outlines import Outlines
from batchfeed.sources.base import FieldNames, Source, wants
from batchfeed.sources.files import FileSource
from batchfeed.sources.format import Format, Options, build
from batchfeed.sources.image_files import ImageFiles, header_readers
from batchfeed.sources.listing import Listing
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.files import version_of

_STRAYS, _STRAY_SHARE = 1, 0.02  # more invalid boxes than both of these are no slips of the hand
NO_OUTLINE = (
    "it has no outline, so its mask is unknown; open the source with masks='boxes' to fill the "
    "boxes of such objects, or masks='empty' to leave their masks empty"
)
_BOX_FAULTS = {
    "dropped": ("box", "is inside out, not finite or has no area in its image, and is dropped"),
    "clipped": ("clipped", "is cut back to its image"),
    "tiny": ("tiny", "is no larger than a pixel"),
}


@dataclass(frozen=True)
class Settings:
    """The arguments that the annotated sources have in common. `VOC` and `COCO` explain them."""

    mode: str
    exif: bool | None
    max_pixels: int
    measure: bool = False
    skip_unknown: bool = False
    skip_invalid: bool = False
    masks: bool | str = False
    missing: str = "raise"
    polygons: bool = False

    def __post_init__(self) -> None:
        for name in ("measure", "skip_unknown", "skip_invalid", "polygons"):
            checks.flag(name, getattr(self, name))
        checks.choice("missing", self.missing, ("raise", "skip"))
        if self.masks not in (True, False):
            checks.choice("masks", self.masks, ("boxes", "empty"))
        _ = self.decoding

    @cached_property
    def decoding(self) -> Decoding:
        return Decoding(self.mode, True if self.exif is None else self.exif, self.max_pixels)


class Annotated(FileSource):
    """Image files with objects.

    An image comes upright, unless the size that its annotation states fits only the stored pixels.
    Coordinates are never turned or scaled. An image whose size fits neither way is a bad sample.

    Attributes:
        classes: The name of each label.
        report: Which boxes were dropped, clipped or skipped.
    """

    classes: list[str]
    _origins: Strings  # the annotation file of each sample, unless `_where` is overridden
    _unmatched: tuple[Fault, ...] = ()
    _made_of_polygons = False  # whether the boxes are only those around the objects' polygons

    def __init__(
        self,
        files: ImageFiles,
        settings: Settings,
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
        self._settings = settings
        self._columns: Columns = {}
        self._outlines: Outlines | None = None
        self._unoutlined: int | None = None  # the first sample whose masks are unknown
        self._sizes = np.zeros((len(files), 2), np.int64)
        self.report = Report()
        unreadable = np.zeros(len(files), bool) if missing is None else missing
        if stated is not None:
            self._sizes = _sizes(files, stated, settings.measure)
            unreadable = unreadable | (self._sizes[:, 0] == 0)
        if unreadable.any():
            first = int(unreadable.argmax())
            warn(
                f"{unreadable.sum()} of {len(self)} images are missing or unreadable, and will "
                f"fail to load; the first is {self.key(first)}, for {self.origin(first)}"
            )

    def _set_objects(
        self, columns: Columns, outlines: Outlines | None = None, numbers: Integers | None = None
    ) -> None:
        """Clean and keep `columns`. `numbers` has each box's place among all that were parsed."""
        if outlines is None and (self._settings.masks or self._settings.polygons):
            option = "masks" if self._settings.masks else "polygons"
            raise ValueError(
                f"{option}=True, but no object in {self!r} has a polygon or run lengths"
            )
        self._columns, self._outlines = columns, outlines
        if not isinstance(boxes := columns.get("boxes"), Ragged):
            return
        self.report, kept = clean(columns, self._sizes, Kinds.of(self))
        self._judge_boxes(len(kept))
        numbers = np.arange(len(kept)) if numbers is None else numbers
        self._numbers = Ragged(numbers, boxes.offsets).select(kept)
        if outlines is None or isinstance(self._settings.masks, str):
            return
        if len(lacking := np.flatnonzero(outlines.missing(numbers) & kept)):
            self._unoutlined = index = int(boxes.owners[lacking[0]])
            if self._settings.masks:
                file, place = self._where(index)
                cause = f"object {lacking[0] - boxes.offsets[index] + 1}: {NO_OUTLINE}"
                raise FormatError.of(Fault(file, cause, place))

    def _judge_boxes(self, count: int) -> None:
        """Warn of a few invalid boxes. Raise for many, which mean that all are being misread."""
        dropped, tiny = len(self.report.dropped), len(self.report.tiny)
        if dropped > max(_STRAYS, _STRAY_SHARE * count) and not self._settings.skip_invalid:
            remedy = (
                f"{dropped} of {count} boxes are too many to be slips: see that their numbers are "
                "in the format's order and units, or pass skip_invalid=True to go on without them"
            )
            raise FormatError.of(*self._box_faults("dropped"), remedy=remedy)
        boxes = self._columns["boxes"]
        if tiny > 1 and isinstance(boxes, Ragged) and boxes.values.max() <= 2 < self._sizes.max():
            remedy = "all boxes lie in the first pixels, so they seem to be fractions: write pixels"
            raise FormatError.of(*self._box_faults("tiny"), remedy=remedy)
        if dropped and not self._settings.skip_invalid:
            first = self._box_faults("dropped")[0]
            warn(f"{dropped} of {count} boxes are invalid (see the source's `report`): {first}")

    def _box_faults(self, name: str) -> list[Fault]:
        kind, what = _BOX_FAULTS[name]
        faults = []
        for index, number in getattr(self.report, name).tolist():
            file, place = self._where(index)
            faults.append(Fault(file, f"object {number + 1} {what}", place, kind, index))
        return faults

    def _leave_out(self, paths: Sequence[str], lacking: str, doubt: str = "") -> None:
        """Note files that are no part of any sample, because they have no `lacking`.

        If there is a `doubt` whether labels or images are lost by that, the user must allow it.
        """
        if paths and doubt and self._settings.missing == "raise":
            faults = (Fault(path, f"it has no {lacking}", kind="unmatched") for path in paths)
            raise FormatError.of(*faults, remedy=f"{doubt}, or pass missing='skip' to leave it out")
        cause = f"it has no {lacking}, and is left out"
        self._unmatched += tuple(Fault(path, cause, kind="unmatched") for path in paths)
        if paths:
            warn(f"{len(paths)} files have no {lacking} and are left out, such as {paths[0]}")

    @property
    def faults(self) -> list[Fault]:
        """The files that were left out, and the boxes in `report`."""
        return [*self._unmatched, *(f for name in _BOX_FAULTS for f in self._box_faults(name))]

    def _where(self, index: int) -> tuple[str, str]:
        return self._origins.take(np.array([index]))[0], ""

    def origin(self, index: int) -> str:
        """Where a sample is annotated: a file, and the place in it if it describes many images."""
        return ", ".join(filter(None, self._where(index)))

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        try:
            columns = super().read(indices, fields, executor)
        except RowFaults as faults:
            for row, cause in faults.causes.items():
                is_image = getattr(cause, "filename", None) in (None, self.key(indices[row]))
                if isinstance(cause, FileNotFoundError) and is_image:
                    cause.strerror = f"{cause.strerror} (the image of {self.origin(indices[row])})"
            raise
        if isinstance(masks := columns.get("masks"), PolygonMasks) and not executor.cache(Rasters):
            for row, size in enumerate(masks.sizes.tolist()):
                try:
                    self._files.decoding.check_size(*size)
                except FormatError as cause:
                    raise RowFaults({row: cause}) from None
        if isinstance(images := columns.get("image"), EncodedColumn):
            columns["image"] = images = images.fitting(stated := self._sizes[indices], executor)
            found = images.sizes(executor)
            refuse(
                (stated != found).any(axis=1) & (stated[:, 0] > 0),
                lambda row: self._contradiction(int(indices[row]), found[row]),
            )
        return columns

    def _contradiction(self, index: int, found: Integers) -> FormatError:
        height, width = self._sizes[index]
        fix = (
            "if only the stated size is wrong, pass measure=True; if the image was resized or "
            "turned after it was labelled, use the original"
        )
        if (width, height) == tuple(found) and not self._files.decoding.exif:
            fix = f"if it was labelled upright, pass exif=True; {fix}"
        return FormatError(
            f"it is {found[1]}x{found[0]} pixels, but {self.origin(index)} is for "
            f"{width}x{height}; {fix}",
            kind="size",
        )

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns: Columns = {
            name: take(column, indices)
            for name, column in self._columns.items()
            if wants(fields, name)
        }
        if self._outlines is None:
            return columns
        settings = self._settings
        is_smooth = settings.polygons or self._made_of_polygons
        has_masks = settings.masks if fields is None else "masks" in fields
        has_polygons = settings.polygons if fields is None else is_smooth and "polygons" in fields
        boxes = columns.get("boxes") if is_smooth else None
        if not (has_masks or has_polygons or boxes is not None):
            return columns
        self._require_sizes(indices, "masks" if has_masks else "polygons")
        numbers, sizes = self._numbers.take(indices), self._sizes[indices]
        polygons = self._outlines.polygons(numbers, sizes, pixelated=not is_smooth)
        if isinstance(boxes, Ragged):
            columns["boxes"] = FittedBoxes.around(boxes, polygons, self._made_of_polygons)
        if has_masks:
            filled = self._filled(polygons, self._outlines.missing(numbers.values), indices)
            columns["masks"] = PolygonMasks(filled, numbers.offsets, sizes)
        if has_polygons:
            columns["polygons"] = PolygonColumn(polygons, numbers.offsets)
        return columns

    def _filled(self, polygons: Polygons, missing: Flags, indices: Integers) -> Polygons:
        """`polygons`, with a box or nothing for each `missing` one, as the option `masks` says."""
        if not missing.any() or self._settings.masks == "empty":
            return polygons
        boxes = ragged(self._columns, "boxes").take(indices)
        if self._unoutlined is not None:
            rows = boxes.owners[missing].tolist()
            raise RowFaults({row: FormatError(self._no_masks(indices[row])) for row in rows})
        corners = geometry.outlines_of(np.floor(boxes.values[missing] + 0.5))
        return polygons.replaced(missing, Polygons.of_corners(corners))

    def _no_masks(self, index: int) -> str:
        return f"an object of {self.origin(index)}: {NO_OUTLINE}"

    def _require_sizes(self, indices: Integers, field: str) -> None:
        refuse(
            self._sizes[indices, 0] == 0,
            lambda row: FormatError(
                f"its {field} need its size, which could not be read when the data set was opened"
            ),
        )

    @property
    def outlined(self) -> bool:
        return self._outlines is not None

    @property
    def withheld(self) -> Mapping[str, str]:
        return {} if self._unoutlined is None else {"masks": self._no_masks(self._unoutlined)}

    @property
    def on_request(self) -> frozenset[str]:
        is_spare = self._outlines and not self._settings.masks and self._unoutlined is None
        has_polygons = self._outlines and self._made_of_polygons and not self._settings.polygons
        return frozenset(["masks"] * bool(is_spare) + ["polygons"] * bool(has_polygons))

    def annotation(self, index: int) -> Sample:
        """A sample's boxes, labels and the like, without its image and masks. No file is read."""
        indices = np.array([range(len(self))[index]])
        with self.naming_faults(indices):
            columns = self.read(indices, frozenset({*self._columns, "captions", "key"}), Executor())
        return {name: column[0] for name, column in columns.items()}

    def _measure(self, executor: Executor) -> Integers:
        sizes = self._sizes.copy()
        with as_rows(unknown := np.flatnonzero(sizes[:, 0] == 0)):
            sizes[unknown] = self._files.sizes(executor, unknown)
        return sizes


class AnnotatedFormat(Format):
    """A format whose source takes a path and a split, and finds that split by any name."""

    source: type[Annotated]

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        return split

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        path = listing.path if listing.is_folder else listing.files[0]
        return build(self.source, path, split, **options)


def versions(paths: list[str]) -> list[tuple[int, int] | None]:
    """The version of each file, or None if it does not exist."""
    found: list[tuple[int, int] | None] = []
    listing.look_at(paths)
    for path in paths:
        try:
            found.append(version_of(path))
        except (FileNotFoundError, NotADirectoryError):
            found.append(None)
    return found


def _sizes(files: ImageFiles, stated: Integers, measure: bool) -> Integers:
    """The `stated` sizes, and those in the headers where none is stated or `measure` is set."""
    sizes = np.zeros_like(stated) if measure else stated.copy()
    rows = np.flatnonzero(sizes[:, 0] == 0)
    sizes[rows] = _measured(files.paths(rows), files.decoding)
    # With `measure`, a stated size still says which way up an image was labelled.
    rows = rows[(stated[rows] == sizes[rows, ::-1]).all(axis=1) & (stated[rows, 0] > 0)]
    sizes[rows] = _measured(files.paths(rows), files.as_stored().decoding)
    return sizes


def _measured(paths: list[str], decoding: Decoding) -> Integers:
    """The sizes of image files, from the cache or their headers, with zeros for bad files."""
    stamps, files = versions(paths), ImageFiles("", paths, decoding)
    sizes = np.zeros((len(paths), 2), np.int64)

    def with_sizes_of(rows: Integers) -> dict[str, Array]:
        executor = header_readers()
        with progress(len(rows), "Reading image sizes") as advance:
            for chunk in np.array_split(rows, -(-len(rows) // 1024)):
                sizes[chunk] = files.sizes(executor, chunk, strict=False)
                advance(len(chunk))
        return {"sizes": sizes}

    if len(present := np.flatnonzero([stamp is not None for stamp in stamps])):
        subject = [paths[0], paths[-1], decoding.mode, decoding.exif, decoding.max_pixels]
        cached = derived("image-sizes-2", subject, [paths, stamps], lambda: with_sizes_of(present))
        sizes[:] = cached["sizes"]
        if len(bad := present[sizes[present, 0] == 0]):  # it may have become readable unchanged
            with_sizes_of(bad)
    return sizes
