"""Tables with a row for each box, as TensorFlow's tutorials, Roboflow and Open Images have them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Ragged
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import Annotated, Settings
from batchfeed.sources.annotated.parsed import Annotation, LabelledObject, Parsed, flattened
from batchfeed.sources.annotated.split_files import FilePerSplit, find_images
from batchfeed.sources.base import Source
from batchfeed.sources.classes import UNKNOWN, checked_classes, distinct
from batchfeed.sources.delimited import Row, read_rows
from batchfeed.sources.documents import parse_each
from batchfeed.sources.format import LIKELY, NO, Format, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import role_of, rows_in_split, sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.tables.sheet import SAMPLED, SPLIT, splits_in
from batchfeed.storage import listing as store
from batchfeed.storage.derived import derived
from batchfeed.storage.files import version_of
from batchfeed.storage.listing import Path

# Headers, without case, spaces and punctuation. Of several for one purpose, the first wins.
_COORDINATES = {
    "xyxy": ("xmin|minx|x1|left", "ymin|miny|y1|top", "xmax|maxx|x2|right", "ymax|maxy|y2|bottom"),
    "cxcywh": tuple(f"{a}c|c{a}|{a}cent(?:er|re)|cent(?:er|re){a}" for a in "xy"),
    "xywh": ("x|xmin|left", "y|ymin|top"),
}
_IMAGE = (
    r"(?:image|img|file)(?:file)?(?:name|path)|path|fname|frame",
    r"(?:image|img|file)(?:id)?",
)
_CLASS = (
    r"(?:class|label|category)name",
    r"class|label|category|name",
    r"(?:class|label|category)id",
)
_HEADERLESS = re.compile(rb"""\A\W*[^\n,]+\.(?:jpe?g|png|bmp|webp|tiff?)"?(,[\d.]+){4},""", re.I)
_HEADERLESS_COLUMNS = ["filename", "x1", "y1", "x2", "y2", "class", "width", "height"]
_DECIMAL_COMMA = re.compile(r",(?!\d{3}$)|(?<=^0),")  # but 1,024 may be a thousand
_WHOLE = re.compile(r"^(\d+)\.0*$")
_TOP = 20  # rows, among which the header must be
_NOTHING = ("", "nan", "na", "null", "none")


