"""Kinds of field: how each moves under geometry, and how it is padded and batched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from batchfeed.core import checks

IGNORE = 255  # the class of mask pixels that show nothing

KeypointPairs: TypeAlias = Sequence[tuple[int, int]]


class Motion(Enum):
    """What a geometric op does to a field."""

    NONE = auto()
    BLENDED = auto()  # pixels, resampled with the op's filter
    NEAREST = auto()  # pixels that are classes, and so are never blended
    VECTORS = auto()  # pixels that are displacements, which turn and scale too
    COORDINATES = auto()  # boxes, keypoints and polygons; see objects.py


@dataclass(frozen=True, eq=False)
class Kind:
    """What ops and batching need to know about a field. Kinds of one name are equal.

    Attributes:
        name: How users spell it, in `kinds=` and in the names of fields.
        motion: What geometry does to it.
        coloured: Whether colour ops and `Normalize` change it.
        framed: Whether its pictures have a leading axis, of frames or of objects.
        holes: Whether 0 and NaN mean "unknown" in one channel, and must not be blended.
        mode: How its files are decoded, if not as photos.
        per_box: Whether it has one row for each box, which is dropped with the box.
        ragged: Whether its length differs from sample to sample.
        measure: Whether the loader computes it, as it does `image_size` and `transform`.
        padding: The value that fills it up in a batch.
        classes: The NumPy dtype kinds, such as "iu", that hold class numbers and become int64.
        dtype: Its usual dtype.
        empty: For a list of annotations, the shape of one that has none.
    """

    name: str
    motion: Motion = Motion.NONE
    coloured: bool = False
    framed: bool = False
    holes: bool = False
    mode: str | None = None
    per_box: bool = False
    ragged: bool = False
    measure: bool = False
    padding: float = 0
    classes: str = ""
    dtype: str = "float32"
    empty: tuple[int, ...] | None = None

    @cached_property
    def picture(self) -> bool:
        """Whether it is made of pixels."""
        return self.motion not in (Motion.NONE, Motion.COORDINATES)

    @cached_property
    def class_map(self) -> bool:
        return self.motion is Motion.NEAREST

    @cached_property
    def coordinates(self) -> bool:
        return self.motion is Motion.COORDINATES

    @property
    def spatial(self) -> bool:
        """Whether geometry changes it, so that each view needs a copy of its own."""
        return self.picture or self.ragged or self.measure

    def batch_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The dtype in a batch of values that are stored as `dtype`."""
        if self.coordinates:
            return np.dtype(np.float32)
        if dtype.kind in self.classes:
            return np.dtype(np.int64)
        return dtype if dtype.isnative else dtype.newbyteorder("=")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kind) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


_BY_NAME: dict[str, Kind] = {}


def _kind(name: str, motion: Motion = Motion.NONE, **traits: Any) -> Kind:
    _BY_NAME[name] = Kind(name, motion, **traits)
    return _BY_NAME[name]


def _per_box(name: str, motion: Motion = Motion.NONE, **traits: Any) -> Kind:
    return _kind(name, motion, per_box=True, ragged=True, **traits)


IMAGE = _kind("image", Motion.BLENDED, coloured=True, dtype="uint8")
VIDEO = _kind("video", Motion.BLENDED, coloured=True, framed=True, dtype="uint8")
MASK = _kind("mask", Motion.NEAREST, mode="index", padding=IGNORE, classes="iub", dtype="uint8")
TARGET = _kind("target", Motion.BLENDED, holes=True, mode="unchanged")
FLOW = _kind("flow", Motion.VECTORS, framed=True)
LABEL = _kind("label", classes="iu", dtype="int64")
BOXES = _per_box("boxes", Motion.COORDINATES, padding=-1, empty=(0, 4))
ROTATED_BOXES = _per_box("rotated_boxes", Motion.COORDINATES, padding=-1, empty=(0, 5))
POLYGONS = _per_box("polygons", Motion.COORDINATES, padding=np.nan, empty=(0, 0, 2))
KEYPOINTS = _per_box("keypoints", Motion.COORDINATES, empty=(0, 0, 3))
MASKS = _per_box("masks", Motion.NEAREST, framed=True, dtype="uint8")
LABELS = _per_box("labels", padding=-1, classes="iu", dtype="int64", empty=(0,))
DIFFICULT = _per_box("difficult", dtype="bool")
CROWD = _per_box("crowd", dtype="bool")
OBJECT = _per_box("object")
RELATIONS = _kind("relations", ragged=True, padding=-1, classes="iu", dtype="int64", empty=(0, 3))
KEY = _kind("key")
PLAIN = _kind("plain")
_DECLARABLE = tuple(_BY_NAME)

