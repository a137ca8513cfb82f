"""How the fields of a sample are stored: as features of an Example, or as members of a tar.

Each encoder gives what to write and a form: the JSON value from which a reader gets the field
back. An empty list has no form of its own, and takes that of the other samples.
"""

from __future__ import annotations

import io
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.core.columns import numeric
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import BOXES, LABEL, LABELS, MASK, MASKS, default_kind
from batchfeed.core.types import Array, Sample
from batchfeed.sources.records import note
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.layouts import CORNERS, SIGNATURES, file_type

Stored = tuple[dict[str, Any], dict[str, Any]]  # what to write, and the form of each field

# The names under which TensorFlow's own tools look for these fields.
_FEATURES = {
    "image": "image/encoded",
    "label": "image/class/label",
    "filename": "image/filename",
    "text": "image/class/text",
    "synset": "image/class/synset",
    "source_id": "image/source_id",
    "mask": "image/segmentation/class/encoded",
    "masks": "image/object/mask",
    "labels": "image/object/class/label",
    "difficult": "image/object/difficult",
    "crowd": "image/object/is_crowd",
    "object.text": "image/object/class/text",
}
_SIDES = ("height", "width", "depth")  # the features that shape an image without a file


def _file_type(image: Encoded) -> str:
    if extension := file_type(image.data):
        return extension
    raise FormatError("its image is in no known format" if image.data else "its image is empty")


def _png(pixels: Array) -> bytes:
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(stream, "PNG")
    return stream.getvalue()


def _npy(array: Array) -> bytes:
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def _class_map(array: Array, rank: int) -> Array | None:
    """As the narrowest dtype that a PNG can hold, if any can."""
    if array.ndim != rank or array.dtype.kind not in "biu" or array.min(initial=0) < 0:
        return None
    largest = array.max(initial=0)
    return None if largest > 65535 else array.astype(np.uint8 if largest < 256 else np.uint16)


def _json(name: str, value: Any) -> str:
    def plain(item: Any) -> Any:
        if not isinstance(item, (np.ndarray, np.generic)):
            raise FormatError(f"its {name!r} holds a {type(item).__name__}, which cannot be stored")
        return item.tolist()

    return json.dumps(value, default=plain)


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not value


def as_features(sample: Sample) -> Stored:
    features: dict[str, Any] = {}
    forms: dict[str, Any] = {}
    is_raw = not isinstance(sample.get("image"), (Encoded, type(None)))
    for name, value in sample.items():
        stored = f"field/{name}" if is_raw and name in _SIDES else _FEATURES.get(name, name)
        own, feature = _features_of(name, stored, value)
        if taken := features.keys() & own.keys():
            raise FormatError(f"two of its fields would be stored as {min(taken)!r}")
        features |= own
        forms[name] = feature and feature.as_json()
    return _for_other_tools(sample) | features, forms


def _features_of(name: str, stored: str, value: Any) -> tuple[dict[str, Any], Feature | None]:
    if isinstance(value, Encoded):
        return {stored: value.data}, Feature(stored)
    if _is_empty_list(value):
        return {stored: []}, None
    for text in (str, bytes):
        if isinstance(value, text):
            return {stored: value}, Feature(stored, text, ())
        if isinstance(value, (list, tuple)) and all(isinstance(item, text) for item in value):
            return {stored: value}, Feature(stored, text, -1)
    if (array := numeric(value)) is None:
        return {stored: _json(name, value)}, Feature(stored, str, ())

    kind, dtype = default_kind(name), array.dtype.newbyteorder("<")
    if kind == BOXES:
        return {stored: array.astype(np.float32)}, Feature(stored, shape=(-1, 4))
    if kind == MASK and (classes := _class_map(array, 2)) is not None:
        return {stored: _png(classes)}, Feature(stored)
    if kind == MASKS and (classes := _class_map(array, 3)) is not None:
        return {stored: list(map(_png, classes))}, Feature(stored)
    if kind in (LABEL, LABELS) and dtype.kind in "iu":
        array, dtype = array.astype(np.int64), np.dtype(np.int64)
    is_listed = dtype == np.float32 or (dtype.kind in "biu" and dtype != np.uint64)
    if array.ndim < 2 and is_listed:
        return {stored: array}, Feature(stored, dtype, (-1,) * array.ndim)
    data = array.astype(dtype).tobytes()
    if array.ndim < 2:
        return {stored: data}, Feature(stored, dtype, (-1,) * array.ndim)
    if name == "image" and array.ndim == 3:
        sides = dict(zip(_SIDES, array.shape, strict=True))
        return {"image_raw": data, **sides}, Feature("image_raw", dtype, tuple(sides))
    shape = f"{name}/shape"
    stored = stored if name in _SIDES else name
    return {stored: data, shape: array.shape}, Feature(stored, dtype, shape)


