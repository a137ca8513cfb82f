"""Pascal VOC's XML and folders, which many labelling tools also write."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Ragged, Strings, concat
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.annotated import trees, values, voc_masks
from batchfeed.sources.annotated.base import AnnotatedFormat, Settings
from batchfeed.sources.annotated.parsed import Annotation, LabelledObject, Parsed
from batchfeed.sources.annotated.per_image import FilePerImage, FileType
from batchfeed.sources.annotated.trees import ANNOTATION_FOLDERS, IMAGE_FOLDERS, Tree
from batchfeed.sources.annotated.voc_masks import MASK_FOLDERS, MaskTree
from batchfeed.sources.base import Source
from batchfeed.sources.classes import UNKNOWN, checked_classes, labels_of
from batchfeed.sources.documents import decode_xml
from batchfeed.sources.format import LIKELY, NO, Options, build
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.listing import Listing
from batchfeed.sources.mask_files import MaskFiles
from batchfeed.sources.splits import in_order
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.listing import Path

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

Split: TypeAlias = "str | tuple[int | str, str]"

PASCAL_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_PASCAL_ID = re.compile(r"(20(0[7-9]|1[0-2])_)?0\d{5}")
_FIRST_MASK_OF_2007 = "000032"  # home-made sets in a folder VOC2007 count from 0 or 1
_YEAR = re.compile(r"VOC\d{4}", re.IGNORECASE)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VOC(FilePerImage):
    """Pascal VOC's layout and XML.

    For detection it gives `image`, `boxes`, `labels`, `difficult`, `object.truncated` and `key`.
    The XML's corners are pixels inside the box, counted from 1, so a box is
    (xmin - 1, ymin - 1, xmax, ymax). For segmentation it gives `image`, `mask` and `key`.

    Args:
        root: VOCdevkit or its parent; a folder with Annotations and JPEGImages; or one with each
            XML file beside its image.
        splits: A name such as "val", a (year, name) pair, or a list of these, joined in order. A
            name is a list in ImageSets, or a folder; a folder's name may stand for the year. By
            default each year's `trainval`, or `train` and `val`, or else all but the test images.
        classes: The names, in the order of their labels. By default those of a `classes.txt` or
            `labelmap.txt`; else Pascal's 20 for Pascal's own files; else the names in all splits,
            sorted. For segmentation, label 0 is the background.
        task: "detection" or "segmentation".
        split: Another name for `splits`, as the other sources spell it.
        skip_unknown: Leave out the objects of other classes, which otherwise are an error.
        skip_invalid: Leave out invalid boxes however many they are. Otherwise many are an error.
        missing: "raise", or "skip" to leave out the images without an XML file, with a warning.
        mask_folder: The folder of the masks. By default SegmentationClass, and then
            SegmentationClassAug for the images that it lacks.
        binary: For masks, as for `Pairs`.
        measure: Take sizes from the images' headers, not from the annotations.
        encoding: That of the lists of ids and of classes, as for `Table`.
        mode, exif, max_pixels: As for `ImageFolder`.
    """

    def __init__(
        self,
        root: Path,
        splits: Split | Sequence[Split] | None = None,
        classes: Sequence[str] | None = None,
        task: str = "detection",
        *,
        split: Split | None = None,
        skip_unknown: bool = False,
        skip_invalid: bool = False,
        missing: str = "raise",
        mask_folder: str | None = None,
        binary: bool | None = None,
        measure: bool = False,
        encoding: str | None = None,
        mode: str = "rgb",
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(
            mode, exif, max_pixels, measure, skip_unknown, skip_invalid, missing=missing
        )
        self.task = checks.choice("task", task, ("detection", "segmentation"))
        if (mask_folder, binary) != (None, None) and task != "segmentation":
            raise ValueError("mask_folder and binary need task='segmentation'")
        if split is not None and splits is not None:
            raise ValueError("give `split` or `splits`, not both")
        names = None if classes is None else checked_classes(classes)
        with self.opening(storage_options):
            top = _tree(Listing.of(store.absolute(root)), task, mask_folder, encoding)
            years = _year_trees(top)
            chosen = _chosen(top, years, split if splits is None else splits)
            own = [tree for tree, _ in chosen]
            # All years and splits share their classes.
            related = {one.folder.path: one for tree in years + own for one in tree.siblings()}
            if task == "segmentation":
                found = zip(own, trees.chosen_rows(chosen), strict=True)
                self._open_pairs([tree.pair(row) for tree, rows in found for row in rows], settings)
                self._open_masks(own, [*related.values()], names, binary)
                return
            parts = trees.chosen_parts(chosen)
            if names is None:
                names = trees.object_classes([*related.values()], lambda: _pascals_classes(own))
            self.classes = names
            each = [columns_of(p.parsed, p.parsed.labels(names, skip_unknown), 1) for p in parts]
            self._open_parts(parts, settings)
            self._set_objects({name: concat([one[name] for one in each]) for name in each[0]})

    def _open_masks(
        self, own: list[Tree], related: list[Tree], classes: list[str] | None, binary: bool | None
    ) -> None:
        """Decide, for all splits alike, which classes the masks' values are."""
        legend, names = voc_masks.legend_of(own[0], classes)
        if "object" in own[0].noun.lower():  # the colours of SegmentationObject number instances
            legend = legend._replace(colours=[])
        whole_set: list[str] = []
        if binary is None and not names and _pascals_classes(own):
            binary, names = False, ["background", *PASCAL_CLASSES]
        else:
            whole_set = [path for tree in related for path in tree.files.paths()]
        self._masks = ImageFiles.at(self._origins.take(np.arange(len(self))), self._files.decoding)
        self._maps = [MaskFiles(self._masks, binary, legend, whole_set)]
        self._all_masks = Strings(whole_set)
        is_painted = legend.colours and self._masks.decoding.table is not None
        if names := classes or (legend.names if is_painted else names):
            self.classes = names

    @cached_property
    def classes(self) -> list[str]:  # type: ignore[override]
        """Set at opening, except for masks whose classes have no names: those are counted here."""
        paths = self._all_masks.take(np.arange(len(self._all_masks)))
        with self.reading():
            highest = voc_masks.highest_class(paths, self._masks.decoding)
        return ["background", *map(str, range(1, highest + 1))]


