"""Scene graphs: Visual Genome as DGL prepares it, and Visual Relationship Detection.

A file maps each image's name to a list of {"subject", "predicate", "object"}, where subject and
object are {"category": number, "bbox": [ymin, ymax, xmin, xmax]}.
"""

from __future__ import annotations

import os
import re
import reprlib
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.columns import Columns, Ragged, Strings, offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import Annotated, Settings
from batchfeed.sources.annotated.per_image import files_under
from batchfeed.sources.annotated.values import member
from batchfeed.sources.base import Source
from batchfeed.sources.documents import read_json
from batchfeed.sources.format import CERTAIN, NO, Format, Options, build
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import FileIndex, stem
from batchfeed.sources.splits import in_order
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.derived import derived
from batchfeed.storage.files import version_of
from batchfeed.storage.listing import Path

_FILE = re.compile(r"(?:rel_)?annotations_(.+)\.json", re.IGNORECASE)


class Relations(Annotated):
    """Scene graphs. Gives `image`, `boxes`, `labels`, `relations` and `key`.

    Each row of `relations` is (subject, predicate, object): two rows of `boxes` with a place in
    `predicates` between them. Objects come in the order of their first mention.

    Args:
        root: The folder with `objects.json`, `predicates.json`, and `rel_annotations_<split>.json`
            or `annotations_<split>.json`.
        split: By default "train", or the only split there is.
        images: The folder of the images. By default VG_100K and VG_100K_2, `sg_<split>_images` or
            `images`, in `root`.
        skip_invalid, mode, exif, max_pixels: As for `VOC`.

    Attributes:
        predicates: The name of each predicate.
    """

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        images: Path | None = None,
        skip_invalid: bool = False,
        mode: str = "rgb",
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(mode, exif, max_pixels, skip_invalid=skip_invalid)
        with self.opening(storage_options):
            folder = Listing.of(store.absolute(root))
            self.classes = _read_names(folder, "objects.json")
            self.predicates = _read_names(folder, "predicates.json")
            if (split := RelationsFormat().choose_split(folder, split, {})) is None:
                raise store.not_found("No rel_annotations_<split>.json in", folder.path)
            path, counts = _split_files(folder)[split], (len(self.classes), len(self.predicates))
            version = [version_of(path), counts]
            arrays = derived("relations-1", path, version, lambda: read_relations(path, *counts))
            names = values.unpack(arrays["names"])
            self._path, self._names = path, Strings(names)

            places = [files_under(place) for place in _image_folders(folder, split, images)]
            files = ImageFiles.at([_find(name, places) for name in names], settings.decoding)
            super().__init__(files, settings, np.zeros((len(names), 2), np.int64))
            columns: Columns = {
                n: Ragged(arrays[n], arrays["offsets"]) for n in ("boxes", "labels")
            }
            columns["relations"] = Ragged(arrays["relations"], arrays["relation_offsets"])
            self._set_objects(columns)

    def _where(self, index: int) -> tuple[str, str]:
        return self._path, repr(self._names.take(np.array([index]))[0])


class RelationsFormat(Format):
    """Claims the folder, or the file of one split."""

    def claim(self, listing: Listing, options: Options) -> float:
        if not _split_files(listing) or not (listing.is_folder or len(listing.files) == 1):
            return NO
        return CERTAIN if _folder_of(listing).file("predicates.json") else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return in_order(_split_files(listing))

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        return build(Relations, _folder_of(listing).path, split, **options)


def _folder_of(listing: Listing) -> Listing:
    return listing if listing.is_folder else Listing.of(os.path.dirname(listing.files[0]))


def _split_files(root: Listing) -> dict[str, str]:
    matches = ((_FILE.fullmatch(os.path.basename(name)), name) for name in root.having(".json"))
    return {match[1].lower(): root.join(name) for match, name in matches if match}


def _image_folders(root: Listing, split: str, images: Path | None) -> list[str]:
    if images is not None:
        return [Listing.of(store.absolute(images)).path]
    own = (root.inside("sg_dataset") or root).folder(f"sg_{split}_images")
    found = filter(None, [own, *map(root.folder, ("VG_100K", "VG_100K_2", "images"))])
    return list(found) or [root.join("VG_100K")]


def _find(name: str, places: list[FileIndex]) -> str:
    """By stem, since a few of VRD's images are listed under another extension."""
    paths = (place.find(stem(name), os.path.basename(name)) for place in places)
    return next(filter(None, paths), os.path.join(places[0].root, name))


def _read_names(root: Listing, name: str) -> list[str]:
    names = read_json(path := root.file(name) or root.join(name))
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        cause = f"it must hold a list of names, not {reprlib.repr(names)}"
        raise FormatError.of(Fault(path, cause))
    return names


def read_relations(path: str, classes: int, predicates: int) -> dict[str, Array]:
    """The graphs as flat arrays, given how many classes and predicates there are.

    `names` has one entry for each image; `boxes` and `labels` are cut by `offsets`, and `relations`
    by `relation_offsets`. Mentions with the same category and box are one object.
    """
    graphs = read_json(path)
    if not isinstance(graphs, dict) or {type(graph) for graph in graphs.values()} != {list}:
        raise FormatError.of(Fault(path, "it must map the names of images to lists of relations"))
    objects, triples, object_counts = array("d"), array("q"), array("q")
    for name, entries in graphs.items():
        rows: dict[tuple[float, ...], int] = {}
        for place, entry in enumerate(entries):
            try:
                subject, target = (
                    rows.setdefault(_object(member(entry, role), classes), len(rows))
                    for role in ("subject", "object")
                )
                triples.extend((subject, _index(entry, "predicate", predicates), target))
            except FormatError as cause:
                raise FormatError.of(Fault(path, str(cause), f"{name!r}[{place}]")) from None
        objects.extend(value for row in rows for value in row)
        object_counts.append(len(rows))
    table = np.array(objects).reshape(-1, 5)
    return {
        "names": values.pack(map(values.with_slashes, graphs)),
        "offsets": offsets_of(object_counts),
        "labels": table[:, 0].astype(np.int64),
        "boxes": table[:, [3, 1, 4, 2]],
        "relation_offsets": offsets_of([len(entries) for entries in graphs.values()]),
        "relations": np.array(triples, np.int64).reshape(-1, 3),
    }


def _object(entry: Any, classes: int) -> tuple[float, ...]:
    return _index(entry, "category", classes), *values.numbers("bbox", member(entry, "bbox"), 4)


def _index(entry: Any, name: str, count: int) -> int:
    index = values.whole(name, member(entry, name))
    if not 0 <= index < count:
        raise FormatError(f"{name} {index} is unknown: there are {count} names, numbered from 0")
    return index
