"""YOLO's files: a text file of objects for each image, and Ultralytics' `data.yaml`."""

from __future__ import annotations

import reprlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.progress import progress
from batchfeed.core.types import Array
from batchfeed.formats import values
from batchfeed.formats.yaml_text import read_yaml

MAX_CLASSES = 1 << 20
_REACH = 2  # coordinates are fractions of the image, and may overshoot a little
_NOTHING = ("", "~", "null", "None")


@dataclass
class Config:
    """What `data.yaml` says. `paths` holds its other entries, among them the splits."""

    classes: list[str] | None = None
    keypoint_shape: tuple[int, int] | None = None
    keypoint_pairs: list[tuple[int, int]] = field(default_factory=list)
    paths: dict[str, list[str]] = field(default_factory=dict)


def read_config(path: str) -> Config:
    content = read_yaml(path)
    try:
        if not isinstance(content, dict):
            raise FormatError("expected entries such as 'train' and 'names'")
        return _config({k.lower(): v for k, v in content.items() if v not in _NOTHING})
    except FormatError as cause:
        raise FormatError(f"{path}: {cause}") from None


def _config(content: dict[str, Any]) -> Config:
    config = Config(_classes(content.pop("names", None), content.pop("nc", None)))
    if "kpt_shape" in content:
        count, depth = _wholes("kpt_shape", content.pop("kpt_shape"), 2)
        if count < 1 or depth not in (2, 3):
            raise FormatError(f"kpt_shape must be [keypoints, 2 or 3], not {[count, depth]}")
        config.keypoint_shape = count, depth
        if "flip_idx" in content:
            mirrored = _wholes("flip_idx", content.pop("flip_idx"), count)
            config.keypoint_pairs = [(i, j) for i, j in enumerate(mirrored) if i < j]
    content.pop("download", None)
    for key, value in content.items():
        paths = value if isinstance(value, list) else [value]
        if paths and all(isinstance(one, str) for one in paths):
            config.paths[key] = [values.with_slashes(one) for one in paths]
    return config


def _wholes(name: str, items: Any, count: int) -> list[int]:
    return [values.whole(name, item, 1 << 16) for item in values.numbers(name, items, count)]


def _classes(names: Any, stated: Any) -> list[str] | None:
    count = None if stated is None else values.whole("nc", stated, MAX_CLASSES)
    if names is None:
        return None if count is None else list(map(str, range(count)))
    if isinstance(names, dict):
        numbered = {values.whole("a key of names", key): name for key, name in names.items()}
        if sorted(numbered) != list(range(len(names))):
            found = reprlib.repr(sorted(numbered))
            raise FormatError(f"names must be numbered from 0 without gaps, not {found}")
        names = [numbered[label] for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FormatError(f"names must be a list of class names, not {reprlib.repr(names)}")
    if count not in (None, len(names)):
        raise FormatError(f"nc is {count}, but there are {len(names)} names")
    return [values.class_name(name) for name in names]


def read_labels(
    paths: Sequence[str | None], keypoint_shape: tuple[int, int] | None
) -> dict[str, Array]:
    """Label files as flat arrays, in fractions of the image. None stands for no objects.

    For each object, cut by `offsets`: `labels`, `lines`, `boxes` (corners), and `keypoints` if
    they have a shape. `vertices` (V, 2) are dealt to the objects by `vertex_counts`.
    """
    counts, labels, lines, vertex_counts = (array("q") for _ in range(4))
    boxes, extras = array("d"), array("d")
    with progress(len(paths), "Reading labels") as advance:
        for path in paths:
            rows = values.text_lines(path) if path else []
            for line, text in rows:
                try:
                    label, box, extra = _object(text, keypoint_shape)
                except FormatError as cause:
                    raise FormatError(f"{path}, line {line}: {cause}") from None
                labels.append(label)
                lines.append(line)
                boxes.extend(box)
                extras.extend(extra)
                vertex_counts.append(len(extra) // 2)
            counts.append(len(rows))
            advance(1)
    arrays = {
        "offsets": offsets_of(counts),
        "labels": np.array(labels, np.int64),
        "lines": np.array(lines, np.int64),
        "boxes": np.array(boxes).reshape(-1, 4),
    }
    if keypoint_shape is not None:
        arrays["keypoints"] = _with_visibility(np.array(extras).reshape(-1, *keypoint_shape))
    elif extras:
        arrays["vertices"] = np.array(extras).reshape(-1, 2)
        arrays["vertex_counts"] = np.array(vertex_counts, np.int64)
    return arrays


def _with_visibility(points: Array) -> Array:
    """Without a third number, a negative coordinate marks a keypoint that is not labelled."""
    if points.shape[2] == 3:
        return points
    return np.concatenate([points, 2.0 * (points >= 0).all(axis=2, keepdims=True)], axis=2)


def _object(
    text: str, keypoint_shape: tuple[int, int] | None
) -> tuple[int, tuple[float, ...], list[float]]:
    """A line's label, its box, and its keypoints or polygon."""
    first, *words = text.split()
    try:
        numbers = list(map(float, words))
    except ValueError:  # with spaces between the numbers, a comma can only be a decimal one
        numbers = [values.number("a coordinate", w.rstrip(",").replace(",", ".")) for w in words]
    is_polygon = keypoint_shape is None and len(numbers) >= 6 and len(numbers) % 2 == 0
    wanted = 4 + (keypoint_shape[0] * keypoint_shape[1] if keypoint_shape else 0)
    if not is_polygon and len(numbers) != wanted:
        rest = f"and {wanted - 4} numbers of keypoints" if keypoint_shape else "or a polygon"
        hint = "; keypoints need a kpt_shape in data.yaml" * (len(numbers) > 6 and wanted == 4)
        raise FormatError(
            f"expected a class, then centre x, centre y, width and height {rest}, with spaces "
            f"between them, but found {1 + len(numbers)} values{hint}"
        )
    label = values.whole("the class", first.rstrip(","), MAX_CLASSES)
    if label < 0:
        raise FormatError(f"the class must be 0 or more, not {label}")
    for number in numbers if is_polygon else numbers[:4]:
        if not abs(number) <= _REACH:
            raise FormatError(f"coordinates must be fractions of the image's size, not {number:g}")
    if is_polygon:
        xs, ys = numbers[::2], numbers[1::2]
        return label, (min(xs), min(ys), max(xs), max(ys)), numbers
    x, y, width, height = numbers[:4]
    return label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), numbers[4:]
