"""Where a YOLO data set keeps its configuration, images and labels."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError, warn
from batchfeed.formats import values, voc
from batchfeed.formats.yolo import Config, read_config
from batchfeed.sources.annotated.finding import SPLITS, Folder, Stems, spellings, stem
from batchfeed.storage import listing
from batchfeed.storage.files import read_text

YAML = (".yaml", ".yml")
_CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_HAS_CLASSES = re.compile(r"""^["']?(names|nc)["']?\s*:""", re.MULTILINE | re.IGNORECASE)


def config_in(folder: Folder) -> str | None:
    """`data.yaml`, or the only other YAML file that names classes."""
    names = sorted(folder.having(*YAML)[:32], key=lambda name: stem(name).lower() != "data")
    paths = [os.path.join(folder.path, name) for name in names]
    found = [path for path in paths if _HAS_CLASSES.search(read_text(path))]
    if len(found) > 1 and stem(os.path.basename(found[0])).lower() != "data":
        raise FormatError(f"{folder.path} has several configurations; open one of {found}")
    return found[0] if found else None


class Layout:
    """A data set, given as its folder or its YAML file."""

    def __init__(self, root: str) -> None:
        is_folder = not listing.has_extension(root, YAML) or listing.isdir(root)
        self.root = Folder(root if is_folder else os.path.dirname(root))
        self.config_path = config_in(self.root) if is_folder else root
        self.config = read_config(self.config_path) if self.config_path else Config()
        if self.config_path is None and os.path.basename(root).lower() in SPLITS:
            # One split of a larger set, whose classes hold for it.
            self.config_path = config_in(Folder(os.path.dirname(root)))
            self.config = read_config(self.config_path) if self.config_path else Config()
            self.config.paths.clear()

    def classes(self) -> list[str] | None:
        if self.config.classes is not None:
            return self.config.classes
        folders = filter(None, [self.root, self.root.inside("labels")])
        path = next(filter(None, (folder.file(*_CLASS_FILES) for folder in folders)), None)
        return None if path is None else voc.read_class_names(path)

    def images(self, split: str | None) -> tuple[list[str], bool]:
        """The images of a split, and whether they are all that their folders hold."""
        entries = self._entries("train" if split is None else split)
        if not entries and split is None and not self._known_splits():
            entries = [self.root.folder("images") or self.root.path]
        if not entries:
            known = ", ".join(self._known_splits()) or "none"
            reason = f"No split {split or 'train'!r} (it has {known}) in"
            raise listing.not_found(reason, self.config_path or self.root.path)
        if not (paths := [path for entry in entries for path in self._images_at(entry)]):
            raise listing.not_found("No images in", entries[0])
        return paths, all(map(listing.isdir, entries))

    def _known_splits(self) -> list[str]:
        folders = [*self.root.splits(), *(self.root.inside("images") or self.root).splits()]
        names = {*self.config.paths, *map(os.path.basename, folders)}
        return sorted(name for name in names if name.lower() in SPLITS)

    def _entries(self, split: str) -> list[str]:
        """The folders and the lists of images that make up a split."""
        names = spellings(split)
        for name in names:
            if name != "path" and name in self.config.paths:
                return [self._resolve(name, entry) for entry in self.config.paths[name]]
        images = self.root.inside("images")
        if found := images and images.folder(*names):
            return [found]
        if inner := self.root.inside(*names):
            return [inner.folder("images") or inner.path]
        return list(filter(None, [self.root.file(*(f"{name}.txt" for name in names))]))

    def _resolve(self, split: str, entry: str) -> str:
        """`path` often names a folder on another machine, so the YAML file's own comes second."""
        here = self.root.path
        stated = [os.path.expanduser(path) for path in self.config.paths.get("path", [])[:1]]
        bases = [*(os.path.join(here, path) for path in stated), here]
        if found := _first_existing(bases, entry):
            return found
        raise listing.not_found(f"{self.config_path}, {split!r}: no such folder or list", entry)

    def _images_at(self, entry: str) -> Iterator[str]:
        if listing.isdir(entry):
            yield from (os.path.join(entry, name) for name in listing.walk(entry, EXTENSIONS))
            return
        bases = [os.path.dirname(entry), self.root.path]
        folders: dict[str, str] = {}
        for line, text in values.text_lines(entry):
            if not listing.has_extension(text, EXTENSIONS):
                raise FormatError(f"{entry}, line {line}: {text!r} is not the path of an image")
            folder, name = os.path.split(values.with_slashes(text))
            if folder not in folders:
                if (found := _first_existing(bases, folder)) is None:
                    raise listing.not_found(f"{entry}, line {line}: no such folder", folder)
                folders[folder] = found
            yield os.path.join(folders[folder], name)


def _first_existing(bases: list[str], path: str) -> str | None:
    """`path` under one of `bases`, with as few of its leading folders left out as it takes.

    Roboflow writes `../train/images` for `train/images`, Darknet `data/obj` for `obj`, and many
    a path starts in somebody else's home folder. What lies in the data set goes before `../`.
    """
    parts = listing.normpath(path).split(os.sep)
    inner = os.sep.join(part for part in parts if part != "..")
    tails = [inner, path, *(os.sep.join(parts[i:]) for i in range(1, len(parts)))]
    if SPLITS.intersection(map(str.lower, parts)):  # a lone `images` would hold other splits
        tails = [tail for tail in tails if tail.lower() != "images"]
    candidates = (listing.normpath(os.path.join(base, tail)) for tail in tails for base in bases)
    return next(filter(listing.exists, candidates), None)


def label_files(images: list[str], whole_folders: bool) -> list[str | None]:
    """Each image's label file: under `labels` in place of the last `images`, or beside it."""
    listed: dict[str, Stems] = {}
    found: list[str | None] = []
    for path in images:
        folder, name = os.path.split(path)
        if folder not in listed:
            root = _label_folder(folder)
            listed[folder] = Stems(root, Folder(root).having(".txt"))
        found.append(listed[folder].find(stem(name)))
    used = set(found)
    spare = [
        files.path(row)
        for files in (listed.values() if whole_folders else ())
        for row, name in enumerate(files.names)
        if files.path(row) not in used and stem(name).lower() not in {"classes", *SPLITS}
        if not name.lower().startswith("readme")
    ]
    if used == {None}:
        where = next(iter(listed.values())).root
        warn(f"none of the {len(images)} images has a label file, in {where} or under 'labels'")
    elif spare:
        warn(f"{len(spare)} label files have no image and are left out, such as {spare[0]}")
    return found


def _label_folder(folder: str) -> str:
    parts = folder.split(os.sep)
    for place in reversed(range(1, len(parts))):
        if parts[place].lower() in ("images", "jpegimages"):
            for name in ("labels", "Labels", "LABELS"):
                if listing.isdir(path := os.sep.join([*parts[:place], name, *parts[place + 1 :]])):
                    return path
            break
    return folder
