"""Formats in which one file annotates a whole split: finding that file, and its images."""

from __future__ import annotations

import os
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import warn
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import Subset
from batchfeed.sources.format import Format, Options, SplitNeeded, build
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import FileIndex, stem
from batchfeed.sources.splits import (
    find_split,
    in_order,
    no_split,
    role_of,
    spellings,
    split_folders,
    word_in,
)
from batchfeed.storage import listing as store
from batchfeed.storage.listing import Path

_MOST_FILES = 32  # a folder with more has one for each image
_PROBES = 8  # images that are looked for, to tell whether a folder is the right one


class FilePerSplit(Format):
    """Finds annotation files in a folder, its `annotations`, and the folders of its splits."""

    extensions: tuple[str, ...]
    source: type[Source]  # takes the path of a split's file

    @abstractmethod
    def is_own(self, head: bytes) -> bool:
        """Whether a file that starts so is in this format."""

    def files(self, listing: Listing) -> list[str]:
        """The names of the annotation files, relative to the listing."""
        return [
            store.relpath(folder.join(name), listing.path) if listing.is_folder else name
            for folder in annotation_folders(listing)
            if len(names := folder.having(*self.extensions)) <= _MOST_FILES
            for name in names
            if self.is_own(folder.head(name, 1 << 16))
        ]

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        names = self.files(listing) if listing.is_folder else ()
        return in_order(set(filter(None, map(word_in, names))) or self._shared_by(listing))

    def _shared_by(self, listing: Listing) -> dict[str, str]:
        """The folder of each split, if a set has only one annotation file for all of them."""
        if not listing.folders or len(names := self.files(listing)) != 1 or word_in(names[0]):
            return {}
        # A flat `images` may be huge, so it is listed only if it holds a split.
        images = listing.folder("images")
        has_train = images and store.isdir(os.path.join(images, "train"))
        folder = (has_train and listing.inside("images")) or listing
        if len(splits := split_folders(folder)) < 2:
            return {}
        return {split: os.path.join(folder.join(split), "") for split in splits}

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        """Any word in a file's name will do, such as "val2017" or "minival"."""
        return split if listing.is_folder else super().choose_split(listing, split, options)

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        if "split" in options or not (folders := self._shared_by(listing)):
            return build(self.source, self._file_of(listing, split), **options)
        source = build(self.source, self._file_of(listing, None), **options)
        keys = [str(source.key(index)) for index in range(len(source))]
        rows = {name: [key.startswith(path) for key in keys] for name, path in folders.items()}
        annotated = [name for name in rows if any(rows[name])]
        if split is None and len(annotated) < 2:
            return source
        if (name := find_split(split or "train", annotated)) is None:
            raise no_split(split or "train", annotated, listing.path)
        return source if all(rows[name]) else Subset(source, rows[name])

    def _file_of(self, listing: Listing, split: str | None) -> str:
        """The path of a split's file, by default of "train", with instances before other kinds."""
        if not listing.is_folder:
            return listing.files[0]
        names = self.files(listing)
        chosen = _having(spellings(split or "train"), names) or ([] if split else names)
        chosen = _having(["instances"], chosen) or chosen
        if not chosen:
            raise store.not_found(f"No split {split!r} among {', '.join(names)} in", listing.path)
        if len(chosen) > 1:
            raise SplitNeeded(
                f"{listing.path} has several annotation files; open one of {', '.join(chosen)}, "
                "or give a word of its name as `split`"
            )
        return listing.join(chosen[0])


def _having(words: list[str], names: list[str]) -> list[str]:
    word = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, words))})(?![a-z])", re.IGNORECASE)
    return [name for name in names if word.search(name) or word_in(name) in words]


def annotation_folders(root: Listing) -> Iterator[Listing]:
    """A folder, its folders that are named like splits, and the `annotations` in each of those."""
    for folder in (root, *map(root.child, filter(role_of, root.folders))):
        yield from filter(None, [folder, folder.inside("annotations")])


def find_images(path: str, images: Path | None, names: list[str], decoding: Decoding) -> ImageFiles:
    """The images that the file at `path` names: in the folder `images`, or else near the file.

    The folders in a name may be those of another machine, and its extension may be left out.
    """
    folder, names = _located(path, images, names)
    if "\0" + os.sep in "\0".join(["", *names]):  # some are whole paths
        return ImageFiles.at([os.path.join(folder, name) for name in names], decoding)
    return ImageFiles(folder, names, decoding)


def _located(path: str, images: Path | None, names: list[str]) -> tuple[str, list[str]]:
    if images is not None and not store.isdir(store.absolute(images)):
        raise store.not_found("No such folder of images", images)
    folders = _usual_folders(path) if images is None else [store.absolute(images)]
    for form in _forms(names):
        if found := next(_holding(folders, form), None):
            return found
    if images is not None:
        warn(f"{folders[0]} does not seem to hold the images of {path}, such as {names[0]}")
        return folders[0], names
    others = [found for form in _forms(names) for found in _holding(_other_folders(path), form)]
    if len(holders := sorted({folder for folder, _ in others})) == 1:
        return others[0]
    where = f"both {holders[0]} and {holders[1]} have" if holders else "no folder nearby has"
    reason = f"Pass the folder of the images as `images`: {where} {names[0]}, which is named in"
    raise store.not_found(reason, path)


def _forms(names: list[str]) -> Iterator[list[str]]:
    yield names
    if len(set(bare := list(map(os.path.basename, names)))) == len(set(names)) and bare != names:
        yield bare


def _holding(folders: list[str], names: list[str]) -> Iterator[tuple[str, list[str]]]:
    probes = names[:: -(-len(names) // _PROBES)]
    for folder in folders:
        if any(store.isfile(os.path.join(folder, _as_stored(folder, name))) for name in probes):
            yield folder, [name if name.isascii() else _as_stored(folder, name) for name in names]
        elif not store.has_extension(names[0], EXTENSIONS) and store.isdir(folder):
            index = FileIndex(folder, Listing.of(folder).having(*EXTENSIONS))
            rows = list(map(index.row, names))
            if any(row is not None for row in rows):
                pairs = zip(names, rows, strict=True)
                yield folder, [name if row is None else index.names[row] for name, row in pairs]


def _as_stored(folder: str, name: str) -> str:
    """The spelling of a name's accents that exists; macOS has another than everybody else."""
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((form for form in forms if store.isfile(os.path.join(folder, form))), name)


def _usual_folders(path: str) -> list[str]:
    """Where tools put the images of `annotations/instances_val.json` or `val/labels.json`."""
    folder, name = os.path.split(path)
    splits = dict.fromkeys(filter(None, [stem(name).rpartition("_")[2], word_in(name)]))
    inner = [*splits, *(os.path.join("images", split) for split in splits), "", "images", "data"]
    bases = (folder, os.path.dirname(folder))
    return [store.normpath(os.path.join(base, one)) for base in bases for one in inner]


def _other_folders(path: str) -> list[str]:
    """The folders near a file that are named for its split, or else those that name no split."""
    folder, name = os.path.split(path)
    is_apart = os.path.basename(folder).lower().startswith(("ann", "label"))
    bases = [Listing.of(one) for one in [folder, os.path.dirname(folder)][: 1 + is_apart]]
    bases += filter(None, [base.inside("images") for base in bases])
    paths = [base.join(one) for base in bases for one in base.folders[:_MOST_FILES]]
    if (split := word_in(name)) is None:
        return paths
    own = [one for one in paths if find_split(split, [os.path.basename(one)])]
    own += [os.path.join(one, "images") for one in own]
    return own or [one for one in paths if not word_in(os.path.basename(one))]
