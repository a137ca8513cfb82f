"""Ops that combine rows of the global batch. Their result is the same on any number of ranks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from batchfeed.core import checks, geometry, objects
from batchfeed.core.columns import Columns, numeric, rows_of, take
from batchfeed.core.draws import Draws
from batchfeed.core.fields import IGNORE, RAGGED, SPATIAL, kind_of
from batchfeed.core.scene import Border, Pair, Scene
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Floats, Integers
from batchfeed.ops.arguments import Fill, Size, checked_fills, pair
from batchfeed.ops.base import Geometric, Op
from batchfeed.ops.targets import one_hot


def _require_alike(scene: Scene, track: Track, partner: Integers, sizes: bool) -> None:
    form = np.column_stack([track.frames, track.channels, track.dtypes, track.size * sizes])

    def cause(row: int) -> ValueError:
        own, other = (
            f"{tuple(track.shapes()[r].tolist())} {track.dtype(r)}" for r in (row, partner[row])
        )
        return ValueError(f"its {track.name!r} is {own} but its partner's is {other}")

    scene.refuse((form != form[partner]).any(axis=1), cause)


def _paste(
    scene: Scene,
    partner: Integers,
    corner: Pair,
    rectangle: Sequence[Any],
    weight: Any,
    sizes: bool,
) -> None:
    """Lay each row's partner over a rectangle of it, in all pictures but the objects' masks."""
    for name in [name for name, track in scene.tracks.items() if track.kind != "masks"]:
        track = scene.tracks[name]
        _require_alike(scene, track, partner, sizes)
        scene.emit(track, "paste", partner, *corner, *rectangle, weight)


def _share_all(scene: Scene) -> None:
    scene.finish()
    for name in list(scene.tracks):
        scene.share(name)


def _objects_of(scene: Scene, partner: Integers) -> Columns:
    """For each active row, its partner's objects; and none for the other rows."""
    if any(kind_of(name) == "keypoints" for name in scene.columns) and "boxes" not in scene.columns:
        raise ValueError("keypoints can be mixed only together with their boxes")
    if "boxes" not in scene.columns:
        return {}
    for name in [name for name in scene.columns if kind_of(name) in ("boxes", "keypoints")]:
        objects.ragged(scene.columns, name)
    part = {n: take(column, partner) for n, column in scene.columns.items() if kind_of(n) in RAGGED}
    owners = objects.ragged(part, "boxes").owners
    objects.keep(part, {}, scene.update(np.zeros(len(scene), bool), True)[owners])
    return part


def _object_masks(scene: Scene) -> dict[str, list[Array]]:
    names = [name for name, track in scene.tracks.items() if track.kind == "masks"]
    return {name: rows_of(scene.workshop.column(scene.tracks.pop(name))) for name in names}


def _merge_objects(
    scene: Scene,
    others: Sequence[Columns],
    masks: dict[str, list[Array]],
    rows: Integers,
    corners: Array,
) -> None:
    """Add the partners' objects. `rows` (N, k) and `corners` (N, k, 2) begin with the row's own."""
    own = {name: scene.columns[name] for name in others[0]}
    objects.forget_notes(scene.columns)
    scene.columns |= objects.merged([own, *others])
    active, sizes = scene.update(np.zeros(len(scene), bool), True), scene.size
    for name, stacks in masks.items():
        merged = [
            np.concatenate(
                [
                    _placed(stacks[r], at, sizes[row])
                    for r, at in zip(rows[row], corners[row], strict=True)
                ]
            )
            if active[row]
            else stacks[row]
            for row in range(len(scene))
        ]
        track = scene.workshop.open(name, merged)
        assert track is not None
        scene.tracks[name] = track


def _placed(stack: Array, corner: Array, size: Array) -> Array:
    """(N, H, W) masks on a canvas of `size`, with their top left at `corner`."""
    result = np.zeros((len(stack), *size), stack.dtype if len(stack) else bool)
    (top, left), (bottom, right) = np.clip([corner, corner + stack.shape[1:3]], 0, size)
    y, x = corner
    result[:, top:bottom, left:right] = stack[:, top - y : bottom - y, left - x : right - x]
    return result


