"""Copy-paste augmentation (Ghiasi et al., 2021), on runs of pixels: no mask is drawn for it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

import batchfeed._native as _native
from batchfeed.core import geometry, objects
from batchfeed.core.columns import Column, Columns, Ragged, offsets_of, rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.instructions import Instruction
from batchfeed.core.kinds import BOXES, CROWD, KEYPOINTS, MASKS, POLYGONS, SPATIAL, Kinds
from batchfeed.core.polygons import PolygonColumn, PolygonMasks, Polygons, outlines_of_runs
from batchfeed.core.scene import Scene
from batchfeed.core.tracks import Track
from batchfeed.core.types import Array, Flags, Integers
from batchfeed.ops import arguments as arg
from batchfeed.ops.base import Geometric, Op
from batchfeed.ops.boxes import per_box
from batchfeed.ops.mixing import require_alike, take_objects


@dataclass(frozen=True)
class CopyPaste(Op):
    """With probability `p`, paste some of a partner's objects onto each image, by their masks.

    The partner is the row half a global batch further on. Its objects keep their place and size, so
    move and scale the images first. What they cover is taken out of the row's own masks and
    polygons, whose boxes shrink to what is left. Objects that are wholly hidden are dropped, and
    covered keypoints get the visibility 1. Crowds are not pasted. Masks become uint8 of 0 and 1.

    Args:
        p: The probability.
        share: The range of the share of the partner's objects to paste. It is rounded up.
        if_masks: Whether to do nothing, and not to fail, if samples have no masks or polygons.
    """

    p: arg.Share = 0.5
    _: KW_ONLY
    share: arg.Shares = (0.0, 1.0)
    if_masks: arg.Flag = False

    changes = SPATIAL
    reads = Geometric.reads | {MASKS, POLYGONS, CROWD}
    conditional = True
    partners = 1

    def plan(self, scene: Scene, draws: Draws) -> None:
        shapes = scene.field(MASKS) or scene.field(POLYGONS)
        if shapes is None and self.if_masks:
            return
        if shapes is None or (boxes := scene.boxes) is None:
            raise ValueError(
                f"it needs boxes with 'masks' or 'polygons', but the samples have "
                f"{[*scene.tracks, *scene.columns]}; open the source with masks=True"
            )
        scene.check_alignment()
        for name in [name for name in scene.fields(MASKS) if name in scene.tracks]:
            scene.columns[name] = _outlined(scene.tracks.pop(name), scene.size)
        # Even rows of `pairs` are the scene's own, and each is followed by its partner.
        rows = np.column_stack([np.arange(len(scene)), scene.partners[1]])
        sizes = scene.size.repeat(2, axis=0)
        with scene.only(draws.chance(self.p)):
            crowds = per_box(scene, CROWD, boxes) if scene.field(CROWD) else 0 * boxes.owners
            marks = self._chosen(Ragged(crowds != 0, boxes.offsets), rows, scene.active, draws)
            pairs = take_objects(scene, rows)
            objects.keep(pairs, {}, marks, scene.kinds)
            objects.move(pairs, geometry.identity(rows.size), sizes, scene.kinds)
            masks = _as_masks(pairs[shapes], sizes)
            swapped = masks.take(np.arange(rows.size) ^ 1)
            cover = swapped.select(swapped.owners % 2 == 0)
            runs = cover.polygons.runs()
            _paste(scene, rows[:, 1], Ragged(runs.values, runs.offsets[cover.offsets[::2]]))
        shown = _occlude(pairs, scene.kinds, masks, cover)
        shown[masks.owners % 2 == 1] = runs.lengths > 0
        _hide_keypoints(pairs, scene.kinds, Ragged(runs.values, runs.offsets[cover.offsets]))
        scene.columns |= objects.regrouped(pairs, 2, scene.kinds)
        scene.settle(shown)

    def _chosen(self, crowds: Ragged, rows: Integers, active: Flags | None, draws: Draws) -> Flags:
        """Mark which objects from `take_objects` to keep: all a row's own, some of a partner's."""
        assert active is not None
        taken = crowds.take(rows.ravel())
        taken = taken.select((taken.owners % 2 == 0) | active[taken.owners // 2])
        owners = taken.owners
        places = np.arange(len(owners)) - taken.offsets[owners]
        keys = _native.fold_each(draws.of("objects").keys()[owners // 2], places)
        ranks = np.empty_like(places)
        ranks[np.lexsort((keys, taken.values, owners))] = places
        counts = np.ceil(draws.uniform(*self.share) * taken.select(~taken.values).lengths[1::2])
        return np.asarray((owners % 2 == 0) | (ranks < counts[owners // 2]))


def _as_masks(column: Column, sizes: Integers) -> PolygonMasks:
    assert isinstance(column, PolygonColumn)
    return PolygonMasks(column.polygons, column.offsets, sizes)


def _outlined(track: Track, sizes: Integers) -> PolygonMasks:
    """Stacks of (H, W) masks as the polygons around their pixels."""
    assert track.decoded is not None
    runs = [_runs_of(mask) for stack in rows_of(track.decoded) for mask in stack]
    lengths = offsets_of([*map(len, runs)])
    outlines = outlines_of_runs(Ragged(np.concatenate([*runs, np.zeros((0, 3))]), lengths))
    polygons = Polygons.of(outlines.values, outlines.offsets, sizes.repeat(track.frames, 0))
    return PolygonMasks(polygons, offsets_of(track.frames), sizes)


def _runs_of(mask: Array) -> Integers:
    mask = mask.reshape(len(mask), -1)
    used = np.flatnonzero(mask.any(axis=1))
    padded = np.zeros((len(used), mask.shape[1] + 2), bool)
    padded[:, 1:-1] = mask[used]
    lines, ends = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), mask.shape[1] + 1)
    return np.column_stack([used[lines[::2]], ends[::2], ends[1::2]])


def _paste(scene: Scene, partner: Integers, runs: Ragged) -> None:
    """Copy each row's runs from its partner, in all pictures."""
    table = np.zeros((len(scene), runs.lengths.max(), 3))
    table[np.arange(table.shape[1]) < runs.lengths[:, None]] = runs.values
    parameters = np.column_stack([partner, table.reshape(len(scene), -1)])
    for track in scene.tracks.values():
        require_alike(scene, track, partner, same_size=False)
        track.instructions.append(Instruction("paste_runs", parameters, runs.lengths > 0))


