"""Fields that are more than their names say: masks called `label`, and undeclared annotations."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAP_MODES
from batchfeed.codecs.encoded import Encoded
from batchfeed.core.columns import Column, Packed, numeric
from batchfeed.core.errors import RowFaults
from batchfeed.core.kinds import FLOW, LABEL, MASK, MASKS, OBJECT, PLAIN, TARGET, Kind, Kinds
from batchfeed.core.polygons import PolygonMasks
from batchfeed.core.program import Program
from batchfeed.core.tensors import is_torch
from batchfeed.core.tracks import Track
from batchfeed.core.types import Integers
from batchfeed.sources.samples import is_pillow

# The last word of a name, and the kind that it suggests.
_WORDS = {
    "boxes": r"b?box(es)?|bndbox|rois?|rects?|xyxy|xywh|cxcywh",
    "keypoints": r"(key)?points?|k?pts|kps|landmarks?|joints|corners|polylines?|vertices"
    r"|cent(er|re|roid)s?|coord(inate)?s",
    "polygons": r"polys?|polygons?|contours?|quads?",
    "rotated_boxes": r"obbs?|rbox(es)?|xywhr|cxcywhr",
    "mask": r"segs?|segmentations?|masks?|(seg|label|tri)maps?",
    "target": r"depths?|disparity|heatmaps?|normals|flow",
}
_SUGGESTIONS = {kind: re.compile(words) for kind, words in _WORDS.items()}
_CORNER = re.compile(r"(.*[\W_])?[xy]_?(min|max)s?", re.IGNORECASE)
_SUFFIXES = {"xy", "yx", "xyv", "d", "map", "maps", "gt", "px", "list", "left", "right"}
# No op moves a column of these kinds. A map is a column if it could not be opened as a picture.
_UNMOVED = {PLAIN, LABEL, OBJECT, MASK, MASKS, TARGET, FLOW}
_ROWS_SEEN = 4  # of each step
_SMALLEST_MAP = 16  # a smaller array is not taken for a map at another resolution
_MOST_COLOURS = 24  # on some lines of one mask
_FORMS = {
    "boxes": " (which takes (N, 4): x1, y1, x2, y2)",
    "keypoints": " (which takes (N, K, 3): x, y, visibility)",
    "polygons": " (which takes each object's vertices: (N, V, 2), or a list)",
    "rotated_boxes": " (which takes (N, 5): centre x, centre y, width, height, degrees)",
    "mask": " (classes, never blended; 'target' is for values, such as depth)",
    "target": " (values, such as depth; 'mask' is for classes)",
}


def kind_by_shape(name: str, column: Column, kinds: Kinds, sizes: Sequence[Integers]) -> Kind:
    """A field's kind, given the `sizes` of the images beside it.

    A `label` as large as its image is a mask or a target. A map may have its channels first.
    """
    kind = kinds[name]
    may_be_map = kind == LABEL and not kinds.is_declared(name)
    if not (may_be_map or name in kinds.inferred or (kind.picture and not kind.framed)):
        return kind
    if isinstance(column, Packed) and not may_be_map:
        return kind
    if isinstance(first := column[0], Encoded):
        return MASK if may_be_map and first.decoding.mode in MAP_MODES else kind
    if getattr(first, "ndim", 0) not in (2, 3):
        return kinds.stated(name)
    for row, size in ((r, tuple(size[r])) for r in range(len(column)) for size in sizes):
        shape = getattr(column[row], "shape", ())
        framed = shape[:2] != size
        if shape[framed : framed + 2] == size:
            kind = _kind_of_map(column[row], framed) if may_be_map else kind
            return replace(kind, framed=True) if framed and kind.picture else kind
    return kind


def _kind_of_map(pixels: Any, framed: bool) -> Kind:
    if pixels.dtype == np.uint16:  # as likely depth as classes
        return LABEL
    channels = 1 if pixels.ndim == 2 else pixels.shape[0 if framed else 2]
    is_photo = channels == 3 and pixels.dtype == np.uint8
    return MASK if pixels.dtype.kind in "biu" and not is_photo else TARGET


def check_all_follow(program: Program, mover: Any, keys: Collection[str] | None) -> None:
    """Refuse a field that looks tied to the image's geometry, but that `mover` would not move."""
    for name, track in program.tracks.items():
        if name in program.kinds.inferred and program.kinds.stated(name) == LABEL:
            _check_not_painted(name, track)
    for name, column in program.columns.items():
        kind = program.kinds[name]
        if (
            kind not in _UNMOVED
            or program.kinds.is_declared(name)
            or isinstance(column, PolygonMasks)
        ):
            continue
        if keys is not None and not any(key == name or key.startswith(f"{name}.") for key in keys):
            continue
        if isinstance(column[0], (str, int, float, np.generic)) and not _CORNER.fullmatch(name):
            continue
        sizes = program.sizes_if_known()
        for row in range(min(len(column), _ROWS_SEEN) if isinstance(column, list) else 1):
            size = () if sizes is None else tuple(sizes[row].tolist())
            if found := _finding(name, column[row], size, kind == LABEL):
                raise ValueError(_advice(name, kind, mover, *found))