def _for_other_tools(sample: Sample) -> dict[str, Any]:
    """The image's size and format, and boxes as fractions, as the Object Detection API has them."""
    if not isinstance(image := sample.get("image"), Encoded):
        return {}
    format = _file_type(image).replace("jpg", "jpeg")
    try:
        height, width = EncodedColumn.of(image).sizes(Executor())[0].tolist()
    except RowFaults as faults:
        raise faults.causes[0] from None
    features = {"image/height": height, "image/width": width, "image/format": format}
    if (boxes := numeric(sample.get("boxes"))) is not None:
        fractions = boxes.reshape(-1, 4) / np.array([width, height, width, height])
        features |= dict(zip(CORNERS, fractions.T, strict=True))
    return features


def as_members(sample: Sample) -> Stored:
    members: dict[str, Any] = {}
    forms: dict[str, Any] = {}
    for name, value in sample.items():
        ending, data = _member_of(name, value)
        is_bare = ending == name or (name, ending) == ("label", "cls")
        is_bare |= name == "image" and ending in SIGNATURES and ending != "npy"
        stem = "" if is_bare else re.sub(r"[^a-z0-9_.-]", "_", name.lower()) + "."
        if stem + ending in members:
            raise FormatError(f"two of its fields would be stored as .{stem}{ending}")
        members[stem + ending] = data
        # Pictures may differ in format.
        is_picture = ending in SIGNATURES and ending != "npy"
        forms[name] = stem + ("png" if is_picture else ending)
    return members, forms


def _member_of(name: str, value: Any) -> tuple[str, bytes | str | int]:
    if isinstance(value, Encoded):
        return _file_type(value), value.data
    if isinstance(value, (str, bytes)):
        return "txt" if isinstance(value, str) else "bin", value
    if isinstance(value, (list, tuple)) or (array := numeric(value)) is None:
        return "json", _json(name, value)
    if name == "label" and array.ndim == 0 and array.dtype.kind in "iu":
        return "cls", int(array)
    if default_kind(name) == MASK and (classes := _class_map(array, 2)) is not None:
        return "png", _png(classes)
    if name == "image" and array.dtype == np.uint8 and array.shape[2:] in ((1,), (3,), (4,)):
        return "png", _png(array)
    return "npy", _npy(array)


def decoding_note(samples: list[Sample]) -> note.Note:
    """The decoding options with which the pictures of these samples read back as they are."""
    modes = {}
    for name, value in samples[0].items():
        if isinstance(value, Encoded):
            own = (one[name].decoding for one in samples if isinstance(one.get(name), Encoded))
            modes[name] = max(own, key=lambda decoding: decoding.bits).full_mode
        elif default_kind(name).class_map:
            modes[name] = "index"
        elif name == "image" and np.shape(value)[2:] != (3,):
            modes[name] = "unchanged"
    files = [value for sample in samples for value in sample.values() if isinstance(value, Encoded)]
    exif = not files or any(file.decoding.exif for file in files)
    return {"mode": modes.pop("image", "rgb"), "exif": exif, "modes": modes}


def as_shown(file: Encoded, decoding: Decoding, keeps_unturned: bool) -> Encoded:
    """The file, if `decoding` gives the pixels that it shows now; else those pixels, losslessly.

    `keeps_unturned` says that the reader will learn whether a quarter turn was left out.
    """
    decoding = replace(decoding, max_pixels=file.decoding.max_pixels)
    if file.decoding == decoding:
        return file
    pixels, again = np.asarray(file), EncodedColumn(_native.Blobs([file.data]), decoding)
    if keeps_unturned:
        again = again.fitting(np.array([pixels.shape[:2]]), Executor())
    with suppress(FormatError):
        if np.array_equal(again[0], pixels):
            return again[0]
    fits_png = pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels[0, 0].size == 1)
    return EncodedColumn(_native.Blobs([(_png if fits_png else _npy)(pixels)]), decoding)[0]
