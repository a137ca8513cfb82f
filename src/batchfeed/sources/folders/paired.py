"""Recognising images with masks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.folders.lists import listed, split_lists
from batchfeed.sources.format import LIKELY, NO, Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import IMAGE_FOLDER, MASK_FOLDER, MASK_SUFFIX, some, stem
from batchfeed.sources.segmentation.pairs import Pairs
from batchfeed.sources.splits import find_split, in_order, role_of, split_folders
from batchfeed.sources.unclaimed import refuse_further

_SURENESS = 0.8 * LIKELY  # formats that read annotation files go first
_TRUTH = re.compile(r"manual|truth|^gt$", re.IGNORECASE)

# Folders of images and of masks whose names do not show that they belong together.
_KNOWN: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("leftImg8bit", "gtFine", {"image_suffix": "_leftImg8bit", "suffix": "_gtFine_labelIds"}),
    ("leftImg8bit", "gtCoarse", {"image_suffix": "_leftImg8bit", "suffix": "_gtCoarse_labelIds"}),
    ("JPEGImages", "Annotations", {}),  # DAVIS and YouTube-VOS
    ("img_dir", "ann_dir", {}),  # MMSegmentation
    ("701_StillsRaw_full", "LabeledApproved_full", {}),  # CamVid
)


class FolderPair(NamedTuple):
    images: Listing
    masks: Listing
    split: str | None
    options: dict[str, Any]


class PairedFolders(Format):
    """A folder of images and one of masks, as `images` and `masks`, or `train` and `train_masks`.

    Splits are several such pairs, folders inside both, or lists such as train.txt.
    """

    default_splits = ()

    def claim(self, listing: Listing, options: Options) -> float:
        return _SURENESS if _pairs(listing) else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return in_order({one.split for one in _pairs(listing) if one.split} or split_lists(listing))

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        pairs = _pairs(listing)
        first, *others = [pair for pair in pairs if pair.split == split] or pairs
        paths = first.images.path, first.masks.path
        if others:
            raise FormatError(
                f"{listing.path} holds several sets of masks "
                f"({some([pair.masks.path for pair in (first, *others)])}); "
                f"open one, as in bf.sources.Pairs{paths}"
            )
        truths = (
            n for n in filter(_TRUTH.search, listing.folders) if _has_pictures(listing.child(n))
        )
        if first.masks.path == listing.folder("mask", "masks") and (truth := next(truths, None)):
            raise FormatError(
                f"{listing.path} has {truth} beside its masks, which may only mark the field of "
                f"view; open one, as in bf.sources.Pairs{first.images.path, listing.join(truth)}"
                ", with `suffix` and `image_suffix` if their names differ"
            )
        return _open_pairs(listing, first, split, options)


def _open_pairs(top: Listing, pair: FolderPair, split: str | None, options: Options) -> Source:
    """The pair's samples, or those that the list of `split` names."""
    paths = pair.images.path, pair.masks.path
    tables = [name for name in top.having(".csv", ".tsv") if role_of(stem(name))]
    if split is None and len(tables) > 1:
        raise FormatError(
            f"{top.path} lists its splits in {some(tables)}; open such a table if it names "
            f"the masks, or take all images with bf.sources.Pairs{paths}"
        )
    refuse_further(top, pair.images, f"bf.sources.Pairs{paths}")
    source = build(Pairs, *paths, **{**pair.options, **options})
    return source if split == pair.split else listed(source, split_lists(top)[str(split)])


def _pairs(top: Listing) -> list[FolderPair]:
    pairs: list[FolderPair] = []
    for images, masks, options in _KNOWN:
        if not pairs and (photos := top.inside(images)) and (maps := top.inside(masks)):
            photos, maps = photos.inside("480p") or photos, maps.inside("480p") or maps
            pairs.append(FolderPair(photos, maps, None, options))
    for masks in () if pairs else top.folders:
        if role := MASK_FOLDER.fullmatch(re.sub("annot$", "_annotations", masks)):  # SegNet's
            split = role[1] if role[1] and role_of(role[1]) else None
            pairs += [
                FolderPair(top.child(images), top.child(masks), split, {})
                for images in top.folders
                if _holds_images_of(images, role[1], role[0])
            ]
    pairs = [one for one in pairs if _has_pictures(one.masks)]
    if len(pairs) != 1 or pairs[0].split:
        return pairs
    photos, maps, _, options = pairs[0]
    names = {split: find_split(split, photos.folders) for split in split_folders(maps)}
    return [
        FolderPair(photos.child(name), maps.child(split), split, options)
        for split, name in names.items()
        if name
    ] or pairs


def _has_pictures(folder: Listing) -> bool:
    return any(one.having(*EXTENSIONS) for one in folder.survey(most=12))


def _holds_images_of(folder: str, prefix: str | None, masks: str) -> bool:
    if role := IMAGE_FOLDER.fullmatch(folder):
        return (role[1] or "").lower() == (prefix or "").lower()
    # face and face_mask are classes.
    return folder == prefix and (masks.endswith("s") or role_of(folder) is not None)


class PairedFiles(Format):
    """A folder in which most images have a mask beside them, as a.jpg has a_mask.png."""

    default_splits = ()

    def claim(self, listing: Listing, options: Options) -> float:
        return NO if self._image_suffix(listing) is None else _SURENESS

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        return list(split_lists(listing))

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        pair = FolderPair(listing, listing, None, {"image_suffix": self._image_suffix(listing)})
        return _open_pairs(listing, pair, split, options)

    def _image_suffix(self, listing: Listing) -> str | None:
        if not listing.is_folder or listing.folders:
            return None
        stems = [name.rpartition(".")[0] for name in listing.having(*EXTENSIONS)[:3000]]
        owners = {name[: found.start()] for name in stems if (found := MASK_SUFFIX.search(name))}
        for suffix in ("", "_sat", "_img", "_image"):
            if 3 * len({owner + suffix for owner in owners}.intersection(stems)) > len(stems):
                return suffix
        return None
