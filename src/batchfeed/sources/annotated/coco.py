"""COCO, and the data sets that other tools write in its format."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core import checks
from batchfeed.core.columns import Columns, Ragged, Strings
from batchfeed.core.errors import FormatError, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.formats import values
from batchfeed.formats.coco import read_coco
from batchfeed.formats.outlines import Outlines
from batchfeed.sources.annotated import naming
from batchfeed.sources.annotated.base import Annotated, Options
from batchfeed.sources.annotated.boxes import SKIPPED
from batchfeed.sources.annotated.finding import Folder, files_at, head_of, spellings, stem
from batchfeed.sources.base import Fields, Source, wants
from batchfeed.sources.files import class_names
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.look import Look
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.files import version_of
from batchfeed.storage.listing import Path

_SECTION = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[\s*\{')
_MEMBER = re.compile(rb'"(?:file_name|coco_url|image_id|categories)"')
_MOST_FILES = 32  # a folder with more JSON files has one for each image
_PROBES = 8  # images that are looked for, to tell whether a folder is the right one


class COCO(Annotated):
    """A COCO annotation file. Gives `image`, `boxes`, `labels`, `crowd`, `image_id` and `key`,
    with `keypoints` and `masks` if the file has them. A file of captions gives `captions`, a list
    of strings, in place of objects. Samples are in the order of the file's `images`.

    Args:
        annotations: The JSON file.
        images: The folder of the images. By default it is looked for near the file.
        classes: The category names, in the order of their labels; by default all, by rising id.
        skip_unknown: Leave out the objects of other categories, which otherwise are an error.
        masks: Give `masks`, (N, H, W) uint8, in every batch. Without this they are drawn only for
            `source[i]`, and for a loader that names them in `keys`.
        measure, mode, exif, max_pixels: As for `VOC`.

    Attributes:
        category_ids: The category id of each label.
        label_of_category: A dict from category id to label.
        image_ids: The id of each sample: int64, or a list of strings if the file's are no numbers.
        keypoint_names: The name of each keypoint.
        keypoint_pairs: The left and right keypoints, for a flip to exchange.
    """

    def __init__(
        self,
        annotations: Path,
        images: Path | None = None,
        *,
        classes: Sequence[str] | None = None,
        skip_unknown: bool = False,
        masks: bool = False,
        measure: bool = False,
        mode: str = "rgb",
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        options = Options(mode, exif, max_pixels, measure, masks)
        self._path = path = listing.absolute(annotations)
        if listing.isdir(path):
            raise ValueError(f"annotations must be a JSON file; bf.open can find one in {path}")
        if images is not None and not listing.isdir(listing.absolute(images)):
            raise listing.not_found("No such folder of images", images)
        arrays = derived("coco-1", path, version_of(path), lambda: read_coco(path))
        self.keypoint_names = values.unpack(arrays["keypoint_names"])
        self.keypoint_pairs = _mirrored_pairs(self.keypoint_names)
        self.image_ids: Integers | list[str] = (
            arrays["image_ids"].copy()
            if "image_ids" in arrays
            else values.unpack(arrays["image_names"])
        )
        offsets = arrays["offsets"]
        columns: Columns = {
            name: Ragged(arrays[name], offsets)
            for name in ("boxes", "labels", "crowd", "keypoints")
            if name in arrays
        }
        self.classes = values.unpack(arrays["classes"])
        self.category_ids: Integers = arrays["category_ids"].copy()
        if classes is not None:
            labels = self._choose(class_names(classes), arrays, skip_unknown)
            columns["labels"] = Ragged(labels, offsets)
        self.label_of_category = {i: label for label, i in enumerate(self.category_ids.tolist())}
        self._captions = None
        if "captions" in arrays:
            rows = Ragged(np.arange(offsets[-1]), offsets)
            self._captions = rows, Strings(values.unpack(arrays["captions"]))

        names = values.unpack(arrays["names"])
        super().__init__(_image_files(path, images, names, options), options, arrays["sizes"])
        outlines = Outlines(arrays) if "vertices" in arrays else None
        self._set_objects({**columns, "image_id": self.image_ids}, outlines, arrays["order"])

    def _choose(self, classes: list[str], arrays: Mapping[str, Array], skip: bool) -> Integers:
        """Number the categories as `classes` does, and return each object's new label."""
        if "labels" not in arrays:
            raise ValueError(f"classes is given, but {self._path} holds captions")
        renumbered = naming.labels_of(self.classes, classes)
        labels: Integers = renumbered[arrays["labels"]]
        if not checks.flag("skip_unknown", skip) and (labels == SKIPPED).any():
            place = f"{self._path}, annotations[{arrays['order'][labels.argmin()]}]"
            name = self.classes[arrays["labels"][labels.argmin()]]
            raise naming.unknown_class(place, name, classes)
        # Roboflow repeats a class's name in a category that no object has.
        uses = np.bincount(arrays["labels"], minlength=len(renumbered))
        ids = []
        for label, name in enumerate(classes):
            if not len(same := np.flatnonzero(renumbered == label)):
                raise ValueError(f"classes names {name!r}, which is no category of {self._path}")
            ids.append(self.category_ids[same[uses[same].argmax()]])
        self.classes, self.category_ids = classes, np.array(ids, np.int64)
        return labels

    def origin(self, index: int) -> str:
        return f"{self._path}, images[{index}]"

    def annotations(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        columns = super().annotations(indices, fields, executor)
        if self._captions is not None and wants(fields, "captions"):
            rows, texts = self._captions
            columns["captions"] = [texts.take(rows[index]) for index in indices.tolist()]
        return columns


def _mirrored_pairs(names: list[str]) -> list[tuple[int, int]]:
    places = {name.lower(): place for place, name in enumerate(names)}
    mirrored = {name.replace("left", "right"): places[name] for name in places if "left" in name}
    return [(left, places[name]) for name, left in mirrored.items() if name in places]


def _image_files(path: str, images: Path | None, names: list[str], options: Options) -> ImageFiles:
    """Find the folder, and whether the names' own folders are those of another machine."""
    folders = _near(path) if images is None else [listing.absolute(images)]
    probes = names[:: -(-len(names) // _PROBES)]

    def holding(candidates: list[str]) -> str | None:
        for folder in folders:
            if any(listing.isfile(os.path.join(folder, _as_stored(folder, n))) for n in candidates):
                return folder
        return None

    if (folder := holding(probes)) is None:
        bare = list(map(os.path.basename, names))
        if len(set(bare)) == len(set(names)) and (folder := holding(bare[:_PROBES])):
            names = bare
    if folder is None:
        if images is None:
            reason = f"Cannot find {names[0]}; pass the folder that holds it as `images` for"
            raise listing.not_found(reason, path)
        folder = folders[0]
        warn(f"{folder} does not seem to hold the images of {path}, such as {names[0]}")
    names = [name if name.isascii() else _as_stored(folder, name) for name in names]
    if any(name.startswith(os.sep) for name in names):
        return files_at([os.path.join(folder, name) for name in names], options.decoding)
    return ImageFiles(folder, names, options.decoding)


def _as_stored(folder: str, name: str) -> str:
    """The spelling of a name's accents that exists; macOS has another than everybody else."""
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((form for form in forms if listing.isfile(os.path.join(folder, form))), name)


def _near(path: str) -> list[str]:
    """Where tools put the images of `annotations/instances_val.json` or `val/labels.json`."""
    split = stem(os.path.basename(path)).rpartition("_")[2]
    inner = (split, os.path.join("images", split), "", "images", "data")
    folder = os.path.dirname(path)
    bases = (folder, os.path.dirname(folder))
    return [listing.normpath(os.path.join(base, name)) for base in bases for name in inner]


def _is_coco(path: str) -> bool:
    head = head_of(path, 1 << 16)
    return bool(_SECTION.search(head) and _MEMBER.search(head))


def _annotation_files(root: Folder) -> list[str]:
    found: list[str] = []
    for folder in filter(None, [root, root.inside("annotations"), *map(Folder, root.splits())]):
        if len(names := folder.having(".json")) <= _MOST_FILES:
            found += filter(_is_coco, (os.path.join(folder.path, name) for name in names))
    return found


def _choose_file(root: str, paths: list[str], split: str | None) -> str:
    """The file of `split`, by default of "train", with instances before other kinds."""
    names = [listing.relpath(path, root) for path in paths]

    def having(words: list[str], among: list[str]) -> list[str]:
        word = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, words))})(?![a-z])", re.IGNORECASE)
        return list(filter(word.search, among))

    chosen = having(spellings(split or "train"), names) or ([] if split else names)
    chosen = having(["instances"], chosen) or chosen
    if not chosen:
        raise listing.not_found(f"No split {split!r} among {', '.join(names)} in", root)
    if len(chosen) > 1:
        raise FormatError(f"{root} has several COCO files; open one of {', '.join(chosen)}")
    return os.path.join(root, chosen[0])


def open_coco(look: Look, options: dict[str, Any]) -> Source | None:
    if not look.is_folder:
        is_json = len(look.files) == 1 and listing.has_extension(look.files[0], (".json",))
        return COCO(look.files[0], **options) if is_json else None
    if not (paths := _annotation_files(Folder(look.path, (look.folders, look.files)))):
        return None
    options = dict(options)
    return COCO(_choose_file(look.path, paths, options.pop("split", None)), **options)
