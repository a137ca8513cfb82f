"""The ways in which detectors choose their input's size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.scene import Scene
from batchfeed.ops.arguments import Size, checked_filter, pair
from batchfeed.ops.base import Geometric


@dataclass(frozen=True)
class ResizeWithin(Geometric):
    """Faster R-CNN's resize: the short side to `short`, unless the long one would pass `max_size`.

    Unlike `Resize`, it rounds both sides to the nearest pixel, halves to even.

    Args:
        short: The short side, or (least, most) to draw one for each image, both included.
        max_size: The limit of the long side.
        interpolation, antialias: As for `Resize`.
        im_scale: Whether to add the field `im_scale`, float32 (4,): old over new width and height,
            twice, so that `boxes * im_scale` lies in the image as it was before.
    """

    short: int | tuple[int, int] = 600
    max_size: int = 1000
    interpolation: str = "bilinear"
    antialias: bool = True
    _: KW_ONLY
    im_scale: bool = False

    changes = Geometric.changes | {"im_scale"}

    def __post_init__(self) -> None:
        sides = checks.size("short", self.short)
        checks.interval("short", sides)
        checks.integer("max_size", self.max_size, sides[1])
        self._set(short=sides if sides[0] < sides[1] else sides[0])
        self._set(**checked_filter(self.interpolation, self.antialias))
        checks.flag("im_scale", self.im_scale)

    def plan(self, scene: Scene, draws: Draws) -> None:
        least, most = checks.size("short", self.short)
        old, long = scene.size, scene.size.max(axis=1)
        scale = (least + draws.integers(most - least + 1)) / old.min(axis=1)
        scale = np.where(np.rint(scale * long) > self.max_size, self.max_size / long, scale)
        new = np.maximum(np.rint(old * scale[:, None]), 1).astype(np.int64)
        scene.resize(new.T, self.interpolation, self.antialias)
        if self.im_scale:
            scene.columns["im_scale"] = np.tile((old / scene.size)[:, ::-1], 2).astype(np.float32)


@dataclass(frozen=True)
class RandomBatchResize(Geometric):
    """Multi-scale training: stretch all images of a global batch to one size, drawn anew each step.

    Args:
        sizes: To choose from. Each is (height, width), or one number for a square.
        interpolation: As for `Resize`, or several, of which each image draws one.
        antialias: As for `Resize`.
    """

    sizes: Sequence[Size]
    interpolation: str | Sequence[str] = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        sizes = tuple(checks.size("sizes", size) for size in checks.several("sizes", self.sizes))
        names = checks.several("interpolation", self.interpolation)
        methods = tuple(checked_filter(name, self.antialias)["interpolation"] for name in names)
        self._set(sizes=sizes, interpolation=methods)

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = np.array(self.sizes)[draws.per_batch().integers(len(self.sizes))]
        drawn = draws.integers(len(self.interpolation))
        for number, method in enumerate(self.interpolation):
            with scene.only(drawn == number):
                scene.resize(size.T, method, self.antialias)


@dataclass(frozen=True)
class Stretch(Geometric):
    """Resize to (height, width), with the filter that OpenCV recommends for each image.

    That is "bicubic" if both sides grow, "area" if both shrink, and otherwise plain "bilinear".
    """

    size: Size

    def __post_init__(self) -> None:
        self._set(size=checks.size("size", self.size))

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = pair(self.size)
        grows, shrinks = (scene.size < size).all(axis=1), (scene.size > size).all(axis=1)
        for rows, method in (
            (grows, "bicubic"),
            (shrinks, "area"),
            (~grows & ~shrinks, "bilinear"),
        ):
            with scene.only(np.asarray(rows)):
                scene.resize(size, method, antialias=False)
