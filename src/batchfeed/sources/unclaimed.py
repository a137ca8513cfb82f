"""Noticing annotations that no format has claimed, so that they are not left out in silence."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import (
    ABOUT_THE_SET,
    IMAGE_FOLDER,
    MASK_FOLDER,
    MASK_SUFFIX,
    folded,
    some,
    stem,
)

_TEXTS = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".lst")
_TABLES = (".mat", ".parquet", ".arrow", ".xlsx", ".xls", ".geojson", ".pts", ".cat", ".pbtxt")
_ARRAYS = (".npy", ".npz", ".pkl", ".h5", ".names")  # these count only by their names
_ABOUT_SAMPLES = re.compile(r"label|annot|truth|(?<![a-z])(gt|b?box(es)?|targets?)(?![a-z])")
_WORDS = re.compile(r"[^\s,;|:\"'<>=\[\]{}/\\]+")
_NAMES_SEEN = 20_000  # of the images in one folder
_FILES_READ = 8  # in one folder
_HEAD_BYTES = 1 << 16


def refuse_unclaimed(top: Listing, beside: Sequence[Listing] = ()) -> None:
    """Raise if annotation files, label lists or masks lie among the images under `top`.

    Only a sample of the folders is looked at. `beside` are further folders whose own files may
    describe those images.
    """
    folders = [*top.survey(each=6), *beside]
    described = [one for one in folders if one.having(*_TEXTS, *_TABLES, *_ARRAYS)]
    images = {
        folded(stem(name))
        for one in (folders if described else ())
        for name in one.having(*EXTENSIONS)[:_NAMES_SEEN]
    }
    found = [path for one in described for path in _annotations(one, images, top)]
    found += [path for one in folders for path in _masks(one)]
    if found:
        reader = "ImageFolder" if top.folders else "Images"
        cause = "it seems to describe the images, in a layout that batchfeed does not know"
        raise FormatError(
            f"{top.path} holds annotations that batchfeed does not know how to read: "
            f"{some(found)}. To read the images alone, use bf.sources.{reader}({top.path!r}); to "
            "read the annotations too, give them to a source such as bf.sources.Table, Pairs or "
            "COCO, or add their format with bf.extend",
            faults=[Fault(path, cause) for path in found],
        )


def _annotations(folder: Listing, images: set[str], top: Listing) -> Iterator[str]:
    read = 0
    for name in folder.having(*_TEXTS, *_TABLES, *_ARRAYS)[:_NAMES_SEEN]:
        title, extension = os.path.splitext(folded(name))
        if ABOUT_THE_SET.search(title):
            continue
        is_named_so = bool(_ABOUT_SAMPLES.search(title))
        if extension in _TEXTS and not images.isdisjoint((title, stem(title))):
            yield folder.join(name)
        elif extension in _TEXTS and (read := read + 1) <= _FILES_READ:
            words = set(_WORDS.findall(folded(os.fsdecode(folder.head(name, _HEAD_BYTES)))))
            lists_classes = top.folders and folded(top.folders[0]).split()[0] in words
            if _name_images(words, images) or (is_named_so and not lists_classes):
                yield folder.join(name)
        elif extension in _TABLES or (is_named_so and extension in _ARRAYS):
            yield folder.join(name)


def _name_images(words: set[str], images: set[str]) -> bool:
    """Whether a text names images: one with its extension, or most of those that it could."""
    if any(word.endswith(EXTENSIONS) and stem(word) in images for word in words):
        return True
    return len(words & images) > max(min(len(images) / 2, len(words) / 8, 50), 1)


def _masks(folder: Listing) -> Iterator[str]:
    """Masks beside their images, and folders of masks beside folders of images."""
    names = folder.having(*EXTENSIONS)[:_NAMES_SEEN]
    stems = set(own := list(map(stem, names)))
    for name, suffix in zip(names, map(MASK_SUFFIX.search, own), strict=True):
        if suffix and name[: suffix.start()] in stems:
            yield folder.join(name)
    for name in filter(MASK_FOLDER.fullmatch, folder.folders):
        others = [other for other in folder.folders[:8] if other != name]
        # `mask` beside `no_mask` is a class, unless it holds the same pictures in another format.
        if any(IMAGE_FOLDER.fullmatch(n) or _are_twins(folder, name, n) for n in others):
            yield folder.join(name)


def _are_twins(folder: Listing, masks: str, images: str) -> bool:
    own, theirs = (set(folder.child(name).having(*EXTENSIONS)) for name in (masks, images))
    shared = {MASK_SUFFIX.sub("", stem(name)) for name in own - theirs} & set(map(stem, theirs))
    return 2 * len(shared) > len(own)