def columns_of(parsed: Parsed, labels: Ragged, first_pixel: int) -> Columns:
    """The fields of VOC's XML. With `first_pixel` 1, corners name pixels inside the box."""
    return {
        "boxes": Ragged(parsed["boxes"].values - [first_pixel, first_pixel, 0, 0], labels.offsets),
        "labels": labels,
        "difficult": parsed["difficult"],
        "object.truncated": parsed["truncated"],
    }


def _tree(root: Listing, task: str, mask_folder: str | None, encoding: str | None) -> Tree:
    if task == "detection":
        return Tree(root, XML, encoding)
    return MaskTree(root, XML, encoding, (mask_folder,) if mask_folder else MASK_FOLDERS)


def _year_trees(top: Tree) -> list[Tree]:
    """A tree for each year in the root folder, unless that is a tree itself."""
    is_tree = top.folder.having(".xml") or top.folder.folder(*ANNOTATION_FOLDERS, *IMAGE_FOLDERS)
    return [replace(top, folder=one) for one in ([] if is_tree else _years(top.folder))] or [top]


def _chosen(top: Tree, years: list[Tree], splits: Any) -> list[tuple[Tree, str | None]]:
    """The trees and the names of the splits that the argument `splits` stands for."""

    def tree_of(year: int | str) -> Tree:
        names, root = (str(year), f"VOC{year}"), top.folder
        if folder := (root.inside("VOCdevkit") or root).inside(*names):
            return next((one for one in years if one.folder is folder), replace(top, folder=folder))
        if os.path.basename(root.path).lower() in map(str.lower, names):
            return top
        raise store.not_found(f"No folder {names[str(year).isdecimal()]} in", root.path)

    if splits is None or isinstance(splits, str):  # a year that is not named may lack this task
        return [(tree, splits) for tree in [one for one in years if one.files.names] or years]
    pairs = _pairs(splits)
    return [(tree, n) for year, n in pairs for tree in (years if year is None else [tree_of(year)])]


def _pascals_classes(own: list[Tree]) -> Sequence[str]:
    return PASCAL_CLASSES if all(map(_is_pascal, own)) else ()


def _is_pascal(tree: Tree) -> bool:
    """Whether files are Pascal's own. Home-made sets borrow its folders' and classes' names."""
    if not all(map(_PASCAL_ID.fullmatch, tree.files.stems)):
        return False
    is_in_year = bool(_YEAR.fullmatch(os.path.basename(tree.folder.path)))
    if isinstance(tree, MaskTree):
        first = min(tree.files.stems)
        return "_" in first or (is_in_year and first >= _FIRST_MASK_OF_2007)
    databases = set(values.unpack(tree.parsed.arrays["databases"])) - {""}
    is_cited = any(map(_YEAR.search, databases)) if databases else is_in_year
    return is_cited and UNKNOWN not in labels_of(tree.parsed.classes, PASCAL_CLASSES)


def _years(root: Listing) -> list[Listing]:
    """The folders VOC2007, VOC2012 and so on, in `root` or its VOCdevkit."""
    root = root.inside("VOCdevkit") or root
    return [root.child(name) for name in root.folders if _YEAR.fullmatch(name)]


