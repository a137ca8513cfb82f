"""DOTA's labels: a text file for each image, with the four corners of an object on each line."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core import rotated
from batchfeed.core.columns import Columns, Ragged
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import AnnotatedFormat, Settings
from batchfeed.sources.annotated.outlines import Outlines
from batchfeed.sources.annotated.parsed import Annotation, LabelledObject
from batchfeed.sources.annotated.per_image import FilePerImage, FileType, LabelledImages
from batchfeed.sources.annotated.trees import class_file
from batchfeed.sources.annotated.yolo_layout import CLASS_FILES, configs_in
from batchfeed.sources.classes import checked_classes, distinct
from batchfeed.sources.documents import parse_each
from batchfeed.sources.format import LIKELY, NO, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import FileIndex, some, stem
from batchfeed.sources.splits import find_split, in_order, no_split, role_of, sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.text import decode_text, lines_of
from batchfeed.storage import listing as store
from batchfeed.storage.listing import Path

_OWN_FOLDER = re.compile(r"label_?txt.*|annfiles", re.IGNORECASE)
_HEADER = re.compile(r"(imagesource|gsd|acquisition.?dates?)\W*:", re.IGNORECASE)
_MARK = re.compile(rb"\A\W*(?:(?i:imagesource|gsd)\W*:|(?:-?\d[-+\d.,e]*[ \t,]+){8}[^\s\d.,-])")


class DOTA(FilePerImage):
    """DOTA's labels. Gives `image`, `boxes`, `rotated_boxes`, `labels`, `difficult` and `key`.

    `rotated_boxes` are the smallest rectangles around the four corners, and `polygons` and `masks`
    are made of the corners themselves.

    Args:
        root: The folder of the set or of one split, with `images` and `labelTxt`.
        split: A folder in `root`, or in its `images`. By default "train", or the only one.
        labels: The name of the folder of labels, if there are several, such as "labelTxt-v1.5".
        classes: The names, in the order of their labels. By default those of a `classes.txt`, or
            else the names in all splits, sorted.
        masks, polygons: As for `COCO`.
        skip_unknown, skip_invalid, missing, mode, exif, max_pixels: As for `VOC`.
    """

    _made_of_polygons = True

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        labels: str | None = None,
        classes: Sequence[str] | None = None,
        skip_unknown: bool = False,
        skip_invalid: bool = False,
        missing: str = "raise",
        masks: bool = False,
        polygons: bool = False,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(
            mode, exif, max_pixels, False, skip_unknown, skip_invalid, masks, missing, polygons
        )
        with self.opening(storage_options):
            top = Listing.of(store.absolute(root))
            part = _chosen(top, split, labels).part()
            self.classes = checked_classes(_classes(top, labels) if classes is None else classes)
            parsed, quads = part.parsed, part.parsed.arrays["coordinates"].reshape(-1, 4, 2)
            columns: Columns = {
                "boxes": parsed["boxes"],
                "rotated_boxes": Ragged(rotated.around(quads), parsed.arrays["offsets"]),
                "labels": parsed.labels(self.classes, skip_unknown),
                "difficult": parsed["difficult"],
            }
            self._open_parts([part], settings)
            self._set_objects(columns, Outlines.of(quads.reshape(-1, 2), np.full(len(quads), 4)))


class _Folders(LabelledImages):
    """The folder of a split's images, and those that may hold its labels."""

    def __init__(self, root: str, labels: list[Listing]) -> None:
        self.file_type, self.root, self.labels = _TEXT, root, labels

    @cached_property
    def images(self) -> FileIndex:
        return _by_name(self.root, EXTENSIONS)

    @cached_property
    def files(self) -> FileIndex:
        if len(names := [os.path.basename(folder.path) for folder in self.labels]) > 1:
            raise FormatError(
                f"{self.root} has several sets of labels ({some(names)}); choose one, as with "
                f"labels={names[0]!r}"
            )
        if not (files := _by_name(self.labels[0].path, (".txt",))).names:
            raise store.not_found("No label files in", self.labels[0].path)
        return files


