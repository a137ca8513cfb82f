"""Resizing the whole image. Sizes are (height, width)."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.instructions import CONVENTIONS
from batchfeed.core.kinds import IGNORE
from batchfeed.core.scene import Pair, Scene
from batchfeed.core.types import Array, Integers
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import each, filter_name, pair
from batchfeed.ops.base import Geometric, border_of


class _Resizing(Geometric):
    """The base of all resizes. Subclasses choose each row's new size, and may choose its filter."""

    interpolation: str | Sequence[str]
    antialias: bool | None
    convention: str | None = None

    @abstractmethod
    def _new_size(self, old: Integers, draws: Draws) -> Pair: ...

    def _filters(self, old: Integers, draws: Draws) -> Iterable[tuple[str, Array | None]]:
        """Each filter with the rows that get it, or None for all."""
        return [(str(self.interpolation), None)]

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = self._new_size(scene.size, draws)
        for interpolation, rows in self._filters(scene.size, draws):
            with scene.only(rows):
                scene.resize(size, interpolation, bool(self.antialias), self.convention)


def _rounded(size: Array) -> Integers:
    """Heights and widths in whole pixels, from (rows, 2) fractions."""
    return np.asarray(np.maximum(np.rint(size), 1).astype(np.int64).T)


@dataclass(frozen=True)
class Resize(_Resizing):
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

    size: int | Sequence[int]
    interpolation: arg.Filter = "bilinear"
    max_size: int | None = None
    antialias: arg.Flag | None = None
    _: KW_ONLY
    convention: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        size = checks.size("size", self.size)
        by_short_side = len(checks.several("size", self.size)) == 1
        self._set(size=size[0] if by_short_side else size)
        if self.antialias is None:
            self._set(antialias=self.convention is None)
        if self.convention is not None:
            checks.choice("convention", self.convention, [name for name in CONVENTIONS if name])
            if self.antialias and self.convention != "tf2":
                raise ValueError(f"the convention {self.convention!r} has no antialiasing")
        if self.max_size is not None:
            if not by_short_side:
                raise ValueError("max_size needs a size that is one number: the short side")
            checks.integer("max_size", self.max_size, size[0])

    def _new_size(self, old: Integers, draws: Draws) -> Pair:
        if not isinstance(self.size, int):
            return pair(self.size)
        scaled = old * self.size // old.min(axis=1, keepdims=True)
        if self.max_size is not None:
            long = scaled.max(axis=1, keepdims=True)
            scaled = np.maximum(scaled * np.minimum(long, self.max_size) // long, 1)
        return np.asarray(scaled.T)


@dataclass(frozen=True)
class RandomShortestSize(_Resizing):
    """Resize, keeping the shape, to a short side that is drawn for each image.

    Args:
        min_size: The short sides to choose from: a number, a list or a `range`.
        max_size: A limit for the long side, kept by shrinking both.
        interpolation, antialias: As for `Resize`.
    """

    min_size: Annotated[int | Sequence[int], each(checks.integer, 1)]
    max_size: arg.Positive | None = None
    interpolation: arg.Filter = "bilinear"
    antialias: arg.Flag = True

    def _new_size(self, old: Integers, draws: Draws) -> Pair:
        sides = np.array(self.min_size)
        scaled = old * sides[draws.integers(len(sides)), None] // old.min(axis=1, keepdims=True)
        if self.max_size is not None:
            scaled = np.minimum(scaled, old * self.max_size // old.max(axis=1, keepdims=True))
        return np.asarray(np.maximum(scaled, 1).T)


@dataclass(frozen=True)
class ScaleJitter(_Resizing):
    """Large-scale jitter: resize, keeping the shape, to fit inside a random multiple of a size.

    Args:
        target_size: That size.
        scale_range: The range of the multiple.
        interpolation, antialias: As for `Resize`.
    """

    target_size: arg.Size
    scale_range: arg.Ratios = (0.1, 2.0)
    interpolation: arg.Filter = "bilinear"
    antialias: arg.Flag = True

    def _new_size(self, old: Integers, draws: Draws) -> Pair:
        fit = (pair(self.target_size) / old).min(axis=1, keepdims=True)
        return _rounded(np.floor(old * (fit * draws.uniform(*self.scale_range, 1)) + 1e-9))


@dataclass(frozen=True)
class ResizeWithin(_Resizing):
    """Faster R-CNN's resize: the short side to `short`, unless the long one would pass `max_size`.

    Unlike `Resize`, it rounds both sides to the nearest pixel, halves to even.

    Args:
        short: The short side, or (least, most) to draw one for each image, both included.
        max_size: The limit of the long side.
        interpolation, antialias: As for `Resize`.
        im_scale: Whether to add the field `im_scale`, float32 (4,): old over new width and height,
            twice, so that `boxes * im_scale` lies in the image as it was before.
    """

    short: arg.Size = 600
    max_size: int = 1000
    interpolation: arg.Filter = "bilinear"
    antialias: arg.Flag = True
    _: KW_ONLY
    im_scale: arg.Flag = False

    changes = Geometric.changes | {"im_scale"}

    def __post_init__(self) -> None:
        super().__post_init__()
        least, most = map(int, checks.interval("short", self.short))
        checks.integer("max_size", self.max_size, most)
        self._set(short=(least, most) if least < most else least)

    def _new_size(self, old: Integers, draws: Draws) -> Pair:
        (least, most), long = pair(self.short), old.max(axis=1)
        scale = (least + draws.integers(most - least + 1)) / old.min(axis=1)
        scale = np.where(np.rint(scale * long) > self.max_size, self.max_size / long, scale)
        return _rounded(old * scale[:, None])

    def plan(self, scene: Scene, draws: Draws) -> None:
        old = scene.size
        super().plan(scene, draws)
        if self.im_scale:
            scene.columns["im_scale"] = np.tile((old / scene.size)[:, ::-1], 2).astype(np.float32)


@dataclass(frozen=True)
class Letterbox(_Resizing):
    """Resize, keeping the shape, to fit inside `size`, and pad the rest.

    Args:
        size: The size of the result.
        fill, mask_fill: As for `Pad`.
        center: Whether the image lies in the middle, or in the top left corner.
        enlarge: Whether a smaller image grows.
        interpolation, antialias: As for `Resize`.
    """

    size: arg.Size
    fill: arg.Fill = 0
    _: KW_ONLY
    mask_fill: arg.Integer = IGNORE
    center: arg.Flag = True
    enlarge: arg.Flag = True
    interpolation: arg.Filter = "bilinear"
    antialias: arg.Flag = True

    def _new_size(self, old: Integers, draws: Draws) -> Pair:
        most = np.inf if self.enlarge else 1
        return _rounded(old * (pair(self.size) / old).min(axis=1, keepdims=True, initial=most))

    def plan(self, scene: Scene, draws: Draws) -> None:
        super().plan(scene, draws)
        margins = (pair(self.size) - scene.size) // 2 * self.center
        scene.crop(-margins.T, pair(self.size), border_of(self))


@dataclass(frozen=True)
class RandomBatchResize(_Resizing):
    """Multi-scale training: stretch all images of a global batch to one size, drawn anew each step.

    Args:
        sizes: The sizes to choose from. Each is (height, width), or one number for a square.
        interpolation: As for `Resize`, or several, of which each image draws one.
        antialias: As for `Resize`.
    """

    sizes: Annotated[Sequence[arg.Size], each(checks.size)]
    interpolation: Annotated[str | Sequence[str], each(filter_name)] = "bilinear"
    antialias: arg.Flag = True

    def _new_size(self, old: Integers, draws: Draws) -> Pair:
        return np.asarray(np.array(self.sizes)[draws.per_batch().integers(len(self.sizes))].T)

    def _filters(self, old: Integers, draws: Draws) -> Iterable[tuple[str, Array | None]]:
        drawn = draws.integers(len(self.interpolation))
        return [(name, drawn == number) for number, name in enumerate(self.interpolation)]


@dataclass(frozen=True)
class Stretch(_Resizing):
    """Resize to (height, width), with the filter that OpenCV recommends for each image.

    That is "bicubic" if both sides grow, "area" if both shrink, and otherwise plain "bilinear".
    """

    size: arg.Size

    antialias = False

    def _new_size(self, old: Integers, draws: Draws) -> Pair:
        return pair(self.size)

    def _filters(self, old: Integers, draws: Draws) -> Iterable[tuple[str, Array | None]]:
        grows, shrinks = np.all(old < self.size, axis=1), np.all(old > self.size, axis=1)
        return [("bicubic", grows), ("area", shrinks), ("bilinear", ~grows & ~shrinks)]
