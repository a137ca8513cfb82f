"""YOLO's text labels, as Ultralytics, Roboflow, CVAT and Darknet lay them out."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.columns import Columns, Ragged, Strings, offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import Annotated, AnnotatedFormat, Settings, versions
from batchfeed.sources.annotated.outlines import Outlines, narrowed
from batchfeed.sources.annotated.trees import heads_beside_images
from batchfeed.sources.annotated.yolo_layout import (
    CLASS_FILES,
    MAX_CLASSES,
    YAML,
    Layout,
    configs_in,
    label_files,
)
from batchfeed.sources.base import FieldNames
from batchfeed.sources.classes import checked_classes, joined, labels_of
from batchfeed.sources.format import LIKELY, NO, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import ABOUT_THE_SET, folded
from batchfeed.sources.splits import find_split, role_of, sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.sources.text import decode_text
from batchfeed.storage import listing as store
from batchfeed.storage.derived import derived
from batchfeed.storage.files import read_each
from batchfeed.storage.listing import Path

_LABEL_LINE = re.compile(rb"\W*\d+(\.0*)?,?([ \t]+[-+\d.,eE]+){4,}[ \t]*([\r\n\x1a]|$)")
_NAMES_SPLIT = re.compile(rb"(?:^|\r)[\x80-\xff]*(train|val)\s*:", re.MULTILINE)
_REACH = 2  # coordinates are fractions of the image, and may overshoot a little


class YOLO(Annotated):
    """YOLO's text labels. Gives `image`, `boxes`, `labels` and `key`, with `keypoints` if
    `data.yaml` has a `kpt_shape`, and `masks` if the labels are polygons. An image without a label
    file has no objects. Coordinates are in pixels, so opening reads each image's header once.

    Args:
        root: The data set's folder, or its YAML file.
        split: An entry of the YAML file, a folder (`images/<split>` or `<split>/images`), or a list
            `<split>.txt`. By default "train", or everything if there are no splits.
        classes: The name of each label. By default those of the YAML file, `classes.txt` or
            `obj.names`; else the numbers up to the highest in any split.
        masks: As for `COCO`.
        missing: "skip" leaves out label files without an image also where images lack theirs.
        skip_invalid, encoding, mode, exif, max_pixels: As for `VOC`.

    Attributes:
        keypoint_pairs: The keypoints that a mirror exchanges, or None if `flip_idx` does not say.
    """

    _made_of_polygons = True

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        classes: Sequence[str] | None = None,
        skip_invalid: bool = False,
        missing: str = "raise",
        masks: bool | str = False,
        encoding: str | None = None,
        mode: str = "rgb",
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(
            mode, exif, max_pixels, skip_invalid=skip_invalid, masks=masks, missing=missing
        )
        with self.opening(storage_options):
            layout = Layout(store.absolute(root), encoding)
            own = _Split(layout, split)
            spare = own.spare_labels()
            self._origins = Strings(path or "" for path in own.label_files)
            self.keypoint_pairs = layout.config.keypoint_pairs
            arrays = own.parsed()
            names = layout.classes() if classes is None else checked_classes(classes)
            self.classes = own.classes_of_set() if names is None else names
            labels = own.labels(arrays, own.class_names() if names is None else names, self.classes)
            sizes = np.zeros((len(own.images), 2), np.int64)
            super().__init__(settings.files_at(own.images), settings, sizes)
            self._set_objects(*_in_pixels(arrays, labels, self._sizes))
            doubt = ""
            if spare and None in own.label_files:
                bare = own.images[own.label_files.index(None)]
                doubt = f"if it belongs to an image without labels, such as {bare}, name it so"
            self._leave_out(spare, "image", doubt)

    def _where(self, index: int) -> tuple[str, str]:
        return super()._where(index)[0] or "a sample without a label file", ""

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = super().annotations(indices, fields, executor)
        if columns:
            self._require_sizes(indices, "objects")
        return columns


class _Split:
    """The images of one split, and their label files."""

    def __init__(self, layout: Layout, name: str | None) -> None:
        self.layout, self.name = layout, name
        self.is_test = role_of(name or os.path.basename(layout.root.path)) == "test"
        self.images, self.whole_folders = layout.images(name)
        self.label_files, self.folders = label_files(self.images)

    def parsed(self) -> dict[str, Array]:
        paths, shape = self.label_files, self.layout.config.keypoint_shape
        version = [paths, shape, versions(list(filter(None, paths)))]
        subject = [self.images[0], self.images[-1]]
        return derived("yolo-3", subject, version, lambda: read_labels(paths, shape))

    def labels(
        self, arrays: Mapping[str, Array], names: list[str] | None, classes: list[str]
    ) -> Ragged:
        """The labels among `classes`, of objects whose files number them by `names`."""
        labels = Ragged(arrays["labels"], arrays["offsets"])
        if names is None:
            return labels
        faults, owners = [], labels.owners
        for row in np.flatnonzero(labels.values >= len(names)).tolist():
            file, line = str(self.label_files[owners[row]]), arrays["lines"][row]
            cause = (
                f"the class {labels.values[row]} is unknown: there are {len(names)} names, from 0"
            )
            faults.append(Fault(file, cause, f"line {line}", "label"))
        if faults:
            raise FormatError.of(*faults)
        if classes[: len(names)] == names:
            return labels
        return Ragged(labels_of(names, classes)[labels.values], labels.offsets)

    def spare_labels(self) -> list[str]:
        """The label files without an image. Images that have lost theirs must not pass as empty."""
        used = set(self.label_files) - {None}
        spare = [
            files.path(row)
            for files in (self.folders if self.whole_folders else ())
            for row, name in enumerate(files.stems)
            if files.path(row) not in used and not role_of(name) and not _is_about_the_set(name)
        ]
        bare = len(self.images) - len(used)
        if len(used) < min(bare, len(spare)) or not (used or self.is_test):
            image = self.images[self.label_files.index(None)]
            cause = f"{bare} of {len(self.images)} images have no label file, such as {image}"
            cause += f", and {len(spare)} label files no image, such as {spare[0]}" if spare else ""
            remedy = (
                "name each label file like its image, and put it beside that or under `labels`; "
                "to read the images alone, use bf.sources.Images"
            )
            raise FormatError.of(
                Fault(self.folders[0].root, cause, kind="unmatched"), remedy=remedy
            )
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
                highest = split.parsed()["labels"].max(initial=highest)
        return list(map(str, range(highest + 1)))


def _is_about_the_set(name: str) -> bool:
    return folded(name) == "classes" or bool(ABOUT_THE_SET.match(folded(name)))


def _in_pixels(
    arrays: Mapping[str, Array], labels: Ragged, sizes: Integers
) -> tuple[Columns, Outlines | None]:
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
        "outlined": counts > 0,
        "vertices": narrowed(arrays["vertices"] * np.repeat(scales, counts, axis=0)),
        "vertex_offsets": offsets_of(counts[counts > 0]),
        "polygon_offsets": offsets_of(counts > 0),
    }
    return columns, Outlines(outlines)


class YOLOFormat(AnnotatedFormat):
    source = YOLO

    def claim(self, listing: Listing, options: Options) -> float:
        if not listing.is_folder:
            return LIKELY if len(listing.files) == 1 and listing.having(*YAML) else NO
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
    """Text beside an image may as well be a caption, and `labels` may be in another format."""
    images = folder.inside("images")
    for one in filter(None, [folder, images]):
        if any(map(_LABEL_LINE.match, heads_beside_images(one, ".txt"))):
            return LIKELY
    labels = images and folder.inside("labels")
    folders = labels.survey(each=3, most=4) if labels else ()
    heads = [one.head(name, 1024) for one in folders for name in one.having(".txt")[:4]]
    return LIKELY if any(map(_LABEL_LINE.match, heads)) else LIKELY / 2 if heads else NO


def read_labels(
    paths: Sequence[str | None], keypoint_shape: tuple[int, int] | None
) -> dict[str, Array]:
    """Label files as flat arrays, in fractions of the image. None stands for no objects.

    For each object, cut by `offsets`: `labels`, `lines`, `boxes` (corners), and `keypoints` if
    they have a shape. `vertices` (V, 2) are dealt to the objects by `vertex_counts`.
    """
    counts, labels, lines, vertex_counts = (array("q") for _ in range(4))
    boxes, extras, faults = array("d"), array("d"), []
    contents = read_each(list(filter(None, paths)))
    with progress(len(paths), "Reading labels") as advance:
        for path in paths:
            rows = values.lines_of(decode_text(next(contents), path)) if path else []
            for line, text in rows:
                try:
                    label, box, extra = _object(text, keypoint_shape)
                except FormatError as cause:
                    faults.append(Fault(path or "", str(cause), f"line {line}"))
                    break
                labels.append(label)
                lines.append(line)
                boxes.extend(box)
                extras.extend(extra)
                vertex_counts.append(len(extra) // 2)
            counts.append(len(rows))
            advance(1)
    if faults:
        raise FormatError.of(*faults)
    arrays = {
        "offsets": offsets_of(counts),
        "labels": np.array(labels, np.int64),
        "lines": np.array(lines, np.int64),
        "boxes": np.array(boxes).reshape(-1, 4),
    }
    if keypoint_shape is not None:
        points = np.array(extras).reshape(-1, *keypoint_shape)
        if keypoint_shape[1] == 2:  # a negative coordinate marks a keypoint that is not labelled
            points = np.dstack([points, 2.0 * (points >= 0).all(axis=2)])
        arrays["keypoints"] = points
    elif extras:
        arrays["vertices"] = np.array(extras).reshape(-1, 2)
        arrays["vertex_counts"] = np.array(vertex_counts, np.int64)
        if _are_keypoints(arrays["vertices"], arrays["vertex_counts"]):
            doubt = "its lines seem to be boxes with keypoints, which need a kpt_shape in data.yaml"
            raise FormatError.of(Fault(next(filter(None, paths)), doubt))
    return arrays


def _are_keypoints(vertices: Array, counts: Integers) -> bool:
    """Whether "polygons" all start with the centre and the size of a box that holds the rest."""
    if len(counts) < 4 or counts[0] < 4 or (counts != counts[0]).any():
        return False
    centres, sizes, points = np.split(vertices.reshape(len(counts), -1, 2), [1, 2], axis=1)
    inside = (abs(points - centres) <= sizes / 2 + 0.01) | (points <= 0)
    fits = abs(centres - 0.5) + sizes / 2 <= 0.51
    is_apart = (abs(sizes - centres) > sizes / 2).any(axis=(1, 2))
    return bool(inside.mean() > 0.95 and fits.all() and is_apart.mean() > 0.5)


def _object(
    text: str, keypoint_shape: tuple[int, int] | None
) -> tuple[int, tuple[float, ...], list[float]]:
    """A line's label, its box, and its keypoints or polygon."""
    first, *words = text.split()
    try:
        numbers = list(map(float, words))
    except ValueError:  # with spaces between the numbers, a comma can only be a decimal one
        numbers = [values.number("a coordinate", w.rstrip(",").replace(",", ".")) for w in words]
    wanted = 4 + (keypoint_shape[0] * keypoint_shape[1] if keypoint_shape else 0)
    is_polygon = len(numbers) != wanted and _is_polygon(numbers, wanted)
    label = _label(first)
    for number in numbers if is_polygon else numbers[:4]:
        if not abs(number) <= _REACH:
            raise FormatError(f"coordinates must be fractions of the image's size, not {number:g}")
    if is_polygon:
        xs, ys = numbers[::2], numbers[1::2]
        return label, (min(xs), min(ys), max(xs), max(ys)), numbers
    x, y, width, height = numbers[:4]
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    # A detector adds its confidence, and a tracker an id. Some tools put that first.
    if len(numbers) == 5 and not (min(box) > -0.02 and max(box) < 1.02):
        raise FormatError(
            "a sixth value is taken for a confidence at the end of the line, but then the box "
            "does not fit in its image; move the confidences to the end, or remove them"
        )
    return label, box, numbers[4:wanted]


@lru_cache(1 << 16)
def _label(word: str) -> int:
    if (label := values.whole("the class", word.rstrip(","), MAX_CLASSES)) < 0:
        raise FormatError(f"the class must be 0 or more, not {label}")
    return label


def _is_polygon(numbers: list[float], wanted: int) -> bool:
    """Whether a line that does not have `wanted` numbers is a polygon, or a box and one more."""
    count, flags = len(numbers), numbers[6::3]
    has_keypoints = count % 3 == 1 and 2 in flags and set(flags) <= {0, 1, 2}
    if wanted == 4 and not has_keypoints and count >= 5 and (count == 5 or count % 2 == 0):
        return count > 5
    rest = "or a polygon" if wanted == 4 else f"and {wanted - 4} numbers of keypoints"
    hint = "; keypoints need a kpt_shape in data.yaml" * (count > 6 and wanted == 4)
    raise FormatError(
        f"expected a class, then centre x, centre y, width and height {rest}, with spaces "
        f"between them, but found {1 + count} values{hint}"
    )
