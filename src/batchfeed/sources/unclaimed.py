"""Noticing annotations that no format has claimed, so that they are not left out in silence."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

from batchfeed.codecs import video
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.companions import NAMES_SEEN, companions
from batchfeed.sources.delimited import Row
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import ABOUT_THE_SET, IMAGE_FOLDER, folded, some, stem
from batchfeed.sources.splits import role_in, role_of
from batchfeed.sources.tables.sheet import (
    CAPTION,
    LABEL,
    SAMPLED,
    SPLIT,
    TABLES,
    cells_under,
    rows_in,
    splits_in,
)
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
_ABOUT_SPLITS = re.compile(r"meta|devkit|list|split")
_WORDS = re.compile(r"[^\s,;|:\"'<>=\[\]{}/\\]+")
_MEDIA = (*EXTENSIONS, *video.EXTENSIONS)
_MOST_BESIDE = 8  # folders beside the images that are looked into
_FILES_READ = 8  # in one folder
_HEAD_BYTES = 1 << 16


def refuse_unclaimed(top: Listing, parent: Listing | None, claimed: Container[str]) -> None:
    """Raise if annotation files, label lists or masks lie among the images under `top`.

    Only a sample of the folders is looked at. If `top` is a split, they may also lie in `parent`.
    The `claimed` paths stop nothing.
    """
    inside = [*top.survey(each=6)]
    found = [path for path in annotations_in(inside, top) if path not in claimed]
    if parent and len(top.folders) > 1:
        found += _further_annotations(parent, top)
    elif parent:
        found += annotations_in(_around(parent), top, parent)
    pictures = [path for one in filter(None, [*inside, parent]) for path in companions(one)]
    if found or pictures:
        are_classes = any(os.path.dirname(path) == top.path for path in pictures) and top.folders
        hint = ". If the folders are classes, name them in `classes`" if are_classes else ""
        alone = f"the images alone, {_images_alone(top, inside, pictures)}"
        raise _refusal(top, found + pictures, alone, hint)


def refuse_further(top: Listing, images: Listing, alone: str) -> None:
    """Raise if `top` has annotations for `images` besides their masks, which `alone` reads."""
    labelling = [
        top.join(name)
        for name, rows in _tables_in(top)
        if _has_labels(rows) and _name_images(_words_in(top, name), _image_names(images))
    ]
    if found := _further_annotations(top, images) + labelling:
        raise _refusal(top, found, f"the images and masks alone, use {alone}")


def split_tables(top: Listing) -> list[str]:
    """The tables in `top` whose first rows give its images a split."""
    return [
        name
        for name, rows in (_tables_in(top) if top.is_folder else ())
        if any(map(role_of, cells_under(rows, SPLIT)))
        and _name_images(_words_in(top, name), _image_names(top))
    ]


def refuse_split_tables(top: Listing, tables: list[str]) -> None:
    """Raise if one of those tables, read whole, has several splits."""
    for name in tables:
        if len(splits_in(top.join(name), None)) > 1:
            raise FormatError(
                f"{top.path} lists its splits in {name}, which its format does not read; make its "
                "source yourself, as with bf.sources.Pairs or YOLO, and take a Subset of it"
            )


def _tables_in(folder: Listing) -> Iterator[tuple[str, list[Row]]]:
    """The name and the first rows of a few of a folder's tables that may be about its samples."""
    for name in [n for n in _may_annotate(folder) if n.lower().endswith(TABLES)][:_FILES_READ]:
        with suppress(FormatError):
            yield name, rows_in(folder.join(name), limit=SAMPLED)


def _has_labels(rows: list[Row]) -> bool:
    """Whether a column holds labels or captions. One called `label` often names the masks."""
    cells = [*cells_under(rows, LABEL), *cells_under(rows, CAPTION)]
    return len({cell for cell in cells if not cell.lower().endswith(EXTENSIONS)} - {""}) > 1


def annotations_in(
    folders: Iterable[Listing], top: Listing, parent: Listing | None = None
) -> list[str]:
    """The paths of those files in `folders` that seem to describe the images under `top`."""
    if not (folders := list(filter(_may_annotate, folders))):
        return []
    split = None if top.folders else role_in(os.path.basename(top.path))
    images, classes = _image_names(top), _some_classes(top) | _some_classes(parent or top)
    return [path for one in folders for path in _annotations(one, images, classes, split)]