def _splits(top: Listing, labels: str | None) -> dict[str, _Folders]:
    """The splits that have labels. A set without splits has one, which is called ""."""

    def label_folders(folder: Listing) -> list[Listing]:
        if labels is not None:
            return [Listing.of(folder.join(labels))] if store.isdir(folder.join(labels)) else []
        own = map(folder.child, filter(_OWN_FOLDER.fullmatch, folder.folders))
        return [*own] or [*filter(None, [folder.inside("labels", "annotations")])]

    if images := top.inside("images"):
        found = {
            name: _Folders(images.join(name), own)
            for name in filter(role_of, images.folders)
            if (own := [*filter(None, (one.inside(name) for one in label_folders(top)))])
        }
        return found or ({"": _Folders(images.path, own)} if (own := label_folders(top)) else {})
    return {
        name: _Folders(path, own)
        for name in top.folders[:32]
        if (path := top.child(name).folder("images")) and (own := label_folders(top.child(name)))
    }


def _chosen(top: Listing, split: str | None, labels: str | None) -> _Folders:
    if not (splits := _splits(top, labels)):
        raise store.not_found(f"No folder `images` beside `{labels or 'labelTxt'}` in", top.path)
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    if (name := find_split(split or "train", list(splits))) is None:
        raise no_split(split or "train", filter(None, splits), top.path, "labelled split")
    return splits[name]


def _by_name(root: str, extensions: tuple[str, ...]) -> FileIndex:
    """Files pair by name alone, as DOTA's archives unpack into folders of their own."""
    paths: dict[str, str] = {}
    for path in store.walk(root, extensions):
        if (name := os.path.basename(path)) in CLASS_FILES:
            continue
        if (other := paths.setdefault(name, path)) != path:
            remedy = "keep only one of them, or name the folder of the labels with `labels`"
            fault = Fault(os.path.join(root, path), f"it has the same name as {other}")
            raise FormatError.of(fault, remedy=remedy)
    return FileIndex(root, list(paths.values()), list(map(stem, paths)))


def _classes(top: Listing, labels: str | None) -> list[str]:
    if path := class_file(top, CLASS_FILES):
        return values.read_class_names(path, None)
    names: list[str] = []
    for sibling in filter(store.isdir, sibling_splits(top.path)):
        for split in _splits(Listing.of(sibling), labels).values():
            with suppress(FormatError, OSError):  # a faulty split fails when it is opened itself
                names += split.parsed.classes
    return distinct(names)


class DOTAFormat(AnnotatedFormat):
    source = DOTA

    def claim(self, listing: Listing, options: Options) -> float:
        splits = _splits(listing, None).values() if listing.is_folder else ()
        folders = [one for split in splits for one in split.labels]
        inner = (one for folder in folders for one in folder.survey(each=3, most=4))
        heads = (one.head(name, 1024) for one in inner for name in one.having(".txt")[:16])
        if not any(map(_MARK.match, heads)):
            return NO
        # A conversion beside the labels goes first, but not the bare data.yaml that Roboflow adds.
        is_converted = any(one.inside("labels") for one in listing.survey(each=4, most=5))
        return LIKELY * (1.05 if configs_in(listing) and not is_converted else 0.95)

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return in_order(filter(None, _splits(listing, options.get("labels"))))


def parse_annotation(data: bytes, path: str) -> Annotation:
    lines = lines_of(decode_text(data, path))
    lines = {n: text for n, text in lines.items() if not _HEADER.match(text.lstrip("'\""))}
    return Annotation(parse_each(path, _TEXT.place, lines.items(), _object), [*lines])


def _object(text: str) -> LabelledObject:
    words = [word.rstrip(",") for word in text.split()]
    words = words if len(words) > 8 else [word.strip() for word in text.split(",")]
    if len(words) < 9:
        raise FormatError(
            "expected the x and y of four corners, a class and perhaps a difficulty, with spaces "
            f"between them, but found {len(text.split())} values"
        )
    # With spaces between the numbers, a comma can only be a decimal one.
    corners = [values.number("a coordinate", word.replace(",", ".")) for word in words[:8]]
    if not all(abs(number) < values.MAX_SIDE for number in corners):
        raise FormatError(f"coordinates must be pixels within {values.MAX_SIDE} of 0: {corners}")
    name, level = words[8:], 0
    if len(name) > 1 and not name[-1].lstrip("-+.")[:1].isalpha():
        level = values.whole("the difficulty", name.pop())
    if len(name) > 1 and not name[0].lstrip("-+.")[:1].isalpha() and name[0][-1:].isdigit():
        raise FormatError(f"expected a class after the eight coordinates, not {name[0]!r}")
    if not (title := values.class_name(" ".join(name))):
        raise FormatError("it has no class after the eight coordinates")
    return LabelledObject(title, values.hull(corners), difficult=level > 0, shapes=[corners])


_TEXT = FileType(".txt", _MARK, parse_annotation, "line {}", "dota-2")
