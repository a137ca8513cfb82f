"""Pascal VOC's XML and folders, which many labelling tools also write."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Strings, concat
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.annotated import trees, values, voc_masks
from batchfeed.sources.annotated.base import Annotated, AnnotatedFormat, Settings, relative
from batchfeed.sources.annotated.per_image import Annotation, FileType, LabelledObject, SplitRows
from batchfeed.sources.annotated.trees import ANNOTATION_FOLDERS, IMAGE_FOLDERS, FilePerImage, Tree
from batchfeed.sources.base import FieldNames, Source, wants
from batchfeed.sources.classes import UNKNOWN, checked_classes, labels_of
from batchfeed.sources.documents import decode_xml
from batchfeed.sources.format import LIKELY, NO, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.mask_files import MaskFiles
from batchfeed.sources.names import FileIndex, stem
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
_MASK_FOLDERS = ("SegmentationClass", "SegmentationClassAug")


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
            devkit = _Devkit(Listing.of(store.absolute(root)), task, mask_folder, encoding)
            chosen = devkit.choose(split if splits is None else splits)
            rows = trees.chosen_rows(chosen, "XML file" if task == "detection" else "mask")
            self._mask_files: MaskFiles | None = None
            if task == "segmentation":
                self._open_masks(chosen, rows, settings)
                self._interpret_masks(devkit, chosen, names, binary)
                return
            pairs = zip(chosen, rows, strict=True)
            parts = [SplitRows(tree.parsed, own, tree.images) for (tree, _, _), own in pairs]
            self.classes = devkit.object_classes(chosen) if names is None else names
            labels = concat([part.labels(self.classes, skip_unknown) for part in parts])
            self._open_parts(parts, settings, {"labels": labels, **trees.flag_columns(parts)}, 1)
            for (tree, name, _), part in zip(chosen, parts, strict=True):
                if not tree.lists(name):
                    self._leave_out_unannotated(part)

    def _open_masks(self, chosen: list[_Chosen], rows: list[Integers], settings: Settings) -> None:
        masks, paths, missing = [], [], []
        for (tree, _, files), own in zip(chosen, rows, strict=True):
            for row in own.tolist():
                path = tree.images.find(name := files.stems[row])
                masks.append(files.path(row))
                paths.append(path or os.path.join(tree.images.root, name + ".jpg"))
                missing.append(path is None)
        self._origins = Strings(masks)
        Annotated.__init__(self, settings.files_at(paths), settings, missing=np.array(missing))

    def _interpret_masks(
        self, devkit: _Devkit, chosen: list[_Chosen], classes: list[str] | None, binary: bool | None
    ) -> None:
        """Decide, for all splits alike, which classes the masks' values are."""
        legend, names = voc_masks.legend_of(chosen[0][0], classes)
        if "object" in (devkit.mask_folder or "").lower():  # its colours number the instances
            legend = legend._replace(colours=[])
        whole_set: list[str] = []
        if binary is None and not names and all(_is_pascal(one[0], one[2]) for one in chosen):
            binary, names = False, ["background", *PASCAL_CLASSES]
        else:
            indexes = map(devkit.files, devkit.related(chosen))
            whole_set = [files.path(row) for files in indexes for row in range(len(files.names))]
        root, own = relative(self._origins.take(np.arange(len(self))))
        self._mask_files = MaskFiles(root, own, self._settings.decoding, binary, legend, whole_set)
        self._all_masks = Strings(whole_set)
        is_painted = legend.colours and self._mask_files.files.decoding.table is not None
        if names := classes or (legend.names if is_painted else names):
            self.classes = names

    @cached_property
    def classes(self) -> list[str]:  # type: ignore[override]
        """Set at opening, except for masks whose classes have no names: those are counted here."""
        assert self._mask_files is not None
        paths = self._all_masks.take(np.arange(len(self._all_masks)))
        with self.reading():
            highest = voc_masks.highest_class(paths, self._mask_files.files.decoding)
        return ["background", *map(str, range(1, highest + 1))]

    def _measure(self, executor: Executor) -> Integers:
        if self._mask_files is None:
            return super()._measure(executor)
        return self._mask_files.sizes_of(self._files, executor)

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = super().read(indices, fields, executor)
        if self._mask_files is not None:
            with self.reading():
                self._mask_files.add_to(columns, indices, executor, wants(fields, "mask"))
        return columns


_Chosen: TypeAlias = "tuple[Tree, str | None, FileIndex]"  # a split, and its tree's XML or masks


