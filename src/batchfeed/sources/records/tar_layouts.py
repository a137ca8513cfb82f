"""How the members of tar files make samples: by WebDataset's rule, or as class folders."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, cast

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.kinds import default_kind
from batchfeed.sources.classes import UNKNOWN
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import ABOUT_THE_SET, IMAGE_FOLDER, MASK_FOLDER
from batchfeed.sources.records import note
from batchfeed.sources.records.index import Facts
from batchfeed.sources.splits import split_folders, word_in
from batchfeed.storage.scanning import Entries

_PICTURES = tuple(extension for extension in EXTENSIONS if extension != ".npy")
_DECODED = ("cls", "txt", "json", "npy")
_NAMES = {"cls": "label", "seg": "mask", "segmentation": "mask"}
_LITTER = re.compile(r"/\.|/__MACOSX/|^/__[^/]*(?<=__)(?:/|$)")  # in "/" and a member's name
_NO_SAMPLE = re.compile(  # though one of the texts in the group `list` may list the samples
    rf"(?:.*/)?(?:{ABOUT_THE_SET.pattern}|(?:dataset_)?info|stats|sizes|class(?:es|_?names)"
    r"|(?P<list>meta(?:data)?|manifest|index))\.(?:txt|md|json|ya?ml|cff)",
    re.IGNORECASE,
)
_ANNOTATIONS = re.compile(r"\.(xml|jsonl?|csv|tsv|mat)$|(label|annot).*\.txt$", re.IGNORECASE)
DAMAGED = -2  # the label of a damaged stretch, which stays a sample so that it is noticed
_LARGEST = 2**31 - 1  # bytes of a sample


def type_of(extension: str) -> str:
    """ "picture", "cls", "txt", "json", "npy", or "bytes" for anything else."""
    if extension == "*" or f".{extension}".endswith(_PICTURES):
        return "picture"
    ending = extension.rpartition(".")[2]
    return ending if ending in _DECODED else "bytes"


def field_of(extension: str) -> str:
    """The field that a WebDataset member gives: "jpg" gives `image`, and "mask.png" `mask`."""
    stem, kind = extension.rpartition(".")[0], type_of(extension)
    if kind == "picture":
        stem = _NAMES.get(stem, stem) or "image"
        return stem if default_kind(stem).picture else f"image.{stem}"
    return stem if stem and kind != "bytes" else _NAMES.get(extension, extension)


def _split(name: str) -> tuple[str, str]:
    """The stem and the extension, as in native/bindings/records.cpp."""
    dot = name.find(".", name.rfind("/") + 1)
    if dot < 0:
        return name, ""
    extension = name[dot + 1 :].encode(errors="surrogateescape").lower()
    return name[:dot], extension.decode(errors="surrogateescape")


def _members(file: Entries, root: str) -> list[tuple[int, str]]:
    """The number and name of each entry that counts. A damaged one has no name."""
    text = file.names.decode(errors="surrogateescape")
    members = list(enumerate(text.split("\0")[:-1]))
    if root or "__" in text or "/." in text or "\0." in f"\0{text}":
        members = [
            (number, name)
            for number, name in members
            if not name or (name.startswith(root) and not _LITTER.search(f"/{name}"))
        ]
    return members


def _is_image(name: str) -> bool:
    return name.lower().endswith(_PICTURES)


def arrange(layout: str, root: str, files: list[Entries]) -> Facts:
    """Turn each file's entries into samples. Only members whose names start with `root` count."""
    tree = _Folder.holding(name for f in files for _, name in _members(f, "") if _is_image(name))
    top = tree.below(root).branching()
    splits = split_folders(top) if len(top.folders) > 1 else []
    facts: Facts = {"splits": {name: top.path + name for name in splits}}
    facts["split_classes"], is_guessed = _split_classes(tree, root), layout == "auto"
    layout, unread = _guess(files, root, top) if is_guessed else (layout, [])
    if layout == "folders":
        facts |= _as_folders(files, root, top)
    else:
        facts |= _as_webdataset(files, root)
        # The one folder of lone images is a class if the other splits say so.
        is_lone = is_guessed and all(field_of(one) == "image" for one in facts["extensions"])
        names = [n for n in top.folders if not (word_in(n) or IMAGE_FOLDER.search(n))]
        facts["classes"] = names if is_lone else []
    notes = []
    for file in files:
        is_all = layout == "webdataset" and not (root or file.damage)
        count = len(file.offsets) if is_all else None
        notes.append((file.path, file.comment.decode(errors="replace"), count))
    return facts | {"layout": layout, "unread": unread, "note": note.summary(notes)}


class _Folder(Listing):
    """A folder in the archives, with those below it that hold images. Its path ends in "/"."""

    @classmethod
    def holding(cls, images: Iterable[str]) -> _Folder:
        tree = cls("", [])
        for path in sorted({name.rpartition("/")[0] for name in images}):
            tree.below(path).files = ["images"]  # only whether there are any matters
        return tree

    def below(self, path: str) -> _Folder:
        """A folder below this one, which is added if need be."""
        folder: Any = self
        for name in filter(None, path.split("/")):
            if name not in folder._children:
                folder.folders.append(name)
                folder._children[name] = _Folder(f"{folder.path}{name}/", [])
            folder = folder._children[name]
        return cast(_Folder, folder)

    def branching(self) -> _Folder:
        """The first folder in which paths differ, or else the one above the last."""
        if len(self.folders) != 1:
            return self
        only = self.below(self.folders[0])
        return only.branching() if only.folders else self


