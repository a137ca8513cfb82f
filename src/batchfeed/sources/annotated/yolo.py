"""YOLO's text labels, as Ultralytics, Roboflow, CVAT and Darknet lay them out."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core import checks, rotated
from batchfeed.core.columns import Columns, Ragged, Strings
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import NO_OUTLINE, Annotated, AnnotatedFormat, Settings
from batchfeed.sources.annotated.outlines import Outlines
from batchfeed.sources.annotated.parsed import Parsed
from batchfeed.sources.annotated.trees import heads_beside_images
from batchfeed.sources.annotated.yolo_labels import LABEL_LINE, file_type, seem_keypoints
from batchfeed.sources.annotated.yolo_layout import (
    CLASS_FILES,
    YAML,
    Layout,
    configs_in,
    label_files,
)
from batchfeed.sources.base import FieldNames
from batchfeed.sources.classes import checked_classes, joined, labels_of
from batchfeed.sources.files import folder_labels
from batchfeed.sources.format import LIKELY, NO, Options
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import ABOUT_THE_SET, folded, some, stem
from batchfeed.sources.splits import find_split, role_in, role_of, sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.listing import Path

_NAMES_SPLIT = re.compile(rb"(?:^|\r)[\x80-\xff]*(train|val)\s*:", re.MULTILINE)
_TASKS = ("detect", "segment", "pose", "obb", "classify")


class YOLO(Annotated):
    """A data set of any of YOLO's five tasks. Gives `image`, `boxes`, `labels` and `key`.

    It has `keypoints` if `data.yaml` has a `kpt_shape`, `masks` and `polygons` if the labels are
    polygons, and `rotated_boxes` if those all have four corners. An image without a label file has
    no objects. Coordinates are in pixels, so opening reads each image's header once. A set with a
    folder for each class in place of label files gives `image`, `label` and `key`.

    Args:
        root: The data set's folder, or its YAML file.
        split: An entry of the YAML file, a folder (`images/<split>` or `<split>/images`), or a list
            `<split>.txt`. By default "train", or everything if there are no splits.
        task: "detect", "segment", "pose", "obb" or "classify". Every batch then has that task's
            fields and no other task's, and labels that do not fit it are an error.
        classes: The name of each label. By default those of the YAML file, `classes.txt` or
            `obj.names`; else the numbers up to the highest in any split.
        masks, polygons: As for `COCO`.
        missing: "skip" leaves out label files without an image also where images lack theirs.
        mode: As for `VOC`. By default "rgb", or what suits the YAML file's `channels`.
        skip_invalid, encoding, exif, max_pixels: As for `VOC`.

    Attributes:
        keypoint_pairs: The keypoints that a mirror exchanges, or None if `flip_idx` does not say.
    """

    _made_of_polygons = True

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        task: str | None = None,
        classes: Sequence[str] | None = None,
        skip_invalid: bool = False,
        missing: str = "raise",
        masks: bool | str = False,
        polygons: bool = False,
        encoding: str | None = None,
        mode: str | None = None,
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        task = task and checks.choice("task", task, _TASKS)
        masks = masks or task == "segment"
        with self.opening(storage_options):
            layout = Layout(store.absolute(root), encoding)
            mode = mode or {1: "gray", 3: "rgb"}.get(layout.config.channels, "unchanged")
            settings = Settings(
                mode, exif, max_pixels, False, False, skip_invalid, masks, missing, polygons
            )
            own = _Split(layout, split)
            files = ImageFiles.at(own.images, settings.decoding)
            self._origins = Strings(own.label_files)
            self.keypoint_pairs = layout.config.keypoint_pairs
            names = layout.classes() if classes is None else checked_classes(classes)
            if task == "classify" or (task is None and own.has_class_folders(names)):
                self.classes, self.labels = own.folder_classes(names)
                super().__init__(files, settings)
                self._set_objects({"label": self.labels})
                return
            spare = own.spare_labels()
            own.check(task, masks is True)
            self.classes = own.classes_of_set() if names is None else names
            labels = own.labels(own.class_names() if names is None else names, self.classes)
            super().__init__(files, settings, np.zeros((len(files), 2), np.int64))
            self._set_objects(*own.in_pixels(labels, self._sizes, task))
            doubt = ""
            if spare and "" in own.label_files:
                bare = own.images[own.label_files.index("")]
                doubt = f"if it belongs to an image without labels, such as {bare}, name it so"
            self._leave_out(spare, "image", doubt)

    def _where(self, index: int) -> tuple[str, str]:
        return super()._where(index)[0] or "a sample without a label file", ""

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = super().annotations(indices, fields, executor)
        if columns and "boxes" in self._columns:
            self._require_sizes(indices, "objects")
        return columns


class _Split:
    """The images of one split, and their label files."""

    def __init__(self, layout: Layout, name: str | None) -> None:
        self.layout, self.name = layout, name
        self.is_test = (
            role_in(name) if name else role_of(os.path.basename(layout.root.path))
        ) == "test"
        self.images, self.entries = layout.images(name)
        self.label_files, self.folders = label_files(self.images)

    @cached_property
    def parsed(self) -> Parsed:
        shape = self.layout.config.keypoint_shape
        parsed = file_type(shape).read(self.label_files, [self.images[0], self.images[-1], shape])
        return parsed.take(np.arange(len(self.images)))

    @cached_property
    def polygons(self) -> tuple[Array, Integers]:
        """The vertices of all objects, and how many each has."""
        counts = self.parsed.arrays["shape_lengths"] // 2
        if self.layout.config.keypoint_shape:
            return np.zeros((0, 2)), np.zeros_like(counts)
        return self.parsed.arrays["coordinates"].reshape(-1, 2), counts

    def labels(self, names: list[str] | None, classes: list[str]) -> Ragged:
        """The labels among `classes`, of objects whose files number them by `names`."""
        kinds = self.parsed["kinds"]
        numbers = np.array(self.parsed.classes, np.int64)[kinds.values]
        if names is None:
            return Ragged(numbers, kinds.offsets)
        self.parsed.refuse(
            numbers >= len(names),
            lambda n: f"the class {numbers[n]} is unknown: there are {len(names)} names, from 0",
        )
        return Ragged(labels_of(names, classes)[numbers], kinds.offsets)

    def check(self, task: str | None, needs_masks: bool) -> None:
        """Refuse labels that do not fit the task."""
        config, (vertices, counts) = self.layout.config, self.polygons
        if task == "pose" and config.keypoint_shape is None:
            cause = "keypoints need a kpt_shape in data.yaml"
            raise FormatError.of(Fault(config.file or self.layout.root.path, cause))
        if task == "obb":
            cause = "a rotated box is a class and the x and y of four corners, but this is"
            self.parsed.refuse(counts == 0, lambda _: f"{cause} an upright box")
            self.parsed.refuse(counts != 4, lambda n: f"{cause} a polygon of {counts[n]}")
        if task not in ("segment", "obb") and seem_keypoints(vertices, counts):
            doubt = "its lines seem to be boxes with keypoints, which need a kpt_shape in data.yaml"
            remedy = "if they are polygons, pass task='segment' or task='obb'"
            raise FormatError.of(Fault(next(filter(None, self.label_files)), doubt), remedy=remedy)
        if needs_masks and counts.any():
            self.parsed.refuse(counts == 0, lambda _: NO_OUTLINE)

    def in_pixels(
        self, labels: Ragged, sizes: Integers, task: str | None
    ) -> tuple[Columns, Outlines | None]:
        """The fields of a task, and the objects' outlines, in images of these sizes."""
        arrays, scales = self.parsed.arrays, np.maximum(sizes, 1)[labels.owners, ::-1]
        boxes = Ragged(arrays["boxes"] * np.tile(scales, 2), labels.offsets)
        columns: Columns = {"boxes": boxes, "labels": labels}
        if (shape := self.layout.config.keypoint_shape) and task in (None, "pose"):
            points = arrays["coordinates"].reshape(-1, *shape)
            # Without flags, a negative coordinate marks a keypoint that is not labelled.
            flags = points[..., 2] if shape[1] == 3 else 2 * (points >= 0).all(axis=2)
            points = np.dstack([points[..., :2] * scales[:, None], flags])
            columns["keypoints"] = Ragged(points.astype(np.float32), labels.offsets)
        vertices, counts = self.polygons
        if not len(vertices) and task not in ("segment", "obb"):
            return columns, None
        vertices = vertices * np.repeat(scales, counts, axis=0)
        if task in (None, "obb") and (counts == 4).all():
            turned = rotated.around(vertices.reshape(-1, 4, 2))
            columns["rotated_boxes"] = Ragged(turned, labels.offsets)
        return columns, Outlines.of(vertices, counts)

    def _class_folders(self) -> list[str]:
        """The folder of each image that lies directly in the split's, or "" if there is none."""
        tops = [os.path.join(entry, "") for entry in self.entries]
        folders = {}
        for folder in dict.fromkeys(own := list(map(os.path.dirname, self.images))):
            top = next((top for top in tops if (folder + os.sep).startswith(top)), None)
            below = os.path.basename(folder) if top is None else folder[len(top) :]
            folders[folder] = below.partition(os.sep)[0]
        return [folders[folder] for folder in own]

    def has_class_folders(self, names: list[str] | None) -> bool:
        """Whether the images are sorted by class, in place of having label files."""
        if any(self.label_files) or not self.entries or self.layout.top.inside("labels"):
            return False
        return bool((labels_of(set(self._class_folders()), names or ()) >= 0).any())

    def folder_classes(self, names: list[str] | None) -> tuple[list[str], Integers]:
        """The classes, and the label of each image's folder."""
        folders, places = np.unique(self._class_folders(), return_inverse=True)
        if names is None:
            top = Listing.of(self.entries[0] if self.entries else self.layout.root.path)
            names = folder_labels(top, [*filter(None, folders.tolist())], None)[0]
        labels = labels_of(folders.tolist(), names)[places]
        if (labels < 0).any():
            cause = f"it lies in no folder that is named for one of the classes {some(names)}"
            remedy = "name each class as its folder is named, in data.yaml or with `classes`"
            image = self.images[int(labels.argmin())]
            raise FormatError.of(Fault(image, cause, kind="label"), remedy=remedy)
        return names, labels

    def spare_labels(self) -> list[str]:
        """The label files without an image. Raises if most images seem to have lost theirs."""
        used = set(self.label_files) - {""}
        spare = [
            files.path(row)
            for files in (self.folders if self.entries else ())
            for row, name in enumerate(files.stems)
            if files.path(row) not in used and not role_of(name) and not _is_about_the_set(name)
        ]
        bare = len(self.images) - len(used)
        if len(used) < min(bare, len(spare)) or not (used or self.is_test):
            image = self.images[self.label_files.index("")]
            cause = f"{bare} of {len(self.images)} images have no label file, such as {image}"
            cause += f", and {len(spare)} label files no image, such as {spare[0]}" if spare else ""
            remedy = (
                "name each label file like its image, and put it beside that or under `labels`; "
                "to read the images alone, use bf.sources.Images"
            )
            fault = Fault(self.folders[0].root, cause, kind="unmatched")
            raise FormatError.of(fault, remedy=remedy)
        return spare

    def class_names(self) -> list[str] | None:
        """The names that lie with this split's labels, as labelImg and Roboflow leave them."""
        paths = [os.path.join(self.folders[0].root, name) for name in CLASS_FILES]
        path = next(filter(store.isfile, paths), None) or self.layout.root.file(*CLASS_FILES)
        return None if path is None else values.read_class_names(path, self.layout.encoding)

    def classes_of_set(self) -> list[str]:
        """The classes of all splits together, for a set that has no list of its own."""
        layout, splits = self.layout, []
        names = layout.splits()
        own = find_split(self.name or "train", names) if names else layout.root.path
        for one in names or sibling_splits(layout.root.path):
            with suppress(FormatError, OSError):  # a faulty split fails when it is opened itself
                place = (layout, one) if names else (Layout(one, layout.encoding), None)
                splits.append(self if one == own else _Split(*place))
        if (listed := self.class_names()) is not None:
            return joined([*(split.class_names() or [] for split in splits), listed])
        highest = -1
        for split in {self, *splits}:
            with suppress(FormatError):
                highest = max([highest, *map(int, split.parsed.classes)])
        return list(map(str, range(highest + 1)))


