"""The true objects of a batch's images: as the batch holds them, or as their source does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core.columns import rows_of
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import BOXES, CROWD, KEYPOINTS, LABELS, MASKS, Kinds
from batchfeed.core.types import Flags, Floats
from batchfeed.detection.inputs import BoxLists
from batchfeed.detection.scored import FIELD_OF_KIND, Objects, ScoredBatch, check_first_label

_USE_SOURCE = "give COCOMeanAP the loader's source, as in COCOMeanAP(kind, source)"


class Truth(NamedTuple):
    """True objects, with the areas that their annotations state."""

    objects: Objects
    crowd: Flags
    areas: Floats

    @classmethod
    def of(cls, objects: Objects, fields: Mapping[str, Any]) -> Truth:
        rows, areas = objects.rows, objects.areas
        crowd = np.zeros(len(areas), bool)
        for name in fields.keys() & {"crowd", "iscrowd"}:
            crowd |= rows.column(name, fields[name]) > 0
        if "stated" in fields and len(areas):  # neither clipped nor rounded to float32
            stated = np.array(rows.arrays("stated", fields["stated"]))
            objects = replace(objects, boxes=stated[:, :4])
            areas = np.where(np.isnan(stated[:, 4]), objects.areas, stated[:, 4])
        elif "area" in fields:
            areas = rows.column("area", fields["area"]).astype(np.float64)
        return cls(objects, crowd, areas)

    @classmethod
    def in_batch(cls, targets: ScoredBatch, kind: str) -> Truth:
        fields, transforms = targets.fields, targets.transforms
        if not {"boxes", "labels", FIELD_OF_KIND[kind]} <= fields.keys():
            raise ValueError(
                f"the batch lacks 'labels' or {FIELD_OF_KIND[kind]!r}, or has them in a model's "
                f"own layout; {_USE_SOURCE}"
            )
        if kind == "segm" and transforms is not None:
            raise ValueError(f"the batch's masks were resampled by the ops; {_USE_SOURCE}")
        given = BoxLists(fields["boxes"], fields["labels"], targets.valid, "true_")
        check_first_label(given.labels, targets.first_label)
        are_fractions = "image" in fields and 0 < given.boxes.max(initial=0) <= 1
        if are_fractions or (given.boxes[:, 2:] < given.boxes[:, :2]).any():
            raise ValueError(f"the true boxes are not x1, y1, x2, y2 in pixels; {_USE_SOURCE}")
        sizes, first = targets.per_image("original_size"), targets.first_label
        objects = Objects.of(fields, kind, targets.valid, transforms, sizes, first, "true_")
        return cls.of(objects, fields)


class SourceTruth:
    """Finds a batch's images in `source`, and reads their annotations."""

    def __init__(self, source: Any) -> None:
        if not hasattr(source, "read_readable"):
            raise TypeError(f"source must be one of bf.sources, not {type(source).__name__}")
        self._source = source
        self._indices: dict[tuple[str, ...], dict[tuple[Any, ...], int]] = {}

    def of(self, targets: ScoredBatch, kind: str, original: bool) -> Truth:
        """The source's objects for a batch's images. `original` is as in `COCOMeanAP.update`."""
        kinds = Kinds.of(self._source)
        wanted = [BOXES, LABELS, CROWD, *{"segm": [MASKS], "keypoints": [KEYPOINTS]}.get(kind, [])]
        columns = self._read(self._find(targets), {*kinds.names_for(wanted), "area", "stated"})
        names = {kinds.main(one, columns): one.name for one in wanted}
        fields = {names.get(name, name): rows for name, rows in columns.items()}
        objects = Objects.of(fields, kind, targets.valid, prefix="true_")
        if not original and not targets.fields.keys() & {"transform", "im_scale"}:
            _check_unmoved(targets, objects.rows)
        return Truth.of(objects, fields)

    def _read(self, indices: Any, fields: set[str]) -> dict[str, list[Any]]:
        with self._source.naming_faults(indices := np.asarray(indices)):
            columns = self._source.read(indices, frozenset(fields), Executor())
        return {name: rows_of(column) for name, column in columns.items()}

    @cached_property
    def _names(self) -> ScoredBatch:
        return ScoredBatch(self._read(range(len(self._source)), {"image_id", "key"}))

    def _find(self, targets: ScoredBatch) -> list[int]:
        if not (names := tuple(n for n in self._names.fields if n in targets.fields)):
            is_stitched = "window" not in targets.fields and "scene" in targets.fields
            if indices := targets.per_image("scene" if is_stitched else "index"):
                return indices
            wanted = " or ".join(map(repr, [*self._names.fields, "index"]))
            raise ValueError(f"the batch needs {wanted} for its images to be found in the source")
        if names not in self._indices:
            rows = zip(*(self._names.per_image(name) or () for name in names), strict=True)
            self._indices[names] = {row: index for index, row in enumerate(rows)}
        try:
            rows = zip(*(targets.per_image(name) or () for name in names), strict=True)
            return [self._indices[names][row] for row in rows]
        except KeyError as unknown:
            raise ValueError(f"{self._source!r} has no image {unknown}") from None


def _check_unmoved(targets: ScoredBatch, stored: BoxLists) -> None:
    """Refuse a batch whose boxes were moved, but which has no `transform` to undo that."""
    if not {"boxes", "labels"} <= targets.fields.keys():
        return
    given = BoxLists(targets.fields["boxes"], targets.fields["labels"], targets.valid, "true_")
    ours, theirs = (
        set(map(tuple, np.column_stack([rows.image, rows.boxes.astype(np.float32)]).tolist()))
        for rows in (given, stored)
    )
    if not ours <= theirs:
        raise ValueError(
            "the batch's boxes are not the source's, and it has no 'transform' to bring detections "
            "back; add that to `keys`, or pass original=True if they lie in the stored images"
        )
