"""A folder of VOC's XML files, parsed once and cached, and the images that they describe."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core import limits
from batchfeed.core.columns import Column, Columns, Ragged, concat
from batchfeed.core.errors import FormatError, warn
from batchfeed.core.types import Integers
from batchfeed.formats import values, voc
from batchfeed.sources.annotated import naming
from batchfeed.sources.annotated.boxes import SKIPPED
from batchfeed.sources.annotated.finding import Stems, stem
from batchfeed.sources.annotated.measuring import versions
from batchfeed.storage import listing
from batchfeed.storage.derived import derived


def listed_rows(path: str, files: Stems, what: str = "annotation") -> Integers:
    """The places among `files` of the ids in the list at `path`."""
    rows = []
    for line, name in voc.read_ids(path, files.__contains__):
        forms = (name, stem(name), stem(os.path.basename(name)))
        if (row := files.row(next((form for form in forms if form in files), name))) is None:
            reason = f"{path}, line {line}: {name!r} has no {what} in the folder"
            raise listing.not_found(reason, files.root)
        rows.append(row)
    if not rows:
        raise FormatError(f"{path} lists no images")
    if len(repeated := np.flatnonzero(np.bincount(rows) > 1)):
        example = files.stems[repeated[0]]
        warn(f"{path} lists {len(repeated)} images, such as {example!r}, more than once")
    return np.array(rows, np.int64)


class XmlFiles:
    """All splits share one parse, so that they also share the classes found in it."""

    def __init__(self, files: Stems) -> None:
        self.files = files
        paths = [files.path(row) for row in range(len(files.names))]
        version = [files.names, versions(paths), limits.nesting().most]  # errors are cached too
        self.arrays = derived("voc-1", files.root, version, lambda: voc.read_annotations(paths))
        self.names = values.unpack(self.arrays["names"])


@dataclass
class Selection:
    """Some of a folder's XML files, with the images among which theirs are."""

    xml: XmlFiles
    rows: Integers
    images: Stems

    def __post_init__(self) -> None:
        errors = values.unpack(self.xml.arrays["errors"])
        if found := [errors[row] for row in self.rows.tolist() if errors[row]]:
            others = f" (and {len(found) - 1} more files are faulty)" * (len(found) > 1)
            raise FormatError(found[0] + others)

    @property
    def origins(self) -> list[str]:
        return [self.xml.files.path(row) for row in self.rows.tolist()]

    @property
    def sizes(self) -> Integers:
        return np.asarray(self.xml.arrays["sizes"][self.rows])

    def image_paths(self) -> tuple[list[str], list[bool]]:
        """Each image's path, and whether it is missing.

        An image is named like its XML file. `<filename>` is often stale, so it only counts if no
        image is, and if the one that it names has no XML file of its own.
        """
        filenames, files = values.unpack(self.xml.arrays["filenames"]), self.xml.files
        paths, missing = [], []
        for row in self.rows.tolist():
            name, stated = files.stems[row], os.path.basename(values.with_slashes(filenames[row]))
            other = os.path.join(os.path.dirname(name), stem(stated))
            path = self.images.find(name, stated)
            if path is None and listing.has_extension(name, EXTENSIONS):  # as in a.jpg.xml
                path = self.images.find(stem(name), os.path.basename(name))
            if path is None and other not in files:
                path = self.images.find(other, stated)
            paths.append(path or os.path.join(self.images.root, name + ".jpg"))
            missing.append(path is None)
        return paths, missing

    def column(self, name: str) -> Ragged:
        return Ragged(self.xml.arrays[name], self.xml.arrays["offsets"]).take(self.rows)

    def labels(self, classes: Sequence[str], skip_unknown: bool) -> Ragged:
        kinds = self.column("kinds")
        labels = naming.labels_of(self.xml.names, classes)[kinds.values]
        if not skip_unknown and len(unknown := np.flatnonzero(labels == SKIPPED)):
            first = unknown[0]
            place = (
                f"{self.origins[kinds.owners[first]]}, line {self.column('lines').values[first]}"
            )
            raise naming.unknown_class(place, self.xml.names[kinds.values[first]], classes)
        return Ragged(labels, kinds.offsets)


def object_columns(parts: Sequence[Selection], labels: Column, first_pixel: int) -> Columns:
    """The fields of the objects. With `first_pixel` 1, corners name pixels that are in the box."""

    def joined(name: str) -> Column:
        return concat([part.column(name) for part in parts])

    corners = joined("corners")
    assert isinstance(corners, Ragged)
    return {
        "boxes": Ragged(corners.values - [first_pixel, first_pixel, 0, 0], corners.offsets),
        "labels": labels,
        "difficult": joined("difficult"),
        "object.truncated": joined("truncated"),
    }


def warn_of_unannotated(images: Stems, used: Sequence[str]) -> None:
    taken = set(used)
    if left := [path for path in map(images.path, range(len(images.names))) if path not in taken]:
        warn(f"{len(left)} images have no annotation file and are left out, such as {left[0]}")
