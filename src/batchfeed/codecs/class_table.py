"""Turning what a mask file stores, numbers or colours, into classes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

BLACK, WHITE = 0, 0xFFFFFF
_LEVELS = 1 << 16
_GREY = [0] * 48 + [255] * 160 + [0] * 48  # marks the levels that are far from black and white


@dataclass(frozen=True)
class ClassTable:
    """The class, from 0 to 255, of each value in a set's masks. Any other value is an error.

    Args:
        pairs: Each value with its class.
        remedy: Ends the error for another value.
        by: What a value is: the "level" or palette index that is stored; the "colour" that is
            shown, as 0xRRGGBB; or the "shade", BLACK or WHITE, that a blurred pixel is nearer to.
    """

    pairs: tuple[tuple[int, int], ...]
    remedy: str
    by: str = "level"

    def then(self, new: Mapping[int, int]) -> ClassTable:
        """This table, with the classes in `new` renumbered."""
        return replace(self, pairs=tuple((value, new.get(c, c)) for value, c in self.pairs))

    @cached_property
    def levels(self) -> Array:
        """int16 (65536,): the class of each level, or -1. For a table by "level"."""
        table = np.full(_LEVELS, -1, np.int16)
        values, classes = zip(*self.pairs, strict=True)
        table[list(values)] = classes
        return table

    @cached_property
    def colours(self) -> Array:
        """Sorted uint32: each colour and then a byte with its class. For a table by "colour"."""
        return np.array(sorted(colour << 8 | label for colour, label in self.pairs), np.uint32)

    def of_levels(self, levels: Array) -> Array:
        """Look up stored levels or palette indices. Returns uint8 classes of the same shape."""
        if levels.dtype in (np.uint8, np.uint16):
            return self._checked(self.levels.take(levels), levels)
        return self._checked(self._find(levels), levels)

    def of_image(self, image: Image) -> Array:
        """uint8 (H, W) classes, for a table by "colour" or by "shade"."""
        if self.by == "shade":
            grey = image.convert("L")
            if not is_black_and_white(grey):
                raise FormatError(f"it has grey areas, {self.remedy}")
            black, white = self._find(np.array([BLACK, WHITE])).tolist()
            return np.asarray(grey.point([black] * 128 + [white] * 128))
        if image.mode == "P":  # only the palette needs looking up
            table = self._find(palette_of(image))
            indices = np.frombuffer(classes := image.tobytes(), np.uint8)
            known = table[: int(indices.max()) + 1]
            if known.min() >= 0 or table[np.flatnonzero(image.histogram())].min() >= 0:
                if (known != np.arange(len(known))).any():
                    classes = classes.translate(table.astype(np.uint8).tobytes())
                return np.frombuffer(classes, np.uint8).reshape(image.height, image.width)
        colours = np.asarray(image.convert("RGBX")).view(">u4")[..., 0] >> 8
        return self._checked(self._find(colours), colours)

    def _find(self, values: Array) -> Array:
        """The class of each value, or -1. Masks are mostly long runs, so each is looked up once."""
        known, classes = np.array(sorted(self.pairs)).T
        flat = values.ravel()
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
        places = np.searchsorted(known, flat[starts]).clip(max=len(known) - 1)
        found = np.where(known[places] == flat[starts], classes[places], -1).astype(np.int16)
        return found.repeat(np.diff(starts, append=len(flat))).reshape(values.shape)

    def _checked(self, classes: Array, values: Array) -> Array:
        if classes.min() < 0:
            place = np.unravel_index(classes.argmin(), classes.shape)
            value = values[place].item()
            what = value if self.by == "level" else f"the colour {tuple(value.to_bytes(3, 'big'))}"
            raise FormatError(
                f"it holds {what} at row {place[0]}, column {place[1]}, {self.remedy}"
            )
        return classes.astype(np.uint8)


def palette_of(image: Image) -> Array:
    """The 256 colours of a palette image, as 0xRRGGBB."""
    colours = np.zeros(768, np.int64)
    palette = image.getpalette() or []
    colours[: len(palette)] = palette
    return np.asarray(colours.reshape(256, 3) @ [1 << 16, 1 << 8, 1])


def is_black_and_white(grey: Image) -> bool:
    """Whether a mask has greys only along edges, where compression or resizing leaves them."""
    used = np.flatnonzero(grey.histogram())
    if used[-1] < 128 and (len(used) > 1 or used[0] > 0):  # dark classes, or a dim foreground
        return False
    return grey.point(_GREY).reduce(4).histogram()[255] < 2
