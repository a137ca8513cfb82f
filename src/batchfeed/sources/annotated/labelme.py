"""The JSON files of labelme, and of the tools that follow it: one for each image."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.annotated import trees, values
from batchfeed.sources.annotated.base import AnnotatedFormat, Settings
from batchfeed.sources.annotated.per_image import Annotation, FileType, LabelledObject, SplitRows
from batchfeed.sources.annotated.trees import FilePerImage, Tree
from batchfeed.sources.classes import checked_classes
from batchfeed.sources.documents import decode_json
from batchfeed.sources.format import LIKELY, NO, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.listing import Path

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_CIRCLE = [(math.cos(i * math.tau / 64), math.sin(i * math.tau / 64)) for i in range(64)]


class Labelme(FilePerImage):
    """labelme's JSON files. Gives `image`, `boxes`, `labels` and `key`, and `masks` of the shapes.

    Rectangles, polygons and circles are objects. Those with the same label and `group_id` are one.

    Args:
        root: A folder with each file beside its image, or with `images` and `annotations`.
        split: A folder or a list of ids in it. By default all but the test images.
        classes: The names, in the order of their labels. By default those of a `labels.txt` or
            `classes.txt`, or else the names in all splits, sorted.
        skip_unknown: Leave out other classes, and points and lines, which otherwise are errors.
        masks, polygons: As for `COCO`.
        skip_invalid, missing, measure, encoding, mode, exif, max_pixels: As for `VOC`.
    """

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        classes: Sequence[str] | None = None,
        skip_unknown: bool = False,
        skip_invalid: bool = False,
        missing: str = "raise",
        masks: bool | str = False,
        polygons: bool = False,
        measure: bool = False,
        encoding: str | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(
            mode, exif, max_pixels, measure, skip_unknown, skip_invalid, masks, missing, polygons
        )
        with self.opening(storage_options):
            tree = Tree(Listing.of(store.absolute(root)), _JSON, encoding)
            if not tree.files.names:
                raise store.not_found("No JSON files in", tree.folder.path)
            (rows,) = trees.chosen_rows([(tree, split, tree.files)], "JSON file")
            part = SplitRows(tree.parsed, rows, tree.images)
            if classes is None:
                related = tree.siblings()
                classes = trees.listed_object_classes(related) or trees.found_classes(related)
            self.classes = checked_classes(classes)
            self._open_parts(
                [part], settings, {"labels": part.labels(self.classes, skip_unknown)}, 0
            )
            if not tree.lists(split):
                self._leave_out_unannotated(part)


class LabelmeFormat(AnnotatedFormat):
    source = Labelme

    def claim(self, listing: Listing, options: Options) -> float:
        return LIKELY if listing.is_folder and trees.holds(listing, _JSON) else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        tree = Tree(listing, _JSON)
        return tree.splits(tree.files)


def parse_annotation(data: bytes, path: str) -> Annotation:
    content, place = decode_json(data, path), ""
    objects: dict[Any, LabelledObject] = {}
    try:
        if not isinstance(shapes := values.member(content, "shapes"), list):
            raise FormatError("'shapes' must be a list")
        if not shapes and isinstance(flags := content.get("flags"), dict) and any(flags.values()):
            raise FormatError("it has flags in place of shapes; list such labels in a table")
        size = values.stated_size(content.get("imageHeight"), content.get("imageWidth"))
        for number, shape in enumerate(shapes):
            place = f"shapes[{number}]"
            one = _object(shape, number)
            key = number if shape.get("group_id") is None else (one.name, str(shape["group_id"]))
            objects[key] = _merged(objects[key], one) if key in objects else one
    except FormatError as cause:
        raise FormatError.of(Fault(path, str(cause), place)) from None
    return Annotation(str(content.get("imagePath") or ""), size, list(objects.values()))


def _object(shape: Any, number: int) -> LabelledObject:
    name = values.class_name(str(values.member(shape, "label")))
    kind, listed = shape.get("shape_type") or "polygon", values.member(shape, "points")
    if kind in _WITHOUT_AREA:
        return LabelledObject("", (0, 0, 0, 0), number)
    if not name or not isinstance(listed, list) or not listed:
        raise FormatError("a shape must have a label and a list of points")
    points = [values.numbers("a point", point, 2) for point in listed]
    if kind == "circle":  # its centre, and a point on it
        (x, y), radius = points[0], math.dist(points[0], points[-1])
        points = [[x + radius * cos, y + radius * sin] for cos, sin in _CIRCLE]
    xs, ys = zip(*points, strict=True)
    x1, y1, x2, y2 = min(xs), min(ys), max(xs), max(ys)
    if kind == "rectangle":  # two opposite corners, as they were dragged
        points = [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]
    polygons = [] if kind == "mask" else [[value for point in points for value in point]]
    return LabelledObject(name, (x1, y1, x2, y2), number, polygons=polygons)


def _merged(first: LabelledObject, other: LabelledObject) -> LabelledObject:
    pairs = list(zip(first.corners, other.corners, strict=True))
    corners = [*map(min, pairs[:2]), *map(max, pairs[2:])]
    return first._replace(corners=corners, polygons=[*first.polygons, *other.polygons])


_MARK = re.compile(rb'"shapes"\s*:\s*\[|"imagePath"\s*:')
_JSON = FileType(".json", _MARK, parse_annotation, "shapes[{}]", "labelme-3")
