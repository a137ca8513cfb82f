"""COCO's JSON, which many labelling tools also write: instances, keypoints or captions."""

from __future__ import annotations

import json
import os
import re
import reprlib
from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.columns import Columns, Ragged, Strings
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import Annotated, Settings
from batchfeed.sources.annotated.outlines import DRAWN_FROM, Outlines
from batchfeed.sources.annotated.parsed import Parsed
from batchfeed.sources.annotated.split_files import FilePerSplit, find_images
from batchfeed.sources.annotated.values import member
from batchfeed.sources.base import FieldNames, wants
from batchfeed.sources.classes import UNKNOWN, checked_classes, joined, labels_of
from batchfeed.sources.documents import parse_each, read_json
from batchfeed.sources.format import LIKELY, NO, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage import stores
from batchfeed.storage.derived import derived
from batchfeed.storage.files import open_binary, version_of
from batchfeed.storage.listing import Path
from batchfeed.storage.remote.store import RemoteStore

_SECTION = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_MEMBER = re.compile(rb'"(?:file_name|coco_url|image_id|categories)"')
_LOOKALIKE = re.compile(rb'\A\s*\{\s*"image"\s*:\s*\{|"categories"\s*:\s*\{')  # SA-1B, Datumaro
_CATEGORIES = re.compile(r'"categories"\s*:\s*')
_ANNOTATION_MEMBERS = ("category_id", "caption", "segments_info")
_END = 1 << 20  # bytes at each end of a file, among which its categories usually lie


