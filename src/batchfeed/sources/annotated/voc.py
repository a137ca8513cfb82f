"""Pascal VOC, and the data sets that labelling tools write in its format."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Strings, concat
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.formats.voc import CLASSES
from batchfeed.sources.annotated import naming, voc_tree
from batchfeed.sources.annotated.base import Annotated, Options
from batchfeed.sources.annotated.boxes import SKIPPED
from batchfeed.sources.annotated.finding import (
    Folder,
    Stems,
    files_at,
    heads_beside_images,
    relative,
    stem,
)
from batchfeed.sources.annotated.voc_tree import IMAGE_FOLDERS, XML_FOLDERS, Split, Tree
from batchfeed.sources.annotated.xml_files import Selection, object_columns, warn_of_unannotated
from batchfeed.sources.base import Fields, Source, wants
from batchfeed.sources.files import class_names
from batchfeed.sources.look import Look
from batchfeed.sources.mask_files import MaskFiles
from batchfeed.storage import listing
from batchfeed.storage.listing import Path

_MASK_FOLDERS = ("SegmentationClass", "SegmentationClassAug")
_NOT_CLASSES = ("background", "_background_", "__background__", "__ignore__")


class VOC(Annotated):
    """Pascal VOC's layout and XML.

    For detection it gives `image`, `boxes`, `labels`, `difficult`, `object.truncated` and `key`.
    The XML's corners are pixels inside the box, counted from 1, so a box is
    (xmin - 1, ymin - 1, xmax, ymax). For segmentation it gives `image`, `mask` and `key`.

    Args:
        root: VOCdevkit or its parent; a folder with Annotations and JPEGImages; or one with each
            XML file beside its image.
        splits: A name such as "val", a (year, name) pair, or a list of these, joined in order. A
            name is a list in ImageSets, or a folder; a folder's name may stand for the year. By
            default each year's `trainval`, or `train` and `val`, or without lists everything.
        classes: The names, in the order of their labels. By default those of a `classes.txt` or
            `labelmap.txt`; else Pascal's 20 if no other name occurs; else the names in all splits,
            sorted. For segmentation, label 0 is the background.
        task: "detection" or "segmentation".
        skip_unknown: Leave out the objects of other classes, which otherwise are an error.
        mask_folder: The folder of the masks. By default SegmentationClass, and then
            SegmentationClassAug for the images that it lacks.
        measure: Take sizes from the images' headers, not from the annotations.
        mode, exif, max_pixels: As for `ImageFolder`. Leaving `exif` out means False, with a warning
            for images on their side whose annotations state no size.
    """

    def __init__(
        self,
        root: Path,
        splits: Split | Sequence[Split] | None = None,
        classes: Sequence[str] | None = None,
        task: str = "detection",
        *,
        skip_unknown: bool = False,
        mask_folder: str | None = None,
        measure: bool = False,
        mode: str = "rgb",
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        options = Options(mode, exif, max_pixels, measure)
        self.task = checks.choice("task", task, ("detection", "segmentation"))
        if mask_folder is not None and task != "segmentation":
            raise ValueError("mask_folder needs task='segmentation'")
        names = None if classes is None else class_names(classes)
        root = listing.absolute(root)
        chosen = voc_tree.resolve(root, splits)
        self._mask_files: MaskFiles | None = None
        if task == "detection":
            found = [(tree, split) for tree, split in chosen if tree.xml_names.names]
        else:
            found = [(tree, split) for tree, split in chosen if _mask_roots(tree, mask_folder)]
        # A year that the caller did not name may lack this task.
        if not found or (len(found) < len(chosen) and not isinstance(splits, (str, type(None)))):
            lacking = next(tree for tree, split in chosen if (tree, split) not in found)
            what = "XML files" if task == "detection" else f"{mask_folder or _MASK_FOLDERS[0]}"
            raise listing.not_found(f"No {what} in", lacking.folder.path)
        if task == "detection":
            self._open_boxes(found, names, checks.flag("skip_unknown", skip_unknown), options)
        else:
            self._open_masks(found, names, mask_folder, options)

    def _open_boxes(
        self,
        splits: list[tuple[Tree, str | None]],
        classes: list[str] | None,
        skip_unknown: bool,
        options: Options,
    ) -> None:
        parts, paths, missing = [], [], []
        for tree, split in splits:
            rows = tree.rows(split, self.task, tree.xml_names, "XML file")
            parts.append(Selection(tree.xml, rows, tree.images))
            found, absent = parts[-1].image_paths()
            paths += found
            missing += absent
            if split is None and not tree.lists(None, self.task):
                warn_of_unannotated(tree.images, found)
        self.classes = _object_classes([tree for tree, _ in splits]) if classes is None else classes
        labels = concat([part.labels(self.classes, skip_unknown) for part in parts])
        self._origins = Strings(path for part in parts for path in part.origins)
        sizes = np.concatenate([part.sizes for part in parts])
        super().__init__(files_at(paths, options.decoding), options, sizes, np.array(missing))
        self._set_objects(object_columns(parts, labels, first_pixel=1))

    def _open_masks(
        self,
        splits: list[tuple[Tree, str | None]],
        classes: list[str] | None,
        mask_folder: str | None,
        options: Options,
    ) -> None:
        masks, paths, missing = [], [], []
        for tree, split in splits:
            files = _masks_of(tree, mask_folder)
            for row in tree.rows(split, self.task, files, "mask").tolist():
                path = tree.images.find(name := files.stems[row])
                masks.append(files.path(row))
                paths.append(path or os.path.join(tree.images.root, name + ".jpg"))
                missing.append(path is None)
        listed = [name for name in splits[0][0].listed_classes() or () if name != "__ignore__"]
        if listed and listed[0].lower() not in _NOT_CLASSES:
            listed.insert(0, "background")
        self.classes = classes or listed or ["background", *CLASSES]
        self._origins = Strings(masks)
        self._mask_files = MaskFiles(*relative(masks), options.decoding)
        super().__init__(files_at(paths, options.decoding), options, missing=np.array(missing))

    def origin(self, index: int) -> str:
        return self._origins.take(np.array([index]))[0]

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        columns = super().read(indices, fields, executor)
        if self._mask_files is not None and wants(fields, "mask"):
            self._mask_files.add_to(columns, indices, executor)
        return columns


def _object_classes(trees: list[Tree]) -> list[str]:
    for tree in trees:
        if listed := tree.listed_classes():
            return [name for name in listed if name.lower() not in _NOT_CLASSES]
    names = {name for tree in trees for name in tree.xml.names}
    is_pascal = (naming.labels_of(names, CLASSES) != SKIPPED).all()
    return list(CLASSES) if is_pascal else naming.distinct(names)


def _mask_roots(tree: Tree, mask_folder: str | None) -> list[str]:
    names = _MASK_FOLDERS if mask_folder is None else (mask_folder,)
    return list(filter(None, map(tree.folder.folder, names)))


def _masks_of(tree: Tree, mask_folder: str | None) -> Stems:
    """Each image's mask, from the first folder that has one."""
    names: list[str] = []
    stems: list[str] = []
    for root in _mask_roots(tree, mask_folder):
        taken = set(stems)
        for name in listing.walk(root, EXTENSIONS):
            if stem(name) not in taken:
                names.append(os.path.join(os.path.basename(root), name))
                stems.append(stem(name))
    if not names:
        raise listing.not_found("No masks in", _mask_roots(tree, mask_folder)[0])
    return Stems(tree.folder.path, names, stems)


def _has_xml(folder: Folder) -> bool:
    if any(inner.leads_to(".xml") for inner in filter(None, map(folder.inside, XML_FOLDERS))):
        return True
    folder = folder.inside(*IMAGE_FOLDERS) or folder
    return any(map(_has_xml_beside_images, [folder, *map(Folder, folder.splits())]))


def _has_xml_beside_images(folder: Folder) -> bool:
    heads = heads_beside_images(folder, ".xml")
    return any(re.search(rb"<annotation[\s>]", head, re.IGNORECASE) for head in heads)


def open_voc(look: Look, options: dict[str, Any]) -> Source | None:
    if not look.is_folder:
        return None
    root = Folder(look.path, (look.folders, look.files))
    trees = [root, *map(Folder, voc_tree.years_in(root))]
    if "split" in options and "splits" not in options:  # as the other sources spell it
        options = {"splits" if name == "split" else name: value for name, value in options.items()}
    if any(map(_has_xml, trees)) or any(_has_xml(Folder(path)) for path in root.splits()):
        return VOC(look.path, **options)
    if any(tree.folder(*_MASK_FOLDERS) and tree.folder("JPEGImages") for tree in trees):
        return VOC(look.path, **{"task": "segmentation", **options})
    return None