def _split_classes(tree: _Folder, root: str) -> list[list[str]]:
    """The classes in each split's folder, if `root` lies in one."""
    for name in root.split("/"):
        if name in (splits := split_folders(tree)):
            return [sorted(tree.below(split).branching().folders) for split in splits]
        tree = tree.below(name)
    return []


def _guess(files: list[Entries], root: str, top: _Folder) -> tuple[str, list[str]]:
    """The layout, and some members that seem to be annotations which it would not read.

    Images with companions of the same stem are WebDataset, and lone ones lie in class folders.
    """
    images = companions = 0
    unread: list[str] = []
    extensions: Counter[str] = Counter()
    for file in files:
        names = [name for _, name in _members(file, root) if name]
        pictures = [name for name in names if _is_image(name)]
        others = [name for name in names if not _is_image(name)]
        parts = list(map(_split, pictures))
        stems = {stem for stem, _ in parts}
        paired = list({stem: n for n in others if (stem := _split(n)[0]) in stems}.values())
        images, companions = images + len(stems), companions + len(paired)
        if 2 * len(paired) <= len(stems):
            unread += [*paired[:4], *filter(_may_annotate, others)][:8]
        extensions.update(extension for _, extension in parts)
    if not images or 2 * companions > images or any(file.comment[:1] == b"{" for file in files):
        return "webdataset", []
    # In names like cat.17.jpg the part after the first dot is no field.
    has_fields = any("." in ending and 2 * n > images > 1 for ending, n in extensions.items())
    has_pairs = extensions.total() > 1.5 * images and len(extensions) <= 16
    is_numbered = any(ending.partition(".")[0].isdecimal() for ending in extensions)
    if (has_fields or has_pairs) and not is_numbered:
        return "webdataset", []
    if any(map(IMAGE_FOLDER.search, top.folders)):
        unread += [top.path + name for name in filter(MASK_FOLDER.fullmatch, top.folders)]
    if len(top.folders) + len(top.files) == 1 and all("." not in ending for ending in extensions):
        return "webdataset", [] if companions else unread[:8]
    return "folders", list(dict.fromkeys(unread))[:8]


def _may_annotate(name: str) -> bool:
    about = _NO_SAMPLE.fullmatch(name)
    return bool(about["list"] if about else _ANNOTATIONS.search(name))


def _keep(file: Entries, runs: list[tuple[int, int]]) -> None:
    """Make each run of entries, first to last, one record."""
    firsts, lasts = np.array(runs, np.int64).reshape(-1, 2).T
    lengths = file.offsets[lasts] + file.lengths[lasts] - file.offsets[firsts]
    damage = {row: file.damage[n] for row, n in enumerate(firsts.tolist()) if n in file.damage}
    for row in np.flatnonzero(lengths > _LARGEST).tolist():
        damage[row], lengths[row] = f"its members take {lengths[row]} bytes, which is too many", 0
    file.offsets, file.lengths = file.offsets[firsts], lengths.astype(np.uint32)
    file.damage, file.names = damage, b""


def _as_webdataset(files: list[Entries], root: str) -> Facts:
    extensions: Counter[str] = Counter()
    samples = 0
    for file in files:
        runs: list[tuple[int, int]] = []
        current = None
        members = _members(file, root)
        parts = [_split(name) for _, name in members]
        sizes = Counter(stem for stem, _ in parts)
        for (number, name), (stem, extension) in zip(members, parts, strict=True):
            if not name:
                runs.append((number, number))
                current = None
            elif extension and (sizes[stem] > 1 or not _NO_SAMPLE.fullmatch(name)):
                extensions[extension] += 1
                samples += stem != current
                runs.append((runs.pop()[0] if stem == current else number, number))
                current = stem
        _keep(file, runs)
    marks = {"unturned": True} if extensions.pop(note.UNTURNED, 0) else {}
    return {"samples": samples, "extensions": dict(extensions.most_common(256)), **marks}


def _as_folders(files: list[Entries], root: str, top: _Folder) -> Facts:
    """The classes are the folders in `top`. Labels are kept in runs, as (first record, label)."""
    classes = sorted(top.folders)
    label_of = {name: label for label, name in enumerate(classes)}
    labels: list[int] = []
    for file in files:
        kept = [(n, name) for n, name in _members(file, root) if not name or _is_image(name)]
        for _, name in kept:
            folder, slash, _ = name.removeprefix(top.path).partition("/")
            is_inside = slash and name.startswith(top.path)
            labels.append(label_of[folder] if is_inside else UNKNOWN if name else DAMAGED)
        _keep(file, [(number, number) for number, _ in kept])
    runs = [(i, new) for i, (old, new) in enumerate(pairwise([None, *labels])) if old != new]
    return {"classes": classes, "labels": runs, "loose": labels.count(UNKNOWN) * bool(classes)}