def _further_annotations(parent: Listing, top: Listing) -> list[str]:
    """Those in `parent` for the images under `top`, which have classes or masks already.

    Lists and tables often only repeat these, so a file must be named like annotations too.
    """
    files = [
        (one, name)
        for one in _around(parent)
        for name in _may_annotate(one)
        if name.lower().endswith(_TEXTS)
        and _ABOUT_SAMPLES.search(folded(one.join(name)[len(parent.path) :]))
    ]
    images = _image_names(top) if files else set()
    found = [one.join(name) for one, name in files if folded(stem(name)) in images]
    return found or [
        one.join(name)
        for one, name in files[:_FILES_READ]
        # A small number is more likely that of a class than the name of an image.
        if _name_images({w for w in _words_in(one, name) if len(w) > 3 or not w.isdigit()}, images)
    ]


def _refusal(top: Listing, found: list[str], alone: str, hint: str = "") -> FormatError:
    found = list(dict.fromkeys(found))
    cause = "it seems to describe the images, in a layout that batchfeed does not know"
    return FormatError(
        f"{top.path} holds annotations that batchfeed does not know how to read: {some(found)}. "
        f"To read {alone}; to read the annotations too, give them to a source such as "
        f"bf.sources.Table, Pairs or COCO, or add their format with bf.extend{hint}",
        faults=[Fault(path, cause) for path in found],
    )


def _around(parent: Listing) -> list[Listing]:
    """A folder, and those in it that are named like `annotations` or `meta` and hold no images."""
    marks = (_ABOUT_SAMPLES, _ABOUT_SPLITS)
    names = [name for name in parent.folders if any(mark.search(folded(name)) for mark in marks)]
    others = map(parent.child, names[:_MOST_BESIDE])
    return [parent, *(one for one in others if not one.having(*EXTENSIONS))]


def _may_annotate(folder: Listing) -> list[str]:
    """The files of a folder that annotations could be in."""
    names = folder.having(*_TEXTS, *_TABLES, *_ARRAYS)[:NAMES_SEEN]
    return [name for name in names if not ABOUT_THE_SET.search(folded(stem(name)))]


def _image_names(top: Listing) -> set[str]:
    return {folded(stem(n)) for one in top.survey(each=6) for n in one.having(*_MEDIA)[:NAMES_SEEN]}


def _some_classes(top: Listing) -> set[str]:
    """Words that a list of the classes under `top` would hold."""
    firsts = (folded(one.folders[0]) for one in top.survey(each=6, most=8) if one.folders)
    names = (name for name in firsts if not (role_in(name) or IMAGE_FOLDER.fullmatch(name)))
    return {word for name in names for word in name.split()[:1]} - {"data", "annotations"}


def _words_in(folder: Listing, name: str) -> set[str]:
    return set(_WORDS.findall(folded(os.fsdecode(folder.head(name, _HEAD_BYTES)))))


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


def _annotations(
    folder: Listing, images: set[str], classes: set[str], split: str | None
) -> Iterator[str]:
    read = 0
    for name in _may_annotate(folder):
        title, extension = os.path.splitext(folded(name))
        # train.csv labels the images in `train`, but train.yaml sets up the training.
        is_of_split = split and role_of(title) == split and extension not in (".yaml", ".yml")
        is_named_so = is_of_split or _ABOUT_SAMPLES.search(title)
        if extension in _TEXTS and not images.isdisjoint((title, stem(title))):
            yield folder.join(name)
        elif extension in _TEXTS and (read := read + 1) <= _FILES_READ:
            words = _words_in(folder, name)
            if _name_images(words, images) or (is_named_so and classes.isdisjoint(words)):
                yield folder.join(name)
        elif extension in _TABLES or (is_named_so and extension in _ARRAYS):
            yield folder.join(name)


def _name_images(words: set[str], images: set[str]) -> bool:
    """Whether a text names images: one with its extension, or most of those that it could."""
    if any(word.endswith(_MEDIA) and stem(word) in images for word in words):
        return True
    return len(words & images) > max(min(len(images) / 2, len(words) / 8, 50), 1)
