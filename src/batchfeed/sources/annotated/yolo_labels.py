"""The lines of YOLO's label files: boxes, polygons, and boxes with keypoints."""

from __future__ import annotations

import math
import re
from functools import lru_cache, partial

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.sources.annotated import values
from batchfeed.sources.annotated.parsed import Annotation, LabelledObject
from batchfeed.sources.annotated.per_image import FileType
from batchfeed.sources.annotated.yolo_layout import MAX_CLASSES
from batchfeed.sources.documents import parse_each
from batchfeed.sources.text import decode_text, lines_of

LABEL_LINE = re.compile(rb"\W*\d+(\.0*)?,?([ \t]+[-+\d.,eE]+){4,}[ \t]*([\r\n\x1a]|$)")
_REACH = 2  # coordinates are fractions of the image, and may overshoot a little


def file_type(keypoint_shape: tuple[int, int] | None) -> FileType:
    """Each object has one shape: its keypoints, its polygon, or nothing. All are in fractions."""

    def parse(data: bytes, path: str) -> Annotation:
        lines = lines_of(decode_text(data, path))
        objects = parse_each(path, "line {}", lines.items(), partial(_object, keypoint_shape))
        return Annotation(objects, [*lines])

    return FileType(".txt", LABEL_LINE, parse, "line {}", "yolo-5")


def seem_keypoints(vertices: Array, counts: Integers) -> bool:
    """Whether "polygons" all start with the centre and the size of a box that holds the rest."""
    if len(counts) < 4 or counts[0] < 4 or (counts != counts[0]).any():
        return False
    centres, sizes, points = np.split(vertices.reshape(len(counts), -1, 2), [1, 2], axis=1)
    inside = (abs(points - centres) <= sizes / 2 + 0.01) | (points <= 0)
    fits = abs(centres - 0.5) + sizes / 2 <= 0.51
    is_apart = (abs(sizes - centres) > sizes / 2).any(axis=(1, 2))
    return bool(inside.mean() > 0.95 and fits.all() and is_apart.mean() > 0.5)


def _object(keypoint_shape: tuple[int, int] | None, text: str) -> LabelledObject:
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
        return LabelledObject(label, values.hull(numbers), shapes=[numbers])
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
    return LabelledObject(label, box, shapes=[numbers[4:wanted]])


def _check_keypoints(numbers: list[float], depth: int) -> None:
    if not math.isfinite(sum(numbers)):
        raise FormatError("a keypoint has a value that is not a finite number")
    flags = numbers[2::3] if depth == 3 else [1.0] * len(numbers)
    for x, y, flag in zip(numbers[::depth], numbers[1::depth], flags, strict=False):
        if flag and max(x, y) > _REACH:
            raise FormatError(f"keypoints must be fractions of the image's size, not {max(x, y):g}")


@lru_cache(1 << 16)
def _label(word: str) -> str:
    if (label := values.whole("the class", word.rstrip(","), MAX_CLASSES)) < 0:
        raise FormatError(f"the class must be 0 or more, not {label}")
    return str(label)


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
