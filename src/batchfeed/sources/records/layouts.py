"""The layouts of Examples that `schema="auto"` knows."""

from __future__ import annotations

import math

from batchfeed.formats.example import BYTES, FLOAT, INT64
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.survey import Survey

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
_SIGNATURES = ("\xff\xd8\xff", "\x89PNG", "GIF8", "RIFF", "II*\0", "MM\0*", "BM")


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
    """Any of the names may hold a file or bare pixels, so the bytes decide."""
    seen = survey[name]
    height = survey.first_of("height", "image/height", "rows", kind=INT64)
    width = survey.first_of("width", "image/width", "cols", kind=INT64)
    depth = survey.first_of("depth", "channels", "image/channels", kind=INT64)
    is_file = seen.head.startswith(_SIGNATURES) or name == "image/encoded"
    if height and width:
        pixels = survey[height].first * survey[width].first
        if pixels and depth and seen.first == pixels * survey[depth].first:
            return Feature(name) if is_file else Feature(name, "uint8", (height, width, depth))
        # Four bytes a pixel could as well be one float.
        if not (is_file or depth) and pixels and seen.first in (pixels, 3 * pixels):
            return Feature(name, "uint8", (height, width, -1))
    elif not is_file:
        for channels in (1, 3):
            side = math.isqrt(seen.first // channels)
            if side and side * side * channels == seen.first:
                return Feature(name, "uint8", (side, side, channels))
    return Feature(name) if is_file else None


def _objects(survey: Survey) -> dict[str, Feature]:
    schema = {"boxes": Feature(CORNERS, format="xyxy", normalized=True)}
    for field, (endings, dtype) in _OBJECTS.items():
        name = survey.first_of(*(f"image/object/{ending}" for ending in endings))
        # Writers often leave the optional lists empty.
        if name and (survey[name].total or (field == "labels" and not survey[CORNERS[0]].total)):
            schema[field] = Feature(name, dtype, -1)
    return schema
