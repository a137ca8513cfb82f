"""Finding each image's mask by its name."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from batchfeed.codecs.decoding import Decoding
from batchfeed.core.errors import FormatError
from batchfeed.sources.files import find_images
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.names import IMAGE_FOLDER, MASK_FOLDER, MASK_SUFFIX, bare, folded, some
from batchfeed.storage.listing import Path


class FileList(NamedTuple):
    """Pictures under `root`. `names` has the name by which each path is matched."""

    root: str
    names: dict[str, str]

    @classmethod
    def at(cls, pattern: Path) -> FileList:
        root, names = find_images(pattern)
        prefix = os.path.join(root, "")
        return cls(root, {prefix + name: name for name in names})

    def where(self, keep: Callable[[str], object]) -> FileList:
        return FileList(self.root, {path: name for path, name in self.names.items() if keep(path)})

    def without(self, paths: Container[str]) -> FileList:
        return self.where(lambda path: path not in paths)

    def files(self, paths: Iterable[str], decoding: Decoding) -> ImageFiles:
        return ImageFiles(self.root, (self.names[path] for path in paths), decoding)


class Matches(NamedTuple):
    pairs: dict[str, str]  # the path of each image's mask, by the image's path
    lone_images: list[str]
    lone_masks: list[str]


def match(
    images: FileList, masks: FileList, field: str, suffix: str | None, image_suffix: str
) -> Matches:
    """Pair files of one stem: in equal subfolders or, if that finds nothing, wherever they lie.

    The maps of another `field` than "mask" may lie in folders that are named after it.
    """
    images = images.where(lambda path: bare(path).endswith(image_suffix))
    masks = masks.where(lambda path: bare(path).endswith(suffix or ""))
    if field == "mask":
        images, masks = _apart(images, masks, suffix, image_suffix)
    else:
        plain = {path: _without_folder(name, field) for path, name in masks.names.items()}
        masks = masks._replace(names=plain) if len({*plain.values()}) == len(plain) else masks
    for key in (_stem_in_folders, bare):
        owners: dict[str, list[str]] = {}
        for path, name in images.names.items():
            owners.setdefault(key(name).removesuffix(image_suffix), []).append(path)
        stems = {path: key(name) for path, name in masks.names.items()}
        pairs = _pair(stems, owners, suffix)
        if not pairs and suffix is None:
            pairs = _pair(stems, owners, _own_suffix(masks.root, stems.values(), owners))
        if pairs:
            break
    # What is left may differ only in its case, as IMG_1.JPG and img_1.png do.
    left = masks.without({*pairs.values()})
    spare = {_loosely(name, suffix): path for path, name in left.names.items()}
    for path, name in images.without(pairs).names.items():
        if mask := spare.pop(_loosely(name, image_suffix), None):
            pairs[path] = mask
    return Matches(pairs, [*images.without(pairs).names], [*left.without({*pairs.values()}).names])


def _without_folder(name: str, field: str) -> str:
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
    shared = images.names.keys() & masks.names.keys()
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
    masks: dict[str, str], owners: dict[str, list[str]], suffix: str | None
) -> dict[str, str]:
    """`masks` has the stem of each mask's path, and `owners` the images with each stem."""
    pairs: dict[str, str] = {}
    for mask, name in masks.items():
        if suffix is not None:
            name = name.removesuffix(suffix) if name.endswith(suffix) else ""
        elif name not in owners:
            name = MASK_SUFFIX.sub("", name)
        if name not in owners:
            continue
        image, *others = owners[name]
        if others:
            raise FormatError(
                f"the mask {mask} fits both {image} and {others[0]}; choose the images with a glob"
            )
        if pairs.setdefault(image, mask) != mask:
            raise FormatError(
                f"{image} has two masks, {pairs[image]} and {mask}; "
                "choose the masks with a glob or with `suffix`"
            )
    return pairs


def _own_suffix(root: str, stems: Iterable[str], owners: Container[str]) -> str | None:
    """What the masks add to their images' stems, if it is none of the usual words."""
    counts: Counter[str] = Counter()
    for name in stems:
        cuts = [mark.start() for mark in re.finditer(r"[-_. ]", name)]
        counts.update([name[cut:] for cut in cuts if name[:cut] in owners][-1:])
    if len(counts) > 1:
        endings = [repr(suffix) for suffix, _ in counts.most_common()]
        raise FormatError(
            f"the masks in {root} end in {some(endings)}; "
            f"say which are meant, as in suffix={endings[0]}"
        )
    return next(iter(counts), None)
