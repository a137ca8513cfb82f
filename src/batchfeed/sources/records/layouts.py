"""What a sample of a set's Examples holds, and the layouts that `schema="auto"` finds in it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import rows_of
from batchfeed.core.executor import Executor
from batchfeed.sources.alignment import are_fractions
from batchfeed.sources.records import example, note
from batchfeed.sources.records.example import BYTES, FLOAT, INT64, KINDS, FeatureName, FeatureValues
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.index import Facts, RecordIndex

_RECORDS, _BYTES, _FEATURES = 4096, 32 << 20, 4096  # the most that a survey takes in
_IMAGES = ("image/encoded", "image", "image_raw", "img_raw")
_LABELS = ("image/class/label", "image/label", "label", "class")
_MASKS = ("image/segmentation/class/encoded",)
_TEXTS = {
    "text": ("image/class/text",),
    "synset": ("image/class/synset",),
    "filename": ("image/filename", "file_name", "filename"),
    "source_id": ("image/source_id",),
}
CORNERS = tuple(f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
_OBJECTS = {
    "labels": (("class/label", "bbox/label"), "int64"),
    "difficult": (("difficult",), "bool"),
    "crowd": (("is_crowd",), "bool"),
    "masks": (("mask",), None),
    "object.text": (("class/text",), "str"),
    "object.view": (("view",), "str"),
    "object.truncated": (("truncated",), "bool"),
    "object.group_of": (("group_of",), "bool"),
    "object.area": (("area",), "float32"),
    "object.weight": (("weight",), "float32"),
}
_CLIPS = {"video": "image/encoded", "flow": "FORWARD_FLOW/image/encoded"}
SIGNATURES = {
    "jpg": rb"\xff\xd8",
    "png": rb"\x89PNG",
    "gif": rb"GIF8",
    "bmp": rb"BM",
    "webp": rb"RIFF....WEBP",
    "tif": rb"II[*+]\0|MM\0[*+]",
    "avif": rb"....ftypavi[fs]",
    "heic": rb"....ftyp",
    "jp2": rb"....jP  |\xff\x4f",
    "pnm": rb"P[1-7]\s",
    "npy": rb"\x93NUMPY",
}


def file_type(data: bytes) -> str:
    """The usual extension of an image file that starts so, or "" if none does."""
    return next((name for name, start in SIGNATURES.items() if re.match(start, data, re.S)), "")


class SeenFeature(NamedTuple):
    """One feature, over the sampled records."""

    name: str
    is_list: bool
    kind: int  # the commonest
    single: bool  # whether each step that has a kind has one value
    total: int  # values
    first: int  # the first integer, or the length of the first bytes
    file_type: str  # of the first bytes
    fractions: bool  # whether it holds floats that are mostly no larger than fractions
    square: tuple[int, ...]  # the shape of its bytes, if they could be a square of pixels

    @property
    def type(self) -> str:
        return f"sequence of {KINDS[self.kind]}" if self.is_list else KINDS[self.kind]


def probe(index: RecordIndex) -> Facts:
    """The facts of a `Survey`, and the shards' note."""
    frames = index.sample(_RECORDS, _BYTES)
    names = example.names_in(frames)[:_FEATURES]
    columns, causes = example.parse(frames, names, Executor())
    notes = columns.pop(FeatureName(note.FEATURE), None)
    trouble = str(causes[0]) if 0 < len(causes) == len(frames) else ""
    return {
        "features": [_summary(name, values) for name, values in columns.items()],
        "note": note.summary(_notes(index)) if notes else {},
        "trouble": trouble if len(frames) else index.oversize(),
    }


def _notes(index: RecordIndex) -> Iterator[tuple[str, str, int | None]]:
    """What `note.summary` takes, from the first record of each file."""
    counts = np.diff(index.starts)
    damaged = {fault.file for fault in index.faults()}
    firsts = index.starts[:-1][counts > 0]
    for start in range(0, len(firsts), 64):
        records, frames = index.readable(firsts[start : start + 64])
        for file, text in zip(index.files_of(records), note_texts(frames), strict=True):
            path = index.shards.paths[file]
            samples = None if path in damaged else int(counts[file])
            yield path, text, samples


def note_texts(frames: _native.Blobs) -> list[str]:
    """The note in each of these records, or nothing."""
    name = FeatureName(note.FEATURE)
    texts = example.parse(frames, [name], Executor())[0][name].as_stored(False, BYTES)
    return [b"".join(text).decode(errors="replace") for text in rows_of(texts)]


def _summary(name: FeatureName, values: FeatureValues) -> SeenFeature:
    votes = np.bincount(values.kinds, minlength=len(KINDS))
    kind = int(votes[1:].argmax() + 1) if votes[1:].any() else 0
    first, extension = 0, ""
    if kind == BYTES and len(values.blobs):
        data = values.blobs[int((values.blobs.lengths() > 0).argmax())]
        first, extension = len(data), file_type(data)
    elif kind == INT64 and len(values.integers):
        first = int(values.integers[0])
    single = bool(kind and (values.counts[values.kinds > 0] == 1).all())
    fractions = kind == FLOAT and are_fractions(values.floats)
    is_bare = name.text in _IMAGES[1:] and not extension
    square = _square([values.blobs[i] for i in range(min(len(values.blobs), 64) * is_bare)])
    return SeenFeature(
        *name, kind, single, int(values.counts.sum()), first, extension, fractions, square
    )


