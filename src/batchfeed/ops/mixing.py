"""Ops that combine rows of the global batch. Their result is the same on any number of ranks."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from batchfeed.codecs.pictures import open_track
from batchfeed.core import checks, geometry, objects
from batchfeed.core.columns import Column, Columns, Grouped, numeric, rows_of, take
from batchfeed.core.draws import Draws
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import IGNORE, LABEL, MASK, MASKS, SPATIAL
from batchfeed.core.scene import Pair, Scene
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Flags, Floats, Integers
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import given, pair
from batchfeed.ops.base import Geometric, Op, border_of
from batchfeed.ops.targets import one_hot


def _paste(
    scene: Scene, partner: Integers, corner: Pair, rectangle: Any, weight: Any, same_size: bool
) -> None:
    """Lay each row's partner over a rectangle of it, in all pictures but the objects' masks."""
    for track in scene.tracks.values():
        if not track.kind.per_box:
            require_alike(scene, track, partner, same_size)
            scene.emit(track, "paste", partner, *corner, *rectangle, weight)


def require_alike(scene: Scene, track: Track, partner: Integers, same_size: bool) -> None:
    """Fail the rows whose picture differs from their partner's in channels, dtype or size."""
    form = np.column_stack([track.frames, track.channels, track.dtypes, track.size * same_size])

    def cause(row: int) -> ValueError:
        own, other = (
            f"{tuple(track.shapes()[r].tolist())} {track.dtype(r)}" for r in (row, partner[row])
        )
        return ValueError(f"its {track.name!r} is {own} but its partner's is {other}")

    scene.refuse((form != form[partner]).any(axis=1), cause)


def take_objects(scene: Scene, rows: Integers) -> Columns:
    """Remove the per-object fields from the scene, and return them for the (N, k) `rows`.

    The result has N * k rows: each row, then its partners, which are empty if it is not active.
    """
    kinds = scene.kinds
    if scene.boxes is None and any(kinds[name].coordinates for name in scene.columns):
        raise ValueError("keypoints can be mixed only together with their boxes")
    objects.pack(scene.columns, kinds)
    names = [name for name in scene.columns if kinds[name].ragged]
    taken = {name: take(scene.columns.pop(name), rows.ravel()) for name in names}
    if scene.active is None:
        return taken
    wanted = (scene.active[:, None] | (np.arange(rows.shape[1]) == 0)).ravel()
    return {name: _emptied(column, wanted) for name, column in taken.items()}


def _emptied(column: Column, wanted: Flags) -> Column:
    if isinstance(column, Grouped):
        return column.select(wanted[column.owners])
    rows = zip(rows_of(column), wanted, strict=True)
    return [items if is_wanted else items[:0] for items, is_wanted in rows]


def _take_object_masks(scene: Scene) -> dict[str, Any]:
    """Remove and return the instance masks. Their number changes, so NumPy mixes them."""
    return {n: scene.tracks.pop(n).decoded for n in scene.fields(MASKS) if n in scene.tracks}


def _merge_masks(scene: Scene, masks: dict[str, Any], rows: Integers, corners: Array) -> None:
    """Add partners' masks to each row's. `rows` (N, k) and `corners` start with the row's own."""
    for name, stacks in masks.items():
        merged, sizes = rows_of(stacks), scene.size
        for row in np.flatnonzero(scene.update(np.zeros(len(scene), bool), True)):
            parts = zip(rows[row], corners[row], strict=True)
            merged[row] = np.concatenate([_placed(stacks[r], at, sizes[row]) for r, at in parts])
        track = open_track(name, merged, Executor(), MASKS)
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
    alpha: Annotated[float, given(checks.number, 1e-6)] = 1.0
    num_classes: arg.Positive | None = None
    _: KW_ONLY
    smoothing: arg.Share = 0.0

    changes = SPATIAL | {LABEL}
    reads = Geometric.reads
    follows_normalize = True
    conditional = True
    partners = 1

    def _mix_labels(self, scene: Scene, share: Floats) -> None:
        """Give each active row `share` of its partner's labels."""
        weights = scene.update(np.zeros(len(scene), np.float32), share)
        for name in scene.fields(LABEL):
            labels = self._amounts(scene, name)
            weight = weights.reshape(-1, *[1] * (labels.ndim - 1))
            mixed = labels * (1 - weight) + labels[scene.partners[1][:, 0]] * weight
            scene.columns[name] = mixed.astype(np.float32, copy=False)

    def _amounts(self, scene: Scene, name: str) -> Array:
        """A label as numbers that can be blended: class numbers become vectors."""
        if (labels := numeric(scene.columns[name])) is not None:
            is_class = (
                self.num_classes is not None and labels.ndim == 1 and name == scene.field(LABEL)
            )
            if labels[0].size > 1 or (labels.dtype.kind == "f" and not is_class):
                return labels
        if self.num_classes is None:
            raise ValueError("labels that are class numbers need num_classes")
        return one_hot(scene, name, self.num_classes, self.smoothing)


