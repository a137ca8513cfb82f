"""Stanford Dogs."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core import checks
from batchfeed.core.columns import Ragged, Strings
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Integers
from batchfeed.formats import values
from batchfeed.formats.matlab import load_variables
from batchfeed.sources.annotated import naming
from batchfeed.sources.annotated.base import Annotated, Options
from batchfeed.sources.annotated.finding import Folder, Stems, files_at, spellings, stem
from batchfeed.sources.annotated.xml_files import (
    Selection,
    XmlFiles,
    listed_rows,
    object_columns,
    warn_of_unannotated,
)
from batchfeed.sources.base import Source
from batchfeed.sources.look import Look
from batchfeed.storage import listing
from batchfeed.storage.files import read_bytes
from batchfeed.storage.listing import Path

_BREED_FOLDER = re.compile(r"n\d{8}-(.+)")


class StanfordDogs(Annotated):
    """Stanford Dogs. Gives `image`, `label`, `boxes`, `labels`, `difficult`, `object.truncated`
    and `key`. The XML's corners count from 0, and are the box as they are.

    Args:
        root: The folder with Images and Annotation, each with a folder for each breed, and the
            `*_list.mat` files in it or in `lists`. Or a hand-made one, with `train.txt`,
            `test.txt`, `Images/<id>.jpg` and `Annotations/<id>`.
        split: "train" or "test"; by default every annotated image.
        breeds: Whether the classes are the breeds, or just "dog". By default the published layout
            has breeds and the hand-made one has not.
        measure, mode, exif, max_pixels: As for `VOC`.
    """

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        breeds: bool | None = None,
        measure: bool = False,
        mode: str = "rgb",
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        options = Options(mode, exif, max_pixels, measure)
        folder = Folder(listing.absolute(root))
        files = _annotation_files(folder)
        images = Stems.under(_part(folder, "Images") or os.path.join(folder.path, "Images"))
        rows, numbers = _split(folder, split, files)
        part = Selection(XmlFiles(files), rows, images)
        paths, missing = part.image_paths()
        if split is None:
            warn_of_unannotated(images, paths)

        kinds = part.column("kinds")
        folders = [os.path.dirname(name) for name in files.names]
        has_folders = all(map(_BREED_FOLDER.fullmatch, set(folders)))
        if breeds is None:
            breeds = has_folders and not folder.file("train.txt", "test.txt")
        self.labels: Integers = np.zeros(len(rows), np.int64)
        if not checks.flag("breeds", breeds):
            self.classes, labels = ["dog"], np.zeros_like(kinds.values)
        elif has_folders:
            order = sorted(set(folders), key=lambda name: (numbers.get(name, np.inf), name))
            self.classes = [name.partition("-")[2] for name in order]
            self.labels = naming.labels_of(folders, order)[rows]
            labels = self.labels[kinds.owners]
        else:
            self.classes = naming.distinct(part.xml.names)
            labels = part.labels(self.classes, skip_unknown=False).values
            self.labels = np.where(kinds.lengths, np.append(labels, -1)[kinds.offsets[:-1]], -1)

        self._origins = Strings(part.origins)
        super().__init__(files_at(paths, options.decoding), options, part.sizes, np.array(missing))
        columns = object_columns([part], Ragged(labels, kinds.offsets), first_pixel=0)
        self._set_objects({"label": self.labels, **columns})

    def origin(self, index: int) -> str:
        return self._origins.take(np.array([index]))[0]


def _part(root: Folder, *names: str) -> str | None:
    """Each archive may have been unpacked into a folder of its own name, as on Kaggle."""
    outer = root.inside(*names)
    return None if outer is None else outer.folder(*names) or outer.path


def _annotation_files(root: Folder) -> Stems:
    folder = _part(root, "Annotation", "Annotations")
    found = listing.walk(folder, ("",)) if folder else ()
    names = [name for name in found if os.path.splitext(name)[1].lower() in ("", ".xml")]
    if folder is None or not names:
        raise listing.not_found("No Annotation folder with XML files in", root.path)
    return Stems(folder, names)


def _split(root: Folder, split: str | None, files: Stems) -> tuple[Integers, dict[str, int]]:
    """The rows of a split, and the number that its list gives each breed's folder."""
    folders = [root, *filter(None, [root.inside("lists")])]
    names = [] if split is None else spellings(split)
    if text := root.file(*(f"{name}.txt" for name in names)):
        return listed_rows(text, files), {}
    wanted = [f"{name}_list.mat" for name in names]
    if path := next(filter(None, (folder.file(*wanted) for folder in folders)), None):
        return _matlab_split(path, files)
    if split is not None:
        raise listing.not_found(f"No {split}_list.mat or {split}.txt in", root.path)
    return np.arange(len(files.names)), {}


def _matlab_split(path: str, files: Stems) -> tuple[Integers, dict[str, int]]:
    content = load_variables(read_bytes(path), path, squeeze_me=True)
    try:
        names = [values.with_slashes(str(n).strip()) for n in np.ravel(content["file_list"])]
        labels = np.ravel(content["labels"]).astype(np.int64).tolist()
        numbers = dict(zip(map(os.path.dirname, names), labels, strict=True))
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"{path} is not a MATLAB file with a file_list and as many labels: {error!r}"
        ) from error
    rows = [files.row(stem(name)) for name in names]
    if None in rows:
        place = rows.index(None)
        reason = f"{path}, entry {place + 1}: {names[place]!r} has no annotation in the folder"
        raise listing.not_found(reason, files.root)
    if not rows:
        raise FormatError(f"{path} lists no images")
    return np.array(rows, np.int64), numbers


def open_dogs(look: Look, options: dict[str, Any]) -> Source | None:
    root = Folder(look.path, (look.folders, look.files))
    if not root.folder("Images") or not (path := _part(root, "Annotation", "Annotations")):
        return None
    inner = Folder(path)
    is_published = bool(inner.folders) and all(map(_BREED_FOLDER.fullmatch, inner.folders))
    is_hand_made = root.file("train.txt", "test.txt") and any("." not in n for n in inner.files)
    return StanfordDogs(look.path, **options) if is_published or is_hand_made else None