def _square(images: list[bytes]) -> tuple[int, ...]:
    """The square that bare pixels fill, unless their content shows rows of another length.

    As many bytes may be floats, planes or a video frame: 640x360 pixels also fill 480x480.
    """
    size = len(images[0]) if images else 0
    shapes = [(side, side, n) for n in (1, 3) if (side := math.isqrt(size // n)) ** 2 * n == size]
    if not size or not shapes:
        return ()
    side, _, channels = shapes[0]
    values = np.frombuffer(b"".join(images)[: 1 << 19], np.uint8).astype(np.int16)

    def gap(apart: int) -> float:
        """The mean difference between bytes that lie so far apart."""
        return float(abs(values[apart:] - values[:-apart]).mean() + 1)

    def dip(row: int) -> float:
        return gap(row) / (gap(row - 12) + gap(row + 12))

    rows = [n for n in range(max(side // 2, 16), 8 * side) if size % n == 0 and side >= 16]
    if rows and (
        gap(4) < 0.85 * gap(channels) or min(map(dip, rows)) < 0.85 * dip(side * channels)
    ):
        return ()
    return shapes[0]


class Survey(dict[str, SeenFeature]):
    """The features that were seen, by name.

    A feature list that shares its name with a feature is called "lists/NAME".
    """

    def __init__(self, facts: Facts) -> None:
        found = [SeenFeature(*values) for values in facts["features"]]
        plain = {seen.name for seen in found if not seen.is_list}
        for seen in found:
            self["lists/" * (seen.is_list and seen.name in plain) + seen.name] = seen
        self.trouble: str = facts["trouble"]

    def stored_name(self, name: str) -> FeatureName:
        return (
            FeatureName(self[name].name, self[name].is_list) if name in self else FeatureName(name)
        )

    def first_of(self, *names: str, kind: int | None = None) -> str | None:
        """The first of these plain features that the records have."""
        known = (name for name in names if name in self and not self[name].is_list)
        return next((name for name in known if kind in (None, self[name].kind)), None)

    def __str__(self) -> str:
        if self.trouble:
            return f"no readable Example ({self.trouble})"
        return ", ".join(f"{name} ({seen.type})" for name, seen in self.items()) or "no features"


def known_layout(survey: Survey) -> dict[str, Feature] | None:
    """The fields of records like those of ImageNet, the Object Detection API, DeepLab or MNIST."""
    if clip := _clip(survey):
        return clip
    stored = survey.first_of(*_IMAGES, kind=BYTES)
    if stored is None or (image := _image(survey, stored)) is None:
        return None
    schema = {"image": image}
    if label := survey.first_of(*_LABELS, kind=INT64) or survey.first_of(*_LABELS, kind=FLOAT):
        schema["label"] = Feature(label)
    if mask := survey.first_of(*_MASKS, kind=BYTES):
        schema["mask"] = Feature(mask)
    if all(map(survey.first_of, CORNERS)):
        schema |= _objects(survey)
    for field, names in _TEXTS.items():
        if (name := survey.first_of(*names, kind=BYTES)) and survey[name].single:
            schema[field] = Feature(name, str, (), default="")
    return schema


def _clip(survey: Survey) -> dict[str, Feature]:
    """A SequenceExample with a file for each frame, as MediaPipe and DMVR write them."""
    schema = {
        field: Feature(name)
        for field, name in _CLIPS.items()
        if name in survey and survey[name].is_list and survey[name].kind == BYTES
    }
    if schema and (label := survey.first_of("clip/label/index", *_LABELS, kind=INT64)):
        schema["label"] = Feature(label)
    return schema


def _image(survey: Survey, name: str) -> Feature | None:
    """How a feature holds the image. Its bytes tell whether as a file or as bare pixels."""
    seen = survey[name]
    height = survey.first_of("height", "image/height", "rows", kind=INT64)
    width = survey.first_of("width", "image/width", "cols", kind=INT64)
    depth = survey.first_of("depth", "channels", "image/channels", kind=INT64)
    is_file = seen.file_type or name == "image/encoded"
    if height and width:
        pixels = survey[height].first * survey[width].first
        if pixels and depth and seen.first == pixels * survey[depth].first:
            return Feature(name) if is_file else Feature(name, "uint8", (height, width, depth))
        # Four bytes a pixel could as well be one float.
        if not (is_file or depth) and pixels and seen.first in (pixels, 3 * pixels):
            return Feature(name, "uint8", (height, width, -1))
    elif seen.square and not is_file:
        return Feature(name, "uint8", seen.square)
    return Feature(name) if is_file else None


def _objects(survey: Survey) -> dict[str, Feature]:
    far = survey[CORNERS[2]]
    schema = {"boxes": Feature(CORNERS, format="xyxy", normalized=far.fractions or not far.total)}
    for field, (endings, dtype) in _OBJECTS.items():
        name = survey.first_of(*(f"image/object/{ending}" for ending in endings))
        # Writers often leave the optional lists empty.
        if name and (survey[name].total or (field == "labels" and not survey[CORNERS[0]].total)):
            schema[field] = Feature(name, dtype, -1)
    return schema