class COCO(Annotated):
    """A COCO annotation file. Gives `image`, `boxes`, `labels`, `crowd`, `area`, `image_id` and
    `key`, with `keypoints` and `masks` if the file has them. A file of captions gives `captions`, a
    list of strings, in place of objects. Samples are in the order of the file's `images`.

    `area` is the file's own, or else the box's; no op changes it. Only when `read` is asked for it,
    `stated` has each object's x, y, width, height and area (or NaN) as written, in float64.

    Args:
        annotations: The JSON file.
        images: The folder of the images. By default it is looked for near the file.
        classes: The category names, in the order of their labels. By default those of the set's
            training file by rising id, and then those that only its other splits have.
        masks: True gives `masks`, (N, H, W) uint8, in every batch. Otherwise they are drawn only
            for `source[i]`, and for a loader that names them in `keys`. "boxes" and "empty" are
            as True, and say what the mask of an object without an outline is.
        polygons: Adds the field `polygons`, keeps boxes tight around them under geometry, and
            draws masks from the moved polygons, not from their pixels.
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
        polygons: bool = False,
        measure: bool = False,
        mode: str = "rgb",
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(
            mode, exif, max_pixels, measure, skip_unknown, skip_invalid, masks, polygons=polygons
        )
        with self.opening(storage_options):
            self._path = path = store.absolute(annotations)
            if store.isdir(path):
                raise ValueError(f"annotations must be a JSON file; bf.open can find one in {path}")
            version = version_of(path)
            later = ("stated", *(() if masks or polygons else DRAWN_FROM))
            arrays = _parsed(path, version, lambda name: name not in later)
            parsed = Parsed(arrays, [path] * len(arrays["sizes"]), "annotations[{}]")
            self.keypoint_names = values.unpack(arrays["keypoint_names"])
            self.keypoint_pairs: list[tuple[int, int]] | None = []
            if "keypoints" in arrays:
                pairs = values.mirrored_pairs(self.keypoint_names)
                self.keypoint_pairs = pairs if arrays["skeletons"][0] == 1 else None
            self.image_ids: Integers | list[str] = (
                arrays["image_ids"].copy()
                if "image_ids" in arrays
                else values.unpack(arrays["image_names"])
            )
            self._captions = None
            if "captions" in arrays:
                if classes is not None:
                    raise ValueError(f"classes is given, but {path} holds captions")
                self._captions = arrays["offsets"], Strings(values.unpack(arrays["captions"]))
            self._number_classes(parsed, classes)
            columns: Columns = {"image_id": self.image_ids}
            if "boxes" in arrays:
                labels = parsed.labels(self.classes, skip_unknown)
                columns = {"boxes": parsed["boxes"], "labels": labels}
                columns |= {name: parsed[name] for name in ("crowd", "keypoints") if name in arrays}
                columns |= {"image_id": self.image_ids, "area": parsed["area"]}

            files = find_images(path, images, values.unpack(arrays["filenames"]), settings.decoding)
            super().__init__(files, settings, arrays["sizes"])
            self._load = partial(_arrays_in, path, version, self.store)
            load = partial(self._load, DRAWN_FROM)
            outlines = Outlines(arrays, load) if "outlined" in arrays else None
            self._set_objects(columns, outlines, arrays["places"])

    def _number_classes(self, parsed: Parsed, classes: Sequence[str] | None) -> None:
        """Set the classes, and their ids in this file."""
        own, paths = parsed.classes, sibling_splits(self._path)
        self.classes = joined(own if path == self._path else _classes_in(path) for path in paths)
        if classes is not None:
            known, self.classes = self.classes, checked_classes(classes)
            if (found := labels_of(self.classes, known)).min(initial=0) == UNKNOWN:
                name = self.classes[found.argmin()]
                raise ValueError(f"classes names {name!r}, which is no category of {self._path}")
        ids, labels = parsed.arrays["category_ids"], labels_of(own, self.classes)
        ids, labels = ids[labels != UNKNOWN], labels[labels != UNKNOWN]
        self.label_of_category = dict(zip(ids.tolist(), labels.tolist(), strict=True))
        self.category_ids: Integers = np.full(len(self.classes), -1, np.int64)
        self.category_ids[labels] = ids

    def _where(self, index: int) -> tuple[str, str]:
        return self._path, f"images[{index}]"

    @property
    def kinds(self) -> Mapping[str, str]:
        return {"area": "object", "stated": "object"}

    @cached_property
    def _stated(self) -> Array:
        return self._load(["stated"])["stated"]

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = super().annotations(indices, fields, executor)
        if self._captions is not None and wants(fields, "captions"):
            offsets, texts = self._captions
            columns["captions"] = [texts.take(np.arange(*offsets[i : i + 2])) for i in indices]
        if self._captions is None and fields is not None and "stated" in fields:
            numbers = self._numbers.take(indices)
            columns["stated"] = Ragged(self._stated[numbers.values], numbers.offsets)
        return columns


class COCOFormat(FilePerSplit):
    extensions, source = (".json",), COCO

    def is_own(self, head: bytes) -> bool:
        # Categories alone are a list of classes, unless they fill the whole head.
        sections = set(_SECTION.findall(head)) - ({b"categories"} if len(head) < 1 << 15 else set())
        return bool(sections and _MEMBER.search(head)) and not _LOOKALIKE.search(head)

    def claim(self, listing: Listing, options: Options) -> float:
        if listing.is_folder:
            return LIKELY if self.files(listing) else NO
        if len(listing.files) != 1 or not listing.having(".json"):
            return NO
        # Of a JSON file that nobody knows, this parser can best say what is wrong.
        return LIKELY if self.is_own(listing.head(listing.files[0], 1 << 16)) else LIKELY / 2


def _parsed(path: str, version: tuple[int, int], wanted: Callable[[str], bool]) -> dict[str, Array]:
    def parse() -> dict[str, Array]:
        if version_of(path) != version:
            raise FormatError.of(Fault(path, "it has changed since it was opened; open it again"))
        return read_coco(path)

    return derived("coco-5", path, version, parse, wanted)


def _arrays_in(
    path: str, version: tuple[int, int], remote: RemoteStore, names: Collection[str]
) -> dict[str, Array]:
    with stores.using(remote):
        return _parsed(path, version, names.__contains__)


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
        return values.unpack(_parsed(path, version_of(path), "classes".__eq__)["classes"])
    return []


def _each(
    path: str, section: str, entries: Any, read: Callable[[Any], Any], first: int = 0
) -> None:
    """Call `read` for each entry of a section from its `first` on, and say where it fails."""
    if not isinstance(entries, list):
        raise FormatError.of(Fault(path, f"{section} must be a list, not {reprlib.repr(entries)}"))
    parse_each(path, section + "[{}]", enumerate(entries, first), read)


def _categories(path: str, entries: Any, used: Sequence[int] = ()) -> dict[int, str]:
    """The name of each id, by rising id. `used` are the ids that objects have."""
    names: dict[int, str] = {}

    def add(entry: Any) -> None:
        identity = values.whole("id", member(entry, "id"))
        name = values.class_name(values.text(entry, "name"))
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


def _image(entry: Any) -> tuple[int | str, str, tuple[int, int]]:
    """An image's id, name and size."""
    identity = values.identity("id", member(entry, "id"))
    if "file_name" not in entry and "coco_url" in entry:  # as in LVIS
        name = "/".join(values.text(entry, "coco_url").split("/")[-2:])
    else:
        name = values.with_slashes(values.text(entry, "file_name"))
    return identity, name, values.stated_size(entry.get("height"), entry.get("width"))


