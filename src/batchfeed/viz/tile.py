"""One picture at the size at which it is shown, and the annotations that are drawn on it."""

from __future__ import annotations

import colorsys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from batchfeed.core.kinds import IGNORE
from batchfeed.core.types import Array, Flags

RGB: TypeAlias = tuple[int, ...]
Font: TypeAlias = "ImageFont.FreeTypeFont | ImageFont.ImageFont"

LINE = 15  # pixels for a line of text
_REPEATS = 3  # of one name in a picture
_TINT = 0.4
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_LEFT, _RIGHT = (0, 255, 120), (255, 140, 0)
# COCO's 17 points of a person: the nose, then left and right in turn from the eyes to the ankles.
_PERSON = (
    *((0, 1), (0, 2), (1, 3), (2, 4)),
    *((5, 6), (5, 11), (6, 12), (11, 12)),
    *((5, 7), (7, 9), (6, 8), (8, 10)),
    *((11, 13), (13, 15), (12, 14), (14, 16)),
)


@cache
def font() -> Font:
    """The font for all text. A system font goes first, as Pillow's has little beyond ASCII."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf"):
        with suppress(OSError, ImportError):
            return ImageFont.truetype(name, 11)
    return ImageFont.load_default(12)


def fitted(text: str, width: float) -> str:
    """Shorten a text to one line of at most `width` pixels."""
    text = "".join(c if c.isprintable() else "?" for c in text[:200])
    if font().getlength(text) <= width:
        return text
    while text and font().getlength(text + "...") > width:
        text = text[:-1]
    return text + "..."


def colour_of(number: int) -> RGB:
    """A colour for a class number, light enough for black text. Near numbers differ strongly."""
    hue = (0.13 + number * 0.618034) % 1
    rgb = colorsys.hsv_to_rgb(hue, 0.5 if 0.58 < hue < 0.8 else 0.75, 1)
    return tuple(round(255 * value) for value in rgb)


class Tile:
    """One picture of the sheet. Annotations are drawn after scaling, so all look equally thick.

    Attributes:
        caption: The words to go under the picture, each with its colour or None.
    """

    def __init__(self, pixels: Array, scale: float) -> None:
        height, width = pixels.shape[:2]
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        resample = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BICUBIC
        self.image = Image.fromarray(pixels).resize(size, resample)
        self.caption: list[tuple[str, RGB | None]] = []
        self._scale = np.divide(size, (width, height))

    def _shown(self, values: Array) -> Array:
        """Resize a map from the original picture's size to the tile's."""
        stored = Image.fromarray(values.astype(np.int32))
        return np.asarray(stored.resize(self.image.size, Image.Resampling.NEAREST))

    def add_mask(self, mask: Array) -> list[int]:
        """Tint all classes but 0, and hatch what is ignored. Returns the classes, largest first."""
        mask, pixels = self._shown(mask), np.array(self.image)
        values, counts = np.unique(mask, return_counts=True)
        classes = [v for v in values[np.argsort(-counts)].tolist() if v not in (0, IGNORE)]
        for value in classes:
            _tint(pixels, mask == value, colour_of(value))
        stripes = np.add.outer(*map(np.arange, mask.shape)) % 6 < 2
        pixels[(mask == IGNORE) & stripes] = (190, 190, 190)
        self.image = Image.fromarray(pixels)
        return classes

    def add_instances(self, masks: Sequence[Array]) -> None:
        pixels = np.array(self.image)
        for number, mask in enumerate(masks):
            _tint(pixels, self._shown(mask != 0) > 0, colour_of(number))
        self.image = Image.fromarray(pixels)

    def add_outlines(self, polygons: Array, numbers: Sequence[int]) -> None:
        """Draw (N, V, 2) polygons, whose parts end at a NaN."""
        draw = ImageDraw.Draw(self.image)
        for vertices, number in zip(polygons * self._scale - 0.5, numbers, strict=True):
            for part in np.split(vertices, np.flatnonzero(np.isnan(vertices).any(axis=1))):
                if len(part := part[np.isfinite(part).all(axis=1)].clip(-1e4, 1e4)):
                    thickness = 2 if np.ptp(part, axis=0).min() > 12 else 1
                    closed = np.rint([*part, part[0]]).ravel().tolist()
                    draw.line(closed, colour_of(number), thickness)

    def add_boxes(
        self, boxes: Array, numbers: Sequence[int], names: Sequence[str], framed: bool = True
    ) -> None:
        """Draw boxes with their names. A name is left out if it would hide a small box or name."""
        draw, (width, height) = ImageDraw.Draw(self.image), self.image.size
        corners = np.sort(boxes.reshape(-1, 2, 2) * self._scale, axis=1)
        corners = np.rint(corners).clip(0, (width, height)).reshape(-1, 4).astype(np.int64)
        order = np.argsort(-np.prod(corners[:, 2:] - corners[:, :2], axis=1), kind="stable")
        taken, told = np.zeros((height + LINE, width), bool), Counter[str]()
        for row in order:
            x1, y1, x2, y2 = corners[row].tolist()
            outline = (x1, y1, max(x2 - 1, x1), max(y2 - 1, y1))
            thickness = 2 if min(x2 - x1, y2 - y1) > 12 else 1
            if framed:
                draw.rectangle(outline, outline=colour_of(numbers[row]), width=thickness)
            taken[y1:y2, x1:x2] |= y2 - y1 < 2 * LINE and x2 - x1 < 2 * LINE
        for row in order:
            if not (name := fitted(names[row], width - 4)) or told[name] == _REPEATS:
                continue
            x1, y1, _, y2 = corners[row].tolist()
            length = int(font().getlength(name)) + 4
            left = max(min(x1, width - length), 0)
            for top in (y1 - LINE + 2, y1, y2):
                place = taken[max(top, 0) : top + LINE - 2, left : left + length]
                if 0 <= top <= height - LINE + 2 and not place.any():
                    place[:] = True
                    told[name] += 1
                    tag = (left, top, left + length - 1, top + LINE - 3)
                    draw.rectangle(tag, colour_of(numbers[row]))
                    draw.text((left + 2, top - 1), name, _BLACK, font())
                    break

    def add_keypoints(self, keypoints: Array, skeleton: Sequence[tuple[int, int]] | None) -> None:
        count = keypoints.shape[1]
        colours = [colour_of(number) for number in range(count)]
        if skeleton is None and count == 17:
            skeleton, colours = _PERSON, [_WHITE, *(_LEFT, _RIGHT) * 8]
        if not all(0 <= end < count for pair in skeleton or () for end in pair):
            raise ValueError(f"skeleton must hold pairs of numbers from 0 to {count - 1}")
        draw = ImageDraw.Draw(self.image)
        for points in keypoints:
            seen = (points[:, 2] > 0) & np.isfinite(points).all(axis=1)
            places = (points[:, :2] * self._scale).clip(-1e4, 1e4).tolist()
            for a, b in skeleton or ():
                if seen[a] and seen[b]:
                    colour = colours[a] if colours[a] == colours[b] else _WHITE
                    draw.line([*places[a], *places[b]], colour, 2)
            for number in np.flatnonzero(seen):
                x, y = places[number]
                draw.ellipse((x - 3, y - 3, x + 2, y + 2), colours[number], _BLACK)


def _tint(pixels: Array, region: Flags, colour: RGB) -> None:
    """A wash of colour, and the full colour along the region's edge."""
    around = np.pad(region, 1, mode="edge")
    inner = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    pixels[region] = np.rint(pixels[region] * (1 - _TINT) + np.multiply(colour, _TINT))
    pixels[region & ~inner] = colour
