"""Stanford Dogs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core import checks
from batchfeed.core.columns import Ragged
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Integers
from batchfeed.sources.annotated import per_image, values
from batchfeed.sources.annotated.base import AnnotatedFormat, Settings
from batchfeed.sources.annotated.per_image import FilePerImage, LabelledImages
from batchfeed.sources.annotated.voc import XML, columns_of
from batchfeed.sources.classes import distinct, labels_of
from batchfeed.sources.format import CERTAIN, NO, Options
from batchfeed.sources.listing import Listing
from batchfeed.sources.matlab import load_variables
from batchfeed.sources.names import FileIndex, stem
from batchfeed.sources.splits import find_split, in_order, role_of
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing as store
from batchfeed.storage.files import read_bytes
from batchfeed.storage.listing import Path

_BREED_FOLDER = re.compile(r"n\d{8}-(.+)")


class StanfordDogs(FilePerImage):
    """Stanford Dogs. Gives `image`, `label`, `boxes`, `labels`, `difficult`, `object.truncated`
    and `key`. The XML's corners count from 0, and are the box as they are.

    Args:
        root: The folder with Images and Annotation, each with a folder for each breed, and the
            `*_list.mat` files in it or in `lists`. Or a hand-made one, with `train.txt`,
            `test.txt`, `Images/<id>.jpg` and `Annotations/<id>`.
        split: "train" or "test". By default "train", or without its list every annotated image.
        breeds: Whether the classes are the breeds, or just "dog". By default the published layout
            has breeds and the hand-made one has not.
        skip_invalid, missing, measure, mode, exif, max_pixels: As for `VOC`.
    """

    def __init__(
        self,
        root: Path,
        split: str | None = None,
        *,
        breeds: bool | None = None,
        skip_invalid: bool = False,
        missing: str = "raise",
        measure: bool = False,
        mode: str = "rgb",
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = Settings(
            mode, exif, max_pixels, measure, skip_invalid=skip_invalid, missing=missing
        )
        with self.opening(storage_options):
            folder = Listing.of(store.absolute(root))
            dogs, lists = _Dogs(folder), _lists(folder)
            files = dogs.files
            name = find_split("train" if split is None else split, list(lists))
            if name is None and split is not None:
                raise store.not_found(f"No {split}_list.mat or {split}.txt in", folder.path)
            rows, numbers = _listed(lists[name], files) if name else (None, {})
            part = dogs.part(rows, is_listed=name is not None)

            parsed, kinds = part.parsed, part.parsed["kinds"]
            folders = [os.path.dirname(name) for name in files.names]
            has_folders = all(map(_BREED_FOLDER.fullmatch, set(folders)))
            if breeds is None:
                breeds = has_folders and not folder.file("train.txt", "test.txt")
            self.labels: Integers = np.zeros(len(kinds), np.int64)
            if not checks.flag("breeds", breeds):
                self.classes, labels = ["dog"], np.zeros_like(kinds.values)
            elif has_folders:
                if 0 < len(numbers) < len(set(folders)):  # the other lists number the other breeds
                    for other in filter(role_of, lists):
                        numbers |= _listed(lists[other], files)[1]
                order = sorted(set(folders), key=lambda name: (numbers.get(name, np.inf), name))
                self.classes = [name.partition("-")[2] for name in order]
                self.labels = labels_of(folders, order)[parsed.rows]
                labels = self.labels[kinds.owners]
            else:
                self.classes = distinct(parsed.classes)
                labels = parsed.labels(self.classes, skip_unknown=False).values
                self.labels = np.where(kinds.lengths, np.append(labels, -1)[kinds.offsets[:-1]], -1)

            self._open_parts([part], settings)
            columns = columns_of(parsed, Ragged(labels, kinds.offsets), first_pixel=0)
            self._set_objects(columns | {"label": self.labels})


class StanfordDogsFormat(AnnotatedFormat):
    source = StanfordDogs

    def claim(self, listing: Listing, options: Options) -> float:
        inner = listing.folder("Images") and _part(listing, "Annotation", "Annotations")
        if not inner:
            return NO
        is_published = inner.folders and all(map(_BREED_FOLDER.fullmatch, inner.folders))
        is_listed = listing.file("train.txt", "test.txt") and any("." not in n for n in inner.files)
        return CERTAIN if is_published or is_listed else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return in_order(filter(role_of, _lists(listing)))


def _part(root: Listing, *names: str) -> Listing | None:
    """A folder in `root`, or the one of the same name inside that, as on Kaggle."""
    outer = root.inside(*names)
    return outer and (outer.inside(*names) or outer)


class _Dogs(LabelledImages):
    def __init__(self, root: Listing) -> None:
        self.file_type, self.root = XML, root

    @cached_property
    def images(self) -> FileIndex:
        folder = _part(self.root, "Images")
        return per_image.files_under(folder.path if folder else self.root.join("Images"))

    @cached_property
    def files(self) -> FileIndex:
        folder = _part(self.root, "Annotation", "Annotations")
        found = store.walk(folder.path, ("",)) if folder else ()
        names = [name for name in found if os.path.splitext(name)[1].lower() in ("", ".xml")]
        if folder is None or not names:
            raise store.not_found("No Annotation folder with XML files in", self.root.path)
        return FileIndex(folder.path, names)


def _lists(root: Listing) -> dict[str, str]:
    """The path of each split's list."""
    folders = filter(None, [root.inside("lists"), root])
    lists = {name[:-9]: one.join(name) for one in folders for name in one.having("_list.mat")}
    return lists | {stem(name): root.join(name) for name in root.having(".txt")}


def _listed(path: str, files: FileIndex) -> tuple[Integers, dict[str, int]]:
    """The rows that a list names, and the number that it gives each breed's folder."""
    if not path.lower().endswith(".mat"):
        return per_image.listed_rows(path, files, "annotation"), {}
    content = load_variables(read_bytes(path), path, squeeze_me=True)
    try:
        names = [values.with_slashes(str(n).strip()) for n in np.ravel(content["file_list"])]
        labels = np.ravel(content["labels"]).astype(np.int64).tolist()
        numbers = dict(zip(map(os.path.dirname, names), labels, strict=True))
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it is not a MATLAB file with a file_list and as many labels: {error!r}"
        raise FormatError.of(Fault(path, cause)) from error
    ids = [(f"entry {place}", stem(name)) for place, name in enumerate(names, 1)]
    return per_image.rows_of(path, ids, files, "annotation"), numbers
