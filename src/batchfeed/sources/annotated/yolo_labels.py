"""The lines of YOLO's label files: boxes, polygons, and boxes with keypoints."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.progress import progress
from batchfeed.core.types import Array
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.yolo_layout import MAX_CLASSES
from batchfeed.sources.text import decode_text
from batchfeed.storage.files import read_each

_REACH = 2  # coordinates are fractions of the image, and may overshoot a little


def read_labels(
    paths: Sequence[str | None], keypoint_shape: tuple[int, int] | None
) -> dict[str, Array]:
    """Label files as flat arrays, in fractions of the image. None stands for no objects.

    For each object, cut by `offsets`: `labels`, `lines`, `boxes` (corners), and `keypoints` if
    they have a shape. `vertices` (V, 2) are dealt to the objects by `vertex_counts`.
    """
    counts, labels, lines, vertex_counts = (array("q") for _ in range(4))
    boxes, extras, faults = array("d"), array("d"), []
    contents = read_each(list(filter(None, paths)))
    with progress(len(paths), "Reading labels") as advance:
        for path in paths:
            rows = values.lines_of(decode_text(next(contents), path)) if path else []
            for line, text in rows:
                try:
                    label, box, extra = _object(text, keypoint_shape)
                except FormatError as cause:
                    faults.append(Fault(path or "", str(cause), f"line {line}"))
                    break
                labels.append(label)
                lines.append(line)
                boxes.extend(box)
                extras.extend(extra)
                vertex_counts.append(len(extra) // 2)
            counts.append(len(rows))
            advance(1)
    if faults:
        raise FormatError.of(*faults)
    arrays = {
        "offsets": offsets_of(counts),
        "labels": np.array(labels, np.int64),
        "lines": np.array(lines, np.int64),
        "boxes": np.array(boxes).reshape(-1, 4),
    }
    if keypoint_shape is not None:
        points = np.array(extras).reshape(-1, *keypoint_shape)
        if keypoint_shape[1] == 2:  # a negative coordinate marks a keypoint that is not labelled
            points = np.dstack([points, 2.0 * (points >= 0).all(axis=2)])
        arrays["keypoints"] = points
    elif extras:
        arrays["vertices"] = np.array(extras).reshape(-1, 2)
        arrays["vertex_counts"] = np.array(vertex_counts, np.int64)
    return arrays


def seem_keypoints(arrays: Mapping[str, Array]) -> bool:
    """Whether "polygons" all start with the centre and the size of a box that holds the rest."""
    if "vertices" not in arrays:
        return False
    vertices, counts = arrays["vertices"], arrays["vertex_counts"]
    if len(counts) < 4 or counts[0] < 4 or (counts != counts[0]).any():
        return False
    centres, sizes, points = np.split(vertices.reshape(len(counts), -1, 2), [1, 2], axis=1)
    inside = (abs(points - centres) <= sizes / 2 + 0.01) | (points <= 0)
    fits = abs(centres - 0.5) + sizes / 2 <= 0.51
    is_apart = (abs(sizes - centres) > sizes / 2).any(axis=(1, 2))
    return bool(inside.mean() > 0.95 and fits.all() and is_apart.mean() > 0.5)


def _object(
    text: str, keypoint_shape: tuple[int, int] | None
) -> tuple[int, tuple[float, ...], list[float]]:
    """A line's label, its box, and its keypoints or polygon."""
    first, *words = text.split()
    try:
        numbers = list(map(float, words))
    except ValueError:  # with spaces between the numbers, a comma can only be a decimal one
        numbers = [values.number("a coordinate", w.rstrip(",").replace(",", ".")) for w in words]
    wanted = 4 + (keypoint_shape[0] * keypoint_shape[1] if keypoint_shape else 0)
    is_polygon = len(numbers) != wanted and _is_polygon(numbers, wanted)
    label = _label(first)
    for number in numbers if is_polygon else numbers[:4]:
        if not abs(number) <= _REACH:
            raise FormatError(f"coordinates must be fractions of the image's size, not {number:g}")
    if is_polygon:
        xs, ys = numbers[::2], numbers[1::2]
        return label, (min(xs), min(ys), max(xs), max(ys)), numbers
    x, y, width, height = numbers[:4]
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    # A detector adds its confidence, and a tracker an id. Some tools put that first.
    if len(numbers) == 5 and not (min(box) > -0.02 and max(box) < 1.02):
        raise FormatError(
            "a sixth value is taken for a confidence at the end of the line, but then the box "
            "does not fit in its image; move the confidences to the end, or remove them"
        )
    if len(numbers) == 5 and numbers[4] % 1 and not (0 < numbers[4] < 1 or numbers[4] > math.pi):
        raise FormatError(
            f"its sixth value, {numbers[4]:g}, is no confidence and no id; if it is an angle, "
            "write the rotated box as its four corners"
        )
    if keypoint_shape:
        _check_keypoints(numbers[4:], keypoint_shape[1])
    return label, box, numbers[4:wanted]


def _check_keypoints(numbers: list[float], depth: int) -> None:
    if not math.isfinite(sum(numbers)):
        raise FormatError("a keypoint has a value that is not a finite number")
    flags = numbers[2::3] if depth == 3 else [1.0] * len(numbers)
    for x, y, flag in zip(numbers[::depth], numbers[1::depth], flags, strict=False):
        if flag and max(x, y) > _REACH:
            raise FormatError(f"keypoints must be fractions of the image's size, not {max(x, y):g}")


@lru_cache(1 << 16)
def _label(word: str) -> int:
    if (label := values.whole("the class", word.rstrip(","), MAX_CLASSES)) < 0:
        raise FormatError(f"the class must be 0 or more, not {label}")
    return label


def _is_polygon(numbers: list[float], wanted: int) -> bool:
    """Whether a line that does not have `wanted` numbers is a polygon, or a box and one more."""
    count, flags = len(numbers), numbers[6::3]
    has_keypoints = count % 3 == 1 and 2 in flags and set(flags) <= {0, 1, 2}
    if wanted == 4 and not has_keypoints and count >= 5 and (count == 5 or count % 2 == 0):
        return count > 5
    rest = "or a polygon" if wanted == 4 else f"and {wanted - 4} numbers of keypoints"
    hint = "; keypoints need a kpt_shape in data.yaml" * (count > 6 and wanted == 4)
    if count == 9 and wanted == 4:
        hint += ", and a rotated box has no confidence or difficulty after its corners"
    raise FormatError(
        f"expected a class, then centre x, centre y, width and height {rest}, with spaces "
        f"between them, but found {1 + count} values{hint}"
    )
