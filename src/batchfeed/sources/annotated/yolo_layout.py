"""Where a YOLO data set keeps its configuration, images and labels."""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.annotated import values
from batchfeed.sources.documents import read_yaml
from batchfeed.sources.format import SplitNeeded
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import FileIndex, stem
from batchfeed.sources.splits import (
    find_split,
    in_order,
    no_split,
    role_in,
    role_of,
    spellings,
    split_folders,
    word_in,
)
from batchfeed.sources.text import read_lines
from batchfeed.storage import listing

YAML = (".yaml", ".yml")
CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
MAX_CLASSES = 1 << 20
_HAS_CLASSES = re.compile(rb"""(?:^|\r)[\x80-\xff]*["']?(names|nc)["']?\s*:""", re.MULTILINE | re.I)
_NOTHING = ("", "~", "null", "None")


@dataclass
class Config:
    """What `data.yaml` says. `paths` holds its other entries, among them the splits."""

    file: str = ""
    classes: list[str] | None = None
    channels: int = 3
    keypoint_shape: tuple[int, int] | None = None
    keypoint_pairs: list[tuple[int, int]] | None = field(default_factory=list)
    paths: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> Config:
        content = read_yaml(path)
        try:
            if not isinstance(content, dict):
                raise FormatError("expected entries such as 'train' and 'names'")
            return cls._of(path, {k.lower(): v for k, v in content.items() if v not in _NOTHING})
        except FormatError as cause:
            raise FormatError.of(Fault(path, str(cause))) from None

    @classmethod
    def _of(cls, path: str, content: dict[str, Any]) -> Config:
        config = cls(path, _classes(content.pop("names", None), content.pop("nc", None)))
        config.channels = values.whole("channels", content.pop("channels", "3"))
        if "kpt_shape" in content:
            count, depth = _wholes("kpt_shape", content.pop("kpt_shape"), 2)
            if count < 1 or depth not in (2, 3):
                raise FormatError(f"kpt_shape must be [keypoints, 2 or 3], not {[count, depth]}")
            config.keypoint_shape, config.keypoint_pairs = (count, depth), None
            if content.get("flip_idx"):
                mirrored = _wholes("flip_idx", content.pop("flip_idx"), count)
                if not all(0 <= j < count and mirrored[j] == i for i, j in enumerate(mirrored)):
                    raise FormatError(
                        f"flip_idx must exchange keypoints in pairs, by their numbers from 0 to "
                        f"{count - 1}, unlike {reprlib.repr(mirrored)}"
                    )
                config.keypoint_pairs = [(i, j) for i, j in enumerate(mirrored) if i < j]
            elif isinstance(named := content.get("kpt_names"), dict) and len(named) == 1:
                (names,) = named.values()
                config.keypoint_pairs = values.mirrored_pairs([*map(str, names)])
        content.pop("download", None)
        for key, value in content.items():
            paths = value if isinstance(value, list) else [value]
            if paths and all(isinstance(one, str) for one in paths):
                config.paths[key] = [values.with_slashes(one) for one in paths]
        return config


def _wholes(name: str, items: Any, count: int) -> list[int]:
    return [values.whole(name, item, 1 << 16) for item in values.numbers(name, items, count)]


