"""Resizing the whole image. Sizes are (height, width)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.fields import IGNORE
from batchfeed.core.instructions import CONVENTIONS
from batchfeed.core.scene import Border, Scene
from batchfeed.core.types import Array
from batchfeed.ops.arguments import Fill, Size, checked_fills, checked_filter, pair
from batchfeed.ops.base import Geometric


@dataclass(frozen=True)
class Resize(Geometric):
    """Resize to (height, width), or so that the short side is `size` if that is one number.

    Args:
        size: The size, or the short side. The long side is then rounded down.
        interpolation: "bilinear", "bicubic", "nearest" or "area". Masks always use "nearest".
        max_size: With a short side, a limit for the long one, kept by shrinking both.
        antialias: Whether bilinear and bicubic average over all pixels when shrinking. They do by
            default, except under a convention.
        convention: Sample as TensorFlow does, for models trained with it: "tf1", "align_corners"
            or "tf2". Values are then rounded only when they are stored, so not at all before
            `Normalize`.
    """

    size: Size
    interpolation: str = "bilinear"
    max_size: int | None = None
    antialias: bool | None = None
    _: KW_ONLY
    convention: str | None = None

    def __post_init__(self) -> None:
        size = checks.size("size", self.size)
        by_short_side = len(checks.several("size", self.size)) == 1
        self._set(size=size[0] if by_short_side else size)
        antialias = self.convention is None if self.antialias is None else self.antialias
        self._set(**checked_filter(self.interpolation, antialias))
        if self.convention is not None:
            checks.choice("convention", self.convention, [name for name in CONVENTIONS if name])
            if antialias and self.convention != "tf2":
                raise ValueError(f"the convention {self.convention!r} has no antialiasing")
        if self.max_size is not None:
            if not by_short_side:
                raise ValueError("max_size needs a size that is one number: the short side")
            checks.integer("max_size", self.max_size, size[0])

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = self._scaled(scene.size) if isinstance(self.size, int) else pair(self.size)
        scene.resize(size, self.interpolation, bool(self.antialias), self.convention)

    def _scaled(self, size: Array) -> Array:
        scaled = size * self.size // size.min(axis=1, keepdims=True)
        if self.max_size is not None:
            long = scaled.max(axis=1, keepdims=True)
            scaled = np.maximum(scaled * np.minimum(long, self.max_size) // long, 1)
        return np.asarray(scaled.T)


@dataclass(frozen=True)
class RandomShortestSize(Geometric):
    """Resize, keeping the shape, to a short side that is drawn for each image.

    Args:
        min_size: The short sides to choose from: a number, a list or a `range`.
        max_size: A limit for the long side, kept by shrinking both.
        interpolation, antialias: As for `Resize`.
    """

    min_size: Size
    max_size: int | None = None
    interpolation: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        sides = checks.several("min_size", self.min_size)
        self._set(min_size=tuple(checks.integer("min_size", side, 1) for side in sides))
        self._set(**checked_filter(self.interpolation, self.antialias))
        if self.max_size is not None:
            checks.integer("max_size", self.max_size, 1)

    def plan(self, scene: Scene, draws: Draws) -> None:
        size, sides = scene.size, np.array(self.min_size)
        scaled = size * sides[draws.integers(len(sides)), None] // size.min(axis=1, keepdims=True)
        if self.max_size is not None:
            scaled = np.minimum(scaled, size * self.max_size // size.max(axis=1, keepdims=True))
        scene.resize(np.maximum(scaled, 1).T, self.interpolation, self.antialias)


@dataclass(frozen=True)
class Letterbox(Geometric):
    """Resize, keeping the shape, to fit inside `size`, and pad the rest.

    Args:
        size: The size of the result.
        fill, mask_fill: As for `Pad`.
        center: Whether the image lies in the middle, or in the top left corner.
        enlarge: Whether a smaller image grows.
        interpolation, antialias: As for `Resize`.
    """

    size: Size
    fill: Fill = 0
    _: KW_ONLY
    mask_fill: int = IGNORE
    center: bool = True
    enlarge: bool = True
    interpolation: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self._set(size=checks.size("size", self.size), **checked_fills(self.fill, self.mask_fill))
        self._set(**checked_filter(self.interpolation, self.antialias))

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = pair(self.size)
        scale = (size / scene.size).min(
            axis=1, keepdims=True, initial=np.inf if self.enlarge else 1
        )
        fitted = np.maximum(np.rint(scene.size * scale), 1).astype(np.int64)
        scene.resize(fitted.T, self.interpolation, self.antialias)
        margins = (size - fitted) // 2 * self.center
        scene.crop(-margins.T, size, Border("constant", self.fill, self.mask_fill))