@dataclass(frozen=True)
class _Mix(Op):
    alpha: float = 1.0
    num_classes: int | None = None
    _: KW_ONLY
    smoothing: float = 0.0

    changes = SPATIAL | {"label"}
    reads = Geometric.reads
    follows_normalize = True
    conditional = True
    partners = 1

    def __post_init__(self) -> None:
        checks.number("alpha", self.alpha, 1e-6)
        checks.number("smoothing", self.smoothing, 0, 1)
        if self.num_classes is not None:
            checks.integer("num_classes", self.num_classes, 1)

    def _mix_labels(self, scene: Scene, share: Floats) -> None:
        """Give each active row `share` of its partner's label."""
        if "label" not in scene.columns:
            return
        labels = numeric(scene.columns["label"])
        if labels is None or labels.ndim != 2 or labels.dtype.kind != "f":
            if self.num_classes is None:
                raise ValueError("labels that are class numbers need num_classes")
            labels = one_hot(scene, self.num_classes, self.smoothing)
        weight = scene.update(np.zeros(len(scene), np.float32), share)[:, None]
        mixed = labels * (1 - weight) + labels[scene.partners[1][:, 0]] * weight
        scene.columns["label"] = mixed.astype(np.float32, copy=False)


@dataclass(frozen=True)
class MixUp(_Mix):
    """Blend each image with the one half a global batch further on. Boxes of both are kept.

    Args:
        alpha: Each row's share is drawn from Beta(alpha, alpha).
        num_classes: Turns class numbers into float32 (num_classes,) before they are blended.
            Labels that are such vectors already are blended as they are.
        smoothing: As for `OneHot`.
    """

    def plan(self, scene: Scene, draws: Draws) -> None:
        if any(track.kind == "mask" for track in scene.tracks.values()):
            raise ValueError("a mask cannot be blended; CutMix takes masks along")
        partner, share = scene.partners[1][:, 0], draws.beta(self.alpha)
        _share_all(scene)
        _paste(scene, partner, (0, 0), (0, 0, *scene.size.T), share, sizes=True)
        rows = np.column_stack([np.arange(len(scene)), partner])
        corners = np.zeros((len(scene), 2, 2), np.int64)
        _merge_objects(scene, [_objects_of(scene, partner)], _object_masks(scene), rows, corners)
        self._mix_labels(scene, share)


@dataclass(frozen=True)
class CutMix(_Mix):
    """Fill a random rectangle of each image and mask from the row half a global batch further on.

    Labels are mixed by the rectangle's true share of the area. Arguments are those of `MixUp`.
    """

    def plan(self, scene: Scene, draws: Draws) -> None:
        if objects.has_coordinates(scene.columns):
            raise ValueError(
                "boxes cannot be cut; use MixUp or Mosaic, or leave them out of `keys`"
            )
        size = scene.size
        reach = (np.sqrt(draws.beta(self.alpha))[:, None] / 2 * size).astype(np.int64)
        centre = draws.integers(size, 2)
        corner = np.maximum(centre - reach, 0)
        sides = np.minimum(centre + reach, size) - corner
        _share_all(scene)
        _paste(scene, scene.partners[1][:, 0], (0, 0), (*corner.T, *sides.T), 1, sizes=True)
        self._mix_labels(scene, sides.prod(axis=1) / size.prod(axis=1))


@dataclass(frozen=True)
class Mosaic(Geometric):
    """Put each image and three others of the global batch, objects and all, around a point.

    The images keep their scale, so resize them first. The row's own is at the top left, and its
    other fields, such as `label` and `transform`, speak of that one alone.

    Args:
        size: The size of the result.
        center: The range of the point, as a share of the height and the width.
        fill, mask_fill: What shows where no image reaches.
    """

    size: Size
    center: tuple[float, float] = (0.25, 0.75)
    fill: Fill = 0
    _: KW_ONLY
    mask_fill: int = IGNORE

    partners = 3

    def __post_init__(self) -> None:
        self._set(size=checks.size("size", self.size), **checked_fills(self.fill, self.mask_fill))
        ends = checks.interval("center", self.center, 0)
        self._set(center=tuple(checks.number("center", end, 0, 1) for end in ends))

    def plan(self, scene: Scene, draws: Draws) -> None:
        size = pair(self.size)
        point = (draws.uniform(*self.center, 2) * size).astype(np.int64)
        rows = np.column_stack([np.arange(len(scene)), scene.partners[3]])
        corners = point[:, None] - scene.size[rows] * [[1, 1], [1, 0], [0, 1], [0, 0]]
        _share_all(scene)
        masks = _object_masks(scene)
        others = [_objects_of(scene, partner) for partner in rows.T[1:]]
        scene.crop(-corners[:, 0].T, size, Border("constant", self.fill, self.mask_fill))
        for k, part in enumerate(others, start=1):
            top, left = corners[:, k].T
            _paste(scene, rows[:, k], (top, left), (0, 0, *size), 1, sizes=False)
            objects.move(part, geometry.scale_and_shift(len(scene), shift=(left, top)), scene.size)
            objects.forget_outlines(part)
        _merge_objects(scene, others, masks, rows, corners)
