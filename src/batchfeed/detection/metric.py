"""What the metrics share: ranking detections, collecting their outcomes, and average precision."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from batchfeed.core.columns import offsets_of
from batchfeed.core.types import Array, Flags, Floats, Integers
from batchfeed.detection.inputs import BoxLists, check_labels

UNMATCHED, HIT, IGNORED = range(3)  # a detection's outcome, as in native/detection/matching.h
_Self = TypeVar("_Self", bound="Metric")


@dataclass(frozen=True, eq=False)
class AveragePrecision:
    """The mean and per-class average precision, from 0 to 1. `str()` gives a table.

    Attributes:
        mean: The mean over the classes that have a score.
        per_class: Each label's score; NaN if it has no true boxes, or only difficult ones.
        classes: The classes' names.
    """

    mean: float
    per_class: Floats
    classes: tuple[str, ...]

    def __str__(self) -> str:
        return table([*zip(self.classes, self.per_class, strict=True), ("mAP", self.mean)])


def table(rows: Collection[tuple[str, float]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value:.4f}" for name, value in rows)


def average_precision(outcomes: Array, wanted: int, levels: Floats | None) -> float:
    """One class's AP from its ranked outcomes: at the recall `levels`, or if None at all."""
    ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == HIT) + 1
    so_far = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate((so_far / ranks)[::-1])[::-1]
    if levels is None:
        return float(best_from_here.sum() / wanted)
    return float(np.append(best_from_here, 0)[np.searchsorted(so_far / wanted, levels)].mean())


def known_mean(values: Floats) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


class Ranking(NamedTuple):
    """A batch's detections by class, image and falling score, and the objects that they may hit.

    Attributes:
        order: The detections' rows.
        ranks: Their places among those of their image and class.
        true_order: The true objects' rows, by class and image.
        firsts, ends: For each detection, the part of `true_order` that has its image and class.
    """

    order: Integers
    ranks: Integers
    true_order: Integers
    firsts: Integers
    ends: Integers

    @classmethod
    def of(cls, found: BoxLists, scores: Floats, true: BoxLists, most: float = math.inf) -> Ranking:
        """Rank a batch's detections, keeping the `most` best of each image and class."""
        groups, true_groups = (rows.labels * rows.images + rows.image for rows in (found, true))
        order = np.lexsort((-scores, groups))
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        order, ranks = order[ranks < most], ranks[ranks < most]
        true_order = np.argsort(true_groups, kind="stable")
        firsts, ends = true_groups[true_order].searchsorted([groups[order], groups[order] + 1])
        return cls(order, ranks, true_order, firsts, ends)


class Matched(NamedTuple):
    """The outcome of matching: each detection's score and result, and the true objects' labels."""

    image: Integers
    labels: Integers
    scores: Floats
    ranks: Integers
    outcomes: Array
    true_labels: Integers
    counted: Flags  # whether a true object is there to be found


class Metric:
    """Collects what became of each detection, batch by batch and over several ranks."""

    _SETTINGS: ClassVar[tuple[str, ...]]  # which two metrics must share to be merged

    def __init__(self, classes: Sequence[str] | None) -> None:
        if isinstance(classes, (int, str)):
            raise TypeError(f"classes must be a list of names, not {classes!r}")
        self.classes = None if classes is None else tuple(map(str, classes))
        self.reset()

    def reset(self) -> None:
        """Forget all that was collected."""
        self._matched: list[Matched] = []
        self._names: list[tuple[Any, ...] | None] = []  # of each image, if they are known

    def merge(self: _Self, other: _Self) -> _Self:
        """Add what another rank collected, and return this object. `other` is left as it is."""
        if not isinstance(other, type(self)):
            raise TypeError(f"only a {type(self).__name__} can be merged, not {other!r}")
        if other is self:
            raise ValueError("merging a metric into itself would count every image twice")
        for name in (*self._SETTINGS, "classes"):
            if (mine := getattr(self, name)) != (theirs := getattr(other, name)):
                raise ValueError(f"cannot merge a metric of {name}={theirs} into one of {mine}")
        self._add(other._matched, other._names)
        return self

    def _check(self, found: BoxLists, true: BoxLists) -> None:
        if found.images != true.images:
            raise ValueError(
                f"boxes is for {found.images} images, but true_boxes for {true.images}"
            )
        if self.classes is not None:
            check_labels("labels", found.labels, len(self.classes))
            check_labels("true_labels", true.labels, len(self.classes))

    def _add(self, parts: list[Matched], names: Sequence[tuple[Any, ...] | None]) -> None:
        self._matched += [part._replace(image=part.image + len(self._names)) for part in parts]
        self._names += names

    def _collected(self) -> tuple[Matched, tuple[str, ...], list[Integers]]:
        """All batches as one, the classes' names, and each class's detections, best first."""
        if not self._names:
            raise ValueError("there is nothing to score; call update() first")
        found = Matched._make(np.concatenate(c, -1) for c in zip(*self._matched, strict=True))
        largest = max(found.labels.max(initial=-1), found.true_labels.max(initial=-1))
        names = self.classes or tuple(map(str, range(largest + 1)))
        order = np.lexsort((self._places()[found.image], -found.scores, found.labels))
        starts = offsets_of(np.bincount(found.labels, minlength=len(names)))
        return found, names, np.split(order, starts[1:-1])

    def _places(self) -> Integers:
        """Each image's rank by its name. It breaks ties of scores alike for any sharding."""
        named = {row: name for row, name in enumerate(self._names) if name is not None}
        places = np.arange(len(self._names))
        if named and all(named.values()):
            ((name, times),) = Counter(named.values()).most_common(1)
            if times > 1:
                raise ValueError(
                    f"the image {name[-1]!r} was scored {times} times; call reset() between "
                    "epochs, and give each rank a shard of its own"
                )
            places[sorted(named, key=named.__getitem__)] = np.arange(len(named))
        return places
