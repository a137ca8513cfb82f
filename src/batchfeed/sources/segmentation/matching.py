"""Finding each image's mask by its name."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from batchfeed.core.errors import FormatError
from batchfeed.sources.files import bare
from batchfeed.sources.names import IMAGE_FOLDER, MASK_FOLDER, MASK_SUFFIX, folded, some

_Key = Callable[[str], str]


class FileList(NamedTuple):
    """Names that are relative to `root`."""

    root: str
    names: list[str]

    def path(self, name: str) -> str:
        return self.root.rstrip(os.sep) + os.sep + name

    def paths(self) -> set[str]:
        return set(map(self.path, self.names))

    def without(self, paths: set[str]) -> FileList:
        return self.where(lambda name: self.path(name) not in paths)

    def where(self, keep: Callable[[str], object]) -> FileList:
        return FileList(self.root, [name for name in self.names if keep(name)])


class Matches(NamedTuple):
    images: list[str]
    masks: list[str]  # one for each image
    lone_images: list[str]  # whole paths
    lone_masks: list[str]

    def masks_of(self, images: list[str]) -> list[str]:
        mask_of = dict(zip(self.images, self.masks, strict=True))
        return [mask_of[image] for image in images]


def match(images: FileList, masks: FileList, suffix: str | None, image_suffix: str) -> Matches:
    """Pair files of one stem: in equal subfolders or, if that finds nothing, wherever they lie."""
    images = images.where(lambda name: bare(name).endswith(image_suffix))
    masks = masks.where(lambda name: bare(name).endswith(suffix or ""))
    images, masks = _apart(images, masks, suffix, image_suffix)
    pairs: dict[str, str] = {}
    for key in (_stem_in_folders, bare):
        owners: dict[str, list[str]] = {}
        for name in images.names:
            owners.setdefault(key(name).removesuffix(image_suffix), []).append(name)
        pair = partial(_pair, images, masks, key, owners)
        pairs = pair(suffix)
        if not pairs and suffix is None and (found := _own_suffix(masks, key, owners)):
            pairs = pair(found)
        if pairs:
            break
    # What is left may differ only in its case, as IMG_1.JPG and img_1.png do.
    used = set(pairs.values())
    spare = {_loosely(name, suffix): name for name in masks.names if name not in used}
    for name in images.names if spare else ():
        if name not in pairs and (mask := spare.pop(_loosely(name, image_suffix), None)):
            pairs[name] = mask
    paired, used = [name for name in images.names if name in pairs], set(pairs.values())
    return Matches(
        paired,
        [pairs[name] for name in paired],
        [images.path(name) for name in images.names if name not in pairs],
        [masks.path(name) for name in masks.names if name not in used],
    )


def match_field(images: FileList, maps: FileList, field: str, image_suffix: str) -> Matches:
    """As `match`, for maps such as depth, whose files or folders may be named after their field."""
    plain = {_unnamed(name, field): name for name in maps.names}
    if len(plain) < len(maps.names):
        plain = {name: name for name in maps.names}
    # Under a root of their own, no file is in both listings.
    found = match(images, FileList(os.path.join(maps.root, "."), list(plain)), None, image_suffix)
    masks = [plain[name] for name in found.masks]
    lone = [maps.path(name) for name in sorted({*maps.names} - {*masks})]
    return found._replace(masks=masks, lone_masks=lone)


def _unnamed(name: str, field: str) -> str:
    """case1/depth/a.png is case1/a.png."""
    *folders, last = name.split(os.sep)
    return os.sep.join([*(one for one in folders if one.lower() not in (field, f"{field}s")), last])


def _loosely(name: str, suffix: str | None) -> str:
    key = _stem_in_folders(name)
    return folded(MASK_SUFFIX.sub("", key) if suffix is None else key.removesuffix(suffix))


def _apart(
    images: FileList, masks: FileList, suffix: str | None, image_suffix: str
) -> tuple[FileList, FileList]:
    """Give each file that is in both listings to one of them."""
    shared = images.paths() & masks.paths()
    if not shared:
        return images, masks
    if len(shared) == len(masks.names) < len(images.names):  # the masks were singled out
        are_masks = shared
    elif len(shared) == len(images.names) < len(masks.names) or (image_suffix and not suffix):
        are_masks = set()
    else:
        are_masks = {path for path in shared if suffix or MASK_SUFFIX.search(bare(path))}
    return images.without(are_masks), masks.without(shared - are_masks)


def _stem_in_folders(name: str) -> str:
    """case1/images/a.jpg and case1/masks/a.png are both case1/a."""
    folders = name.split(os.sep)[:-1]
    roles = (IMAGE_FOLDER.fullmatch(folder) or MASK_FOLDER.fullmatch(folder) for folder in folders)
    kept = (role[1] if role else folder for folder, role in zip(folders, roles, strict=True))
    return os.sep.join([*filter(None, kept), bare(name)])


def _pair(
    images: FileList, masks: FileList, key: _Key, owners: dict[str, list[str]], suffix: str | None
) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for mask in masks.names:
        name = key(mask)
        if suffix is not None:
            name = name.removesuffix(suffix) if name.endswith(suffix) else ""
        elif name not in owners:
            name = MASK_SUFFIX.sub("", name)
        if name not in owners:
            continue
        image, *others = owners[name]
        if others:
            raise FormatError(
                f"the mask {masks.path(mask)} fits both {images.path(image)} and "
                f"{images.path(others[0])}; choose the images with a glob"
            )
        if pairs.setdefault(image, mask) != mask:
            raise FormatError(
                f"{images.path(image)} has two masks, {masks.path(pairs[image])} and "
                f"{masks.path(mask)}; choose the masks with a glob or with `suffix`"
            )
    return pairs


def _own_suffix(masks: FileList, key: _Key, owners: dict[str, list[str]]) -> str | None:
    """What the masks add to their images' stems, if it is none of the usual words."""
    counts: Counter[str] = Counter()
    for name in map(key, masks.names):
        cuts = [mark.start() for mark in re.finditer(r"[-_. ]", name)]
        counts.update([name[cut:] for cut in cuts if name[:cut] in owners][-1:])
    if len(counts) > 1:
        endings = [repr(suffix) for suffix, _ in counts.most_common()]
        raise FormatError(
            f"the masks in {masks.root} end in {some(endings)}; "
            f"say which are meant, as in suffix={endings[0]}"
        )
    return next(iter(counts), None)
