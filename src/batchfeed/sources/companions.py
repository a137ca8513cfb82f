"""Telling masks, depth maps and other pictures that go with images from further samples."""

from __future__ import annotations

import re
from collections.abc import Iterator

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import IMAGE_FOLDER, MASK_FOLDER, MASK_SUFFIX, stem
from batchfeed.sources.splits import role_in, role_of

NAMES_SEEN = 20_000  # of the files in one folder
_MOST_FOLDERS = 12  # more than these, side by side, are classes or scenes

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IMAGES = {"image", "images", "img", "imgs"}
_MASKS = {"mask", "masks", "label", "labels", "gt", "annotation", "annotations", "anno"}
# What a folder of companions may be called, its words joined, without sides and splits.
_COMPANIONS = re.compile(
    r"(gt|label|seg|semseg|semantic|instance|panoptic|depth|disp|disparity|flow|target|output|"
    r"lr|image|img)s?(maps?|occ|noc|bicubic)?"
)
_NEVER_A_CLASS = re.compile(r"groundtruths?|annotations")
_ORIGINALS = re.compile(r"image|img|rgb|colou?r|photo|frame|input|orig|source|^(hr|x|left|raw)$")
_MAPS = ("depth", "disp", "disparity", "flow")
_MAP_SUFFIX = re.compile(rf"[-_. ]({'|'.join(_MAPS)})$", re.IGNORECASE)


def companions(folder: Listing) -> Iterator[str]:
    """The paths of those of a folder's files and folders that are companions."""
    yield from map(folder.join, _files(folder.having(*EXTENSIONS)[:NAMES_SEEN]))
    for name in folder.folders:
        if len(folder.folders) <= _MOST_FOLDERS or MASK_FOLDER.fullmatch(name):
            others = [other for other in folder.folders[:_MOST_FOLDERS] if other != name]
            if any(_accompanies(folder, name, other) for other in others):
                yield folder.join(name)


def _files(names: list[str]) -> Iterator[str]:
    """a_mask.png beside a.jpg, a_depth.png beside a_rgb.png, and PNGs named after most JPEGs."""
    own = list(map(stem, names))
    stems = set(own)
    maps = {name: _MAP_SUFFIX.search(name) for name in own if name.lower().endswith(_MAPS)}
    are_many = len(maps) > max(1, len(names) / 10)  # unlike a lone lava_flow.jpg
    owners = {name.rpartition("_")[0] for name in stems - maps.keys()} if are_many else set()
    for name, title in zip(names, own, strict=True):
        if suffix := MASK_SUFFIX.search(title) or maps.get(title):
            owner = title[: suffix.start()]
            if owner in stems or (title in maps and owner in owners):
                yield name
    pngs = [name for name in names if name.lower().endswith(".png")]
    if len(stems) > 1 and len(names) > 1.9 * len(stems):
        yield from pngs
    elif pngs and (others := set(map(stem, {*names}.difference(pngs)))):
        longer = {name: owner for name in pngs if (owner := name.rpartition("_")[0]) in others}
        if len({*longer.values()}) > max(1, len(others) / 2):
            yield from longer


def _accompanies(folder: Listing, name: str, other: str) -> bool:
    """Whether the folder `name` goes with the folder `other`, by their names and their files'."""
    words, their_words = _words(name), _words(other)
    if MASK_FOLDER.fullmatch(name) and not MASK_FOLDER.fullmatch(other):
        # `mask` beside `no_mask` is a class, unless it holds the same pictures in another format.
        own, theirs = _names(folder, name), _names(folder, other)
        if IMAGE_FOLDER.fullmatch(other) or _are_twins(own - theirs, theirs, len(own)):
            return True
    if role_in(name) != role_in(other) or not {"no", "non", "not"}.isdisjoint(their_words):
        return False
    if _NEVER_A_CLASS.fullmatch("".join(words)):
        return bool(_names(folder, name))
    if _MASKS & {*words} and _IMAGES & {*their_words} and not _IMAGES & {*words}:
        return not _MASKS & {*their_words} and bool(_names(folder, name))
    core = "".join(word for word in words if word not in ("left", "right"))
    is_original = core in _IMAGES and not re.search(r"\d", name)
    if is_original or not (_COMPANIONS.fullmatch(core) or (core == "y" and role_in(name))):
        return False
    # `depth` or `target` may be a class, and the files of classes are often numbered alike. So the
    # other folder must be named like the images, or hold them in another format.
    own, theirs = _names(folder, name), _names(folder, other)
    is_clear = core == "gt" or _ORIGINALS.search("".join(their_words))
    return _are_twins(own if is_clear else own - theirs, theirs, len(own))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name) if not role_of(word)]


def _names(folder: Listing, name: str) -> set[str]:
    """The names of some of the pictures under one of a folder's folders."""
    below = folder.child(name).survey(each=2, most=4)
    return {file for one in below for file in one.having(*EXTENSIONS)[:NAMES_SEEN]}


def _are_twins(own: set[str], theirs: set[str], count: int) -> bool:
    shared = {MASK_SUFFIX.sub("", stem(name)) for name in own} & set(map(stem, theirs))
    return 2 * len(shared) > count