# Kinds of the fields that the library adds.
FRAME_INDEX = _kind("frame_index")
FRAME_VALID = _kind("frame_valid")
ORIGINAL_SIZE = _kind("original_size", measure=True)
IMAGE_SIZE = _kind("image_size", measure=True)
TRANSFORM = _kind("transform", measure=True)

COLOURED = frozenset(kind for kind in _BY_NAME.values() if kind.coloured)
RAGGED = frozenset(kind for kind in _BY_NAME.values() if kind.ragged)
MEASURES = frozenset(kind for kind in _BY_NAME.values() if kind.measure)
SPATIAL = frozenset(kind for kind in _BY_NAME.values() if kind.spatial)

# The names of the fields that the loader adds when `keys` asks for them.
EXTRAS = frozenset({"index", "valid", *(kind.name for kind in MEASURES)})


@lru_cache(maxsize=1024)
def default_kind(name: str) -> Kind:
    """The kind that the part of a field's name before its first dot spells, or PLAIN."""
    return _BY_NAME.get(name.partition(".")[0], PLAIN)


@dataclass(frozen=True)
class Kinds:
    """The kind of every field: `kinds[name]`.

    What holds for `depth` holds for `depth.left` too. Names that are in neither mapping have their
    `default_kind`.

    Attributes:
        declared: The names of kinds by field, as the user or the source gave them.
        keypoint_pairs: The keypoints that a mirror exchanges, or None if that is not known.
        inferred: Kinds that the values at hand have shown, such as a `label` that is a mask.
        ignore: The value of mask pixels that show nothing.
    """

    declared: Mapping[str, str] = field(default_factory=dict)
    keypoint_pairs: KeypointPairs | None = None
    inferred: Mapping[str, Kind] = field(default_factory=dict)
    ignore: int = IGNORE

    @classmethod
    def of(cls, source: Any = None, declared: Mapping[str, str] | None = None) -> Kinds:
        """The kinds that `source.kinds` declares, overruled by `declared`."""
        own = _checked("the source's kinds", getattr(source, "kinds", None))
        return cls(own | _checked("kinds", declared), getattr(source, "keypoint_pairs", None))

    def __getitem__(self, name: str) -> Kind:
        if not (self.declared or self.inferred):
            return default_kind(name)
        stem = name
        while stem:
            if stem in self.inferred:
                return self.inferred[stem]
            if stem in self.declared:
                return _BY_NAME[self.declared[stem]]
            stem = stem.rpartition(".")[0]
        return default_kind(name)

    def stated(self, name: str) -> Kind:
        """A field's kind by declaration or by name, whatever its values have shown."""
        return replace(self, inferred={})[name] if self.inferred else self[name]

    def inferring(self, name: str, kind: Kind) -> Kinds:
        return self if self[name] is kind else replace(self, inferred={**self.inferred, name: kind})

    def padding(self, name: str) -> float:
        kind = self[name]
        return self.ignore if kind == MASK else kind.padding

    def is_declared(self, name: str) -> bool:
        return any(name == stem or name.startswith(f"{stem}.") for stem in self.declared)

    def main(self, kind: Kind, names: Iterable[str]) -> str | None:
        """The main field of a kind among `names`: "boxes" for BOXES, or else the first declared."""
        present = set(names)
        leaders = (kind.name, *self.declared, *self.inferred)
        return next((name for name in leaders if name in present and self[name] == kind), None)

    def lead(self, pictures: Iterable[str]) -> str | None:
        """The field among `pictures` that sets the sample's size: the image, if there is one."""
        return min(pictures, key=lambda n: (not self[n].coloured, n != "image"), default=None)

    def names_for(self, kinds: Iterable[Kind | str]) -> frozenset[str]:
        """The names of the fields to read from a source, to get all that have these `kinds`."""
        wanted = set(map(str, kinds))
        return frozenset(wanted | {name for name, kind in self.declared.items() if kind in wanted})


BY_NAME = Kinds()  # where nothing is declared


def _checked(option: str, declared: Any) -> dict[str, str]:
    if declared is None:
        return {}
    if not isinstance(declared, Mapping) or not all(isinstance(name, str) for name in declared):
        raise TypeError(f"{option} must be a dict like {{'depth': 'target'}}, not {declared!r}")
    return {n: checks.choice(f"{option}[{n!r}]", kind, _DECLARABLE) for n, kind in declared.items()}