def _pairs(splits: Any) -> list[tuple[int | str | None, str | None]]:
    """A pair or a list in the argument `splits`, as years and names."""
    if isinstance(splits, Sequence) and splits:
        first = splits[0]
        is_year = isinstance(first, str) and (first.isdecimal() or _YEAR.fullmatch(first))
        if len(splits) == 2 and (isinstance(first, numbers.Integral) or is_year):
            splits = [splits]
        pairs = [(None, one) if isinstance(one, str) else one for one in splits]
        if all(isinstance(p, Sequence) and len(p) == 2 and isinstance(p[1], str) for p in pairs):
            return pairs
    raise TypeError(
        f"splits must be a name, a (year, name) pair or a list of those, not {splits!r}"
    )


class VOCFormat(AnnotatedFormat):
    def claim(self, listing: Listing, options: Options) -> float:
        return LIKELY if self._task(listing) else NO

    def _task(self, listing: Listing) -> str | None:
        folders = [listing, *_years(listing)] if listing.is_folder else []
        if any(trees.holds(folder, XML) for folder in folders):
            return "detection"
        has_masks = any(one.folder(*MASK_FOLDERS) and one.folder("JPEGImages") for one in folders)
        return "segmentation" if has_masks else None

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        if "splits" in options:
            return ()
        task = options.get("task") or self._task(listing) or "detection"
        years = _year_trees(_tree(listing, task, options.get("mask_folder"), None))
        return in_order({name for tree in years for name in tree.splits()})

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        return build(VOC, listing.path, **{"task": self._task(listing), "split": split, **options})


@lru_cache(1024)
def _plain(tag: str) -> str:
    """A tag, whatever its case and namespace."""
    return tag.rpartition("}")[2].lower()


# A set has few different names, sizes and flags, and very many of each.
_class_name = lru_cache(1 << 16)(values.class_name)
_stated_size = lru_cache(1 << 16)(values.stated_size)
_flag = lru_cache(1024)(values.flag)


def _texts(element: Element) -> dict[str, str]:
    """The text of the first child with each tag."""
    return {_plain(child.tag): child.text or "" for child in reversed(element)}


def parse_annotation(data: bytes, path: str) -> Annotation:
    """The objects of one image. The `<part>`s of an object are not objects."""
    element = root = decode_xml(data, path)
    objects, lines, filename, size, database = [], [], "", None, ""
    try:
        if (tag := _plain(root.tag)) != "annotation":
            raise FormatError(f"the outermost element is <{tag}>, not VOC's <annotation>")
        for element in root:
            if (tag := _plain(element.tag)) == "object":
                objects.append(_object(element))
                lines.append(cast(int, element.sourceline))
            elif tag == "filename":
                filename = filename or (element.text or "").strip()
            elif len(element):
                if "object" in (texts := _texts(element)):
                    raise FormatError(f"<object> must lie in <annotation>, not in <{tag}>")
                if tag == "size":
                    size = size or _size(texts)
                elif tag == "source":
                    database = database or texts.get("database", "").strip()
        element = root
        size = size or _size(_texts(root))
    except FormatError as cause:
        raise FormatError.of(Fault(path, str(cause), f"line {element.sourceline}")) from None
    return Annotation(objects, lines, filename, size, database)


def _size(texts: dict[str, str]) -> tuple[int, int]:
    return _stated_size(texts.get("height", "").strip(), texts.get("width", "").strip())


def _object(element: Element) -> LabelledObject:
    texts, boxes, attributes = {}, [], None
    for child in reversed(element):
        if (tag := _plain(child.tag)) == "bndbox":
            boxes.append(child)
        elif tag == "attributes":
            attributes = child
        else:
            texts[tag] = child.text or ""
    if not (name := _class_name(texts.get("name", ""))):
        raise FormatError("the object has no <name>")
    if len(boxes) != 1:
        raise FormatError(f"the object {name!r} must have one <bndbox>, not {len(boxes)}")
    box = _texts(boxes[0])
    corners: Sequence[float]
    try:
        corners = float(box["xmin"]), float(box["ymin"]), float(box["xmax"]), float(box["ymax"])
    except (KeyError, ValueError):
        corners = [values.number(f"<{tag}>", box.get(tag, "").strip()) for tag in _CORNERS]
    for one in () if attributes is None else map(_texts, attributes):
        if one.get("name", "").strip() == "rotation":
            degrees = values.number("rotation", one.get("value", "").strip())
            corners = values.turned(corners, degrees)
    difficult, truncated = _flag(texts.get("difficult")), _flag(texts.get("truncated"))
    return LabelledObject(name, corners, difficult, truncated)


_MARK = re.compile(rb"<annotation[\s>]", re.IGNORECASE)
XML = FileType(".xml", _MARK, parse_annotation, "line {}", "voc-5")