@dataclass(frozen=True)
class MixUp(_Mix):
    """Blend each image with a partner from the same global batch. The boxes of both are kept.

    Args:
        alpha: Each row's share is drawn from Beta(alpha, alpha).
        num_classes: Turns class numbers into float32 (num_classes,) before they are blended.
            Labels that are vectors, or floats to regress to, are blended as they are.
        smoothing: As for `OneHot`.
    """

    def plan(self, scene: Scene, draws: Draws) -> None:
        if any(track.kind == MASK for track in scene.tracks.values()):
            raise ValueError("a mask cannot be blended; CutMix takes masks along")
        partner, share = scene.partners[1][:, 0], draws.beta(self.alpha)
        _paste(scene, partner, (0, 0), (0, 0, *scene.size.T), share, same_size=True)
        rows = np.column_stack([np.arange(len(scene)), partner])
        corners = np.zeros((len(scene), 2, 2), np.int64)
        scene.columns |= objects.regrouped(take_objects(scene, rows), 2, scene.kinds)
        _merge_masks(scene, _take_object_masks(scene), rows, corners)
        self._mix_labels(scene, share)


@dataclass(frozen=True)
class CutMix(_Mix):
    """Replace a random rectangle of each image and mask with a partner's from the global batch.

    Labels are mixed by the rectangle's true share of the area. Arguments are those of `MixUp`.
    """

    def plan(self, scene: Scene, draws: Draws) -> None:
        if scene.has_coordinates or scene.fields(MASKS):
            raise ValueError(
                "boxes cannot be cut, nor the masks of objects; "
                "use MixUp or Mosaic, or leave them out of `keys`"
            )
        size = scene.size
        reach = (np.sqrt(draws.beta(self.alpha))[:, None] / 2 * size).astype(np.int64)
        centre = draws.integers(size, 2)
        corner = np.maximum(centre - reach, 0)
        sides = np.minimum(centre + reach, size) - corner
        _paste(scene, scene.partners[1][:, 0], (0, 0), (*corner.T, *sides.T), 1, same_size=True)
        self._mix_labels(scene, sides.prod(axis=1) / size.prod(axis=1))


@dataclass(frozen=True)
class Mosaic(Geometric):
    """Put each image and three others of the global batch, objects and all, around a point.

    The images keep their scale, so resize them first. The row's own is at the top left, and its
    other fields, such as `label` and `transform`, describe that image alone.

    Args:
        size: The size of the result.
        center: The range of the point, as a share of the height and the width.
        fill, mask_fill: What shows where no image reaches.
        if_boxes: Whether to do nothing to samples that have no field of boxes.
    """

    size: arg.Size
    center: arg.Shares = (0.25, 0.75)
    fill: arg.Fill = 0
    _: KW_ONLY
    mask_fill: arg.Integer = IGNORE
    if_boxes: arg.Flag = False

    partners = 3

    def plan(self, scene: Scene, draws: Draws) -> None:
        if self.if_boxes and scene.boxes is None:
            return
        size = pair(self.size)
        point = (draws.uniform(*self.center, 2) * size).astype(np.int64)
        rows = np.column_stack([np.arange(len(scene)), scene.partners[3]])
        corners = point[:, None] - scene.size[rows] * [[1, 1], [1, 0], [0, 1], [0, 0]]
        masks, taken = _take_object_masks(scene), take_objects(scene, rows)
        scene.crop(-corners[:, 0].T, size, border_of(self))
        for k in (1, 2, 3):
            _paste(scene, rows[:, k], corners[:, k].T, (0, 0, *size), 1, same_size=False)
        top, left = scene.update(0 * corners, corners).reshape(-1, 2).T
        shifts = geometry.scale_and_shift(rows.size, shift=(left, top))
        objects.move(taken, shifts, scene.size.repeat(4, axis=0), scene.kinds)
        scene.columns |= objects.regrouped(taken, 4, scene.kinds)
        _merge_masks(scene, masks, rows, corners)
