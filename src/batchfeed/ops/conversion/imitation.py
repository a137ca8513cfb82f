"""Wrappers that make our ops round, sample and move boxes as another library does."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from batchfeed.core import geometry
from batchfeed.core.columns import Ragged
from batchfeed.core.draws import Draws
from batchfeed.core.instructions import CONVENTIONS, INSTRUCTIONS, INTERPOLATIONS, Instruction
from batchfeed.core.kinds import BOXES, KEYPOINTS
from batchfeed.core.objects import MovedBoxes
from batchfeed.core.scene import Scene
from batchfeed.core.types import Floats, Integers
from batchfeed.ops import warp
from batchfeed.ops.base import Colour, Geometric, Op
from batchfeed.ops.boxes import FilterBoxes
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.moves import Affine
from batchfeed.ops.values import Normalize, rescale

_FLOORED = {
    name: f"floored_{name}"
    for name in ("linear", "contrast", "saturation", "sharpness", "autocontrast")
}
# The instructions that take the place of ours, for each library that does the arithmetic.
_INSTRUCTIONS = {
    "Pillow": _FLOORED | {"warp": "pillow_warp"},
    "PyTorch": _FLOORED,
    "OpenCV": {name: _FLOORED[name] for name in ("linear", "contrast")},
}
# In these ops, the libraries put the keypoint (0, 0) at the first pixel's centre, not its corner.
_BY_PIXEL_NUMBERS = warp.RandomFlip, warp.QuarterTurn, warp.RandomQuarterTurn, Affine


def imitated(op: Any, form: Form) -> Any:
    """`op` with the arithmetic of the library that works on images of this form."""
    if isinstance(op, _Imitation):
        return op
    library = {"pillow": "Pillow", "array": "OpenCV"}.get(form.type, "PyTorch")
    if isinstance(op, Geometric):
        return GeometryLike(library, op, form)
    return ColourLike(library, op)


def _from_corners(resize: Instruction) -> Instruction:
    """Make a "nearest" resize sample at pixels' top left corners, as OpenCV and PyTorch do."""
    column, parameters = INSTRUCTIONS["resize"].index, resize.parameters.copy()
    is_nearest = parameters[:, column("interpolation")] == INTERPOLATIONS.index("nearest")
    parameters[is_nearest, column("convention")] = CONVENTIONS.index("tf1")
    return resize._replace(parameters=parameters)


@dataclass(frozen=True)
class _Imitation(Op):
    """Runs `op`, but rounds bytes and samples pixels as `library` does."""

    library: str
    op: Op

    @property
    def title(self) -> str:
        return self.op.title

    def plan(self, scene: Scene, draws: Draws) -> None:
        starts = [(track, len(track.instructions)) for track in scene.tracks.values()]
        self.op.plan(scene, draws)
        for track, start in starts:
            names = _INSTRUCTIONS[self.library] if track.kind.coloured else {}
            for place, made in enumerate(track.instructions[start:], start):
                if made.name == "resize" and (self.library != "Pillow" or track.kind.class_map):
                    made = _from_corners(made)
                track.instructions[place] = made._replace(name=names.get(made.name, made.name))


class ColourLike(_Imitation, Colour):
    """A change of colour as another library makes it, which mostly rounds bytes down."""


@dataclass(frozen=True)
class GeometryLike(_Imitation, Geometric):
    """A geometric op as another library makes it.

    The targets that `form` names move by the library's rules, and others by ours. There, a box
    becomes the hull of its moved corners, clipped, and only a filter drops any.
    """

    form: Form = field(repr=False)

    def plan(self, scene: Scene, draws: Draws) -> None:
        targets, so_far = self.form.targets, scene.transform
        boxes = {name: scene.ragged(name) for name in scene.fields(BOXES) if "boxes" in targets}
        shifts_points = "keypoints" in targets and isinstance(self.op, _BY_PIXEL_NUMBERS)
        if boxes or shifts_points:
            scene.transform = geometry.identity(len(scene))
        super().plan(scene, draws)
        if not (boxes or shifts_points) or (step := scene.transform) is None:
            return
        scene.transform = None if so_far is None else geometry.compose(step, so_far)
        for name in scene.fields(KEYPOINTS) if shifts_points else ():
            points = scene.ragged(name)  # a copy, since it has moved
            points.values[..., :2] += (step[points.owners, None, :2, :2].sum(axis=3) - 1) / 2
        if boxes:
            scene.columns |= {name: _hulls(old, step, scene.size) for name, old in boxes.items()}
            (self.form.box_filter or FilterBoxes(0)).plan(scene, draws)


def _hulls(boxes: Ragged, matrices: Floats, sizes: Integers) -> MovedBoxes:
    corners = geometry.move_points(geometry.outlines_of(boxes.values), matrices[boxes.owners])
    whole = geometry.hulls_of(corners)
    clipped = whole.clip(0, np.tile(sizes[boxes.owners, ::-1], 2)).astype(np.float32)
    left, all_of_it = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (clipped, whole))
    return MovedBoxes(clipped, boxes.offsets, None, left / np.maximum(all_of_it, 1e-9))


@dataclass(frozen=True)
class Rescale(Op):
    """Make images float32: (value / white - mean) / std. Unlike `Normalize`, any op may follow.

    A `white` of 0 stands for that of the image's dtype.
    """

    white: float = 0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, white: float, mean: Any, std: Any) -> Rescale:
        """From the arguments of a library's `Normalize`, which are checked as ours are."""
        mean, std = (tuple(np.asarray(each, float).ravel().tolist()) for each in (mean, std))
        Normalize(mean, std, max_value=white)
        return cls(white, mean, std)

    @property
    def only_divides(self) -> bool:
        return (self.mean, self.std) == ((0,), (1,))

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            rescale(scene, image, self.white, self.mean, self.std)


@dataclass(frozen=True)
class ChannelsFirst(Op):
    """Store images as (C, H, W), in the dtype that they have."""

    follows_normalize = True

    def plan(self, scene: Scene, draws: Draws) -> None:
        for image in scene.images:
            image.flat = False
            scene.normalized[image.name] = True