def _is_about_the_set(name: str) -> bool:
    return folded(name) == "classes" or bool(ABOUT_THE_SET.match(folded(name)))


class YOLOFormat(AnnotatedFormat):
    source = YOLO

    def claim(self, listing: Listing, options: Options) -> float:
        if not listing.is_folder:
            return LIKELY if len(listing.files) == 1 and listing.having(*YAML) else NO
        if options.get("task") == "classify":
            return LIKELY
        heads = (listing.head(os.path.basename(path), 1 << 20) for path in configs_in(listing))
        if any(map(_NAMES_SPLIT.search, heads)) and (listing.folders or listing.having(".txt")):
            return LIKELY
        if listing.file("train.txt") and (listing.file("obj.names") or configs_in(listing)):
            return LIKELY
        inner = [name for name in listing.folders if role_of(name) or name.startswith("obj")]
        return max(map(_sureness, [listing, *map(listing.child, inner[:8])]))

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return Layout(listing.path if listing.is_folder else listing.files[0]).splits()


def _sureness(folder: Listing) -> float:
    """How surely a folder holds YOLO's labels, and not captions or another format's."""
    images = folder.inside("images")
    for one in filter(None, [folder, images]):
        if any(map(LABEL_LINE.match, heads_beside_images(one, ".txt"))):
            return LIKELY
    labels = images and folder.inside("labels")
    folders = labels.survey(each=3, most=4) if labels else ()
    heads = [(name, one.head(name, 1024)) for one in folders for name in one.having(".txt")[:4]]
    if any(LABEL_LINE.match(head) for _, head in heads):
        return LIKELY
    # Files such as train1.txt list images.
    return NO if all(role_of(stem(name).rstrip("0123456789")) for name, _ in heads) else LIKELY / 2
