"""Clipping boxes to their images, dropping the invalid ones, and keeping count."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from batchfeed.core import objects
from batchfeed.core.columns import Columns, Ragged
from batchfeed.core.kinds import Kinds
from batchfeed.core.types import Flags, Integers
from batchfeed.sources.classes import UNKNOWN

_FLAT = 1e-3  # pixels across a rotated box whose corners lie on one line
_ROUNDING = 0.05  # pixels that a box may overshoot before it counts as clipped


def _nowhere() -> Integers:
    return np.zeros((0, 2), np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What was done to a source's boxes when it was opened.

    Each array has a row for each box concerned: the sample's index, and which of the objects in
    that sample's annotation it is, from 0.

    Attributes:
        dropped: Not finite, turned inside out, or without area inside the image.
        clipped: Kept, but cut back to the image.
        tiny: Kept, though at most a pixel wide and high.
        skipped: Left out by `skip_unknown`.
        dropped_relations: How many relations went with their boxes.
    """

    dropped: Integers = field(default_factory=_nowhere)
    clipped: Integers = field(default_factory=_nowhere)
    tiny: Integers = field(default_factory=_nowhere)
    skipped: Integers = field(default_factory=_nowhere)
    dropped_relations: int = 0

    def __repr__(self) -> str:
        counts = [f"{len(v)} {k}" for k, v in vars(self).items() if isinstance(v, np.ndarray)]
        relations = f"; {self.dropped_relations} relations dropped" * bool(self.dropped_relations)
        return f"Report(boxes: {', '.join(counts)}{relations})"


def clean(columns: Columns, sizes: Integers, kinds: Kinds) -> tuple[Report, Flags]:
    """Clip and filter `columns` in place, and say which boxes stay. A size of 0 is unknown."""
    boxes, labels = objects.ragged(columns, "boxes"), columns["labels"]
    assert isinstance(labels, Ragged)
    heights, widths = np.where(sizes > 0, sizes, np.inf).astype(np.float32).T
    given = boxes.values.astype(np.float32, copy=False)
    inside = np.maximum(given, 0)
    valid, moved = np.ones(len(given), bool), np.zeros(len(given), bool)
    with np.errstate(invalid="ignore", over="ignore"):
        for side, limits in enumerate([widths, heights] * 2):
            np.minimum(inside[:, side], limits.repeat(boxes.lengths), out=inside[:, side])
            valid &= np.isfinite(given[:, side])
            moved |= np.abs(inside[:, side] - given[:, side]) > _ROUNDING
        width, height = inside[:, 2] - inside[:, 0], inside[:, 3] - inside[:, 1]
        valid &= (width > 0) & (height > 0)
    if isinstance(turned := columns.get("rotated_boxes"), Ragged):
        valid &= turned.values[:, 2:4].min(axis=1) > _FLAT
    skipped = labels.values == UNKNOWN
    kept = valid & ~skipped

    def places(marks: Flags) -> Integers:
        rows = np.flatnonzero(marks)
        owners = boxes.offsets.searchsorted(rows, "right") - 1
        return np.column_stack([owners, rows - boxes.offsets[owners]])

    relations = _count_relations(columns)
    columns["boxes"] = Ragged(inside, boxes.offsets)
    if not kept.all():
        objects.keep(columns, {}, kept, kinds)
    report = Report(
        dropped=places(~valid & ~skipped),
        clipped=places(kept & moved),
        tiny=places(kept & (width <= 1) & (height <= 1) & (sizes[:, 0] > 0).repeat(boxes.lengths)),
        skipped=places(skipped),
        dropped_relations=relations - _count_relations(columns),
    )
    return report, kept


def _count_relations(columns: Columns) -> int:
    return len(objects.ragged(columns, "relations").values) if "relations" in columns else 0
