"""Which pixels of a two-class mask are foreground, where "not zero" would be the wrong answer."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_NOISE = 24  # levels that compression can add to black


def foreground(image: Image) -> Array | None:
    """(H, W) zeros and ones of a JPEG or a palette image, and None for any other."""
    if image.format in ("JPEG", "MPO"):
        return _above_ringing(image)
    if image.mode == "P":
        return _off_background(np.asarray(image), np.reshape(image.getpalette() or [], (-1, 3)))
    return None


def _above_ringing(image: Image) -> Array:
    """The pixels above half the brightest level. JPEG leaves faint ripples around each edge."""
    # Brightness is stored at full resolution, and colour mostly is not.
    levels = np.asarray(image.convert("L"))
    darkest, brightest = int(levels.min()), int(levels.max())
    if brightest > _NOISE:
        return np.asarray(levels > brightest // 2).view(np.uint8)
    if darkest < brightest:
        raise FormatError(
            f"it is a JPEG with no level above {brightest}, so its foreground cannot be told from "
            "compression noise; save masks as PNG"
        )
    return np.zeros_like(levels)


def _off_background(indices: Array, palette: Array) -> Array:
    """Mark what is not background: index 0, or black if index 0 has another colour."""
    if palette[:1].any():
        lit = np.zeros(256, np.uint8)
        lit[: len(palette)] = palette.any(axis=1)
        shown = np.asarray(lit[indices])
        # Black that no pixel uses says nothing, because palettes are filled up with it.
        if not shown.all() or (palette == palette[:, :1]).all():
            return shown
    return np.asarray(indices != 0).view(np.uint8)
