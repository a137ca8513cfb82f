"""How the members of tar files make samples: by WebDataset's rule, or as class folders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.core.fields import PICTURES, kind_of
from batchfeed.sources.look import are_splits
from batchfeed.sources.records.index import Facts
from batchfeed.storage.scanning import Entries

_PICTURES = tuple(extension for extension in EXTENSIONS if extension != ".npy")
_DECODED = ("cls", "txt", "json", "npy")
_NAMES = {"cls": "label", "seg": "mask", "segmentation": "mask"}
_LARGEST = 2**31 - 1  # bytes of a sample


def type_of(extension: str) -> str:
    """ "picture", "cls", "txt", "json", "npy", or "bytes" for anything else."""
    if f".{extension}".endswith(_PICTURES):
        return "picture"
    ending = extension.rpartition(".")[2]
    return ending if ending in _DECODED else "bytes"


def field_of(extension: str) -> str:
    """The field that a WebDataset member gives: "jpg" gives `image`, and "mask.png" `mask`."""
    stem, kind = extension.rpartition(".")[0], type_of(extension)
    if kind == "picture":
        stem = _NAMES.get(stem, stem) or "image"
        return stem if kind_of(stem) in PICTURES else f"image.{stem}"
    return stem if stem and kind != "bytes" else _NAMES.get(extension, extension)


def _split(name: str) -> tuple[str, str]:
    """The stem and the extension, as in native/bindings/records.cpp."""
    dot = name.find(".", name.rfind("/") + 1)
    if dot < 0:
        return name, ""
    extension = name[dot + 1 :].encode(errors="surrogateescape").lower()
    return name[:dot], extension.decode(errors="surrogateescape")


def _members(file: Entries, root: str) -> Iterator[tuple[int, str]]:
    """The number and name of each entry that counts. A damaged one has no name."""
    names = file.names.decode(errors="surrogateescape").split("\0")[:-1]
    for number, name in enumerate(names):
        top = name.partition("/")[0]
        is_litter = "/." in f"/{name}" or "/__MACOSX/" in f"/{name}" or top[:2] == top[-2:] == "__"
        if not name or (name.startswith(root) and not is_litter):
            yield number, name


def _is_image(name: str) -> bool:
    return name.lower().endswith(_PICTURES)


def arrange(layout: str, root: str, files: list[Entries]) -> Facts:
    """Turn each file's entries into samples. Only members whose names start with `root` count."""
    if layout == "auto":
        layout = _layout(files, root)
    comment = next((file.comment for file in files if file.comment), b"")
    facts = _as_folders(files, root) if layout == "folders" else _as_webdataset(files, root)
    return facts | {"layout": layout, "comment": comment.decode(errors="replace")}


def _layout(files: list[Entries], root: str) -> str:
    """Images with companions of the same stem are WebDataset; lone ones, folders."""
    images = companions = 0
    folders: set[str] = set()
    extensions: Counter[str] = Counter()
    for file in files:
        names = [name for _, name in _members(file, root) if name]
        pictures = [name for name in names if _is_image(name)]
        stems = {_split(name)[0] for name in pictures}
        images += len(stems)
        companions += len(stems & {_split(name)[0] for name in names if not _is_image(name)})
        folders.update(name.rpartition("/")[0] for name in pictures)
        extensions.update(_split(name)[1] for name in pictures)
    if not images or 2 * companions > images or any(file.comment[:1] == b"{" for file in files):
        return "webdataset"
    # In names like cat.17.jpg the part after the first dot is no field.
    has_fields = any("." in ending and 2 * n > images > 1 for ending, n in extensions.items())
    has_pairs = extensions.total() > 1.5 * images and len(extensions) <= 16
    is_numbered = any(ending.partition(".")[0].isdecimal() for ending in extensions)
    if (has_fields or has_pairs) and not is_numbered:
        return "webdataset"
    is_plain = all("." not in ending for ending in extensions)
    return "webdataset" if len(folders) == 1 and is_plain else "folders"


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
        for number, name in _members(file, root):
            stem, extension = _split(name)
            if not name:
                runs.append((number, number))
                current = None
            elif extension:
                extensions[extension] += 1
                samples += stem != current
                runs.append((runs.pop()[0] if stem == current else number, number))
                current = stem
        _keep(file, runs)
    return {"samples": samples, "extensions": dict(extensions.most_common(256))}


def _as_folders(files: list[Entries], root: str) -> Facts:
    """The classes are the folders at the first depth where the images' paths differ."""
    folders: list[list[str | None]] = []
    for file in files:
        kept = [(n, name) for n, name in _members(file, root) if not name or _is_image(name)]
        known: dict[str, str] = {}  # one string for each folder
        parents = (name[len(root) :].rpartition("/")[0] if name else None for _, name in kept)
        folders.append([parent and known.setdefault(parent, parent) for parent in parents])
        _keep(file, [(number, number) for number, _ in kept])
    paths = {folder: folder.split("/") for own in folders for folder in set(own) if folder}
    depth = 0
    while len({tuple(parts[: depth + 1]) for parts in paths.values()}) == 1:
        if all(len(parts) == depth + 1 for parts in paths.values()):
            break
        depth += 1
    class_of = {folder: "".join(parts[depth : depth + 1]) for folder, parts in paths.items()}
    names = sorted(set(class_of.values()) - {""})
    if len(names) > 1 and are_splits(names):
        parts = next(parts for parts in paths.values() if len(parts) > depth)
        raise FormatError(
            f"{files[0].path} holds the splits {', '.join(names)}, not classes; "
            f"choose one, as with root={root + '/'.join(parts[: depth + 1])!r}"
        )

    # Classes come in runs, so they are kept as (first record, label). Damage has label -2.
    label_of = {name: label for label, name in enumerate(names)}
    labels = [
        -2 if folder is None else label_of.get(class_of.get(folder, ""), -1)
        for own in folders
        for folder in own
    ]
    changes = [(i, new) for i, (old, new) in enumerate(pairwise([None, *labels])) if old != new]
    return {"classes": names, "labels": [number for pair in changes for number in pair]}
