"""The list `annotations` of a COCO file, turned into flat arrays as it is read."""

from __future__ import annotations

import math
import reprlib
from array import array
from collections import defaultdict
from collections.abc import Callable
from itertools import chain, compress, count
from operator import is_not
from typing import Annotated, Any

import msgspec
import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.outlines import OutlineBuilder, checked_runs
from batchfeed.sources.annotated.values import member
from batchfeed.sources.documents import parse_json

_USUAL = 1 << 62  # numbers below it stand for themselves, and those from it on for other ids
_Number = Annotated[int, msgspec.Meta(gt=-_USUAL, lt=_USUAL)]
_Name = Annotated[str, msgspec.Meta(pattern=r"[^\d\s]")]


class _RunLengths(msgspec.Struct, gc=False):
    size: list[int]
    counts: msgspec.Raw


class COCOObject(msgspec.Struct, gc=False):
    """An annotation as most tools write it. `COCOObjects` brings all others into this form."""

    image_id: _Number | _Name
    category_id: _Number
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool = 0
    keypoints: list[float] | None = None
    segmentation: list[msgspec.Raw] | _RunLengths | None = None
    attributes: Any = None
    area: Any = None
    segments_info: None = None  # keeps panoptic annotations from fitting


class COCOObjects:
    """A file's annotations. As Python objects they would take ten times its size."""

    def __init__(self, path: str, advance: Callable[[int], None]) -> None:
        self._path, self._advance = path, advance
        self._unusual_ids: dict[int | str, int] = defaultdict(count(_USUAL).__next__)
        self.owners, self.category_ids = array("q"), array("q")
        self._captions: list[str] = []
        self._stated, self._crowd = array("d"), array("b")
        self._keypoints, self._keypoint_counts = array("f"), array("q")
        self._outlines = OutlineBuilder(self._fault)

    def _fault(self, number: int, cause: str) -> Fault:
        return Fault(self._path, cause, f"annotations[{number}]")

    def add(self, entries: list[Any]) -> None:
        """The next annotations, as `COCOObject`s or plain values."""
        is_typed = type(entries[0]) is COCOObject
        is_plain = is_typed and not [1 for one in entries if one.attributes or one.keypoints]
        if objects := entries if is_plain and not self._captions else self._checked(entries):
            self._add_outlines([one.segmentation for one in objects], is_typed)
            self._add_columns(objects)
        self._advance(len(entries))

    def _number_of(self, image: int | str) -> int:
        return image if type(image) is int and image < _USUAL else self._unusual_ids[image]

    def _checked(self, entries: list[Any]) -> list[COCOObject]:
        objects: list[COCOObject] = []
        first = len(self.owners)
        try:
            for entry in entries:
                if type(entry) is not COCOObject:
                    if (entry := self._tidied(entry, len(objects) + len(self._crowd))) is None:
                        continue
                elif self._captions:
                    raise FormatError("it has no 'caption'")
                if entry.attributes:
                    _turn(entry)
                if entry.keypoints and (length := len(entry.keypoints)) % 3:
                    raise FormatError(f"keypoints must be triples, not {length} numbers")
                objects.append(entry)
        except FormatError as cause:
            number = len(self._captions) or first + len(objects)
            raise FormatError.of(self._fault(number, str(cause))) from None
        return objects

    def _tidied(self, entry: Any, earlier_objects: int) -> COCOObject | None:
        """An object whose numbers may be strings, and the like. A caption is kept at once."""
        image = values.identity("image_id", member(entry, "image_id"))
        if "segments_info" in entry:
            raise FormatError("panoptic annotations are not supported; open the instances file")
        if self._captions or ("caption" in entry and "bbox" not in entry and not earlier_objects):
            self._captions.append(values.text(entry, "caption"))
            self.owners.append(self._number_of(image))
            return None
        category = values.whole("category_id", member(entry, "category_id"))
        if "bbox" not in entry and not earlier_objects:
            raise FormatError(
                f"it has no 'bbox', only {[*entry]}; if it labels a whole image, open the class "
                "folders with bf.sources.ImageFolder, or list the labels for bf.sources.Table"
            )
        x, y, width, height = values.numbers("bbox", member(entry, "bbox"), 4)
        return COCOObject(
            image,
            category,
            (x, y, width, height),
            values.flag(entry.get("iscrowd")),
            values.numbers("keypoints", entry.get("keypoints") or []),
            entry.get("segmentation"),
            entry.get("attributes"),
            entry.get("area"),
        )

    def _add_columns(self, objects: list[COCOObject]) -> None:
        points, point_counts = values.joined_numbers([one.keypoints or () for one in objects])
        self.owners.fromlist([self._number_of(one.image_id) for one in objects])
        self.category_ids.fromlist([one.category_id for one in objects])
        self._crowd.frombytes(bytes([one.iscrowd > 0 for one in objects]))
        self._keypoint_counts.frombytes(point_counts.tobytes())
        areas = [area if type(area := one.area) is float else _area(area) for one in objects]
        boxes = values.joined_numbers([one.bbox for one in objects])[0].reshape(-1, 4)
        self._stated.frombytes(np.column_stack([boxes, areas]).tobytes())
        with np.errstate(over="ignore"):
            self._keypoints.frombytes(points.astype(np.float32).tobytes())

    def _add_outlines(self, segmentations: list[Any], is_raw: bool) -> None:
        """With `is_raw`, their numbers are still JSON."""
        lists = [one if type(one) is list else () for one in segmentations]
        parsed = _native.number_lists([*chain.from_iterable(lists)]) if is_raw else None
        counts = list(map(len, lists))
        polygons, runs = [], {}
        for place in (
            compress(count(), map(is_not, segmentations, lists)) if parsed else range(len(lists))
        ):
            if not (one := segmentations[place]):
                continue
            try:
                if counts[place]:
                    own = _polygons([_plain(raw) for raw in one] if is_raw else one)
                    polygons += own
                    counts[place] = len(own)
                else:
                    runs[place] = self._runs(one)
            except FormatError as cause:
                raise FormatError.of(self._fault(len(self.owners) + place, str(cause))) from None
        coordinates, lengths = parsed or values.joined_numbers(polygons)
        self._outlines.add(coordinates, lengths, counts, runs)

    def _runs(self, entry: Any) -> Integers:
        if type(entry) is _RunLengths:
            if parsed := _native.number_lists([entry.counts]):
                return checked_runs(entry.size, parsed[0])
            entry = {"size": entry.size, "counts": _plain(entry.counts)}
        if not isinstance(entry, dict):
            found = reprlib.repr(entry)
            raise FormatError(f"segmentation must be polygons or run lengths, not {found}")
        size, counts = member(entry, "size"), member(entry, "counts")
        is_text = isinstance(counts, str)
        return checked_runs(size, counts if is_text else np.array(values.numbers("counts", counts)))

    def arrays(self, images: dict[int | str, int], category_ids: list[int]) -> dict[str, Array]:
        """`images` has the place of each id, and `category_ids` are in the order of the classes."""
        owners = _places(self.owners, [*map(self._number_of, images)])
        if strays := np.flatnonzero(owners < 0).tolist():
            ids = dict(enumerate(self._unusual_ids, _USUAL))
            causes = {
                n: f"no image has the id {ids.get(self.owners[n], self.owners[n])!r}"
                for n in strays
            }
            raise FormatError.of(*map(self._fault, causes, causes.values()))
        order = np.argsort(owners, kind="stable")
        arrays: dict[str, Array] = {
            "places": order,
            "offsets": offsets_of(np.bincount(owners, minlength=len(images))),
        }
        if self._captions:
            captions = values.pack(self._captions[i] for i in order.tolist())
            return arrays | {"captions": captions, "kinds": order[:0]}

        arrays["kinds"] = self._kinds(category_ids)[order]
        arrays["stated"] = stated = np.asarray(self._stated).reshape(-1, 5)
        x, y, width, height, area = stated.T
        boxes = np.empty((len(order), 4), np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            boxes[:, :2], boxes[:, 2], boxes[:, 3] = stated[:, :2], x + width, y + height
            arrays["area"] = np.where(np.isnan(area), width * height, area).astype("f4")[order]
        arrays["boxes"] = boxes.take(order, axis=0)
        arrays["crowd"] = np.array(self._crowd, bool)[order]
        if self._keypoints:  # objects with fewer of them than others get invisible ones
            counts = np.asarray(self._keypoint_counts) // 3
            padded = np.zeros((len(counts), counts.max(), 3), np.float32)
            padded[np.arange(counts.max()) < counts[:, None]] = np.reshape(self._keypoints, (-1, 3))
            arrays["keypoints"] = padded[order]
        return arrays | self._outlines.arrays()

    def _kinds(self, category_ids: list[int]) -> Integers:
        """The place of each object's category among `category_ids`."""
        kinds = _places(self.category_ids, category_ids)
        if strays := np.flatnonzero(kinds < 0).tolist():
            causes = {n: f"no category has the id {self.category_ids[n]}" for n in strays}
            remedy = f"'categories' has {reprlib.repr(category_ids)}"
            raise FormatError.of(*map(self._fault, causes, causes.values()), remedy=remedy)
        return kinds


def _places(numbers: array[int], known: list[int]) -> Integers:
    """The place of each number in `known`, or -1."""
    listed = np.array([*known, np.iinfo(np.int64).max])
    order = np.argsort(listed, kind="stable")
    places: Integers = order[listed[order].searchsorted(numbers)]
    places[(listed[places] != numbers) | (places == len(known))] = -1
    return places


def _area(value: Any) -> float:
    """NaN for the placeholders that tools write, as only scoring needs it."""
    try:
        return values.number("area", value)
    except FormatError:
        return math.nan


def _plain(raw: msgspec.Raw) -> Any:
    try:
        return parse_json(bytes(raw))
    except ValueError as error:
        raise FormatError(f"its segmentation is bad JSON: {error}") from None


def _polygons(entry: list[Any]) -> list[list[float]]:
    """A list of polygons, or a single one."""
    polygons = entry if isinstance(entry[0], list) else [entry]
    return [values.numbers("a polygon", polygon) for polygon in polygons]


def _turn(entry: COCOObject) -> None:
    """Replace a box that CVAT rotated with the upright one around it."""
    if type(entry.attributes) is dict and (rotation := entry.attributes.get("rotation")):
        x, y, width, height = entry.bbox
        degrees = values.number("rotation", rotation)
        x, y, right, bottom = values.turned((x, y, x + width, y + height), degrees)
        entry.bbox = x, y, right - x, bottom - y
