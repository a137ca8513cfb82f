"""Annotations as flat arrays: the form in which they are cached, checked and given labels."""

from __future__ import annotations

import json
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.classes import UNKNOWN, labels_of
from batchfeed.sources.names import some


class LabelledObject(NamedTuple):
    name: str
    box: Sequence[float]  # as written; usually xmin, ymin, xmax, ymax
    difficult: bool = False
    truncated: bool = False
    crowd: bool = False
    shapes: Sequence[Sequence[float]] = ()  # the coordinates of each polygon, or of its keypoints


class Annotation(NamedTuple):
    """What a file says about one image."""

    objects: list[LabelledObject]
    places: list[int]  # of each object in the file, such as its line
    filename: str = ""
    size: tuple[int, int] = (0, 0)
    database: str = ""  # the data set that it says it belongs to
    faults: Sequence[Fault] = ()  # of a file that could not be parsed


def flattened(annotations: Iterable[Annotation]) -> dict[str, Array]:
    """The arrays of `Parsed`. Only one annotation at a time is held as Python objects."""
    filenames, databases, faults, classes = [], set(), list[Fault](), dict[str, int]()
    sizes, counts, places, kinds, shape_counts, shape_lengths = (array("q") for _ in range(6))
    boxes, coordinates, flags = array("d"), array("d"), bytearray()
    for one in annotations:
        filenames.append(one.filename)
        databases.add(one.database)
        faults += one.faults
        sizes.extend(one.size)
        counts.append(len(one.objects))
        places.extend(one.places)
        for name, box, difficult, truncated, crowd, shapes in one.objects:
            kinds.append(classes.setdefault(name, len(classes)))
            boxes.extend(box)
            flags.append(difficult + 2 * truncated + 4 * crowd)
            shape_counts.append(len(shapes))
            for shape in shapes:
                coordinates.extend(shape)
                shape_lengths.append(len(shape))
    return {
        "filenames": values.pack(filenames),
        "databases": values.pack(databases),
        "faults": values.pack(map(json.dumps, faults)),
        "classes": values.pack(classes),
        "sizes": np.array(sizes).reshape(-1, 2),
        "offsets": offsets_of(counts),
        "numbers": np.arange(len(kinds)),
        "places": np.array(places),
        "kinds": np.array(kinds),
        "boxes": np.array(boxes).reshape(-1, 4),
        "difficult": np.array(flags) & 1 > 0,
        "truncated": np.array(flags) & 2 > 0,
        "crowd": np.array(flags) & 4 > 0,
        "shape_counts": np.array(shape_counts),
        "shape_lengths": np.array(shape_lengths),
        "coordinates": np.array(coordinates),
    }


@dataclass
class Parsed:
    """The annotations of some images.

    Attributes:
        arrays: `sizes` and `filenames` have a row for each image. Others have one for each object,
            and are cut by `offsets`: among them `places`, and `kinds`, which index `classes`.
        origins: The annotation file of each image.
        place: Words an object's place in its file, as "line {}" does.
        rows: Those images of `arrays` that are meant, if not all.
    """

    arrays: Mapping[str, Array]
    origins: Sequence[str]
    place: str
    rows: Integers | None = None

    @cached_property
    def classes(self) -> list[str]:
        return values.unpack(self.arrays["classes"])

    def take(self, rows: Integers) -> Parsed:
        """Some of the images. A file that could not be parsed fails only the splits that use it."""
        origins = [self.origins[row] for row in rows.tolist()]
        known = (Fault(*json.loads(text)) for text in values.unpack(self.arrays["faults"]))
        used = set(origins)
        if faults := [fault for fault in known if fault.file in used]:
            raise FormatError.of(*faults)
        return replace(self, origins=origins, rows=rows)

    def __getitem__(self, name: str) -> Ragged:
        """One of the arrays that have a row for each object."""
        whole = Ragged(self.arrays[name], self.arrays["offsets"])
        return whole if self.rows is None else whole.take(self.rows)

    @cached_property
    def _places(self) -> Ragged:
        return self["places"]

    def fault(self, number: int, cause: str, kind: str = "unreadable") -> Fault:
        """A fault at the file and the place of an object."""
        origin = self.origins[int(self._places.offsets.searchsorted(number, "right")) - 1]
        return Fault(origin, cause, self.place.format(self._places.values[number]), kind)

    def refuse(self, bad: Flags, cause: Callable[[int], str], remedy: str = "") -> None:
        """Raise if any object is marked `bad`. `cause` is given its number."""
        if faults := [self.fault(n, cause(n), "label") for n in np.flatnonzero(bad).tolist()]:
            raise FormatError.of(*faults, remedy=remedy)

    def labels(self, classes: Sequence[str], skip_unknown: bool) -> Ragged:
        """Each object's place in `classes`. Other classes are an error, or else UNKNOWN."""
        kinds, known = self["kinds"], some(classes, 20)
        labels = labels_of(self.classes, classes)[kinds.values]
        if not skip_unknown:
            self.refuse(
                labels == UNKNOWN,
                lambda n: f"the class {self.classes[kinds.values[n]]!r} is not one of {known}",
                "name it in `classes`, or pass skip_unknown=True to leave such objects out",
            )
        return Ragged(labels, kinds.offsets)