def read_coco(path: str) -> dict[str, Array]:
    """The arrays of a COCO file. Strings are packed as `values.pack` does it.

    For each image, in stored order: `filenames`, `sizes`, and `image_ids` or, if those are not all
    numbers, `image_names`. For each category: `category_ids` and `classes`. `places` lists the
    annotations image by image, cut by `offsets`; in that order come `captions`, or `kinds` (places
    in `classes`), `boxes`, `crowd`, `area` and perhaps `keypoints`. Outlines and `stated` are in
    stored order.
    """
    from batchfeed.sources.annotated.coco_objects import COCOObject, COCOObjects
    from batchfeed.sources.long_json import read_in_pieces

    places: dict[int | str, int] = {}
    names, sizes = list[str](), array("q")

    def add_image(entry: Any) -> None:
        identity, name, size = _image(entry)
        if places.setdefault(identity, len(names)) != len(names):
            raise FormatError(f"images[{places[identity]}] has the same id, {identity!r}")
        names.append(name)
        sizes.extend(size)

    def add_images(entries: Any) -> None:
        _each(path, "images", entries, add_image, len(names))

    with progress(None, f"Reading {os.path.basename(path)}") as advance:
        objects = COCOObjects(path, advance)
        lists = {"images": (Any, add_images), "annotations": (COCOObject, objects.add)}
        content = read_in_pieces(path, lists)
    if not isinstance(content, dict):
        cause = "it holds a list, as COCO results do, not a data set with 'images'"
        raise FormatError.of(Fault(path, cause))
    for section in lists:  # what is left of them is no list
        _each(path, section, content.get(section) or [], bool)
    if not names:
        cause = f"it lists no 'images'; it has the keys {reprlib.repr(list(content))}"
        raise FormatError.of(Fault(path, cause))
    if not objects.owners:
        read_json(path, partial(_refuse_annotation, path))

    entries = content.get("categories") or []
    categories = _categories(path, entries, objects.category_ids)
    points = (entry.get("keypoints") for entry in entries)
    skeletons = dict.fromkeys(tuple(map(str, one)) for one in points if one and type(one) is list)
    arrays = {
        "filenames": values.pack(names),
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


def _refuse_annotation(path: str, entry: dict[str, Any]) -> None:
    if "image_id" in entry and not entry.keys().isdisjoint(_ANNOTATION_MEMBERS):
        raise FormatError.of(Fault(path, "it has annotations outside the list 'annotations'"))