def _occlude(pairs: Columns, kinds: Kinds, masks: PolygonMasks, cover: PolygonMasks) -> Flags:
    """Take `cover` out of the objects that it touches, and tell which objects still show."""
    touched = cover.lengths[masks.owners] > 0
    near = masks.select(touched)
    left = near.without(cover)
    (hulls, areas), (_, before) = left.hulls(), near.hulls()
    lost = areas < before
    touched[np.flatnonzero(touched)] = lost
    visible = np.ones(len(touched))
    visible[touched] = areas[lost] / before[lost]
    for name, column in pairs.items():
        if isinstance(column, PolygonColumn):
            rest = left.polygons[lost]
            if column.polygons is not masks.polygons:
                rest = _as_masks(column, masks.sizes).select(touched).without(cover).polygons
            pairs[name] = replace(column, polygons=column.polygons.replaced(touched, rest))
        elif name == kinds.main(BOXES, pairs):
            assert isinstance(column, Ragged)
            boxes = Ragged(column.values.copy(), column.offsets)
            boxes.values[touched] = hulls[lost]
            if isinstance(column, objects.FittedBoxes):
                polygons = column.polygons.replaced(touched, left.polygons[lost])
                shares = np.where(touched, 1, column.shares)
                pairs[name] = objects.FittedBoxes(boxes, polygons, shares, visible)
            else:
                pairs[name] = objects.MovedBoxes(boxes.values, boxes.offsets, None, visible)
    return visible > 0


def _hide_keypoints(pairs: Columns, kinds: Kinds, runs: Ragged) -> None:
    """Give covered keypoints the visibility 1, COCO's mark for "labelled but hidden"."""
    for name in [name for name in pairs if kinds[name] == KEYPOINTS]:
        column = objects.ragged(pairs, name, kinds)
        points = Ragged(column.values.copy(), column.offsets)
        for row in np.flatnonzero(runs.lengths * points.lengths).tolist():
            x, y, seen = np.moveaxis(points[row], -1, 0)
            lines, starts, stops = runs[row].T[..., None, None]
            covered = ((lines == np.floor(y)) & (starts <= x) & (x < stops)).any(axis=0)
            seen[covered] = np.minimum(seen[covered], 1)
        pairs[name] = points