def _classes(names: Any, stated: Any) -> list[str] | None:
    count = None if stated is None else values.whole("nc", stated, MAX_CLASSES)
    if names is None:
        return None if count is None else list(map(str, range(count)))
    if isinstance(names, dict):
        numbered = {values.whole("a key of names", key): name for key, name in names.items()}
        if sorted(numbered) != list(range(len(names))):
            found = reprlib.repr(sorted(numbered))
            raise FormatError(f"names must be numbered from 0 without gaps, not {found}")
        names = [numbered[label] for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FormatError(f"names must be a list of class names, not {reprlib.repr(names):.80}")
    if count not in (None, len(names)):
        raise FormatError(f"nc is {count}, but there are {len(names)} names")
    return [values.class_name(name) for name in names]


def configs_in(folder: Listing) -> list[str]:
    """The YAML files that name classes; only `data.yaml` if that is among them."""
    names = folder.having(*YAML)[:32]
    found = [name for name in names if _HAS_CLASSES.search(folder.head(name, 1 << 20))]
    return [*map(folder.join, [name for name in found if stem(name).lower() == "data"] or found)]


class Layout:
    """A data set, given as its YAML file, its folder, or the folder of one of its splits."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        is_folder = not listing.has_extension(path, YAML) or listing.isdir(path)
        self.encoding = encoding
        self.root = Listing.of(path if is_folder else os.path.dirname(path))
        self.top = self.root  # the folder of the whole set
        configs = configs_in(self.root) if is_folder else [path]
        if not configs and (above := _above_split(path)):
            self.top = Listing.of(above)
            configs = configs_in(self.top)
        if len(configs) > 1:
            raise SplitNeeded(f"{self.top.path} has several configurations; open one of {configs}")
        self.config = Config.read(configs[0]) if configs else Config()
        if self.top is not self.root:
            self.config.paths.clear()

    def classes(self) -> list[str] | None:
        """The names that hold for the whole set."""
        if self.config.classes is not None:
            return self.config.classes
        for folder in filter(None, [self.top, self.top.inside("labels")]):
            if path := folder.file(*CLASS_FILES):
                return values.read_class_names(path, self.encoding)
        return None

    def splits(self) -> list[str]:
        folders = list(filter(role_of, self.root.folders))
        if images := self.root.inside("images"):  # then an `eval` beside it may hold results
            folders = [n for n in folders if self.root.child(n).folder("images")] + images.folders
        names = [*self.config.paths, *folders, *map(stem, self.root.having(".txt"))]
        roles = {role_of(name): name for name in reversed(names)}
        for name in split_folders(images) if images and not self.config.paths else ():
            roles.setdefault(role_in(name), name)  # as train2017
        return in_order(name for role, name in roles.items() if role)

    def images(self, split: str | None) -> tuple[list[str], list[str]]:
        """The images of a split; and its folders, unless a list chooses among their images."""
        splits = self.splits()
        is_only = len(splits) == 1 and role_of(splits[0]) != "test"
        name = split or (splits[0] if is_only else "train")
        entries = self._entries(name)
        if not entries and split is None and not splits:
            entries = [self.root.folder("images", "obj_train_data", "obj") or self.root.path]
        if not entries:
            raise no_split(name, splits, self.config.file or self.root.path)
        if not (paths := [path for entry in entries for path in self._images_at(entry)]):
            raise listing.not_found("No images in", entries[0])
        return paths, entries if all(map(listing.isdir, entries)) else []

    def _entries(self, split: str) -> list[str]:
        """The folders and the lists of images that make up a split."""
        names = spellings(split)
        for name in names:
            if name != "path" and name in self.config.paths:
                return [self._resolve(name, entry) for entry in self.config.paths[name]]
        for folder in filter(None, [self.root.inside("images"), self.root]):
            if found := find_split(split, folder.folders):
                if folder is not self.root:
                    return [folder.join(found)]
                if role_of(found) or found.lower() == split.lower():
                    return [folder.child(found).folder("images") or folder.join(found)]
        return list(filter(None, [self.root.file(*(f"{name}.txt" for name in names))]))

    def _resolve(self, split: str, entry: str) -> str:
        """Find an entry under the YAML file's `path`, or else beside that file."""
        stated = [os.path.expanduser(path) for path in self.config.paths.get("path", [])[:1]]
        bases = [*map(self.root.join, stated), self.root.path]
        found = _first_existing(bases, entry)
        if found not in (None, *(listing.normpath(os.path.join(base, entry)) for base in bases)):
            # A shortened path must not turn out to be the images of another split.
            splits = filter(role_of, self.config.paths)
            others = {listing.normpath(one) for name in splits for one in self.config.paths[name]}
            others.discard(listing.normpath(entry))
            if found in (_first_existing(bases, other) for other in others):
                found = None
        if found is None:
            raise listing.not_found(f"{self.config.file}, {split!r}: no such folder or list", entry)
        return found

    def _images_at(self, entry: str) -> Iterator[str]:
        if listing.isdir(entry):
            yield from map(os.path.join(entry, "").__add__, listing.walk(entry, EXTENSIONS))
            return
        if listing.has_extension(entry, EXTENSIONS):
            yield entry
            return
        bases = [os.path.dirname(entry), self.root.path]
        folders: dict[str, str] = {}
        for line, text in read_lines(entry, self.encoding).items():
            if not listing.has_extension(text, EXTENSIONS):
                cause = f"{text!r} is not the path of an image"
                raise FormatError.of(Fault(entry, cause, f"line {line}"))
            folder, name = os.path.split(values.with_slashes(text))
            if folder not in folders:
                if (found := _first_existing(bases, folder)) is None:
                    raise listing.not_found(f"{entry}, line {line}: no such folder", folder)
                folders[folder] = found
            yield os.path.join(folders[folder], name)


def _above_split(path: str) -> str | None:
    """The folder of the set, if `path` is like `val`, `val/images` or `images/val` in it."""
    above, name = os.path.split(path)
    top, parent = os.path.split(above)
    if "images" in (name.lower(), parent.lower()):
        return top if role_of(name) or role_of(parent) else None
    return above if role_of(name) else None


def _first_existing(bases: list[str], path: str) -> str | None:
    """`path` under one of `bases`, with as few of its leading folders left out as it takes.

    Roboflow writes `../train/images` for `train/images`, Darknet `data/obj` for `obj`, and many
    a path starts in somebody else's home folder. What lies in the data set goes before `../`.
    """
    parts = listing.normpath(path).split(os.sep)
    tails = [os.sep.join(part for part in parts if part != ".."), path]
    for first in range(1, len(parts)):
        # Without its split's name, `val2017/images` would be the images of any split.
        if first < len(parts) - 1 or not word_in(parts[first - 1]) or word_in(parts[first]):
            tails.append(os.sep.join(parts[first:]))
    candidates = (listing.normpath(os.path.join(base, tail)) for tail in tails for base in bases)
    return next(filter(listing.exists, candidates), None)


def label_files(images: list[str]) -> tuple[list[str], list[FileIndex]]:
    """Each image's label file or "", and all label files in the same folders."""
    listed: dict[str, FileIndex] = {}
    found: list[str] = []
    for path in images:
        folder, _, name = path.rpartition(os.sep)
        if folder not in listed:
            root = _label_folder(os.path.dirname(path))
            listed[folder] = FileIndex(root, Listing.of(root).having(".txt"))
        found.append(listed[folder].find(stem(name)) or listed[folder].find(name) or "")
    return found, list(listed.values())


def _label_folder(folder: str) -> str:
    """Labels lie under `labels` in place of the last `images`, or else beside their images."""
    parts = folder.split(os.sep)
    for place in reversed(range(1, len(parts))):
        if parts[place].lower() in ("images", "jpegimages"):
            for name in ("labels", "Labels", "LABELS"):
                if listing.isdir(path := os.sep.join([*parts[:place], name, *parts[place + 1 :]])):
                    return path
            break
    return folder
