"""YOLO's text labels, as Ultralytics, Roboflow, CVAT and Darknet lay them out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.columns import Columns, Ragged, Strings, offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.formats.outlines import Outlines, snapped
from batchfeed.formats.yolo import read_labels
from batchfeed.sources.annotated.base import Annotated, Options
from batchfeed.sources.annotated.finding import Folder, files_at, heads_beside_images
from batchfeed.sources.annotated.measuring import versions
from batchfeed.sources.annotated.yolo_layout import YAML, Layout, config_in, label_files
from batchfeed.sources.base import Fields, Source
from batchfeed.sources.files import class_names
from batchfeed.sources.look import Look
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.listing import Path

_LABEL_LINE = re.compile(rb"\W*\d+(\.0*)?([ \t]+[-+\d.,eE]+){4}")


class YOLO(Annotated):
    """YOLO's text labels. Gives `image`, `boxes`, `labels` and `key`, with `keypoints` if
    `data.yaml` has a `kpt_shape`, and `masks` if the labels are polygons. An image without a label
    file has no objects. Coordinates are in pixels, so opening reads each image's header once.

    Args:
        root: The data set's folder, or its YAML file.
        split: An entry of the YAML file, a folder (`images/<split>` or `<split>/images`), or a list
            `<split>.txt`. By default "train", or everything if there are no splits.
        classes: The name of each label. By default those of the YAML file, `classes.txt` or
            `obj.names`; else the numbers up to the split's highest.
        masks: As for `COCO`.
        mode, exif, max_pixels: As for `VOC`. Ultralytics turns images upright, as `exif=True` does.

    Attributes:
        keypoint_pairs: The keypoints that `flip_idx` exchanges, for a flip.
    """

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        classes: Sequence[str] | None = None,
        masks: bool = False,
        mode: str = "rgb",
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        options = Options(mode, exif, max_pixels, masks=masks)
        layout = Layout(listing.absolute(root))
        paths, whole_folders = layout.images(split)
        labels, shape = label_files(paths, whole_folders), layout.config.keypoint_shape
        version = [labels, shape, versions(list(filter(None, labels)))]
        arrays = derived(
            "yolo-1", [paths[0], paths[-1]], version, lambda: read_labels(labels, shape)
        )
        self._origins = Strings(path or "" for path in labels)
        self._name_classes(layout.classes() if classes is None else class_names(classes), arrays)
        self.keypoint_pairs = layout.config.keypoint_pairs
        sizes = np.zeros((len(paths), 2), np.int64)
        super().__init__(files_at(paths, options.decoding), options, sizes)
        self._set_objects(*_in_pixels(arrays, self._sizes))

    def _name_classes(self, names: list[str] | None, arrays: Mapping[str, Array]) -> None:
        labels = Ragged(arrays["labels"], arrays["offsets"])
        count = labels.values.max(initial=-1) + 1
        self.classes = list(map(str, range(count))) if names is None else names
        if count > len(self.classes):
            first = (labels.values >= len(self.classes)).argmax()
            raise FormatError(
                f"{self.origin(labels.owners[first])}, line {arrays['lines'][first]}: the class "
                f"{labels.values[first]} is unknown: there are {len(self.classes)} class names, "
                "numbered from 0"
            )

    def origin(self, index: int) -> str:
        return self._origins.take(np.array([index]))[0] or "a sample without a label file"

    def annotations(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        columns = super().annotations(indices, fields, executor)
        if columns:
            self._require_sizes(indices, "objects")
        return columns


def _in_pixels(arrays: Mapping[str, Array], sizes: Integers) -> tuple[Columns, Outlines | None]:
    labels = Ragged(arrays["labels"], arrays["offsets"])
    scales = np.maximum(sizes, 1)[labels.owners, ::-1]
    columns: Columns = {
        "boxes": Ragged(arrays["boxes"] * np.tile(scales, 2), labels.offsets),
        "labels": labels,
    }
    if "keypoints" in arrays:
        points = arrays["keypoints"].copy()
        points[..., :2] *= scales[:, None]
        columns["keypoints"] = Ragged(points.astype(np.float32), labels.offsets)
    if "vertices" not in arrays:
        return columns, None
    counts = arrays["vertex_counts"]
    outlines = {
        "vertices": snapped(arrays["vertices"] * np.repeat(scales, counts, axis=0)),
        "vertex_offsets": offsets_of(counts[counts > 0]),
        "polygon_offsets": offsets_of(counts > 0),
    }
    return columns, Outlines(outlines)


def _has_labels(folder: Folder) -> bool:
    if folder.folder("images") and (labels := folder.inside("labels")):
        return labels.leads_to(".txt")
    # Text beside an image may as well be a caption.
    return any(map(_LABEL_LINE.match, heads_beside_images(folder, ".txt")))


def open_yolo(look: Look, options: dict[str, Any]) -> Source | None:
    if not look.is_folder:
        is_yaml = len(look.files) == 1 and listing.has_extension(look.files[0], YAML)
        return YOLO(look.files[0], **options) if is_yaml else None
    root = Folder(look.path, (look.folders, look.files))
    is_yolo = (
        _has_labels(root)
        or any(_has_labels(Folder(path)) for path in root.splits())
        or (root.file("train.txt") and (root.file("obj.names") or config_in(root)))
    )
    return YOLO(look.path, **options) if is_yolo else None
