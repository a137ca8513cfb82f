"""Recognising folders of images and masks, and tables of images."""

from __future__ import annotations

import os
from typing import Any

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.look import SPLIT_FOLDER, Look
from batchfeed.sources.segmentation.names import (
    IMAGE_FOLDER,
    MASK_FOLDER,
    MASK_SUFFIX,
    some,
    stem,
)
from batchfeed.sources.segmentation.pairs import Pairs
from batchfeed.sources.segmentation.sheet import lists_images
from batchfeed.sources.segmentation.table import Table, folder_beside
from batchfeed.storage import listing

_TABLES = (".csv", ".tsv")


def paired_folders(look: Look, options: dict[str, Any]) -> Source | None:
    """images and masks, train and train_masks, or train_images and train_masks."""
    found = [
        (os.path.join(look.path, images), os.path.join(look.path, masks))
        for masks in look.folders
        if (role := MASK_FOLDER.fullmatch(masks))
        for images in look.folders
        if _holds_images_of(images, role[1], masks)
    ]
    found = [pair for pair in found if next(listing.walk(pair[1], EXTENSIONS), None)]
    if not found:
        return None
    images, masks = found[0]
    splits = listing.scan(masks)[0]
    if len(splits) > 1 and all(map(SPLIT_FOLDER.fullmatch, splits)):
        found = [(os.path.join(images, split), os.path.join(masks, split)) for split in splits]
        if "split" in options:
            options = dict(options)
            if (split := options.pop("split")) not in splits:
                raise listing.not_found(f"No split {split!r}, only {', '.join(splits)}", masks)
            found = [found[splits.index(split)]]
    if len(found) > 1:
        raise FormatError(
            f"{look.path} holds several sets of masks ({some([masks for _, masks in found])}); "
            f"open one, as in bf.sources.Pairs{found[0]}"
        )
    return Pairs(*found[0], **options)


def _holds_images_of(folder: str, prefix: str | None, masks: str) -> bool:
    if role := IMAGE_FOLDER.fullmatch(folder):
        return role[1] == prefix
    # face and face_mask are classes.
    return folder == prefix and (masks.endswith("s") or SPLIT_FOLDER.fullmatch(folder) is not None)


def paired_files(look: Look, options: dict[str, Any]) -> Source | None:
    """A folder in which most images have a mask beside them, as a.jpg has a_mask.png."""
    if not look.is_folder or look.folders:
        return None
    stems = {stem(name) for name in look.files if listing.has_extension(name, EXTENSIONS)}
    owners = {name[: found.start()] for name in stems if (found := MASK_SUFFIX.search(name))}
    if 3 * len(owners & stems) <= len(stems):
        return None
    return Pairs(look.path, look.path, **options)


def table(look: Look, options: dict[str, Any]) -> Source | None:
    """A CSV file, or a folder with just one that lists its images. Class folders go first."""
    tables = [name for name in look.files if listing.has_extension(name, _TABLES)]
    if not look.is_folder:
        return Table(tables[0], **options) if len(tables) == len(look.files) == 1 else None
    tables = [name for name in tables if "submission" not in name.lower()]
    roles = (IMAGE_FOLDER.fullmatch(name) or SPLIT_FOLDER.fullmatch(name) for name in look.folders)
    if len(tables) != 1 or not all(roles):
        return None
    path = os.path.join(look.path, tables[0])
    return Table(path, **options) if lists_images(path, folder_beside(path)) else None