def _check_not_painted(name: str, track: Track) -> None:
    """A label in a few flat colours is more likely a mask than the photo that it was taken for."""
    if track.kind != TARGET or track.decoded is None or track.decoded[0].dtype != np.uint8:
        return
    pixels = np.moveaxis(track.decoded[0], 0, -1) if track.kind.framed else track.decoded[0]
    lines = pixels[:: -(-len(pixels) // 16)]
    edges = (lines[:, 1:] != lines[:, :-1]).any(axis=2)
    if 0 < edges.mean() < 0.25 and len(np.unique(lines[:, 1:][edges], axis=0)) <= _MOST_COLOURS:
        raise ValueError(
            f"{name!r} is drawn in a few flat colours, so it may be a mask, which must not be "
            f"blended. Declare it, with kinds={{{name!r}: 'mask'}}, or as 'target' for a picture"
        )


def _finding(
    name: str, value: Any, size: tuple[int, ...], is_label: bool = False
) -> tuple[str, str | None] | None:
    """If a value seems tied to the image: why, and its likely kind (None for a dict)."""
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Mapping):
        value = value[0]
    if isinstance(value, Mapping):
        inner = (key for key, item in value.items() if _finding(str(key), item, size))
        key = next(inner, None)
        return None if key is None else (f"holds {key!r}", None)
    suggested = _suggested_kind(name)
    if isinstance(value, Encoded) or is_pillow(value):
        return "is a picture", suggested or "target"
    if _CORNER.fullmatch(name):
        return "is named like the side of a box", "boxes"
    array = numeric(value)
    if array is None:  # such as polygons that differ in length
        is_nested = isinstance(value, (list, tuple)) and not isinstance(value[0], str)
        return ("is named like annotations", suggested) if suggested and is_nested else None
    if _covers(array.shape, size):
        return "is as large as the image", suggested or ("target", "mask")[array.dtype.kind != "f"]
    if suggested and array.ndim >= (2 if suggested in ("mask", "target") else 1):
        return "is named like annotations", suggested
    if is_label and array.ndim >= 2:
        kind = {2: "keypoints", 3: "keypoints", 4: "boxes", 5: "boxes"}.get(array.shape[-1])
        if kind or not size or min(array.shape[-2:]) >= _SMALLEST_MAP:
            return "is an array, and no class", kind or "mask"
    return None


@lru_cache(maxsize=256)
def _suggested_kind(name: str) -> str | None:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    last = next((word for word in reversed(words) if word not in _SUFFIXES), "")
    return next((kind for kind, regex in _SUGGESTIONS.items() if regex.fullmatch(last)), None)


def _covers(shape: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Whether two neighbouring axes have the image's size, or a multiple or fraction of it."""
    for sides in pairwise(shape):
        if sides == size:
            return True
        if size and min(sides) >= _SMALLEST_MAP:
            small, large = sorted([sides, size])
            factor = large[0] // small[0]
            if factor <= 8 and large == (small[0] * factor, small[1] * factor):
                return True
    return False


def _advice(name: str, own: Kind, mover: Any, reason: str, kind: str | None) -> str:
    op = mover.describe() if hasattr(mover, "describe") else mover.title
    still = OBJECT.name if own == OBJECT else PLAIN.name
    if kind is None:
        remedy = (
            "give each annotation a field of its own, as in {'image': ..., 'boxes': ..., "
            "'labels': ...}"
        )
    else:
        remedy = f"declare it, with kinds={{{name!r}: {kind!r}}}{_FORMS[kind]}"
    return (
        f"{name!r} {reason}, but {op} would move the image and leave it as it is. To move it too, "
        f"{remedy}. To pass it through, use kinds={{{name!r}: {still!r}}}; "
        "or leave it out of `keys`"
    )


def check_channels_last(program: Program, op: Any) -> None:
    """Refuse images from users' code that are (C, H, W), which `op` would take for (H, W, C)."""
    for name, track in program.tracks.items():
        if not track.kind.coloured or track.decoded is None or name in program.normalized:
            continue
        (height, width), channels = track.size[0], track.channels[0]
        if height > 4 or channels <= 4 or program.kinds.is_declared(name):
            continue
        was_tensor = is_torch(getattr(track.decoded[0], "base", None))
        if was_tensor or (height in (1, 3) and min(width, channels) >= _SMALLEST_MAP):
            cause = TypeError(
                f"its {name} is a (C, H, W) {'tensor' if was_tensor else 'array'}, but ops take "
                "(H, W, C); take ToTensor or the 'torch' format off the data set, and end the ops "
                f"with bf.ops.Normalize. If it is (H, W, C), say kinds={{{name!r}: "
                f"{track.kind.name!r}}}"
            )
            raise RowFaults({0: cause}, type(op).__name__)
