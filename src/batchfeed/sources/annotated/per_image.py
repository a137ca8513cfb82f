"""Annotation files that each describe one image: parsed once, cached, and paired with images."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.progress import progress
from batchfeed.core.types import Array, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.base import unknown_class, versions
from batchfeed.sources.annotated.outlines import OutlineBuilder
from batchfeed.sources.classes import UNKNOWN, labels_of
from batchfeed.sources.names import FileIndex, stem
from batchfeed.storage import listing
from batchfeed.storage.derived import derived
from batchfeed.storage.files import read_each

_FLAGGED = re.compile(r"(.*\S)\s+(-1|0|1)")
_IMAGE_PATH = re.compile(r"(?:.*?/)?JPEGImages/(.+?)\.\w+(?:\s.*)?")


class LabelledObject(NamedTuple):
    name: str  # empty for a shape that has no box
    corners: Sequence[float]  # as written: xmin, ymin, xmax, ymax, or a format's four corners
    place: int  # in its file
    difficult: bool = False
    truncated: bool = False
    polygons: Sequence[list[float]] = ()


class Annotation(NamedTuple):
    filename: str = ""
    size: tuple[int, int] = (0, 0)
    objects: Sequence[LabelledObject] = ()
    database: str = ""  # the data set that it says it belongs to


class FileType(NamedTuple):
    """One format's annotation files."""

    extension: str
    mark: re.Pattern[bytes]  # found near the start of each
    parse: Callable[[bytes, str], Annotation]  # of content and path; its FormatError holds a Fault
    place: str  # words an object's place, as "line {}" does
    cache: str


class AnnotationFiles:
    """The files of all splits, as flat arrays. A faulty one fails only the splits that use it."""

    def __init__(self, files: FileIndex, file_type: FileType) -> None:
        self.files, self.file_type = files, file_type
        paths = [files.path(row) for row in range(len(files.names))]
        version = [files.names, versions(paths)]
        self.arrays = derived(file_type.cache, files.root, version, lambda: self._parse(paths))
        self.names = values.unpack(self.arrays["names"])

    def _parse(self, paths: list[str]) -> dict[str, Array]:
        filenames, databases, faults = [], set(), dict[int, Fault]()
        sizes, counts, kinds, places = (array("q") for _ in range(4))
        corners, flags, names = array("d"), bytearray(), dict[str, int]()
        polygons, polygon_counts = list[list[float]](), []
        with progress(len(paths), "Reading annotations") as advance:
            for row, (path, data) in enumerate(zip(paths, read_each(paths), strict=True)):
                try:
                    filename, size, objects, database = self.file_type.parse(data, path)
                except FormatError as error:
                    filename, size, objects, database = Annotation()
                    faults[row] = error.faults[0]
                filenames.append(filename)
                databases.add(database)
                sizes.extend(size)
                counts.append(len(objects))
                for name, box, place, difficult, truncated, shapes in objects:
                    kinds.append(names.setdefault(name, len(names)))
                    corners.extend(box)
                    places.append(place)
                    flags.append(difficult + 2 * truncated)
                    polygons += shapes
                    polygon_counts.append(len(shapes))
                advance(1)
        offsets = offsets_of(counts)

        def fault(number: int, cause: str) -> Fault:
            place = self.file_type.place.format(places[number])
            return Fault(paths[offsets.searchsorted(number, "right") - 1], cause, place)

        outlines = OutlineBuilder(fault)
        outlines.add(*values.joined_numbers(polygons), polygon_counts, {})
        return outlines.arrays() | {
            "filenames": values.pack(filenames),
            "sizes": np.array(sizes).reshape(-1, 2),
            "databases": values.pack(databases),
            "fault_rows": np.array(list(faults), np.int64),
            "fault_causes": values.pack(fault.cause for fault in faults.values()),
            "fault_places": values.pack(fault.place for fault in faults.values()),
            "offsets": offsets,
            "numbers": np.arange(len(kinds)),
            "corners": np.array(corners).reshape(len(kinds), -1 if kinds else 4),
            "difficult": np.array(flags) & 1 > 0,
            "truncated": np.array(flags) & 2 > 0,
            "places": np.array(places),
            "kinds": np.array(kinds),
            "names": values.pack(names),
        }


@dataclass
class SplitRows:
    """Some rows of `AnnotationFiles`, with the images among which theirs are."""

    parsed: AnnotationFiles
    rows: Integers
    images: FileIndex

    def __post_init__(self) -> None:
        arrays, rows = self.parsed.arrays, self.rows.tolist()
        causes, places = (values.unpack(arrays[name]) for name in ("fault_causes", "fault_places"))
        self.origins = [self.parsed.files.path(row) for row in rows]
        faulty = zip(arrays["fault_rows"].tolist(), causes, places, strict=True)
        known = {row: Fault(self.parsed.files.path(row), cause, at) for row, cause, at in faulty}
        if faults := [known[row] for row in rows if row in known]:
            raise FormatError.of(*faults)
        self.sizes: Integers = arrays["sizes"][self.rows]
        self.paths: list[str] = []
        self.missing: list[bool] = []
        filenames = values.unpack(arrays["filenames"])
        for row in rows:
            path = self._image(name := self.parsed.files.stems[row], filenames[row])
            self.paths.append(path or os.path.join(self.images.root, name + ".jpg"))
            self.missing.append(path is None)

    def _image(self, name: str, stated: str) -> str | None:
        """An image is named like its annotation file.

        The name stated in the file is often stale. It counts only if no image is named so, and if
        the one that it names has no annotation file of its own.
        """
        stated = values.with_slashes(stated).rpartition(os.sep)[2]
        path = self.images.find(name, stated)
        if path is None and listing.has_extension(name, EXTENSIONS):  # as in a.jpg.xml
            path = self.images.find(stem(name), os.path.basename(name))
        if path is None:
            other = os.path.join(os.path.dirname(name), stem(stated))
            path = None if other in self.parsed.files else self.images.find(other, stated)
        return path

    def column(self, name: str) -> Ragged:
        return Ragged(self.parsed.arrays[name], self.parsed.arrays["offsets"]).take(self.rows)

    def labels(self, classes: Sequence[str], skip_unknown: bool) -> Ragged:
        kinds = self.column("kinds")
        labels = labels_of(self.parsed.names, classes)[kinds.values]
        if not skip_unknown and (labels == UNKNOWN).any():
            first = labels.argmin()
            file = self.origins[kinds.owners[first]]
            place = self.parsed.file_type.place.format(self.column("places").values[first])
            if name := self.parsed.names[kinds.values[first]]:
                raise unknown_class(file, place, name, classes)
            remedy = "pass skip_unknown=True to leave such shapes out"
            raise FormatError.of(Fault(file, "a point or a line has no box", place), remedy=remedy)
        return Ragged(labels, kinds.offsets)


def files_under(root: str, extensions: tuple[str, ...] = EXTENSIONS) -> FileIndex:
    return FileIndex(root, listing.walk(root, extensions) if listing.isdir(root) else ())


def read_ids(path: str, files: FileIndex, encoding: str | None = None) -> list[tuple[int, str]]:
    """The line number and id of each image in a list.

    A class's list, such as `cat_val.txt`, has a flag after each id, and gives the images that show
    the class: those flagged 1, or 0 for difficult. `files` tells that from ids like "photo 1".
    """
    lines = [(n, values.with_slashes(line)) for n, line in values.text_lines(path, encoding)]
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
