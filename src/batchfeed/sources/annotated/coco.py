"""COCO's JSON, which many labelling tools also write: instances, keypoints or captions."""

from __future__ import annotations

import json
import os
import re
import reprlib
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.columns import Columns, Ragged, Strings, offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import Annotated, Settings, mirrored_pairs, unknown_class
from batchfeed.sources.annotated.outlines import OutlineBuilder, Outlines
from batchfeed.sources.annotated.split_files import FilePerSplit, find_images
from batchfeed.sources.annotated.values import member
from batchfeed.sources.base import FieldNames, Source, wants
from batchfeed.sources.classes import UNKNOWN, checked_classes, joined, labels_of
from batchfeed.sources.documents import read_json
from batchfeed.sources.format import LIKELY, NO, Options, build
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.derived import derived
from batchfeed.storage.files import open_binary, version_of
from batchfeed.storage.listing import Path

_SECTION = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_MEMBER = re.compile(rb'"(?:file_name|coco_url|image_id|categories)"')
_CATEGORIES = re.compile(r'"categories"\s*:\s*')
_END = 1 << 20  # bytes at each end of a file, among which its categories usually lie


class COCO(Annotated):
    """A COCO annotation file. Gives `image`, `boxes`, `labels`, `crowd`, `image_id` and `key`,
    with `keypoints` and `masks` if the file has them. A file of captions gives `captions`, a list
    of strings, in place of objects. Samples are in the order of the file's `images`.

    Args:
        annotations: The JSON file.
        images: The folder of the images. By default it is looked for near the file.
        classes: The category names, in the order of their labels. By default those of the set's
            training file by rising id, and then those that only its other splits have.
        masks: True gives `masks`, (N, H, W) uint8, in every batch. Otherwise they are drawn only
            for `source[i]`, and for a loader that names them in `keys`. "boxes" and "empty" are
            as True, and say what the mask of an object without an outline is.
        skip_unknown, skip_invalid, measure, mode, exif, max_pixels: As for `VOC`.

    Attributes:
        category_ids: This file's category id for each label, or -1 if it has none.
        label_of_category: A dict from category id to label.
        image_ids: The id of each sample: int64, or a list of strings if the file's are no numbers.
        keypoint_names: The name of each keypoint.
        keypoint_pairs: The keypoints that a mirror exchanges, or None if their names do not say.
    """

    def __init__(
        self,
        annotations: Path,
        images: Path | None = None,
        *,
        classes: Sequence[str] | None = None,
        skip_unknown: bool = False,
        skip_invalid: bool = False,
        masks: bool | str = False,
        measure: bool = False,
        mode: str = "rgb",
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(mode, exif, max_pixels, measure, skip_unknown, skip_invalid, masks)
        with self.opening(storage_options):
            self._path = path = store.absolute(annotations)
            if store.isdir(path):
                raise ValueError(f"annotations must be a JSON file; bf.open can find one in {path}")
            arrays = _parsed(path)
            offsets = arrays["offsets"]
            self.keypoint_names = values.unpack(arrays["keypoint_names"])
            self.keypoint_pairs: list[tuple[int, int]] | None = []
            if "keypoints" in arrays:
                is_known = arrays["skeletons"][0] == 1
                self.keypoint_pairs = mirrored_pairs(self.keypoint_names) if is_known else None
            self.image_ids: Integers | list[str] = (
                arrays["image_ids"].copy()
                if "image_ids" in arrays
                else values.unpack(arrays["image_names"])
            )
            columns: Columns = {
                name: Ragged(arrays[name], offsets)
                for name in ("boxes", "crowd", "keypoints")
                if name in arrays
            }
            self._captions = None
            if "captions" in arrays:
                if classes is not None:
                    raise ValueError(f"classes is given, but {path} holds captions")
                rows = Ragged(np.arange(offsets[-1]), offsets)
                self._captions = rows, Strings(values.unpack(arrays["captions"]))
            labels = self._number_classes(arrays, classes, skip_unknown)
            if "boxes" in arrays:
                columns = {"boxes": columns["boxes"], "labels": Ragged(labels, offsets), **columns}

            folder, names = find_images(path, images, values.unpack(arrays["names"]))
            if any(name.startswith(os.sep) for name in names):
                files = settings.files_at([os.path.join(folder, name) for name in names])
            else:
                files = ImageFiles(folder, names, settings.decoding)
            super().__init__(files, settings, arrays["sizes"])
            outlines = Outlines(arrays) if "vertices" in arrays else None
            self._set_objects({**columns, "image_id": self.image_ids}, outlines, arrays["order"])

    def _number_classes(
        self, arrays: Mapping[str, Array], classes: Sequence[str] | None, skip_unknown: bool
    ) -> Integers:
        """Set the classes and their ids, and return the label of each object."""
        own, kinds = values.unpack(arrays["classes"]), arrays["kinds"]
        paths = sibling_splits(self._path)
        self.classes = joined(own if path == self._path else _classes_in(path) for path in paths)
        if classes is not None:
            known, self.classes = self.classes, checked_classes(classes)
            if (found := labels_of(self.classes, known)).min(initial=0) == UNKNOWN:
                name = self.classes[found.argmin()]
                raise ValueError(f"classes names {name!r}, which is no category of {self._path}")
        # Two categories may share a name, and then only their places tell them apart.
        is_prefix = self.classes[: len(own)] == own
        renumbered = np.arange(len(own)) if is_prefix else labels_of(own, self.classes)
        labels: Integers = kinds if is_prefix else renumbered[kinds]
        if not skip_unknown and (labels == UNKNOWN).any():
            place, name = arrays["order"][labels.argmin()], own[kinds[labels.argmin()]]
            raise unknown_class(self._path, f"annotations[{place}]", name, self.classes)
        pairs = zip(arrays["category_ids"].tolist(), renumbered.tolist(), strict=True)
        self.label_of_category = {i: label for i, label in pairs if label != UNKNOWN}
        self.category_ids: Integers = np.full(len(self.classes), -1, np.int64)
        for identity, label in self.label_of_category.items():
            self.category_ids[label] = identity
        return labels

    def _where(self, index: int) -> tuple[str, str]:
        return self._path, f"images[{index}]"

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = super().annotations(indices, fields, executor)
        if self._captions is not None and wants(fields, "captions"):
            rows, texts = self._captions
            columns["captions"] = [texts.take(rows[index]) for index in indices.tolist()]
        return columns


class COCOFormat(FilePerSplit):
    extensions = (".json",)

    def is_own(self, head: bytes) -> bool:
        # Categories alone are a list of classes, unless they fill the whole head.
        sections = set(_SECTION.findall(head)) - ({b"categories"} if len(head) < 1 << 15 else set())
        return bool(sections and _MEMBER.search(head))

    def claim(self, listing: Listing, options: Options) -> float:
        if listing.is_folder:
            return LIKELY if self.files(listing) else NO
        if len(listing.files) != 1 or not listing.having(".json"):
            return NO
        # Of a JSON file that nobody knows, this parser can best say what is wrong.
        return LIKELY if self.is_own(listing.head(listing.files[0], 1 << 16)) else LIKELY / 2

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        return build(COCO, self.file_of(listing, split), **options)


def _parsed(path: str) -> dict[str, Array]:
    return derived("coco-2", path, version_of(path), lambda: read_coco(path))


def _classes_in(path: str) -> list[str]:
    """The classes of another split, if possible without parsing its file. A bad file has none."""
    with suppress(FormatError, IsADirectoryError), open_binary(path) as file:
        for start in (0, max(version_of(path)[0] - _END, 0)):
            file.seek(start)
            text = file.read(_END).decode(errors="replace")
            for found in _CATEGORIES.finditer(text):
                with suppress(ValueError, RecursionError, FormatError):
                    entries = json.JSONDecoder().raw_decode(text, found.end())[0]
                    if isinstance(entries, list) and entries:
                        return list(_categories(path, entries).values())
        return values.unpack(_parsed(path)["classes"])
    return []


def _each(path: str, section: str, entries: Any, read: Callable[[Any], Any]) -> None:
    """Call `read` for each entry of a section, and say where it fails."""
    if not isinstance(entries, list):
        raise FormatError.of(Fault(path, f"{section} must be a list, not {reprlib.repr(entries)}"))
    for place, entry in enumerate(entries):
        try:
            read(entry)
        except FormatError as cause:
            raise FormatError.of(Fault(path, str(cause), f"{section}[{place}]")) from None


def _categories(path: str, entries: Any, used: Sequence[int] = ()) -> dict[int, str]:
    """The name of each id, by rising id. `used` are the ids that objects have."""
    names: dict[int, str] = {}

    def add(entry: Any) -> None:
        identity = values.whole("id", member(entry, "id"))
        name = values.class_name(_text(entry, "name"))
        if names.setdefault(identity, name) != name:
            raise FormatError(f"the id {identity} is also that of {names[identity]!r}")

    _each(path, "categories", entries, add)
    ids = sorted(names)
    # Roboflow puts the project's name before the classes, as the parent of them all.
    parents = [entry.get("supercategory") for entry in entries]
    if len(ids) > 1 and parents == ["none"] + [entries[0]["name"]] * (len(ids) - 1):
        parent = values.whole("id", entries[0]["id"])
        ids = [i for i in ids if i != parent] + [parent] * (parent in used)
    return {i: names[i] for i in ids}


def _image_id(name: str, value: Any) -> int | str:
    if type(value) is str and not value.strip().isdecimal():
        return value
    return values.whole(name, value)


def _text(entry: Any, name: str) -> str:
    value = member(entry, name)
    if not isinstance(value, (str, int)):
        raise FormatError(f"{name} must be a string, not {reprlib.repr(value)}")
    return str(value)


def _image(entry: Any) -> tuple[int | str, str, tuple[int, int]]:
    """An image's id, name and size."""
    identity = _image_id("id", member(entry, "id"))
    if "file_name" not in entry and "coco_url" in entry:  # as in LVIS
        name = "/".join(_text(entry, "coco_url").split("/")[-2:])
    else:
        name = values.with_slashes(_text(entry, "file_name"))
    return identity, name, values.stated_size(entry.get("height"), entry.get("width"))


def read_coco(path: str) -> dict[str, Array]:
    """The arrays of a COCO file. Strings are packed as `values.pack` does it.

    For each image, in stored order: `names`, `sizes`, and `image_ids` or, if those are not all
    numbers, `image_names`. For each category: `category_ids` and `classes`. `order` lists the
    annotations image by image, cut by `offsets`; in that order come `captions`, or `kinds` (places
    in `classes`), `boxes`, `crowd` and perhaps `keypoints`. Outlines are in stored order.
    """
    with progress(None, f"Reading {os.path.basename(path)}") as advance:
        objects = _Objects(path, advance)
        content = read_json(path, objects.take)
    if not isinstance(content, dict):
        cause = "it holds a list, as COCO results do, not a data set with 'images'"
        raise FormatError.of(Fault(path, cause))
    if not content.get("images"):
        cause = f"it lists no 'images'; it has the keys {reprlib.repr(list(content))}"
        raise FormatError.of(Fault(path, cause))
    entries = content.pop("annotations", None) or []
    _each(path, "annotations", entries, lambda one: None if one is _TAKEN else objects.add(one))
    if len(entries) != len(objects.owners):
        raise FormatError.of(Fault(path, "it has annotations outside the list 'annotations'"))

    places: dict[int | str, int] = {}
    names, sizes = list[str](), array("q")

    def add_image(entry: Any) -> None:
        identity, name, size = entry if type(entry) is tuple else _image(entry)
        if places.setdefault(identity, len(names)) != len(names):
            raise FormatError(f"images[{places[identity]}] has the same id, {identity!r}")
        names.append(name)
        sizes.extend(size)

    _each(path, "images", content.pop("images"), add_image)
    entries = content.get("categories") or []
    categories = _categories(path, entries, objects.category_ids)
    lists = (entry.get("keypoints") for entry in entries)
    skeletons = dict.fromkeys(tuple(map(str, one)) for one in lists if one and type(one) is list)
    arrays = {
        "names": values.pack(names),
        "sizes": np.array(sizes).reshape(-1, 2),
        "category_ids": np.array(list(categories), np.int64),
        "classes": values.pack(categories.values()),
        "keypoint_names": values.pack(sorted(skeletons, key=len)[-1] if skeletons else ()),
        "skeletons": np.array([len(skeletons)]),
    }
    if all(isinstance(identity, int) for identity in places):
        arrays["image_ids"] = np.array(list(places), np.int64)
    else:
        arrays["image_names"] = values.pack(map(str, places))
    return arrays | objects.arrays(places, list(categories))


_TAKEN = object()  # stands in the parsed file for an annotation that `_Objects` holds


class _Objects:
    """A file's annotations, in flat arrays. As Python objects they take ten times its size."""

    def __init__(self, path: str, advance: Callable[[int], None]) -> None:
        self._path, self._advance = path, advance
        self._mentioned: dict[int | str, int] = {}  # image ids, numbered as annotations name them
        self.owners, self.category_ids = array("q"), array("q")
        self._sizes: dict[tuple[int, int], tuple[int, int]] = {}  # images share these
        self._captions: list[str] = []
        self._boxes, self._crowd = array("d"), array("b")
        self._keypoints, self._keypoint_counts = array("f"), array("q")
        self._outlines = OutlineBuilder()

    def _fault(self, number: int, cause: str) -> Fault:
        return Fault(self._path, cause, f"annotations[{number}]")

    def take(self, entry: dict[str, Any]) -> object:
        """The parser's hook. It sees every JSON object, takes annotations and shrinks images."""
        if "height" in entry and "file_name" in entry and "bbox" not in entry:
            with suppress(FormatError):  # it is raised again once its place is known
                identity, name, size = _image(entry)
                return identity, name, self._sizes.setdefault(size, size)
        is_annotation = "category_id" in entry or "caption" in entry or "segments_info" in entry
        if not is_annotation or "image_id" not in entry:
            return entry
        if (number := len(self.owners)) % 10_000 == 9_999:
            self._advance(10_000)
        try:
            self.add(entry)
        except FormatError as cause:
            raise FormatError.of(self._fault(number, str(cause))) from None
        return _TAKEN

    def add(self, entry: Any) -> None:
        image = _image_id("image_id", member(entry, "image_id"))
        self.owners.append(self._mentioned.setdefault(image, len(self._mentioned)))
        if "segments_info" in entry:
            raise FormatError("panoptic annotations are not supported; open the instances file")
        if self._captions or ("caption" in entry and "bbox" not in entry and not self._boxes):
            self._captions.append(_text(entry, "caption"))
            return
        self.category_ids.append(values.whole("category_id", member(entry, "category_id")))
        values.extend(self._boxes, "bbox", member(entry, "bbox"), 4)
        if type(attributes := entry.get("attributes")) is dict and attributes.get("rotation"):
            x, y, width, height = self._boxes[-4:]
            degrees = values.number("rotation", attributes["rotation"])
            x, y, right, bottom = values.turned((x, y, x + width, y + height), degrees)
            self._boxes[-4:] = array("d", (x, y, right - x, bottom - y))
        self._crowd.append(values.flag(entry.get("iscrowd")))
        if points := entry.get("keypoints") or ():
            values.extend(self._keypoints, "keypoints", points)
            if len(points) % 3:
                raise FormatError(f"keypoints must be triples, not {len(points)} numbers")
        self._keypoint_counts.append(len(points) // 3)
        self._outlines.add(entry.get("segmentation"))

    def arrays(self, images: dict[int | str, int], category_ids: list[int]) -> dict[str, Array]:
        """`images` has the place of each id."""
        mentioned = list(self._mentioned)
        owners = np.array([images.get(one, -1) for one in mentioned], np.int64)[self.owners]
        if strays := np.flatnonzero(owners < 0).tolist():
            causes = {n: f"no image has the id {mentioned[self.owners[n]]!r}" for n in strays}
            raise FormatError.of(*map(self._fault, causes, causes.values()))
        order = np.argsort(owners, kind="stable")
        arrays = {"order": order, "offsets": offsets_of(np.bincount(owners, minlength=len(images)))}
        if self._captions:
            captions = values.pack(self._captions[i] for i in order.tolist())
            return arrays | {"captions": captions, "kinds": order[:0]}

        places = {identity: place for place, identity in enumerate(category_ids)}
        kinds = np.fromiter((places.get(one, -1) for one in self.category_ids), np.int64)
        if strays := np.flatnonzero(kinds < 0).tolist():
            causes = {n: f"no category has the id {self.category_ids[n]}" for n in strays}
            remedy = f"'categories' has {reprlib.repr(category_ids)}"
            raise FormatError.of(*map(self._fault, causes, causes.values()), remedy=remedy)
        boxes = np.frombuffer(self._boxes).reshape(-1, 4)[order]
        with np.errstate(invalid="ignore", over="ignore"):
            boxes[:, 2:] += boxes[:, :2]
            arrays["boxes"] = boxes.astype(np.float32)
        arrays["kinds"], arrays["crowd"] = kinds[order], np.array(self._crowd, bool)[order]
        if self._keypoints:  # objects with fewer of them than others get invisible ones
            counts = np.array(self._keypoint_counts)
            padded = np.zeros((len(counts), counts.max(), 3), np.float32)
            padded[np.arange(counts.max()) < counts[:, None]] = np.reshape(self._keypoints, (-1, 3))
            arrays["keypoints"] = padded[order]
        return arrays | self._outlines.arrays(self._fault)