class BoxTable(Annotated):
    """A table with a row for each box. Gives `image`, `boxes`, `labels` and `key`.

    It also gives `crowd` for a column `iscrowd` or `IsGroupOf`, and `label` if every image has one
    box. Samples are in the order of their first row; a row without a box is an image without any.

    Args:
        table: A CSV file. Its header names the image, the class, and the box: as `xmin`, `ymin`,
            `xmax`, `ymax`; as `x`, `y`, `w`, `h`; or as `bbox`, four numbers in one cell. Without
            a header, a row is image, x1, y1, x2, y2, class. Numbers are pixels, or all fractions.
        images: The folder of the images. By default it is looked for near the file.
        split: Keeps the images that have this in a column such as `split`.
        classes: The names, in the order of their labels. By default those in all splits, sorted.
        class_column: The header of the classes, if it is an unusual one. False makes all "object".
        box_format: "xyxy", "xywh" or "cxcywh", where the header leaves that open.
        skip_unknown, skip_invalid, measure, encoding, mode, exif, max_pixels: As for `VOC`.
    """

    def __init__(
        self,
        table: Path,
        images: Path | None = None,
        *,
        split: str | None = None,
        classes: Sequence[str] | None = None,
        class_column: str | bool | None = None,
        box_format: str | None = None,
        skip_unknown: bool = False,
        skip_invalid: bool = False,
        measure: bool = False,
        encoding: str | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(mode, exif, max_pixels, measure, skip_unknown, skip_invalid)
        with self.opening(storage_options):
            self._path = path = store.absolute(table)
            reading = encoding, class_column
            arrays = _parsed(path, *reading)
            boxes, are_fractions = _corners(path, arrays, box_format)
            names, cells = values.unpack(arrays["filenames"]), values.unpack(arrays["splits"])
            rows = np.array(
                range(len(names)) if split is None else rows_in_split(split, cells, path)
            )
            parsed = Parsed({**arrays, "boxes": boxes}, [path] * len(names), "line {}").take(rows)
            self._lines = arrays["first_lines"][rows]
            self.classes = _classes(path, *reading) if classes is None else checked_classes(classes)
            labels, boxes = parsed.labels(self.classes, skip_unknown), parsed["boxes"].values

            files = find_images(path, images, [names[row] for row in rows], settings.decoding)
            super().__init__(files, settings, arrays["sizes"][rows])
            if are_fractions:
                boxes *= np.tile(np.maximum(self._sizes, 1)[labels.owners, ::-1], 2)
            columns: Columns = {"boxes": Ragged(boxes, labels.offsets), "labels": labels}
            if "crowd" in arrays:
                columns["crowd"] = parsed["crowd"]
            if (labels.lengths == 1).all() and (labels.values != UNKNOWN).all():
                columns["label"] = self.labels = labels.values
            self._set_objects(columns)

    def _where(self, index: int) -> tuple[str, str]:
        return self._path, f"line {self._lines[index]}"


class BoxTableFormat(FilePerSplit):
    extensions, source = (".csv", ".tsv"), BoxTable

    def is_own(self, head: bytes) -> bool:
        return bool(_HEADERLESS.match(head)) or any(header.box for header in _headers(head))

    def claim(self, listing: Listing, options: Options) -> float:
        if options.keys() & {"root", "image", "label", "mask"}:  # they are meant for `Table`
            return NO
        names = self.files(listing) if listing.is_folder or len(listing.files) == 1 else []
        return LIKELY if names else NO

    def _in_column(self, listing: Listing, options: Options) -> list[str]:
        """The splits of a set whose only table has a column for them."""
        first, *others = self.files(listing)
        if others or all(one.split is None for one in _headers(listing.head(first, 1 << 16))):
            return []
        return splits_in(listing.join(first), options.get("encoding"))

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return self._in_column(listing, options) or super().splits(listing, options)

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        if not self._in_column(listing, options):
            return super().open(listing, split, options)
        name = Format.choose_split(self, listing, split, options)
        return super().open(listing, None, {**options, "split": name})


class _BoxColumns:
    """The positions of a table's columns. `box` is empty if the cells name no box."""

    def __init__(self, cells: list[str]) -> None:
        self._cells = cells
        self._words = [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in cells]
        self.box: list[int] = []
        self.box_format = ""
        sides = [self.find(f"b?box{s}|(?:b?box)?{s[0]}", s) for s in ("width", "height")]
        for name, patterns in _COORDINATES.items():
            found = [*(self.find(f"(?:b?box|bndbox)?(?:{one})") for one in patterns), *sides][:4]
            if not self.box and None not in found:
                self.box, self.box_format = [c for c in found if c is not None], name
        if not self.box and (cell := self.find("b?box")) is not None:
            self.box = [cell]
        self.image, self.label = self.find(*_IMAGE), self.find(*_CLASS)
        self.crowd, self.split = self.find("is(?:crowd|groupof)"), self.find(SPLIT.pattern)
        found = [self.find(f"(?:image|img){side}", side) for side in ("height", "width")]
        self.size = [column for column in found if column is not None and column not in self.box]

    def choose_label(self, path: str, name: str | bool | None) -> None:
        """Apply `class_column`. Without it, raise if an unknown column might hold the classes."""
        used = {self.image, self.crowd, self.split, *self.box, *self.size}
        spare = [cell for column, cell in enumerate(self._cells) if cell and column not in used]
        if name is False or name in spare:
            self.label = self._cells.index(name) if isinstance(name, str) else None
        elif name is not None or (self.label is None and spare):
            remedy = f"pass one of {spare} as class_column, or False if there is only one class"
            raise FormatError.of(Fault(path, "its column of classes is unknown"), remedy=remedy)

    def find(self, *patterns: str) -> int | None:
        found = (
            c for one in patterns for c, word in enumerate(self._words) if re.fullmatch(one, word)
        )
        return next(found, None)


def _headers(head: bytes) -> list[_BoxColumns]:
    """What each line at the start of a file would mean as a header. JSON in a cell is none."""
    lines = head.decode("latin-1").splitlines()[:_TOP]
    return [_BoxColumns(re.split(r"[,;\t|]", line.partition("{")[0])) for line in lines]


def _parsed(path: str, *reading: Any) -> dict[str, Array]:
    """`reading` are the further arguments of `read_table`."""
    subject = [path, *reading]
    return derived("box-table-3", subject, version_of(path), lambda: read_table(path, *reading))


def _classes(path: str, *reading: Any) -> list[str]:
    """The classes of all splits. If they are all numbers, each is its own label."""
    names = []
    for split in sibling_splits(path):
        with suppress(FormatError, IsADirectoryError):  # it fails when it is opened itself
            names += values.unpack(_parsed(split, *reading)["classes"])
    if names and all(re.fullmatch(r"0|[1-9]\d{0,4}", name) for name in names):
        return list(map(str, range(max(map(int, names)) + 1)))
    return distinct(names)


def _corners(path: str, arrays: dict[str, Array], given: str | None) -> tuple[Array, bool]:
    """The boxes as corners, and whether they are fractions of their images."""
    boxes, (named,) = arrays["boxes"].copy(), values.unpack(arrays["box_format"])
    are_fractions = bool(np.nanmax(boxes, initial=0) <= 1.5)
    if not named and (boxes[:, 2:] < boxes[:, :2]).any():
        named = "xywh"
    if given is not None:
        named = checks.choice("box_format", given, tuple(_COORDINATES))
    elif len(boxes) and (not named or (named == "xywh" and are_fractions)):
        cause = "its header and numbers do not say whether a box is corners, or a point and a size"
        remedy = "pass box_format='xyxy', 'xywh' (from the top left) or 'cxcywh' (from the centre)"
        raise FormatError.of(Fault(path, cause), remedy=remedy)
    if named == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if named != "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    return boxes, are_fractions


def _header_and_body(path: str, rows: list[Row]) -> tuple[_BoxColumns, list[Row]]:
    for place, row in enumerate(rows[:_TOP]):
        if (header := _BoxColumns(row.cells)).box:
            # Files that were joined end to end repeat their header.
            return header, [other for other in rows[place + 1 :] if other.cells != row.cells]
    if rows and store.has_extension(rows[0].cells[0], EXTENSIONS):
        return _BoxColumns(_HEADERLESS_COLUMNS[: max(len(row.cells) for row in rows)]), rows
    raise FormatError.of(Fault(path, "no header names a box, as xmin, ymin, xmax and ymax do"))


def read_table(
    path: str, encoding: str | None, class_column: str | bool | None
) -> dict[str, Array]:
    """The arrays of `Parsed`, with boxes as they are written, and each image's line and split."""
    header, rows = _header_and_body(path, read_rows(path, encoding))
    if header.image is None or not rows:
        cause = "no column is headed like filename or image_id" if rows else "it lists no images"
        raise FormatError.of(Fault(path, cause))
    if not any(role_of(c) for r in rows[:SAMPLED] for c in r.cells):
        header.split = None  # a column called `phase` may as well hold classes
    header.choose_label(path, class_column)
    images: dict[str, Annotation] = {}
    first_lines, splits = list[int](), dict[str, str]()

    def add(row: Row) -> None:
        cell = defaultdict[int | None, str](str, enumerate(row.cells))
        if not (name := values.with_slashes(cell[header.image])):
            raise FormatError("the row names no image")
        if name not in images:
            size = [cell[column] for column in header.size]
            images[name] = Annotation(
                [], [], name, values.stated_size(*size) if size[1:] else (0, 0)
            )
            first_lines.append(row.line)
        first, own = splits.setdefault(name, cell[header.split]), cell[header.split]
        if role_of(first) and role_of(own) not in (None, role_of(first)):
            raise FormatError(f"{name} is in the split {own!r} here, but in {first!r} above")
        words = [cell[column] for column in header.box]
        if all(word.lower() in _NOTHING for word in words) or words == ["[]"]:
            return
        words = re.split(r"[\s,;]+", words[0].strip("[]() ")) if len(words) == 1 else words
        box = values.numbers("a box", [_DECIMAL_COMMA.sub(".", word) for word in words], 4)
        label = "object" if header.label is None else values.class_name(cell[header.label])
        if not label:
            raise FormatError("the box has no class")
        is_crowd = values.flag(cell[header.crowd])
        images[name].objects.append(LabelledObject(_WHOLE.sub(r"\1", label), box, crowd=is_crowd))
        images[name].places.append(row.line)

    parse_each(path, "line {}", ((row.line, row) for row in rows), add)
    arrays = flattened(images.values()) | {"first_lines": np.array(first_lines)}
    if header.crowd is None:
        del arrays["crowd"]
    arrays["splits"] = values.pack(splits.values())
    return arrays | {"box_format": values.pack([header.box_format])}
