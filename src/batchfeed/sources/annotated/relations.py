"""Scene graphs: Visual Genome as DGL prepares it, and Visual Relationship Detection."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.columns import Ragged, Strings
from batchfeed.formats import values
from batchfeed.formats.relations import read_names, read_relations
from batchfeed.sources.annotated.base import Annotated, Options
from batchfeed.sources.annotated.finding import Folder, Stems, files_at, spellings, stem
from batchfeed.sources.base import Source
from batchfeed.sources.look import Look
from batchfeed.storage import listing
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
        mode, exif, max_pixels: As for `VOC`.

    Attributes:
        predicates: The name of each predicate.
    """

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        images: Path | None = None,
        mode: str = "rgb",
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        options = Options(mode, exif, max_pixels)
        folder = Folder(listing.absolute(root))
        self.classes = _names(folder, "objects.json")
        self.predicates = _names(folder, "predicates.json")
        split, path = _split(folder, split)
        counts = len(self.classes), len(self.predicates)
        version = [version_of(path), counts]
        arrays = derived("relations-1", path, version, lambda: read_relations(path, *counts))
        names = values.unpack(arrays["names"])
        self._path, self._names = path, Strings(names)

        places = [Stems.under(place) for place in _image_folders(folder, split, images)]
        found = [_find(name, places) for name in names]
        paths = [
            path or os.path.join(places[0].root, name)
            for path, name in zip(found, names, strict=True)
        ]
        sizes, missing = np.zeros((len(names), 2), np.int64), np.array([not p for p in found])
        super().__init__(files_at(paths, options.decoding), options, sizes, missing)
        self._set_objects(
            {
                "boxes": Ragged(arrays["boxes"], arrays["offsets"]),
                "labels": Ragged(arrays["labels"], arrays["offsets"]),
                "relations": Ragged(arrays["relations"], arrays["relation_offsets"]),
            }
        )

    def origin(self, index: int) -> str:
        return f"{self._path}, {self._names.take(np.array([index]))[0]!r}"


def _names(root: Folder, name: str) -> list[str]:
    return read_names(root.file(name) or os.path.join(root.path, name))


def _splits(root: Folder) -> dict[str, str]:
    matches = filter(None, map(_FILE.fullmatch, root.having(".json")))
    return {match[1].lower(): os.path.join(root.path, match[0]) for match in matches}


def _split(root: Folder, split: str | None) -> tuple[str, str]:
    """A split's name as its file spells it, and that file."""
    splits = _splits(root)
    if split is None:
        split = next(iter(splits)) if len(splits) == 1 else "train"
    for name in map(str.lower, spellings(split)):
        if name in splits:
            return name, splits[name]
    known = ", ".join(splits) or "none"
    raise listing.not_found(f"No rel_annotations_{split}.json (splits: {known}) in", root.path)


def _image_folders(root: Folder, split: str, images: Path | None) -> list[str]:
    if images is not None:
        return [Folder(listing.absolute(images)).path]
    own = (root.inside("sg_dataset") or root).folder(f"sg_{split}_images")
    found = filter(None, [own, *map(root.folder, ("VG_100K", "VG_100K_2", "images"))])
    return list(found) or [os.path.join(root.path, "VG_100K")]


def _find(name: str, places: list[Stems]) -> str | None:
    """By stem, since a few of VRD's images are listed under another extension."""
    paths = (place.find(stem(name), os.path.basename(name)) for place in places)
    return next(filter(None, paths), None)


def open_relations(look: Look, options: dict[str, Any]) -> Source | None:
    if look.is_folder:
        root = Folder(look.path, (look.folders, look.files))
    elif len(look.files) == 1 and (match := _FILE.fullmatch(os.path.basename(look.files[0]))):
        root, options = Folder(os.path.dirname(look.files[0])), {"split": match[1], **options}
    else:
        return None
    is_graph = root.file("predicates.json") and _splits(root)
    return Relations(root.path, **options) if is_graph else None
