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
from batchfeed.sources.annotated.outlines import OutlineBuilder, Outlines
from batchfeed.sources.annotated.parsed import Annotation, LabelledObject, Parsed
from batchfeed.sources.annotated.per_image import FilePerImage, FileType
from batchfeed.sources.annotated.trees import Tree
from batchfeed.sources.classes import checked_classes
from batchfeed.sources.documents import decode_json, parse_each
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
            (part,) = trees.chosen_parts([(tree, split)])
            parsed = part.parsed
            if "" in parsed.classes and not skip_unknown:
                parsed.refuse(
                    parsed["kinds"].values == parsed.classes.index(""),
                    lambda _: "a point or a line has no box",
                    "pass skip_unknown=True to leave such shapes out",
                )
            names = trees.object_classes(tree.siblings()) if classes is None else classes
            self.classes = checked_classes(names)
            labels = parsed.labels(self.classes, skip_unknown)
            self._open_parts([part], settings)
            outlines, numbers = _outlines(tree.parsed), parsed["numbers"].values
            self._set_objects({"boxes": parsed["boxes"], "labels": labels}, outlines, numbers)


def _outlines(parsed: Parsed) -> Outlines | None:
    builder, arrays = OutlineBuilder(parsed.fault), parsed.arrays
    builder.add(arrays["coordinates"], arrays["shape_lengths"], arrays["shape_counts"], {})
    return Outlines(built) if (built := builder.arrays()) else None


class LabelmeFormat(AnnotatedFormat):
    source = Labelme

    def claim(self, listing: Listing, options: Options) -> float:
        return LIKELY if listing.is_folder and trees.holds(listing, _JSON) else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return Tree(listing, _JSON).splits()


def parse_annotation(data: bytes, path: str) -> Annotation:
    content = decode_json(data, path)
    try:
        if not isinstance(shapes := values.member(content, "shapes"), list):
            raise FormatError("'shapes' must be a list")
        if not shapes and isinstance(flags := content.get("flags"), dict) and any(flags.values()):
            raise FormatError("it has flags in place of shapes; list such labels in a table")
        size = values.stated_size(content.get("imageHeight"), content.get("imageWidth"))
    except FormatError as cause:
        raise FormatError.of(Fault(path, str(cause))) from None
    objects: dict[int, LabelledObject] = {}  # by the place of their first shape
    firsts: dict[tuple[str, str], int] = {}
    for place, one in enumerate(parse_each(path, _JSON.place, enumerate(shapes), _object)):
        if one.name == "__ignore__":  # labelme's mark for a region that belongs to no class
            continue
        if (group := shapes[place].get("group_id")) is not None:
            place = firsts.setdefault((one.name, str(group)), place)
        objects[place] = _merged(objects[place], one) if place in objects else one
    return Annotation([*objects.values()], [*objects], str(content.get("imagePath") or ""), size)


def _object(shape: Any) -> LabelledObject:
    """A shape without a box gets an empty name."""
    name = values.class_name(str(values.member(shape, "label")))
    kind, listed = shape.get("shape_type") or "polygon", values.member(shape, "points")
    if kind in _WITHOUT_AREA:
        return LabelledObject("", (0, 0, 0, 0))
    if not name or not isinstance(listed, list) or not listed:
        raise FormatError("a shape must have a label and a list of points")
    points = [values.numbers("a point", point, 2) for point in listed]
    if kind == "circle":  # its centre, and a point on it
        (x, y), radius = points[0], math.dist(points[0], points[-1])
        points = [[x + radius * cos, y + radius * sin] for cos, sin in _CIRCLE]
    polygon = [value for point in points for value in point]
    x1, y1, x2, y2 = box = values.hull(polygon)
    if kind == "rectangle":  # two opposite corners, as they were dragged
        polygon = [x1, y1, x2, y1, x2, y2, x1, y2]
    return LabelledObject(name, box, shapes=[] if kind == "mask" else [polygon])


def _merged(first: LabelledObject, other: LabelledObject) -> LabelledObject:
    box = values.hull([*first.box, *other.box])
    return first._replace(box=box, shapes=[*first.shapes, *other.shapes])


_MARK = re.compile(rb'"shapes"\s*:\s*\[|"imagePath"\s*:')
_JSON = FileType(".json", _MARK, parse_annotation, "shapes[{}]", "labelme-5")