class _Devkit:
    """A root folder: one tree, or one for each year."""

    def __init__(
        self, root: Listing, task: str, mask_folder: str | None, encoding: str | None
    ) -> None:
        self.root, self.task, self.mask_folder, self.encoding = root, task, mask_folder, encoding
        self._trees: dict[str, Tree] = {}
        is_tree = root.having(".xml") or root.folder(*ANNOTATION_FOLDERS, *IMAGE_FOLDERS)
        self.trees = [self._tree(one) for one in ([] if is_tree else _years(root)) or [root]]

    def _tree(self, folder: Listing) -> Tree:
        return self._trees.setdefault(folder.path, Tree(folder, XML, self.encoding, self.task))

    def _year(self, year: int | str) -> Tree:
        names = (str(year), f"VOC{year}")
        if folder := (self.root.inside("VOCdevkit") or self.root).inside(*names):
            return self._tree(folder)
        if os.path.basename(self.root.path).lower() in map(str.lower, names):
            return self._tree(self.root)
        raise store.not_found(f"No folder {names[str(year).isdecimal()]} in", self.root.path)

    def files(self, tree: Tree) -> FileIndex:
        """A tree's XML files, or each image's mask from the first folder that has one."""
        if self.task == "detection":
            return tree.files
        names: dict[str, str] = {}
        folders = _MASK_FOLDERS if self.mask_folder is None else (self.mask_folder,)
        for root in filter(None, map(tree.folder.folder, folders)):
            taken, folder = set(names.values()), os.path.basename(root)
            found = (name for name in store.walk(root, EXTENSIONS) if stem(name) not in taken)
            names |= {os.path.join(folder, name): stem(name) for name in found}
        return FileIndex(tree.folder.path, names, list(names.values()))

    def choose(self, splits: Any) -> list[_Chosen]:
        asked = [
            (tree, name, self.files(tree))
            for year, name in _pairs(splits)
            for tree in (self.trees if year is None else [self._year(year)])
        ]
        found = [one for one in asked if one[2].names]
        # A year that the caller did not name may lack this task.
        if not found or (len(found) < len(asked) and not isinstance(splits, (str, type(None)))):
            lacking = next(tree for tree, _, files in asked if not files.names)
            what = "XML files" if self.task == "detection" else self.mask_folder or _MASK_FOLDERS[0]
            raise store.not_found(f"No {what} in", lacking.folder.path)
        return found

    def related(self, chosen: list[_Chosen]) -> list[Tree]:
        """The trees of all years and splits, which share their classes."""
        found = [*self.trees, *(tree for tree, _, _ in chosen)]
        return list({one.folder.path: one for tree in found for one in tree.siblings()}.values())

    def object_classes(self, chosen: list[_Chosen]) -> list[str]:
        related = self.related(chosen)
        if listed := trees.listed_object_classes(related):
            return listed
        if all(_is_pascal(tree, files) for tree, _, files in chosen):
            return list(PASCAL_CLASSES)
        return trees.found_classes(related)


def _is_pascal(tree: Tree, files: FileIndex) -> bool:
    """Whether files are Pascal's own. Home-made sets borrow its folders' and classes' names."""
    if not all(map(_PASCAL_ID.fullmatch, files.stems)):
        return False
    is_in_year = bool(_YEAR.fullmatch(os.path.basename(tree.folder.path)))
    if tree.task == "segmentation":
        first = min(files.stems)
        return "_" in first or (is_in_year and first >= _FIRST_MASK_OF_2007)
    databases = set(values.unpack(tree.parsed.arrays["databases"])) - {""}
    is_cited = any(map(_YEAR.search, databases)) if databases else is_in_year
    return is_cited and UNKNOWN not in labels_of(tree.parsed.names, PASCAL_CLASSES)


def _years(root: Listing) -> list[Listing]:
    """The folders VOC2007, VOC2012 and so on, in `root` or its VOCdevkit."""
    root = root.inside("VOCdevkit") or root
    return [root.child(name) for name in root.folders if _YEAR.fullmatch(name)]


def _pairs(splits: Any) -> list[tuple[int | str | None, str | None]]:
    """The argument `splits`, as years and names."""
    if splits is None or isinstance(splits, str):
        return [(None, splits)]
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
        has_masks = any(one.folder(*_MASK_FOLDERS) and one.folder("JPEGImages") for one in folders)
        return "segmentation" if has_masks else None

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        if "splits" in options:
            return ()
        task = options.get("task") or self._task(listing) or "detection"
        devkit = _Devkit(listing, task, options.get("mask_folder"), None)
        return in_order({name for one in devkit.trees for name in one.splits(devkit.files(one))})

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
    objects, size, groups = [], None, dict[str, dict[str, str]]()
    filename: str | None = None
    try:
        if (tag := _plain(root.tag)) != "annotation":
            raise FormatError(f"the outermost element is <{tag}>, not VOC's <annotation>")
        for element in root:
            if (tag := _plain(element.tag)) == "object":
                objects.append(_object(element))
            elif tag == "filename" and filename is None:
                filename = (element.text or "").strip()
            elif len(element):
                if "object" in (texts := _texts(element)):
                    raise FormatError(f"<object> must lie in <annotation>, not in <{tag}>")
                groups.setdefault(tag, texts)
                if tag == "size" and size is None:
                    size = _size(texts)
        element = root
        size = size or _size(_texts(root))
    except FormatError as cause:
        raise FormatError.of(Fault(path, str(cause), f"line {element.sourceline}")) from None
    database = groups["source"].get("database", "").strip() if "source" in groups else ""
    return Annotation(filename or "", size, objects, database)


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
            corners = values.turned(
                corners, values.number("rotation", one.get("value", "").strip())
            )
    difficult, truncated = _flag(texts.get("difficult")), _flag(texts.get("truncated"))
    return LabelledObject(name, corners, cast(int, element.sourceline), difficult, truncated)


_MARK = re.compile(rb"<annotation[\s>]", re.IGNORECASE)
XML = FileType(".xml", _MARK, parse_annotation, "line {}", "voc-4")
