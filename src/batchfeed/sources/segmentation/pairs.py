"""Images and masks in files of their own."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.core import checks
from batchfeed.core.errors import Fault, FormatError, warn
from batchfeed.core.kinds import default_kind
from batchfeed.sources.files import FileSource
from batchfeed.sources.format import UnknownOption
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import MapFiles, MaskFiles
from batchfeed.sources.mask_values import Legend, Palette
from batchfeed.sources.names import bare, some
from batchfeed.sources.segmentation.matching import FileList, Matches, match
from batchfeed.sources.segmentation.remaps import Remap
from batchfeed.sources.splits import sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing
from batchfeed.storage.listing import Path

_IDS = re.compile(r"(?i)mask|seg|label|class|semantic|panoptic|inst|object|part|trimap|(^|_)ids?$")


class Pairs(FileSource):
    """Images with a mask each, matched by stem. Gives `image`, `mask` and `key` (the image's path).

    A mask's stem may add a suffix such as `_mask`. The paths of the files that are left out for
    want of a partner are in `unmatched`. Further maps are matched in the same way.

    Args:
        images, masks: Folders or globs. They may be the same, if a suffix tells the files apart.
            A set that has only further maps needs no masks.
        binary: True makes all foreground 1. False keeps the stored palette indices or grey
            levels. None does too, unless the set is black and white or painted in a palette.
        palette: The (red, green, blue) of each class, as a list, a dict by name, or a file. By
            default a file such as labelmap.txt or class_dict.csv beside the masks.
        remap: New numbers for some classes, as in `{0: 255}`, or a list with that of each. Or
            "cityscapes" for its 19 training ids, or "ade20k", which counts from 0 and ignores 0.
        suffix: What the masks' stems end in. Other files among the masks are ignored.
        image_suffix: What the images' stems end in and the masks' do not.
        missing: "raise", or "skip" to leave out the images without a mask, with a warning.
        mode, exif, max_pixels, storage_options: As for `ImageFolder`. `mode` is that of the images.
        folders: The folder or glob of each further field, as in `depth="depth/"`. Its files keep
            their stored values. It is a "target", or a "mask" if it is named like ids, as
            `instances` is.
    """

    def __init__(
        self,
        images: Path,
        masks: Path | None = None,
        binary: bool | None = None,
        *,
        palette: Palette | None = None,
        remap: Mapping[int, int] | Sequence[int] | str | None = None,
        suffix: str | None = None,
        image_suffix: str = "",
        missing: str = "raise",
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
        **folders: Path,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        binary = binary if binary is None else checks.flag("binary", binary)
        checks.choice("missing", missing, ("raise", "skip"))
        if not isinstance(image_suffix, str) or not isinstance(suffix, (str, type(None))):
            raise TypeError(f"suffixes must be strings, not {suffix!r} and {image_suffix!r}")
        if palette is not None and binary is not None:
            raise ValueError("pass either palette or binary")
        new = Remap.of(remap)
        if new.table and (palette is not None or binary):
            raise ValueError(f"remap={remap!r} is for stored ids; leave out palette and binary")
        for_masks = [binary, palette, suffix, remap]
        if masks is None and (not folders or any(option is not None for option in for_masks)):
            raise TypeError("Pairs needs `masks`, unless it has only maps such as depth='depth/'")
        with self.opening(storage_options):
            photos, maps, matches = _matched(images, masks, folders, suffix, image_suffix)
            self.faults = [f for n, found in matches.items() for f in _report(n, found, missing)]
            self.unmatched = list(dict.fromkeys(fault.file for fault in self.faults))
            super().__init__(photos.files(photos.names, decoding))

            def files_of(field: str, decoding: Decoding) -> ImageFiles:
                return maps[field].files((matches[field].pairs[p] for p in photos.names), decoding)

            self.kinds = {name: _kind_of(name) for name in folders}
            stored = Decoding("unchanged", exif, max_pixels)
            self._maps = [
                MapFiles(name, files_of(name, replace(stored, holes=kind == "target")))
                for name, kind in self.kinds.items()
            ]
            if masks is None:
                return
            legend, whole_set, own = None, [], files_of("mask", decoding)
            if binary is None and not new.table:
                legend = Legend.beside(own.root) if palette is None else Legend.of(palette)
                whole_set = _masks_of_all_splits(masks, maps["mask"], matches["mask"], image_suffix)
            first = MaskFiles(own, False if new.table else binary, legend, whole_set, new.changes)
        if new.table:
            own.decoding = replace(own.decoding, table=new.table)
        self._maps.insert(0, first)
        if names := new.classes or (legend and not new.changes and legend.names):
            self.classes = list(names)


def _matched(
    images: Path,
    masks: Path | None,
    folders: dict[str, Path],
    suffix: str | None,
    image_suffix: str,
) -> tuple[FileList, dict[str, FileList], dict[str, Matches]]:
    """The images that have all their partners; and for each field, its files and their matches."""
    photos = FileList.at(images)
    maps = {} if masks is None else {"mask": FileList.at(masks)}
    shared = set(photos.names).union(*(one.names for one in maps.values()))
    others = {name: _further(name, folder, shared) for name, folder in folders.items()}
    taken = {path for one in others.values() for path in one.names}
    photos = _rest(photos, taken)
    maps = {name: _rest(one, taken) for name, one in maps.items()} | others
    matches: dict[str, Matches] = {}
    for field, own in maps.items():
        found = match(photos, own, field, suffix if field == "mask" else None, image_suffix)
        if not found.pairs:
            raise listing.not_found(
                f"No {field} ({some([*own.names.values()])}) has the stem of an image "
                f"({some([*photos.names.values()])}); `suffix` and `image_suffix` say what stems "
                "end in",
                own.root,
            )
        matches[field] = found
        if field == "mask":  # the masks may lie among the images
            photos = _rest(photos, {*found.pairs.values(), *found.lone_masks})
    return photos.where(lambda path: all(path in m.pairs for m in matches.values())), maps, matches


def _further(field: str, folder: Any, shared: set[str]) -> FileList:
    """The files of a further field. Among the `shared` ones, only names like a_depth.png count."""
    if field in ("image", "mask", "key") or not isinstance(folder, (str, os.PathLike)):
        raise UnknownOption(
            f"Pairs has no option {field!r}; a further field needs a name of its own and a folder, "
            "as in depth='depth/'",
            field,
        )
    try:
        files = FileList.at(folder)
    except FileNotFoundError:
        reason = f"No images found for the further field {field!r}"
        raise listing.not_found(reason, folder) from None
    named = files.where(lambda path: bare(path).lower().endswith(field.lower()))
    is_mixed = listing.isdir(listing.absolute(folder)) and not shared.isdisjoint(files.names)
    return named if is_mixed and named.names else files


def _rest(files: FileList, taken: set[str]) -> FileList:
    """The files that are not `taken`, unless all are: then the same ones are meant twice."""
    return rest if (rest := files.without(taken)).names else files


def _kind_of(field: str) -> str:
    if (kind := default_kind(field)).picture and not kind.framed:
        return kind.name
    return "mask" if _IDS.search(field) else "target"


def _report(field: str, found: Matches, missing: str) -> list[Fault]:
    """The files without a partner. Such an image raises, unless `missing` is "skip"."""
    faults = [Fault(path, f"it has no {field}", kind="unmatched") for path in found.lone_images]
    must_stop = bool(faults) and missing == "raise"
    faults += [Fault(path, "it has no image", kind="unmatched") for path in found.lone_masks]
    what = "mask" if field == "mask" else f"{field} map"
    kinds = {
        f"images without a {what}": found.lone_images,
        f"{what}s without an image": found.lone_masks,
    }
    lone = ", and ".join(
        f"{k}: {len(paths)} ({some(paths)})" for k, paths in kinds.items() if paths
    )
    if must_stop:
        raise FormatError(
            f"there are {lone}; give an image that shows nothing an empty {what}, or pass "
            "missing='skip' to leave such images out",
            faults=faults,
        )
    if faults:
        warn(f"Pairs leaves out {lone}; `unmatched` lists them")
    return faults


def _masks_of_all_splits(
    given: Path, masks: FileList, found: Matches, image_suffix: str
) -> list[str]:
    """The paths of the masks in `val/masks`, `train/masks` and so on, whichever is opened."""
    ends = (bare(m)[len(bare(i).removesuffix(image_suffix)) :] for i, m in found.pairs.items())
    suffixes = tuple(set(ends))
    if "" in suffixes and len(masks.names) > len(found.pairs) + len(found.lone_masks):
        return []  # no name tells the masks from the images among them
    pattern, paths = listing.absolute(given), list[str]()
    for split in sibling_splits(masks.root):
        with suppress(FileNotFoundError):
            like = split + pattern[len(masks.root) :] if pattern.startswith(masks.root) else split
            paths += (masks if split == masks.root else FileList.at(like)).names
    return [path for path in paths if bare(path).endswith(suffixes)]
