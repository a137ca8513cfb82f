"""Noticing annotations that no format has claimed, so that they are not left out in silence."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from batchfeed.codecs import video
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.companions import NAMES_SEEN, companions
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import ABOUT_THE_SET, folded, some, stem
from batchfeed.sources.splits import role_in, role_of
from batchfeed.storage import listing

_TEXTS = (
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".lst"),
    *(".odgt", ".caption"),
)
_TABLES = (
    *(".mat", ".parquet", ".arrow", ".xlsx", ".xls", ".geojson", ".pts", ".cat", ".pbtxt"),
    *(".flo", ".shp"),
)
_ARRAYS = (".npy", ".npz", ".pkl", ".h5", ".names")  # these count only by their names
_ABOUT_SAMPLES = re.compile(r"label|annot|truth|(?<![a-z])(gt|b?box(es)?|targets?)(?![a-z])")
_WORDS = re.compile(r"[^\s,;|:\"'<>=\[\]{}/\\]+")
_MEDIA = (*EXTENSIONS, *video.EXTENSIONS)
_FILES_READ = 8  # in one folder
_HEAD_BYTES = 1 << 16


def refuse_unclaimed(top: Listing, beside: Sequence[Listing] = ()) -> None:
    """Raise if annotation files, label lists or masks lie among the images under `top`.

    Only a sample of the folders is looked at. `beside` are further folders that may hold masks
    for those images or, unless class folders label them, files that describe them.
    """
    inside = [*top.survey(each=6)]
    folders = inside if len(top.folders) > 1 else [*inside, *beside]
    described = list(filter(may_annotate, folders))
    images = {
        folded(stem(name))
        for one in (inside if described else ())
        for name in one.having(*_MEDIA)[:NAMES_SEEN]
    }
    found = [path for one in described for path in _annotations(one, images, top)]
    pictures = [path for one in [*inside, *beside[:1]] for path in companions(one)]
    if found := list(dict.fromkeys(found + pictures)):
        cause = "it seems to describe the images, in a layout that batchfeed does not know"
        are_classes = any(os.path.dirname(path) == top.path for path in pictures) and top.folders
        raise FormatError(
            f"{top.path} holds annotations that batchfeed does not know how to read: "
            f"{some(found)}. To read the images alone, {_images_alone(top, inside, pictures)}; to "
            "read the annotations too, give them to a source such as bf.sources.Table, Pairs or "
            "COCO, or add their format with bf.extend"
            + (". If the folders are classes, name them in `classes`" if are_classes else ""),
            faults=[Fault(path, cause) for path in found],
        )


def may_annotate(folder: Listing) -> list[str]:
    """The files of a folder that annotations could be in."""
    names = folder.having(*_TEXTS, *_TABLES, *_ARRAYS)[:NAMES_SEEN]
    return [name for name in names if not ABOUT_THE_SET.search(folded(stem(name)))]


def _images_alone(top: Listing, inside: list[Listing], pictures: list[str]) -> str:
    """How to open the images under `top` without the companion `pictures`."""
    left_out, below = set(pictures), tuple(os.path.join(path, "") for path in pictures)
    own = {
        one.path: names
        for one in inside
        if not os.path.join(one.path, "").startswith(below)
        and (names := [n for n in one.having(*_MEDIA)[:64] if one.join(n) not in left_out])
    }
    folder = listing.commonpath(own) if own else top.path
    extension = os.path.splitext(next(iter(own.values()), [""])[0])[1]
    if extension.lower() in video.EXTENSIONS:
        return f"use bf.sources.Videos({folder!r}, frames=16)"
    glob = os.path.join(folder, "**", f"*{extension}")
    if among := [path for path in pictures if path.startswith(os.path.join(folder, ""))]:
        is_enough = all(
            path.endswith(EXTENSIONS) and not path.endswith(extension) for path in among
        )
        return f"open the glob {glob!r}" if is_enough else "open a glob that fits only them"
    remedy = f"use bf.sources.Images({folder!r}) or open the glob {glob!r}"
    if {*map(os.path.dirname, own)} == {folder} and not any(
        map(role_of, map(os.path.basename, own))
    ):
        remedy += f", or bf.sources.ImageFolder({folder!r}) if its folders are classes"
    return remedy


def _annotations(folder: Listing, images: set[str], top: Listing) -> Iterator[str]:
    read = 0
    own_role = "" if top.folders else role_in(os.path.basename(top.path)) or ""  # train.csv, train/
    while len(top.folders) == 1 and top.child(top.folders[0]).folders:
        top = top.child(top.folders[0])
    for name in may_annotate(folder):
        title, extension = os.path.splitext(folded(name))
        is_named_so = bool(_ABOUT_SAMPLES.search(title)) or role_of(title) == own_role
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
    if any(word.endswith(_MEDIA) and stem(word) in images for word in words):
        return True
    return len(words & images) > max(min(len(images) / 2, len(words) / 8, 50), 1)
