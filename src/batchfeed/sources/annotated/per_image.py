"""Annotation files that each describe one image: parsed once, cached, and paired with images."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.columns import Strings
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.progress import progress
from batchfeed.core.types import Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import Annotated, Settings, versions
from batchfeed.sources.annotated.parsed import Annotation, Parsed, flattened
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.names import FileIndex, stem
from batchfeed.sources.splits import word_in
from batchfeed.sources.text import read_lines
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.files import read_each

_FLAGGED = re.compile(r"(.*\S)\s+(-1|0|1)")
_IMAGE_PATH = re.compile(r"(?:.*?/)?JPEGImages/(.+?)\.\w+(?:\s.*)?")


class FileType(NamedTuple):
    """One format's annotation files."""

    extension: str
    mark: re.Pattern[bytes]  # found near the start of each
    parse: Callable[[bytes, str], Annotation]  # of content and path; its FormatError holds faults
    place: str  # words an object's place, as "line {}" does
    cache: str

    def read(self, paths: list[str], subject: Any) -> Parsed:
        """Parse files, or load them from the cache of `subject`. "" is an image without a file."""
        files = list(filter(None, paths))

        def annotations() -> Iterator[Annotation]:
            contents = read_each(files)
            with progress(len(paths), "Reading annotations") as advance:
                for path in paths:
                    data = next(contents) if path else b""
                    try:
                        yield self.parse(data, path)
                    except FormatError as error:
                        yield Annotation([], [], faults=error.faults)
                    advance(1)

        version = [paths, versions(files)]
        arrays = derived(self.cache, subject, version, lambda: flattened(annotations()))
        return Parsed(arrays, paths, self.place)


class Part(NamedTuple):
    """One split of some `LabelledImages`."""

    parsed: Parsed
    pairs: list[tuple[str, str, bool]]  # as `LabelledImages.pair` gives them
    unannotated: list[str]  # images that belong to the split, but have no annotation file


class LabelledImages(ABC):
    """A folder's annotation files, and their images. Each is listed when it is first needed."""

    file_type: FileType

    @property
    @abstractmethod
    def files(self) -> FileIndex: ...

    @property
    @abstractmethod
    def images(self) -> FileIndex: ...

    @cached_property
    def parsed(self) -> Parsed:
        return self.file_type.read(self.files.paths(), self.files.root)

    def part(self, rows: Integers | None = None, is_listed: bool = False) -> Part:
        """Some rows of `files`. Unless a list names them, all images in their folders count."""
        rows = np.arange(len(self.files.names)) if rows is None else rows
        parsed, stated = self.parsed.take(rows), values.unpack(self.parsed.arrays["filenames"])
        pairs = [self.pair(row, stated[row]) for row in rows.tolist()]
        if is_listed:
            return Part(parsed, pairs, [])
        own = {self.files.stems[row] for row in rows.tolist()}
        tops, elsewhere = set(map(top_folder, own)), set(self.files.stems) - own
        used = {path for _, path, _ in pairs}
        others = (
            (path, top_folder(name))
            for path, name in zip(self.images.paths(), self.images.stems, strict=True)
            if path not in used and name not in elsewhere
        )
        return Part(
            parsed, pairs, [path for path, top in others if top in tops or not word_in(top)]
        )

    def pair(self, row: int, stated: str = "") -> tuple[str, str, bool]:
        """The paths of an annotation file and of the image of its name, and if that is missing.

        The name that the file has `stated` is often stale. It counts only if no image is named
        like the file, and if the one that it names has no annotation file of its own.
        """
        name, stated = self.files.stems[row], values.with_slashes(stated).rpartition(os.sep)[2]
        path = self.images.find(name, stated)
        if path is None and listing.has_extension(name, EXTENSIONS):  # as in a.jpg.xml
            path = self.images.find(stem(name), os.path.basename(name))
        if path is None:
            other = os.path.join(os.path.dirname(name), stem(stated))
            path = None if other in self.files else self.images.find(other, stated)
        return self.files.path(row), path or os.path.join(self.images.root, name + ".jpg"), not path


class FilePerImage(Annotated):
    """The base of the sources that read `LabelledImages`."""

    def _open_pairs(
        self, pairs: list[tuple[str, str, bool]], settings: Settings, sizes: Integers | None = None
    ) -> None:
        origins, paths, missing = zip(*pairs, strict=True)
        self._origins = Strings(origins)
        super().__init__(
            ImageFiles.at(paths, settings.decoding), settings, sizes, np.array(missing)
        )

    def _open_parts(self, parts: Sequence[Part], settings: Settings) -> None:
        sizes = np.concatenate([part.parsed.arrays["sizes"][part.parsed.rows] for part in parts])
        self._open_pairs([pair for part in parts for pair in part.pairs], settings, sizes)
        doubt = "if such an image shows nothing, give it a file without objects"
        self._leave_out([p for part in parts for p in part.unannotated], "annotation file", doubt)


def top_folder(name: str) -> str:
    """The first folder in a relative name, if it has any."""
    return name[: max(name.find(os.sep), 0)]


def files_under(root: str, extensions: tuple[str, ...] = EXTENSIONS) -> FileIndex:
    return FileIndex(root, listing.walk(root, extensions) if listing.isdir(root) else ())


def read_ids(path: str, files: FileIndex, encoding: str | None = None) -> list[tuple[int, str]]:
    """The line number and id of each image in a list.

    A class's list, such as `cat_val.txt`, has a flag after each id, and gives the images that show
    the class: those flagged 1, or 0 for difficult. `files` tells that from ids like "photo 1".
    """
    lines = [(n, values.with_slashes(line)) for n, line in read_lines(path, encoding).items()]
    if all(line in files for _, line in lines):
        return lines
    flagged = [(n, match) for n, line in lines if (match := _FLAGGED.fullmatch(line))]
    if len(flagged) == len(lines) and not any(line in files for _, line in lines):
        return [(n, match[1]) for n, match in flagged if match[2] != "-1"]
    ids = []
    for n, line in lines:
        # DeepLab's and PaddleDetection's lists give the paths of an image and of its annotation.
        name = match[1] if line not in files and (match := _IMAGE_PATH.fullmatch(line)) else line
        forms = (name, stem(name), stem(os.path.basename(name)))
        ids.append((n, next((form for form in forms if form in files), name)))
    return ids


def rows_of(path: str, ids: Sequence[tuple[str, str]], files: FileIndex, what: str) -> Integers:
    """The rows of `files` that a list names. Each of `ids` is a place in the list, and a stem."""
    rows = [files.row(name) for _, name in ids]
    if None in rows:
        place, name = ids[rows.index(None)]
        raise listing.not_found(f"{path}, {place}: {name!r} has no {what} under", files.root)
    if not rows:
        raise FormatError.of(Fault(path, "it lists no images"))
    return np.array(rows, np.int64)


def listed_rows(path: str, files: FileIndex, what: str, encoding: str | None = None) -> Integers:
    ids = [(f"line {line}", name) for line, name in read_ids(path, files, encoding)]
    return rows_of(path, ids, files, what)
